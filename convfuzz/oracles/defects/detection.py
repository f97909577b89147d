"""Where the region ops and NonMaxSuppression sit on a threshold, or an oracle is wrong."""

from __future__ import annotations

import math

import numpy as np

from convfuzz.oracles.defect_table import RUNTIME, Witness, defect, threshold
from convfuzz_strategies.view import NodeView


def _is_short(value: float) -> bool:
    """Whether it has so few binary digits that small sums and products of it are exact."""
    return value * 256 % 1 == 0


@threshold("RoiAlign", reason="a sample count or position is within rounding error of a limit")
def sample_on_threshold(node: NodeView) -> bool:
    shift = 0.5 * (node.get("coordinate_transformation_mode") == "half_pixel")
    error = {"float16": 1e-2, "bfloat16": 8e-2}.get(node.x.dtype.name, 1e-5)
    corners = node.get("rois").astype(np.float64) * node.get("spatial_scale") - shift
    for column, name in enumerate(("output_width", "output_height")):
        bins, size = node.get(name), node.x.shape[3 - column]
        for start, end in corners[:, column::2].tolist():
            width = (end - start if shift else max(end - start, 1)) / bins
            exact, samples = _is_short(start) and _is_short(end), node.get("sampling_ratio")
            if not (samples or exact) and start != end and abs(width - round(width)) < error:
                return True
            samples = samples or max(math.ceil(width), 1)
            places = start + (np.arange(bins * samples) + 0.5) * width / samples
            at_limit = (np.abs(places[:, None] - [-1, size]) < error).any()
            if at_limit and not (exact and _is_short(width / samples)):
                return True
    return False


@threshold("MaxRoiPool", reason="the edge of a bin is within rounding error of a whole pixel")
def bin_on_threshold(node: NodeView) -> bool:
    scaled = node.get("rois")[:, 1:].astype(np.float64) * node.get("spatial_scale")
    corners = np.trunc(scaled + np.sign(scaled) / 2)
    for column, bins in enumerate(reversed(node.get("pooled_shape"))):
        lengths = np.maximum(corners[:, column + 2] - corners[:, column] + 1, 1)[:, None]
        exact = np.arange(bins + 1) * lengths / bins
        rounded = np.arange(bins + 1, dtype=np.float32) * (lengths / bins).astype(np.float32)
        if ((exact % 1 == 0) & (rounded != exact)).any():
            return True
    return False


@defect(
    RUNTIME,
    "MaxRoiPool",
    reason="the maximum of a bin of -inf is the least finite number",
    witness=Witness(
        21,
        "(float[1,1,1,1] x, float[1,5] r) => (float[1,1,1,1] y)"
        " {y = MaxRoiPool <pooled_shape = [1, 1]> (x, r)}",
        {"x": [-math.inf], "r": [0] * 5},
        [[-math.inf]],
    ),
)
def negative_infinity(node: NodeView) -> bool:
    return bool((node.x == -math.inf).any())


@threshold("NonMaxSuppression", reason="an overlap is within rounding error of iou_threshold")
def overlap_on_threshold(node: NodeView) -> bool:
    boxes = node.x.astype(np.float64)
    first, second = boxes[..., :2], boxes[..., 2:]
    if node.get("center_point_box"):
        first, second = first - second / 2, first + second / 2
    low, high = np.minimum(first, second), np.maximum(first, second)
    sides = np.minimum(high[:, None], high[:, :, None]) - np.maximum(low[:, None], low[:, :, None])
    shared, areas = np.maximum(sides, 0).prod(-1), (high - low).prod(-1)
    with np.errstate(all="ignore"):
        overlaps = shared / (areas[:, None] + areas[:, :, None] - shared)
    gaps = np.abs(overlaps - (node.values("iou_threshold") or [0])[0])
    short = (boxes * 8 % 1 == 0).all(-1)
    exact = (gaps == 0) & ((shared == 0) | (short[:, None] & short[:, :, None]))
    return bool(((gaps < 1e-6) & ~exact & ~np.eye(boxes.shape[1], dtype=bool)).any())
