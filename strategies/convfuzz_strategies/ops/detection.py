"""Pooling over regions of interest, and non-maximum suppression."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from convfuzz_strategies.drawing.node import NodeDraw
from convfuzz_strategies.registry import recipe
from convfuzz_strategies.traits.predicates import Facts
from convfuzz_strategies.traits.predicates import Predicate as P
from convfuzz_strategies.traits.view import NodeView


def _regions(node: NodeDraw, shape: Sequence[int], step: float) -> tuple[list[int], np.ndarray]:
    """The image of each roi, and its corners in pixels as multiples of `step`."""
    batch, _, height, width = shape
    count = node.pick("rois.count", [1, 2, 3, 4, 0], [8, 8, 5, 3, 1]) if batch else 0
    margin = node.pick("rois.margin", [0, 3], [2, 1])
    corners = np.zeros((count, 4))
    for roi in range(count):
        for column, size in enumerate((width, height)):
            low, high = int(-margin / step), int((size + margin) / step)
            first = node.integer(f"rois[{roi}].start[{column}]", low, high)
            second = node.integer(f"rois[{roi}].end[{column}]", low, high, plain=high)
            corners[roi, column::2] = sorted([first * step, second * step])
    return node.integers("images", count, 0, batch - 1), corners


@recipe("RoiAlign", rounding="sums")
def roi_align(node: NodeDraw) -> None:
    x = node.input(ranks=(4, 4), min_size=(0, 0, 1), max_size=9, longest=65, finite=True)
    node.attr("mode", ["avg", "max"])
    node.attr("coordinate_transformation_mode", ["half_pixel", "output_half_pixel"])
    node.attr("output_height", [1, 2, 3])
    node.attr("output_width", [1, 2, 3, 4])
    node.attr("sampling_ratio", [0, 2, 1, 3])
    scale = node.attr("spatial_scale", [1.0, 0.5, 0.0625, 2.0, 0.3])
    images, corners = _regions(node, x.shape, node.pick("rois.step", [1, 0.25]))
    node.param("rois", np.round(corners / scale * 8) / 8)
    node.param("batch_indices", images, "int64")


@recipe("MaxRoiPool", rounding="exact")
def max_roi_pool(node: NodeDraw) -> None:
    dtypes = node.dtypes("X")
    if "float32" in dtypes and not node.flag("any dtype", one_in=5):
        # The reference lacks the op, and onnxruntime lacks these.
        dtypes = [d for d in dtypes if d not in ("float64", "bfloat16")]
    x = node.input(
        dtype=dtypes,
        ranks=(4, 4),
        min_size=(0, 0, 1),
        max_size=9,
        longest=65,
        fix=lambda array: np.where(np.isnan(array), 0, array),
    )
    node.set("pooled_shape", node.integers("pooled_shape", 2, 1, 4))
    scale = node.attr("spatial_scale", [1.0, 0.5, 0.0625, 2.0])
    images, corners = _regions(node, x.shape, 1)
    corners += node.pick("rois.fraction", [0, 0.25, 0.75], [2, 1, 1])
    node.param("rois", np.column_stack([images, corners / scale]))


def _box_facts(node: NodeView) -> Facts:
    boxes = node.x
    corners = boxes.shape[2:] == (4,) and not node.get("center_point_box")
    flipped = corners and (boxes[..., :2] > boxes[..., 2:]).any()
    return {P.HAS.of("boxes", "flipped corners"): bool(flipped)}


@recipe("NonMaxSuppression", rounding="exact", facts=_box_facts)
def non_max_suppression(node: NodeDraw) -> None:
    centred = node.attr("center_point_box", [0, 1])
    corners = None if centred or node.flag("flipped corners") else _with_ordered_corners
    boxes = node.input(
        shape=[None if node.flag("batches") else 1, None, 4],
        min_size=(0, 4 * node.flag("crowded")),
        max_size=17,
        longest=300,
        low=-1e4,
        high=1e4,
        fix=_with_positive_sizes if centred else corners,
    )
    batch, count, _ = boxes.shape
    classes = None if node.flag("classes") else 1
    scores = node.input(shape=[batch, classes, count], max_size=3, fix=_distinct)

    def give(name: str, value: float) -> None:
        # The spec says scalar, but exporters and ONNX's own test cases use one-element vectors.
        node.param(name, [value] if node.flag(f"{name}.vector") else value)

    # Without it nothing is selected.
    if node.pick("max_output_boxes_per_class.given", (True, False), (15, 1)):
        limits = {100: 8, 1: 2, 2: 4, 3: 3, 2**63 - 1: 2, 0: 1}
        give("max_output_boxes_per_class", node.pick("limit", list(limits), list(limits.values())))
    if node.pick("iou_threshold.given", (False, True), (1, 5)):
        overlaps = [0.5, 0.25, 0.0, 0.1, 0.7, 1.0]
        give("iou_threshold", node.pick("iou_threshold", overlaps, [5, 4, 1, 3, 1, 1]))
    if node.optional("score_threshold"):
        least = node.pick("score_threshold", [0.0, 0.5, -1.0, 2.0])
        while least in scores.array:
            least -= 2**-7
        give("score_threshold", least)


def _with_positive_sizes(boxes: np.ndarray) -> np.ndarray:
    return np.where((boxes < 0) & (np.arange(4) >= 2), -boxes, boxes)


def _with_ordered_corners(boxes: np.ndarray) -> np.ndarray:
    first, second = np.split(boxes, 2, axis=-1)
    return np.concatenate([np.minimum(first, second), np.maximum(first, second)], axis=-1)


def _distinct(scores: np.ndarray) -> np.ndarray:
    ordered = np.sort(scores)
    tied = np.isnan(scores).any(-1) | (ordered[..., 1:] == ordered[..., :-1]).any(-1)
    ranks = np.argsort(np.argsort(scores, kind="stable"))
    return np.where(tied[..., None], (ranks + 1) / (scores.shape[-1] + 1), scores)
