"""A fault, with the smallest model that shows it."""

from __future__ import annotations

import enum
from collections.abc import Mapping
from dataclasses import dataclass, field

from convfuzz.targets.target import Mode, Target
from convfuzz.verdicts.verdict import Kind, Reproducer, Symptom, Test


class Status(enum.StrEnum):
    NEW = "new"
    KNOWN = "known"
    FIXED = "fixed"


ANY_OP = "*"


Conditions = Mapping[str, tuple[str, ...]]
"""For each trait that matters, the values that show the fault."""


@dataclass(frozen=True)
class Trigger:
    """The cases that one fault accounts for."""

    scope: str
    """An op or a pattern, `ANY_OP`, or the ops of a graph joined by "+"."""
    test: Test
    symptom: Symptom
    when: tuple[Conditions, ...]
    """A case must meet one of these. The first gives the finding its title."""

    def holds(self, traits: Mapping[str, str]) -> bool:
        return any(
            all(traits.get(name, "") in values for name, values in conditions.items())
            for conditions in self.when
        )


@dataclass(frozen=True)
class Finding:
    id: str
    title: str
    target: str
    mode: Mode
    op: str
    """The op that is blamed."""
    ops: tuple[str, ...]
    """Every op type in the reproducer."""
    nodes: int
    trigger: Trigger
    detail: str
    traits: Mapping[str, str] = field(default_factory=dict)
    """Those of the reproducer."""
    affects: tuple[str, ...] = ()
    opsets: tuple[int, ...] = ()
    dtypes: tuple[str, ...] = ()
    """The opsets and dtypes in which the fault was seen."""
    shrunk: bool = True
    trace: str = ""
    oracles: Mapping[str, str] = field(default_factory=dict)
    lone: bool = False
    versions: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    source: str | None = None
    python: str | None = None
    timeout: float = Target.timeout
    """These three are the target's, so that a replay needs no flags."""

    @property
    def kind(self) -> Kind:
        return self.trigger.symptom.kind


@dataclass(frozen=True, eq=False)
class Found:
    finding: Finding
    reproducer: Reproducer
