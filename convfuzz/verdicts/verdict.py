"""What became of a case."""

from __future__ import annotations

import enum
from dataclasses import dataclass, field

import numpy as np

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
