"""Tries a trigger on fresh draws, to learn which of the cases that it covers really fail."""

from __future__ import annotations

import itertools
import random
from collections.abc import Iterator
from typing import Any

from convfuzz.triage.conditions import Conditions, meets
from convfuzz.triage.profiles import profile_of
from convfuzz_strategies.cases.seeded import NODE, Builder, drawn, rebuilt
from convfuzz_strategies.drawing.graph import Case
from convfuzz_strategies.drawing.schemas import PADDLE_DTYPES
from convfuzz_strategies.usage.sizes import LARGE

_ATTEMPTS = 8
_FIRST_OPTIONS = 6
_STRUCTURE = ("/op", ".source")


def probes(
    builder: Builder, scope: str, when: Conditions, count: int, example: Case | None = None
) -> Iterator[Case]:
    """Up to `count` cases that meet the conditions. Draws take after `example`, which does."""
    chance = random.Random(scope + repr(when))
    attempts: Iterator[Case | None]
    if "+" not in scope:
        seed = chance.getrandbits(32)
        dtypes = itertools.cycle(PADDLE_DTYPES)  # An entry holds only in those that were tried.
        # A large case costs as much as dozens, and the campaign's own draws include some.
        size = {LARGE: False} if example and not example.answers.get(LARGE) else {}

        def given() -> dict[str, Any]:
            turn = {f"{NODE}dtype": next(dtypes)} if chance.random() < 0.5 else {}
            return {**_inherited(example, chance), **turn, **size}

        attempts = drawn(builder, seed, count, given, plain=False)
    elif example:
        attempts = (rebuilt(builder, _varied(example, chance)) for _ in itertools.count())
    else:
        return iter(())
    cases = filter(None, itertools.islice(attempts, _ATTEMPTS * count))
    inside = (
        c for c in cases if profile_of(c).scope == scope and meets(profile_of(c).traits, when)
    )
    return itertools.islice(inside, count)


def _inherited(example: Case | None, chance: random.Random) -> dict[str, Any]:
    """A shrunk case needs most of its answers that are not the plainest, and a few that are."""
    if example is None or chance.random() < 0.25:
        return {}
    plain = chance.uniform(0, 0.7)
    return {
        label: value
        for label, options, value in example.choices
        if label not in ("seed", "opset")
        and chance.random() < (plain if value == options[0] else 0.85)
    }


def _varied(example: Case, chance: random.Random) -> dict[str, Any]:
    """A fresh draw would grow another graph, so the answers of this one are changed instead."""
    answers = {label: v for label, v in example.answers.items() if not label.endswith(".data")}
    share = chance.uniform(0.1, 0.5)
    for label, options, _ in example.choices:
        if not label.endswith(_STRUCTURE) and chance.random() < share:
            answers[label] = chance.choice(options[:_FIRST_OPTIONS])
    return answers
