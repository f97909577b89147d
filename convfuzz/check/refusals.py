"""What to tell a user whose model refuses made-up inputs."""

from __future__ import annotations

from collections.abc import Callable

from convfuzz.check.inputs import Attempt, Feeds, Inputs
from convfuzz.check.shapes import Unknown
from convfuzz.errors import UsageError
from convfuzz.reporting import words

Refusal = Callable[[Feeds], str]
"""The oracle's words for some inputs, or nothing if it takes them."""

_MOST_TRIED = 8
"""Each size costs a run of the model."""


def refused(inputs: Inputs, attempt: Attempt, reason: str, refusal: Refusal) -> UsageError:
    sizes = _suspects(inputs, attempt, refusal)
    names = attempt.integers or (() if sizes else inputs.made_up)
    guesses = [f"{size}, which was {attempt.sizes[size]}" for size in sizes]
    guesses += [f"the values of {words.names(names)}"] if names else []
    flags = [*dict.fromkeys(size.flag for size in sizes), *(f"--input {n}=FILE.npy" for n in names)]
    more = ", and so on" * (len(flags) > _MOST_TRIED)
    error = UsageError(f"the model refuses the guess at {', and '.join(guesses)} ({reason})")
    return error.with_hint(f"give {' '.join(flags[:_MOST_TRIED])}{more}")


def _suspects(inputs: Inputs, attempt: Attempt, refusal: Refusal) -> list[Unknown]:
    """The guessed sizes that bear on the refusal: it reads otherwise when one of them changes."""
    before, tried = refusal(attempt.feeds), list(attempt.sizes)[:_MOST_TRIED]
    after = {
        size: refusal(inputs.with_sizes({**attempt.sizes, size: 2 * attempt.sizes[size]}).feeds)
        for size in tried
    }
    suspects = [size for size in tried if after[size] != before]
    # A message may spell out a whole shape, but a batch of one has been refused as well.
    return [size for size in suspects if not inputs.is_batch(size)] or suspects
