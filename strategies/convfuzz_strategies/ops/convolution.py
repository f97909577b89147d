"""Convolutions: plain, transposed, deformable, causal and quantised, and Col2Im."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from convfuzz_strategies.drawing.node import NodeDraw
from convfuzz_strategies.ops import sliding
from convfuzz_strategies.ops.sliding import SAME, Axis
from convfuzz_strategies.registry import recipe
from convfuzz_strategies.traits.view import Tensor


def _groups(node: NodeDraw, name: str, channels: int) -> int:
    divisors = [n for n in range(1, channels + 1) if channels % n == 0]
    return node.attr(name, divisors or [1])


def _kernel(node: NodeDraw, axes: Sequence[Axis]) -> list[int]:
    kernel = [axis.kernel for axis in axes]
    if node.optional("kernel_shape"):
        node.set("kernel_shape", kernel)
    return kernel


def _maps_per_group(node: NodeDraw) -> int:
    return node.pick("maps", (1, 2, 3, 0), (24, 24, 12, 1))


def draw_filter(node: NodeDraw, image: Sequence[int], name: str) -> tuple[Tensor, list[Axis]]:
    """Draw the weight of a forward convolution, and the attributes that go with it."""
    channels, sizes = image[1], image[2:]
    group = _groups(node, "group", channels)
    auto_pad = sliding.draw_auto_pad(node, needs_pads=0 in sizes)
    axes = sliding.draw_axes(node, sizes, auto_pad=auto_pad)
    shape = [group * _maps_per_group(node), channels // group, *_kernel(node, axes)]
    return node.input(name, shape=shape), axes


@recipe("Conv", rounding="sums", facts=sliding.window_facts)
def conv(node: NodeDraw) -> None:
    w, _ = draw_filter(node, sliding.image(node, least_size=0).shape, "W")
    if node.optional("B"):
        node.input("B", shape=w.shape[:1])


def _can_transpose(axis: Axis) -> bool:
    if axis.auto_pad in SAME:
        return axis.span >= axis.stride
    return axis.covered > axis.before + axis.after


@recipe("ConvTranspose", rounding="sums")
def conv_transpose(node: NodeDraw) -> None:
    x = sliding.image(node)
    group = _groups(node, "group", x.shape[1])
    auto_pad = sliding.draw_auto_pad(node)
    axes = sliding.draw_axes(node, x.shape[2:], _can_transpose, auto_pad)
    w = node.input("W", shape=[x.shape[1], _maps_per_group(node), *_kernel(node, axes)])
    if node.optional("B"):
        node.input("B", shape=[w.shape[1] * group])
    extras = [0] * len(axes)
    if node.optional("output_padding"):
        extras = [_output_padding(node, i, axis) for i, axis in enumerate(axes)]
        node.set("output_padding", extras)
    if node.flag("output_shape.given", one_in=4):
        sizes = []
        for i, (axis, extra) in enumerate(zip(axes, extras, strict=True)):
            whole = axis.covered + extra
            paddings = list(range(0, min(whole - axis.size + 1, 4), 1 if node.version > 1 else 2))
            paddings += [-1] * (auto_pad not in SAME and extra + 1 < axis.stride)
            sizes.append(whole - node.pick(f"output_shape[{i}]", paddings))
        node.set("output_shape", sizes)


def _output_padding(node: NodeDraw, index: int, axis: Axis) -> int:
    # The spec's limit is the "stride/dilation", but the oracles compute only below the stride.
    options = range(max(axis.stride, axis.dilation))
    weights = [30 if extra < axis.stride else 1 for extra in options]
    return node.pick(f"output_padding[{index}]", options, weights)


@recipe("DeformConv", rounding="sums")
def deform_conv(node: NodeDraw) -> None:
    # Neither oracle computes any but two spatial axes.
    ranks = node.pick("layout", ((4, 4), (3, 5)), (20, 1))
    x = node.input(ranks=ranks, min_size=(0, 1), max_size=4, finite=True)
    w, axes = draw_filter(node, x.shape, "W")
    taps = _groups(node, "offset_group", x.shape[1]) * math.prod(w.shape[2:])
    windows = [axis.windows for axis in axes]
    node.input("offset", shape=[x.shape[0], taps * len(axes), *windows], finite=True)
    if node.optional("B"):
        node.input("B", shape=w.shape[:1])
    if len(axes) == 2 and node.optional("mask"):
        node.input("mask", shape=[x.shape[0], taps, *windows])


@recipe("Col2Im", rounding="sums")
def col2im(node: NodeDraw) -> None:
    rank = node.pick("rank", (2, 3, 4), (12, 4, 1))
    sizes = node.integers("image_shape", rank, 1, {2: 6, 3: 4, 4: 3}[rank], plain=1)
    axes = sliding.draw_axes(node, sizes)
    block = [axis.kernel for axis in axes]
    rows = node.pick("channels", (1, 2, 3, 0), (24, 24, 12, 1)) * math.prod(block)
    batch = node.pick("batch", (1, 2, 3, 0), (24, 24, 12, 1))
    node.input(shape=[batch, rows, math.prod(axis.windows for axis in axes)])
    node.param("image_shape", sizes, "int64")
    node.param("block_shape", block, "int64")


@recipe("CausalConvWithState", rounding="sums")
def causal_conv_with_state(node: NodeDraw) -> None:
    batch, channels, _ = node.input(ranks=(3, 3), max_size=9).shape
    taps = node.integer("kernel", 1, 5, plain=1)
    dilation = node.attr("dilation", [1, 2, 3], default=1)
    node.attr("activation", ["none", "silu", "swish"])
    node.input("weight", shape=[channels, 1, taps])
    if node.optional("bias"):
        node.input("bias", shape=[channels])
    if node.optional("past_state"):
        node.input("past_state", shape=[batch, channels, (taps - 1) * dilation])


def _per_channel(node: NodeDraw, w: Tensor) -> Sequence[int]:
    """The shape of the weight's scale and zero point."""
    # The reference takes one for each channel only on two spatial axes.
    return w.shape[:1] if node.flag("per_channel", one_in=3 if w.rank == 4 else 12) else ()


@recipe("ConvInteger", rounding="exact")
def conv_integer(node: NodeDraw) -> None:
    w, _ = draw_filter(node, sliding.image(node, least_size=0).shape, "w")
    if node.optional("x_zero_point"):
        node.input("x_zero_point", shape=[])
    if node.optional("w_zero_point"):
        node.input("w_zero_point", shape=_per_channel(node, w))


@recipe("QLinearConv", rounding="pointwise")
def qlinear_conv(node: NodeDraw) -> None:
    x = sliding.image(node, least_size=0)
    w, _ = draw_filter(node, x.shape, "w")
    shape = _per_channel(node, w)
    x_zero = node.input("x_zero_point", shape=[])
    w_zero = node.input("w_zero_point", shape=shape)
    node.input("y_zero_point", shape=[])
    # Powers of two make exact ties common.
    scales = (1.0, 0.5, 0.25) if node.flag("ties") else (1.0, 0.0213, 0.3719, 1.7093)
    x_scale = node.pick("x_scale", scales)
    w_scales = [node.pick(f"w_scale[{i}]", scales) for i in range(math.prod(shape))]
    # A calibrated y_scale spreads the results over the range; any other mostly saturates.
    typical = x_scale * _spread(x, x_zero) * _spread(w, w_zero) * math.prod(w.shape[1:])
    calibrated = 2.0 ** round(math.log2(max(typical, 1) / 64))
    y_scale = node.pick("y_scale", scales) * (1 if node.flag("uncalibrated", 4) else calibrated)
    node.param("x_scale", x_scale, "float32")
    node.param("w_scale", np.reshape(w_scales, shape), "float32")
    node.param("y_scale", y_scale, "float32")
    if node.optional("B"):
        node.input("B", shape=w.shape[:1], low=-(2**30), high=2**30)


def _spread(values: Tensor, zero_point: Tensor) -> float:
    """The mean distance of quantised values from their zero point."""
    if not values.array.size:
        return 0
    return float(np.abs(values.array - zero_point.array.mean()).mean())
