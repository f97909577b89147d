"""Which subject is fuzzed next. This is not left to Hypothesis, whose draws cluster."""

from __future__ import annotations

import heapq
import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

from convfuzz.campaign.engine.builders import has_cases
from convfuzz.campaign.engine.units import Batch, Subject
from convfuzz.store.records import Plan
from convfuzz_strategies.blocks.registry import blocks

# Units start small, so that every subject has had cases soon after the start.
_FIRST_SIZES = (4, 8, 16, 24)
_SIZE = 48
# Later ones double in size, so that one coordinator can feed a large cluster.
_UNITS_PER_SIZE = 128
_DOUBLINGS = 5
_GRAPH_SHARE = 4
_SURVIVORS = 24
_FIRST_ROUNDS_OF_GRAPHS = 2
"""Graphs hold each other's ops, and cost ten times as much, so fewer rounds go to all alike."""


@dataclass
class _Lane:
    subject: Subject
    number: int
    first_rounds: int
    next_index: int = 0
    redo: list[int] = field(default_factory=list)
    running: set[int] = field(default_factory=set)
    seconds: float = 0.0
    finished: int = 0
    longest: float = 0.0
    """Its slowest unit is not held against it: that may have waited for a process to start."""
    promise: float = 1.0
    traits: set[tuple[str, str]] = field(default_factory=set)
    faults: set[str] = field(default_factory=set)
    decided: int = 0
    raised: int = 0
    survivors: list[Mapping[str, Any]] = field(default_factory=list)
    rounds: int = 0

    @property
    def _usual(self) -> float:
        """What a running unit is expected to take."""
        return (self.seconds - self.longest) / max(self.finished - 1, 1) or 0.01

    @property
    def place(self) -> tuple[int, float, int]:
        """The least comes next. Promise counts only once the first units have measured it."""
        seconds = self.seconds - self.longest + len(self.running) * self._usual
        return min(self.rounds, self.first_rounds), seconds / self.promise, self.number


class Schedule:
    """Unit `k` of a subject holds the same cases in every run of a plan, sharded or resumed."""

    def __init__(self, plan: Plan, done: Mapping[str, tuple[int, ...]]) -> None:
        self._plan = plan
        subjects = [Subject(name, test) for test in plan.tests for name in plan.names]
        subjects = [
            subject for subject in subjects if plan.sources or has_cases(subject, plan.opsets)
        ]
        rounds = _FIRST_ROUNDS_OF_GRAPHS if plan.graphs else len(_FIRST_SIZES)
        self._lanes = {subject: _Lane(subject, i, rounds) for i, subject in enumerate(subjects)}
        # Fusions are what graphs are for, and blocks are where converters fuse: they get half.
        count = sum(subject.name in blocks() for subject in subjects)
        self._weight_of_a_block = max((len(subjects) - count) / max(count, 1), 1)
        for lane in self._lanes.values():
            lane.next_index, *lane.redo = done.get(str(lane.subject), (0,))
            lane.rounds = min(lane.next_index, len(_FIRST_SIZES))
        self._queue = [lane.place for lane in self._lanes.values()]
        heapq.heapify(self._queue)
        self._by_number = list(self._lanes.values())

    def span(self, index: int) -> tuple[int, int]:
        """The number of a unit's first case, and how many it has."""
        divisor = _GRAPH_SHARE if self._plan.graphs else 1
        sizes, usual = [size // divisor for size in _FIRST_SIZES], _SIZE // divisor
        later = max(index - len(sizes), 0)
        doublings = min(later // _UNITS_PER_SIZE, _DOUBLINGS)
        count = sizes[index] if index < len(sizes) else usual << doublings
        first = sum(sizes[:index]) + _UNITS_PER_SIZE * usual * (2**doublings - 1)
        first += (later - _UNITS_PER_SIZE * doublings) * count
        limit = self._plan.max_examples
        return first, count if limit is None else max(min(count, limit - first), 0)

    @property
    def in_first_round(self) -> bool:
        return bool(self._queue) and self._queue[0][0] == 0

    def take(self, paused: Collection[Subject] = ()) -> tuple[Subject, int] | None:
        """The next subject and unit; None if there is none, or only of paused subjects."""
        waiting, taken = [], None
        while self._queue and taken is None:
            entry = heapq.heappop(self._queue)
            lane = self._by_number[entry[2]]
            if lane.subject in paused:
                waiting.append(entry)
            elif (index := self._next_of(lane)) is not None:
                lane.running.add(index)
                lane.rounds += 1
                waiting.append(lane.place)
                taken = lane.subject, index
        for entry in waiting:
            heapq.heappush(self._queue, entry)
        return taken

    def _next_of(self, lane: _Lane) -> int | None:
        if lane.redo:
            return lane.redo.pop()
        shard, shards = self._plan.shard
        index = lane.next_index + (shard - 1 - lane.next_index - lane.number) % shards
        if not self.span(index)[1]:
            return None
        lane.next_index = index + 1
        return index

    def done(
        self, subject: Subject, index: int, result: Batch | None, new_lines: bool = False
    ) -> None:
        """Without a result, the unit is given out again."""
        lane = self._lanes[subject]
        lane.running.discard(index)
        if result is None:
            lane.redo.append(index)
            heapq.heappush(self._queue, lane.place)
            return
        novel = not result.traits <= lane.traits
        lane.traits |= result.traits
        lane.decided += result.outcomes.decided
        lane.raised += result.raised
        lane.survivors = [*lane.survivors, *result.survivors][-_SURVIVORS:] if lane.raised else []
        lane.faults |= {name for name, _ in result.explained}
        # More time goes to subjects with more to vary, to those that still show new traits or
        # reach new lines, and to those with faults, since faults come in clusters.
        lane.promise = max(len(lane.traits) + 20, 60) / 100
        if self._plan.graphs:  # A graph's traits are mostly those of other ops than the subject.
            lane.promise, novel = self._weight_of_a_block if subject.name in blocks() else 1, False
        lane.promise *= 2 if new_lines else 1.5 if novel else 1
        lane.promise *= min(math.sqrt(1 + len(lane.faults)), 2)
        if not lane.decided and lane.rounds >= 2:
            lane.promise /= 20
        lane.seconds += result.seconds
        lane.finished += 1
        lane.longest = max(lane.longest, result.seconds)

    def survivors(self, subject: Subject) -> tuple[Mapping[str, Any], ...]:
        lane = self._lanes[subject]
        return tuple(lane.survivors) if 4 * lane.raised > lane.decided else ()

    def position(self) -> dict[str, tuple[int, ...]]:
        lanes = self._lanes.values()
        return {str(x.subject): (x.next_index, *x.redo, *x.running) for x in lanes if x.next_index}
