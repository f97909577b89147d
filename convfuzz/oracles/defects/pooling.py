"""Oracle defects in pooling."""

from __future__ import annotations

import numpy as np

from convfuzz.oracles.defect_table import (
    REFERENCE,
    RUNTIME,
    Leeway,
    Spoils,
    Witness,
    defect,
    threshold,
)
from convfuzz_strategies.drawing.values import limits
from convfuzz_strategies.ops.sliding import SAME, axes_of
from convfuzz_strategies.traits.view import NodeView


def _row(op: str, x: list[float], y: list[float], dtype: str = "float") -> Witness:
    """A pool over one channel with one spatial axis."""
    graph = f"({dtype}[1,1,{len(x)}] x) => ({dtype}[1,1,{len(y)}] y) {{y = {op}(x)}}"
    return Witness(22, graph, {"x": x}, [y])


@defect(
    RUNTIME,
    "AveragePool",
    "LpPool",
    "MaxPool",
    "com.microsoft.NhwcMaxPool",
    reason="auto_pad SAME pads for the kernel as if it were not dilated",
    witness=_row(
        'MaxPool<kernel_shape=[2], dilations=[2], auto_pad="SAME_UPPER">', [1, 2, 3], [2, 3, 2]
    ),
)
def same_with_dilation(node: NodeView) -> bool:
    return any(axis.auto_pad in SAME and axis.span > axis.kernel for axis in axes_of(node))


def _has_window_of(node: NodeView, marked: np.ndarray) -> bool:
    """Whether some window covers only marked elements."""
    if not marked.any():
        return False
    for index, axis in enumerate(axes_of(node), 2):
        windows = [marked.take(axis.taps(w), index).all(index) for w in range(axis.windows)]
        marked = np.stack(windows, index)
    return bool(marked.any())


@defect(
    RUNTIME,
    "MaxPool",
    "GlobalMaxPool",
    reason="the maximum of a window of -inf is the least finite number",
    spoils=Spoils(outputs=(0, 1)),
    witness=_row("MaxPool<kernel_shape=[1]>", [-np.inf, 1], [-np.inf, 1]),
)
def window_of_minus_infinity(node: NodeView) -> bool:
    marked = node.x == -np.inf
    if node.op == "GlobalMaxPool":
        return bool(marked.all(tuple(range(2, marked.ndim))).any())
    return _has_window_of(node, marked)


def _is_dense(node: NodeView) -> bool:
    """The reference has a MaxPool of its own for windows without strides or dilations."""
    return all(axis.stride == axis.dilation == 1 for axis in axes_of(node))


@defect(
    REFERENCE,
    "MaxPool",
    reason="without strides or dilations, pads are misread on two axes and ignored on others",
    witness=Witness(
        22,
        """(float[1,1,2,2] x) => (float[1,1,1,2] y)
        {y = MaxPool<kernel_shape=[2,2], pads=[0,1,0,0]>(x)}""",
        {"x": [1, 2, 3, 4]},
        [[3, 4]],
    ),
)
def dense_with_pads(node: NodeView) -> bool:
    axes = axes_of(node)
    if not _is_dense(node) or not any(any(axis.pads) for axis in axes):
        return False
    if len(axes) != 2 or node.x.dtype.kind in "iu":
        return True
    rows, columns = axes
    return rows.auto_pad not in SAME and (rows.ceil or rows.after != columns.before)


@defect(
    REFERENCE,
    "MaxPool",
    reason="without strides or dilations, Indices ignore the channel and the kernel's shape",
    spoils=Spoils(outputs=(1,)),
    witness=Witness(
        22,
        """(float[1,2,1,1] x) => (float[1,2,1,1] y, int64[1,2,1,1] i)
        {y, i = MaxPool<kernel_shape=[1,1]>(x)}""",
        {"x": [1, 2]},
        [[1, 2], [0, 1]],
    ),
)
def dense_with_indices(node: NodeView) -> bool:
    return node.wants(1) and _is_dense(node)


@defect(
    REFERENCE,
    "MaxPool",
    reason="with strides or dilations, SAME_LOWER rounds the size down and pads as SAME_UPPER",
    witness=_row(
        'MaxPool<kernel_shape=[2], strides=[2], auto_pad="SAME_LOWER">', [1, 2, 3], [1, 3]
    ),
)
def same_lower(node: NodeView) -> bool:
    if node.get("auto_pad") != "SAME_LOWER" or _is_dense(node):
        return False
    return any(axis.size % axis.stride or axis.same_padding % 2 for axis in axes_of(node))


@defect(
    REFERENCE,
    "MaxPool",
    reason="SAME_UPPER skips the first element, where the last should be left over",
    witness=_row('MaxPool<kernel_shape=[1], strides=[2], auto_pad="SAME_UPPER">', [1, 2], [1]),
)
def same_upper_with_leftover(node: NodeView) -> bool:
    return any(a.auto_pad == "SAME_UPPER" and a.same_padding < 0 for a in axes_of(node))


@threshold(
    "MaxPool",
    reason="the spec does not say which of equal maxima Indices names",
    witness=Witness(
        22,
        """(float[1,1,3] x) => (float[1,1,2] y, int64[1,1,2] i)
        {y, i = MaxPool<kernel_shape=[2]>(x)}""",
        {"x": [1, 1, 2]},
        [[1, 2], [1, 2]],
    ),
)
def tied_maxima(node: NodeView) -> Leeway:
    if not node.wants(1) or not node.x.size:
        return Leeway()
    # Axis by axis, each window's maximum and how many of its elements reach that.
    best, count = node.x.astype(np.float64), np.ones(node.x.shape)
    for index, axis in enumerate(axes_of(node), 2):
        windows = [axis.taps(window) for window in range(axis.windows)]
        peaks = [
            best.take(taps, index).max(index, keepdims=True, initial=-np.inf) for taps in windows
        ]
        counts = [
            (count.take(taps, index) * (best.take(taps, index) == peak)).sum(index)
            for taps, peak in zip(windows, peaks, strict=True)
        ]
        best, count = np.concatenate(peaks, index), np.stack(counts, index)
    return Leeway(count > 1, node.x[0, 0].size - 1, outputs=(1,))


@defect(
    REFERENCE,
    "AveragePool",
    "LpPool",
    reason="what ceil_mode adds is taken for padding, and split between both ends",
    witness=_row(
        "AveragePool<kernel_shape=[4], strides=[4], ceil_mode=1>", [1, 2, 3, 4, 5, 6], [2.5, 5.5]
    ),
)
def overhang_as_padding(node: NodeView) -> bool:
    harmless = 0 if node.get("count_include_pad") else 1
    return any(axis.overhang > harmless for axis in axes_of(node))


@defect(
    REFERENCE,
    "AveragePool",
    "LpPool",
    reason="NaN is taken for padding and left out",
    witness=_row("AveragePool<kernel_shape=[2]>", [np.nan, 2], [np.nan]),
)
def nan_as_padding(node: NodeView) -> bool:
    return not node.get("count_include_pad") and bool(np.isnan(node.x).any())


@defect(
    REFERENCE,
    "LpPool",
    reason="float16 powers overflow or vanish, although the norm is in range",
    witness=_row("LpPool<kernel_shape=[2]>", [300, 400], [500], "float16"),
)
def float16_powers(node: NodeView) -> bool:
    if node.x.dtype != np.float16:
        return False
    powers = np.abs(node.x[np.isfinite(node.x) & (node.x != 0)], dtype=np.float64) ** node.get("p")
    return bool(powers.size) and (powers.max() > limits("float16")[1] or powers.max() < 1e-3)
