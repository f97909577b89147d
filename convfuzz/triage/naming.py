"""A finding's id and title."""

from __future__ import annotations

import hashlib
import json
import re
from collections.abc import Mapping, Sequence

from convfuzz.targets.target import Target
from convfuzz.triage.finding import ANY_OP, Trigger
from convfuzz.triage.knowledge import signature_of
from convfuzz.verdicts.verdict import Kind, Test
from convfuzz_strategies.traits import VERSION, YES

_SYMPTOMS = {
    Kind.VALUE: "wrong values",
    Kind.SHAPE: "wrong shape",
    Kind.DTYPE: "wrong dtype",
    Kind.GRADIENT: "wrong gradient",
    Kind.ACCEPTED_INVALID: "accepts an invalid model",
    Kind.TIMEOUT: "hangs",
}
_VERB = re.compile(r" (is|has|feeds) ")


def finding_id(target: Target, trigger: Trigger, traits: Mapping[str, str] | None) -> str:
    """`traits` are the shrunk case's, or None for a failure that there was no time to shrink.

    Versions are left out, so that a campaign over other opsets gives the same fault the same id.
    """
    names = trigger.when[0].keys() - {VERSION}
    needed = None if traits is None else {name: traits.get(name) for name in names}
    symptom = trigger.symptom.kind, signature_of(trigger)
    parts = [target.name, target.mode, trigger.test, trigger.scope, *symptom]
    return hashlib.sha256(json.dumps([*parts, needed], sort_keys=True).encode()).hexdigest()[:12]


def title(trigger: Trigger, version: int | None, detail: str, shrunk: bool = True) -> str:
    if trigger.scope == ANY_OP:
        subject = "Any op"
    else:
        subject = trigger.scope.replace("+", ", ") + (f" {version}" if version else "")
    kind = trigger.symptom.kind
    symptom = _SYMPTOMS.get(kind, "")
    if kind == Kind.ERROR:
        symptom = f"raises {trigger.symptom.signature.partition(' ')[0]}"
    elif kind == Kind.CRASH:
        symptom = f"crashes ({detail})"
    if trigger.test in (Test.FOLDING, Test.GRADIENTS) and kind != Kind.GRADIENT:
        symptom += f" in the {trigger.test} test"
    conditions = [_phrase(*item) for item in trigger.when[0].items() if item[0] != VERSION]
    if not shrunk:
        return f"{subject}: {symptom} (not shrunk)"
    if conditions:
        return f"{subject}: {symptom} when {_listed(conditions, 'and')}"
    return f"{subject}: {symptom} on its smallest case"


def _phrase(name: str, values: Sequence[str]) -> str:
    if name.startswith("form of ") and len(values) > 1 and "a run-time input" not in values:
        return f"{name.removeprefix('form of ')} is a constant"
    name = name.removeprefix("form of ") if name.startswith("form of ") else name
    if not _VERB.search(name):
        return f"{name} is {_listed(_ranges(values), 'or')}"
    if YES in values:
        return name
    if name.endswith(" is omitted"):
        return name.replace("omitted", "given")
    return name.replace(" is ", " is not ").replace(" has several elements", " has one element")


def _ranges(values: Sequence[str]) -> list[str]:
    """Three or more consecutive numbers as "2 to 5"."""
    if len(values) < 3 or not all(value.isdigit() for value in values):
        return list(values)
    numbers = sorted(map(int, values))
    whole = numbers == list(range(numbers[0], numbers[-1] + 1))
    return [f"{numbers[0]} to {numbers[-1]}"] if whole else list(values)


def _listed(items: Sequence[str], word: str) -> str:
    return f"{', '.join(items[:-1])} {word} {items[-1]}" if len(items) > 1 else items[0]
