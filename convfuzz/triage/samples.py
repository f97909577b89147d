"""The judged cases of one scope, kept so that conditions can be tried on all of them at once.

A set of cases is an integer with one bit for each.
"""

from __future__ import annotations

import collections
import functools
import operator
from collections.abc import Iterable, Mapping

from convfuzz.triage.conditions import Condition, Conditions
from convfuzz_strategies.traits.predicates import NO, Trait, Traits, Value


def union(sets: Iterable[int]) -> int:
    return functools.reduce(operator.or_, sets, 0)


class Samples:
    def __init__(self) -> None:
        self.count = 0
        self.passing = 0
        self.vacuous = 0
        """Those that pass with no element to be wrong about."""
        self.drawn = 0
        """Those that were drawn afresh. The others are near copies of a shrunk case."""
        self.failing: collections.defaultdict[str, int] = collections.defaultdict(int)
        """By finding."""
        self._columns: dict[Trait, dict[Value, int]] = {}

    @property
    def everything(self) -> int:
        return (1 << self.count) - 1

    @property
    def traits(self) -> list[Trait]:
        return list(self._columns)

    def add(self, traits: Traits, finding: str | None, drawn: bool, vacuous: bool = False) -> None:
        """A case that fails as this finding does, or else passes."""
        bit, self.count = 1 << self.count, self.count + 1
        for trait, value in traits.items():
            column = self._columns.setdefault(trait, {})
            column[value] = column.get(value, 0) | bit
        if finding is None:
            self.passing |= bit
        else:
            self.failing[finding] |= bit
        self.drawn |= bit * drawn
        self.vacuous |= bit * vacuous

    def column(self, trait: Trait) -> Mapping[Value, int]:
        """The cases that have each value of a trait."""
        column = self._columns.get(trait, {})
        lacking = self.everything & ~union(column.values())
        return column | {NO: column.get(NO, 0) | lacking} if lacking else column

    def having(self, trait: Trait, allowed: Condition) -> int:
        return union(cases for value, cases in self.column(trait).items() if value in allowed)

    def meeting(self, conditions: Conditions) -> int:
        sets = (self.having(trait, allowed) for trait, allowed in conditions.items())
        return functools.reduce(operator.and_, sets, self.everything)
