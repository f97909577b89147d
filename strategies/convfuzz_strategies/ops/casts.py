"""Conversions between dtypes, of values and of bits."""

from __future__ import annotations

import numpy as np
from onnx import helper

from convfuzz_strategies.drawing.node import NodeDraw
from convfuzz_strategies.drawing.schemas import FLOATS, numpy_type
from convfuzz_strategies.drawing.values import bounded, limits
from convfuzz_strategies.registry import recipe


def _set_target(node: NodeDraw, dtype: str) -> None:
    node.set("to", helper.np_dtype_to_tensor_dtype(np.dtype(numpy_type(dtype))))


def _source(node: NodeDraw, target: str) -> None:
    """Draw an input that has a defined value in the target dtype, and the optional attributes."""

    def in_range(array: np.ndarray) -> np.ndarray:
        to_integer = array.dtype.name in FLOATS and target not in (*FLOATS, "bool")
        return bounded(array, *limits(target)) if to_integer else array

    node.input("input", fix=in_range)
    # These must have no effect, since the target is never an 8-bit float.
    if node.has("saturate") and node.flag("float8_attributes", one_in=3):
        node.attr("saturate", [1, 0])
        node.attr("round_mode", ["up", "down", "nearest"])


@recipe("Cast")
def cast(node: NodeDraw) -> None:
    target = node.dtype("output")
    _set_target(node, target)
    _source(node, target)


@recipe("CastLike")
def cast_like(node: NodeDraw) -> None:
    _source(node, node.dtype("target_type"))
    node.input("target_type")


@recipe("BitCast", rounding="exact")
def bit_cast(node: NodeDraw) -> None:
    data = node.input().array
    targets = [
        dtype
        for dtype in node.dtypes("output")
        if np.dtype(numpy_type(dtype)).itemsize == data.itemsize
        and (dtype != "bool" or np.isin(data, (0, 1)).all())
    ]
    _set_target(node, node.pick("to", targets, [1 + 3 * (d != data.dtype.name) for d in targets]))
