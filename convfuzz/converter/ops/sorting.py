"""Ops that put elements in order."""

from __future__ import annotations

import paddle
from paddle import Tensor, _C_ops

from convfuzz.converter.registry import lowers
from convfuzz.converter.sizes.arithmetic import product
from convfuzz.converter.tensor import tensor_ops
from convfuzz.converter.tensor.dims import Int, checked_axis, dims
from convfuzz.converter.tensor.dtypes import cast, is_float
from convfuzz.converter.tensor.mode import tracing
from convfuzz.converter.tensor.reducing import is_empty
from convfuzz.converter.tensor.symbols import require, vector


@lowers("TopK", versions=(1, 24))
def top_k(x: Tensor, k: Int, *, axis: int, largest: int = 1) -> tuple[Tensor, Tensor]:
    axis, shape = checked_axis(axis, x.ndim), dims(x)
    problem = f"k is {k}, but must lie between 0 and the size of axis {axis}"
    require((k >= 0) & (k <= shape[axis]), problem)
    if is_empty(x):
        shape[axis] = k
        return tensor_ops.full(shape, 0, x.dtype), tensor_ops.full(shape, 0, paddle.int64)
    # Among equal elements the lower index comes first, which Paddle's topk does not ensure.
    values, indices = _C_ops.argsort(x, axis, bool(largest), True)
    return tensor_ops.narrow(values, axis, 0, k), tensor_ops.narrow(indices, axis, 0, k)


@lowers("Unique", versions=(11, 28))
def unique(x: Tensor, *, sorted: int, axis: int | None = None) -> tuple[Tensor, ...]:
    if axis is None:
        x, axis = tensor_ops.reshape(x, [product(dims(x))]), 0
    axis = checked_axis(axis, x.ndim)
    if x.shape[axis] == 0:
        return x, *[tensor_ops.full([0], 0, paddle.int64)] * 3
    length = dims(x)[axis]
    inverse = _ranks(x) if x.ndim == 1 else _slice_ranks(x, axis)
    # A stable sort makes a run of each value, which starts with its first occurrence.
    runs, places = _C_ops.argsort(inverse, 0, False, True)
    starts = _C_ops.nonzero(_C_ops.not_equal(runs, _previous(runs, -1)))
    count = dims(starts)[0]
    starts = tensor_ops.reshape(starts, [count])
    ends = tensor_ops.narrow(tensor_ops.concat([starts, vector([length])], 0), 0, 1, count)
    first, counts = tensor_ops.take(places, starts, 0), _C_ops.subtract(ends, starts)
    if not sorted:
        order = _order(first)
        first, counts = tensor_ops.take(first, order, 0), tensor_ops.take(counts, order, 0)
        inverse = tensor_ops.take(_order(order), inverse, 0)
    shape = dims(x)
    shape[axis] = count
    # Paddle's gather loses the shape of a result that turns out to be empty.
    return tensor_ops.reshape(tensor_ops.take(x, first, axis), shape), first, inverse, counts


def _order(values: Tensor) -> Tensor:
    return _C_ops.argsort(values, 0, False, True)[1]


def _previous(values: Tensor, first: float) -> Tensor:
    padded = tensor_ops.concat([tensor_ops.full([1], first, values.dtype), values], 0)
    return tensor_ops.narrow(padded, 0, 0, dims(values)[0])


def _ranks(values: Tensor) -> Tensor:
    """For each element, how many distinct ones are less. As in NumPy, NaNs are one last value."""
    # Paddle's unique gives garbage for NaN, and in an export the wrong dtype for its inverse.
    ordered, order = _C_ops.argsort(values, 0, False, True)
    before = _previous(ordered, 0)
    rises = _C_ops.less_than(before, ordered)
    if is_float(values):
        rises = _C_ops.logical_or(rises, _C_ops.logical_xor(*map(_C_ops.isnan, (before, ordered))))
    rises = _C_ops.logical_and(rises, cast(tensor_ops.arange(dims(values)[0]), paddle.bool))
    ranks = _C_ops.cumsum(cast(rises, paddle.int64), 0, False, False, False)
    return tensor_ops.take(ranks, _order(order), 0)


def _slice_ranks(x: Tensor, axis: int) -> Tensor:
    """As `_ranks`, for the slices along an axis in lexicographic order."""
    shape = dims(x)
    length = shape.pop(axis)
    if is_empty(x):
        return tensor_ops.full([length], 0, paddle.int64)
    width = product(shape)
    flat = tensor_ops.reshape(tensor_ops.move_axis(x, axis, 0), [length * width])
    rows = tensor_ops.reshape(_ranks(flat), [length, width])
    # Paddle's unique cannot take an empty matrix: a column of zeros and a last row prevent one.
    rows = tensor_ops.concat([rows, tensor_ops.full([length, 1], 0, paddle.int64)], 1)
    rows = tensor_ops.concat([rows, tensor_ops.full([1, width + 1], 2**53, paddle.int64)], 0)
    distinct, _, inverse = paddle.unique(rows, return_index=True, return_inverse=True, axis=0)
    if tracing():
        # Paddle declares this result float32, and would fail on it when it folds constants.
        distinct.set_type(paddle.base.libpaddle.pir.create_shaped_type(rows.type(), [-1, -1]))
    return tensor_ops.narrow(inverse, 0, 0, length)
