"""Ops that make a constant, read a shape, or give the same elements another shape."""

from __future__ import annotations

from typing import Any

import numpy as np
import paddle
from paddle import Tensor

from convfuzz.converter.errors import ModelError, UnsupportedError
from convfuzz.converter.registry import lowers
from convfuzz.converter.sizes.arithmetic import (
    Dim,
    Sym,
    at,
    equals,
    exact_quotient,
    greatest,
    is_given,
    pick,
    product,
    total,
)
from convfuzz.converter.tensor import dtypes, ranks, tensor_ops
from convfuzz.converter.tensor.constants import constant, constant_array
from convfuzz.converter.tensor.dims import (
    Ints,
    axis_flags,
    broadcast,
    checked_axis,
    dims,
    require_broadcast,
    without,
)
from convfuzz.converter.tensor.ranks import EMPTY_INPUT
from convfuzz.converter.tensor.symbols import require, scalar, vector


@lowers("Constant", versions=(1, 25))
def constant_(
    *,
    value: np.ndarray | None = None,
    value_float: float | None = None,
    value_floats: list[float] | None = None,
    value_int: int | None = None,
    value_ints: list[int] | None = None,
) -> Tensor:
    if value is not None:
        return constant_array(value)
    if value_float is not None or value_floats is not None:
        return constant(value_floats if value_float is None else value_float, paddle.float32)
    if value_int is not None or value_ints is not None:
        return constant(value_ints if value_int is None else value_int)
    raise UnsupportedError("string constants are not supported")


@lowers("ConstantOfShape", versions=(9, 25))
def constant_of_shape(shape: Ints, *, value: np.ndarray | None = None) -> Tensor:
    _check_sizes(shape)
    fill = constant(0, paddle.float32) if value is None else constant_array(value.reshape(()))
    return dtypes.cast(tensor_ops.expand(dtypes.widened(fill), shape), fill.dtype)


def _check_sizes(shape: list[Dim]) -> None:
    require(product(size >= 0 for size in shape), "a size is negative")


@lowers("Identity", versions=(1, 25), widen=False)
def identity(data: Any = None) -> Any:  # None is an empty optional.
    return data


@lowers("Shape", versions=(1, 25), widen=False)
def shape_(data: Tensor, *, start: int = 0, end: int | None = None) -> Tensor:
    return vector(dims(data)[start:end])


@lowers("Size", versions=(1, 25), widen=False)
def size_(data: Tensor) -> Tensor:
    return scalar(product(dims(data)))


@lowers("Reshape", versions=(5, 25))
def reshape(data: Tensor, shape: Ints, *, allowzero: int = 0) -> Tensor:
    old = dims(data)
    if not allowzero:
        if any(equals(size, 0) for size in shape[len(old) :]):
            raise ModelError("a 0 in the shape has no dimension of the input to copy")
        shape[: len(old)] = map(_or_copied, shape, old)
    if sum(equals(size, -1) for size in shape) > 1:
        raise ModelError("the shape has more than one -1")
    count = product(old)
    # With exactly one -1 among the sizes, their product is minus that of the others.
    others = -product(shape)
    rest = exact_quotient(count, others) if any(equals(size, -1) for size in shape) else None
    if rest is None:
        rest = count // greatest(others, 1)
    if any(equals(size, -1) for size in shape):
        shape = [rest if equals(size, -1) else size for size in shape]
    else:
        shape = [pick(size == -1, rest, size) for size in shape]
    require(product(shape) == count, f"cannot reshape {old} to {shape}")
    return tensor_ops.reshape(data, shape)


def _or_copied(size: Dim, old: Dim) -> Dim:
    """A size of 0 stands for the old one.

    An exporter that takes a size from the inputs means a 0 as it is. To follow that accident
    would make every later size hang on it.
    """
    if isinstance(size, Sym) and exact_quotient(old, size) is not None:
        return size
    if isinstance(size, Sym) and is_given(size):
        require((size != 0) | (old == 0), EMPTY_INPUT)
        return size
    return pick(size == 0, old, size)


@lowers("Flatten", versions=(1, 25))
def flatten(data: Tensor, *, axis: int) -> Tensor:
    if axis != data.ndim:
        axis = checked_axis(axis, data.ndim)
    shape = dims(data)
    return tensor_ops.reshape(data, [product(shape[:axis]), product(shape[axis:])])


@lowers("Unsqueeze", versions=(1, 25))
def unsqueeze(data: Tensor, axes: Ints) -> Tensor:
    # ONNX counts the axes in the output.
    old = [*dims(data), 1]
    shape: list[Dim] = []
    used: Dim = 0
    for added in axis_flags(axes, data.ndim + len(axes)):
        shape.append(pick(added, 1, at(old, used)))
        used += 1 - added
    return tensor_ops.reshape(data, shape)


@lowers("Squeeze", versions=(1, 25))
def squeeze(data: Tensor, axes: Ints | None = None) -> Tensor:
    shape = dims(data)
    if axes is None:
        return tensor_ops.reshape(data, _without_ones(shape))
    flags = axis_flags(axes, data.ndim)
    for flag, size in zip(flags, shape, strict=True):
        if equals(flag, 1) and not isinstance(size, Sym) and size != 1:
            raise ModelError(f"cannot squeeze an axis of size {size}")
    return tensor_ops.reshape(data, without(shape, flags, len(axes)))


def _without_ones(shape: list[Dim]) -> list[Dim]:
    shape = [size for size in shape if not equals(size, 1)]
    flags = [size == 1 for size in shape]
    if not (unknown := sum(isinstance(flag, Sym) for flag in flags)):
        return shape
    count = ranks.choose(unknown + 1)
    require(total(flags) == count, f"{ranks.OTHER_RANK}; {ranks.ADVICE}")
    if count in (0, unknown):
        flags = [int(count > 0 and isinstance(flag, Sym)) for flag in flags]
    return without(shape, flags, count)


@lowers("Transpose", versions=(1, 25))
def transpose(data: Tensor, *, perm: list[int] | None = None) -> Tensor:
    order = list(range(data.ndim))
    if perm is not None and sorted(perm) != order:
        raise ModelError(f"perm {perm} is not a permutation of {data.ndim} axes")
    return tensor_ops.transpose(data, order[::-1] if perm is None else perm)


@lowers("Expand", versions=(8, 13))
def expand(data: Tensor, shape: Ints) -> Tensor:
    _check_sizes(shape)
    result = broadcast(dims(data), shape)
    require_broadcast("a tensor", shape, result)
    return tensor_ops.expand(data, result)
