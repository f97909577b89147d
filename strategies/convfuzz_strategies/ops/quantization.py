"""Linear quantization, and packed codes."""

from __future__ import annotations

import numpy as np

from convfuzz_strategies.drawing.node import NodeDraw
from convfuzz_strategies.drawing.schemas import FLOATS, onnx_type
from convfuzz_strategies.drawing.values import limits
from convfuzz_strategies.registry import recipe
from convfuzz_strategies.traits.view import Tensor

# Powers of two divide exactly, so that halves among the data become ties.
_SCALES = {
    "one": [1],
    "powers of two": [2, 0.5, 0.25, 1, 4, 0.125],
    "fine": [0.0235, 0.0471, 0.0078, 0.1, 0.37],
    "coarse": [3, 7, 1.7, 10, 100],
    "negative": [-2, 1, -0.5],
}


@recipe("QuantizeLinear", rounding="exact")
def quantize_linear(node: NodeDraw) -> None:
    x = node.input(fix=lambda array: np.where(array == array, array, 1))
    shape = _granularity(node, x)
    among = FLOATS if node.has("precision") else None
    _scale(node, "y_scale", shape, node.dtype("y_scale", among))
    typed = node.pick("y_zero_point.given", (False, True), (1, 3))
    if typed:
        _zero_point(node, "y_zero_point", shape)
    if node.optional("output_dtype"):
        node.set("output_dtype", onnx_type(node.dtype("y")))
    node.attr("saturate", [1, 0])
    if node.has("precision") and node.flag("precision.given", 4):
        kinds = ["float32", "float16", "bfloat16", "float64"]
        node.set("precision", onnx_type(node.pick("precision", kinds)))


@recipe("DequantizeLinear")
def dequantize_linear(node: NodeDraw) -> None:
    x = node.input()
    shape = _granularity(node, x)
    _scale(node, "x_scale", shape, node.dtype("x_scale"))
    if node.pick("x_zero_point.given", (False, True), (1, 3)):
        _zero_point(node, "x_zero_point", shape)
    if node.optional("output_dtype"):
        node.set("output_dtype", onnx_type(node.dtype("y")))


def _granularity(node: NodeDraw, x: Tensor) -> list[int]:
    """Sets the axis and the block size. Returns the shape of the scale."""
    kinds = ["tensor"]
    if x.rank and node.has("axis"):
        kinds += ["axis", "block"] if node.has("block_size") else ["axis"]
    kind = node.pick("granularity", kinds)
    axis = 1
    if x.rank and node.has("axis") and (node.optional("axis") or (x.rank, kind) in _NEEDS_AXIS):
        node.set("axis", axis := node.axis("axis", x.rank))
    if kind != "block":
        node.attr("block_size", [0])
        return [x.shape[axis]] if kind == "axis" else []
    shape = list(x.shape)
    node.set("block_size", size := node.integer("block_size", 1, shape[axis] + 1, plain=2))
    shape[axis] = -(-shape[axis] // size)
    return shape


_NEEDS_AXIS = ((1, "axis"), (1, "block"))
"""The default axis, 1, is out of range for a vector."""


def _scale(node: NodeDraw, name: str, shape: list[int], dtype: str) -> None:
    scales = np.array(_SCALES[node.pick("scale", list(_SCALES), (2, 6, 4, 2, 1))])
    scales = np.roll(scales, -node.integer("scale.first", 0, len(scales) - 1))
    if dtype == "int32":
        scales = np.sign(scales) * np.ceil(np.abs(scales))
    node.param(name, np.resize(scales, shape), dtype)


def _zero_point(node: NodeDraw, name: str, shape: list[int]) -> None:
    dtype = node.dtype(name)
    low, high = limits(dtype)
    points = [0] if dtype == "int32" else [0, 1, 2, 7, (high + 1) // 2, high, low, low + 3]
    first = node.integer("zero_point.first", 0, len(points) - 1)
    node.param(name, np.resize(np.roll(points, -first), shape), dtype)


@recipe("DynamicQuantizeLinear")
def dynamic_quantize_linear(node: NodeDraw) -> None:
    def usable(array: np.ndarray) -> np.ndarray:
        tiny = np.abs(array) < 1e-30  # The scale would underflow.
        return np.where(tiny, array * 0, np.clip(array, -1e37, 1e37))

    def with_exact_scale(array: np.ndarray) -> np.ndarray:
        array = np.clip(array, -5, 250)
        array.flat[:2] = [-5, 250][: array.size]
        return array

    kind = node.pick("range", ("any", "exact scale", "positive", "negative"), (5, 2, 1, 1))
    low, high = (0 if kind == sign else None for sign in ("positive", "negative"))
    fix = with_exact_scale if kind == "exact scale" else usable
    node.input(min_size=1, finite=True, fix=fix, low=low, high=high)


@recipe("Pack", rounding="exact")
def pack(node: NodeDraw) -> None:
    radix, _ = _packing(node)
    _packed_axis(node, node.input(ranks=(1, 9), low=0, high=radix - 1).rank)
    if node.optional("output_type"):
        node.set("output_type", onnx_type(node.dtype("Y")))


@recipe("Unpack", rounding="exact")
def unpack(node: NodeDraw) -> None:
    radix, group = _packing(node)
    shape = node.shape("shape", ranks=(1, 9))
    axis = _packed_axis(node, len(shape))
    count, width = shape[axis], (radix**group - 1).bit_length()
    groups, word = -(-count // group), 8 * np.dtype(node.dtype("X")).itemsize
    shape[axis] = -(-groups * width // word)

    def valid_row(row: np.ndarray) -> list[int]:
        stream = sum(value << word * place for place, value in enumerate(row.tolist()))
        for start in range(0, groups * width, width):
            index = stream >> start & (1 << width) - 1
            stream -= index - index % radix**group << start
        return [stream >> word * place & (1 << word) - 1 for place in range(row.size)]

    def valid(array: np.ndarray) -> np.ndarray:
        return np.apply_along_axis(valid_row, axis, array) if array.size else array

    node.input(shape=shape, fix=valid)
    node.param("count", count)


def _packing(node: NodeDraw) -> tuple[int, int]:
    """Sets the attributes of one spelling. Returns the radix and the size of a group."""
    if not node.flag("grouped"):
        node.set("bits", bits := node.pick("bits", (4, 8, 2, 1, 3, 5, 6, 7)))
        return 2**bits, 1
    radix = node.pick("radix", (3, 2, 5, 4, 10, 17, 255, 256))
    largest = max(size for size in range(1, 63) if radix**size < 2**63)
    group = node.pick("group_size", list(dict.fromkeys([1, 2, 3, 5, 4, largest])))
    node.set("radix", radix)
    node.set("group_size", group)
    return radix, group


def _packed_axis(node: NodeDraw, rank: int) -> int:
    if not node.optional("axis"):
        return -1
    node.set("axis", axis := node.axis("axis", rank))
    return axis
