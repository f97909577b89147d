"""Ops that cut, join, pad, repeat or rearrange a tensor along its axes."""

from __future__ import annotations

import math

from convfuzz_strategies.drawing.node import NodeDraw
from convfuzz_strategies.drawing.values import limits
from convfuzz_strategies.registry import recipe
from convfuzz_strategies.traits.predicates import Facts
from convfuzz_strategies.traits.predicates import Predicate as P
from convfuzz_strategies.traits.view import NodeView

_MOST_ELEMENTS = 2000
"""An op that enlarges its input stops doing so, axis by axis, once the result is this large."""


def _some_axes(node: NodeDraw, rank: int, negative: bool = True) -> list[int]:
    counts = list(range(1, rank + 1))
    count = node.pick("axes.count", counts, [max(5 - n, 1) for n in counts])
    return node.axes("axes", rank, count, negative)


def _sizes(node: NodeView) -> list[int]:
    """Of the axes that the node names, or else of all."""
    shape = node.x.shape
    return [shape[axis % len(shape)] for axis in node.values("axes") if shape] or list(shape)


def _slice_facts(node: NodeView) -> Facts:
    def beyond(name: str) -> bool:
        pairs = zip(node.values(name), _sizes(node), strict=False)
        return any(abs(at) > size or (name == "starts" and at == size > 0) for at, size in pairs)

    return {
        P.IS.of("a start", "beyond its axis"): beyond("starts"),
        P.IS.of("an end", "beyond its axis"): beyond("ends"),
    }


@recipe("Slice", rounding="exact", facts=_slice_facts)
def slice_(node: NodeDraw) -> None:
    data = node.input(ranks=(1, 9))
    if node.pick("axes.given", (False, True), (1, 3)):
        axes = _some_axes(node, data.rank, node.version >= 11)
        node.param("axes", axes)
    else:
        fewer = node.integer("axes.unnamed", 0, data.rank - 1 if node.version < 10 else 0)
        axes = list(range(data.rank - fewer))
    least, most = map(int, limits(node.dtype("starts") if node.version >= 10 else "int64"))
    steps = [1] * len(axes)
    if node.has("steps") and node.pick("steps.given", (False, True), (1, 2)):
        weights = {1: 14, 2: 8, -1: 10, 3: 3, -2: 5, -3: 2, most: 1, least: 1}
        steps = [
            node.pick(f"steps[{i}]", list(weights), list(weights.values()))
            for i in range(len(axes))
        ]
        node.param("steps", steps)
    bounds = [
        _bounds(node, i, data.shape[axis], step > 0, (least, most))
        for i, (axis, step) in enumerate(zip(axes, steps, strict=True))
    ]
    node.param("starts", [start for start, _ in bounds])
    node.param("ends", [end for _, end in bounds])


def _bounds(
    node: NodeDraw, i: int, size: int, forward: bool, extremes: tuple[int, int]
) -> tuple[int, int]:
    """A start and an end. Most select something, since an empty result hides what else is wrong."""
    inside = [*range(size), *range(-size, 0)]
    below, above = [-size - 1, -size - 2, extremes[0]], [size, size + 1, extremes[1]]
    behind, ahead = (below, above) if forward else (above, below)

    def bound(label: str, *groups: tuple[list[int], int]) -> int:
        weights = [1 + 600 * share // len(group) for group, share in groups for _ in group]
        return node.pick(f"{label}[{i}]", [n for group, _ in groups for n in group], weights)

    start = bound("starts", (inside, 24), (behind, 6), (ahead, 1))
    place = min(max(start + size * (start < 0), 0), size - (not forward))
    later = [n for n in inside if (n % size > place if forward else n % size < place)]
    earlier = [n for n in inside if n not in later]
    return start, bound("ends", (ahead, 14), (later, 24), (earlier, 2), (behind, 1))


@recipe("Concat", rounding="exact")
def concat(node: NodeDraw) -> None:
    first = node.input(ranks=(1, 9))
    axis = node.axis("axis", first.rank, node.version >= 11)
    node.set("axis", axis)
    shape: list[int | None] = list(first.shape)
    shape[axis] = None
    for _ in range(node.count("inputs.count", (2, 1, 3, 4), (6, 1, 3, 1)) - 1):
        node.input(shape=shape)


def _split_facts(node: NodeView) -> Facts:
    count, shape = node.get("num_outputs"), node.x.shape
    uneven = count and shape and shape[node.get("axis") % len(shape)] % count
    return {P.IS.of("the last part", "smaller"): bool(uneven)}


@recipe("Split", rounding="exact", facts=_split_facts)
def split(node: NodeDraw) -> None:
    data = node.input(ranks=(1, 9))
    axis = 0
    if node.pick("axis.given", (False, True), (1, 3)):
        node.set("axis", axis := node.axis("axis", data.rank, node.version >= 11))
    size = data.shape[axis]
    if node.optional("split"):
        count = node.count("outputs", (2, 1, 3, 4), (8, 1, 4, 1))
        empty = size < count or node.flag("split.empty", 5)
        sizes: list[int] = []
        for i in range(count - 1):
            most = size - sum(sizes) - (0 if empty else count - 1 - i)
            sizes.append(node.integer(f"split[{i}]", 0 if empty else 1, most, plain=1))
        node.param("split", [*sizes, size - sum(sizes)])
    else:
        uneven = node.has("num_outputs")
        counts = [
            n
            for n in (2, 1, 3, 4, 5)
            if size % n == 0 or (uneven and math.ceil(size / n) * (n - 1) < size)
        ]
        count = node.pick("outputs", counts, [1 if n == 1 else 6 for n in counts])
        if uneven:
            node.set("num_outputs", count)
    node.outputs(count)


def _pad_facts(node: NodeView) -> Facts:
    pads, sizes, rank = node.values("pads"), _sizes(node), node.x.ndim
    axes = node.values("axes") or list(range(rank))
    padded = {axis % rank for axis, pad in zip(axes * 2, pads, strict=False) if pad and rank}
    wide = any(0 < pad >= size for pad, size in zip(pads, sizes * 2, strict=False))
    return {
        P.IS.of("the batch or channel axis", "padded"): rank > 2 and bool(padded & {0, 1}),
        P.IS.of("a pad", "as long as its axis"): wide and node.get("mode") in ("reflect", "wrap"),
    }


@recipe("Pad", rounding="exact", facts=_pad_facts)
def pad(node: NodeDraw) -> None:
    data = node.input(ranks=(1, 9))
    modes = ["constant", "reflect", "edge", *["wrap"] * (node.version >= 19)]
    mode = node.attr("mode", modes)
    axes = list(range(data.rank))
    if node.optional("axes"):
        axes = _some_axes(node, data.rank)
        # ONNX's shape inference reads constant axes only as int64.
        node.param("axes", axes, forms=["input"] if node.dtype("axes") == "int32" else None)
    spared = 2 if data.rank > 2 and node.flag("pads.only spatial", 3) else 0
    padded = list(range(spared, data.rank))
    if len(padded) > 1 and node.flag("pads.one axis", 4):  # As ResNet's shortcuts pad the channels.
        padded = [node.pick("pads.axis", padded)]
    crops = node.flag("pads.negative", 4)
    # No oracle reflects more than once, so that is drawn seldom.
    again = mode == "reflect" and node.flag("pads.reflect again", 12)
    befores, afters, count = [], [], max(data.array.size, 1)
    for i, axis in enumerate(axes):
        size = data.shape[axis]
        grows = count < _MOST_ELEMENTS and axis % data.rank in padded
        before, after = _pads(node, i, size, mode, crops, again) if grows else (0, 0)
        count = count * max(size + before + after, 1) // max(size, 1)
        befores.append(before)
        afters.append(after)
    node.param("pads", befores + afters)
    node.attr("value", [0.0, 1.5, -2.0, 0.1, -math.inf])
    if node.optional("constant_value"):
        node.input("constant_value", shape=[])


def _pads(
    node: NodeDraw, i: int, size: int, mode: str, crops: bool, again: bool
) -> tuple[int, int]:
    """The pads before and after one axis."""
    spare = size - (mode != "constant") if crops else 0
    removed = []
    for side in ("before", "after"):
        options = [n for n in (0, 1, 2) if n <= max(spare, 0)]
        removed.append(node.pick(f"pads.removed {side}[{i}]", options, (4, 2, 1)[: len(options)]))
        spare -= removed[-1]
    most = 4
    if mode != "constant" and (size == 0 or (mode == "wrap" and any(removed))):
        most = 0
    elif mode == "reflect" and (not again or any(removed)):
        most = min(size - sum(removed) - 1, most)
    weights = (6, 6, 3, 1, 1)[: most + 1]
    before, after = (
        -cut if cut else node.pick(f"pads.{side}[{i}]", range(most + 1), weights)
        for side, cut in zip(("before", "after"), removed, strict=True)
    )
    return before, after


@recipe("CenterCropPad", rounding="exact")
def center_crop_pad(node: NodeDraw) -> None:
    data = node.input(ranks=(1, 9))
    axes = list(range(data.rank))
    if node.optional("axes"):
        node.set("axes", axes := _some_axes(node, data.rank))
    shape, count = [], max(data.array.size, 1)
    for i, axis in enumerate(axes):
        size = data.shape[axis]
        most = 3 if count < _MOST_ELEMENTS else 0
        changes = [n for n in (0, 1, -1, 2, -2, 3, -3) if -size <= n <= most]
        weights = [1 if size + n == 0 else 12 for n in changes]
        shape.append(size + node.pick(f"shape.change[{i}]", changes, weights))
        count = count * max(shape[-1], 1) // max(size, 1)
    node.param("shape", shape)


@recipe("Tile", rounding="exact")
def tile(node: NodeDraw) -> None:
    data = node.input()
    repeats: list[int] = []
    for axis in range(data.rank):
        grows = data.array.size * math.prod(repeats) < _MOST_ELEMENTS
        repeats.append(node.pick(f"repeats[{axis}]", (1, 2, 3, 0), (16, 14 * grows, 7 * grows, 1)))
    node.param("repeats", repeats)


def _blocksize(node: NodeDraw) -> int:
    blocksize = node.pick("blocksize", (2, 1, 3, 4), (8, 1, 4, 1))
    node.set("blocksize", blocksize)
    node.attr("mode", ["DCR", "CRD"])
    return blocksize


def _blocks(node: NodeDraw, label: str) -> int:
    return node.pick(label, (1, 2, 3, 0), (12, 16, 8, 1))


@recipe("DepthToSpace", rounding="exact")
def depth_to_space(node: NodeDraw) -> None:
    channels = _blocksize(node) ** 2 * _blocks(node, "channels")
    node.input(shape=[None, channels, None, None], max_size=5)


@recipe("SpaceToDepth", rounding="exact")
def space_to_depth(node: NodeDraw) -> None:
    blocksize = _blocksize(node)
    height, width = (blocksize * _blocks(node, side) for side in ("height", "width"))
    node.input(shape=[None, None, height, width], max_size=5)


@recipe("ReverseSequence", rounding="exact")
def reverse_sequence(node: NodeDraw) -> None:
    data = node.input(ranks=(2, 9))
    time_axis = node.attr("time_axis", [0, 1])
    if time_axis == 1 or node.optional("batch_axis"):
        node.set("batch_axis", 1 - time_axis)
    steps, batches = data.shape[time_axis], data.shape[1 - time_axis]
    node.param("sequence_lens", node.integers("sequence_lens", batches, 0, steps, plain=steps))


@recipe("Trilu", rounding="exact")
def trilu(node: NodeDraw) -> None:
    rows, columns = node.input(ranks=(2, 9)).shape[-2:]
    node.attr("upper", [1, 0])
    if node.pick("k.given", (False, True), (1, 3)):
        near = sorted(range(-rows - 1, columns + 2), key=abs)
        node.param("k", node.pick("k", [*near, 2**32, -(2**32)], [4] * len(near) + [1, 1]))
