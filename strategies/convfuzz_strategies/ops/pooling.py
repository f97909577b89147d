"""Pooling over windows or over all spatial axes, and MaxUnpool."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Sequence

import numpy as np

from convfuzz_strategies.drawing.node import NodeDraw
from convfuzz_strategies.ops import sliding
from convfuzz_strategies.ops.sliding import SAME, Axis
from convfuzz_strategies.registry import recipe


@functools.cache
def _rule(drops: bool, blind: bool) -> sliding.Rule:
    def allows(axis: Axis) -> bool:
        if not sliding.fits(axis) or (axis.auto_pad == "VALID" and axis.rounds_up):
            return False
        if axis.auto_pad in SAME and axis.same_padding < -1:
            return False
        if axis.drops_last and not drops:
            return False
        return (blind and not axis.ceil) or not axis.has_blind_window

    return allows


def _switch(node: NodeDraw, name: str, weight: int = 4) -> bool:
    """Draw an attribute that is off by default. At a weight of 4 it is on half of the time."""
    value = node.pick(name, (None, 0, 1), (3, 1, weight)) if node.has(name) else None
    if value is not None:
        node.set(name, value)
    return bool(value)


def draw_windows(node: NodeDraw, sizes: Sequence[int], blind: bool = False) -> None:
    """With `blind`, a window may cover nothing but padding."""
    auto_pad = sliding.draw_auto_pad(node)
    # With auto_pad, ceil_mode changes nothing, and the reference refuses it.
    ceil = _switch(node, "ceil_mode", 5 if auto_pad == "NOTSET" else 1)
    rule = _rule(node.version >= 22 and node.op != "LpPool", blind)
    axes = sliding.draw_axes(node, sizes, rule, auto_pad, ceil)
    node.set("kernel_shape", [axis.kernel for axis in axes])


def _without_nan(array: np.ndarray) -> np.ndarray:
    return np.where(array == array, array, 1)


@recipe("AveragePool", rounding="sums", facts=sliding.window_facts)
def average_pool(node: NodeDraw) -> None:
    x = sliding.image(node)
    draw_windows(node, x.shape[2:], blind=_switch(node, "count_include_pad"))


@recipe("MaxPool", rounding="exact", facts=sliding.window_facts)
def max_pool(node: NodeDraw) -> None:
    x = sliding.image(node, fix=_without_nan)
    draw_windows(node, x.shape[2:])
    node.attr("storage_order", [0, 1])


@recipe("LpPool", rounding="sums", facts=sliding.window_facts)
def lp_pool(node: NodeDraw) -> None:
    x = sliding.image(node)
    draw_windows(node, x.shape[2:], blind=True)
    node.attr("p", [2, 1, 3, 4])


@recipe("GlobalAveragePool", rounding="sums")
def global_average_pool(node: NodeDraw) -> None:
    node.input(ranks=(3, 9), min_size=(0, 0, 1))


@recipe("GlobalMaxPool", rounding="exact")
def global_max_pool(node: NodeDraw) -> None:
    node.input(ranks=(3, 9), min_size=(0, 0, 1), fix=_without_nan)


@recipe("GlobalLpPool", rounding="sums")
def global_lp_pool(node: NodeDraw) -> None:
    node.input(ranks=(3, 9))
    node.attr("p", [2, 1, 3, 4])


def _unpooled_size(axis: Axis) -> int:
    return (axis.size - 1) * axis.stride + axis.kernel - axis.before - axis.after


def _can_unpool(axis: Axis) -> bool:
    return _unpooled_size(axis) >= axis.size and max(axis.pads) < axis.kernel


@recipe("MaxUnpool", rounding="exact")
def max_unpool(node: NodeDraw) -> None:
    x = node.input(ranks=(3, 6), min_size=(0, 0, 1), max_size=5)
    axes = sliding.draw_axes(node, x.shape[2:], _can_unpool)
    node.set("kernel_shape", [axis.kernel for axis in axes])
    sizes = [_unpooled_size(axis) for axis in axes]
    if node.optional("output_shape"):
        # All these sizes pool to the same one.
        sizes = [
            size + node.integer(f"output_shape[{i}]", 0, axis.stride - 1)
            for i, (size, axis) in enumerate(zip(sizes, axes, strict=True))
        ]
        node.param("output_shape", [*x.shape[:2], *sizes])
    pooled = [axis._replace(size=size) for axis, size in zip(axes, sizes, strict=True)]
    turns = node.array("I", "int64", shape=x.shape, low=0, high=999)
    node.param("I", _maxima(x.array, pooled, turns))


def _maxima(values: np.ndarray, axes: Sequence[Axis], turns: np.ndarray) -> np.ndarray:
    """For each value, an index in its window if one is free, or else elsewhere in its plane."""
    sizes = [axis.size for axis in axes]
    length, steps = math.prod(sizes), [math.prod(sizes[i + 1 :]) for i in range(len(sizes))]
    indices = np.zeros(values.shape, np.int64)
    held: dict[int, float] = {}
    for at in np.ndindex(values.shape):
        first, value = (at[0] * values.shape[1] + at[1]) * length, float(values[at])
        taps = (
            [tap * step for tap in axis.taps(window)]
            for axis, window, step in zip(axes, at[2:], steps, strict=True)
        )
        window = [first + sum(tap) for tap in itertools.product(*taps)]
        free = [index for index in window if index not in held or held[index] == value]
        free = free or [index for index in range(first, first + length) if index not in held]
        indices[at] = index = free[turns[at] % len(free)]
        held[index] = value
    return indices
