"""A fault, with the smallest model that shows it."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Annotated, Any

from convfuzz.targets.target import Mode, Target
from convfuzz.triage.conditions import Conditions, meets
from convfuzz.triage.sighting import UNCHECKED, UNSTORED, Sighting, Standing, Status
from convfuzz.verdicts.verdict import Kind, Reproducer, Symptom, Test
from convfuzz_strategies.traits.nodes import NAMES_COLLIDE, VERSION
from convfuzz_strategies.traits.predicates import Predicate, Value

ANY_OP = "*"
GRAPHS = "graphs"
"""Where an op's name would stand, for all cases of several nodes."""

UNRELIABLE = Predicate.IS.of("the failure", "unreliable")
"""The trait of a failing case that passed, or failed otherwise, in a fresh process."""

NO_REPRODUCER = Reproducer(b"", [], [])


@dataclass(frozen=True)
class Trigger:
    """What a case needs to show a fault. It is for reading, grouping and steering draws."""

    scope: str
    """That of a `Profile`, or `ANY_OP`."""
    test: Test
    symptom: Symptom
    when: tuple[Conditions, ...] = ({},)
    """A case must meet one of these. The first gives the finding its title."""
    graph: bool = False
    causes: Mapping[str, str] = field(default_factory=dict)
    """Of those first traits, the ones that ordinary cases lack, each with its subject."""
    mistakes: tuple[str, ...] = ()
    """What the target was seen to do instead, such as to ignore one setting."""

    def holds(self, traits: Mapping[str, Value]) -> bool:
        return any(meets(traits, conditions) for conditions in self.when)

    @property
    def signature(self) -> str:
        """Empty if names collide: one tensor is then read for another, and any error may follow."""
        return "" if NAMES_COLLIDE.key in self.when[0] else self.symptom.signature

    def accounts_for(self, symptom: Symptom) -> bool:
        return symptom.kind == self.symptom.kind and self.signature in ("", symptom.signature)

    def covers(self, scope: str, graph: bool, traits: Mapping[str, Value]) -> bool:
        """Whether a case has what the fault needs."""
        return (self.scope == scope or (self.scope == ANY_OP and not graph)) and self.holds(traits)


@dataclass(frozen=True)
class Finding:
    """One case, its symptom and its title. These never change; all that does is in `seen`."""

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
    detail: str = ""
    traits: Mapping[str, str | int | float] = field(default_factory=dict)
    """Those of the reproducer."""
    shrunk: bool = True
    showed: tuple[int, int] | None = None
    """If it does not show every time by itself: in how many runs it did, of how many."""
    changed_from: str = ""
    """The title of the finding that the case came from, if it failed otherwise then."""
    generated: Mapping[str, str] = field(default_factory=dict)
    """What the target made of the reproducer, by file name."""
    trace: str = ""
    oracles: Mapping[str, str] = field(default_factory=dict)
    lone: bool = False

    reproducer: Annotated[Reproducer, UNCHECKED, UNSTORED] = field(
        default=NO_REPRODUCER, compare=False
    )
    seen: Annotated[Sighting, UNSTORED] = field(default_factory=Sighting)
    path: Annotated[str, UNSTORED] = ""
    first_seen: Annotated[str, UNSTORED] = ""
    last_seen: Annotated[str, UNSTORED] = ""

    @property
    def kind(self) -> Kind:
        return self.trigger.symptom.kind

    @property
    def status(self) -> Status:
        return self.seen.status

    @property
    def standing(self) -> Standing:
        return self.seen.standing

    @property
    def subject(self) -> str:
        return GRAPHS if self.trigger.graph else self.op

    @property
    def has_trigger(self) -> bool:
        """Whether its trigger says anything, so that it can explain other failures."""
        return (self.shrunk or self.showed is not None) and not self.seen.partly_fixed

    def sighted(self, **changes: Any) -> Finding:
        return replace(self, seen=replace(self.seen, **changes))

    def also(self, sighting: Sighting) -> Finding:
        return replace(self, seen=self.seen.joined(sighting))


def finding_id(target: Target, trigger: Trigger, traits: Mapping[str, Value] | None) -> str:
    """`traits` are the shrunk case's, or None for a failure that was not shrunk.

    Versions are left out, so that a campaign over other opsets gives the same fault the same id.
    """
    keys = trigger.when[0].keys() - {VERSION.key}
    needed = None if traits is None else {key: traits.get(key) for key in keys}
    symptom = trigger.symptom.kind, trigger.signature
    return hashed(target.name, target.mode, trigger.test, trigger.scope, *symptom, needed)


def hashed(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:12]
