"""Linear quantization, and the packing of small codes into bytes."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
import paddle
from paddle import Tensor, _C_ops

from convfuzz.converter.errors import ModelError
from convfuzz.converter.registry import lowers
from convfuzz.converter.sizes.arithmetic import Dim, Sym, ceil_div, equals, product
from convfuzz.converter.tensor import dtypes, tensor_ops
from convfuzz.converter.tensor.constants import constant, like
from convfuzz.converter.tensor.dims import Int, checked_axis, dims, require_broadcast, require_shape
from convfuzz.converter.tensor.dtypes import DType, cast, widened
from convfuzz.converter.tensor.elementwise import equal, known_number
from convfuzz.converter.tensor.mode import dropping_nan
from convfuzz.converter.tensor.symbols import scalar


@lowers("QuantizeLinear", versions=(10, 28), widen=False)
def quantize_linear(
    x: Tensor,
    scale: Tensor,
    zero_point: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
) -> Tensor:
    dtype = dtypes.from_onnx(output_dtype) if output_dtype else paddle.uint8
    if zero_point is not None:
        if output_dtype and zero_point.dtype != dtype:
            raise ModelError("output_dtype differs from the dtype of the zero point")
        dtype = zero_point.dtype
    if dtype not in (paddle.uint8, paddle.int8, paddle.int16):
        raise ModelError(f"cannot quantize to {dtypes.to_numpy(dtype).name}")
    division = dtypes.from_onnx(precision) if precision else scale.dtype
    if division not in dtypes.FLOATS:
        division = paddle.float64

    def rounded(value: Tensor) -> Tensor:
        return widened(cast(widened(value), division))

    offset = None if zero_point is None else spread(widened(zero_point), x, axis, block_size)
    return quantized(
        rounded(rounded(x) / spread(rounded(scale), x, axis, block_size)), offset, dtype
    )


@lowers("DequantizeLinear", versions=(10, 28), widen=False)
def dequantize_linear(
    x: Tensor,
    scale: Tensor,
    zero_point: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Tensor:
    y = cast(x, paddle.float32)
    if zero_point is not None and known_number(zero_point) != 0:
        y = y - spread(cast(zero_point, paddle.float32), x, axis, block_size)
    y = y * spread(cast(scale, paddle.float32), x, axis, block_size)
    return cast(y, dtypes.from_onnx(output_dtype) if output_dtype else scale.dtype)


@lowers("DynamicQuantizeLinear", versions=(11, 11))
def dynamic_quantize_linear(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    # The range includes 0, which also gives an empty tensor one.
    values = tensor_ops.concat(
        [tensor_ops.reshape(x, [product(dims(x))]), constant([0], x.dtype)], 0
    )
    low, high = _C_ops.min(values, [0], False), _C_ops.max(values, [0], False)
    scale = tensor_ops.where(equal(low, high), like(x, 1), (high - low) / like(x, 255))
    zero_point = _C_ops.round(_C_ops.abs(low) / scale, 0)
    return (
        quantized(x / scale, zero_point, paddle.uint8),
        scale,
        quantized(zero_point, None, paddle.uint8),
    )


def quantized(steps: Tensor, zero_point: Tensor | None, dtype: DType) -> Tensor:
    """Numbers of steps rounded to even, moved by the zero point and saturated."""
    limits, y = np.iinfo(dtypes.to_numpy(dtype)), _C_ops.round(steps, 0)
    # Even 0 is added, since the integers may stay floats and must not be -0.0.
    y = tensor_ops.shaped(y + like(y, 0 if zero_point is None else zero_point), dims(steps))
    y = dropping_nan(_C_ops.clip(y, float(limits.min), float(limits.max)))
    return dtypes.exact_cast(tensor_ops.shaped(y, dims(steps)), dtype)


def spread(values: Tensor, x: Tensor, axis: int, block_size: int) -> Tensor:
    """Scales or zero points, of any granularity, in a shape that broadcasts to `x`."""
    if block_size < 0:
        raise ModelError(f"block_size {block_size} is negative")
    # Exporters often write the scalar of a whole tensor as a vector of one.
    if list(values.shape) in ([], [1]):
        return tensor_ops.reshape(values, [])
    axis, shape = checked_axis(axis, x.ndim), dims(x)
    if block_size:
        blocks = [*shape[:axis], ceil_div(shape[axis], block_size), *shape[axis + 1 :]]
        require_shape("a scale or zero point", values, blocks)
        return tensor_ops.take(values, tensor_ops.arange(shape[axis]) // scalar(block_size), axis)
    require_broadcast("a scale or zero point", values, [shape[axis]])
    return tensor_ops.reshape(values, dims(values) + [1] * (x.ndim - axis - 1))


@dataclass(frozen=True)
class Packing:
    """`group` codes in base `radix` make one index of `width` bits.

    Indices and bytes both divide evenly into pieces of `piece` bits, so packing and unpacking are
    changes of base.
    """

    radix: int
    group: int

    @classmethod
    def of(cls, bits: int | None, radix: int | None, group: int | None) -> Packing:
        if bits is not None and radix is None and group is None:
            if not 1 <= bits <= 8:
                raise ModelError(f"bits must be from 1 to 8, but is {bits}")
            return cls(2**bits, 1)
        if bits is not None or radix is None or group is None:
            raise ModelError("give either bits, or both radix and group_size")
        if not (2 <= radix <= 256 and 1 <= group < 63 and radix**group < 2**63):
            raise ModelError(f"radix {radix} with group_size {group} is out of range")
        return cls(radix, group)

    @property
    def width(self) -> int:
        return (self.radix**self.group - 1).bit_length()

    @property
    def piece(self) -> int:
        return math.gcd(self.width, 8)

    @property
    def dtype(self) -> DType:
        return paddle.int32 if self.width < 32 else paddle.int64

    def bytes_for(self, count: Dim) -> Dim:
        return ceil_div(ceil_div(count, self.group) * self.width, 8)


@lowers("Pack", versions=(29, 29))
def pack(
    x: Tensor,
    *,
    axis: int,
    bits: int | None = None,
    radix: int | None = None,
    group_size: int | None = None,
) -> Tensor:
    packing, axis = Packing.of(bits, radix, group_size), checked_axis(axis, x.ndim)
    shape = dims(x)
    codes = cast(tensor_ops.as_3d(x, axis), packing.dtype)
    indices = _numbers(codes, packing.radix, packing.group)
    pieces = _digits(indices, 2**packing.piece, packing.width // packing.piece)
    shape[axis] = packing.bytes_for(shape[axis])
    return cast(
        tensor_ops.reshape(_numbers(pieces, 2**packing.piece, 8 // packing.piece), shape),
        paddle.uint8,
    )


@lowers("Unpack", versions=(29, 29))
def unpack(
    x: Tensor,
    count: Int,
    *,
    axis: int,
    bits: int | None = None,
    radix: int | None = None,
    group_size: int | None = None,
) -> Tensor:
    packing, axis = Packing.of(bits, radix, group_size), checked_axis(axis, x.ndim)
    shape = dims(x)
    if not isinstance(count, Sym) and (
        count < 0 or equals(packing.bytes_for(count) == shape[axis], 0)
    ):
        raise ModelError(f"a row of {x.shape[axis]} bytes does not hold {count} codes")
    words = cast(tensor_ops.as_3d(x, axis), packing.dtype)
    per_index = packing.width // packing.piece
    pieces = _digits(words, 2**packing.piece, 8 // packing.piece)
    pieces = tensor_ops.narrow(pieces, 1, 0, ceil_div(count, packing.group) * per_index)
    codes = _digits(_numbers(pieces, 2**packing.piece, per_index), packing.radix, packing.group)
    shape[axis] = count
    return cast(tensor_ops.reshape(tensor_ops.narrow(codes, 1, 0, count), shape), paddle.uint8)


def _powers(base: int, count: int, dtype: DType) -> Tensor:
    return constant([[base**place] for place in range(count)], dtype)


def _digits(x: Tensor, base: int, count: int) -> Tensor:
    """Each number along axis 1 of 3 as `count` digits, the least significant first."""
    if count == 1:
        return x
    before, length, after = dims(x)
    digits = tensor_ops.unsqueeze(x, 2) // _powers(base, count, x.dtype) % like(x, base)
    return tensor_ops.reshape(digits, [before, length * count, after])


def _numbers(x: Tensor, base: int, count: int) -> Tensor:
    """The inverse of `_digits`. Digits missing from the last number are 0."""
    if count == 1:
        return x
    before, length, after = dims(x)
    if not equals(missing := -length % count, 0):
        x = tensor_ops.concat([x, tensor_ops.full([before, missing, after], 0, x.dtype)], 1)
    digits = tensor_ops.reshape(x, [before, ceil_div(length, count), count, after])
    return _C_ops.sum(digits * _powers(base, count, x.dtype), [2], x.dtype, False)
