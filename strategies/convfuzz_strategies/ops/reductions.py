"""Ops that combine the elements along some axes, into one result or a running one."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence

import numpy as np

from convfuzz_strategies.drawing.node import NodeDraw
from convfuzz_strategies.drawing.operands import MAX_RANK
from convfuzz_strategies.drawing.schemas import FLOATS
from convfuzz_strategies.drawing.values import limits
from convfuzz_strategies.registry import recipe
from convfuzz_strategies.traits.view import Tensor


def without_nan(array: np.ndarray) -> np.ndarray:
    array[array != array] = 0
    return array


def _within_range(array: np.ndarray, combine: Callable[[int, int], int], start: int) -> np.ndarray:
    """Integers whose magnitudes, all combined, fit their dtype: those that do not fit shrink."""
    room, total = limits(array.dtype.name)[1], start
    values = array.ravel().tolist()
    for index, value in enumerate(values):
        sign = (value > 0) - (value < 0)
        values[index] = next(v for v in (value, sign, 0) if combine(total, abs(v)) <= room)
        total = max(total, combine(total, abs(values[index])))
    return np.array(values, array.dtype)


def _summable(array: np.ndarray) -> np.ndarray:
    return array if array.dtype.name in FLOATS else _within_range(array, operator.add, 0)


def _squarable(array: np.ndarray) -> np.ndarray:
    if array.dtype.name in FLOATS:
        return array
    return _within_range(array, lambda total, value: total + value * value, 0)


def _multipliable(array: np.ndarray) -> np.ndarray:
    if array.dtype.name not in FLOATS:
        return _within_range(array, operator.mul, 1)
    values = array.astype(np.float64)
    logs = np.nan_to_num(np.log(np.abs(values)), posinf=0, neginf=0)
    worst = max(logs[logs > 0].sum(), -logs[logs < 0].sum())
    room = 0.85 * math.log(limits(array.dtype.name)[1])
    if worst <= room:
        return array
    return np.copysign(np.abs(values) ** (0.8 * room / worst), values)


def _positive(array: np.ndarray) -> np.ndarray:
    if array.dtype.name in FLOATS:
        return np.abs(array)
    return _summable(np.clip(np.abs(array), 1, limits(array.dtype.name)[1] // (array.size + 1)))


def _reduction(node: NodeDraw, data: Tensor, over_nothing: bool = True) -> None:
    """Draw the axes and attributes. Without `over_nothing`, no empty axis is reduced."""
    allowed = [axis for axis, size in enumerate(data.shape) if size or over_nothing]
    node.attr("keepdims", [1, 0])
    noop = node.attr("noop_with_empty_axes", [0, 1], default=0)
    ways = {"omitted": 3, "given": 9, "empty": 2}
    if not node.has("noop_with_empty_axes"):
        del ways["empty"]
    if not noop and len(allowed) < data.rank:
        ways = {"given": 1}
    if not allowed:
        ways.pop("given")
    if not ways:
        node.reject("every axis is empty")
    way = node.pick("axes.given", list(ways), list(ways.values()))
    if way == "empty":
        node.param("axes", [])
    elif way == "given":
        node.param("axes", some_axes(node, data.rank, allowed, node.version >= 11))


def some_axes(node: NodeDraw, rank: int, allowed: Sequence[int], negative: bool) -> list[int]:
    """One or more of the allowed axes, in any order."""
    counts = range(1, len(allowed) + 1)
    count = node.pick("axes.count", counts, [max(9 // n, 1) for n in counts])
    chosen = node.axes("axes", len(allowed), count, negative)
    return [allowed[i] - (rank if i < 0 else 0) for i in chosen]


@recipe("ReduceSum", "ReduceL1", rounding="sums")
def reduce_sum(node: NodeDraw) -> None:
    _reduction(node, node.input(fix=_summable))


@recipe("ReduceSumSquare", "ReduceL2", rounding="sums")
def reduce_squares(node: NodeDraw) -> None:
    _reduction(node, node.input(fix=_squarable))


@recipe("ReduceProd", rounding="sums")
def reduce_prod(node: NodeDraw) -> None:
    _reduction(node, node.input(fix=_multipliable))


@recipe("ReduceMean", rounding="sums")
def reduce_mean(node: NodeDraw) -> None:
    _reduction(node, node.input(fix=_summable), over_nothing=False)


@recipe("ReduceMax", "ReduceMin", rounding="exact")
def reduce_extreme(node: NodeDraw) -> None:
    _reduction(node, node.input(fix=without_nan))


@recipe("ReduceLogSum", rounding="sums")
def reduce_log_sum(node: NodeDraw) -> None:
    data = node.input(dtype=FLOATS) if node.flag("signed", one_in=4) else node.input(fix=_positive)
    _reduction(node, data, over_nothing=data.dtype in FLOATS)


@recipe("ReduceLogSumExp", rounding="sums")
def reduce_log_sum_exp(node: NodeDraw) -> None:
    _reduction(node, node.input(dtype=FLOATS))


@recipe("ArgMax", "ArgMin", rounding="exact")
def arg_extreme(node: NodeDraw) -> None:
    data = node.input(ranks=(1, MAX_RANK), min_size=int(node.version == 11), fix=without_nan)
    draw_axis(node, data, 0, negative=node.version >= 11, empty=False)
    node.attr("keepdims", [1, 0])
    node.attr("select_last_index", [0, 1])


def draw_axis(
    node: NodeDraw, data: Tensor, default: int, negative: bool = True, empty: bool = True
) -> int:
    """Omit the attribute `axis` if its default fits, or set it. Returns the axis in effect."""
    axes = [*range(data.rank), *range(-1, -data.rank - 1, -1)]
    axes = [axis for axis in axes if empty or data.shape[axis]]
    if not axes:
        node.reject("every axis is empty")
    if default in axes and not node.pick("axis.given", (False, True), (1, 3)):
        return default
    axis = node.pick("axis", [axis for axis in axes if negative or axis >= 0 or axis == default])
    node.set("axis", axis)
    return axis


def _cumulative(node: NodeDraw, fix: Callable[[np.ndarray], np.ndarray]) -> None:
    data = node.input(ranks=(1, MAX_RANK), fix=fix)
    node.param("axis", node.axis("axis", data.rank))
    node.attr("exclusive", [0, 1])
    node.attr("reverse", [0, 1])


@recipe("CumSum", rounding="sums")
def cum_sum(node: NodeDraw) -> None:
    _cumulative(node, _summable)


@recipe("CumProd", rounding="sums")
def cum_prod(node: NodeDraw) -> None:
    _cumulative(node, _multipliable)


@recipe("LogCumSumExp", rounding="sums")
def log_cum_sum_exp(node: NodeDraw) -> None:
    draw_axis(node, node.input(ranks=(1, MAX_RANK)), 0)
