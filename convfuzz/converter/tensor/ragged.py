"""Sequences and optionals in an export, and how any value crosses a branch or a loop.

A sequence is a list and an empty optional is None for as long as that much is known, which
eagerly is always. Past that they are `Ragged` and `Maybe`, which are made of plain tensors.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import paddle
from paddle import Tensor, _C_ops

from convfuzz.converter.errors import ModelError, UnsupportedError
from convfuzz.converter.sizes.arithmetic import Dim, product
from convfuzz.converter.tensor import tensor_ops
from convfuzz.converter.tensor.constants import constant
from convfuzz.converter.tensor.dims import dims, ints_of, run_time_shape
from convfuzz.converter.tensor.dtypes import WIDER, DType, cast, to_numpy, widened
from convfuzz.converter.tensor.mode import exporting
from convfuzz.converter.tensor.ranks import ADVICE
from convfuzz.converter.tensor.symbols import symbol, vector


@dataclass(frozen=True)
class TensorType:
    dtype: DType
    shape: tuple[int, ...]
    """With -1 for a size that varies."""

    @property
    def may_be_empty(self) -> bool:
        return min(self.shape, default=1) < 1


@dataclass(frozen=True)
class RaggedType:
    element: TensorType

    @property
    def parts(self) -> tuple[TensorType, TensorType]:
        """The kinds of the values and of the table."""
        dtype, rank = self.element.dtype, len(self.element.shape)
        return TensorType(WIDER.get(dtype, dtype), (-1,)), TensorType(paddle.int64, (-1, rank + 1))


@dataclass(frozen=True)
class MaybeType:
    content: ValueType


ValueType: TypeAlias = "TensorType | RaggedType | MaybeType | tuple[TensorType, ...] | None"
"""What an export knows of a value. That of a list is a tuple, and that of None is None."""


@dataclass(frozen=True, eq=False)
class Maybe:
    """An optional that only the running model knows to be empty or not."""

    present: Tensor
    content: Any


@dataclass(frozen=True, eq=False)
class Ragged:
    """A sequence whose length or order only the running model knows. Its tensors share a rank."""

    values: Tensor
    """The elements of all tensors, one after another, in a widened dtype."""
    table: Tensor
    """A row for each tensor: its number of elements, then its shape."""
    element: TensorType

    @classmethod
    def of(cls, sequence: Ragged | Sequence[Tensor], element: TensorType | None = None) -> Ragged:
        """An empty list needs `element`."""
        if isinstance(sequence, Ragged):
            return sequence
        element = element or _common(map(_tensor_kind, sequence))
        if not sequence:
            values = tensor_ops.full([0], 0, WIDER.get(element.dtype, element.dtype))
            return cls(
                values, tensor_ops.full([0, len(element.shape) + 1], 0, paddle.int64), element
            )
        rows = [[product(shape), *shape] for shape in map(dims, sequence)]
        parts = [
            tensor_ops.reshape(widened(x), row[:1]) for x, row in zip(sequence, rows, strict=True)
        ]
        table = tensor_ops.reshape(
            vector([n for row in rows for n in row]), [len(rows), len(rows[0])]
        )
        return cls(tensor_ops.concat(parts, 0), table, element)

    @property
    def length(self) -> Dim:
        return dims(self.table)[0]

    def column(self, index: int) -> Tensor:
        return tensor_ops.reshape(tensor_ops.narrow(self.table, 1, index, 1), [self.length])

    def shape_at(self, position: Dim) -> list[Dim]:
        row = ints_of(tensor_ops.take(self.table, vector([position]), 0))
        return refined(self.element.shape, row[1:])

    def at(self, position: Dim) -> Tensor:
        shape = self.shape_at(position)
        values = tensor_ops.narrow(self.values, 0, self._offset(position), product(shape))
        return cast(tensor_ops.reshape(values, shape), self.element.dtype)

    def spliced(self, start: Dim, stop: Dim, tensors: Sequence[Tensor]) -> Ragged:
        """With `tensors` in place of those from `start` up to `stop`."""
        element = _common([self.element, *map(_tensor_kind, tensors)])
        new = Ragged.of(tensors, element)
        values = _spliced(self.values, self._offset(start), self._offset(stop), new.values)
        return Ragged(values, _spliced(self.table, start, stop, new.table), element)

    def _offset(self, position: Dim) -> Dim:
        counts = tensor_ops.concat(
            [constant([0]), tensor_ops.narrow(self.column(0), 0, 0, position)], 0
        )
        return symbol(_C_ops.sum(counts, [0], paddle.int64, False))


def _spliced(x: Tensor, start: Dim, stop: Dim, new: Tensor) -> Tensor:
    head, tail = tensor_ops.narrow(x, 0, 0, start), tensor_ops.narrow(x, 0, stop, dims(x)[0] - stop)
    return tensor_ops.concat([head, new, tail], 0)


def _tensor_kind(x: Tensor) -> TensorType:
    return TensorType(x.dtype, tuple(x.shape))


def kind_of(value: Any) -> ValueType:
    if isinstance(value, Maybe):
        return MaybeType(kind_of(value.content))
    if isinstance(value, Ragged):
        return RaggedType(value.element)
    if isinstance(value, list):
        return tuple(map(_tensor_kind, value))
    return None if value is None else _tensor_kind(value)


def _either(a: TensorType, b: TensorType) -> TensorType:
    if a.dtype != b.dtype:
        raise ModelError(f"one value is both {to_numpy(a.dtype)} and {to_numpy(b.dtype)}")
    if len(a.shape) != len(b.shape):
        raise UnsupportedError(
            f"an export must know each tensor's rank, but one is {len(a.shape)} or {len(b.shape)}, "
            f"depending on the inputs; if their sizes decide it, {ADVICE}"
        )
    sizes = zip(a.shape, b.shape, strict=True)
    return TensorType(a.dtype, tuple(m if m == n else -1 for m, n in sizes))


def _common(kinds: Any) -> TensorType:
    return functools.reduce(_either, kinds)


def joined(a: ValueType, b: ValueType) -> ValueType:
    """The narrowest kind that holds the values of both."""
    if a == b:
        return a
    if a is None or b is None or isinstance(a, MaybeType) or isinstance(b, MaybeType):
        contents = [k.content if isinstance(k, MaybeType) else k for k in (a, b) if k is not None]
        return MaybeType(functools.reduce(joined, contents))
    if isinstance(a, TensorType) and isinstance(b, TensorType):
        return _either(a, b)
    if isinstance(a, TensorType) or isinstance(b, TensorType):
        raise ModelError("one value is both a tensor and a sequence")
    if isinstance(a, tuple) and isinstance(b, tuple) and len(a) == len(b):
        return tuple(map(_either, a, b))
    elements = [(k.element,) if isinstance(k, RaggedType) else k for k in (a, b)]
    return RaggedType(_common([*elements[0], *elements[1]]))


def placeholder(kind: ValueType) -> Any:
    """Some value of this kind, for a place that is never read."""
    if isinstance(kind, TensorType):
        shape = [max(size, 0) for size in kind.shape]
        return cast(tensor_ops.full(shape, 0, WIDER.get(kind.dtype, kind.dtype)), kind.dtype)
    if isinstance(kind, tuple):
        return [placeholder(item) for item in kind]
    return [] if isinstance(kind, RaggedType) else None


def flattened(value: Any, kind: ValueType) -> list[Tensor]:
    """The value as tensors whose number and types depend on `kind` alone.

    They are copies, without which Paddle mixes up loop variables that swap.
    """
    if isinstance(kind, TensorType):
        return _never_empty(value) if kind.may_be_empty else [_C_ops.assign(value)]
    if isinstance(kind, tuple):
        return [x for item, inner in zip(value, kind, strict=True) for x in flattened(item, inner)]
    if isinstance(kind, RaggedType):
        ragged = Ragged.of(value, kind.element)
        return flattened([ragged.values, ragged.table], kind.parts)
    if kind is None:
        return []
    if not isinstance(value, Maybe):
        content = placeholder(kind.content) if value is None else value
        value = Maybe(constant(value is not None, paddle.bool), content)
    return [_C_ops.assign(value.present), *flattened(value.content, kind.content)]


def _never_empty(x: Tensor) -> list[Tensor]:
    """The elements with one to spare, and the shape.

    Paddle's `if` and `while` do not pass an empty tensor on: its place keeps the value before.
    """
    wide = widened(x)
    flat = tensor_ops.reshape(wide, [symbol(_C_ops.numel(wide))])
    spare = _C_ops.concat([flat, constant([0], wide.dtype)], 0)
    return [tensor_ops.shaped(spare, [-1]), _C_ops.assign(run_time_shape(wide))]


def refined(shape: Sequence[int], sizes: Sequence[Dim]) -> list[Dim]:
    """The sizes of a static shape, with `sizes` standing in for each -1."""
    return [size if n == -1 else n for n, size in zip(shape, sizes, strict=True)]


def restored(tensors: Iterator[Tensor], kind: ValueType) -> Any:
    """The inverse of `flattened`. Takes as many tensors as it needs."""
    if isinstance(kind, TensorType):
        if not kind.may_be_empty:
            return next(tensors)
        flat, sizes = next(tensors), next(tensors)
        if exporting():
            return cast(tensor_ops.shaped(tensor_ops.resized(flat, sizes), kind.shape), kind.dtype)
        shape = refined(kind.shape, ints_of(sizes))
        return cast(
            tensor_ops.reshape(tensor_ops.narrow(flat, 0, 0, product(shape)), shape), kind.dtype
        )
    if isinstance(kind, tuple):
        return [restored(tensors, item) for item in kind]
    if isinstance(kind, RaggedType):
        values, table = restored(tensors, kind.parts)
        return Ragged(values, table, kind.element)
    return None if kind is None else Maybe(next(tensors), restored(tensors, kind.content))
