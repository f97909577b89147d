"""What Resize, GridSample and the region ops share: filters, and reading between pixels."""

from __future__ import annotations

from collections.abc import Collection

import numpy as np
import paddle
from paddle import Tensor, _C_ops

from convfuzz.converter.errors import ModelError
from convfuzz.converter.sizes.arithmetic import Dim, Sym, product
from convfuzz.converter.tensor import dtypes, tensor_ops
from convfuzz.converter.tensor.constants import constant, like
from convfuzz.converter.tensor.dims import dims
from convfuzz.converter.tensor.dtypes import DType, cast
from convfuzz.converter.tensor.symbols import scalar

RADIUS = {"linear": 1, "cubic": 2}
"""How many pixels to each side a filter reaches."""


def check_choice(name: str, value: str, options: Collection[str]) -> None:
    if value not in options:
        raise ModelError(f"{name} must be one of {', '.join(options)}, but is {value!r}")


def real(value: Dim | float | Tensor) -> Tensor:
    """A number, a size or a tensor, in float64."""
    if isinstance(value, Sym):
        return scalar(value, paddle.float64)
    if isinstance(value, int | float):
        return constant(value, paddle.float64)
    return cast(value, paddle.float64)


def steps(count: Dim, axis: int, rank: int, dtype: DType = paddle.float64) -> Tensor:
    """0, 1, ... count - 1, laid along one axis of a tensor of this rank."""
    shape = [count if position == axis else 1 for position in range(rank)]
    return tensor_ops.reshape(tensor_ops.arange(count, dtype), shape)


def clipped(x: Tensor, low: float | Tensor, high: float | Tensor) -> Tensor:
    return _C_ops.minimum(_C_ops.maximum(x, like(x, low)), like(x, high))


def pixel_index(position: Tensor, size: Dim) -> Tensor:
    """Whole numbers as indices into an axis. Those outside it read its edge."""
    # The second clip catches NaN, which casts to an arbitrary integer.
    last = scalar(size - 1)
    return clipped(cast(clipped(position, 0, last), paddle.int64), 0, last)


def is_inside(position: Tensor, low: float | Tensor, high: float | Tensor) -> Tensor:
    return _C_ops.logical_and(position >= like(position, low), position <= like(position, high))


def filter_weights(offset: Tensor, mode: str, a: float = -0.75) -> Tensor:
    """The weight of a pixel that lies `offset` from the sampling point."""
    one, distance = like(offset, 1), _C_ops.abs(offset)
    # Each piece of a filter is 0 at its ends, so clipping the distance selects the piece.
    near = _C_ops.minimum(distance, one)
    if mode == "linear":
        return one - near
    far = clipped(distance - one, 0, 1)
    inner = (near - one) * ((like(offset, a + 2) * near - one) * near - one)
    return inner + like(offset, a) * far * (far - one) * (far - one)


def pixel_rows(x: Tensor) -> Tensor:
    """[N, C, D1, ...] as one row of channels for each pixel of each image."""
    batch, channels, *sizes = dims(x)
    flat = tensor_ops.reshape(x, [batch, channels, product(sizes)])
    return tensor_ops.reshape(
        tensor_ops.transpose(flat, [0, 2, 1]), [batch * product(sizes), channels]
    )


def rows_at(rows: Tensor, index: Tensor) -> Tensor:
    """The rows at these indices, with the shape of `index` and then that of a row."""
    shape = dims(index)
    taken = tensor_ops.take(rows, tensor_ops.reshape(index, [product(shape)]), 0)
    return tensor_ops.reshape(taken, [*shape, dims(rows)[1]])


def saturated(x: Tensor, dtype: DType) -> Tensor:
    """float64 values truncated to an integer dtype. A cubic filter can overshoot its range."""
    if dtype == paddle.bool:
        return x != like(x, 0)
    limits = np.iinfo(dtypes.to_numpy(dtype))
    # The greatest int64 is no float64, and would round up to a value that does not fit.
    return cast(clipped(x, limits.min, min(limits.max, 2**63 - 1024)), dtype)
