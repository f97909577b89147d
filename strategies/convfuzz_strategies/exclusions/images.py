"""Exclusions of resizing, sampling and detection."""

from __future__ import annotations

import numpy as np

from convfuzz_strategies.exclusions.table import (
    has_nan,
    is_float,
    is_integer,
    not_finite,
    open_values,
    undefined,
    wide,
)
from convfuzz_strategies.ops.sampling import is_open
from convfuzz_strategies.traits.view import NodeView


def _averages(node: NodeView) -> bool:
    return bool(node.get("mode") != "nearest")


def _crops(node: NodeView) -> bool:
    return bool(node.get("coordinate_transformation_mode") == "tf_crop_and_resize")


def _scales_a_crop(node: NodeView) -> bool:
    if not _crops(node) or not node.values("scales"):
        return False
    starts, ends = wide(node, "roi").reshape(2, -1)
    return bool((ends - starts != 1).any())


def _fills_nothing(node: NodeView) -> bool:
    olds = [node.x.shape[axis] for axis in node.values("axes") or range(node.x.ndim)]
    keeps = node.get("keep_aspect_ratio_policy", "stretch") != "stretch"
    pairs = zip(olds, node.values("sizes"), strict=False)
    return any(not old and (new or keeps) for old, new in pairs)


def _fill_is_cast(node: NodeView) -> bool:
    fill = np.array(node.get("extrapolation_value", 0))
    return _crops(node) and not is_float(node) and bool(fill.astype(node.x.dtype) != fill)


open_values(
    "Resize Upsample",
    "linear or cubic on integers and booleans",
    "the spec does not say how an average is rounded",
    lambda n: _averages(n) and not is_float(n),
)
open_values(
    "GridSample Resize Upsample",
    "linear or cubic on NaN and infinities",
    "the spec does not say if a pixel of weight 0 is read",
    lambda n: _averages(n) and not_finite()(n),
)
open_values(
    "Resize",
    "shrinking with nearest between pixels, in version 10",
    "that version names no rounding",
    lambda n: (
        n.version == 10
        and not _averages(n)
        and any(0 < s < 1 and 1 / s % 1 for s in n.values("scales"))
    ),
)
undefined(
    "Resize",
    "scales with a roi whose extent is not 1",
    "the text and ONNX's shape inference give different sizes",
    _scales_a_crop,
)
undefined(
    "Resize",
    "sizes that fill an empty axis, or keep its aspect ratio",
    "its scale divides by zero",
    _fills_nothing,
)
open_values(
    "Resize",
    "an extrapolation_value that the dtype cannot hold",
    "the spec does not say how it is cast",
    _fill_is_cast,
)


def _near_limits(node: NodeView) -> bool:
    if not _averages(node) or is_float(node):
        return False
    return (
        not is_integer(node) or np.abs(wide(node)).max(initial=0) > np.iinfo(node.x.dtype).max / 1.5
    )


def _samples_openly(node: NodeView, mode: str) -> bool:
    settings = node.get("padding_mode"), node.get("align_corners")
    if node.get("mode").removeprefix("bi") != mode:
        return False
    return bool(is_open(node.get("grid"), node.x.shape[:1:-1], mode, *settings).any())


undefined(
    "GridSample",
    "a grid with NaN or infinities",
    "the spec gives them no location",
    not_finite("grid"),
)
undefined(
    "GridSample MaxRoiPool RoiAlign",
    "an image without pixels",
    "it has no border to read, and no region to pool",
    lambda n: 0 in n.x.shape[2:],
)
open_values(
    "GridSample",
    "linear or cubic on booleans, or on integers near their limits",
    "the spec does not say how such an average is cast",
    _near_limits,
)
open_values(
    "GridSample",
    "cubic with border padding, within a pixel outside the image",
    "the spec does not say if the location is clamped, or the pixels around it",
    lambda n: _samples_openly(n, "cubic"),
)
open_values(
    "GridSample",
    "a tie outside the image, for nearest with reflection and no align_corners",
    "the spec does not say if it is rounded before or after the reflection",
    lambda n: _samples_openly(n, "nearest"),
)
open_values(
    "AffineGrid",
    "a size of 1 with align_corners",
    "its one pixel would lie at both -1 and 1",
    lambda n: n.get("align_corners") and 1 in n.values("size")[2:],
)


def _has_no_region(node: NodeView) -> bool:
    corners = wide(node, "rois")[..., -4:]
    return not (np.isfinite(corners).all() and (corners[..., :2] <= corners[..., 2:]).all())


def _has_no_area(node: NodeView) -> bool:
    negative = node.get("center_point_box") and (wide(node)[..., 2:] < 0).any()
    return bool(negative or not_finite()(node))


def _ties(node: NodeView) -> bool:
    """Among the scores that pass the threshold."""
    scores, least = np.sort(wide(node, "scores")), node.values("score_threshold") or [-np.inf]
    return bool(((scores[..., 1:] == scores[..., :-1]) & (scores[..., 1:] >= least[0])).any())


undefined(
    "MaxRoiPool RoiAlign",
    "a roi that ends before it starts, or is not finite",
    "the spec gives it no region",
    _has_no_region,
)
open_values(
    "RoiAlign",
    "NaN and infinities",
    "the spec does not say if a pixel of weight 0 is read",
    not_finite(),
)
open_values(
    "MaxRoiPool",
    "a corner halfway between two pixels",
    "the spec does not say how it is rounded",
    lambda n: (wide(n, "rois")[..., 1:] * n.get("spatial_scale") % 1 == 0.5).any(),
)
undefined(
    "NonMaxSuppression",
    "equal scores in one class, and NaN",
    "the spec does not order them",
    lambda n: _ties(n) or has_nan("scores")(n),
)
undefined(
    "NonMaxSuppression",
    "a score equal to score_threshold",
    "the text keeps its box, and ONNX's own implementation removes it",
    lambda n: np.isin(wide(n, "score_threshold"), wide(n, "scores")).any(),
)
undefined(
    "NonMaxSuppression",
    "a box that is not finite, or has a negative width or height",
    "it has no area",
    _has_no_area,
)
