"""onnxruntime's products and gathers with weights that are quantised block by block."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from onnx import TensorProto

from convfuzz_strategies.drawing.node import NodeDraw
from convfuzz_strategies.registry import recipe

_NIBBLES = {"int4": (TensorProto.INT4, -8), "uint4": (TensorProto.UINT4, 0)}
_FIRST_WITH_NIBBLES = 21


def _scrambled(node: NodeDraw, label: str, shape: Sequence[int]) -> np.ndarray:
    """Bytes of which every bit varies. The usual profiles leave the high ones at 0."""
    places = np.arange(np.prod(shape, dtype=int)) + node.integer(label, 0, 7)
    return ((places * 167 + places // 5 * 29) % 256).reshape(shape)


def draw_bytes(node: NodeDraw, name: str, shape: Sequence[int]) -> None:
    node.param(name, _scrambled(node, f"{name}.bytes", shape), "uint8")


def _block_size(node: NodeDraw) -> int:
    node.set("block_size", size := node.pick("block_size", (16, 32, 64, 128), (6, 4, 1, 1)))
    return size


def _inner(node: NodeDraw) -> int:
    """Draws the left operand, and returns the length of its rows."""
    if node.flag("any length"):
        return node.input(ranks=(1, 4), min_size=1, finite=True).shape[-1]
    leading = [None] * node.integer("leading axes", 0, 2, 1)
    length = node.pick("length", (16, 32, 48, 50, 128))
    return node.input(shape=[*leading, length], max_size=4, finite=True).shape[-1]


@recipe("com.microsoft.MatMulNBits", rounding="sums")
def matmul_nbits(node: NodeDraw) -> None:
    node.set("K", inner := _inner(node))
    node.set("N", columns := node.pick("N", (1, 2, 3, 5, 8, 17)))
    size, bits = _block_size(node), node.attr("bits", [4, 8, 2])
    node.attr("accuracy_level", [0, 1, 4])
    blocks, flat = -(-inner // size), node.flag("flat", 3)

    def by_column(width: int) -> list[int]:
        return [columns * width] if flat else [columns, width]

    draw_bytes(node, "B", [columns, blocks, size * bits // 8])
    dtype = node.input("scales", shape=by_column(blocks), finite=True).dtype
    if (kind := node.pick("zero_points", (None, "packed", "floats"))) == "packed":
        draw_bytes(node, "zero_points", by_column(-(-blocks * bits // 8)))
    elif kind:
        node.input("zero_points", shape=by_column(blocks), dtype=dtype, low=0, high=2**bits - 1)
    if inner % size == 0 and node.flag("g_idx.given", 4):
        node.param("g_idx", np.arange(inner) * 7 % blocks)
    if node.optional("bias"):
        node.input("bias", shape=[columns])


@recipe("com.microsoft.MatMulBnb4", rounding="sums")
def matmul_bnb4(node: NodeDraw) -> None:
    inner, other = _inner(node), node.pick("columns", (1, 2, 3, 5, 8, 17))
    # onnxruntime is wrong without the transpose, so few such cases are drawn.
    if (flip := node.pick("transB", (None, 1, 0), (6, 3, 1))) is not None:
        node.set("transB", flip)
    for name, size in zip("NK" if flip == 0 else "KN", (inner, other), strict=True):
        node.set(name, size)
    node.attr("quant_type", [1, 0])
    node.attr("training_mode", [0, 1])
    draw_bytes(node, "B", [-(-inner * other // 2)])
    node.input("absmax", shape=[-(-inner * other // _block_size(node))], finite=True)


@recipe("com.microsoft.GatherBlockQuantized", rounding="pointwise")
def gather_block_quantized(node: NodeDraw) -> None:
    kind = node.pick("data", ["uint8", *_NIBBLES][: 1 + 2 * (node.opset >= _FIRST_WITH_NIBBLES)])
    shape = node.shape("table", ranks=(2, 3), min_size=1, max_size=4)
    rank, axis, blocked, per_byte = len(shape), 0, len(shape) - 1, 1
    if kind == "uint8":
        per_byte = 8 // node.attr("bits", [4, 8, 2])
    else:
        axis, blocked = node.axis("gather_axis", rank), node.axis("quantize_axis", rank)
    for name, value in (("gather_axis", axis), ("quantize_axis", blocked)):
        if value != node.schema.attributes[name].default or node.optional(name):
            node.set(name, value)
    shape[blocked] = node.pick("length", (16, 32, 48, 4, 40))
    blocks = list(shape)
    blocks[blocked] = -(-shape[blocked] // _block_size(node))
    # An index that is out of range gives zeros.
    node.input("indices", ranks=(0, 3), max_size=4, low=-shape[axis] - 1, high=shape[axis])
    node.input("scales", shape=blocks)

    def codes(name: str, sizes: Sequence[int]) -> None:
        if kind == "uint8":
            draw_bytes(node, name, [*sizes[:-1], -(-sizes[-1] // per_byte)])
            return
        # Only a model can hold a 4-bit dtype, so it comes from a Cast.
        to, low = _NIBBLES[kind]
        values = node.constant(_scrambled(node, f"{name}.bytes", sizes) % 16 + low, "int8")
        node.connect(name, node.add("Cast", [values], to=to))

    codes("data", shape)
    if node.optional("zero_points"):
        codes("zero_points", blocks)
