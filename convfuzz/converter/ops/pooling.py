"""Pooling over windows or over all spatial axes, and MaxUnpool."""

from __future__ import annotations

import math
from collections.abc import Sequence

import paddle
from paddle import Tensor, _C_ops

from convfuzz.converter.errors import ModelError
from convfuzz.converter.registry import Node, lowers
from convfuzz.converter.sizes.arithmetic import Dim, Sym, equals, fixed, product
from convfuzz.converter.tensor import sliding, tensor_ops
from convfuzz.converter.tensor.constants import known, like
from convfuzz.converter.tensor.dims import Ints, dims, is_empty
from convfuzz.converter.tensor.dtypes import cast, is_float
from convfuzz.converter.tensor.mode import exporting
from convfuzz.converter.tensor.sliding import Axis, image_attribute
from convfuzz.converter.tensor.symbols import require, scalar
from convfuzz.converter.tensor.training import wants_gradient


def _pooled_shape(x: Tensor, axes: Sequence[Axis]) -> list[Dim]:
    return [*dims(x)[:2], *sliding.counts(axes)]


def _is_native(x: Tensor, axes: Sequence[Axis]) -> bool:
    return (
        len(axes) <= sliding.NATIVE_RANK
        and not is_empty(x.shape)
        and all(axis.dilation == 1 or equals(axis.kernel, 1) for axis in axes)
    )


def _native(x: Tensor, axes: Sequence[Axis], kernel: list[int], kind: str) -> Tensor:
    """Paddle's "max" or "avg" of each window. The average counts every tap, inside or not."""
    shape, pads = _pooled_shape(x, axes), []
    for index, axis in enumerate(axes, 2):
        # Paddle's ceil_mode keeps a window that starts outside the input, and its average takes
        # the pad before an axis for the one after it too. So it is given only even padding.
        after = axis.after + axis.overhang
        ends = fixed([axis.before, after])
        if (
            ends is None
            or ends[0] != ends[1]
            or ends[0] >= kernel[index - 2]
            or sliding.may_be_all_padding(axis)
        ):
            x = sliding.padded(x, index, axis.before, after, -math.inf if kind == "max" else 0)
            ends = [0, 0]
        pads.append(ends[0])
        require(axis.count > 0, "a window does not fit its axis")
    op, layout = (_C_ops.pool3d, "NCDHW") if x.ndim == 5 else (_C_ops.pool2d, "NCHW")
    strides = image_attribute([axis.stride for axis in axes], 1)
    window = image_attribute(kernel, 1), strides, image_attribute(pads, 0)
    y = op(sliding.as_image(x), *window, False, False, layout, kind, False, False, "EXPLICIT")
    return sliding.from_image(y, shape)


@lowers("AveragePool", versions=(1, 22))
def average_pool(
    x: Tensor,
    *,
    auto_pad: str,
    kernel_shape: list[int],
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: list[int] | None = None,
    pads: list[int] | None = None,
    strides: list[int] | None = None,
) -> Tensor:
    sizes = sliding.spatial_sizes(x)
    axes = sliding.slide(sizes, kernel_shape, strides, dilations, pads, auto_pad, ceil_mode)
    y = over_whole_kernels(x, axes, kernel_shape)
    for index, axis in enumerate(axes):
        # What ceil_mode adds beyond the pads is never counted.
        before, after = (axis.before, axis.after) if count_include_pad else (0, 0)
        left_out = [axis.overhang] + ([] if count_include_pad else [axis.before, axis.after])
        if all(equals(size, 0) for size in left_out):
            continue
        positions = axis.positions()
        counted = (positions >= scalar(-before)) & (positions < scalar(axis.size + after))
        share = paddle.sum(cast(counted, x.dtype), 0) / scalar(axis.kernel, x.dtype)
        y = y / tensor_ops.reshape(share, [axis.count, *[1] * (len(axes) - 1 - index)])
    return tensor_ops.shaped(y, _pooled_shape(x, axes))


def over_whole_kernels(x: Tensor, axes: Sequence[Axis], kernel_shape: list[int]) -> Tensor:
    """Averages in which every tap outside the input counts as a 0."""
    shape = _pooled_shape(x, axes)
    if _is_native(x, axes):
        return tensor_ops.shaped(_native(x, axes, kernel_shape, "avg"), shape)
    sums = paddle.sum(sliding.unfolded(x, axes), 2)
    return tensor_ops.reshape(sums / like(x, math.prod(kernel_shape)), shape)


@lowers("MaxPool", versions=(1, 22))
def max_pool(
    x: Tensor,
    *,
    node: Node,
    auto_pad: str,
    kernel_shape: list[int],
    ceil_mode: int = 0,
    dilations: list[int] | None = None,
    pads: list[int] | None = None,
    storage_order: int = 0,
    strides: list[int] | None = None,
) -> Tensor | tuple[Tensor, Tensor]:
    if storage_order not in (0, 1):
        raise ModelError(f"storage_order is {storage_order}, but must be 0 or 1")
    sizes = sliding.spatial_sizes(x)
    axes = sliding.slide(sizes, kernel_shape, strides, dilations, pads, auto_pad, ceil_mode)
    shape = _pooled_shape(x, axes)
    if is_empty(shape):
        return tensor_ops.full(shape, 0, x.dtype), tensor_ops.full(shape, 0, paddle.int64)
    x = x if is_float(x) else cast(x, paddle.float32)
    # The spec is silent on NaN, so it is passed over. In Paddle's kernel it would wipe out the
    # elements before it in the window.
    x = tensor_ops.shaped(paddle.fmax(x, like(x, -math.inf)), dims(x))
    if x.dtype == paddle.float32 and not node.wants(1) and _is_native(x, axes):
        # Paddle's maximum starts at the least finite float32. Among halves only -inf is below
        # that, and doubling turns it back into -inf. Values under 3e-38 may lose their last bit.
        return _native(x * like(x, 0.5), axes, kernel_shape, "max") * like(x, 2)
    length = product(sizes)
    flat = sliding.padded(sliding.flattened(x), 2, 0, 1, -math.inf)
    places = sliding.tap_places(axes)
    taps = sliding.gathered(flat, places)
    # The padding has the last place, so it loses a tie with an element that is -inf.
    greatest = taps == paddle.max(taps, 2, keepdim=True)
    chosen = paddle.min(tensor_ops.where(greatest, places, scalar(length)), 2)
    planes = tensor_ops.reshape(tensor_ops.arange(shape[0] * shape[1]), [*shape[:2], 1])
    rows = tensor_ops.reshape(chosen + planes * scalar(length + 1), [product(shape)])
    y = tensor_ops.reshape(
        tensor_ops.take(tensor_ops.reshape(flat, [product(dims(flat))]), rows, 0), shape
    )
    if not node.wants(1):
        return y
    if storage_order:
        chosen = _column_major(chosen, sizes)
    return y, tensor_ops.reshape(chosen + planes * scalar(length), shape)


def _column_major(places: Tensor, sizes: Sequence[Dim]) -> Tensor:
    result = scalar(0)
    for size in map(scalar, reversed(sizes)):
        size = paddle.maximum(size, scalar(1))
        result, places = result * size + places % size, places // size
    return result


@lowers("LpPool", versions=(1, 22))
def lp_pool(
    x: Tensor,
    *,
    auto_pad: str,
    kernel_shape: list[int],
    p: float,
    ceil_mode: int = 0,
    dilations: list[int] | None = None,
    pads: list[int] | None = None,
    strides: list[int] | None = None,
) -> Tensor:
    sizes = sliding.spatial_sizes(x)
    axes = sliding.slide(sizes, kernel_shape, strides, dilations, pads, auto_pad, ceil_mode)
    return tensor_ops.reshape(_norm(sliding.unfolded(x, axes), p), _pooled_shape(x, axes))


def _norm(x: Tensor, p: float) -> Tensor:
    """The Lp norm along axis 2, which is kept and is not empty."""
    if p <= 0:
        raise ModelError(f"p is {p}, but must be positive")
    x, zero, one = paddle.abs(x), like(x, 0), like(x, 1)
    if p == 1 or is_empty(x.shape):
        return paddle.sum(x, 2, keepdim=True)
    # Powers of the ratios to the peak neither overflow nor vanish.
    peak = paddle.max(x, 2, keepdim=True)
    peak.stop_gradient = True
    unit = tensor_ops.where(paddle.isfinite(peak) & (peak > zero), peak, one)
    total = paddle.sum(paddle.pow(x / unit, like(x, p)), 2, keepdim=True)
    # A root has an infinite slope at 0.
    nothing = total == zero
    root = paddle.pow(tensor_ops.where(nothing, one, total), like(x, 1 / p))
    return tensor_ops.where(nothing, zero, root * unit)


def _planes(x: Tensor) -> tuple[Tensor, list[Dim]]:
    """The flattened input of a global pool, and the shape of its result."""
    if x.ndim < 2:
        raise ModelError(f"the input has rank {x.ndim}, so it has no channels")
    return sliding.flattened(x), [*dims(x)[:2], *[1] * (x.ndim - 2)]


@lowers("GlobalAveragePool", versions=(1, 22))
def global_average_pool(x: Tensor) -> Tensor:
    flat, shape = _planes(x)
    if exporting() and x.ndim == 4 and x.dtype == paddle.float32 and not is_empty(x.shape):
        # This op reads a convolution's result in oneDNN's layout.
        require(dims(flat)[2] > 0, "there are no elements to average")
        return tensor_ops.shaped(paddle.nn.functional.adaptive_avg_pool2d(x, 1), shape)
    return tensor_ops.reshape(paddle.sum(flat, 2) / scalar(dims(flat)[2], x.dtype), shape)


@lowers("GlobalMaxPool", versions=(1, 22))
def global_max_pool(x: Tensor) -> Tensor:
    flat, shape = _planes(x)
    if is_empty(x.shape):
        return tensor_ops.full(shape, -math.inf, x.dtype)
    return tensor_ops.reshape(paddle.max(flat, 2), shape)


@lowers("GlobalLpPool", versions=(1, 22))
def global_lp_pool(x: Tensor, *, p: float) -> Tensor:
    flat, shape = _planes(x)
    return tensor_ops.reshape(_norm(sliding.padded(flat, 2, 0, 1), p), shape)


@lowers("MaxUnpool", versions=(9, 22))
def max_unpool(
    x: Tensor,
    indices: Tensor,
    output_shape: Ints | None = None,
    *,
    kernel_shape: list[int],
    pads: list[int] | None = None,
    strides: list[int] | None = None,
) -> Tensor:
    counts = sliding.spatial_sizes(x)
    rank = len(counts)
    sliding.check_kernel(kernel_shape, rank)
    sliding.check_shape("the shape of the indices", dims(indices), dims(x))
    strides = sliding.per_axis("strides", strides, rank, 1)
    ends = sliding.explicit_pads(pads, "NOTSET", rank)
    shape = dims(x)[:2] + [
        (count - 1) * stride + (taps - before - after)
        for count, stride, taps, (before, after) in zip(
            counts, strides, kernel_shape, ends, strict=True
        )
    ]
    if output_shape is not None:
        if len(output_shape) != x.ndim:
            raise ModelError(f"output_shape has {len(output_shape)} sizes, but needs {x.ndim}")
        sliding.check_shape("the start of output_shape", output_shape[:2], shape[:2])
        shape = output_shape
    if any(sliding.below(size, 0) for size in shape):
        raise ModelError("a size of the output is negative")
    if is_empty(x.shape):
        return tensor_ops.full(shape, 0, x.dtype)
    length, count = product(shape), product(dims(x))
    indices = tensor_ops.reshape(indices, [count])
    if not isinstance(length, Sym) and paddle.in_dynamic_mode():
        for index in (known(paddle.min(indices)), known(paddle.max(indices))):
            if not 0 <= index < length:
                raise ModelError(f"index {index} is out of range for {length} elements")
    # Overlapping windows can name one maximum twice, so values are assigned and not added.
    zeros, values = tensor_ops.full([length], 0, x.dtype), tensor_ops.reshape(x, [count])
    if wants_gradient(x):
        # Paddle would also give a gradient to the values that are overwritten.
        order = tensor_ops.arange(count)
        last = _C_ops.scatter(tensor_ops.full([length], 0, order.dtype), indices, order, True)
        values = tensor_ops.where(
            tensor_ops.take(last, indices, 0) == order, values, values.detach()
        )
    return tensor_ops.reshape(_C_ops.scatter(zeros, indices, values, True), shape)
