"""Learns what a shrunk case needs in order to fail, by trying its neighbours."""

from __future__ import annotations

import itertools
import random
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from convfuzz.triage.conditions import Bounds, Condition
from convfuzz.triage.shrinking import answering, fingerprint
from convfuzz_strategies.cases.seeded import Builder, drawn, rebuilt
from convfuzz_strategies.drawing.choices import Answers, Choice
from convfuzz_strategies.drawing.graph import Case
from convfuzz_strategies.traits.nodes import is_general
from convfuzz_strategies.traits.predicates import NO, Predicate, Role, Trait, Traits
from convfuzz_strategies.usage.sizes import LARGE
from convfuzz_strategies.usage.variation import is_usage

_MOST_OPTIONS, _MOST_DRAWS, _MOST_FURTHER = 12, 80, 16
_OF_SETTINGS = (Predicate.NUMBER, Predicate.ITEM, Predicate.LEAST_ITEM)


@dataclass
class Neighbours:
    failing: list[Case] = field(default_factory=list)
    passing: list[Case] = field(default_factory=list)
    changes: dict[Case, tuple[str, Any]] = field(default_factory=dict)
    """The label and the answer in which each differs."""


def neighbours(builder: Builder, case: Case, fails: Callable[[Case], bool | None]) -> Neighbours:
    """The cases that differ from `case` in one answer. `fails` gives None if it cannot say."""
    found, seen = Neighbours([case]), {fingerprint(case)}
    for choice in case.choices:
        # The lack of a usage is no trait, so a neighbour that adds one could tell nothing.
        if choice.label in ("seed", LARGE) or (
            is_usage(choice.label) and choice.value == choice.options[0]
        ):
            continue
        failures = passes = 0
        # The option just before a far one shows the boundary at which shrinking stopped.
        place = choice.options.index(choice.value)
        edge = [choice.options[place - 1]] if place > _MOST_OPTIONS else []
        for option in [o for o in (*edge, *choice.options[:_MOST_OPTIONS]) if o != choice.value]:
            other = rebuilt(builder, answering(case.answers, choice.label, option))
            if other is None or fingerprint(other) in seen:
                continue
            seen.add(fingerprint(other))
            if (failed := fails(other)) is not None:
                (found.failing if failed else found.passing).append(other)
                found.changes[other] = choice.label, option
                failures, passes = failures + failed, passes + (not failed)
            if failures >= 2 and not passes and not _worth_listing(choice):
                break
    return found


def further(
    builder: Builder,
    case: Case,
    meets: Callable[[Case], bool],
    fails: Callable[[Case], bool | None],
) -> Neighbours:
    """Cases that differ in several answers, and still meet what the neighbours say it needs.

    Those that pass show that this was only true of the cause by chance, or is not all of it.
    """
    found, chance = Neighbours(), random.Random(0)

    def given() -> Answers:
        fixed = {label for label in case.answers if "/" not in label or label.endswith(".form")}
        return {k: v for k, v in case.answers.items() if k in fixed or chance.random() < 0.6}

    others = filter(None, itertools.islice(drawn(builder, 0, given, plain=False), _MOST_DRAWS))
    for other in itertools.islice(filter(meets, others), _MOST_FURTHER):
        if (failed := fails(other)) is not None:
            (found.failing if failed else found.passing).append(other)
    return found


def _worth_listing(choice: Choice) -> bool:
    """Whether each option is a case of its own, so that two say nothing about the rest."""
    name = choice.label.rpartition("/")[2]
    modes = "." not in name and name != "names" and isinstance(choice.options[-1], str)
    return modes or name == "opset"


def separating(failing: Sequence[Traits], passing: Sequence[Traits]) -> dict[Trait, Condition]:
    """The fewest traits of the first failing case that tell failing cases from passing ones.

    Of equally good traits, the earlier wins. Measures come in only for what no other tells apart.
    """
    common = [trait for trait in failing[0] if all(trait in traits for traits in failing)]
    stated: dict[Trait, Condition] = {
        trait: tuple(sorted({str(traits[trait]) for traits in failing}))
        for trait in common
        if trait.predicate.role is not Role.MEASURE
    }
    measures = sorted((trait for trait in common if trait not in stated), key=is_general)
    allowed = stated | {trait: _bounds(trait, failing, passing) for trait in measures}
    excludes = {
        trait: {i for i, traits in enumerate(passing) if _excludes(values, trait, traits)}
        for trait, values in allowed.items()
    }
    chosen: list[Trait] = []
    left = set(range(len(passing)))
    telling = [trait for trait in measures if _is_far(allowed[trait])]
    for candidates in (list(stated), telling, measures):
        if chosen and candidates is measures:
            break
        while best := max(candidates, key=lambda t: len(excludes[t] & left), default=None):
            if not excludes[best] & left:
                break
            chosen.append(best)
            left -= excludes[best]
    for trait in list(chosen):  # An early, broad choice may have become redundant.
        if excludes[trait] <= set().union(*(excludes[other] for other in chosen if other != trait)):
            chosen.remove(trait)
    if left and not chosen and len(failing) > 1:
        # Neighbours that fail for a like reason, such as NaN beside inf, hide what this case needs.
        return separating(failing[:1], passing)
    return {trait: values for trait, values in allowed.items() if trait in chosen}


def _is_far(bounds: Condition) -> bool:
    """Some small bound fits any few cases, so it is no cause."""
    return isinstance(bounds, Bounds) and abs(bounds.least or bounds.most or 0) > 3


def _excludes(values: Condition, trait: Trait, traits: Mapping[Trait, object]) -> bool:
    return traits.get(trait, NO) not in values


def _bounds(trait: Trait, failing: Sequence[Traits], passing: Sequence[Traits]) -> Bounds:
    """A shrunk case is the smallest that fails, so only a setting can have an upper bound."""
    ours = [number for traits in failing if not isinstance(number := traits[trait], str)]
    theirs = [number for traits in passing if not isinstance(number := traits.get(trait, NO), str)]
    below, above = sum(n < min(ours) for n in theirs), sum(n > max(ours) for n in theirs)
    if trait.predicate in _OF_SETTINGS and above > below:
        return Bounds(most=max(ours))
    return Bounds(least=min(ours))
