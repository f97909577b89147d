"""Computes a parameter inside the model, from a shape or from data, in the ways of exporters."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

from convfuzz_strategies.drawing.schemas import onnx_type
from convfuzz_strategies.traits.view import Tensor

if TYPE_CHECKING:
    from convfuzz_strategies.drawing.tensors import TensorDraw

SHAPE, DATA = "a shape", "data"
ORIGINS = {"shape": SHAPE, "own shape": SHAPE, "maximum": DATA, "cast": DATA, "count": DATA}

_EXACT = 2**24
"""Whole numbers below this are the same in every dtype that a parameter passes through."""


def ways(array: np.ndarray, opset: int) -> dict[str, int]:
    """Those in which exactly these values can be computed, with their weights."""
    dtype = array.dtype.name
    if array.ndim > 1 or not 0 < array.size <= 12:
        return {}
    if dtype == "bool":
        return {"shape": 3, "own shape": 1} | ({"count": 2} if opset >= 9 else {})
    if dtype not in ("int64", "int32", "float32"):
        return {}
    small = np.abs(array.astype(np.float64)) < _EXACT
    whole = bool(small.all()) and array.astype(np.int64).astype(dtype).tobytes() == array.tobytes()
    sized = whole or (dtype == "int64" and bool(small.any()))
    weights = {
        "shape": 6 * sized,
        "own shape": 3 * sized,
        "maximum": 2 * bool(small.all()),
        "cast": whole and dtype != "float32",
        "count": 2 * (sized and opset >= 9),
    }
    return {way: int(weight) for way, weight in weights.items() if weight}


def computed(draw: TensorDraw, way: str, array: np.ndarray, measured: Tensor | None) -> str:
    """Adds the nodes, and returns their result's name. `measured` may lend its shape."""
    if way == "cast":
        return draw.add(
            "Cast", [draw.fed(array.astype(np.float32))], to=onnx_type(array.dtype.name)
        )
    if way == "maximum":
        rows = draw.fed(np.stack([array - 1, array]).astype(array.dtype))
        return draw.along("ReduceMax", rows, [0], keepdims=0)
    wanted = array.astype(np.int64).ravel().tolist()
    least = min(wanted, key=abs)
    if way == "count":
        count = least if 0 <= least <= 20 else 2
        found = draw.add("NonZero", [draw.fed(np.arange(max(count + 1, 6))[::-1] < count)])
        return _from_sizes(draw, draw.add("Shape", [found]), {count: 1}, array)
    if way == "shape" and measured:
        draw.reads.append(measured)
    else:
        fits = len(wanted) <= 6 and min(wanted) >= 0 and math.prod(filter(None, wanted)) <= 400
        measured = draw.fed(np.ones(wanted if fits else [2], np.float32), symbolic=True)
    sizes = draw.add("Shape", [measured])
    if array.dtype == np.int64 and array.tolist() == list(measured.shape):
        return sizes
    return _from_sizes(draw, sizes, {n: axis for axis, n in enumerate(measured.shape)}, array)


def _from_sizes(draw: TensorDraw, sizes: str, axes: dict[int, int], array: np.ndarray) -> str:
    """One item follows from a size, and the others are constants. `axes` has each size's place."""

    def ints(values: int | list[int]) -> Tensor:
        return draw.constant(np.array(values, np.int64))

    wanted = array.astype(np.int64).ravel().tolist()
    value = next((item for item in wanted if item in axes), min(wanted, key=abs))
    size = value if value in axes else next(iter(axes))
    result = draw.add("Gather", [sizes, ints(axes[size])])
    if array.dtype == bool:
        bounds = size + 0.5 - array.astype(np.float32)
        result = draw.add("Cast", [result], to=onnx_type("float32"))
        return draw.add("Greater", [result, draw.constant(np.asarray(bounds, np.float32))])
    if size and value > size and value % size == 0:
        result = draw.add("Mul", [result, ints(value // size)])
    elif value != size:
        result = draw.add("Add" if value > size else "Sub", [result, ints(abs(value - size))])
    if array.ndim:
        result, place = draw.along("Unsqueeze", result, [0]), wanted.index(value)
        before, after = ([ints(p)] if p else [] for p in (wanted[:place], wanted[place + 1 :]))
        result = draw.add("Concat", [*before, result, *after], axis=0)
    if array.dtype != np.int64:
        result = draw.add("Cast", [result], to=onnx_type(array.dtype.name))
    return result
