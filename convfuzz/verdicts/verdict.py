"""What became of a case."""

from __future__ import annotations

import enum
from dataclasses import dataclass, field, replace

import numpy as np

from convfuzz.verdicts.tolerance import Tolerance

Arrays = list[np.ndarray]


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
    MUTATION = "mutation"
    """The target changed an input, or a result that it had returned."""
    ACCEPTED_INVALID = "accepted-invalid"
    CRASH = "crash"
    TIMEOUT = "timeout"
    ERROR = "error"
    UNSUPPORTED = "unsupported"
    """A fault only in a case that the accepted converter gets right."""

    @property
    def silent(self) -> bool:
        return self not in (Kind.CRASH, Kind.TIMEOUT, Kind.ERROR, Kind.UNSUPPORTED)

    @property
    def rank(self) -> int:
        return list(Kind).index(self)


class Test(enum.StrEnum):
    """What is checked of each case."""

    __test__ = False  # Not for pytest to collect.

    VALUES = "values"
    GRADIENTS = "gradients"
    INVALID = "invalid"
    FOLDING = "folding"


@dataclass(frozen=True)
class Symptom:
    kind: Kind
    signature: str = ""
    """For an error or a crash, its message without addresses, sizes or names."""


@dataclass(frozen=True)
class Difference:
    """How results differ from the expected ones. Each pair is (actual, expected)."""

    kind: Kind
    output: int = 0
    index: tuple[int, ...] = ()
    """Of the element that is furthest off."""
    actual: str = ""
    expected: str = ""
    """That element as its dtype prints it, since JSON has no NaN and rounds large integers."""
    count: int = 0
    """How many elements are wrong, of the `size` that were compared."""
    size: int = 0
    dtypes: tuple[str, str] | None = None
    shapes: tuple[tuple[int, ...], tuple[int, ...]] | None = None
    outputs: tuple[int, int] | None = None
    """Their numbers, if those differ."""
    variable: str = ""
    """The tensor whose gradient differs."""
    broken_rule: str = ""
    """For results that the spec does not fix to one value, what is wrong with them."""

    @property
    def message(self) -> str:
        subject = f"the gradient of {self.variable!r}" if self.variable else f"output {self.output}"
        if self.broken_rule:
            return self.broken_rule
        if self.outputs:
            return f"{self.outputs[0]} outputs, expected {self.outputs[1]}"
        if self.shapes:
            return f"{subject} has shape {list(self.shapes[0])}, expected {list(self.shapes[1])}"
        if self.dtypes and self.kind == Kind.DTYPE:
            return f"{subject} is {self.dtypes[0]}, expected {self.dtypes[1]}"
        elements = "elements compared" if self.variable else "elements"
        place = f"at {list(self.index)} it" if self.index else "it"
        return (
            f"{subject} differs in {self.count} of {self.size} {elements}: "
            f"{place} is {self.actual}, expected {self.expected}"
        )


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
    exception: str = ""
    trace: str = ""
    oracles: dict[str, str] = field(default_factory=dict)
    """What each oracle said."""
    lone: bool = False
    """Whether a single oracle stands behind the expected result."""
    disputed: bool = False
    difference: Difference | None = None
    """For wrong results, and for a dispute."""
    tolerance: Tolerance | None = None
    """What the results were held to, or would have been had the target given any."""
    earlier_calls: tuple[Call, ...] = ()
    """Those that passed, before the call that all the rest is about."""

    @property
    def kind(self) -> Kind | None:
        return self.symptom.kind if self.symptom else None

    def refusal_as_failure(self) -> Verdict:
        """For a case that an older converter got right."""
        if self.outcome != Outcome.UNSUPPORTED:
            return self
        detail, symptom = self.detail or "NotImplementedError", Symptom(Kind.UNSUPPORTED)
        return replace(self, outcome=Outcome.FAIL, detail=detail, symptom=symptom)


@dataclass(frozen=True, eq=False)
class Call:
    """One call of a prepared model."""

    inputs: Arrays
    expected: Arrays


@dataclass(frozen=True, eq=False)
class Reproducer:
    """A model, the call of it that fails, and whatever must happen first."""

    model: bytes
    inputs: Arrays
    expected: Arrays
    actual: Arrays | None = None
    earlier_calls: tuple[Call, ...] = ()
    """Of the same prepared model, in order."""
    before: tuple[Reproducer, ...] = ()
    """Other models that the same process must have run, in order."""
    tolerance: Tolerance | None = None
    """None if no results are expected, and in a finding from before tolerances were stored."""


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
