"""Work units and their results: plain data, which a local process or a Dask worker can take."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from convfuzz.store.records import Dispute, Plan
from convfuzz.triage.finding import Finding, Found
from convfuzz.triage.profiles import Profile
from convfuzz.triage.triage import Duplicate, Unrepeatable
from convfuzz.verdicts.verdict import Counts, Symptom, Test, Verdict


@dataclass(frozen=True)
class Subject:
    """An op or a pattern under one kind of test."""

    name: str
    test: Test

    def __str__(self) -> str:
        return f"{self.test} {self.name}"


@dataclass(frozen=True)
class Context:
    plan: Plan
    known: tuple[Finding, ...] = ()
    seconds: float = float("inf")
    """How long the unit may take."""
    unsupported: frozenset[str] = frozenset()
    """Ops to keep out of graphs, since one would make the whole graph unsupported."""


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


@dataclass(frozen=True)
class Sign:
    """Where a fault showed."""

    op: str
    opset: int
    dtype: str | None


@dataclass(frozen=True, eq=False)
class Failure:
    """A failing case that no known finding explains."""

    subject: Subject
    answers: Mapping[str, Any]
    profile: Profile
    symptom: Symptom
    size: int
    unshrunk: Found | None
    """What to report if it is never shrunk; None if it did not fail a second time."""
    unit: int = 0
    """The index of the unit that drew it."""

    @property
    def sign(self) -> Sign:
        return Sign(self.subject.name, self.answers["opset"], self.profile.dtype)


@dataclass
class Fuzzed:
    outcomes: Counts = field(default_factory=Counts)
    cells: dict[tuple[str, int], Counts] = field(default_factory=dict)
    models: list[int] = field(default_factory=list)
    """A hash of each model's bytes."""
    failures: list[Failure] = field(default_factory=list)
    explained: set[tuple[str, Sign]] = field(default_factory=set)
    """The ids of known findings that were seen again, and where."""
    disputes: dict[str, Dispute] = field(default_factory=dict)
    reasons: dict[str, str] = field(default_factory=dict)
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
class Shrink:
    context: Context
    failed: Failure


@dataclass(frozen=True)
class Shrunk:
    result: Found | Duplicate | Unrepeatable | None
    """None if time ran out, or with a `fault` of convfuzz's own."""
    seconds: float
    fault: str = ""


@dataclass(frozen=True)
class Replay:
    context: Context
    found: Found


@dataclass(frozen=True)
class Replayed:
    verdict: Verdict


Unit = Fuzz | Shrink | Replay
Result = Fuzzed | Shrunk | Replayed
