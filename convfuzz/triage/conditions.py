"""Conditions on a case's traits."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TypeVar

import pydantic

from convfuzz_strategies.traits.predicates import NO, Trait, Value


@dataclass(frozen=True)
class Bounds:
    """On a measure, both included. A case that lacks the measure is outside."""

    __pydantic_config__ = pydantic.ConfigDict(extra="forbid")

    least: int | float | None = None
    most: int | float | None = None

    def __contains__(self, value: object) -> bool:
        if not isinstance(value, int | float):
            return False
        above = self.least is None or value >= self.least
        return above and (self.most is None or value <= self.most)


Condition = tuple[str, ...] | Bounds
"""The values that a trait may have."""

Conditions = Mapping[str, Condition]
"""By the key of each trait, which is only ever compared."""

Needs = Mapping[Trait, Condition]
"""The same by trait, as triage learns them."""

K = TypeVar("K", str, Trait)


def meets(traits: Mapping[K, Value], conditions: Mapping[K, Condition]) -> bool:
    return all(traits.get(key, NO) in allowed for key, allowed in conditions.items())


def overlap(first: Condition, second: Condition) -> bool:
    if isinstance(first, Bounds) and isinstance(second, Bounds):
        ends = ((a, b) for a, b in ((first, second), (second, first)))
        return any(a.least in b or a.most in b for a, b in ends)
    return not isinstance(first, Bounds) and any(value in second for value in first)
