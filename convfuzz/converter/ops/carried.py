"""The ops that differ on a dtype which Paddle lacks. The pass carry_dtypes puts them in a graph."""

from __future__ import annotations

import math

import paddle
from onnx import TensorProto
from paddle import Tensor, _C_ops

from convfuzz.converter.ops import logic, quantization
from convfuzz.converter.registry import Node, lowers
from convfuzz.converter.sizes.arithmetic import ceil_div
from convfuzz.converter.tensor import dtypes, tensor_ops
from convfuzz.converter.tensor.carried import FORMATS, Floats, rounded, wrapped
from convfuzz.converter.tensor.constants import constant, like
from convfuzz.converter.tensor.dims import Int, checked_axis, dims
from convfuzz.converter.tensor.dtypes import cast, widened
from convfuzz.converter.tensor.positions import require_within
from convfuzz.converter.tensor.products import matmul
from convfuzz.converter.tensor.tensor_ops import where

_ANY = (1, 29)
_BYTES = [[1], [1 << 8], [1 << 16], [1 << 24]]


@lowers("convfuzz.Cast", versions=_ANY, widen=False)
def cast_(
    x: Tensor, *, to: int, source: int = 0, saturate: int = 1, round_mode: str = "up", node: Node
) -> Tensor:
    form = FORMATS.get(to)
    to_float = isinstance(form, Floats) if form else dtypes.from_onnx(to) in dtypes.FLOATS
    if source == TensorProto.UINT64 and to_float:
        # Half of the number, with the lost bit kept in the lowest so that it rounds alike.
        half = _C_ops.bitwise_or(_halved(x), _C_ops.bitwise_and(x, like(x, 1)))
        wide = paddle.float32 if to == TensorProto.FLOAT else paddle.float64
        x = where(x < like(x, 0), cast(half, wide) * constant(2, wide), cast(x, wide))
    if form is None:
        return cast(x, dtypes.from_onnx(to))
    if not isinstance(form, Floats):
        return wrapped(x, form)
    if node.version < 24 and not form.negative_zero:  # These saturated only finite numbers.
        x = cast(x, paddle.float64)
        x = where(_C_ops.isinf(x), like(x, math.nan), x)
    return rounded(x, form, bool(saturate), round_mode)


@lowers("convfuzz.QuantizeLinear", versions=_ANY, widen=False)
def quantize_linear(
    x: Tensor,
    scale: Tensor,
    zero_point: Tensor | None = None,
    *,
    output_dtype: int,
    axis: int = 1,
    block_size: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Tensor:
    division = dtypes.from_onnx(precision) if precision else scale.dtype
    division = division if division in dtypes.FLOATS else paddle.float64

    def narrowed(value: Tensor) -> Tensor:
        return widened(cast(widened(value), division))

    def spread(values: Tensor) -> Tensor:
        return quantization.spread(values, x, axis, block_size)

    form, y = FORMATS[output_dtype], narrowed(narrowed(x) / spread(narrowed(scale)))
    y = y if isinstance(form, Floats) else _C_ops.round(y, 0)
    y = y if zero_point is None else y + spread(cast(zero_point, y.dtype))
    if isinstance(form, Floats):
        return rounded(y, form, bool(saturate))
    return cast(_C_ops.clip(y, float(form.low), float(form.high)), dtypes.from_onnx(form.carrier))


@lowers("convfuzz.DequantizeLinear", versions=_ANY, widen=False)
def dequantize_linear(
    x: Tensor,
    scale: Tensor,
    zero_point: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Tensor:
    y = x if zero_point is None else x - quantization.spread(zero_point, x, axis, block_size)
    y = y * quantization.spread(cast(scale, x.dtype), x, axis, block_size)
    return cast(y, dtypes.from_onnx(output_dtype) if output_dtype else scale.dtype)


@lowers("convfuzz.QLinearMatMul", versions=_ANY, widen=False)
def qlinear_matmul(*operands: Tensor, output_dtype: int = 0) -> Tensor:
    a, a_scale, a_zero, b, b_scale, b_zero, y_scale, y_zero = (
        cast(x, paddle.float32) for x in operands
    )
    if a_scale.ndim == 1 and a.ndim > 1:  # One for each row.
        a_scale, a_zero = tensor_ops.unsqueeze(a_scale, 1), tensor_ops.unsqueeze(a_zero, 1)
    y = matmul((a - a_zero) * a_scale, (b - b_zero) * b_scale)
    if output_dtype:
        return quantize_linear(y, y_scale, y_zero, output_dtype=output_dtype)
    return quantization.quantize_linear(y, y_scale, operands[-1])


@lowers("convfuzz.BitShift", versions=_ANY, widen=False)
def bit_shift(x: Tensor, amount: Tensor, *, direction: str) -> Tensor:
    y = logic.bit_shift(x, amount, direction=direction)
    if direction == "LEFT" or x.dtype != paddle.int64:
        return y
    # The top bit of a uint64 is no sign, so the copies that a shift makes of it are cleared.
    copies = logic.bit_shift(like(x, -(2**63)), amount, direction=direction) * like(x, 2)
    inside = _C_ops.logical_and(amount >= like(x, 0), amount < like(x, 64))
    kept = where(inside, _C_ops.bitwise_not(copies), like(x, 0))
    return _C_ops.bitwise_and(y, kept)


def _halved(x: Tensor) -> Tensor:
    return _C_ops.bitwise_and(_C_ops.bitwise_right_shift(x, like(x, 1), True), like(x, 2**63 - 1))


@lowers("convfuzz.Div", versions=_ANY)
def div(a: Tensor, b: Tensor) -> Tensor:
    """Of uint64. Twice the quotient of half of `a` is at most 1 short."""
    huge, top = b < like(b, 0), like(a, -(2**63))
    estimate = _C_ops.floor_divide(_halved(a), where(huge, like(b, 1), b)) * like(a, 2)
    estimate = where(huge, like(a, 0), estimate)
    short = _C_ops.bitwise_xor(a - estimate * b, top) >= _C_ops.bitwise_xor(b, top)
    return estimate + like(a, short)


@lowers("convfuzz.Mod", versions=_ANY)
def mod(a: Tensor, b: Tensor) -> Tensor:
    return a - div(a, b) * b


@lowers("convfuzz.Sign", versions=_ANY)
def sign(x: Tensor) -> Tensor:
    return like(x, _C_ops.not_equal(x, like(x, 0)))


@lowers("convfuzz.Identity", versions=_ANY)
def below_the_top_bit(x: Tensor) -> Tensor:
    """Stands before an op that would read the top bit of a uint64 as a sign."""
    require_within(x, 0, 2**63 - 1, "uint64 operand, which this op takes only below 2**63,")
    return x


@lowers("convfuzz.Pack", versions=_ANY, widen=False)
def pack(
    x: Tensor,
    *,
    axis: int,
    bits: int | None = None,
    radix: int | None = None,
    group_size: int | None = None,
) -> Tensor:
    """Into uint32 words, which hold the same stream of bits as bytes do."""
    stream = quantization.pack(widened(x), axis=axis, bits=bits, radix=radix, group_size=group_size)
    axis, shape = checked_axis(axis, x.ndim), dims(widened(stream))
    rows = tensor_ops.as_3d(cast(stream, paddle.int64), axis)
    before, length, after = dims(rows)
    shape[axis] = ceil_div(length, 4)
    padding = tensor_ops.full([before, 3, after], 0, rows.dtype)
    rows = tensor_ops.narrow(tensor_ops.concat([rows, padding], 1), 1, 0, 4 * shape[axis])
    parts = tensor_ops.reshape(rows, [before, shape[axis], 4, after]) * constant(_BYTES)
    return tensor_ops.reshape(_C_ops.sum(parts, [2], rows.dtype, False), shape)


@lowers("convfuzz.Unpack", versions=_ANY)
def unpack(
    x: Tensor,
    count: Int,
    *,
    axis: int,
    bits: int | None = None,
    radix: int | None = None,
    group_size: int | None = None,
) -> Tensor:
    axis, shape = checked_axis(axis, x.ndim), dims(x)
    shape[axis] *= 4
    parts = tensor_ops.unsqueeze(tensor_ops.as_3d(x, axis), 2) // constant(_BYTES) % constant(256)
    length = quantization.Packing.of(bits, radix, group_size).bytes_for(count)
    stream = tensor_ops.narrow(tensor_ops.reshape(parts, shape), axis, 0, length)
    return quantization.unpack(
        stream, count, axis=axis, bits=bits, radix=radix, group_size=group_size
    )
