"""Ops that put elements in order."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from convfuzz_strategies.drawing.node import NodeDraw
from convfuzz_strategies.drawing.operands import MAX_RANK
from convfuzz_strategies.ops.reductions import draw_axis, without_nan
from convfuzz_strategies.registry import FreeResult, recipe
from convfuzz_strategies.traits.view import NodeView


def _top_k_problem(node: NodeView, results: Sequence[np.ndarray]) -> str | None:
    """In any order, the indices must be those of the sorted result and the values theirs."""
    axis, k = node.get("axis"), node.values("K")[0]
    x: np.ndarray = node.x if node.x.dtype.kind in "iu" else node.x.astype(np.float64)
    shape = list(x.shape)
    shape[axis] = k
    if [list(result.shape) for result in results] != [shape, shape]:
        return f"the results do not both have shape {shape}"
    values, indices = results
    # ~x reverses the order of integers without overflow.
    keys = (~x if x.dtype.kind in "iu" else -x) if node.get("largest") else x
    top = np.argsort(keys, axis, kind="stable").take(range(k), axis)
    if not np.array_equal(np.sort(indices, axis), np.sort(top, axis)):
        return "the indices are not those of the top k, with ties going to the lower index"
    if not np.array_equal(values.astype(x.dtype), np.take_along_axis(x, indices, axis)):
        return "the values are not those at the indices"
    return None


@recipe(
    "TopK",
    rounding="exact",
    free=FreeResult(_top_k_problem, when=lambda node: node.get("sorted") == 0),
)
def top_k(node: NodeDraw) -> None:
    data = node.input(ranks=(1, MAX_RANK), fix=without_nan)
    axis = draw_axis(node, data, -1, negative=node.version >= 11, empty=False)
    k = node.integer("k", 1, data.shape[axis])
    if node.has("k"):
        node.set("k", k)
    else:
        node.param("K", [k])
    node.attr("largest", [1, 0])
    node.attr("sorted", [1, 0])


@recipe("Unique", rounding="exact")
def unique(node: NodeDraw) -> None:
    repeats = node.flag("repeats")
    data = node.input(fix=_with_repeats if repeats else without_nan)
    if data.rank and node.optional("axis"):
        node.set("axis", node.axis("axis", data.rank))
    node.attr("sorted", [1, 0])


def _with_repeats(array: np.ndarray) -> np.ndarray:
    """Along each axis of three or more, the last slice is the first again."""
    array = without_nan(array)
    for axis, size in enumerate(array.shape):
        if size >= 3:
            array = array.take([*range(size - 1), 0], axis)
    return array
