"""GridSample and AffineGrid."""

from __future__ import annotations

from typing import Any

import paddle
from paddle import Tensor, _C_ops

from convfuzz.converter.errors import ModelError
from convfuzz.converter.registry import lowers
from convfuzz.converter.sizes.arithmetic import Dim, greatest, product
from convfuzz.converter.tensor import dtypes, tensor_ops
from convfuzz.converter.tensor.constants import like
from convfuzz.converter.tensor.dims import Ints, dims, is_empty, require_shape
from convfuzz.converter.tensor.dtypes import cast
from convfuzz.converter.tensor.interpolation import (
    RADIUS,
    check_choice,
    clipped,
    filter_weights,
    is_inside,
    pixel_index,
    pixel_rows,
    real,
    rows_at,
    saturated,
    steps,
)
from convfuzz.converter.tensor.symbols import scalar


@lowers("GridSample", versions=(16, 16), widen=False)
def grid_sample_16(
    x: Tensor, grid: Tensor, *, mode: str, padding_mode: str, align_corners: int
) -> Tensor:
    check_choice("mode", mode, ("bilinear", "nearest", "bicubic"))
    require_shape("X", x, [None] * 4)
    mode = mode.removeprefix("bi")
    return grid_sample(x, grid, mode=mode, padding_mode=padding_mode, align_corners=align_corners)


@lowers("GridSample", versions=(20, 22), widen=False)
def grid_sample(
    x: Tensor, grid: Tensor, *, mode: str, padding_mode: str, align_corners: int
) -> Tensor:
    check_choice("mode", mode, ("nearest", *RADIUS))
    check_choice("padding_mode", padding_mode, ("zeros", "border", "reflection"))
    if x.ndim < 3:
        raise ModelError(f"X must have rank 3 or more, but has {x.ndim}")
    batch, channels, *sizes = dims(x)
    require_shape("grid", grid, [batch, *[None] * len(sizes), len(sizes)])
    shape = [batch, channels, *dims(grid)[1:-1]]
    if is_empty(shape):
        return cast(tensor_ops.full(shape, 0, paddle.float32), x.dtype)
    if is_empty(sizes) and padding_mode != "zeros":
        raise ModelError("an empty image has no border to read")

    plain = mode == "linear" and padding_mode != "reflection" and x.ndim == 4
    if plain and x.dtype == grid.dtype == paddle.float32 and not is_empty(sizes):
        return tensor_ops.shaped(_native(x, grid, padding_mode, align_corners), shape)

    truncates = mode != "nearest" and not dtypes.is_float(x)
    rows = pixel_rows(real(x) if truncates else dtypes.widened(x))
    count = product(shape[2:])
    points = tensor_ops.reshape(real(grid), [batch, count, len(sizes)])

    # The tables are [image, point, tap], and each axis multiplies the number of taps.
    index = tensor_ops.expand(steps(batch, 0, 3, paddle.int64), [batch, count, 1])
    weights = inside = None
    for axis, size in enumerate(sizes):
        # The grid lists coordinates from the innermost axis to the outermost.
        source = _denormalized(
            tensor_ops.narrow(points, 2, len(sizes) - 1 - axis, 1), size, align_corners
        )
        if mode == "nearest":
            taps = paddle.round(source)
        else:
            taps = _C_ops.floor(source) + (steps(2 * RADIUS[mode], 2, 3) - real(RADIUS[mode] - 1))
            weights = _outer_product(weights, filter_weights(taps - source, mode))
        if padding_mode == "zeros":
            within = cast(is_inside(taps, 0, real(size - 1)), paddle.int64)
            inside = _outer_product(inside, within)
        elif padding_mode == "reflection":
            taps = _reflected(taps, size, align_corners)
        earlier, latest = _crossed(index, pixel_index(taps, size))
        index = _merged(earlier * scalar(size) + latest)
    if inside is not None:
        # Reading a row of zeros, unlike a weight of zero, keeps a NaN at the edge from spreading.
        rows = tensor_ops.concat([tensor_ops.full([1, channels], 0, rows.dtype), rows], 0)
        index = (index + scalar(1)) * inside

    y = rows_at(rows, index)
    if weights is not None:
        y = paddle.sum(y * tensor_ops.unsqueeze(like(y, weights), 3), 2)
    y = tensor_ops.transpose(tensor_ops.reshape(y, [batch, count, channels]), [0, 2, 1])
    y = tensor_ops.reshape(y, shape)
    return saturated(y, x.dtype) if truncates else cast(y, x.dtype)


def _native(x: Tensor, grid: Tensor, padding_mode: Any, align_corners: int) -> Tensor:
    """Paddle makes indices of the locations, so those that are not finite go round its kernel."""
    batch, height, width, _ = shape = dims(grid)
    grid = tensor_ops.reshape(grid, [*shape[:3], 2])
    safe = tensor_ops.where(_C_ops.isfinite(grid), clipped(grid, -(2**20), 2**20), like(grid, 0))
    y = _C_ops.grid_sample(x, safe, "bilinear", padding_mode, bool(align_corners))
    nan_or_zero = paddle.sum(grid * like(grid, 0), 3)
    return y + tensor_ops.reshape(nan_or_zero, [batch, 1, height, width])


def _denormalized(position: Tensor, size: Dim, align_corners: int) -> Tensor:
    return (position * real(size - bool(align_corners)) + real(size - 1)) * real(0.5)


def _reflected(taps: Tensor, size: Dim, align_corners: int) -> Tensor:
    """The mirrors stand on the outermost pixels, or without `align_corners` half a pixel beyond."""
    period = real(greatest(2 * (size - bool(align_corners)), 1))
    phase = taps - _C_ops.floor(taps / period) * period
    return _C_ops.minimum(phase, period - real(not align_corners) - phase)


def _crossed(earlier: Tensor, latest: Tensor) -> tuple[Tensor, Tensor]:
    """Two tables, shaped so that they broadcast to every pair of their taps."""
    return tensor_ops.unsqueeze(earlier, 3), tensor_ops.unsqueeze(latest, 2)


def _merged(pairs: Tensor) -> Tensor:
    batch, count, first, second = dims(pairs)
    return tensor_ops.reshape(pairs, [batch, count, first * second])


def _outer_product(earlier: Tensor | None, latest: Tensor) -> Tensor:
    return latest if earlier is None else _merged(_C_ops.multiply(*_crossed(earlier, latest)))


@lowers("AffineGrid", versions=(20, 20))
def affine_grid(theta: Tensor, size: Ints, *, align_corners: int) -> Tensor:
    if len(size) not in (4, 5):
        raise ModelError(f"size must have 4 or 5 values, but has {len(size)}")
    if any(isinstance(length, int) and length < 0 for length in size):
        raise ModelError("a size is negative")
    sizes, rank = size[2:], len(size) - 2
    require_shape("theta", theta, [size[0], rank, rank + 1])
    batch = dims(theta)[0]
    shape = [batch, *sizes, rank]
    if is_empty(shape):
        return tensor_ops.full(shape, 0, theta.dtype)

    def column(index: int) -> Tensor:
        return tensor_ops.reshape(tensor_ops.narrow(theta, 2, index, 1), [batch, *[1] * rank, rank])

    grid = column(rank)
    for axis, length in enumerate(sizes):
        extent = real(greatest(length - bool(align_corners), 1))
        doubled = steps(length, axis + 1, rank + 2) * real(2) + real(not align_corners)
        grid = grid + column(rank - 1 - axis) * like(theta, (doubled - extent) / extent)
    return tensor_ops.shaped(grid, shape)
