"""The plain data that crosses module boundaries."""

from __future__ import annotations

import enum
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


@dataclass(frozen=True)
class Target:
    name: str = "builtin"
    """`builtin`, `x2paddle` or `module:callable`."""
    mode: Mode = Mode.EAGER
    python: str | None = None
    """The interpreter that runs it, if not this one."""
    timeout: float = 10.0
    """Seconds that the target, or an oracle, may take for one case."""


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
