"""Exclusions of pooling and convolution."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from convfuzz_strategies.exclusions.table import (
    Holds,
    has_nan,
    not_finite,
    open_values,
    undefined,
    wide,
)
from convfuzz_strategies.ops.sliding import SAME, Axis, axes_of, fits
from convfuzz_strategies.traits.view import NodeView

_POOLS = "AveragePool LpPool MaxPool ms.NhwcMaxPool ms.QLinearAveragePool"


def _axes(node: NodeView) -> list[Axis]:
    weight = node.get("W", node.get("w"))
    return axes_of(node, None if weight is None else weight.shape[2:])


def _any_axis(test: Callable[[Axis], object]) -> Holds:
    return lambda node: any(map(test, _axes(node)))


def _keeps_last(node: NodeView) -> bool:
    drops = node.version >= 22 and node.op != "LpPool"
    return not drops and any(axis.drops_last for axis in _axes(node))


_EMPTY, _BLIND = _any_axis(lambda a: a.size == 0), _any_axis(lambda a: a.has_blind_window)

undefined(_POOLS, "a spatial axis of size 0", "no window has an element to pool", _EMPTY)
undefined(
    f"{_POOLS} Conv ConvInteger QLinearConv",
    "a window that is larger than the padded input",
    "the spec's formula gives the output no positive size",
    _any_axis(lambda a: not fits(a)),
)
undefined(
    _POOLS,
    "ceil_mode with auto_pad VALID, where it would add a window",
    "the spec's formula leaves the window out, and ONNX's shape inference counts it",
    _any_axis(lambda a: a.auto_pad == "VALID" and a.rounds_up),
)
undefined(
    _POOLS,
    "ceil_mode with a last window that starts past the input, unless the version drops it",
    "the formula counts a window that has no element; "
    "only MaxPool 22 and AveragePool 22 say that it is dropped",
    _keeps_last,
)
undefined(
    _POOLS,
    "auto_pad SAME with two or more elements left over after the last window",
    "the spec's formula gives a negative padding, and does not say if that crops the input",
    _any_axis(lambda a: a.auto_pad in SAME and a.same_padding < -1),
)
undefined(
    "AveragePool",
    "a window that covers only padding, without count_include_pad",
    "its average is 0 / 0",
    lambda n: not n.get("count_include_pad") and _BLIND(n),
)
undefined(
    "MaxPool ms.NhwcMaxPool ms.QLinearAveragePool",
    "a window that covers only padding",
    "there is no element to pool",
    _BLIND,
)
undefined(
    "GlobalAveragePool GlobalMaxPool",
    "a spatial axis of size 0",
    "there is no element to pool",
    lambda n: 0 in n.x.shape[2:],
)
open_values(
    "GlobalMaxPool MaxPool MaxRoiPool",
    "NaN",
    "the spec does not say whether a maximum passes over NaN or is NaN",
    has_nan(),
)


def _collides(node: NodeView) -> bool:
    indices, values = wide(node, "I").ravel(), np.nan_to_num(wide(node)).ravel()
    return len({*zip(indices, values, strict=False)}) > len({*indices})


open_values(
    "MaxUnpool",
    "two different values with one index",
    "the spec does not say which is kept",
    _collides,
)
undefined(
    "MaxUnpool",
    "an input that no MaxPool could give",
    "the op is defined as MaxPool's inverse",
    _any_axis(lambda a: a.covered - a.before - a.after < a.size or max(a.pads) >= a.kernel),
)


def _paddings(node: NodeView) -> list[int]:
    """What output_shape leaves of each axis of a ConvTranspose."""
    axes = _axes(node)
    extras, sizes = node.values("output_padding") or [0] * len(axes), node.values("output_shape")
    each = zip(axes, extras, sizes[-len(axes) :], strict=False)
    return [axis.covered + extra - size for axis, extra, size in each]


def _needs_negative_pads(node: NodeView) -> bool:
    if paddings := _paddings(node):
        return min(paddings) < -1
    return any(axis.auto_pad in SAME and axis.span < axis.stride for axis in _axes(node))


undefined(
    "ConvTranspose",
    "a spatial axis of size 0",
    "the formula for the output's size assumes a first element",
    _EMPTY,
)
undefined(
    "ConvTranspose",
    "auto_pad SAME or output_shape that needs negative pads",
    "pads cannot be negative; the one such case that ONNX's tests fix, "
    "a single further element at the end, is drawn",
    _needs_negative_pads,
)
undefined(
    "ConvTranspose",
    "output_shape smaller than the input",
    "ONNX's shape inference takes it for invalid",
    lambda n: any(a < b for a, b in zip(n.values("output_shape"), n.x.shape[2:], strict=False)),
)
open_values(
    "ConvTranspose",
    "output_shape that needs an odd padding, in version 1",
    "its equations put the odd element on the other side from its text on auto_pad, "
    "and were corrected in version 11",
    lambda n: n.version == 1 and any(pad > 0 and pad % 2 for pad in _paddings(n)),
)
undefined(
    "DeformConv",
    "NaN or an infinity in offset",
    "it names no sampling location",
    not_finite("offset"),
)
open_values(
    "DeformConv",
    "NaN or an infinity in X",
    "the spec does not say if interpolation reads a neighbour whose weight is 0",
    not_finite(),
)
undefined(
    "DeformConv",
    "a mask for other than two spatial axes",
    "the shape that the spec gives it contradicts the shape for two axes",
    lambda n: n.x.ndim != 4 and n.get("mask") is not None,
)
undefined(
    "Col2Im",
    "one spatial axis",
    "the spec asks for at least two",
    lambda n: len(n.values("image_shape")) < 2,
)
