"""Ops that combine the elements along some axes, into one result or a running one."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np
import paddle
from paddle import Tensor, _C_ops

from convfuzz.converter.errors import ModelError
from convfuzz.converter.registry import Node, lowers
from convfuzz.converter.sizes.arithmetic import Dim, at, equals, greatest, pick, product
from convfuzz.converter.tensor import tensor_ops
from convfuzz.converter.tensor.constants import like
from convfuzz.converter.tensor.dims import (
    Int,
    Ints,
    axis_flags,
    checked_axes,
    checked_axis,
    dims,
    without,
)
from convfuzz.converter.tensor.dtypes import cast, is_float, to_numpy, widened
from convfuzz.converter.tensor.reducing import (
    Flags,
    along,
    count_of,
    extreme_of,
    index_of_extreme,
    is_empty,
    mean_of,
    peak_of,
    product_of,
    replaced,
    root,
    square,
    sum_of,
)
from convfuzz.converter.tensor.symbols import scalar
from convfuzz.converter.tensor.training import wants_gradient

Reduction = Callable[[Tensor, Flags], Tensor]


def _reduces(op: str, newest: int) -> Callable[[Reduction], Reduction]:
    """Register a function of the data and a flag for each axis as the lowering of a Reduce op."""

    def register(reduction: Reduction) -> Reduction:
        # Not widened, since the maximum of no elements depends on the dtype.
        @lowers(op, versions=(1, newest), widen=False)
        def lowering(
            data: Tensor, axes: Ints | None = None, *, keepdims: int, noop_with_empty_axes: int = 0
        ) -> Tensor:
            if not axes:
                axes = [] if noop_with_empty_axes else list(range(data.ndim))
            flags = axis_flags(axes, data.ndim)
            result = reduction(data, flags)
            if not keepdims:
                result = tensor_ops.reshape(result, without(dims(data), flags, len(axes)))
            return cast(result, data.dtype)

        return reduction

    return register


def _real(x: Tensor) -> Tensor:
    return widened(x) if is_float(x) else cast(x, paddle.float64)


@_reduces("ReduceSum", 13)
def reduce_sum(data: Tensor, flags: Flags) -> Tensor:
    return sum_of(widened(data), flags)


@_reduces("ReduceProd", 18)
def reduce_prod(data: Tensor, flags: Flags) -> Tensor:
    return product_of(widened(data), flags)


@_reduces("ReduceMean", 18)
def reduce_mean(data: Tensor, flags: Flags) -> Tensor:
    if is_float(data):
        return mean_of(widened(data), flags)
    total = sum_of(cast(data, paddle.int64), flags)
    count = greatest(count_of(data, flags), 1)
    # Integers are divided toward zero, as by Div: a negative sum is raised before it is floored.
    negative = cast(_C_ops.less_than(total, scalar(0)), paddle.int64)
    raised = _C_ops.add(total, _C_ops.multiply(negative, scalar(count - 1)))
    return _C_ops.floor_divide(raised, scalar(count))


@_reduces("ReduceMax", 20)
def reduce_max(data: Tensor, flags: Flags) -> Tensor:
    return extreme_of(data, flags, largest=True)


@_reduces("ReduceMin", 20)
def reduce_min(data: Tensor, flags: Flags) -> Tensor:
    return extreme_of(data, flags, largest=False)


@_reduces("ReduceL1", 18)
def reduce_l1(data: Tensor, flags: Flags) -> Tensor:
    return sum_of(_C_ops.abs(widened(data)), flags)


@_reduces("ReduceL2", 18)
def reduce_l2(data: Tensor, flags: Flags) -> Tensor:
    return root(sum_of(square(_real(data)), flags))


@_reduces("ReduceSumSquare", 18)
def reduce_sum_square(data: Tensor, flags: Flags) -> Tensor:
    return sum_of(square(widened(data)), flags)


@_reduces("ReduceLogSum", 28)
def reduce_log_sum(data: Tensor, flags: Flags) -> Tensor:
    return _C_ops.log(sum_of(_real(data), flags))


@_reduces("ReduceLogSumExp", 28)
def reduce_log_sum_exp(data: Tensor, flags: Flags) -> Tensor:
    x = _real(data)
    peak = peak_of(x, flags)
    shift = tensor_ops.where(_C_ops.isfinite(peak), peak, like(x, 0))
    total = sum_of(_C_ops.exp(_C_ops.subtract(x, shift)), flags)
    # Paddle's exp(-inf) is not quite 0, so an infinite peak has to carry itself into the result.
    return _C_ops.add(_C_ops.log(total), peak)


@lowers("ArgMax", versions=(1, 13))
@lowers("ArgMin", versions=(1, 13))
def arg_extreme(
    data: Tensor, *, axis: int, keepdims: int, select_last_index: int = 0, node: Node
) -> Tensor:
    axis, shape = checked_axis(axis, data.ndim), dims(data)
    if equals(shape[axis], 0):
        raise ModelError(f"axis {axis} is empty, so there is no index to give")
    index = index_of_extreme(data, axis, node.op == "ArgMax", bool(select_last_index))
    return index if keepdims else tensor_ops.reshape(index, without(shape, along(data, axis), 1))


def _scanned(x: Tensor, axis: Dim, scan: Callable[[Tensor], Tensor]) -> Tensor:
    """Apply a scan of the middle one of three axes along any axis."""
    if x.ndim == 0:
        raise ModelError("a scalar has no axis to accumulate along")
    [axis] = checked_axes([axis], x.ndim)
    if is_empty(x):
        return x
    shape = dims(x)
    before = product(pick(axis > place, size, 1) for place, size in enumerate(shape))
    after = product(pick(axis < place, size, 1) for place, size in enumerate(shape))
    return tensor_ops.reshape(scan(tensor_ops.reshape(x, [before, at(shape, axis), after])), shape)


@lowers("CumSum", versions=(11, 14))
@lowers("CumProd", versions=(26, 26))
def cumulative(x: Tensor, axis: Int, *, exclusive: int, reverse: int, node: Node) -> Tensor:
    sums = node.op == "CumSum"

    def scan(rows: Tensor) -> Tensor:
        if exclusive:
            # Paddle's exclusive sum is wrong for one element, and when an export runs it in place.
            before, length, after = dims(rows)
            edge = tensor_ops.full([before, 1, after], 0 if sums else 1, x.dtype)
            padded = tensor_ops.concat([rows, edge] if reverse else [edge, rows], 1)
            rows = tensor_ops.narrow(padded, 1, 1 if reverse else 0, length)
        if sums:
            return _C_ops.cumsum(rows, 1, False, False, bool(reverse))
        if wants_gradient(rows):
            return _products_by_doubling(rows, bool(reverse))
        return _C_ops.cumprod(rows, 1, False, bool(reverse))

    return _scanned(x, axis, scan)


def _products_by_doubling(rows: Tensor, reverse: bool) -> Tensor:
    """The gradient of Paddle's cumprod takes time by the cube of the length."""
    length, step = rows.shape[1], 1
    while step < length:
        products = rows[:, step:] * rows[:, :-step]
        rows = paddle.concat(
            [products, rows[:, -step:]] if reverse else [rows[:, :step], products], 1
        )
        step *= 2
    return rows


@lowers("LogCumSumExp", versions=(29, 29))
def log_cum_sum_exp(x: Tensor, *, axis: int) -> Tensor:
    return _scanned(x, axis, _log_cum_sum_exp)


def _log_cum_sum_exp(x: Tensor) -> Tensor:
    def seen(mask: Tensor) -> Tensor:
        return cast(_C_ops.cumsum(cast(mask, paddle.int64), 1, False, False, False), paddle.bool)

    # Paddle's kernel is right only on finite numbers. The least of them adds nothing to a sum.
    finite = _C_ops.isfinite(x)
    safe = tensor_ops.where(finite, x, like(x, float(np.finfo(to_numpy(x.dtype)).min)))
    result = _C_ops.logcumsumexp(safe, 1, False, False, False)
    result = tensor_ops.where(seen(finite), result, like(x, -math.inf))
    result = replaced(result, seen(_C_ops.greater_equal(x, like(x, math.inf))), math.inf)
    return replaced(result, seen(_C_ops.isnan(x)), math.nan)
