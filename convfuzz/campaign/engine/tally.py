"""Adds up the results of fuzzing units."""

from __future__ import annotations

import array
import collections

import numpy as np

from convfuzz.campaign.engine.units import Batch, Subject
from convfuzz.store.records import Progress
from convfuzz.verdicts.verdict import Counts

_MOMENTS = 240
_REFUSALS = 50
_KEPT_HASHES = 1 << 20
"""With more models than this, their number is estimated from the smallest hashes, within 0.3%."""


class Tally:
    def __init__(self, earlier: Progress) -> None:
        self._earlier = earlier
        self.outcomes = earlier.outcomes
        self._cells = {op: dict(cells) for op, cells in earlier.cells.items()}
        self._tests = {test: dict(ops) for test, ops in earlier.tests.items()}
        self._reasons = dict(earlier.reasons)
        self._refusals = collections.Counter(earlier.refusals)
        self._lone = earlier.lone
        self._improved = collections.Counter(earlier.improved)
        self._timeline = list(earlier.timeline)
        # Eight bytes a model, where a set would take ninety.
        self._models = np.zeros(0, np.uint64)
        self._recent = array.array("Q")

    def add(self, subject: Subject, result: Batch) -> None:
        self.outcomes += result.outcomes
        by_op = self._tests.setdefault(str(subject.test), {})
        for (op, opset), counts in result.cells.items():
            cells = self._cells.setdefault(op, {})
            cells[opset] = cells.get(opset, Counts()) + counts
            by_op[op] = by_op.get(op, Counts()) + counts
        self._reasons |= result.reasons
        self._refusals += result.refusals
        self._lone += result.lone
        self._improved += collections.Counter({subject.name: result.improved})
        self._recent.extend(result.models)

    def note(self, op: str, reason: str) -> None:
        self._reasons[op] = reason

    def _distinct_models(self) -> int:
        if self._recent:
            self._models = np.union1d(self._models, self._recent)[:_KEPT_HASHES]
            del self._recent[:]
        if self._models.size < _KEPT_HASHES:
            return self._earlier.models + self._models.size
        estimate = (_KEPT_HASHES << 64) // int(self._models[-1])
        return min(self._earlier.models + estimate, self.outcomes.total)

    def progress(self, seconds: float, findings: int, disputes: int) -> Progress:
        if len(self._timeline) > 1 and seconds - self._timeline[-2][0] < 2 * seconds / _MOMENTS:
            self._timeline.pop()
        self._timeline.append((round(seconds, 2), self.outcomes, findings))
        if len(self._timeline) > _MOMENTS:
            del self._timeline[1:-1:2]
        return Progress(
            seconds=seconds,
            models=self._distinct_models(),
            outcomes=self.outcomes,
            cells={op: dict(cells) for op, cells in self._cells.items()},
            tests={test: dict(ops) for test, ops in self._tests.items()},
            reasons=dict(self._reasons),
            refusals=dict(self._refusals.most_common(_REFUSALS)),
            lone=self._lone,
            improved=dict(self._improved),
            disputes=self._earlier.disputes + disputes,
            timeline=tuple(self._timeline),
        )
