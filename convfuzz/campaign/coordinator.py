"""Runs a campaign: hands out work units, and is the only writer of its results."""

from __future__ import annotations

import collections
import contextlib
import signal
import threading
import time
from collections.abc import Iterator
from dataclasses import replace

from convfuzz.baseline.file import Baseline
from convfuzz.campaign.backlog import Backlog
from convfuzz.campaign.builders import opset_groups
from convfuzz.campaign.events import Listener, Progressed, Started
from convfuzz.campaign.executors import Executor
from convfuzz.campaign.ledger import Ledger
from convfuzz.campaign.schedule import Schedule
from convfuzz.campaign.tally import Tally
from convfuzz.campaign.units import (
    Context,
    Failure,
    Fuzz,
    Fuzzed,
    Replay,
    Replayed,
    Result,
    Shrink,
    Shrunk,
    Subject,
    Unit,
)
from convfuzz.errors import BrokenError
from convfuzz.store.records import State, Summary
from convfuzz.store.store import Store
from convfuzz.triage.finding import Finding, Found
from convfuzz.triage.knowledge import Knowledge
from convfuzz.triage.triage import Duplicate, Unrepeatable

_SAVE_EVERY = 0.5
_SHRINKING_SHARE = 0.6
"""Of a timed campaign, for failures whose symptom already has a finding."""
_LAST_STRETCH = 0.1
"""The share of a timed campaign, at its end, in which shrinking always comes first."""
_MOST_LOST_UNITS = 20


class Coordinator:
    """Runs a campaign of the store from wherever it stands, so that resuming is the same call."""

    def __init__(
        self,
        store: Store,
        campaign: str,
        baseline: Baseline,
        executor: Executor,
        listener: Listener,
    ) -> None:
        summary = store.summary(campaign)
        self._store, self._id, self._plan = store, campaign, summary.plan
        self._executor, self._listener = executor, listener
        self._ledger = Ledger(store, campaign, self._plan, baseline, listener)
        self._schedule = Schedule(self._plan, summary.progress.units)
        self._backlog = Backlog(self._plan.graphs)
        self._tally = Tally(summary.progress)
        self._notes = list(baseline.warnings(self._plan.target))
        self._replays: list[Found] = []
        # Failures that wait to be shrunk are not stored, so a resumed campaign draws them again.
        self._unexplained = {
            (subject, index)
            for subject in (Subject(n, test) for test in self._plan.tests for n in self._plan.names)
            for index in summary.progress.unexplained.get(str(subject), ())
        }
        self._redraws = sorted(self._unexplained, key=str)
        self._running: collections.Counter[type] = collections.Counter()
        self._spent = {Fuzzed: 0.0, Shrunk: 0.0}
        self._support: dict[str, int] = {}
        """How often an op was unsupported by itself, or -1 once it has been supported."""
        self._disputes: set[str] = set()
        self._earlier_seconds, self._began = summary.progress.seconds, time.monotonic()
        self._stop: State | None = None
        self._lost = 0

    def run(self) -> Summary:
        with self._store.claimed(self._id), self._catching_signals():
            self._listener(Started(self._id, self._plan))
            try:
                self._start()
                self._work()
            except BrokenError as error:
                self._stop = State.FAILED
                self._notes.append(str(error))
            except KeyboardInterrupt:
                self._stop = State.INTERRUPTED
            finally:
                seconds = self._seconds
                self._executor.close()
            self._finish(seconds)
        return self._store.summary(self._id)

    @contextlib.contextmanager
    def _catching_signals(self) -> Iterator[None]:
        """Once work has begun, Ctrl-C and SIGTERM take effect between two writes to the store."""

        def interrupt(*_: object) -> None:
            if self._stop is None and not self._ledger.versions:
                raise KeyboardInterrupt
            self._stop = self._stop or State.INTERRUPTED

        main = threading.current_thread() is threading.main_thread()
        numbers = (signal.SIGINT, signal.SIGTERM) if main else ()
        previous = {number: signal.signal(number, interrupt) for number in numbers}
        try:
            yield
        finally:
            for number, handler in previous.items():
                signal.signal(number, handler)

    def _start(self) -> None:
        try:
            self._ledger.versions = self._executor.start(self._plan.target)
        finally:
            self._began = time.monotonic()
        self._replays = self._ledger.earlier()
        for finding in self._ledger.findings.values():
            self._backlog.learn(finding)
        for name in self._plan.names:
            if not opset_groups(name, self._plan.opsets):
                self._tally.note(name, "it is in none of these opsets")

    @property
    def _seconds(self) -> float:
        return self._earlier_seconds + time.monotonic() - self._began

    @property
    def _left(self) -> float:
        return float("inf") if self._plan.seconds is None else self._plan.seconds - self._seconds

    def _work(self) -> None:
        saved = time.monotonic()
        while self._stop is None:
            while self._left > 0 and self._executor.idle and (unit := self._next_unit()):
                self._executor.submit(unit)
                self._running[type(unit)] += 1
            # Past the deadline, units get the time of one case to hand in what they have.
            if not self._running.total() or self._left < -self._plan.target.timeout - 2:
                return
            for unit, result in self._executor.finished(timeout=0.1):
                self._running[type(unit)] -= 1
                self._absorb(unit, result)
            if time.monotonic() - saved > _SAVE_EVERY:
                self._save(State.RUNNING, self._seconds)
                saved = time.monotonic()
                if self._store.cancel_requested(self._id):
                    self._stop = State.CANCELLED

    def _context(self, name: str) -> Context:
        unsupported = frozenset(op for op, times in self._support.items() if times >= 2)
        return Context(self._plan, self._ledger.known_for(name), self._left, unsupported)

    def _next_unit(self) -> Unit | None:
        if self._replays:
            return Replay(Context(self._plan), self._replays.pop())
        # The triggers of replayed findings are needed first, or they would be shrunk again.
        may_shrink = not self._running[Replay]
        budget = self._plan.seconds
        late = budget is not None and self._left < _LAST_STRETCH * budget
        behind = self._spent[Shrunk] > _SHRINKING_SHARE * sum(self._spent.values())
        if may_shrink and (late or not self._schedule.in_first_round):
            urgent_only = budget is not None and behind and not late
            if failed := self._backlog.take(urgent_only):
                return Shrink(self._context(failed.subject.name), failed)
        redraw = self._redraws.pop() if self._redraws else None
        if taken := redraw or self._schedule.take(paused=self._backlog.hanging()):
            subject, index = taken
            span, survivors = self._schedule.span(index), self._schedule.survivors(subject)
            return Fuzz(self._context(subject.name), subject, index, *span, survivors)
        if may_shrink and (failed := self._backlog.take(urgent_only=False)):
            return Shrink(self._context(failed.subject.name), failed)
        return None

    def _absorb(self, unit: Unit, result: Result | None) -> None:
        if result is None:
            self._lost += 1
            if self._lost > _MOST_LOST_UNITS:
                raise BrokenError("worker processes keep dying; is the machine out of memory?")
        if isinstance(unit, Fuzz):
            assert result is None or isinstance(result, Fuzzed)
            if (unit.subject, unit.index) not in self._unexplained:
                self._schedule.done(unit.subject, unit.index, result)
            elif result is None:
                self._redraws.append((unit.subject, unit.index))
            if result:
                self._fuzzed(unit, result)
        elif isinstance(unit, Shrink):
            assert result is None or isinstance(result, Shrunk)
            self._shrunk(unit.failed, result or Shrunk(None, 0))
        elif isinstance(result, Replayed):
            self._learn(self._ledger.replayed(unit.found, result.verdict))
        else:
            self._replays.append(unit.found)

    def _fuzzed(self, unit: Fuzz, result: Fuzzed) -> None:
        self._spent[Fuzzed] += result.seconds
        if (unit.subject, unit.index) in self._unexplained:
            self._unexplained.remove((unit.subject, unit.index))
        else:
            self._tally.add(unit.subject, result)
        self._warn(result.fault)
        for name, sign in result.explained:
            self._ledger.seen(name, [sign])
        known = Knowledge(self._ledger.known_for(unit.subject.name), unit.subject.test)
        for failed in result.failures:
            if finding := known.explaining(failed.profile, failed.symptom):
                self._ledger.seen(finding.id, [failed.sign])
            else:
                self._backlog.add(replace(failed, unit=unit.index))
        for op, supported in result.support.items():
            times = self._support.get(op, 0)
            self._support[op] = -1 if supported or times < 0 else times + 1
        for name in result.disputes.keys() - self._disputes:
            self._disputes.add(name)
            self._store.add_dispute(result.disputes[name])

    def _shrunk(self, failed: Failure, shrunk: Shrunk) -> None:
        self._spent[Shrunk] += shrunk.seconds
        result, before = shrunk.result, len(self._ledger.findings)
        if shrunk.fault:
            self._warn(shrunk.fault)
            self._backlog.done(failed, novel=False, explained=bool(failed.unshrunk))
            if failed.unshrunk:
                self._ledger.record(failed.unshrunk)
        elif result is None:
            self._backlog.put_back(failed)
        elif isinstance(result, Unrepeatable):
            self._backlog.done(
                failed, novel=False, explained=False, reason=result.reason or "passed"
            )
        else:
            if isinstance(result, Duplicate):
                when = [] if result.when is None else [result.when]
                finding = self._ledger.extend(result.id, [result.op], when)
            else:
                finding = self._ledger.record(result)
            novel = len(self._ledger.findings) > before
            self._backlog.done(failed, novel=novel, explained=True)
            self._learn(finding)

    def _warn(self, note: str) -> None:
        if note and note not in self._notes:
            self._notes.append(note)

    def _learn(self, finding: Finding | None) -> None:
        if finding is not None:
            explained = self._backlog.learn(finding)
            self._ledger.seen(finding.id, [failed.sign for failed in explained])

    def _finish(self, seconds: float) -> None:
        unnamed, untriaged = self._backlog.leftovers()
        for failed in unnamed:
            assert failed.unshrunk is not None
            self._ledger.record(failed.unshrunk)
        self._notes += [
            f"{name} failed once ({symptom.kind}), but not when the case was replayed; "
            "the target may keep state, or read uninitialised memory"
            for name, symptom in self._backlog.unrepeatable()
        ]
        self._save(self._stop or State.DONE, seconds, untriaged)

    def _save(self, state: State, seconds: float, untriaged: int = 0) -> None:
        findings, position = len(self._ledger.findings), self._schedule.position()
        progress = self._tally.progress(seconds, findings, position, len(self._disputes), untriaged)
        unexplained = self._backlog.units()
        for subject, index in self._unexplained:
            unexplained[str(subject)] = (*unexplained.get(str(subject), ()), index)
        progress = replace(progress, unexplained=unexplained)
        self._store.save_progress(self._id, state, progress, self._ledger.versions, self._notes)
        self._listener(Progressed(progress, findings, self._running[Shrink]))
