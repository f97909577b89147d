"""Where the oracles are wrong on Resize and Upsample, and where a coordinate is on a threshold."""

from __future__ import annotations

import math
from dataclasses import dataclass
from fractions import Fraction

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
from convfuzz_strategies.traits.view import NodeView

_OPS = "Resize", "Upsample"
_CROP = "tf_crop_and_resize"


@dataclass(frozen=True)
class _Axis:
    old: int
    new: int
    scale: Fraction
    start: float
    end: float

    @property
    def cropped(self) -> bool:
        return (self.start, self.end) != (0, 1)


def _transform(node: NodeView) -> str:
    return node.get("coordinate_transformation_mode", "asymmetric")


def _policy(node: NodeView) -> str:
    return node.get("keep_aspect_ratio_policy", "stretch") if node.values("sizes") else "stretch"


def _axes(node: NodeView) -> list[_Axis]:
    """The axes that the operands refer to; none if the input is empty."""
    if not node.x.size:
        return []
    olds = [node.x.shape[axis] for axis in node.values("axes") or range(node.x.ndim)]
    if sizes := node.values("sizes"):
        scales = [Fraction(new, old) for new, old in zip(sizes, olds, strict=True)]
        if _policy(node) != "stretch":
            scales = [(min if _policy(node) == "not_larger" else max)(scales)] * len(olds)
        news = [int(s * old + Fraction(1, 2)) for s, old in zip(scales, olds, strict=True)]
    else:
        scales = [Fraction(scale) for scale in node.values("scales")]
        news = [int(s * old) for s, old in zip(scales, olds, strict=True)]
    count = len(olds)
    roi = node.values("roi") if _transform(node) == _CROP else [0] * count + [1] * count
    rows = zip(olds, news, scales, roi[:count], roi[count:], strict=True)
    return [_Axis(*row) for row in rows]


def _is_short(value: Fraction | float) -> bool:
    """Whether it has so few binary digits that small sums and products of it are exact."""
    return value * 256 % 1 == 0


def _coordinates(axis: _Axis, transform: str) -> tuple[np.ndarray, int]:
    """The x_original of each index, and the first index at which floating point may round."""
    index = np.arange(axis.new)
    if transform in ("align_corners", _CROP):
        gaps, last = max(axis.new - 1, 1), axis.old - 1
        step = (Fraction(axis.end) - Fraction(axis.start)) * last / gaps
        places = index + (axis.new == 1) * (transform == _CROP) / 2
        first = (axis.new if _is_short(step) else 1) if _is_short(axis.start * last) else 0
        return axis.start * last + places * float(step), first
    if not axis.new:
        return index, 0
    symmetric = transform == "half_pixel_symmetric"
    adjustment = axis.new / (axis.scale * axis.old) if symmetric else Fraction(1)
    exact = _is_short(axis.scale) and _is_short(1 / axis.scale) and _is_short(adjustment)
    if transform == "asymmetric":
        return index / float(axis.scale), axis.new if exact else 1
    offset = axis.old / 2 * float(1 - adjustment) - (transform != "tf_half_pixel_for_nn") / 2
    return offset + (index + 0.5) / float(axis.scale), axis.new if exact else 0


def _inexact_coordinates(axis: _Axis, transform: str) -> np.ndarray:
    source, first = _coordinates(axis, transform)
    return source[first:]


def _is_near(values: np.ndarray, targets: np.ndarray | float) -> np.ndarray:
    return np.abs(values - targets) <= 1e-6 * np.maximum(np.abs(values), 4)


@threshold(
    *_OPS,
    reason="a coordinate is within rounding error of a tie or of the image's edge",
    witness=Witness(
        19,
        '(float[2] x) => (float[3] y) <int64[1] s = {3}> {y = Resize(x, "", "", s)}',
        {"x": [1, 2]},
        [[1, 2, 2]],
    ),
)
def coordinate_on_threshold(node: NodeView) -> Leeway:
    shift = 0.5 * node.get("nearest_mode", "floor").startswith("round")
    ties = edges = np.zeros([1] * node.x.ndim, bool)
    low = high = node.x.astype(np.float64)
    for place, axis in zip(node.values("axes") or range(node.x.ndim), _axes(node), strict=False):
        source, first = _coordinates(axis, _transform(node))
        inexact, shape = np.arange(axis.new) >= first, [1] * node.x.ndim
        shape[place] = axis.new
        if _transform(node) == _CROP:
            at_edge = _is_near(source[:, None], np.array([0, axis.old - 1])).any(1)
            edges = edges | (inexact & at_edge).reshape(shape)
        if node.get("mode") == "nearest" and axis.old > 1:
            # Beyond the outermost pixels, both sides of a threshold read the same one.
            inside = inexact & (source > -0.25) & (source < axis.old - 0.75)
            ties = ties | (inside & _is_near(source + shift, (source + shift).round())).reshape(
                shape
            )
        # The pixels on both sides of each coordinate.
        sides = [np.floor(source - 1e-3), source.round(), np.ceil(source + 1e-3)]
        pixels = [side.clip(0, axis.old - 1).astype(np.int64) for side in sides]
        low = np.stack([low.take(side, place) for side in pixels]).min(0)
        high = np.stack([high.take(side, place) for side in pixels]).max(0)
    if not (ties.any() or edges.any()):
        return Leeway()
    # Past the edge, a result is the extrapolation value.
    return Leeway(ties | edges, np.where(edges | np.isnan(high - low), np.inf, high - low))


@threshold(
    *_OPS,
    reason="a size times its scale is within rounding error of the next size",
    witness=Witness(
        19,
        '(float[10] x) => (float[6] y) <float[1] s = {0.7}> {y = Resize(x, "", s)}',
        {"x": [1] * 10},
        [[1] * 6],
    ),
)
def size_on_threshold(node: NodeView) -> Leeway:
    if node.values("sizes") and _policy(node) == "stretch":
        return Leeway()
    shift = 0.5 * bool(node.values("sizes"))
    sizes = np.array([float(a.scale * a.old) for a in _axes(node) if not _is_short(a.scale)])
    near = bool(_is_near(sizes + shift, (sizes + shift).round()).any())
    return Leeway(sizes=int(near))


@defect(
    REFERENCE,
    *_OPS,
    reason="it multiplies the pixel that is not nearest by 0, and clips infinities",
    spoils=VALUES,
    witness=Witness(
        19,
        '(float[2] x) => (float[4] y) <float[1] s = {2}> {y = Resize(x, "", s)}',
        {"x": [1, math.inf]},
        [[1, 1, math.inf, math.inf]],
    ),
)
def not_finite(node: NodeView) -> bool:
    return node.x.dtype.kind not in "iub" and not np.isfinite(node.x).all()


@defect(
    REFERENCE,
    *_OPS,
    reason="it passes integers through float64",
    spoils=VALUES,
    witness=Witness(
        19,
        '(int64[1] x) => (int64[2] y) <float[1] s = {2}> {y = Resize(x, "", s)}',
        {"x": [2**53 + 1]},
        [[2**53 + 1] * 2],
    ),
)
def past_float64(node: NodeView) -> bool:
    return node.x.dtype.kind in "iu" and bool(((node.x > 2**53) | (node.x < -(2**53))).any())


@defect(
    REFERENCE,
    "Resize",
    reason="its cubic weights are only float32-accurate",
    spoils=PAST_FLOAT32,
    witness=Witness(
        19,
        '(double[2] x) => (double[4] y) <int64[1] s = {4}> {y = Resize <mode = "cubic",'
        ' coordinate_transformation_mode = "align_corners"> (x, "", "", s)}',
        {"x": [0, 1]},
        [[0, 17 / 54, 37 / 54, 1]],
    ),
)
def cubic_in_float64(node: NodeView) -> bool:
    if node.x.dtype != np.float64 or node.get("mode") != "cubic":
        return False
    renormalizes = node.get("antialias") and any(axis.scale != 1 for axis in _axes(node))
    return renormalizes or any(_inexact_coordinates(a, _transform(node)).size for a in _axes(node))


@defect(
    RUNTIME,
    *_OPS,
    reason="it copies an input whose shape does not change, whatever the scales and the roi",
    witness=Witness(
        19,
        "(float[1,2] x) => (float[1,2] y) <float[2] s = {1, 1.25}>"
        ' {y = Resize <mode = "linear"> (x, "", s)}',
        {"x": [0, 10]},
        [[0, 7]],
    ),
)
def same_shape(node: NodeView) -> bool:
    axes = _axes(node)
    by_scale = _transform(node) not in ("align_corners", _CROP)
    moved = [a for a in axes if a.old > 1 and (a.cropped or (by_scale and a.scale != 1))]
    if node.get("antialias"):  # With it, each axis is copied or not on its own.
        return any(axis.new == axis.old for axis in moved)
    return bool(moved) and all(axis.new == axis.old for axis in axes)


@defect(
    RUNTIME,
    "Resize",
    reason="keep_aspect_ratio_policy skips negative axes",
    witness=Witness(
        19,
        "(float[2] x) => (float[4] y) <int64[1] s = {4}>"
        ' {y = Resize <axes = [-1], keep_aspect_ratio_policy = "not_larger"> (x, "", "", s)}',
        {"x": [1, 2]},
        [[1, 1, 2, 2]],
    ),
)
def policy_on_negative_axes(node: NodeView) -> bool:
    return _policy(node) != "stretch" and min(node.values("axes"), default=0) < 0


@defect(
    RUNTIME,
    "Resize",
    reason="it skips an axis of scale 1, even if the roi or the coordinate mode moves it",
    witness=Witness(
        19,
        "(float[2,1] x) => (float[2,2] y) <float[4] r = {1, 0, 0, 1}, int64[2] s = {2, 2}>"
        f' {{y = Resize <coordinate_transformation_mode = "{_CROP}"> (x, r, "", s)}}',
        {"x": [1, 2]},
        [[2, 2, 1, 1]],
    ),
)
def moved_axis_of_scale_1(node: NodeView) -> bool:
    nearest = node.get("mode") == "nearest"
    shifts = _transform(node) == "tf_half_pixel_for_nn"
    shifts = shifts and (not nearest or node.get("nearest_mode").endswith("ceil"))
    return any(a.scale == 1 and a.old > 1 and (shifts or a.cropped) for a in _axes(node))


@defect(
    REFERENCE,
    "Resize",
    reason="exclude_outside makes nearest divide 0 by 0 at the edge",
    witness=Witness(
        19,
        "(float[2] x) => (float[4] y) <float[1] s = {2}>"
        ' {y = Resize <nearest_mode = "floor", exclude_outside = 1> (x, "", s)}',
        {"x": [1, 2]},
        [[1, 1, 1, 2]],
    ),
)
def nearest_excluding_outside(node: NodeView) -> bool:
    return node.get("mode") == "nearest" and bool(node.get("exclude_outside"))


@defect(
    REFERENCE,
    "Resize",
    reason="it rounds coordinates to the dtype of the roi",
    witness=Witness(
        19,
        "(double[4] x, float[2] r) => (double[2] y) <int64[1] s = {2}>"
        f' {{y = Resize <mode = "linear", coordinate_transformation_mode = "{_CROP}">'
        ' (x, r, "", s)}',
        {"x": [0, 1, 2, 3], "r": [0.5 + 2**-24, 0.75]},
        [[1.5 + 3 * 2**-24, 2.25]],
    ),
)
def narrow_roi(node: NodeView) -> bool:
    if all(_is_short(axis.start) and _is_short(axis.end) for axis in _axes(node)):
        return False
    dtype = node.get("roi").dtype
    return bool(dtype == np.float16 or (dtype == np.float32 and node.x.dtype == np.float64))
