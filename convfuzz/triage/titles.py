"""The words of a finding's title. Nothing reads them back, so they may change freely."""

from __future__ import annotations

import textwrap
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from convfuzz.triage.conditions import Bounds, Condition, Conditions, Needs
from convfuzz.triage.finding import Finding
from convfuzz.triage.profiles import Profile
from convfuzz.verdicts.kinds import KINDS
from convfuzz.verdicts.verdict import Kind, Test, Verdict
from convfuzz_strategies.drawing.operands import MAX_RANK
from convfuzz_strategies.traits.nodes import (
    DTYPE,
    GREATEST_RANK,
    NAMED_OUTPUTS,
    RUN_TIME_INPUT,
    VERSION,
    is_general,
)
from convfuzz_strategies.traits.predicates import NO, YES, Role, Trait, Traits
from convfuzz_strategies.traits.predicates import Predicate as P

_SYMPTOMS = {
    Kind.VALUE: "wrong values",
    Kind.SHAPE: "wrong shape",
    Kind.DTYPE: "wrong dtype",
    Kind.GRADIENT: "wrong gradient",
    Kind.ACCEPTED_INVALID: "accepts an invalid model",
    Kind.TIMEOUT: "hangs",
    Kind.UNSUPPORTED: "is unsupported",
}
_MOST_DTYPES, _MOST_VALUES = 5, 3
_LONGEST_GIST = 80
_DENIALS = {P.OMITTED: "{0} is given", P.SEVERAL_ELEMENTS: "{0} has one element"}
_MEASURES = {
    P.SIZE: "{0} has {n} elements on axis {1}",
    P.LONGEST_AXIS: "{0} has an axis of {n} elements",
    P.ELEMENTS: "{0} has {n} elements",
    P.SIZE_ALONG: "{n} elements lie along {0}",
    P.ELEMENTS_BEFORE: "the axes before {0} hold {n} elements",
    P.ELEMENTS_AFTER: "the axes after {0} hold {n} elements",
    P.LEAST_ITEM: "the least of {0} is {n}",
    P.GREATEST_ITEM: "the greatest of {0} is {n}",
    P.ITEM: "{0}[{1}] is {n}",
    P.NUMBER: "{0} is {n}",
    P.EXACT_COUNT: "there are {n} of {0}",
}


def heading(profile: Profile, test: Test, verdict: Verdict, any_op: bool = False) -> str:
    """Such as "Clip 11: wrong values"."""
    assert verdict.symptom is not None
    version = None if any_op or profile.graph else profile.traits.get(VERSION)
    subject = "Any op" if any_op else ", ".join(profile.ops) + (f" {version}" if version else "")
    kind, counts = verdict.symptom.kind, verdict.difference and verdict.difference.outputs
    symptom = _SYMPTOMS.get(kind, "")
    if counts:
        symptom = "lacks an output" if counts[0] < counts[1] else "has an output too many"
    elif kind == Kind.ERROR:
        symptom = f"raises {verdict.exception}"
    elif kind == Kind.MUTATION:
        symptom = f"changes {verdict.symptom.signature}"
    elif kind == Kind.CRASH:
        symptom = f"crashes ({verdict.detail})"
    if KINDS[test].in_titles and kind != Kind.GRADIENT:
        symptom += f" in the {test} test"
    return f"{subject}: {symptom}"


@dataclass(frozen=True)
class Cause:
    """What follows the heading of a shrunk case."""

    needs: Needs
    ignored: tuple[str, ...] = ()
    passing: Sequence[Traits] = ()
    """The traits of the cases near it that pass."""

    def words(self, traits: Traits, verdict: Verdict) -> str:
        needs, lead = self.needs, ""
        if self.ignored:
            lead = f", since it ignores {_listed(self.ignored, 'and')}"
            needs = {
                trait: values
                for trait, values in needs.items()
                if trait.subject not in self.ignored and not is_incidental(trait, values)
                if trait.predicate.role is Role.CAUSE and trait.predicate is not P.NON_ZERO
                if not is_general(trait)
            }
        if words := phrases(needs, traits, self.passing):
            return f"{lead} when {_listed(words, 'and')}"
        return lead or (
            f": {_gist(verdict.detail)}" if verdict.exception else " on its smallest case"
        )


def told_apart(finding: Finding, taken: Collection[str]) -> str:
    """Its title, with more if another fault has that already."""
    titles = (finding.title, f"{finding.title}: {_gist(finding.detail)}")
    return next((title for title in titles if title not in taken), f"{titles[1]} [{finding.id}]")


def _gist(detail: str) -> str:
    message = detail.partition("\n")[0].split(": ", 1)[-1]
    return textwrap.shorten(message, _LONGEST_GIST, placeholder="...")


def phrases(conditions: Needs, traits: Traits, passing: Sequence[Traits] = ()) -> list[str]:
    def implied(trait: Trait) -> bool:
        """Whatever has a value is given."""
        others = (other.subject for other in conditions if other != trait)
        given = trait.predicate is P.OMITTED and YES not in conditions[trait]
        return given and trait.subject in others

    shown = [trait for trait in conditions if trait != VERSION and not implied(trait)]
    shown = [trait for trait in shown if trait.predicate is not P.POSITIVE_VALUE]
    shown = [trait for trait in shown if not is_incidental(trait, conditions[trait])] or shown
    return [
        _exception(trait, conditions[trait], passing) or _phrase(trait, conditions[trait], traits)
        for trait in shown
    ]


def _exception(trait: Trait, values: Condition, passing: Sequence[Traits]) -> str:
    """If several values of a setting fail and just one passes, it says more to name that one."""
    if trait.predicate is P.NON_ZERO and YES in values:
        omitted = P.OMITTED.of(trait.subject)
        lacking = [traits.get(omitted) for traits in passing if traits.get(trait) != YES]
        return f"{trait.subject} is given" if {*lacking} == {YES} else ""
    if trait.predicate is not P.VALUE or isinstance(values, Bounds) or len(values) < 2:
        return ""
    others = (t for t in passing if trait in t and t[trait] not in values)
    right = {traits.get(P.NUMBER.of(trait.subject), traits[trait]) for traits in others}
    if len(right) != 1 or trait in (DTYPE, GREATEST_RANK):
        return ""
    return f"{trait.key} is not {right.pop()}"


def _is_rank(trait: Trait) -> bool:
    return trait == GREATEST_RANK or trait.predicate is P.RANK


def is_incidental(trait: Trait, values: Condition) -> bool:
    """Most of a trait's values, or ranks with gaps, are where a fault shows, and not its cause."""
    if isinstance(values, Bounds):
        return False
    if _is_rank(trait):
        return len(values) > 2 and len(_ranges(values)) > 1
    if trait.predicate is P.FORM:
        return len(values) > 1 and RUN_TIME_INPUT in values
    most = _MOST_DTYPES if trait == DTYPE or trait.predicate is P.DTYPE else _MOST_VALUES
    return len(values) > most or (trait.predicate is P.SEVERAL_ELEMENTS and YES in values)


def described(conditions: Conditions) -> dict[str, list[str]]:
    """For a table of traits and the values that they may have."""
    return {
        key: [_amount(values)] if isinstance(values, Bounds) else list(values)
        for key, values in conditions.items()
    }


def _phrase(trait: Trait, values: Condition, traits: Traits) -> str:
    subject, predicate, argument = trait
    if isinstance(values, Bounds):
        rank = traits.get(P.RANK.of(subject), NO)
        image = (predicate, argument) == (P.SIZE, "1") and rank in ("3", "4", "5")
        words = "{0} has {n} channels" if image else _MEASURES[predicate]
        return words.format(subject, argument, n=_amount(values))
    if predicate is P.COUNT:
        return f"its number of operands is {_listed(_ranges(values), 'or')}"
    if trait == NAMED_OUTPUTS:
        return f"it has outputs {_listed([v.replace('+', ' and ') for v in values], 'or')}"
    if predicate is P.FORM:
        constant = len(values) > 1 and RUN_TIME_INPUT not in values
        return f"{subject} is {'a constant' if constant else _listed(values, 'or')}"
    if _is_rank(trait) and is_incidental(trait, values):
        others = [str(rank) for rank in range(MAX_RANK + 1) if str(rank) not in values]
        if 0 < len(others) < len(values):
            return f"{trait.key} is not {_listed(others, 'or')}"
    if not predicate.is_statement or not {YES, NO} >= set(values):
        return f"{trait.key} is {_listed(_ranges(values), 'or')}"
    if YES in values:
        return trait.key
    denial = predicate.key.replace(" is ", " is not ").replace(" has ", " does not have ")
    return _DENIALS.get(predicate, denial).format(subject, argument)


def _amount(bounds: Bounds) -> str:
    least, most = bounds.least, bounds.most
    if least is not None and most is not None:
        return f"{least} to {most}"
    if least is None:
        return f"at most {most}"
    return f"more than {least - 1}" if isinstance(least, int) and least > 2 else f"at least {least}"


def _ranges(values: Sequence[str]) -> list[str]:
    """Three or more consecutive numbers as "2 to 5"."""
    if list(values[-2:]) == ["2", "3 or more"]:
        return [*values[:-2], "2 or more"]
    if len(values) < 3 or not all(value.isdigit() for value in values):
        return list(values)
    numbers = sorted(map(int, values))
    whole = numbers == list(range(numbers[0], numbers[-1] + 1))
    return [f"{numbers[0]} to {numbers[-1]}"] if whole else list(values)


def _listed(items: Sequence[str], word: str) -> str:
    return f"{', '.join(items[:-1])} {word} {items[-1]}" if len(items) > 1 else items[0]
