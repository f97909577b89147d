"""Where the region ops and NonMaxSuppression sit on a threshold, or an oracle is wrong."""

from __future__ import annotations

import math

import numpy as np

from convfuzz.oracles.defect_table import RUNTIME, VALUES, Leeway, Witness, defect, span, threshold
from convfuzz_strategies.traits.view import NodeView


def _is_short(value: float) -> bool:
    """Whether it has so few binary digits that small sums and products of it are exact."""
    return value * 256 % 1 == 0


def _in_regions(node: NodeView, marked: np.ndarray, images: np.ndarray) -> Leeway:
    """A marked bin may take in other pixels of its image."""
    if not marked.any():
        return Leeway()
    return Leeway(marked, span(node.x, (2, 3))[images.astype(np.int64)])


@threshold(
    "RoiAlign",
    reason="a sample count or position is within rounding error of a limit",
    witness=Witness(
        16,
        """(float[1,1,1,1] x, float[2,4] r, int64[2] b) => (float[2,1,1,1] y)
        {y = RoiAlign <sampling_ratio = 1> (x, r, b)}""",
        {"x": [5], "r": [1.1, 0, 1.9, 1, 0, 0, 1, 1], "b": [0, 0]},
        [[0, 5]],
    ),
)
def sample_on_threshold(node: NodeView) -> Leeway:
    shift = 0.5 * (node.get("coordinate_transformation_mode") == "half_pixel")
    error = {"float16": 1e-2, "bfloat16": 8e-2}.get(node.x.dtype.name, 1e-5)
    corners = node.get("rois").astype(np.float64) * node.get("spatial_scale") - shift
    marked = np.zeros((len(corners), 1, 1, 1), bool)
    for column, name in enumerate(("output_width", "output_height")):
        bins, size = node.get(name), node.x.shape[3 - column]
        for region, (start, end) in enumerate(corners[:, column::2].tolist()):
            width = (end - start if shift else max(end - start, 1)) / bins
            exact, samples = _is_short(start) and _is_short(end), node.get("sampling_ratio")
            if not (samples or exact) and start != end and abs(width - round(width)) < error:
                marked[region] = True
            samples = samples or max(math.ceil(width), 1)
            places = start + (np.arange(bins * samples) + 0.5) * width / samples
            at_limit = (np.abs(places[:, None] - [-1, size]) < error).any()
            if at_limit and not (exact and _is_short(width / samples)):
                marked[region] = True
    return _in_regions(node, marked, node.get("batch_indices"))


@threshold(
    "MaxRoiPool",
    reason="the edge of a bin is within rounding error of a whole pixel",
    witness=Witness(
        21,
        """(float[1,1,1,64] x, float[2,5] r) => (float[2,1,1,7] y)
        {y = MaxRoiPool <pooled_shape = [1, 7]> (x, r)}""",
        {"x": list(range(64)), "r": [0, 0, 0, 56, 0, 0, 0, 0, 6, 0]},
        [[8, 16, 24, 32, 40, 48, 56, *range(7)]],
    ),
)
def bin_on_threshold(node: NodeView) -> Leeway:
    scaled = node.get("rois")[:, 1:].astype(np.float64) * node.get("spatial_scale")
    corners = np.trunc(scaled + np.sign(scaled) / 2)
    marked = np.zeros((len(corners), 1, *node.get("pooled_shape")), bool)
    for column, bins in enumerate(reversed(node.get("pooled_shape"))):
        lengths = np.maximum(corners[:, column + 2] - corners[:, column] + 1, 1)[:, None]
        exact = np.arange(bins + 1) * lengths / bins
        rounded = np.arange(bins + 1, dtype=np.float32) * (lengths / bins).astype(np.float32)
        edges = (exact % 1 == 0) & (rounded != exact)
        marked |= np.expand_dims(edges[:, :-1] | edges[:, 1:], (1, 2 + column))
    return _in_regions(node, marked, node.get("rois")[:, 0])


@defect(
    RUNTIME,
    "MaxRoiPool",
    reason="the maximum of a bin of -inf is the least finite number",
    spoils=VALUES,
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


@threshold(
    "NonMaxSuppression",
    reason="an overlap is within rounding error of iou_threshold",
    witness=Witness(
        11,
        """(float[1,2,4] b, float[1,1,2] s, int64[1] most, float[1] iou) => (int64[1,3] y)
        {y = NonMaxSuppression(b, s, most, iou)}""",
        {"b": [0, 0, 1, 1, 0, 0, 1, 0.3], "s": [2, 1], "most": [2], "iou": [0.3]},
        [[0, 0, 0]],
    ),
)
def overlap_on_threshold(node: NodeView) -> Leeway:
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
    if not ((gaps < 1e-6) & ~exact & ~np.eye(boxes.shape[1], dtype=bool)).any():
        return Leeway()
    # One more box that is kept may suppress others, and shifts every later row.
    scores = node.get("scores")
    return Leeway(True, np.array(scores.shape) - 1.0, sizes=scores.size)
