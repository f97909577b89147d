"""Work units and their results: plain data, which a local process or a Dask worker can take."""

from __future__ import annotations

import collections
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from convfuzz.store.records import Dispute, Plan
from convfuzz.targets.snapshot import Snapshot
from convfuzz.targets.tracing import Line
from convfuzz.triage.finding import Finding
from convfuzz.triage.profiles import Profile
from convfuzz.triage.sighting import Place, Sighting
from convfuzz.verdicts.verdict import Counts, Reproducer, Symptom, Test


@dataclass(frozen=True)
class Subject:
    """An op or a pattern under one kind of test."""

    name: str
    test: Test

    def __str__(self) -> str:
        return f"{self.test} {self.name}"


@dataclass(frozen=True)
class Loaded:
    """What a worker tells once it has loaded the target."""

    versions: Mapping[str, Mapping[str, str]]
    converter: Snapshot


@dataclass(frozen=True)
class Context:
    plan: Plan
    found: tuple[Finding, ...] = ()
    """Those that may explain a failure: the campaign's, and the baseline's entries."""
    seconds: float = float("inf")
    """How long the unit may take."""
    unsupported: frozenset[str] = frozenset()
    """Ops to keep out of graphs, since one would make the whole graph unsupported."""


@dataclass(frozen=True, eq=False)
class Failure:
    """A failing case that no finding explains."""

    subject: Subject
    answers: Mapping[str, Any]
    """Empty if no recipe drew it."""
    profile: Profile
    finding: Finding
    """What is reported if it is never shrunk."""
    unit: int = 0
    """The index of the unit that drew it."""
    located: bool = False
    """Whether its place has been sought, for want of time to shrink it."""

    @property
    def symptom(self) -> Symptom:
        return self.finding.trigger.symptom


@dataclass
class Batch:
    """Judged cases. Each that failed is in `explained` or in `failures`."""

    outcomes: Counts = field(default_factory=Counts)
    cells: dict[tuple[str, int], Counts] = field(default_factory=dict)
    models: list[int] = field(default_factory=list)
    """A hash of each model's bytes."""
    explained: list[tuple[str, Sighting]] = field(default_factory=list)
    """With the id of the finding."""
    failures: list[Failure] = field(default_factory=list)
    replayed: list[Finding] = field(default_factory=list)
    """Stored findings, as they were seen now."""
    improved: int = 0
    reached: list[tuple[Mapping[str, Any], set[Line]]] = field(default_factory=list)
    """The answers behind each case that ran lines which were new to its worker, and those lines."""
    statements: dict[str, tuple[list[int], list[int]]] = field(default_factory=dict)
    disputes: dict[str, Dispute] = field(default_factory=dict)
    reasons: dict[str, str] = field(default_factory=dict)
    refusals: collections.Counter[str] = field(default_factory=collections.Counter)
    support: dict[str, bool] = field(default_factory=dict)
    """For ops in graphs, whether the target took them: in a whole graph, or else alone."""
    raised: int = 0
    survivors: list[Mapping[str, Any]] = field(default_factory=list)
    traits: set[tuple[str, str]] = field(default_factory=set)
    lone: int = 0
    fault: str = ""
    """An error of convfuzz's own, which cost the rest of the unit."""
    seconds: float = 0.0


@dataclass(frozen=True)
class Fuzz:
    """Draw and judge cases number `first` to `first + count` of a subject."""

    context: Context
    subject: Subject
    index: int
    first: int
    count: int
    survivors: tuple[Mapping[str, Any], ...] = ()
    """If most cases of the subject raise, the answers behind some that did not."""
    corpus: tuple[Mapping[str, Any], ...] = ()
    """Those behind cases that reached new lines of the target."""
    traced: bool = False
    around: Reproducer | None = None
    """Nodes of a user's model. The cases are variations of them, or without a count just them."""


@dataclass(frozen=True)
class Replay:
    """Run stored findings and entries again. All are of one subject."""

    context: Context
    subject: Subject
    findings: tuple[Finding, ...]
    entries: frozenset[str]
    """The ids of those that are entries."""


@dataclass(frozen=True)
class Shrink:
    context: Context
    failure: Failure


@dataclass(frozen=True)
class Bisect:
    regressions: tuple[Finding, ...]


@dataclass(frozen=True)
class Examined:
    """The result of `Shrink` and of `Bisect`."""

    findings: tuple[Finding, ...] = ()
    """None if time ran out, or with a `fault` of convfuzz's own."""
    explained: bool = False
    """Whether the failure turned out to be a finding that existed."""
    seconds: float = 0.0
    fault: str = ""
    place: Place = field(default_factory=Place)
    """That of the failure, if time ran out."""


Unit = Fuzz | Replay | Shrink | Bisect
Result = Batch | Examined
