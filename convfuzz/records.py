"""The plain data that crosses module boundaries."""

from __future__ import annotations

import enum
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

Arrays = list[np.ndarray]


class UsageError(Exception):
    """The command or its input is wrong. The message says how, in a line. Exit status 2."""


class BrokenError(Exception):
    """The target, or the machinery around it, cannot run at all. Exit status 3."""


class Outcome(enum.StrEnum):
    PASS = "pass"
    FAIL = "fail"
    UNSUPPORTED = "unsupported"
    UNDECIDED = "undecided"


class Kind(enum.StrEnum):
    """The kinds of failure, the silent ones first."""

    VALUE = "value"
    SHAPE = "shape"
    DTYPE = "dtype"
    GRADIENT = "gradient"
    ACCEPTED_INVALID = "accepted-invalid"
    CRASH = "crash"
    TIMEOUT = "timeout"
    ERROR = "error"

    @property
    def silent(self) -> bool:
        return self not in (Kind.CRASH, Kind.TIMEOUT, Kind.ERROR)

    @property
    def rank(self) -> int:
        return list(Kind).index(self)


class Mode(enum.StrEnum):
    EAGER = "eager"
    EXPORT = "export"


class Test(enum.StrEnum):
    """What is checked of each case."""

    __test__ = False  # Not for pytest to collect.

    VALUES = "values"
    GRADIENTS = "gradients"
    INVALID = "invalid"
    FOLDING = "folding"


class Status(enum.StrEnum):
    NEW = "new"
    KNOWN = "known"
    FIXED = "fixed"


class State(enum.StrEnum):
    QUEUED = "queued"
    RUNNING = "running"
    DONE = "done"
    CANCELLED = "cancelled"
    INTERRUPTED = "interrupted"
    FAILED = "failed"


@dataclass(frozen=True)
class Target:
    name: str = "builtin"
    """`builtin`, `x2paddle`, `module:callable`, or a name from the settings."""
    mode: Mode = Mode.EAGER
    python: str | None = None
    """The interpreter that runs it, if not this one."""
    timeout: float = 10.0
    """Seconds that the target, or an oracle, may take for one case."""
    tolerances: Mapping[str, float] = field(default_factory=dict)
    """Relative errors by dtype, in place of the usual ones."""
    source: str | None = None
    """What a name from the settings stands for."""

    @property
    def implementation(self) -> str:
        return self.source or self.name


@dataclass(frozen=True)
class Symptom:
    kind: Kind
    signature: str = ""
    """For an error or a crash, its message without addresses, sizes or names."""


@dataclass(frozen=True, eq=False)
class Verdict:
    outcome: Outcome
    detail: str = ""
    """What went wrong, or why nothing was decided."""
    symptom: Symptom | None = None
    model: bytes = b""
    """The model as the target got it, with typed outputs."""
    expected: Arrays | None = None
    actual: Arrays | None = None
    trace: str = ""
    oracles: dict[str, str] = field(default_factory=dict)
    """What each oracle said."""
    lone: bool = False
    """Whether a single oracle stands behind the expected result."""
    disputed: bool = False


@dataclass(frozen=True)
class Plan:
    """What a campaign is asked to do."""

    names: tuple[str, ...]
    """Ops and patterns."""
    target: Target
    opsets: tuple[int, ...]
    dtypes: tuple[str, ...]
    seed: int
    max_examples: int | None = None
    seconds: float | None = None
    everything: bool = False
    """Whether the names come from `--all`, and were not typed."""
    graphs: bool = False
    tests: tuple[Test, ...] = (Test.VALUES,)
    shard: tuple[int, int] = (1, 1)
    model: str | None = None
    """The file, or the first, if the campaign checks a model or scans tests."""
    scanned: tuple[str, ...] = ()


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


@dataclass(frozen=True, eq=False)
class Reproducer:
    model: bytes
    inputs: Arrays
    expected: Arrays
    actual: Arrays | None = None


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


@dataclass(frozen=True, eq=False)
class Dispute:
    """A case on which the oracles differ. `expected` is the reference's, `actual` onnxruntime's."""

    id: str
    op: str
    opset: int
    detail: str
    reproducer: Reproducer


@dataclass(frozen=True)
class Sighting:
    """A finding as one campaign, or the store, sees it."""

    finding: Finding
    status: Status
    path: str
    first_seen: str = ""
    last_seen: str = ""
    returned: bool = False
    """Whether it had been fixed, and is back."""


@dataclass(frozen=True)
class Counts:
    passed: int = 0
    failed: int = 0
    unsupported: int = 0
    undecided: int = 0

    @classmethod
    def of(cls, outcome: Outcome, count: int = 1) -> Counts:
        return cls(*(count * (outcome == other) for other in Outcome))

    def __add__(self, other: Counts) -> Counts:
        return Counts(
            self.passed + other.passed,
            self.failed + other.failed,
            self.unsupported + other.unsupported,
            self.undecided + other.undecided,
        )

    @property
    def decided(self) -> int:
        return self.passed + self.failed

    @property
    def total(self) -> int:
        return self.decided + self.unsupported + self.undecided

    def as_json(self) -> dict[str, int]:
        counts = self.passed, self.failed, self.unsupported, self.undecided
        return {str(outcome): count for outcome, count in zip(Outcome, counts, strict=True)}


@dataclass(frozen=True)
class Checked:
    """What `convfuzz check` learnt of a whole model."""

    outcome: Outcome
    message: str
    inputs: Mapping[str, str]
    error: float | None = None
    """The greatest error, as a share of its output's largest element."""
    drift: bool = False
    node: str | None = None
    """The first node that diverges."""


@dataclass(frozen=True)
class Progress:
    """What a campaign has counted so far."""

    seconds: float = 0.0
    models: int = 0
    outcomes: Counts = Counts()
    cells: Mapping[str, Mapping[int, Counts]] = field(default_factory=dict)
    """By op, then opset. A graph counts once in `outcomes`, and here for each of its ops."""
    tests: Mapping[str, Mapping[str, Counts]] = field(default_factory=dict)
    """By kind of test, then op."""
    reasons: Mapping[str, str] = field(default_factory=dict)
    """For each op, why one of its cases was unsupported or undecided."""
    lone: int = 0
    """Decided cases that only one oracle could answer."""
    disputes: int = 0
    untriaged: int = 0
    """Failing cases unlike every finding's trigger, for which no time was left."""
    units: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    """For resuming: by kind of test and op, the next work unit, then those before it not done."""
    unexplained: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    """For resuming: the units that are counted, but have a failure that waits to be shrunk."""
    timeline: tuple[tuple[float, Counts, int], ...] = ()
    """Seconds, outcomes and the number of findings, at up to 240 moments."""
    checked: Checked | None = None

    def of_op(self, op: str) -> Counts:
        return sum(self.cells.get(op, {}).values(), Counts())


@dataclass(frozen=True)
class Summary:
    id: str
    plan: Plan
    state: State
    created: str
    progress: Progress
    findings: tuple[Sighting, ...] = ()
    """New and known, the silent ones first."""
    fixed: tuple[Sighting, ...] = ()
    versions: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    """Warnings, and the reason why a campaign failed."""

    @property
    def new(self) -> list[Sighting]:
        return [sighting for sighting in self.findings if sighting.status == Status.NEW]

    @property
    def idle_ops(self) -> list[str]:
        """The ops that decided nothing, without those of which this shard had no share."""
        sharded = self.plan.shard[1] > 1
        counts = {name: self.progress.of_op(name) for name in self.plan.names}
        return [op for op, n in counts.items() if not n.decided and (n.total or not sharded)]

    @property
    def exit_status(self) -> int:
        if self.new:
            return 1
        if self.state == State.INTERRUPTED:
            return 130
        idle = not self.progress.outcomes.decided or (self.idle_ops and not self.plan.everything)
        return 3 if idle or self.state == State.FAILED else 0
