"""Checks and index tables shared by the ops that pick or place elements."""

from __future__ import annotations

from paddle import Tensor, _C_ops

from convfuzz.converter import moves
from convfuzz.converter.constants import tracing
from convfuzz.converter.dims import Dim, Sym, dims, product, scalar
from convfuzz.converter.errors import ModelError


def require(condition: Dim, problem: str) -> None:
    """Refuse the node if the condition is already known to be false."""
    if not isinstance(condition, Sym) and not condition:
        raise ModelError(problem)


def require_within(values: Tensor, low: Dim, high: Dim, what: str) -> None:
    """Eagerly, refuse integers outside the bounds, which are both included."""
    if tracing() or 0 in values.shape:
        return
    for value in (int(_C_ops.min(values, [], False)), int(_C_ops.max(values, [], False))):
        if not low <= value <= high:
            raise ModelError(f"{what} {value} is out of range [{low}, {high}]")


def flat(x: Tensor) -> Tensor:
    return moves.reshape(x, [product(dims(x))])


def positions(indices: Tensor, size: Dim) -> Tensor:
    """Indices into an axis of this size, as int64 and counted from the front."""
    require_within(indices, -size, size - 1, "index")
    # Paddle's gather counts a negative index from the back and refuses one that is out of range,
    # so this look-up guards an export too, where a bad index would land in a neighbouring row.
    return moves.reshape(moves.take(moves.arange(size), flat(indices), 0), dims(indices))


def along(values: Tensor, axis: int, rank: int) -> Tensor:
    """A vector, shaped to lie along one axis when it is broadcast to this rank."""
    return moves.reshape(values, [*dims(values), *[1] * (rank - axis - 1)])


def progression(start: Dim, count: Dim, step: Dim = 1) -> Tensor:
    """`count` int64 values: start, start + step, and so on."""
    values = moves.arange(count)
    if isinstance(step, Sym) or step != 1:
        values = values * scalar(step)
    return values + scalar(start) if isinstance(start, Sym) or start else values


def diagonals(rows: Dim, columns: Dim) -> Tensor:
    """The number of the diagonal that each element of a matrix is on: column minus row."""
    numbers = moves.arange(columns) - along(moves.arange(rows), 0, 2)
    return moves.shaped(numbers, [rows, columns])
