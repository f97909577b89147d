"""A fault, with the smallest model that shows it."""

from __future__ import annotations

import enum
import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, field

from convfuzz.targets.target import Mode, Target
from convfuzz.triage.conditions import Conditions, StoredTrait, meets
from convfuzz.verdicts.verdict import Difference, Kind, Reproducer, Symptom, Test
from convfuzz_strategies.predicates import Trait, Value
from convfuzz_strategies.traits import NAMES_COLLIDE, VERSION


class Status(enum.StrEnum):
    NEW = "new"
    KNOWN = "known"
    FIXED = "fixed"


ANY_OP = "*"


@dataclass(frozen=True)
class Trigger:
    """The cases that one fault accounts for."""

    scope: str
    """An op or a pattern, `ANY_OP`, or the ops of a graph joined by "+"."""
    test: Test
    symptom: Symptom
    when: tuple[Conditions, ...]
    """A case must meet one of these. The first gives the finding its title."""

    def holds(self, traits: Mapping[Trait, Value]) -> bool:
        return any(meets(traits, conditions) for conditions in self.when)

    @property
    def signature(self) -> str:
        """Empty if names collide: one tensor is then read for another, and any error may follow."""
        return "" if NAMES_COLLIDE in self.when[0] else self.symptom.signature

    def accounts_for(self, symptom: Symptom) -> bool:
        return symptom.kind == self.symptom.kind and self.signature in ("", symptom.signature)


def finding_id(target: Target, trigger: Trigger, traits: Mapping[Trait, Value] | None) -> str:
    """`traits` are the shrunk case's, or None for a failure that there was no time to shrink.

    Versions are left out, so that a campaign over other opsets gives the same fault the same id.
    """
    names = trigger.when[0].keys() - {VERSION}
    needed = None if traits is None else {name.key: traits.get(name) for name in names}
    symptom = trigger.symptom.kind, trigger.signature
    parts = [target.name, target.mode, trigger.test, trigger.scope, *symptom]
    return hashlib.sha256(json.dumps([*parts, needed], sort_keys=True).encode()).hexdigest()[:12]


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
    traits: Mapping[StoredTrait, str | int | float] = field(default_factory=dict)
    """Those of the reproducer."""
    difference: Difference | None = None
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
