"""Ops that put elements in order."""

from __future__ import annotations

import paddle
from paddle import Tensor, _C_ops

from convfuzz.converter import moves
from convfuzz.converter.dims import Int, Sym, checked_axis, dims, product, scalar
from convfuzz.converter.dtypes import is_float
from convfuzz.converter.errors import ModelError
from convfuzz.converter.ops.reducing import is_empty, replaced
from convfuzz.converter.registry import lowers


@lowers("TopK", versions=(1, 24))
def top_k(x: Tensor, k: Int, *, axis: int, largest: int = 1) -> tuple[Tensor, Tensor]:
    axis, shape = checked_axis(axis, x.ndim), dims(x)
    if not isinstance(k, Sym) and (k < 0 or 0 <= x.shape[axis] < k):
        raise ModelError(f"k is {k}, but must lie between 0 and the size of axis {axis}")
    if is_empty(x):
        shape[axis] = k
        return moves.full(shape, 0, x.dtype), moves.full(shape, 0, paddle.int64)
    # Among equal elements the lower index comes first, which Paddle's topk does not ensure.
    values, indices = _C_ops.argsort(x, axis, bool(largest), True)
    return moves.narrow(values, axis, 0, k), moves.narrow(indices, axis, 0, k)


@lowers("Unique", versions=(11, 28))
def unique(x: Tensor, *, sorted: int, axis: int | None = None) -> tuple[Tensor, ...]:
    if axis is None:
        x, axis = moves.reshape(x, [product(dims(x))]), 0
    axis = checked_axis(axis, x.ndim)
    if x.shape[axis] == 0:
        return x, *[moves.full([0], 0, paddle.int64)] * 3
    inverse, counts = _groups(_keys(x, axis))
    # Paddle's own indices come from an unstable sort, so they need not be first occurrences.
    starts = _C_ops.subtract(_C_ops.cumsum(counts, 0, False, False, False), counts)
    first = moves.take(_order(inverse), starts, 0)
    if not sorted:
        order = _order(first)
        first, counts = moves.take(first, order, 0), moves.take(counts, order, 0)
        inverse = moves.take(_order(order), inverse, 0)
    return moves.take(x, first, axis), first, inverse, counts


def _order(values: Tensor) -> Tensor:
    return _C_ops.argsort(values, 0, False, True)[1]


def _groups(keys: Tensor) -> tuple[Tensor, Tensor]:
    """The rank of each element or row among the distinct ones, and the count of each of those."""
    axis = 0 if keys.ndim > 1 else None
    _, inverse, counts = paddle.unique(keys, return_inverse=True, return_counts=True, axis=axis)
    return moves.shaped(inverse, dims(keys)[:1]), counts


def _keys(x: Tensor, axis: int) -> Tensor:
    """An integer or a row of them for each slice, which compare as the slices do."""
    shape = dims(x)
    if is_empty(x):
        return moves.full([shape[axis]], 0, paddle.int64)
    keys = moves.reshape(moves.move_axis(x, axis, 0), [product(shape)])
    if is_float(x):
        # Paddle's unique gives garbage for NaN. As in NumPy, all NaNs are one value, the last.
        missing = _C_ops.isnan(keys)
        ranks, _ = _groups(replaced(keys, missing, 0))
        keys = moves.where(missing, scalar(product(shape)), ranks)
    if x.ndim == 1:
        return keys
    length = shape.pop(axis)
    # A column of zeros changes no order, and keeps rows from being empty at run time.
    rows = moves.reshape(keys, [length, product(shape)])
    return moves.concat([rows, moves.full([length, 1], 0, rows.dtype)], 1)
