"""Integers that may be known only when an exported model runs: sizes, axes, pads and so on.

A `Dim` is a Python int when its value is known, which eagerly is always, and otherwise a `Sym`.
Both have the same arithmetic, so one lowering serves constants and run-time operands alike.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Annotated, TypeAlias

import paddle
from paddle import Tensor, _C_ops

from convfuzz.converter.constants import constant, known, tracing
from convfuzz.converter.dtypes import DType, cast, widened
from convfuzz.converter.errors import ModelError, UnsupportedError


class Sym:
    """An int64 scalar in a static program. Comparisons give a Sym that is 0 or 1."""

    __slots__ = ("tensor",)

    def __init__(self, tensor: Tensor) -> None:
        self.tensor = cast(tensor, paddle.int64)

    def __add__(self, other: Dim) -> Dim:
        return self if equals(other, 0) else _apply(_C_ops.add, self, other)

    def __mul__(self, other: Dim) -> Dim:
        if equals(other, 0):
            return 0
        return self if equals(other, 1) else _apply(_C_ops.multiply, self, other)

    def __sub__(self, other: Dim) -> Dim:
        return self if equals(other, 0) else _apply(_C_ops.subtract, self, other)

    def __rsub__(self, other: Dim) -> Dim:
        return _apply(_C_ops.subtract, other, self)

    def __floordiv__(self, other: Dim) -> Dim:
        return self if equals(other, 1) else _apply(_C_ops.floor_divide, self, other)

    def __rfloordiv__(self, other: Dim) -> Dim:
        return _apply(_C_ops.floor_divide, other, self)

    def __mod__(self, other: Dim) -> Dim:
        return _apply(_C_ops.remainder, self, other)

    def __rmod__(self, other: Dim) -> Dim:
        return _apply(_C_ops.remainder, other, self)

    def __neg__(self) -> Dim:
        return 0 - self

    def __or__(self, other: Dim) -> Dim:
        return greatest(self, other)

    def __lt__(self, other: Dim) -> Dim:
        return _apply(_C_ops.less_than, self, other)

    def __le__(self, other: Dim) -> Dim:
        return _apply(_C_ops.less_equal, self, other)

    def __gt__(self, other: Dim) -> Dim:
        return _apply(_C_ops.greater_than, self, other)

    def __ge__(self, other: Dim) -> Dim:
        return _apply(_C_ops.greater_equal, self, other)

    def __eq__(self, other: Dim) -> Dim:  # type: ignore[override]
        return _apply(_C_ops.equal, self, other)

    def __ne__(self, other: Dim) -> Dim:  # type: ignore[override]
        return _apply(_C_ops.not_equal, self, other)

    def __bool__(self) -> bool:
        raise TypeError("a lowering branched on a run-time integer; it should use dims.pick")

    __radd__ = __add__
    __rmul__ = __and__ = __rand__ = __mul__
    __ror__ = __or__


Dim: TypeAlias = int | Sym

Ints: TypeAlias = Annotated[list[Dim], "ints"]
"""Marks a lowering's argument that wants an integer attribute or input as a flat list."""

Int: TypeAlias = Annotated[Dim, "int"]
"""Marks a lowering's argument that wants an integer attribute or input as one number."""


def _apply(op: Callable[[Tensor, Tensor], Tensor], a: Dim, b: Dim) -> Sym:
    return Sym(op(scalar(a), scalar(b)))


def equals(dim: Dim, value: int) -> bool:
    """Whether `dim` is known, now, to be `value`."""
    return not isinstance(dim, Sym) and dim == value


def fixed(values: Iterable[Dim]) -> list[int] | None:
    """The values as Python ints if all are known now, else None."""
    values = list(values)
    ints = [int(value) for value in values if not isinstance(value, Sym)]
    return ints if len(ints) == len(values) else None


def static(dim: Dim, what: str) -> int:
    """`dim` as a Python int, for what no static program can vary, such as a rank."""
    if isinstance(dim, Sym):
        raise UnsupportedError(f"an export must know {what}; give it a fixed size in the model")
    return dim


def scalar(dim: Dim, dtype: DType = paddle.int64) -> Tensor:
    return cast(dim.tensor, dtype) if isinstance(dim, Sym) else constant(dim, dtype)


def vector(values: Sequence[Dim]) -> Tensor:
    if (ints := fixed(values)) is not None:
        return constant(ints)
    return _C_ops.stack([scalar(value) for value in values], 0)


def int_array(values: Sequence[Dim]) -> list[int] | Tensor:
    """The values in the form that Paddle takes for shapes, starts and repeats."""
    ints = fixed(values)
    return vector(values) if ints is None else ints


def dims(x: Tensor) -> list[Dim]:
    """The shape of `x`. Use it, not `x.shape`, which in an export has -1 for a dynamic size."""
    shape = list(x.shape)
    if -1 not in shape:
        return shape
    sizes = _C_ops.shape64(widened(x) if x.dtype == paddle.int16 else x)
    return [_element(sizes, axis) if size == -1 else size for axis, size in enumerate(shape)]


def _element(values: Tensor, index: int) -> Sym:
    return Sym(_C_ops.slice(values, [0], [index], [index + 1], [1], [0]))


def ints_of(x: Tensor) -> list[Dim]:
    """The elements of a small tensor, flattened and cast to integers."""
    if -1 in x.shape:
        raise UnsupportedError("an export must know how many axes, sizes or pads an operand holds")
    count = functools.reduce(operator.mul, x.shape, 1)
    if count == 0:
        return []
    if (values := known(x)) is not None:
        return list(_flattened(values))
    flat = cast(x if x.ndim == 1 else _C_ops.reshape(x, [count]), paddle.int64)
    return [_element(flat, index) for index in range(count)]


def _flattened(values: list | float) -> Iterable[int]:
    if isinstance(values, list):
        return (item for value in values for item in _flattened(value))
    return (int(values),)


def int_of(x: Tensor) -> Dim:
    """The value of a tensor of one element."""
    if tracing() and -1 in x.shape:
        return Sym(_C_ops.reshape(x, []))
    return only(ints_of(x))


def only(values: Sequence[Dim]) -> Dim:
    if len(values) != 1:
        raise ModelError(f"expected one value, but got {len(values)}")
    return values[0]


def pick(condition: Dim, then: Dim, otherwise: Dim) -> Dim:
    """`then if condition else otherwise`, for a condition that may be a Sym."""
    if not isinstance(condition, Sym):
        return then if condition else otherwise
    if then is otherwise or (not isinstance(otherwise, Sym) and equals(then, otherwise)):
        return then
    return Sym(_C_ops.where(cast(condition.tensor, paddle.bool), scalar(then), scalar(otherwise)))


def least(a: Dim, b: Dim) -> Dim:
    if isinstance(a, Sym) or isinstance(b, Sym):
        return _apply(_C_ops.minimum, a, b)
    return min(a, b)


def greatest(a: Dim, b: Dim) -> Dim:
    if isinstance(a, Sym) or isinstance(b, Sym):
        return _apply(_C_ops.maximum, a, b)
    return max(a, b)


def clamp(value: Dim, low: Dim, high: Dim) -> Dim:
    return least(greatest(value, low), high)


def ceil_div(a: Dim, b: Dim) -> Dim:
    return -(-a // b)


def product(values: Iterable[Dim]) -> Dim:
    return functools.reduce(operator.mul, values, 1)


def total(values: Iterable[Dim]) -> Dim:
    return functools.reduce(operator.add, values, 0)


def at(values: Sequence[Dim], index: Dim) -> Dim:
    """`values[index]`, for an index that is not negative."""
    if not isinstance(index, Sym):
        return values[index]
    return total((index == position) * value for position, value in enumerate(values))


def broadcast(*shapes: Sequence[Dim]) -> list[Dim]:
    """The shape that tensors of these shapes broadcast to."""
    rank = max(map(len, shapes))
    result: list[Dim] = [1] * rank
    for shape in shapes:
        for axis, size in enumerate(shape, rank - len(shape)):
            result[axis] = _broadcast_size(result[axis], size)
    return result


def _broadcast_size(a: Dim, b: Dim) -> Dim:
    if equals(a, 1) or a is b:
        return b
    if equals(b, 1):
        return a
    if isinstance(a, Sym):
        return pick(a == 1, b, a) if isinstance(b, Sym) else b
    if not isinstance(b, Sym) and a != b:
        raise ModelError(f"sizes {a} and {b} do not broadcast")
    return a


def is_empty(*shapes: Sequence[Dim]) -> bool:
    """Whether one of the shapes is known, now, to hold no element."""
    return any(equals(size, 0) for shape in shapes for size in shape)


def require_shape(name: str, x: Tensor | None, shape: Sequence[Dim | None]) -> None:
    """Refuse an operand that is known not to have this shape, in which None is any size."""
    sizes = [-1 if size is None or isinstance(size, Sym) else size for size in shape]
    if x is None or (
        x.ndim == len(sizes)
        and all(a == b or -1 in (a, b) for a, b in zip(x.shape, sizes, strict=True))
    ):
        return
    wanted = ", ".join("?" if size == -1 else str(size) for size in sizes)
    raise ModelError(f"{name} must have shape [{wanted}], but has {list(x.shape)}")


def checked_axis(axis: int, rank: int) -> int:
    """The axis counted from the front."""
    if not -rank <= axis < rank:
        raise ModelError(f"axis {axis} is out of range for rank {rank}")
    return axis % rank


def checked_axes(axes: Sequence[Dim], rank: int) -> list[Dim]:
    """The axes counted from the front, in the order given. None may repeat."""
    result = [a % rank if isinstance(a, Sym) else checked_axis(a, rank) for a in axes]
    ints = [axis for axis in result if not isinstance(axis, Sym)]
    if len(set(ints)) < len(ints):
        raise ModelError(f"axes {ints} name one axis twice")
    return result


def axis_flags(axes: Sequence[Dim], rank: int) -> list[Dim]:
    """For each axis of a tensor of this rank, 1 if it is among `axes` and 0 if not."""
    axes = checked_axes(axes, rank)
    return [total(axis == position for axis in axes) for position in range(rank)]


def without(shape: Sequence[Dim], flags: Sequence[Dim], count: int) -> list[Dim]:
    """`shape` without the `count` sizes whose flag is set."""
    if (ints := fixed(flags)) is not None:
        return [size for size, flag in zip(shape, ints, strict=True) if not flag]
    result: list[Dim] = [0] * (len(shape) - count)
    kept: Dim = 0
    for size, flag in zip(shape, flags, strict=True):
        stays = 1 - flag
        result = [old + (kept == place) * stays * size for place, old in enumerate(result)]
        kept += stays
    return result
