"""Ranks that hang on a size which only the running export knows. An export has to fix each."""

from __future__ import annotations

from collections.abc import Callable
from contextvars import ContextVar

from convfuzz.converter.errors import UnsupportedError

OTHER_RANK = "the export was made for another rank than these inputs give"
"""How a running export refuses inputs for which the rank that it took is wrong."""

EMPTY_INPUT = "the export takes no empty batch, image or sequence"
"""How a running export refuses an empty batch or image."""

ADVICE = "fix the model's sizes with `convfuzz convert --dim NAME=N`"

chooser: ContextVar[Callable[[int], int] | None] = ContextVar("chooser", default=None)


def choose(count: int) -> int:
    """Which of `count` possible ranks to take, the likeliest being 0. Check it at run time."""
    if (decide := chooser.get()) is None:
        raise UnsupportedError(f"the rank of the result hangs on a symbolic size; {ADVICE}")
    return decide(count)
