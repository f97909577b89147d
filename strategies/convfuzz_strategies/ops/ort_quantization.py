"""onnxruntime's elementwise QLinear ops, and its own QuantizeLinear and DequantizeLinear."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from convfuzz_strategies.drawing.node import NodeDraw
from convfuzz_strategies.drawing.operands import MAX_RANK
from convfuzz_strategies.registry import recipe
from convfuzz_strategies.traits.view import Tensor

# Powers of two give exact ties.
_STEPS = {"powers of two": [1, 0.5, 0.25, 2], "any": [0.7013, 0.3119, 1.1307, 0.05717]}


def draw_scale(node: NodeDraw, name: str, shape: Sequence[int] = (), unit: float = 1) -> float:
    """Gives scales near `unit`, and returns the first."""
    steps = _STEPS["any" if node.shared_flag("inexact scales") else "powers of two"]
    places = np.arange(math.prod(shape)) + (first := node.integer(name, 0, 3))
    node.param(name, unit * np.array(steps)[places % 4].reshape(shape))
    return unit * steps[first]


def draw_grid(node: NodeDraw, x: str, unit: float = 1, dtype: str | None = None) -> float:
    """The scale and the zero point of a whole tensor. Returns the scale."""
    scale = draw_scale(node, f"{x}_scale", unit=unit)
    # The schemas differ in the letter case.
    zero_point = next(filter(node.has, (f"{x}_zero_point", f"{x.lower()}_zero_point")))
    if node.optional(zero_point):
        node.input(zero_point, shape=[], dtype=dtype)
    return scale


def _per_axis(node: NodeDraw, x: Tensor) -> list[int]:
    if not x.rank or not node.optional("axis"):
        return []
    node.set("axis", axis := node.axis("axis", x.rank))
    return [x.shape[axis]]


@recipe("com.microsoft.QuantizeLinear", rounding="exact")
def quantize_linear(node: NodeDraw) -> None:
    shape = _per_axis(node, node.input(fix=lambda array: np.where(array == array, array, 1)))
    draw_scale(node, "y_scale", shape, node.pick("unit", (1, 1 / 32)))
    if node.optional("y_zero_point"):
        node.input("y_zero_point", shape=shape)


@recipe("com.microsoft.DequantizeLinear")
def dequantize_linear(node: NodeDraw) -> None:
    shape = _per_axis(node, x := node.input())
    draw_scale(node, "x_scale", shape)
    if node.optional("x_zero_point"):
        node.input("x_zero_point", shape=shape, fix=np.zeros_like if x.dtype == "int32" else None)


@recipe("com.microsoft.QLinearAdd", "com.microsoft.QLinearMul", rounding="exact")
def qlinear_binary(node: NodeDraw) -> None:
    node.input("B", broadcast=node.input().shape)
    draw_grid(node, "A")
    draw_grid(node, "B")
    draw_grid(node, "C", node.pick("unit", (1, 4, 64)))


@recipe("com.microsoft.QLinearLeakyRelu", "com.microsoft.QLinearSigmoid", rounding="exact")
def qlinear_activation(node: NodeDraw) -> None:
    node.input()
    node.attr("alpha", [0.01, 0.1, 0.0, 2.5, -0.5])
    draw_grid(node, "X", unit := node.pick("unit", (1, 1 / 16)))
    draw_grid(node, "Y", unit if node.has("alpha") else 1 / 128)


@recipe("com.microsoft.QLinearSoftmax", rounding="exact")
def qlinear_softmax(node: NodeDraw) -> None:
    x = node.input(ranks=(1, MAX_RANK))
    node.attr("opset", [13, 11, 21])
    if node.optional("axis"):
        node.set("axis", node.axis("axis", x.rank))
    draw_grid(node, "X", node.pick("unit", (1, 1 / 16)))
    if node.flag("any grid", 4):
        draw_grid(node, "y", 1 / 128)
    else:  # The only one that the quantiser writes.
        node.param("y_scale", 1 / 256)
        node.param("y_zero_point", np.iinfo(x.dtype).min)


@recipe("com.microsoft.QLinearWhere", rounding="exact")
def qlinear_where(node: NodeDraw) -> None:
    x = node.input("X")
    shape = np.broadcast_shapes(x.shape, node.input("Y", broadcast=x.shape).shape)
    node.input("condition", broadcast=shape)
    for name in "xyz":
        draw_grid(node, name)


@recipe("com.microsoft.QLinearConcat", rounding="exact")
def qlinear_concat(node: NodeDraw) -> None:
    first = node.tensor("part0", dtype := node.dtype("Y"), ranks=(1, MAX_RANK))
    node.set("axis", axis := node.axis("axis", first.rank))
    shape = [None if i == axis % first.rank else size for i, size in enumerate(first.shape)]
    draw_grid(node, "Y")
    for i in range(node.pick("parts", (2, 1, 3))):
        node.connect("inputs", node.tensor(f"part{i}", dtype, shape=shape) if i else first)
        node.param("inputs", node.pick(f"scale{i}", (1, 0.5, 0.7013, 1.1307)), "float32")
        node.param("inputs", node.pick(f"zero_point{i}", (0, 1, 7, 127)), dtype)
