"""What a recipe may ask of an operand: draws a shape that meets it, or tests an existing tensor."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from convfuzz_strategies.drawing import values
from convfuzz_strategies.drawing.choices import Chooser, Rejected
from convfuzz_strategies.usage.sizes import LONGEST, Room

MAX_RANK = 9
"""Paddle has no tensors of a higher rank."""

MAX_ELEMENTS = 400
"""Sizes that are free to choose stop growing a tensor here."""

_RANKS = {1: 18, 2: 24, 3: 20, 4: 14, 0: 8, 5: 6, 6: 2, 7: 1, 8: 1, 9: 1}
_SIZES = {1: 12, 2: 16, 3: 14, 4: 9, 5: 5, 6: 3, 7: 1, 8: 2, 9: 1, 17: 1, 33: 1}


@dataclass(frozen=True)
class Wanted:
    shape: Sequence[int | None] | None = None
    """The exact shape; a size given as None is drawn."""
    ranks: tuple[int, int] = (0, MAX_RANK)
    """The least and the greatest rank."""
    min_size: int | Sequence[int] = 0
    """The least size of the axes that are drawn: one for all, or by axis with the last repeated."""
    max_size: int = max(_SIZES)
    longest: int = LONGEST
    """How long such an axis may be in a large case. None is if `max_size` is under 5."""
    broadcast: Sequence[int] | None = None
    """A shape that the operand broadcasts with, in both directions."""
    broadcast_to: Sequence[int] | None = None
    """A shape that the operand broadcasts to."""
    low: float | None = None
    high: float | None = None
    """Bounds, both included. Either implies `finite`."""
    finite: bool = False
    fix: Callable[[np.ndarray], np.ndarray] | None = None
    """Mends values that break any other rule, and leaves valid ones as they are."""

    def mended(self, array: np.ndarray) -> np.ndarray:
        if self.finite or self.low is not None or self.high is not None:
            array = values.bounded(array, self.low, self.high)
        if self.fix is None:
            return array
        with np.errstate(all="ignore"):
            return np.array(self.fix(array.copy()), array.dtype).reshape(array.shape)

    def accepts(self, array: np.ndarray) -> bool:
        if array.shape.count(0) > 1 or array.ndim not in self._ranks:
            return False
        for axis, size in enumerate(array.shape):
            if self._is_free(axis, array.ndim):
                if not self._least(axis) <= size <= max(self.max_size, self._least(axis)):
                    return False
            elif size not in self._sizes(axis, array.ndim):
                return False
        other = self.broadcast
        if other is not None and math.prod(np.broadcast_shapes(other, array.shape)) > 2000:
            return False
        mended = self.mended(array)
        return mended is array or mended.tobytes() == array.tobytes()

    def draw_shape(
        self, chooser: Chooser, label: str, room: Room | None = None, often_empty: bool = False
    ) -> list[int]:
        """With `room`, the shape is that of a large case."""
        ranks = self._ranks
        weights = [_RANKS[rank] for rank in ranks]
        if (other := self._other()) is not None and len(other) in ranks:
            weights[0] = sum(weights) // 2 + 1
        rank = chooser.pick(f"{label}.rank", ranks, weights)
        shape: list[int] = []
        count = math.prod(filter(None, self.broadcast or self.shape or ()))
        may_be_empty = []
        for axis in range(rank):
            sizes = self._sizes(axis, rank)
            weights = [2, 1][: len(sizes)]
            if free := self._is_free(axis, rank):
                may_be_empty += [axis] * (0 in sizes)
                # Each later axis keeps room for a size of 2, within reason.
                most = max(MAX_ELEMENTS / count / 2 ** min(rank - axis - 1, 4), 2)
                sizes = [n for n in sizes if 0 < n <= most] or sizes[:1]
                if count > MAX_ELEMENTS:
                    sizes = sizes[:1]
                weights = [_SIZES.get(n, 1) for n in sizes]
            shape.append(chooser.pick(f"{label}.size[{axis}]", sizes, weights))
            count *= max(shape[-1], 1) if free else 1
        if room and self.max_size >= 5:
            axes = {
                axis: max(self._least(axis), 1) for axis in range(rank) if self._is_free(axis, rank)
            }
            return room.stretched(chooser, label, shape, axes, self.longest, self.broadcast or ())
        if may_be_empty:
            weights = [1 if often_empty else 16 * len(may_be_empty)] + [1] * len(may_be_empty)
            empty = chooser.pick(f"{label}.empty", [None, *may_be_empty], weights)
            if empty is not None:
                shape[empty] = 0
        return shape

    def _other(self) -> Sequence[int] | None:
        return self.broadcast_to if self.broadcast is None else self.broadcast

    @functools.cached_property
    def _ranks(self) -> list[int]:
        if self.shape is not None:
            if len(self.shape) > MAX_RANK:
                raise Rejected("the rank is beyond Paddle")
            return [len(self.shape)]
        least, most = self.ranks
        if self.broadcast_to is not None:
            most = min(most, len(self.broadcast_to))
        ranks = [rank for rank in _RANKS if least <= rank <= most]
        other = self._other()
        return ranks if other is None else sorted(ranks, key=lambda rank: rank != len(other))

    def _facing(self, axis: int, rank: int) -> int:
        """The size that this axis meets in broadcasting."""
        other = self._other() or ()
        return other[axis - rank] if rank - axis <= len(other) else 1

    def _is_free(self, axis: int, rank: int) -> bool:
        if self.shape is not None:
            return self.shape[axis] is None
        return self.broadcast_to is None and self._facing(axis, rank) == 1

    def _least(self, axis: int) -> int:
        bounds = self.min_size
        return bounds if isinstance(bounds, int) else bounds[min(axis, len(bounds) - 1)]

    def _sizes(self, axis: int, rank: int) -> list[int]:
        if not self._is_free(axis, rank):
            if self.shape is not None:
                return [int(self.shape[axis] or 0)]
            return list(dict.fromkeys([self._facing(axis, rank), 1]))
        least = self._least(axis)
        sizes = dict.fromkeys([max(least, 1), *_SIZES, 0])
        return [size for size in sizes if least <= size <= max(self.max_size, least)]
