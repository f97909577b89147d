"""Learns what a shrunk case needs in order to fail, by trying its neighbours."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from convfuzz.triage.finding import Conditions
from convfuzz.triage.shrinking import answering, fingerprint
from convfuzz_strategies.cases import Builder, rebuilt
from convfuzz_strategies.choices import Choice
from convfuzz_strategies.graph import Case

Traits = Mapping[str, str]

_MOST_OPTIONS = 12


@dataclass
class Neighbours:
    failing: list[Case] = field(default_factory=list)
    passing: list[Case] = field(default_factory=list)


def neighbours(builder: Builder, case: Case, fails: Callable[[Case], bool | None]) -> Neighbours:
    """The cases that differ from `case` in one answer. `fails` gives None if it cannot say."""
    found, seen = Neighbours([case]), {fingerprint(case)}
    for choice in case.choices:
        if choice.label == "seed":
            continue
        failures = passes = 0
        for option in [o for o in choice.options[:_MOST_OPTIONS] if o != choice.value]:
            other = rebuilt(builder, answering(case.answers, choice.label, option))
            if other is None or fingerprint(other) in seen:
                continue
            seen.add(fingerprint(other))
            if (failed := fails(other)) is not None:
                (found.failing if failed else found.passing).append(other)
                failures, passes = failures + failed, passes + (not failed)
            if failures >= 2 and not passes and not _worth_listing(choice):
                break
    return found


def _worth_listing(choice: Choice) -> bool:
    """Whether each option is a case of its own, so that two say nothing about the rest."""
    name = choice.label.rpartition("/")[2]
    modes = "." not in name and name != "names" and isinstance(choice.options[-1], str)
    return modes or name == "opset"


def separating(failing: Sequence[Traits], passing: Sequence[Traits]) -> Conditions:
    """The fewest traits of the first failing case that tell failing cases from passing ones.

    Of equally good traits, the earlier wins.
    """
    allowed = {name: {traits.get(name, "") for traits in failing} for name in failing[0]}
    excludes = {
        name: {i for i, traits in enumerate(passing) if traits.get(name, "") not in values}
        for name, values in allowed.items()
        if "" not in values
    }
    chosen: list[str] = []
    left = set(range(len(passing)))
    while excludes and (best := max(excludes, key=lambda name: len(excludes[name] & left))):
        if not excludes[best] & left:
            break
        chosen.append(best)
        left -= excludes[best]
    for name in list(chosen):  # An early, broad choice may have become redundant.
        if excludes[name] <= set().union(*(excludes[other] for other in chosen if other != name)):
            chosen.remove(name)
    if left and not chosen and len(failing) > 1:
        # Neighbours that fail for a like reason, such as NaN beside inf, hide what this case needs.
        return separating(failing[:1], passing)
    return {name: tuple(sorted(allowed[name])) for name in allowed if name in chosen}
