"""Real sizes. A large case is a small one in which an axis or two, or a count, have grown."""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping, Sequence

import numpy as np

from convfuzz_strategies.drawing.choices import Chooser

LARGE = "large"
LARGE_ODDS = (13, 1)
"""Against a large case. With these, large cases take about a quarter of a campaign's time."""

LONGEST = 8200
_MOST_ELEMENTS = 24_000
_MOST_BROADCAST = 500_000
SHORTEST = 10
_USUAL = (12, 24, 40, 48, 56, 80, 96, 112, 192, 224, 300, 384, 768, 1000, 3000, 5000)


@functools.cache
def _weights(most: int) -> tuple[int, ...]:
    """For the sizes from 1 on: both sides of each power of two, and what networks have."""
    weights = [0] * (most + 1)
    for power in range(4, 14):
        for size in (2**power - 1, 2**power, 2**power + 1):
            if size <= most:
                weights[size] = 2
    for size in (size for size in (SHORTEST, *_USUAL) if size <= most):
        weights[size] = 1
    return tuple(weights[1:])


class Room:
    """How much the tensors of one large case may still grow, all together."""

    def __init__(self) -> None:
        self._factor = LONGEST

    def stretched(
        self,
        chooser: Chooser,
        label: str,
        shape: list[int],
        free: Mapping[int, int],
        longest: int,
        broadcast: Sequence[int] = (),
    ) -> list[int]:
        """The shape with up to two axes made long. `free` gives the least size of each that may.

        What the shape broadcasts to is bounded too: a dozen small operands can span gigabytes.
        """
        shape, axes = list(shape), list(free)
        for name, against in (("long", 0.1), ("also long", 1.5)):
            spanned = math.prod(np.broadcast_shapes(shape, tuple(broadcast)))
            most = {
                axis: min(
                    longest,
                    self._factor,
                    _MOST_ELEMENTS * shape[axis] // count,
                    _MOST_BROADCAST * shape[axis] // max(spanned, 1),
                )
                for axis in axes
                if (count := math.prod(shape))
            }
            if not (axes := [axis for axis in most if most[axis] >= SHORTEST]):
                break
            # Channels and the last axis are what real models vary the most.
            weights = [10 + 20 * (axis in (1, len(shape) - 1)) for axis in axes]
            odds = [round(against * sum(weights)), *weights]
            if (axis := chooser.pick(f"{label}.{name}", [None, *axes], odds)) is None:
                break
            chooser.forget(f"{label}.size[{axis}]")
            least = free[axis]
            sizes, odds = range(least, most[axis] + 1), list(_weights(most[axis])[least - 1 :])
            size = chooser.pick(f"{label}.size[{axis}]", sizes, odds)
            self._factor //= max(size // 8, 1)
            shape[axis] = size
            axes.remove(axis)
        return shape
