"""What one run saw of a finding. A finding's state is its latest sighting."""

from __future__ import annotations

import enum
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Annotated

import pydantic
from pydantic_core import core_schema

from convfuzz.targets.target import Target
from convfuzz.triage.profiles import Profile
from convfuzz.verdicts.verdict import Reproducer
from convfuzz_strategies.drawing.schemas import DTYPES

UNSTORED = pydantic.Field(exclude=True)
UNCHECKED = pydantic.GetPydanticSchema(lambda *_: core_schema.any_schema())


class Status(enum.StrEnum):
    NEW = "new"
    KNOWN = "known"
    FIXED = "fixed"


class Standing(enum.StrEnum):
    """A status, with the two ways of being new told apart. Reports list them in this order."""

    WORSE = "worse"
    UNACCEPTED = "new"
    FIXED = "fixed"
    KNOWN = "known"

    @property
    def status(self) -> Status:
        return Status.NEW if self == Standing.WORSE else Status(self)


@dataclass(frozen=True)
class Location:
    """A place in the target's code."""

    file: str
    line: int
    function: str
    source: Mapping[int, str] = field(default_factory=dict)
    """The lines around it, by number."""


@dataclass(frozen=True)
class Place:
    locations: tuple[Location, ...] = ()
    """The likeliest first."""
    lines: tuple[str, ...] = ()
    """In the likeliest functions, those that every failing case runs."""
    telling_lines: tuple[str, ...] = ()
    """Those of them that no passing case runs."""
    own_lines: tuple[str, ...] = ()
    """In functions that other ops do not enter: its traceback, or else its likeliest lines."""


@dataclass(frozen=True)
class Regression:
    before: str
    """What the accepted converter did with the case."""
    introduced_by: str | None = None
    subject: str = ""
    """The first commit that shows it, and that commit's subject."""


@dataclass(frozen=True)
class Sighting:
    status: Status = Status.NEW
    affects: tuple[str, ...] = ()
    opsets: tuple[int, ...] = ()
    dtypes: tuple[str, ...] = ()
    """The ops, opsets and dtypes in which the fault has shown."""
    variants: Annotated[tuple[Reproducer, ...], UNCHECKED, UNSTORED] = field(
        default=(), compare=False
    )
    """A failing case for each further schema version and dtype. The folder has them."""
    partly_fixed: bool = False
    """Whether only variants still show the fault."""
    returned: bool = False
    """Whether it had been fixed, and is back."""
    regression: Regression | None = None
    place: Annotated[Place, UNSTORED] = Place()
    versions: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    source: str | None = None
    python: str | None = None
    timeout: float = Target.timeout
    """These three are the target's, so that a replay needs no flags."""

    @staticmethod
    def of(profile: Profile, opsets: Collection[int], case: Reproducer | None = None) -> Sighting:
        """One more failing case, in a run over these opsets."""
        return Sighting(
            affects=() if profile.graph else profile.ops,
            opsets=tuple(opset for opset in profile.opsets if opset in opsets),
            dtypes=(profile.dtype,) if profile.dtype else (),
            variants=(case,) if case else (),
        )

    @property
    def standing(self) -> Standing:
        worse = self.regression and self.status == Status.NEW
        return Standing.WORSE if worse else Standing(self.status)

    def lacks(self, other: Sighting) -> bool:
        """Whether the other is of a schema version or a dtype in which the fault had not shown."""
        return not {*other.dtypes} <= {*self.dtypes} or {*other.opsets}.isdisjoint(self.opsets)

    def joined(self, other: Sighting) -> Sighting:
        """With all the places where the other has seen it."""
        dtypes = {*self.dtypes, *other.dtypes}
        return replace(
            self,
            affects=tuple(sorted({*self.affects, *other.affects})),
            opsets=tuple(sorted({*self.opsets, *other.opsets})),
            dtypes=(*(name for name in DTYPES if name in dtypes), *sorted(dtypes - {*DTYPES})),
            variants=self.variants + other.variants * self.lacks(other),
        )
