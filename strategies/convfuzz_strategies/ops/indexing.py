"""Ops that read or write the elements that another tensor points at."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

import numpy as np

from convfuzz_strategies.drawing.node import NodeDraw
from convfuzz_strategies.drawing.operands import MAX_RANK
from convfuzz_strategies.drawing.schemas import FLOATS
from convfuzz_strategies.registry import recipe
from convfuzz_strategies.traits.predicates import Facts
from convfuzz_strategies.traits.predicates import Predicate as P
from convfuzz_strategies.traits.view import NodeView, Tensor

_COMMON_ONE_HOT = (
    ("int64", "int64", "float32"),
    ("int64", "int64", "int64"),
    ("float32", "float32", "float32"),
    ("float32", "int64", "int64"),
    ("int32", "int32", "float32"),
    ("int64", "float32", "float32"),
)
"""Dtypes of OneHot's indices, depth and values."""


def _axis(node: NodeDraw, rank: int) -> int:
    if not node.pick("axis.given", (False, True), (1, 4)):
        return 0
    node.set("axis", axis := node.axis("axis", rank))
    return axis


def _allows_negative(node: NodeDraw) -> bool:
    return node.version >= 11 and node.flag("indices.negative")


def _in_range(indices: np.ndarray, sizes: int | Sequence[int], negative: bool) -> np.ndarray:
    """Indices moved into an axis of this size, or index tuples into axes of these sizes."""
    bounds = np.maximum(np.array(sizes, np.int64), 1)
    return indices % bounds - bounds * (negative & (indices < 0))


def _distinct(places: np.ndarray, size: int) -> np.ndarray:
    """A vector of places below `size`, with each repeat moved on to the next free place."""
    taken: dict[int, None] = {}
    for place in places.tolist():
        while place in taken:
            place = (place + 1) % size
        taken[place] = None
    return np.array(list(taken), np.int64)


def _count(node: NodeDraw, label: str, most: int, plain: int = 1) -> int:
    """A size of at most `most`, which is seldom 0."""
    sizes = sorted(range(1, most + 1), key=lambda size: abs(size - plain))
    return node.pick(label, [*sizes, 0], [40 // len(sizes) + 1 for _ in sizes] + [1])


@recipe("Gather", rounding="exact")
def gather(node: NodeDraw) -> None:
    data = node.input(ranks=(1, MAX_RANK))
    size = data.shape[_axis(node, data.rank)]
    fix = functools.partial(_in_range, sizes=size, negative=_allows_negative(node))
    if size == 0:
        node.input(shape=[0])
    elif node.flag("indices.scalar", 6):
        node.input(shape=[], fix=fix)
    else:
        node.input(ranks=(1, min(3, MAX_RANK + 1 - data.rank)), max_size=4, fix=fix)


def _element_indices(node: NodeDraw, data: Tensor, distinct: bool) -> Tensor:
    axis = _axis(node, data.rank) % data.rank
    size, shape = data.shape[axis], list(data.shape)
    if data.rank > 1 and node.flag("indices.smaller", 3):
        shape = [_count(node, f"indices.size[{i}]", n, plain=n) for i, n in enumerate(shape)]
    shape[axis] = _count(node, "indices.count", size if distinct or not size else min(size + 3, 8))
    negative = _allows_negative(node)

    def fix(indices: np.ndarray) -> np.ndarray:
        if not distinct or not indices.size:
            return _in_range(indices, size, negative)
        places = np.apply_along_axis(_distinct, axis, indices % size, size)
        return places - size * (negative & (indices < 0))

    return node.input(shape=shape, fix=fix)


@recipe("GatherElements", rounding="exact")
def gather_elements(node: NodeDraw) -> None:
    _element_indices(node, node.input(ranks=(1, MAX_RANK)), distinct=False)


def _tuple_counts(node: NodeDraw, most_axes: int, most_tuples: int) -> list[int]:
    """The axes of the indices that count the tuples."""
    if most_tuples == 0:
        return [0]
    ranks = [rank for rank in (1, 2, 0, 3) if rank <= most_axes]
    rank = node.pick("indices.rank", ranks, [(2, 8, 4, 1)[rank] for rank in ranks])
    counts = []
    for i in range(rank):
        counts.append(_count(node, f"indices.size[{i}]", min(most_tuples, 4 if rank < 3 else 2)))
        most_tuples //= max(counts[-1], 1)
    return counts


@recipe("GatherND", rounding="exact")
def gather_nd(node: NodeDraw) -> None:
    data = node.input(ranks=(1, MAX_RANK))
    batch = node.attr("batch_dims", range(min(data.rank, 4)), default=0)
    length = node.integer("indices.length", 1, data.rank - batch)
    sizes = data.shape[batch : batch + length]
    most_axes = min(MAX_RANK - data.rank + length, MAX_RANK - batch - 1)
    counts = _tuple_counts(node, most_axes, 64 if all(sizes) else 0)
    fix = functools.partial(_in_range, sizes=sizes, negative=_allows_negative(node))
    node.input(shape=[*data.shape[:batch], *counts, length], fix=fix)


def _reduction(node: NodeDraw, data: Tensor) -> str:
    since = {"none": 16, "add": 16, "mul": 16, "max": 18, "min": 18, "mean": 29}
    undefined = {"add", "mul", "mean"} if data.dtype == "bool" else set()
    if data.dtype in FLOATS and np.isnan(data.array).any():
        undefined = {"max", "min"}
    options = [name for name in since if since[name] <= node.version and name not in undefined]
    return node.attr("reduction", options, default="none")


def _updates(node: NodeDraw, data: Tensor, shape: Sequence[int], reduction: str) -> None:
    if data.dtype in FLOATS and reduction in ("max", "min"):
        node.input(shape=shape, fix=lambda updates: np.where(np.isnan(updates), 1, updates))
    elif data.dtype in FLOATS and reduction == "mul":
        node.input(shape=shape, fix=lambda x: np.where(np.isfinite(x) & (abs(x) > 4), x % 4, x))
    else:
        node.input(shape=shape)


@recipe("Scatter", rounding="exact")
@recipe("ScatterElements", rounding="sums")
def scatter_elements(node: NodeDraw) -> None:
    data = node.input(ranks=(1, MAX_RANK))
    reduction = _reduction(node, data)
    _updates(node, data, _element_indices(node, data, reduction == "none").shape, reduction)


@recipe("ScatterND", rounding="sums")
def scatter_nd(node: NodeDraw) -> None:
    data = node.input(ranks=(1, MAX_RANK))
    reduction = _reduction(node, data)
    # Version 29 is the first to say that an empty tuple addresses the whole tensor.
    lengths = [*range(1, data.rank + 1), *[0] * (node.version >= 29)]
    length = node.pick("indices.length", lengths, [4 if n else 1 for n in lengths])
    sizes = data.shape[:length]
    rows, distinct = math.prod(sizes), reduction == "none"
    counts = _tuple_counts(node, MAX_RANK - data.rank + length, rows if distinct else 16 * rows)
    negative = _allows_negative(node)

    def fix(indices: np.ndarray) -> np.ndarray:
        if not distinct or not indices.size:
            return _in_range(indices, sizes, negative)
        tuples = indices.reshape(-1, length)
        places = _distinct(np.ravel_multi_index(tuple((tuples % sizes).T), sizes), rows)
        return np.stack(np.unravel_index(places, sizes), 1) - (negative & (tuples < 0)) * sizes

    node.input(shape=[*counts, length], fix=fix)
    _updates(node, data, [*counts, *data.shape[length:]], reduction)


@recipe("TensorScatter", rounding="exact")
def tensor_scatter(node: NodeDraw) -> None:
    cache = node.input(ranks=(2, MAX_RANK))
    axis = -2
    if cache.rank == 2 or node.optional("axis"):  # At rank 2, the default is the batch axis.
        axis = node.pick("axis", [*range(1, cache.rank), *range(-1, -cache.rank, -1)])
        node.set("axis", axis)
    mode = node.attr("mode", ["linear", "circular"])
    size, shape = cache.shape[axis], list(cache.shape)
    shape[axis] = _count(node, "update.length", size)
    node.input(shape=shape)
    if node.pick("write_indices.given", (False, True), (1, 4)):
        last = size - shape[axis] if mode == "linear" else 2 * size + 1
        node.param("write_indices", node.integers("write_indices", shape[0], 0, last))


@recipe("Compress", rounding="exact")
def compress(node: NodeDraw) -> None:
    data = node.input(ranks=(1, MAX_RANK))
    size = data.array.size
    if node.pick("axis.given", (False, True), (1, 2)):
        node.set("axis", axis := node.axis("axis", data.rank, node.version >= 11))
        size = data.shape[axis]
    if size and node.flag("condition.shorter", 3):
        size -= node.integer("condition.missing", 1, min(size, 8))
    node.input(shape=[size])


@recipe("NonZero", rounding="exact")
def non_zero(node: NodeDraw) -> None:
    if node.flag("mostly zeros"):
        # Most value profiles hold no zero at all.
        node.input(fix=lambda x: np.where(x.astype(np.float64) % 2 < 1, np.zeros_like(x), x))
    else:
        node.input()


def _one_hot_facts(node: NodeView) -> Facts:
    depth = np.trunc(max(node.values("depth"), default=0))
    outside = (node.x >= depth) | (node.x < -depth)
    return {P.IS.of("an index", "out of range"): bool(outside.any())}


@recipe("OneHot", rounding="exact", facts=_one_hot_facts)
def one_hot(node: NodeDraw) -> None:
    depth = node.pick("depth", (3, 1, 2, 4, 5, 10, 0), (10, 4, 8, 6, 4, 4, 1))
    # The reference mishandles a fraction and refuses a depth of rank 1, which leaves those corners
    # to onnxruntime. So they come mostly with the few dtypes that it has kernels for.
    kinds = [k for k in _COMMON_ONE_HOT if {*k} <= {*node.dtypes("values")}]
    common = bool(kinds) and not node.flag("dtypes.any")
    index_type, depth_type, value_type = node.pick("dtypes", kinds) if common else [None] * 3
    one_in = 3 if common else 30
    wide = node.flag("indices.out of range")
    indices = node.input(
        dtype=index_type,
        ranks=(1, MAX_RANK - 1),
        low=-depth - 2 * wide if _allows_negative(node) else 0,
        high=max(depth - 1 + 3 * wide, 0),
        fix=None if node.flag("indices.fractional", one_in) else np.trunc,
    )
    _axis(node, indices.rank + 1)
    depth_type = depth_type or node.dtype("depth")
    given = depth + 0.75 * (depth_type in FLOATS and node.flag("depth.fractional", one_in))
    node.param("depth", [given] if node.flag("depth.vector", one_in) else given, depth_type)
    if node.flag("values.drawn"):
        node.input("values", dtype=value_type, shape=[2])
    else:
        node.param("values", [0, 1], value_type)
