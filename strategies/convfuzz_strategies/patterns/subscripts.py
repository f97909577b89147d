"""Encodes NumPy's `x[index]` and `x.item(index)` as ONNX nodes.

Nothing is checked here: an index out of range, or of the wrong type, gives an invalid model.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np

from convfuzz_strategies.patterns.sketch import Sketch, Value
from convfuzz_strategies.traits.view import Tensor

V = TypeVar("V", bound=Value)

_LEAST, _GREATEST = -(2**63), 2**63 - 1


def is_basic(part: Any) -> bool:
    """Whether a part of an index selects without being broadcast with the others."""
    return part is None or part is Ellipsis or isinstance(part, slice)


def is_whole(part: Any) -> bool:
    return isinstance(part, slice) and part == slice(None)


def is_separated(index: Sequence[Any]) -> bool:
    """Whether a basic part stands between two others, so that NumPy puts their axes first."""
    places = [place for place, part in enumerate(index) if not is_basic(part)]
    return bool(places) and places[-1] - places[0] >= len(places)


def width(part: Any) -> int:
    """The number of axes that a part other than Ellipsis takes from the indexed tensor."""
    if is_basic(part):
        return int(isinstance(part, slice))
    array = np.asarray(part)
    return array.ndim if array.dtype == bool else 1


def item(sketch: Sketch, x: Tensor, index: Any = None) -> str:
    """By a flat index, by a tuple, or with None the only element."""
    found: Value = x
    if isinstance(index, tuple):
        found = sketch.move("GatherND", [x, _given(sketch, "index", index)])
    elif index is not None:
        flat = sketch.move("Reshape", [x, sketch.constant([-1])])
        return sketch.move("Gather", [flat, _given(sketch, "index", index)])
    return sketch.move("Reshape", [found, sketch.constant([])])


def subscript(sketch: Sketch, x: Tensor, index: Sequence[Any]) -> str:
    slices: dict[int, slice] = {}
    added: list[int] = []
    indices: dict[int, Value] = {}  # By axis, counted with the new axes in place.

    axis = depth = 0
    for place, part in enumerate(index):
        if part is None or isinstance(part, bool):
            added.append(axis + len(added))
        if isinstance(part, slice) and not is_whole(part):
            slices[axis] = part
        elif not is_basic(part):
            first = added[-1] if isinstance(part, bool) else axis + len(added)
            indices |= enumerate(_positions(sketch, f"index[{place}]", part), first)
            array = np.asarray(part)
            depth = max(depth, 1 if array.dtype == bool else array.ndim)
        axis += x.rank - sum(map(width, index)) if part is Ellipsis else width(part)

    value: Value = _sliced(sketch, x, slices) if slices else x
    if added:
        value = sketch.move("Unsqueeze", [value], axes=added)
    if depth and len(indices) > 1:
        start = 0 if is_separated(index) else min(indices)
        return _gathered(sketch, value, x.rank + len(added), indices, depth, start)
    for axis in reversed(indices):
        value = sketch.move("Gather", [value, indices[axis]], axis=axis)
    return value if isinstance(value, str) else sketch.move("Identity", [value])


def _given(sketch: Sketch, label: str, part: Any) -> Tensor:
    array = np.asarray(part)
    dtype = "bool" if array.dtype == bool else "float32" if isinstance(part, float) else "int64"
    return sketch.parameter(label, array, dtype)


def _positions(sketch: Sketch, label: str, part: Any) -> list[Value]:
    """The integer indices that a part stands for, one tensor for each axis."""
    given = _given(sketch, label, part)
    if given.dtype != "bool":
        return [given]
    # A boolean scalar is a mask over a new axis of size 1.
    mask = given if given.rank else sketch.compute("Unsqueeze", [given], axes=[0])
    rows = sketch.compute("NonZero", [mask])
    return [sketch.compute("Gather", [rows, sketch.constant(i)]) for i in range(given.rank or 1)]


def _sliced(sketch: Sketch, x: Tensor, slices: dict[int, slice]) -> str:
    starts, ends, steps = zip(
        *(_bounds(s, x.shape[axis]) for axis, s in slices.items()), strict=True
    )
    bounds = sketch.parameter("starts", starts), sketch.parameter("ends", ends)
    stepped = [sketch.parameter("steps", steps)] if set(steps) != {1} else []
    return sketch.move("Slice", [x, *bounds, sketch.constant(list(slices)), *stepped])


def _bounds(part: slice, size: int) -> tuple[int, int, int]:
    step = part.step or 1
    start, end = (0, _GREATEST) if step > 0 else (-1, _LEAST)
    start = start if part.start is None else part.start
    if step < 0 and start < -size:
        return 0, 0, step  # NumPy selects nothing, where ONNX would start at the first element.
    return start, end if part.stop is None else part.stop, step


def _gathered(
    sketch: Sketch, value: Value, rank: int, indices: dict[int, Value], depth: int, start: int
) -> str:
    """Broadcast the indices to one shape of `depth` axes, which the result has from `start` on."""
    total = functools.reduce(lambda a, b: sketch.compute("Add", [a, b]), indices.values())
    shape = sketch.compute("Shape", [total])
    columns = [
        sketch.compute("Unsqueeze", [sketch.compute("Expand", [index, shape])], axes=[depth])
        for index in indices.values()
    ]
    others = [axis for axis in range(rank) if axis not in indices]
    value = _transposed(sketch, value, [*indices, *others])
    result = sketch.move("GatherND", [value, sketch.compute("Concat", columns, axis=depth)])
    kept = range(depth, depth + len(others))
    return _transposed(sketch, result, [*kept[:start], *range(depth), *kept[start:]])


def _transposed(sketch: Sketch, value: V, order: list[int]) -> V | str:
    return value if order == sorted(order) else sketch.move("Transpose", [value], perm=order)
