"""Reductions that are right for empty tensors and run-time axes, for the ops that are made of them.

Each takes a flag for every axis, as `dims.axis_flags` gives, and keeps reduced axes at size 1.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np
import paddle
from paddle import Tensor, _C_ops

from convfuzz.converter.sizes.arithmetic import Dim, equals, fixed, pick, product
from convfuzz.converter.tensor import tensor_ops
from convfuzz.converter.tensor.constants import like
from convfuzz.converter.tensor.dims import axis_flags, dims
from convfuzz.converter.tensor.dtypes import cast, is_float, to_numpy, widened
from convfuzz.converter.tensor.elementwise import equal
from convfuzz.converter.tensor.mode import tracing
from convfuzz.converter.tensor.symbols import scalar
from convfuzz.converter.tensor.training import wants_gradient

Flags = Sequence[Dim]
Kernel = Callable[[Tensor, list[int]], Tensor]


def along(x: Tensor, *axes: int) -> Flags:
    return axis_flags(axes, x.ndim)


def is_empty(x: Tensor) -> bool:
    """Whether `x` is known, now, to have no elements."""
    return 0 in x.shape


def reduced_shape(x: Tensor, flags: Flags) -> list[Dim]:
    return [pick(flag, 1, size) for flag, size in zip(flags, dims(x), strict=True)]


def count_of(x: Tensor, flags: Flags) -> Dim:
    """How many elements go into each result."""
    return product(pick(flag, size, 1) for flag, size in zip(flags, dims(x), strict=True))


def _reduce(x: Tensor, flags: Flags, kernel: Kernel, identity: float) -> Tensor:
    chosen = fixed(flags)
    if chosen is not None and not any(chosen):
        return x
    if is_empty(x):
        return tensor_ops.full(reduced_shape(x, flags), identity, x.dtype)
    # Past rank 4, the gradient of Paddle's max and min over several axes is uninitialised memory.
    if chosen is not None and not (x.ndim > 4 and wants_gradient(x)):
        reduced = kernel(x, [axis for axis, flag in enumerate(chosen) if flag])
        return tensor_ops.shaped(reduced, reduced_shape(x, flags)) if tracing() else reduced
    # Each axis in turn becomes the middle one of three if it is chosen, or else joins the last.
    old, new = dims(x), reduced_shape(x, flags)
    for axis, flag in enumerate(flags):
        if not equals(old[axis], 1) and not equals(flag, 0):
            after = new[axis] * product(old[axis + 1 :])
            x = kernel(
                tensor_ops.reshape(x, [product(new[:axis]), pick(flag, old[axis], 1), after]), [1]
            )
    return tensor_ops.reshape(x, new)


def sum_of(x: Tensor, flags: Flags) -> Tensor:
    return _reduce(x, flags, lambda part, axes: _C_ops.sum(part, axes, x.dtype, True), 0)


def product_of(x: Tensor, flags: Flags) -> Tensor:
    if wants_gradient(x):
        return _reduce(x, flags, _product_of_halves, 1)
    return _reduce(x, flags, lambda part, axes: _C_ops.prod(part, axes, True, False), 1)


def _product_of_halves(x: Tensor, axes: list[int]) -> Tensor:
    """The gradient of Paddle's product divides by each factor, and so is NaN at a zero."""
    for axis in axes:
        while (size := x.shape[axis]) > 1:
            half = size // 2
            parts = [tensor_ops.narrow(x, axis, 0, half) * tensor_ops.narrow(x, axis, half, half)]
            parts += [tensor_ops.narrow(x, axis, size - 1, 1)] if size % 2 else []
            x = tensor_ops.concat(parts, axis)
    return x


def mean_of(x: Tensor, flags: Flags) -> Tensor:
    """For floats."""
    return _C_ops.divide(sum_of(x, flags), scalar(count_of(x, flags), x.dtype))


def _limits(x: Tensor) -> tuple[float, float]:
    if is_float(x):
        return -math.inf, math.inf
    if x.dtype == paddle.bool:
        return 0, 1
    limits = np.iinfo(to_numpy(x.dtype))
    return limits.min, limits.max


def extreme_of(x: Tensor, flags: Flags, largest: bool) -> Tensor:
    """The widened maximum or minimum: NaN if an element is, and the dtype's limit for none."""
    identity = _limits(x)[0 if largest else 1]
    x = widened(x)

    def kernel(part: Tensor, axes: list[int]) -> Tensor:
        # Paddle raises on an empty axis, which a dynamic one may turn out to be.
        for axis in axes:
            if part.shape[axis] == -1:
                shape = dims(part)
                edge = tensor_ops.full([*shape[:axis], 1, *shape[axis + 1 :]], identity, x.dtype)
                part = tensor_ops.concat([part, edge], axis)
        return (_C_ops.max if largest else _C_ops.min)(part, axes, True)

    return _reduce(x, flags, kernel, identity)


def peak_of(x: Tensor, flags: Flags) -> Tensor:
    """The maximum, as a shift or scale that cancels out and so needs no gradient."""
    return extreme_of(x if tracing() else x.detach(), flags, largest=True)


def positions(x: Tensor, axis: int) -> Tensor:
    """0, 1, ... along this axis of `x`, in a shape that broadcasts to it."""
    size = dims(x)[axis]
    return tensor_ops.reshape(
        tensor_ops.arange(size), [size if a == axis else 1 for a in range(x.ndim)]
    )


def index_of_extreme(x: Tensor, axis: int, largest: bool, last: bool = False) -> Tensor:
    """Where the first or last maximum or minimum is. As in NumPy, a NaN beats any number."""
    # Paddle's argmax stops at rank 6, skips NaN, and cannot tell -inf from the least float.
    flags = along(x, axis)
    hits = equal(x, extreme_of(x, flags, largest))
    if is_float(x):
        hits = _C_ops.logical_or(hits, _C_ops.isnan(x))
    order = positions(x, axis)
    if not last:
        end = scalar(dims(x)[axis] - 1)
        order = _C_ops.subtract(end, order)
    best = extreme_of(_C_ops.multiply(cast(hits, paddle.int64), order), flags, largest=True)
    return best if last else _C_ops.subtract(end, best)


def replaced(x: Tensor, mask: Tensor, value: float) -> Tensor:
    """`x` with `value` wherever the mask is set."""
    return tensor_ops.where(mask, like(x, value), x)


def root(x: Tensor) -> Tensor:
    """The square root of a sum of squares. At 0 its gradient is 0, not infinite."""
    zero = equal(x, like(x, 0))
    # In float32, Paddle's root of infinity is NaN and that of a subnormal number is 0.
    roots = _C_ops.sqrt(cast(replaced(x, zero, 1), paddle.float64))
    return replaced(cast(roots, x.dtype), zero, 0)


def square(x: Tensor) -> Tensor:
    return _C_ops.multiply(x, x)
