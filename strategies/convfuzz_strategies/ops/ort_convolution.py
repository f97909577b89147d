"""onnxruntime's fused and quantised convolutions and pools, some with their channels last."""

from __future__ import annotations

import math
from collections.abc import Sequence

from convfuzz_strategies.drawing.node import NodeDraw
from convfuzz_strategies.ops import sliding
from convfuzz_strategies.ops.convolution import draw_filter
from convfuzz_strategies.ops.ort_linalg import weight_dtype
from convfuzz_strategies.ops.ort_quantization import draw_grid, draw_scale
from convfuzz_strategies.ops.pooling import draw_windows
from convfuzz_strategies.registry import recipe

_ACTIVATIONS: dict[str | None, list[list[float]]] = {
    None: [],
    "Relu": [],
    "Tanh": [],
    "Sigmoid": [],
    "LeakyRelu": [[0.1], [2.5], [-0.5]],
    "Clip": [[0.0, 6.0], [-1.0, 0.5]],
    "HardSigmoid": [[0.2, 0.5], [1.0, -0.25]],
}


@recipe("com.microsoft.FusedConv", rounding="sums")
def fused_conv(node: NodeDraw) -> None:
    x = sliding.image(node)
    w, axes = draw_filter(node, x.shape, "W")
    if node.optional("B"):
        node.input("B", shape=w.shape[:1])
    if node.optional("Z"):
        node.input("Z", shape=[x.shape[0], w.shape[0], *(axis.windows for axis in axes)])
    if name := node.pick("activation", list(_ACTIVATIONS)):
        node.set("activation", name)
    if _ACTIVATIONS[name]:
        node.set("activation_params", node.pick("activation_params", _ACTIVATIONS[name]))


def _image(node: NodeDraw) -> Sequence[int]:
    """Draws the first operand and its layout. Returns its shape with the channels first."""
    if not node.attr("channels_last", [0, 1], default=1):
        return sliding.image(node).shape
    batch, *sizes, channels = node.input(ranks=(3, 5), min_size=(0, 1), max_size=9).shape
    return [batch, channels, *sizes]


@recipe("com.microsoft.QLinearConv", rounding="exact")
def qlinear_conv(node: NodeDraw) -> None:
    image = _image(node)
    if dtype := weight_dtype(node, node.dtype("x")):
        node.dtype("w", [dtype])
    w, _ = draw_filter(node, image, "w")
    draw_grid(node, "x")
    draw_scale(node, "w_scale", w.shape[:1] if node.flag("per_channel", 3) else [])
    node.input("w_zero_point", shape=[])
    taps = 2 ** round(math.log2(max(math.prod(w.shape[1:]), 1)) / 2)
    draw_grid(node, "y", taps * node.pick("unit", (1, 16, 256)), node.dtype("x"))
    if node.optional("B"):
        node.input("B", shape=w.shape[:1], low=-(2**30), high=2**30)


@recipe("com.microsoft.NhwcMaxPool", rounding="exact")
def nhwc_max_pool(node: NodeDraw) -> None:
    draw_windows(node, _image(node)[2:])


@recipe("com.microsoft.QLinearAveragePool", rounding="exact")
def qlinear_average_pool(node: NodeDraw) -> None:
    draw_windows(node, _image(node)[2:])
    node.attr("count_include_pad", [0, 1])
    draw_grid(node, "x")
    draw_grid(node, "y")


@recipe("com.microsoft.QLinearGlobalAveragePool", rounding="exact")
def qlinear_global_average_pool(node: NodeDraw) -> None:
    _image(node)
    draw_grid(node, "x")
    draw_grid(node, "y")
