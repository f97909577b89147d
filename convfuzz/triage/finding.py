"""A fault, with the smallest model that shows it."""

from __future__ import annotations

import enum
import hashlib
import json
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Annotated

import pydantic
from pydantic_core import core_schema

from convfuzz.targets.target import Mode, Target
from convfuzz.triage.conditions import Conditions, StoredTrait, meets
from convfuzz.triage.profiles import Profile, Sample, bare_profile, digest_of, profile_of
from convfuzz.verdicts.reproducers import stored_case
from convfuzz.verdicts.verdict import Difference, Kind, Reproducer, Symptom, Test
from convfuzz_strategies.drawing.schemas import DTYPES
from convfuzz_strategies.traits.nodes import NAMES_COLLIDE, VERSION
from convfuzz_strategies.traits.predicates import Predicate, Trait, Value

ANY_OP = "*"

UNRELIABLE = Predicate.IS.of("the failure", "unreliable")
"""The trait of a failing case that passed, or failed otherwise, in a fresh process."""

NO_REPRODUCER = Reproducer(b"", [], [])

_NOT_IN_AN_ENTRY = ("oracles", "locations", "lines", "telling_lines", "own_lines", "generated")
_OF_THE_LATEST_RUN = ("status", "versions", "source", "python", "timeout")
_UNCHECKED = pydantic.GetPydanticSchema(lambda *_: core_schema.any_schema())
_UNSTORED = pydantic.Field(exclude=True)


class Status(enum.StrEnum):
    NEW = "new"
    KNOWN = "known"
    FIXED = "fixed"


@dataclass(frozen=True)
class Trigger:
    """The cases that are grouped under one fault. It has few conditions, so it excuses nothing."""

    scope: str
    """An op or an idiom, `ANY_OP`, or the ops of a graph joined by "+"."""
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

    def widened(self, when: Iterable[Conditions]) -> Trigger:
        return replace(self, when=(*self.when, *(c for c in when if c not in self.when)))


@dataclass(frozen=True)
class Excuse:
    """Cases of which nearly all were seen to fail. Only these can a baseline entry make known."""

    scopes: tuple[str, ...]
    when: Conditions
    unless: tuple[Conditions, ...] = ()

    def holds(self, profile: Profile) -> bool:
        inside = profile.scope in self.scopes and meets(profile.traits, self.when)
        return inside and not any(meets(profile.traits, hole) for hole in self.unless)


@dataclass(frozen=True)
class Location:
    """A place in the target's code."""

    file: str
    line: int
    function: str
    source: Mapping[int, str] = field(default_factory=dict)
    """The lines around it, by number."""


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
    """The ops, opsets and dtypes in which the fault was seen."""
    excuses: tuple[Excuse, ...] = ()
    """What it would excuse if it were accepted."""
    shrunk: bool = True
    steady: bool = False
    """Whether the wrong results are the same on every run."""
    showed: tuple[int, int] | None = None
    """If it does not show every time by itself: in how many runs it did, of how many."""
    changed_from: str = ""
    """How the reproducer failed before, if it was stored or accepted with another fault."""
    lost: tuple[str, ...] = ()
    """The digests of the cases that the baseline remembers as passing, and that it breaks."""
    locations: tuple[Location, ...] = ()
    """The likeliest first."""
    lines: tuple[str, ...] = ()
    telling_lines: tuple[str, ...] = ()
    """Near those places, the lines that all its cases run; and those that no passing case runs."""
    own_lines: tuple[str, ...] = ()
    """In functions that other ops do not enter: its traceback, or else its likeliest lines."""
    generated: Mapping[str, str] = field(default_factory=dict)
    """What the target made of the reproducer, by file name."""
    trace: str = ""
    oracles: Mapping[str, str] = field(default_factory=dict)
    lone: bool = False
    versions: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    source: str | None = None
    python: str | None = None
    timeout: float = Target.timeout
    """These three are the target's, so that a replay needs no flags."""

    # The rest is not in its record. The folder has the cases, and the database all else.
    reproducer: Annotated[Reproducer, _UNCHECKED, _UNSTORED] = field(
        default=NO_REPRODUCER, compare=False
    )
    variants: Annotated[tuple[Reproducer, ...], _UNCHECKED, _UNSTORED] = field(
        default=(), compare=False
    )
    """A failing case for each further schema version and dtype. It is fixed once all pass."""
    status: Annotated[Status, _UNSTORED] = Status.NEW
    path: Annotated[str, _UNSTORED] = ""
    first_seen: Annotated[str, _UNSTORED] = ""
    last_seen: Annotated[str, _UNSTORED] = ""
    returned: Annotated[bool, _UNSTORED] = False
    """Whether it had been fixed, and is back."""

    @property
    def kind(self) -> Kind:
        return self.trigger.symptom.kind

    @property
    def groups(self) -> bool:
        """Whether its trigger says anything, so that other failures can be grouped under it."""
        return self.shrunk or self.showed is not None

    @property
    def untried(self) -> bool:
        """Whether its trigger has yet to be tried on fresh draws, as that of an older release."""
        return self.shrunk and not self.excuses

    def trigger_as_excuses(self) -> tuple[Excuse, ...]:
        trigger = self.trigger
        scopes = self.affects if trigger.scope == ANY_OP else (trigger.scope,)
        return tuple(Excuse(scopes, when) for when in trigger.when)

    def profile(self) -> Profile:
        """That of the reproducer. An idiom's traits cannot be read from its model."""
        case = stored_case(self.reproducer)
        if not self.traits:
            return profile_of(case)
        scope = self.op if self.trigger.scope == ANY_OP else self.trigger.scope
        return bare_profile(case).having(dict(self.traits), scope)

    def is_news(self, profile: Profile) -> bool:
        """Whether the fault has not been seen yet in the schema version or dtype of a case."""
        new_dtype = profile.dtype not in (None, *self.dtypes)
        return new_dtype or set(profile.opsets).isdisjoint(self.opsets)

    def seen_in(self, sample: Sample, opsets: Collection[int]) -> Finding:
        """With one more failing case, from a campaign over these opsets."""
        profile, grown = sample.profile, self
        if sample.subject and sample.subject not in self.affects:
            grown = replace(grown, affects=tuple(sorted({*self.affects, sample.subject})))
        if self.is_news(profile) and sample.reproducer:
            grown = replace(grown, variants=(*self.variants, sample.reproducer))
        seen = {opset for opset in profile.opsets if opset in opsets}
        if not seen <= set(self.opsets) or self.is_news(profile):
            grown = grown.also_in(seen, [profile.dtype or ""])
        return grown

    def also_in(self, opsets: Iterable[int], dtypes: Iterable[str]) -> Finding:
        names = {*self.dtypes, *dtypes}
        ordered = (*(d for d in DTYPES if d in names), *(d for d in self.dtypes if d not in DTYPES))
        return replace(self, opsets=tuple(sorted({*self.opsets, *opsets})), dtypes=ordered)

    def joined(self, other: Finding) -> Finding:
        """With all that is known of another sighting of it. Title and reproducer stay."""
        excuses = (excuse for excuse in other.excuses if excuse not in self.excuses)
        grown = self
        for case in (other.reproducer, *other.variants):
            if case is not NO_REPRODUCER and grown.is_news(
                place := bare_profile(stored_case(case))
            ):
                grown = grown.also_in(
                    [o for o in place.opsets if o in other.opsets], [place.dtype or ""]
                )
                grown = replace(grown, variants=(*grown.variants, case))
        return replace(
            grown.also_in(other.opsets, other.dtypes),
            trigger=self.trigger.widened(other.trigger.when if other.groups else ()),
            affects=tuple(sorted({*self.affects, *other.affects})),
            excuses=(*self.excuses, *excuses),
            lost=tuple(sorted({*self.lost, *other.lost})),
        )

    def after(self, stored: Finding) -> Finding:
        """With what an earlier campaign stored of it, whose title and reproducer stay."""
        if stored.reproducer is NO_REPRODUCER or digest_of(stored.reproducer) == digest_of(
            self.reproducer
        ):
            variants = {digest_of(case): case for case in (*stored.variants, *self.variants)}
            joined = self.joined(replace(stored, reproducer=NO_REPRODUCER, variants=()))
            kept = {name: getattr(self, name) or getattr(stored, name) for name in _NOT_IN_AN_ENTRY}
            return replace(joined, variants=tuple(variants.values()), **kept)
        ours = {name: getattr(self, name) for name in _OF_THE_LATEST_RUN}
        return replace(stored.joined(self), **ours)


def finding_id(target: Target, trigger: Trigger, traits: Mapping[Trait, Value] | None) -> str:
    """`traits` are the shrunk case's, or None for a failure that was not shrunk.

    Versions are left out, so that a campaign over other opsets gives the same fault the same id.
    """
    names = trigger.when[0].keys() - {VERSION}
    needed = None if traits is None else {name.key: traits.get(name) for name in names}
    symptom = trigger.symptom.kind, trigger.signature
    return hashed(target.name, target.mode, trigger.test, trigger.scope, *symptom, needed)


def hashed(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:12]
