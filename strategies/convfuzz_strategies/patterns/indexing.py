"""Indexing: NumPy's index expressions, and `item()`."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from convfuzz_strategies.drawing.graph import Case
from convfuzz_strategies.drawing.operands import MAX_RANK
from convfuzz_strategies.patterns import subscripts
from convfuzz_strategies.patterns.sketch import Idiom, Sketch
from convfuzz_strategies.traits.predicates import Facts, Trait
from convfuzz_strategies.traits.predicates import Predicate as P
from convfuzz_strategies.traits.view import Tensor

IDIOM = Idiom(
    "Indexing",
    ("Slice", "Unsqueeze", "Gather", "GatherND", "Transpose", "Reshape", "Identity"),
    oldest_opset=11,
)

_OUT_OF_RANGE = "an index is out of range"
_FLOAT_INDEX = "an index is a float"
_MISMATCH = "index lists do not broadcast"
_BREAKABLE = {
    _OUT_OF_RANGE: ("subscript", "item by flat index", "item by tuple"),
    _FLOAT_INDEX: ("subscript", "item by flat index"),
    _MISMATCH: ("subscript",),
}

_KINDS = {
    "whole": 12,
    "integer": 8,
    "slice": 12,
    "list": 9,
    "tuple": 2,
    "nested list": 2,
    "mask": 7,
}
_NEW_AXES = {"nothing": 24, "None": 2, "boolean": 1}
_LENGTHS = {1: 4, 2: 8, 3: 6, 4: 2, 0: 1}


def draw(sketch: Sketch) -> Case:
    rule = sketch.rule(*_BREAKABLE)
    accesses = {"subscript": 12, "item by flat index": 1, "item by tuple": 1, "item": 1}
    if rule:
        accesses = {name: 1 + 2 * (name == "subscript") for name in _BREAKABLE[rule]}
    access = sketch.weighted("access", accesses)
    dtype = sketch.dtype(*IDIOM.ops)
    if access != "subscript":
        return _item(sketch, access, dtype, rule)
    least_rank = 2 if rule == _MISMATCH else 1 if rule else 0
    x = sketch.data("x", dtype, ranks=(least_rank, 6), min_size=1 if rule else 0)
    index = _invalid_index(sketch, x.shape, rule) if rule else _Index(sketch, x.shape).parts
    result = subscripts.subscript(sketch, x, index)
    facts = {Trait("access"): access, **_facts(index)}
    if rule:
        rank = x.array[tuple(_mended(part) for part in index)].ndim
        return sketch.case(result, None, {"X": x}, facts, rank)
    expected = np.asarray(x.array[tuple(index)])
    facts |= {
        P.EMPTY.of("the result"): not expected.size,
        P.IS.of("the result", "a scalar"): not expected.ndim,
    }
    return sketch.case(result, expected, {"X": x}, facts)


def _item(sketch: Sketch, access: str, dtype: str, rule: str | None) -> Case:
    index: Any = None
    if access == "item":
        x = sketch.data("x", dtype, ranks=(0, 6), min_size=1, max_size=1)
    elif access == "item by flat index":
        x = sketch.data("x", dtype, ranks=(0, 6), min_size=1)
        index = _position(sketch, "flat", x.array.size, rule)
    else:
        x = sketch.data("x", dtype, ranks=(1, 6), min_size=1)
        wrong = sketch.pick("wrong axis", range(x.rank)) if rule else None
        index = tuple(
            _position(sketch, _along("at", axis), size, rule if axis == wrong else None)
            for axis, size in enumerate(x.shape)
        )
    facts: Facts = {
        Trait("access"): access,
        P.NEGATIVE_VALUE.of("index"): _negative(index),
    }
    result = subscripts.item(sketch, x, index)
    return sketch.case(result, None if rule else _element(x, index), {"X": x}, facts)


def _element(x: Tensor, index: Any) -> np.ndarray:
    return np.array(x.array.item() if index is None else x.array.item(index), x.array.dtype)


def _position(sketch: Sketch, label: str, size: int, rule: str | None = None) -> int | float:
    if rule == _OUT_OF_RANGE:
        return sketch.pick("beyond", (size, -size - 1, size + 29, 2**31, 2**40))
    position = sketch.pick(label, [*range(size), *range(-1, -size - 1, -1)])
    return float(position) if rule == _FLOAT_INDEX else position


def _along(name: str, axis: int) -> str:
    """The label of a choice about one axis. Like a size, it follows the axis in shrinking."""
    return f"{name}.size[{axis}]"


class _Index:
    """Draws a valid index for a shape, axis by axis."""

    def __init__(self, sketch: Sketch, shape: Sequence[int]) -> None:
        self._sketch, self._shape = sketch, shape
        self._length = 1
        """The size that lists and masks broadcast to, so far."""
        self._room = MAX_RANK - 1 - len(shape)  # A nested list adds one more axis.
        self.parts: list[Any] = []
        axis = 0
        while axis < len(shape):
            self._add_new_axis(axis)
            self.parts.append(self._part(axis))
            axis += subscripts.width(self.parts[-1])
        self._add_new_axis(axis)
        self._abbreviate()

    def _add_new_axis(self, axis: int) -> None:
        kind = self._sketch.weighted(_along("before", axis), _NEW_AXES) if self._room else "nothing"
        if kind != "nothing":
            self._room -= 1
            truth = _along("truth", axis)
            self.parts.append(None if kind == "None" else bool(self._count(truth, {1: 4, 0: 1})))

    def _abbreviate(self) -> None:
        """An Ellipsis stands for any number of whole axes. Without one, the last are left out."""
        places = [None, *range(len(self.parts) + 1)]
        place = self._sketch.pick("Ellipsis", places, [3 * len(places), *[1] * (len(places) - 1)])
        if place is None:
            while self.parts and subscripts.is_whole(self.parts[-1]):
                self.parts.pop()
        else:
            self.parts[place:] = [
                ...,
                *itertools.dropwhile(subscripts.is_whole, self.parts[place:]),
            ]

    def _part(self, axis: int) -> Any:
        sketch, size, length = self._sketch, self._shape[axis], _along("length", axis)

        def positions(count: int) -> list[int | float]:
            return [_position(sketch, _along(f"at[{i}]", axis), size) for i in range(count)]

        match sketch.weighted(_along("part", axis), _KINDS):
            case "whole":
                return slice(None)
            case "integer":
                return positions(1)[0]
            case "slice":
                return _slice(sketch, axis, size)
            case "mask":
                return self._mask(axis)
            case "nested list":
                count = self._count(length, {1: 2, 2: 1, 3: 1})
                flat = positions(2 * count)
                return [flat[:count], flat[count:]]
            case kind:
                chosen = positions(self._count(length, _LENGTHS if size else {0: 1}))
                return tuple(chosen) if kind == "tuple" else chosen

    def _mask(self, axis: int) -> np.ndarray:
        rank = self._sketch.pick(f"mask[{axis}].rank", (1, 2)[: len(self._shape) - axis])
        mask = np.zeros(self._shape[axis : axis + rank], bool)
        lengths = {n: weight for n, weight in _LENGTHS.items() if n <= mask.size}
        for i in range(self._count(_along("length", axis), lengths)):
            left = np.flatnonzero(~mask).tolist()
            mask.flat[self._sketch.pick(_along(f"at[{i}]", axis), left)] = True
        return mask

    def _count(self, label: str, lengths: dict[int, int]) -> int:
        """One of these lengths that broadcasts with those before it."""
        if self._length != 1:
            lengths = {n: w for n, w in {1: 1, self._length: 4}.items() if n in lengths}
        count = self._sketch.weighted(label, lengths)
        self._length = self._length if count == 1 else count
        return count


def _slice(sketch: Sketch, axis: int, size: int) -> slice:
    bounds = [None, *range(size + 2), *range(-1, -size - 3, -1)]
    weights = [len(bounds), *[1] * (len(bounds) - 1)]
    start, stop = (sketch.pick(_along(end, axis), bounds, weights) for end in ("start", "stop"))
    step = sketch.weighted(_along("step", axis), {None: 8, 2: 3, 3: 1, -1: 3, -2: 1})
    # Most random bounds select nothing one way round.
    if not range(size)[start:stop:step] and sketch.pick(
        _along("turned", axis), (False, True), (1, 5)
    ):
        start, stop = stop, start
    return slice(start, stop, step)


def _invalid_index(sketch: Sketch, shape: Sequence[int], rule: str) -> list[Any]:
    """Integers, lists and whole slices, so that the index selects something but for its fault."""
    wrong = sketch.pick("wrong axis", range(len(shape)))
    others = [axis for axis in range(len(shape)) if axis != wrong]
    partner = sketch.pick("other axis", others) if rule == _MISMATCH else None
    index: list[Any] = []
    for axis, size in enumerate(shape):
        kinds = ["whole", "integer", "list"]
        if rule == _MISMATCH and axis in (wrong, partner):
            kinds = ["list"]
        elif axis == wrong:
            kinds = ["integer"] if rule == _FLOAT_INDEX else ["integer", "list"]
        if (kind := sketch.pick(_along("part", axis), kinds)) == "whole":
            index.append(slice(None))
            continue
        count = 1 if kind == "integer" else 3 if axis == partner else 2
        positions = [_position(sketch, _along(f"at[{i}]", axis), size) for i in range(count - 1)]
        broken = rule if axis == wrong else None
        positions.append(_position(sketch, _along("last", axis), size, broken))
        index.append(positions if kind == "list" else positions[0])
    return index


def _mended(part: Any) -> Any:
    """A valid part of the same kind as one of an invalid index."""
    return part if isinstance(part, slice) else [0] if isinstance(part, list) else 0


def _negative(part: Any) -> bool:
    return part is not None and bool((np.asarray(part) < 0).any())


def _facts(index: Sequence[Any]) -> Facts:
    slices = [part for part in index if isinstance(part, slice) and part != slice(None)]
    arrays = [np.asarray(part) for part in index if not subscripts.is_basic(part)]
    masks = [array for array in arrays if array.dtype == bool]
    numbers = [array for array in arrays if array.dtype != bool]
    broadcast = len(arrays) > 1 and bool(masks or any(array.ndim for array in numbers))
    bounds = [bound for part in slices for bound in (part.start, part.stop) if bound is not None]
    has = {
        "an integer": any(array.ndim == 0 for array in numbers),
        "a slice": bool(slices),
        "None": any(part is None for part in index),
        "a list": any(array.ndim for array in numbers),
        "a nested list": any(array.ndim > 1 for array in numbers),
        "a mask": any(mask.ndim for mask in masks),
        "a mask that selects several": any(mask.sum() > 1 for mask in masks),
        "a mask of several axes": any(mask.ndim > 1 for mask in masks),
        "a boolean scalar": any(mask.ndim == 0 for mask in masks),
        "Ellipsis": any(part is Ellipsis for part in index),
        "parts that broadcast": broadcast,
        "separated parts that broadcast": broadcast and subscripts.is_separated(index),
        "a repeated value": any(np.unique(array).size < array.size for array in numbers),
        "a negative step": any((part.step or 1) < 0 for part in slices),
        "a step past 1": any(abs(part.step or 1) > 1 for part in slices),
        "a slice with a bound": bool(bounds),
        "a slice with a negative bound": any(bound < 0 for bound in bounds),
        "several parts": len(index) > 1,
    }
    facts = {P.HAS.of("index", name): true for name, true in has.items()}
    return facts | {
        P.NEGATIVE_VALUE.of("index"): any(map(_negative, numbers)),
        P.POSITIVE_VALUE.of("index"): any((array > 0).any() for array in numbers),
    }
