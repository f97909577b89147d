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
from convfuzz.campaign.engine.earlier import replay_units
from convfuzz.campaign.engine.events import Listener, Progressed, Started
from convfuzz.campaign.engine.guidance import Guidance
from convfuzz.campaign.engine.schedule import Schedule
from convfuzz.campaign.engine.session import Session
from convfuzz.campaign.engine.units import (
    Batch,
    Context,
    Examined,
    Fuzz,
    Probe,
    Replay,
    Replays,
    Result,
    Shrink,
    Subject,
    Unit,
)
from convfuzz.campaign.executors.local import Executor
from convfuzz.errors import BrokenError
from convfuzz.store.records import State, Summary
from convfuzz.store.store import Store
from convfuzz.triage.finding import ANY_OP, Finding
from convfuzz_strategies.cases.subjects import opset_groups

_SAVE_EVERY = 0.5
_SHRINKING_SHARE = 0.5
"""Of a timed campaign, for failures whose symptom already has a finding."""
_URGENT_SHARE = 0.7
"""For all failures. One that is never shrunk is still reported, and one never drawn is not."""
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
        self._baseline, self._session = baseline, Session(store, campaign, baseline, listener)
        self._ledger, self._backlog = self._session.ledger, self._session.backlog
        self._schedule = Schedule(self._plan, summary.progress.units)
        self._guidance = Guidance(store, campaign, self._plan)
        self._replays: list[Replay] = []
        self._probes: list[tuple[Subject, Finding]] = []
        # Failures that wait to be shrunk are not stored, so a resumed campaign draws them again.
        self._unexplained = {
            (subject, index)
            for subject in (Subject(n, test) for test in self._plan.tests for n in self._plan.names)
            for index in summary.progress.unexplained.get(str(subject), ())
        }
        self._redraws = sorted(self._unexplained, key=str)
        self._running: collections.Counter[type] = collections.Counter()
        self._spent = {Batch: 0.0, Examined: 0.0}
        self._support: dict[str, int] = {}
        """How often an op was unsupported by itself, or -1 once it has been supported."""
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
                self._session.notes.append(str(error))
            except KeyboardInterrupt:
                self._stop = State.INTERRUPTED
            finally:
                seconds = self._seconds
                self._executor.close()
            waiting = self._waiting_units()
            self._session.finish()
            self._guidance.save()
            self._save(self._stop or State.DONE, seconds, waiting)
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
        self._replays = replay_units(self._store, self._plan, self._baseline, self._ledger.findings)
        for name in self._plan.names:
            if not opset_groups(name, self._plan.opsets):
                self._session.tally.note(name, "it is in none of these opsets")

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
                self._save(State.RUNNING, self._seconds, self._waiting_units())
                saved = time.monotonic()
                if self._store.cancel_requested(self._id):
                    self._stop = State.CANCELLED

    def _context(self, subject: Subject) -> Context:
        unsupported = frozenset(op for op, times in self._support.items() if times >= 2)
        return replace(self._session.context(subject), seconds=self._left, unsupported=unsupported)

    def _next_unit(self) -> Unit | None:
        # Replays say which entries still hold, and which faults need no shrinking.
        if self._replays or self._running[Replay]:
            return self._replays.pop() if self._replays else None
        budget = self._plan.seconds
        late = budget is not None and self._left < _LAST_STRETCH * budget
        shared = budget is not None and not late
        share = self._spent[Examined] / (sum(self._spent.values()) or 1) if shared else 0
        due = late or (not self._schedule.in_first_round and share <= _URGENT_SHARE)
        if due and (unit := self._triage_unit(urgent_only=share > _SHRINKING_SHARE)):
            return unit
        redraw = self._redraws.pop() if self._redraws else None
        if taken := redraw or self._schedule.take(self._backlog.paused()):
            subject, index = taken
            span, survivors = self._schedule.span(index), self._schedule.survivors(subject)
            guided = self._guidance.parents(subject), self._guidance.traces(subject)
            return Fuzz(self._context(subject), subject, index, *span, survivors, *guided)
        return self._triage_unit(urgent_only=False)

    def _triage_unit(self, urgent_only: bool) -> Unit | None:
        if failure := self._backlog.take(urgent_only):
            return Shrink(self._context(failure.subject), failure)
        if self._probes and not urgent_only:
            subject, finding = self._probes.pop()
            return Probe(self._context(subject), subject, finding)
        return None

    def _absorb(self, unit: Unit, result: Result | None) -> None:
        if result is None:
            self._lost += 1
            if self._lost > _MOST_LOST_UNITS:
                raise BrokenError("worker processes keep dying; is the machine out of memory?")
        if isinstance(unit, Fuzz):
            assert result is None or isinstance(result, Batch)
            self._fuzzed(unit, result)
        elif isinstance(result, Replays):
            assert isinstance(unit, Replay)
            self._replayed(unit, result)
        elif isinstance(unit, Replay):
            self._replays.append(unit)
        else:
            assert result is None or isinstance(result, Examined)
            self._spent[Examined] += result.seconds if result else 0
            if isinstance(unit, Shrink):
                self._session.shrunk(unit.failure, result or Examined(None))
            elif result:
                self._session.probed(result)

    def _fuzzed(self, unit: Fuzz, batch: Batch | None) -> None:
        redrawn = (unit.subject, unit.index) in self._unexplained
        news = bool(batch and unit.traced and self._guidance.add(unit.subject, batch))
        if not redrawn:
            self._schedule.done(unit.subject, unit.index, batch, news)
        elif batch is None:
            self._redraws.append((unit.subject, unit.index))
        if batch is None:
            return
        self._spent[Batch] += batch.seconds
        self._unexplained.discard((unit.subject, unit.index))
        self._session.add(unit.subject, batch, unit.index, counted=redrawn)
        for op, supported in batch.support.items():
            times = self._support.get(op, 0)
            self._support[op] = -1 if supported or times < 0 else times + 1

    def _replayed(self, unit: Replay, replays: Replays) -> None:
        for stored, result in zip(unit.findings, replays.findings, strict=True):
            finding = self._session.replayed(stored, result)
            if finding and finding.untried and not self._plan.graphs:
                scope = finding.trigger.scope
                names = {*self._plan.names} & {*(finding.affects if scope == ANY_OP else [scope])}
                self._probes += [(Subject(n, finding.trigger.test), finding) for n in sorted(names)]
        for finding in replays.regressions:
            self._session.regressed(finding)

    def _waiting_units(self) -> dict[str, tuple[int, ...]]:
        units = self._backlog.units()
        for subject, index in self._unexplained:
            units[str(subject)] = (*units.get(str(subject), ()), index)
        return units

    def _save(self, state: State, seconds: float, waiting: dict[str, tuple[int, ...]]) -> None:
        if state == State.DONE and (self._replays or self._running[Replay]):
            state = State.FAILED
            self._session.notes.append("the time ran out while stored cases were replayed")
        progress = self._session.save(state, seconds, self._schedule.position(), waiting)
        self._listener(Progressed(progress, len(self._ledger.findings), self._running[Shrink]))
