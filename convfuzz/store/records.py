"""What is kept of a campaign."""

from __future__ import annotations

import enum
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from convfuzz.targets.snapshot import Snapshot
from convfuzz.targets.target import Target
from convfuzz.triage.finding import Finding
from convfuzz.triage.sighting import Status
from convfuzz.verdicts.verdict import Counts, Outcome, Reproducer, Test

ENOUGH_REFUSALS = 8
"""To call an op unsupported. Fewer may all be of one dtype or setting by chance."""


class State(enum.StrEnum):
    QUEUED = "queued"
    RUNNING = "running"
    DONE = "done"
    CANCELLED = "cancelled"
    INTERRUPTED = "interrupted"
    FAILED = "failed"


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
    against: Target | None = None
    """An older converter. What is no worse than on it is known."""
    sources: tuple[str, ...] = ()
    """The models of `--from`."""
    input_flags: tuple[str, ...] = ()
    """The `--dim` and `--input` of a check."""
    domains: tuple[str, ...] = ("ai.onnx",)
    """Those that `--all` covers."""


@dataclass(frozen=True, eq=False)
class Dispute:
    """A case on which the oracles differ. `expected` is the reference's, `actual` onnxruntime's."""

    id: str
    op: str
    opset: int
    detail: str
    reproducer: Reproducer


@dataclass(frozen=True)
class Reach:
    """Of one file of a target, the lines that a call can run, and those that a traced case did."""

    lines: tuple[int, ...]
    imported: tuple[int, ...]
    """Those that run when it is imported."""
    reached: tuple[int, ...] = ()

    def __add__(self, other: Reach) -> Reach:
        return replace(self, reached=tuple(sorted({*self.reached, *other.reached})))


@dataclass(frozen=True)
class Cost:
    """Of serving an export on one thread."""

    first_result_seconds: float
    """From the start of loading."""
    peak_bytes: int
    run_seconds: float
    onnxruntime_seconds: float | None
    """None if it cannot run the model."""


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
    made_up: tuple[str, ...] = ()
    """The inputs that the user did not give."""
    proves_little: bool = False
    """Whether a wrong op might show in none of the expected outputs."""
    cost: Cost | None = None


@dataclass(frozen=True)
class Progress:
    """What a campaign has counted so far."""

    seconds: float = 0.0
    models: int = 0
    outcomes: Counts = field(default_factory=Counts)
    cells: Mapping[str, Mapping[int, Counts]] = field(default_factory=dict)
    """By op, then opset. A graph counts once in `outcomes`, and here for each of its ops."""
    tests: Mapping[str, Mapping[str, Counts]] = field(default_factory=dict)
    """By kind of test, then op."""
    reasons: Mapping[str, str] = field(default_factory=dict)
    """For each op, why one of its cases was unsupported or undecided."""
    refusals: Mapping[str, int] = field(default_factory=dict)
    """How many cases were unsupported, by the target's reason."""
    lone: int = 0
    """Decided cases that only one oracle could answer."""
    disputes: int = 0
    untriaged: int = 0
    """Failing cases unlike every finding's trigger, for which no time was left."""
    improved: Mapping[str, int] = field(default_factory=dict)
    """By op, the sampled cases that pass, and that the older converter fails or refuses."""
    unreported: int = 0
    """Failing cases that no finding stands for. There are none once a campaign has ended well."""
    own_faults: int = 0
    """Exceptions in convfuzz itself."""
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
    findings: tuple[Finding, ...] = ()
    """New and known, the silent ones first."""
    fixed: tuple[Finding, ...] = ()
    versions: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    reach: Mapping[str, Reach] = field(default_factory=dict)
    """By file."""
    notes: tuple[str, ...] = ()
    """Warnings, and the reason why a campaign failed."""
    converter: Snapshot | None = None
    """The code that it tested."""

    @property
    def new(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.status == Status.NEW]

    @property
    def idle_ops(self) -> list[str]:
        """The ops that decided nothing, without those of which this shard had no share."""
        sharded = self.plan.shard[1] > 1
        counts = {name: self.progress.of_op(name) for name in self.plan.names}
        return [op for op, n in counts.items() if not n.decided and (n.total or not sharded)]

    @property
    def compared_nothing(self) -> bool:
        """Two converters that fail everything alike would otherwise look like a pass."""
        progress = self.progress
        return bool(self.plan.against and not progress.outcomes.passed and not progress.checked)

    @property
    def exit_status(self) -> int:
        if self.new or self.progress.unreported:
            return 1
        if self.state == State.INTERRUPTED:
            return 130
        idle = not self.progress.outcomes.decided or (self.idle_ops and not self.plan.everything)
        broken = self.progress.own_faults or self.state == State.FAILED
        return 3 if idle or broken or self.compared_nothing else 0
