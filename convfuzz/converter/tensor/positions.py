"""Checks and index tables shared by the ops that pick or place elements."""

from __future__ import annotations

import paddle
from paddle import Tensor, _C_ops

from convfuzz.converter.sizes.arithmetic import Dim, Sym, greatest, product
from convfuzz.converter.tensor import tensor_ops
from convfuzz.converter.tensor.constants import stored
from convfuzz.converter.tensor.dims import dims
from convfuzz.converter.tensor.dtypes import cast
from convfuzz.converter.tensor.mode import traced_node, tracing
from convfuzz.converter.tensor.symbols import refuse_unless, require, scalar


def require_within(values: Tensor, low: Dim, high: Dim, what: str) -> None:
    """Refuse integers outside the bounds, which are both included."""
    if 0 in values.shape:
        return
    if not tracing():
        ends = int(_C_ops.min(values, [], False)), int(_C_ops.max(values, [], False))
    elif (array := stored(values)) is not None:
        ends = int(array.min()), int(array.max())
    else:
        wide = cast(values, paddle.int64)
        outside = _C_ops.logical_or(wide < scalar(low), wide > scalar(high))
        count = _C_ops.sum(outside, [], paddle.int64, False)
        refuse_unless(_C_ops.logical_not(count), traced_node(), f"some {what} is out of range")
        return
    for value in ends:
        require((low <= value) & (value <= high), f"{what} {value} is out of range [{low}, {high}]")


def flat(x: Tensor) -> Tensor:
    return tensor_ops.reshape(x, [product(dims(x))])


def positions(indices: Tensor, size: Dim) -> Tensor:
    """Indices into an axis of this size, as int64 and counted from the front."""
    require_within(indices, -size, size - 1, "index")
    wrapped = _C_ops.remainder(cast(indices, paddle.int64), scalar(greatest(size, 1)))
    return tensor_ops.shaped(wrapped, dims(indices))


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
