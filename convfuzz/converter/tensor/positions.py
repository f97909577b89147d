"""Checks and index tables shared by the ops that pick or place elements."""

from __future__ import annotations

from collections.abc import Sequence

import paddle
from paddle import Tensor, _C_ops

from convfuzz.converter.sizes.arithmetic import Dim, Sym, greatest, product
from convfuzz.converter.tensor import tensor_ops
from convfuzz.converter.tensor.constants import stored
from convfuzz.converter.tensor.dims import dims
from convfuzz.converter.tensor.dtypes import cast
from convfuzz.converter.tensor.mode import traced_node, tracing
from convfuzz.converter.tensor.symbols import refuse_unless, require, scalar, vector


def require_within(values: Tensor, low: Dim, high: Dim, what: str) -> None:
    """Refuse integers outside the bounds, which are both included."""
    if 0 in values.shape:
        return
    if not tracing():
        ends = int(_C_ops.min(values, [], False)), int(_C_ops.max(values, [], False))
    elif (array := stored(values)) is not None:
        ends = int(array.min()), int(array.max())
    else:
        _refuse_outside(cast(values, paddle.int64), scalar(low), scalar(high), what)
        return
    for value in ends:
        require((low <= value) & (value <= high), f"{what} {value} is out of range [{low}, {high}]")


def _refuse_outside(values: Tensor, low: Tensor, high: Tensor, what: str) -> None:
    outside = _C_ops.logical_or(values < low, values > high)
    count = _C_ops.sum(outside, [], paddle.int64, False)
    refuse_unless(_C_ops.logical_not(count), traced_node(), f"some {what} is out of range")


def flat(x: Tensor) -> Tensor:
    return tensor_ops.reshape(x, [product(dims(x))])


def positions(indices: Tensor, size: Dim) -> Tensor:
    """Indices into an axis of this size, as int64 and counted from the front."""
    require_within(indices, -size, size - 1, "index")
    wrapped = _C_ops.remainder(cast(indices, paddle.int64), scalar(greatest(size, 1)))
    return tensor_ops.shaped(wrapped, dims(indices))


def tuple_positions(tuples: Tensor, sizes: Sequence[Dim]) -> Tensor:
    """As `positions`, for rows that have an index into each of these axes."""
    if tracing() and stored(tuples) is None and 0 not in tuples.shape:
        lowest, highest = vector([-n for n in sizes]), vector([n - 1 for n in sizes])
        _refuse_outside(cast(tuples, paddle.int64), lowest, highest, "index")
    else:
        for place, size in enumerate(sizes):
            require_within(tensor_ops.narrow(tuples, 1, place, 1), -size, size - 1, "index")
    return _C_ops.remainder(cast(tuples, paddle.int64), vector([greatest(n, 1) for n in sizes]))


def along(values: Tensor, axis: int, rank: int) -> Tensor:
    """A vector, shaped to lie along one axis when it is broadcast to this rank."""
    return tensor_ops.reshape(values, [*dims(values), *[1] * (rank - axis - 1)])


def progression(start: Dim, count: Dim, step: Dim = 1) -> Tensor:
    """`count` int64 values: start, start + step, and so on."""
    values = tensor_ops.arange(count)
    if isinstance(step, Sym) or step != 1:
        values = values * scalar(step)
    return values + scalar(start) if isinstance(start, Sym) or start else values


def diagonals(rows: Dim, columns: Dim) -> Tensor:
    """The number of the diagonal that each element of a matrix is on: column minus row."""
    numbers = tensor_ops.arange(columns) - along(tensor_ops.arange(rows), 0, 2)
    return tensor_ops.shaped(numbers, [rows, columns])
