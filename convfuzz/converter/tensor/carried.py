"""The dtypes that Paddle lacks, each carried in one that it has and that holds all its values.

uint64 alone has no such dtype. It is carried as its bits, in an int64.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import paddle
from onnx import TensorProto
from paddle import Tensor, _C_ops

from convfuzz.converter.errors import ModelError
from convfuzz.converter.tensor import dtypes
from convfuzz.converter.tensor.constants import like
from convfuzz.converter.tensor.dtypes import cast, is_float
from convfuzz.converter.tensor.tensor_ops import where


@dataclass(frozen=True)
class Integers:
    carrier: int
    bits: int
    low: int = 0

    @property
    def high(self) -> int:
        return self.low + 2**self.bits - 1


@dataclass(frozen=True)
class Floats:
    fraction: int
    """The number of bits after the point."""
    least_exponent: int
    """That of the least normal number."""
    high: float
    overflow: float | None = None
    """What a number past `high` becomes, unless it saturates. Some formats always do."""
    negative_zero: bool = True
    carrier: int = TensorProto.FLOAT


FORMATS: dict[int, Integers | Floats] = {
    TensorProto.INT2: Integers(TensorProto.INT8, 2, -2),
    TensorProto.UINT2: Integers(TensorProto.UINT8, 2),
    TensorProto.INT4: Integers(TensorProto.INT8, 4, -8),
    TensorProto.UINT4: Integers(TensorProto.UINT8, 4),
    TensorProto.UINT16: Integers(TensorProto.INT32, 16),
    TensorProto.UINT32: Integers(TensorProto.INT64, 32),
    TensorProto.UINT64: Integers(TensorProto.INT64, 64),
    TensorProto.FLOAT4E2M1: Floats(1, 0, 6),
    TensorProto.FLOAT6E2M3: Floats(3, 0, 7.5),
    TensorProto.FLOAT6E3M2: Floats(2, -2, 28),
    TensorProto.FLOAT8E4M3FN: Floats(3, -6, 448, math.nan),
    TensorProto.FLOAT8E4M3FNUZ: Floats(3, -7, 240, math.nan, negative_zero=False),
    TensorProto.FLOAT8E5M2: Floats(2, -14, 57344, math.inf),
    TensorProto.FLOAT8E5M2FNUZ: Floats(2, -15, 57344, math.nan, negative_zero=False),
    TensorProto.FLOAT8E8M0: Floats(0, -127, 2.0**127, math.nan),
}


def wrapped(x: Tensor, form: Integers) -> Tensor:
    """`x` without its fraction and its higher bits, as Cast makes it."""
    if form.bits == 64 and is_float(x):
        x = cast(x, paddle.float64)
        x = where(x >= like(x, 2.0**63), x - like(x, 2.0**64), x)
    x = cast(x, paddle.int64)
    if form.bits < 64:
        low = like(x, form.low)
        x = _C_ops.bitwise_and(x - low, like(x, 2**form.bits - 1)) + low
    return cast(x, dtypes.from_onnx(form.carrier))


def rounded(x: Tensor, form: Floats, saturate: bool, mode: str = "up") -> Tensor:
    """The nearest number of the format, ties to even. `mode` is for one of powers of two alone."""
    x = cast(x, paddle.float64)
    # The cap keeps an infinity in the arithmetic, and still overflows.
    size = where(_C_ops.isinf(x), like(x, 4 * form.high), _C_ops.abs(x))
    normal = _C_ops.maximum(size, like(x, 2.0**form.least_exponent))
    power = _C_ops.elementwise_pow(like(x, 2), _C_ops.floor(_C_ops.log2(normal)))
    # Just under a power of two, the logarithm rounds up to a whole number.
    power = where(power > normal, power * like(x, 0.5), power)
    if form.fraction:
        step = power * like(x, 2.0**-form.fraction)
        size = _C_ops.round(size / step, 0) * step
    else:
        size = _whole_steps(normal / power, mode) * power
    overflow = form.high if saturate or form.overflow is None else form.overflow
    size = where(size > like(x, form.high), like(x, overflow), size)
    if form.fraction:
        size = _C_ops.copysign(size, x)
    if not form.negative_zero:
        size = where(_C_ops.abs(size) <= like(x, 0), like(x, 0), size)
    nan = 0 if form.overflow is None else math.nan
    return cast(where(_C_ops.isnan(x), like(x, nan), size), paddle.float32)


def _whole_steps(steps: Tensor, mode: str) -> Tensor:
    if mode not in ("up", "down", "nearest"):
        raise ModelError(f"there is no round_mode {mode!r}")
    if mode == "nearest":
        return _C_ops.round(steps, 0)
    return _C_ops.ceil(steps) if mode == "up" else _C_ops.floor(steps)
