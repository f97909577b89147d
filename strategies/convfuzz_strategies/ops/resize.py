"""Resize and Upsample."""

from __future__ import annotations

import math
from collections.abc import Sequence

from convfuzz_strategies.drawing.node import NodeDraw
from convfuzz_strategies.drawing.schemas import FLOATS
from convfuzz_strategies.registry import recipe
from convfuzz_strategies.traits.predicates import Facts
from convfuzz_strategies.traits.predicates import Predicate as P
from convfuzz_strategies.traits.view import NodeView, Tensor

_CROP = "tf_crop_and_resize"
_MOST_ELEMENTS = 3000

# Powers of two put coordinates exactly on ties. Sizes often do not divide by the others.
_GROWING = {2.0: 12, 1.0: 3, 4.0: 2, 3.0: 2, 1.5: 3, 1.25: 1, 2.5: 1, 1.7: 1}
_SHRINKING = {0.5: 10, 0.25: 1, 0.75: 3, 0.6: 1}


def _image(node: NodeDraw, mode: str) -> Tensor:
    dtypes = [d for d in node.dtypes("X") if mode == "nearest" or d in FLOATS]
    if not node.flag("any dtype", one_in=3):
        # Neither oracle resizes booleans, or has cubic weights in float64.
        dtypes = [d for d in dtypes if d != ("float64" if mode == "cubic" else "bool")] or dtypes
    ranks = (1, 9) if node.flag("any rank") else (4, 4)
    return node.input(dtype=dtypes, ranks=ranks, max_size=9, longest=260, finite=mode != "nearest")


def _most(node: NodeDraw) -> int:
    return _MOST_ELEMENTS * (20 if node.is_large else 1)


def _changing(node: NodeDraw, rank: int) -> list[int]:
    """The axes that may change: mostly those of an image, which follow batch and channels."""
    if rank > 1 and node.flag("any axes", one_in=5):
        return node.axes("changing", rank, node.integer("changing.count", 1, min(rank, 4)), False)
    return list(range(rank))[-3 if rank == 5 else -1 if rank == 3 else -2 :]


def _scales(
    node: NodeDraw, shape: Sequence[int], changing: list[int], options: dict[float, int]
) -> list[float]:
    scales, count = [1.0] * len(shape), math.prod(shape)
    for axis in changing:
        # A result is seldom empty, unless the input is.
        least = 0 if shape[axis] == 0 or node.flag(f"vanishes[{axis}]", one_in=12) else 1
        fitting = [s for s in options if s <= 1 or count * s <= _most(node)]
        fitting = [s for s in fitting if shape[axis] * s >= least]
        scales[axis] = node.pick(f"scales[{axis}]", fitting, [options[s] for s in fitting])
        count = math.ceil(count * scales[axis])
    return scales


def _resized_axes(node: NodeView) -> Facts:
    shape = node.x.shape
    axes = [axis % len(shape) for axis in node.values("axes") or range(len(shape)) if shape]
    olds = [shape[axis] for axis in axes] if node.values("sizes") else [1] * len(axes)
    news = node.values("sizes") or node.values("scales")
    ratios = {axis: new / old for axis, old, new in zip(axes, olds, news, strict=False) if old}
    return {
        P.IS.of("the batch axis", "resized"): len(shape) > 2 and ratios.get(0, 1) != 1,
        P.IS.of("the channel axis", "resized"): len(shape) > 3 and ratios.get(1, 1) != 1,
        P.IS.of("an axis", "shrunk"): any(ratio < 1 for ratio in ratios.values()),
        P.IS.of("an axis", "enlarged by a fraction"): any(r > 1 and r % 1 for r in ratios.values()),
    }


@recipe("Upsample", rounding="sums", facts=_resized_axes)
def upsample(node: NodeDraw) -> None:
    x = _image(node, node.attr("mode", ["nearest", "linear"]))
    node.param("scales", _scales(node, x.shape, _changing(node, x.rank), _GROWING), "float32")


@recipe("Resize", rounding="sums", facts=_resized_axes)
def resize(node: NodeDraw) -> None:
    if node.version == 10:
        mode = node.attr("mode", ["nearest", "linear"])
        x = _image(node, mode)
        shrinking = {s: n for s, n in _SHRINKING.items() if mode == "linear" or 1 / s % 1 == 0}
        scales = _scales(node, x.shape, _changing(node, x.rank), _GROWING | shrinking)
        node.param("scales", scales, "float32")
        return
    mode = node.attr("mode", ["nearest", "linear", "cubic"])
    x = _image(node, mode)
    crops = _filter_attributes(node, mode, x.dtype) == _CROP
    changing = _changing(node, x.rank)
    axes = list(range(x.rank))
    if node.optional("axes"):
        others = [a for a in axes if a not in changing and node.flag(f"listed[{a}]", one_in=4)]
        listed = sorted(changing + others)
        order = node.axes("axes", len(listed), len(listed))
        node.set("axes", [listed[i] - x.rank * (i < 0) for i in order])
        axes = [listed[i] for i in order]

    by_sizes = node.flag("by sizes")
    if crops:
        spans = {axis: _span(node, axis, by_sizes) for axis in changing}
        node.param("roi", [spans.get(axis, (0, 1))[end] for end in (0, 1) for axis in axes])
    elif node.optional("roi"):
        ignored = [0.25] * len(axes) + [0.75] * len(axes)
        node.param("roi", ignored if node.flag("roi.ignored", one_in=4) else [])
    if not by_sizes:
        scales = _scales(node, x.shape, changing, _GROWING | _SHRINKING)
        node.param("scales", [scales[axis] for axis in axes], "float32")
        node.attr("keep_aspect_ratio_policy", ["stretch"])  # ONNX's checker allows no other.
        return
    if node.version == 11:
        node.param("scales", [], "float32")
    sizes = _sizes(node, x.shape, changing)
    policies = ["stretch"]
    if all(x.shape[axis] for axis in axes):
        ratios = [sizes[axis] / x.shape[axis] for axis in axes]
        for policy, ratio in (("not_larger", min(ratios)), ("not_smaller", max(ratios))):
            policies += [policy] * (x.array.size * ratio ** len(axes) <= 2 * _most(node))
    node.attr("keep_aspect_ratio_policy", policies)
    node.param("sizes", [sizes[axis] for axis in axes], "int64")


def _filter_attributes(node: NodeDraw, mode: str, dtype: str) -> str:
    """Draws those that the mode reads, and seldom the rest. Returns the coordinate mode."""
    transforms = ["half_pixel", "asymmetric", "align_corners", "pytorch_half_pixel", _CROP]
    transforms += ["half_pixel_symmetric"] * (node.version >= 19)
    name = "coordinate_transformation_mode"
    if node.version == 11 and node.flag("for nn", one_in=8 if mode == "nearest" else 40):
        node.set(name, transform := "tf_half_pixel_for_nn")
    else:
        transform = node.attr(name, transforms)
    idle = node.flag("idle attributes", one_in=6)
    if mode == "nearest" or idle:
        node.attr("nearest_mode", ["round_prefer_floor", "floor", "round_prefer_ceil", "ceil"])
    if mode == "cubic" or idle:
        node.attr("cubic_coeff_a", [-0.75, -0.5, -1.0])
    # Neither oracle answers if nearest has one of these set.
    if mode != "nearest" or (idle and node.flag("idle filter", one_in=4)):
        node.attr("exclude_outside", [0, 1])
        node.attr("antialias", [0, 1])
    if transform == _CROP or idle:
        fills = [0.0, 10.0, -2.5] if dtype in FLOATS else [0.0, 1.0]
        node.attr("extrapolation_value", fills)
    return transform


def _span(node: NodeDraw, axis: int, any_extent: bool) -> tuple[float, float]:
    start = node.pick(f"roi.start[{axis}]", [0, 0.25, 0.5, -0.25, 1, 0.4], [4, 3, 2, 2, 1, 1])
    if not any_extent:
        return round(start * 4) / 4, round(start * 4) / 4 + 1
    return start, node.pick(f"roi.end[{axis}]", [1, 0.75, 0.5, 1.5, 0, 0.8], [4, 3, 1, 2, 1, 1])


def _sizes(node: NodeDraw, shape: Sequence[int], changing: list[int]) -> list[int]:
    sizes = list(shape)
    for axis in changing:
        if (old := shape[axis]) == 0:
            continue
        room = max(_most(node) * old // max(math.prod(sizes), 1), old)
        weights = {2 * old: 6} | dict.fromkeys(range(1, 10), 2) | {old: 2}
        weights |= {2 * old: 8, max(old // 2, 1): 8}
        fitting = [size for size in weights if size <= room]
        sizes[axis] = node.pick(f"sizes[{axis}]", fitting, [weights[n] for n in fitting])
    return sizes
