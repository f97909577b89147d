"""PadLike: Y, padded with one value at the end of each axis until it has the shape of X."""

from __future__ import annotations

import math

import numpy as np
from onnx import numpy_helper

from convfuzz_strategies.drawing.graph import Case
from convfuzz_strategies.drawing.operands import MAX_RANK
from convfuzz_strategies.drawing.schemas import FLOATS, numpy_type
from convfuzz_strategies.drawing.values import limits
from convfuzz_strategies.patterns.sketch import Idiom, Sketch, Value
from convfuzz_strategies.traits.predicates import Facts, Trait
from convfuzz_strategies.traits.predicates import Predicate as P
from convfuzz_strategies.traits.view import Tensor

IDIOM = Idiom("PadLike", ("Pad", "ConstantOfShape", "Concat"), oldest_opset=11)
ENCODINGS = {"Pad": ("Pad",), "Concat": ("ConstantOfShape", "Concat")}

_EXTREMES = ("-inf", "NaN", "the greatest", "the least")
_MOST_ELEMENTS = 1000
_RANKS_DIFFER = "X and Y differ in rank"
_TOO_LARGE = "Y is larger than X"


def meaning(x: np.ndarray, y: np.ndarray, value: float | None) -> np.ndarray:
    padded = np.full(x.shape, value or 0, y.dtype)
    padded[tuple(map(slice, y.shape))] = y
    return padded


def encoded(sketch: Sketch, encoding: str, x: Tensor, y: Tensor, value: float | None) -> str:
    """A `value` of None is left to the op's default, where that is a zero of the right dtype."""
    gaps = sketch.compute("Sub", [sketch.compute("Shape", [t]) for t in (x, y)])
    if encoding == "Pad":
        pads = sketch.compute("Concat", [sketch.constant([0] * y.rank), gaps], axis=0)
        given = [] if value is None else [sketch.parameter("value", value, y.dtype)]
        return sketch.move("Pad", [y, pads, *given])
    fill = {"value": numpy_helper.from_array(np.array([value or 0], numpy_type(y.dtype)))}
    if value is None and y.dtype == "float32":
        fill = {}
    padded: Value = y
    for axis in range(y.rank):
        here = sketch.constant([other == axis for other in range(y.rank)], "bool")
        shape = sketch.compute("Where", [here, gaps, sketch.compute("Shape", [padded])])
        margin = sketch.compute("ConstantOfShape", [shape], **fill)
        padded = sketch.move("Concat", [padded, margin], axis=axis)
    assert isinstance(padded, str)
    return padded


def draw(sketch: Sketch) -> Case:
    rule = sketch.rule(_RANKS_DIFFER, _TOO_LARGE)
    # Pad crops a Y that is too large, so only the other encoding is then invalid.
    encoding = sketch.pick("encoding", ["Concat"] if rule == _TOO_LARGE else list(ENCODINGS))
    dtype = sketch.dtype(*ENCODINGS[encoding])
    # A shape of one size would broadcast with any other.
    ranks = (2, MAX_RANK - 1) if rule == _RANKS_DIFFER else (1, MAX_RANK)
    y = sketch.data("y", dtype, ranks=ranks, min_size=1 if rule else 0)
    shape = list(y.shape)
    for axis in range(y.rank):
        roomy = 2 * math.prod(filter(None, shape)) <= _MOST_ELEMENTS
        gaps = {0: 4, 1: 4, 2: 2, 5: 1} if roomy else {0: 1}
        shape[axis] += sketch.weighted(f"gap.size[{axis}]", gaps)
    if rule == _RANKS_DIFFER:
        shape.append(1)
    elif rule == _TOO_LARGE:
        axis = sketch.pick("short axis", range(y.rank))
        shape[axis] = y.shape[axis] - 1
    x = sketch.data("x", dtype, shape=shape)
    values = _values(dtype)
    name = sketch.weighted("value", {name: 1 if name in _EXTREMES else 4 for name in values})
    padded = [axis for axis in range(y.rank) if shape[axis] > y.shape[axis]]
    facts: Facts = {
        Trait("encoding"): encoding,
        P.IS.of("Y", "padded"): bool(padded),
        P.IS.of("the value", "given"): values[name] is not None,
        Trait("the value"): name,
        P.IS.of("Y", "padded along several axes"): len(padded) > 1,
        P.IS.of("Y", "padded along a later axis"): any(padded),
    }
    result = encoded(sketch, encoding, x, y, values[name])
    expected = None if rule else meaning(x.array, y.array, values[name])
    return sketch.case(result, expected, {"Y": y, "X": x}, facts, y.rank)


def _values(dtype: str) -> dict[str, float | None]:
    """By name, since NaN would not equal a stored answer."""
    least, greatest = limits(dtype)
    values: dict[str, float | None] = {"omitted": None, "1": 1}
    if dtype in FLOATS:
        values |= {name: float(name) for name in ("0.1", "0.5", "-1.5", "-inf", "NaN")}
    if dtype != "bool":
        values |= {"the greatest": greatest, "the least": least}
    return values | ({"2**53 + 1": 2**53 + 1} if dtype == "int64" else {})
