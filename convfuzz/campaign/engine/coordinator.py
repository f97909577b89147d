"""Runs a campaign: hands out work units, and is the only writer of its results."""

from __future__ import annotations

import collections
import contextlib
import signal
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from convfuzz.baseline.file import Baseline
from convfuzz.campaign.engine.events import Listener, Progressed, Started
from convfuzz.campaign.engine.guidance import Guidance
from convfuzz.campaign.engine.schedule import Schedule
from convfuzz.campaign.engine.session import Session
from convfuzz.campaign.engine.units import (
    Batch,
    Bisect,
    Context,
    Examined,
    Fuzz,
    Replay,
    Result,
    Shrink,
    Subject,
    Unit,
)
from convfuzz.campaign.executors.local import Executor
from convfuzz.errors import BrokenError, UsageError
from convfuzz.store.records import State, Summary
from convfuzz.store.store import Store
from convfuzz.verdicts.verdict import Reproducer, Test
from convfuzz_strategies.cases.subjects import opset_groups

_SAVE_EVERY = 0.5
_SHRINKING_SHARE = 0.5
"""Of a timed campaign, for failures whose symptom already has a finding."""
_URGENT_SHARE = 0.7
"""For all failures. One that is never shrunk is still reported, and one never drawn is not."""
_LAST_STRETCH = 0.1
"""The share of a timed campaign, at its end, in which shrinking always comes first."""
_LOCATING_SHARE = 0.03
"""At the very end, in which the failures that are left get a place without being shrunk."""
_MOST_LOST_UNITS = 20

Originals = Mapping[str, Sequence[Reproducer]]
"""Nodes of a user's models, by op, to fuzz around in place of recipes."""


class Coordinator:
    """Runs a campaign of the store from wherever it stands, so that resuming is the same call."""

    def __init__(
        self,
        store: Store,
        campaign: str,
        baseline: Baseline,
        executor: Executor,
        listener: Listener,
        originals: Originals | None = None,
    ) -> None:
        summary = store.summary(campaign)
        self._store, self._id, self._plan = store, campaign, summary.plan
        self._executor, self._listener = executor, listener
        self._session = Session(store, campaign, baseline, listener)
        self._ledger, self._backlog = self._session.ledger, self._session.backlog
        self._originals = originals or {}
        self._schedule = Schedule(
            replace(self._plan, names=tuple(self._originals)) if self._plan.sources else self._plan,
            summary.progress.units,
        )
        self._guidance = Guidance(store, campaign, self._plan)
        self._replays: list[Replay] = []
        self._untried = [(op, case) for op, cases in self._originals.items() for case in cases][
            ::-1
        ]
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
            with contextlib.closing(self._executor):
                with self._stopping():
                    self._start()
                    self._work()
                seconds, waiting = self._seconds, self._waiting_units()
                if (bisect := self._session.finish()) and self._stop is None:
                    self._save(State.RUNNING, seconds, waiting)
                    with self._stopping():
                        self._bisect(bisect)
            self._guidance.save()
            self._save(self._stop or State.DONE, seconds, waiting)
        return self._store.summary(self._id)

    @contextlib.contextmanager
    def _stopping(self) -> Iterator[None]:
        try:
            yield
        except (BrokenError, UsageError) as error:
            self._stop = State.FAILED
            self._session.notes.append(str(error))
            if isinstance(error, UsageError):
                self._save(State.FAILED, self._seconds, self._waiting_units())
                raise
        except KeyboardInterrupt:
            self._stop = State.INTERRUPTED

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
            self._session.start(self._executor.start(self._plan, self._session.accepted))
        finally:
            self._began = time.monotonic()
        if self._plan.sources:
            return
        self._replays = list(self._session.replays())[::-1]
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

    def _bisect(self, bisect: Bisect) -> None:
        """Past the time of the campaign, and so past any unit that still runs."""
        submitted = False
        while self._stop is None:
            if not submitted and (submitted := self._executor.idle > 0):
                self._executor.submit(bisect)
            for unit, result in self._executor.finished(timeout=0.5):
                if isinstance(unit, Bisect):
                    for finding in result.findings if isinstance(result, Examined) else ():
                        self._ledger.amend(finding)
                    return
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
        if due and (shrink := self._shrink(urgent_only=share > _SHRINKING_SHARE)):
            return shrink
        if self._untried:
            op, original = self._untried.pop()
            subject = Subject(op, Test.VALUES)
            return Fuzz(self._context(subject), subject, 0, 0, 0, around=original)
        redraw = self._redraws.pop() if self._redraws else None
        if not (taken := redraw or self._schedule.take(self._backlog.paused())):
            return self._shrink(urgent_only=False)
        subject, index = taken
        unit = Fuzz(self._context(subject), subject, index, *self._schedule.span(index))
        if originals := self._originals.get(subject.name):
            return replace(unit, around=originals[index % len(originals)])
        return replace(
            unit,
            survivors=self._schedule.survivors(subject),
            corpus=self._guidance.parents(subject),
            traced=self._guidance.traces(subject),
        )

    def _shrink(self, urgent_only: bool) -> Shrink | None:
        seconds = self._left - _LOCATING_SHARE * (self._plan.seconds or 0)
        if not (failure := self._backlog.take(urgent_only, unlocated_only=seconds <= 0)):
            return None
        return Shrink(replace(self._context(failure.subject), seconds=seconds), failure)

    def _absorb(self, unit: Unit, result: Result | None) -> None:
        if result is None:
            self._lost += 1
            if self._lost > _MOST_LOST_UNITS:
                raise BrokenError("worker processes keep dying; is the machine out of memory?")
        if isinstance(unit, Shrink):
            examined = result if isinstance(result, Examined) else Examined()
            self._spent[Examined] += examined.seconds
            self._session.shrunk(unit.failure, examined)
        elif isinstance(unit, Fuzz) and unit.count:
            self._fuzzed(unit, result if isinstance(result, Batch) else None)
        elif isinstance(result, Batch) and not isinstance(unit, Bisect):
            self._session.add(unit.subject, result, counted=isinstance(unit, Replay))
        elif isinstance(unit, Replay):
            self._replays.append(unit)
        elif isinstance(unit, Fuzz) and unit.around:
            self._untried.append((unit.subject.name, unit.around))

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
