"""Oracle defects in convolutions and Col2Im."""

from __future__ import annotations

import numpy as np

from convfuzz.oracles.defect_table import (
    PAST_FLOAT32,
    REFERENCE,
    RUNTIME,
    VALUES,
    Leeway,
    Witness,
    defect,
    threshold,
)
from convfuzz_strategies.ops.sliding import SAME, Axis, axes_of
from convfuzz_strategies.traits.view import NodeView


def _axes(node: NodeView) -> list[Axis]:
    return axes_of(node, node.get("W", node.get("w")).shape[2:])


@defect(
    RUNTIME,
    "Conv",
    "ConvInteger",
    "QLinearConv",
    "com.microsoft.FusedConv",
    "com.microsoft.QLinearConv",
    reason="auto_pad SAME crops the start of the input when the stride leaves elements over",
    witness=Witness(
        22,
        """(float[1,1,4] x, float[1,1,1] w) => (float[1,1,1] y)
        {y = Conv<strides=[4], auto_pad="SAME_UPPER">(x, w)}""",
        {"x": [1, 2, 3, 4], "w": [1]},
        [[1]],
    ),
)
def same_crops(node: NodeView) -> bool:
    least = {"SAME_UPPER": -1, "SAME_LOWER": -2}.get(node.get("auto_pad"))
    return least is not None and any(axis.same_padding < least for axis in _axes(node))


@defect(
    RUNTIME,
    "ConvInteger",
    "QLinearConv",
    "com.microsoft.QLinearConv",
    reason="without input channels, the sums are left uninitialised",
    # The other nodes only leave sevens in the memory that the ConvInteger is given.
    witness=Witness(
        10,
        "(float[1] u, int64[1] n, uint8[1,0,2000] x, uint8[1,0,1] w) => (int32[1,1,2000] y)"
        "{ t = Expand(u, n) s = ReduceMax<keepdims = 0>(t) z = Cast<to = 2>(s)"
        "  y = ConvInteger(x, w, z) }",
        {"u": [7], "n": [2000], "x": [], "w": []},
        [[0] * 2000],
    ),
)
def no_channels(node: NodeView) -> bool:
    return node.x.shape[-1 if node.get("channels_last") else 1] == 0


@defect(
    REFERENCE,
    "ConvTranspose",
    reason="every group gets the bias of the first",
    witness=Witness(
        22,
        """(float[1,2,1] x, float[2,1,1] w, float[2] b) => (float[1,2,1] y)
        {y = ConvTranspose<group=2>(x, w, b)}""",
        {"x": [1, 2], "w": [1, 1], "b": [10, 20]},
        [[11, 22]],
    ),
)
def grouped_bias(node: NodeView) -> bool:
    return node.get("group") > 1 and node.get("B") is not None


@defect(
    REFERENCE,
    "ConvTranspose",
    reason="without auto_pad SAME, output_shape does not decide the pads",
    witness=Witness(
        22,
        """(float[1,1,2] x, float[1,1,3] w) => (float[1,1,3] y)
        {y = ConvTranspose<strides=[2], output_shape=[3], pads=[0,2]>(x, w)}""",
        {"x": [1, 2], "w": [1, 10, 100]},
        [[10, 102, 20]],
    ),
)
def output_shape_keeps_pads(node: NodeView) -> bool:
    sizes = node.values("output_shape")
    if not sizes or node.get("auto_pad") in SAME:
        return False
    extras = node.values("output_padding") or [0] * len(sizes)
    return any(
        axis.before != max(axis.covered + extra - size + 1, 0) // 2
        for axis, extra, size in zip(_axes(node), extras, sizes, strict=False)
    )


@defect(
    RUNTIME,
    "Col2Im",
    reason="on more than two spatial axes, a dilated block is dilated twice",
    witness=Witness(
        18,
        """(float[1,4,1] x, int64[3] image, int64[3] block) => (float[1,2,3,1,1] y)
        {y = Col2Im<dilations=[2,1,1]>(x, image, block)}""",
        {"x": [1, 2, 3, 4], "image": [3, 1, 1], "block": [2, 1, 1]},
        [[1, 0, 2, 3, 0, 4]],
    ),
)
def dilated_volume(node: NodeView) -> bool:
    block = node.values("block_shape")
    pairs = zip(block, node.values("dilations"), strict=False)
    return len(block) != 2 and any(taps > 1 and dilation > 1 for taps, dilation in pairs)


@defect(
    REFERENCE,
    "DeformConv",
    reason="float64 is interpolated with the precision of float32",
    spoils=PAST_FLOAT32,
    witness=Witness(
        22,
        """(double[1,1,2,2] x, double[1,1,1,1] w, double[1,2,1,1] offset) => (double[1,1,1,1] y)
        {y = DeformConv<strides=[2,2]>(x, w, offset)}""",
        {"x": [0, 1, 0, 0], "w": [1], "offset": [0, 0.1]},
        [[0.1]],
    ),
)
def float64_interpolation(node: NodeView) -> bool:
    return bool(node.x.dtype == np.float64)


def _per_map(node: NodeView, name: str, later_axes: int) -> np.ndarray:
    return np.reshape(node.get(name, 0), (-1, *[1] * later_axes)).astype(np.float64)


def _unrounded(node: NodeView) -> np.ndarray:
    """The results of a QLinearConv before they are rounded and moved to the zero point."""
    axes, group = _axes(node), node.get("group")
    x = node.x - _per_map(node, "x_zero_point", 0)
    w = node.get("w") - _per_map(node, "w_zero_point", len(axes) + 1)
    windows = [axis.windows for axis in axes]
    sums = np.zeros((len(x), group, len(w) // group, int(np.prod(windows))))
    x = np.pad(x, [(0, 0), (0, 0), *(axis.pads for axis in axes)])
    for tap in np.ndindex(w.shape[2:]) if sums.size and w.size else ():
        places = (
            slice(t * axis.dilation, t * axis.dilation + axis.room + 1, axis.stride)
            for t, axis in zip(tap, axes, strict=True)
        )
        seen = x[(slice(None), slice(None), *places)].reshape(len(x), group, w.shape[1], -1)
        sums += w[(..., *tap)].reshape(group, -1, w.shape[1]) @ seen
    sums = sums.reshape(len(x), len(w), sums.shape[-1]) + _per_map(node, "B", 1)
    x_scale, w_scale, y_scale = (_per_map(node, f"{name}_scale", 1) for name in "xwy")
    return sums * x_scale * w_scale / y_scale


def _ties(node: NodeView, within: float) -> np.ndarray:
    """The results that may not saturate, and are this close to a tie, relative to their size."""
    values = np.abs(_unrounded(node))
    near = (values < 256) & (np.abs(values % 1 - 0.5) <= within * values)
    return near.reshape(*near.shape[:2], *(axis.windows for axis in _axes(node)))


@defect(
    REFERENCE,
    "QLinearConv",
    reason="an odd zero point is added before rounding, so ties go the other way",
    spoils=VALUES,
    witness=Witness(
        10,
        """(uint8[1,1,1] x, float one, uint8 zero, uint8[1,1,1] w, float half, uint8 odd)
        => (uint8[1,1,1] y) {y = QLinearConv(x, one, zero, w, half, zero, one, odd)}""",
        {"x": [1], "one": 1, "zero": 0, "w": [1], "half": 0.5, "odd": 1},
        [[1]],
    ),
)
def tie_with_odd_zero_point(node: NodeView) -> bool:
    return node.values("y_zero_point")[0] % 2 == 1 and bool(_ties(node, 0).any())


@defect(
    REFERENCE,
    "QLinearConv",
    reason="a scale for each channel is broadcast as if there were two spatial axes",
    witness=Witness(
        10,
        """(uint8[1,1,1,1,1] x, float one, uint8 zero, uint8[2,1,1,1,1] w, float[2] scales,
        uint8[2] zeros) => (uint8[1,2,1,1,1] y)
        {y = QLinearConv(x, one, zero, w, scales, zeros, one, zero)}""",
        {"x": [1], "one": 1, "zero": 0, "w": [1, 1], "scales": [1, 2], "zeros": [0, 0]},
        [[1, 2]],
    ),
)
def scales_on_the_wrong_axis(node: NodeView) -> bool:
    count = node.get("w_scale").size
    return count == 0 or (count > 1 and node.x.ndim != 4)


@defect(
    REFERENCE,
    "ConvInteger",
    reason="a zero point for each channel is broadcast as if there were two spatial axes",
    witness=Witness(
        10,
        """(uint8[1,2,1,1,1] x, uint8[2,2,1,1,1] w, uint8[2] zeros) => (int32[1,2,1,1,1] y)
        {y = ConvInteger(x, w, "", zeros)}""",
        {"x": [1, 2], "w": [2, 4, 6, 8], "zeros": [3, 6]},
        [[1, 4]],
    ),
)
def zero_points_on_the_wrong_axis(node: NodeView) -> bool:
    return node.x.ndim > 4 and len(set(node.values("w_zero_point"))) > 1


@threshold(
    "QLinearConv",
    reason="a scaled sum lies within rounding error of a tie",
    witness=Witness(
        10,
        """(uint8[1,1,2] x, float one, uint8 zero, uint8[1,1,1] w, float tenth)
        => (uint8[1,1,2] y) {y = QLinearConv(x, one, zero, w, tenth, zero, one, zero)}""",
        {"x": [5, 20], "one": 1, "zero": 0, "w": [1], "tenth": 0.1},
        [[1, 2]],
    ),
)
def near_tie(node: NodeView) -> Leeway:
    scales = np.concatenate([node.values(f"{name}_scale") for name in "xwy"])
    exact = (np.frexp(scales)[0] == 0.5).all()
    return Leeway() if exact else Leeway(_ties(node, 5e-7))
