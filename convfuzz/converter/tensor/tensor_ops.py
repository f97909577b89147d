"""Data movement that is right for every rank, for empty tensors and for run-time sizes.

Paddle's own slice, tile, expand and where stop at ranks 6 to 8, and many kernels mishandle empty
tensors. These functions work on the dtypes that `dtypes.widened` gives.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Hashable, Sequence
from typing import Any

import paddle
from paddle import Tensor, _C_ops

from convfuzz.converter.errors import ModelError, UnsupportedError
from convfuzz.converter.frontend.limits import check_size
from convfuzz.converter.sizes.arithmetic import (
    Dim,
    Sym,
    assume,
    equals,
    fixed,
    form_of,
    product,
    same,
    total,
)
from convfuzz.converter.tensor.constants import constant, constant_array, stored
from convfuzz.converter.tensor.dims import broadcast, dims, remember_dims, same_shape
from convfuzz.converter.tensor.dtypes import MAX_RANK, DType, cast, widened
from convfuzz.converter.tensor.mode import exporting, place, regular, tracing
from convfuzz.converter.tensor.symbols import int_array, scalar, vector

_SLICE_RANK = 6
_EXPAND_RANK = 8
_LONGEST_BIAS = 1 << 14


def shaped(x: Tensor, shape: Sequence[Dim]) -> Tensor:
    """Tell an export the shape of the new tensor `x`, where Paddle infers less or infers wrong.

    Later ops use these sizes in place of the tensor's own. Give -1 for one that is not known.
    """
    if tracing():
        sizes = [-1 if isinstance(size, Sym) else int(size) for size in shape]
        if sizes != list(x.shape):
            x.set_type(paddle.base.libpaddle.pir.create_shaped_type(x.type(), sizes))
        if -1 in sizes and not any(equals(size, -1) for size in shape):
            remember_dims(x, shape)
    return x


def _check_limits(shape: Sequence[Dim]) -> None:
    if len(shape) > MAX_RANK:
        raise UnsupportedError(f"Paddle has no tensors of rank {len(shape)}; its limit is 9")
    check_size(fixed(shape) or ())


def reshape(x: Tensor, shape: Sequence[Dim]) -> Tensor:
    """`x` in the given shape. Every size is literal: there is no -1, and 0 means empty."""
    _check_limits(shape)
    sizes = fixed(shape)
    if sizes is not None and -1 not in x.shape:
        if sizes == list(x.shape):
            return x
        if math.prod(sizes) != math.prod(x.shape) or min(sizes, default=0) < 0:
            raise ModelError(f"cannot reshape {list(x.shape)} to {sizes}")
        if (array := _stored_bias(x)) is not None:
            return constant_array(array.reshape(sizes))
    elif any(equals(size, 0) for size in shape):
        # Paddle reads 0 as "copy this size" unless it knows that the input is empty.
        return full(shape, 0, x.dtype)
    elif _has_shape(x, shape):
        return x
    if exporting() and (y := _without_sizes(x, shape)) is not None:
        return shaped(y, shape)
    if exporting() and (source := x.get_defining_op()) and source.name() == "pd_op.reshape":
        x = source.operand_source(0)  # Each reshape is a copy.
    y = shaped(_C_ops.reshape(x, int_array(shape)), shape)
    return regular(y) if sizes is None and _symbols(dims(x)) == _symbols(shape) else y


def resized(x: Tensor, shape: Tensor) -> Tensor:
    """In an export, the first elements of `x` in this shape, unchecked. It has no gradient.

    The gradient of an unsqueeze is a copy in the shape of its first operand.
    """
    return _C_ops.unsqueeze_grad(_C_ops.empty(shape, x.dtype, paddle.CPUPlace()), x, [0])


def _without_sizes(x: Tensor, shape: Sequence[Dim]) -> Tensor | None:
    """A reshape as an op that needs no run-time size, if it is one of two that decoders have."""
    old, source = dims(x), x.get_defining_op()
    if -1 not in x.shape or len(shape) > _SLICE_RANK:
        return None
    for axis, size in enumerate(shape):
        if equals(size, 1) and _has_shape(x, [*shape[:axis], *shape[axis + 1 :]]):
            return _C_ops.unsqueeze(x, [axis])
    # Each head of a cache is repeated.
    inner = source.operand_source(0) if source and source.name() == "pd_op.tile" else None
    if inner is None or inner.get_defining_op() is None or x.ndim != 5 or len(shape) != 4:
        return None
    heads, made = fixed(old[1:3]), inner.get_defining_op()
    if heads and made.name() == "pd_op.unsqueeze" and all(map(same, shape[2:], old[3:])):
        cache, order = made.operand_source(0), [n // heads[1] for n in range(math.prod(heads))]
        fits = _has_shape(cache, [shape[0], heads[0], *shape[2:]]) and equals(shape[1], len(order))
        if fits and order and _has_shape(inner, [*old[:2], 1, *old[3:]]):
            return _C_ops.index_select(cache, constant(order), 1)
    return None


def _stored_bias(x: Tensor) -> Any:
    """The array of a small constant. Paddle Inference fuses only a bias that is stored."""
    array = stored(x) if exporting() else None
    return None if array is None or array.size > _LONGEST_BIAS else array


def _symbols(shape: Sequence[Dim]) -> Counter[Hashable]:
    return Counter(form_of(size) for size in shape if isinstance(size, Sym))


def _has_shape(x: Tensor, shape: Sequence[Dim]) -> bool:
    if not tracing():
        return list(shape) == list(x.shape)
    return x.ndim == len(shape) and list(map(form_of, dims(x))) == list(map(form_of, shape))


def unsqueeze(x: Tensor, axis: int) -> Tensor:
    shape = dims(x)
    shape.insert(axis % (x.ndim + 1), 1)
    return reshape(x, shape)


def as_3d(x: Tensor, axis: int) -> Tensor:
    """`x` as [everything before `axis`, `axis`, everything after]. `axis` is not negative."""
    shape = dims(x)
    return reshape(x, [product(shape[:axis]), shape[axis], product(shape[axis + 1 :])])


def transpose(x: Tensor, order: Sequence[int]) -> Tensor:
    if list(order) == list(range(x.ndim)):
        return x
    shape = dims(x)
    return shaped(_C_ops.transpose(x, list(order)), [shape[axis] for axis in order])


def move_axis(x: Tensor, source: int, destination: int) -> Tensor:
    order = [axis for axis in range(x.ndim) if axis != source % x.ndim]
    order.insert(destination % x.ndim, source % x.ndim)
    return transpose(x, order)


def full(shape: Sequence[Dim], value: float, dtype: DType) -> Tensor:
    if value != 0:
        return expand(constant(value, dtype), shape)
    _check_limits(shape)
    if (sizes := fixed(shape)) is not None:
        return _C_ops.full(sizes, 0.0, dtype, place())
    return shaped(_C_ops.full_with_tensor(constant(0, paddle.float32), vector(shape), dtype), shape)


def arange(count: Dim, dtype: DType = paddle.int64) -> Tensor:
    """0, 1, ... up to but excluding `count`, which is not negative."""
    if equals(count, 0):
        return full([0], 0, dtype)
    _check_limits([count])
    values = _C_ops.arange(scalar(0), scalar(count), scalar(1), paddle.int64, place())
    return cast(shaped(values, [count]), dtype)


def expand(x: Tensor, shape: Sequence[Dim]) -> Tensor:
    """`x` broadcast to exactly `shape`."""
    _check_limits(shape)
    if _has_shape(x, shape):
        return x
    if any(equals(size, 0) for size in shape):
        return full(shape, 0, x.dtype)
    wide = widened(x)
    if exporting() and (repeats := _repeats(x, shape)):  # It is three times as fast.
        return cast(shaped(_C_ops.tile(wide, repeats), shape), x.dtype)
    if len(shape) <= _EXPAND_RANK and (exporting() or (fixed(shape) and -1 not in x.shape)):
        return cast(shaped(_C_ops.expand(wide, int_array(shape)), shape), x.dtype)
    # x - 0 is x, even for -0.0, and broadcasts at every rank and to run-time sizes of 0.
    return cast(shaped(_C_ops.subtract(wide, full(shape, 0, wide.dtype)), shape), x.dtype)


def _repeats(x: Tensor, shape: Sequence[Dim]) -> list[int] | None:
    """How often `x` is repeated along each axis, if that is known and a tile can do it."""
    if x.ndim != len(shape) or x.ndim > _SLICE_RANK or {*x.shape} <= {1}:
        return None
    pairs = list(zip(dims(x), shape, strict=True))
    if not all(equals(own, 1) or same(own, size) for own, size in pairs):
        return None
    return fixed(size if equals(own, 1) else 1 for own, size in pairs)


def where(condition: Tensor, then: Tensor, otherwise: Tensor) -> Tensor:
    """Elementwise choice with broadcasting. The branches have one dtype."""
    operands = condition, then, otherwise
    shape = broadcast(*map(dims, operands))
    return shaped(_C_ops.where(*(expand(operand, shape) for operand in operands)), shape)


def take(x: Tensor, indices: Tensor, axis: int) -> Tensor:
    """The slices of `x` at 1-d `indices` along `axis`. Neither indices nor axis is negative."""
    shape = dims(x)
    shape[axis] = dims(indices)[0]
    if any(equals(size, 0) for size in shape):
        return full(shape, 0, x.dtype)
    if axis and fixed(shape) is None:
        # An exported gather gives an empty result the shape that it would have on axis 0.
        return shaped(_C_ops.index_select(x, indices, axis), shape)
    return shaped(_C_ops.gather(x, indices, axis), shape)


def narrow(x: Tensor, axis: int, start: Dim, length: Dim) -> Tensor:
    """`length` slices of `x` from `start` on, all within bounds. `axis` is not negative."""
    shape = dims(x)
    if equals(start, 0) and form_of(shape[axis]) == form_of(length):
        return x
    shape[axis] = length
    if any(equals(size, 0) for size in shape):
        return full(shape, 0, x.dtype)
    if x.ndim == 1 and (array := _stored_bias(x)) is not None and (ends := fixed([start, length])):
        return constant_array(array[ends[0] : sum(ends)].copy())
    if x.ndim > _SLICE_RANK:
        return reshape(narrow(as_3d(x, axis), 1, start, length), shape)
    starts, ends = int_array([start]), int_array([start + length])
    return shaped(_C_ops.slice(x, [axis], starts, ends, [1], []), shape)


def concat(parts: Sequence[Tensor], axis: int) -> Tensor:
    """`axis` is not negative."""
    if len(parts) == 1:
        return parts[0]
    joined = _C_ops.concat(list(parts), axis)
    if -1 not in joined.shape:
        return joined
    shapes = [dims(part) for part in parts]
    shape = [
        min(sizes, key=lambda size: isinstance(size, Sym)) for sizes in zip(*shapes, strict=True)
    ]
    shape[axis] = total(sizes[axis] for sizes in shapes)
    for sizes in shapes:  # Paddle compares them.
        assume(same_shape([*sizes[:axis], shape[axis], *sizes[axis + 1 :]], shape))
    return shaped(joined, shape)
