"""The words of a finding's title. Nothing reads them back, so they may change freely."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from convfuzz.triage.conditions import Bounds, Condition, Conditions
from convfuzz.triage.finding import ANY_OP, Finding
from convfuzz.verdicts.kinds import KINDS
from convfuzz.verdicts.verdict import Kind
from convfuzz_strategies.drawing.operands import MAX_RANK
from convfuzz_strategies.drawing.schemas import schema
from convfuzz_strategies.traits.nodes import DTYPE, GREATEST_RANK, RUN_TIME_INPUT, VERSION
from convfuzz_strategies.traits.predicates import NO, YES, Trait, Value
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
_MOST_DTYPES = 5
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


def title(finding: Finding) -> str:
    trigger, traits = finding.trigger, finding.traits
    version = traits.get(VERSION) if schema(trigger.scope, finding.opsets[0]) else None
    if trigger.scope == ANY_OP:
        subject = "Any op"
    else:
        subject = trigger.scope.replace("+", ", ") + (f" {version}" if version else "")
    kind = trigger.symptom.kind
    symptom = _SYMPTOMS.get(kind, "")
    if kind == Kind.ERROR:
        symptom = f"raises {trigger.symptom.signature.partition(' ')[0]}"
    elif kind == Kind.MUTATION:
        symptom = f"changes {trigger.symptom.signature}"
    elif kind == Kind.CRASH:
        symptom = f"crashes ({finding.detail})"
    if KINDS[trigger.test].in_titles and kind != Kind.GRADIENT:
        symptom += f" in the {trigger.test} test"
    if not finding.shrunk:
        return f"{subject}: {symptom}{_unshrunk(finding)}"
    if conditions := phrases(trigger.when[0], traits):
        return f"{subject}: {symptom} when {_listed(conditions, 'and')}"
    return f"{subject}: {symptom} on its smallest case"


def _unshrunk(finding: Finding) -> str:
    if earlier := len(finding.reproducer.before):
        return " after another model" if earlier == 1 else f" after {earlier} other models"
    if finding.showed:
        return " now and then"
    if finding.lost:
        return " on a case that passed before"
    return " on the case of an earlier finding" if finding.changed_from else " (not shrunk)"


def phrases(conditions: Conditions, traits: Mapping[Trait, Value]) -> list[str]:
    def implied(trait: Trait) -> bool:
        """Whatever has a value is given."""
        others = (other.subject for other in conditions if other != trait)
        return (
            trait.predicate is P.OMITTED
            and YES not in conditions[trait]
            and trait.subject in others
        )

    shown = [trait for trait in conditions if trait != VERSION and not implied(trait)]
    shown = [trait for trait in shown if not _is_incidental(trait, conditions[trait])] or shown
    return [_phrase(trait, conditions[trait], traits) for trait in shown]


def _is_rank(trait: Trait) -> bool:
    return trait == GREATEST_RANK or trait.predicate is P.RANK


def _is_incidental(trait: Trait, values: Condition) -> bool:
    """Most dtypes, or ranks with gaps between them, are where a fault shows, and not its cause."""
    if isinstance(values, Bounds):
        return False
    if trait == DTYPE:
        return len(values) > _MOST_DTYPES
    return _is_rank(trait) and len(values) > 2 and len(_ranges(values)) > 1


def described(conditions: Conditions) -> dict[str, list[str]]:
    """For a table of traits and the values that they may have."""
    return {
        trait.key: [_amount(values)] if isinstance(values, Bounds) else list(values)
        for trait, values in conditions.items()
    }


def _phrase(trait: Trait, values: Condition, traits: Mapping[Trait, Value]) -> str:
    subject, predicate, argument = trait
    if isinstance(values, Bounds):
        rank = traits.get(P.RANK.of(subject), NO)
        image = (predicate, argument) == (P.SIZE, "1") and rank in ("3", "4", "5")
        words = "{0} has {n} channels" if image else _MEASURES[predicate]
        return words.format(subject, argument, n=_amount(values))
    if predicate is P.FORM:
        constant = len(values) > 1 and RUN_TIME_INPUT not in values
        return f"{subject} is {'a constant' if constant else _listed(values, 'or')}"
    if _is_rank(trait) and _is_incidental(trait, values):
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
    if len(values) < 3 or not all(value.isdigit() for value in values):
        return list(values)
    numbers = sorted(map(int, values))
    whole = numbers == list(range(numbers[0], numbers[-1] + 1))
    return [f"{numbers[0]} to {numbers[-1]}"] if whole else list(values)


def _listed(items: Sequence[str], word: str) -> str:
    return f"{', '.join(items[:-1])} {word} {items[-1]}" if len(items) > 1 else items[0]
