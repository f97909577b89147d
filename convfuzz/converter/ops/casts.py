"""Conversions between dtypes, of values and of bits."""

from __future__ import annotations

import math
from dataclasses import dataclass

import paddle
from paddle import Tensor, _C_ops

from convfuzz.converter.errors import BITS_OF_NAN, ModelError
from convfuzz.converter.registry import lowers
from convfuzz.converter.sizes.arithmetic import product
from convfuzz.converter.tensor import dtypes, tensor_ops
from convfuzz.converter.tensor.constants import constant, constant_array, like
from convfuzz.converter.tensor.dims import dims
from convfuzz.converter.tensor.mode import eagerly, tracing
from convfuzz.converter.tensor.symbols import require, symbol


# `saturate` and `round_mode` concern only the 8-bit floats, which Paddle's ten dtypes leave out.
@lowers("Cast", versions=(6, 28), widen=False)
def cast(x: Tensor, *, to: int) -> Tensor:
    return dtypes.cast(x, dtypes.from_onnx(to))


@lowers("CastLike", versions=(15, 25), widen=False)
def cast_like(x: Tensor, target: Tensor) -> Tensor:
    return dtypes.cast(x, target.dtype)


@lowers("BitCast", versions=(26, 26), widen=False)
def bit_cast(x: Tensor, *, to: int) -> Tensor:
    dtype = dtypes.from_onnx(to)
    old, new = dtypes.to_numpy(x.dtype), dtypes.to_numpy(dtype)
    if old.itemsize != new.itemsize:
        raise ModelError(f"{old.name} and {new.name} differ in width")
    if old.itemsize == 1 or old == new or 0 in x.shape:
        return dtypes.cast(x, dtype)
    if not tracing():
        return _C_ops.view_dtype(x.detach().contiguous(), dtype)
    # Paddle Inference cannot run view_dtype, so an export works the bits out by arithmetic.
    bits = _bits_of(x) if dtypes.is_float(x) else dtypes.cast(x, paddle.int64)
    if dtype not in _FORMATS:
        return dtypes.cast(bits, dtype)
    if dtype == paddle.bfloat16:
        return _looked_up(bits, dtype)
    wide = dtypes.WIDER.get(dtype, dtype)
    return dtypes.cast(_converted(_value_of(bits, _FORMATS[dtype]), wide), dtype)


@dataclass(frozen=True)
class _Format:
    """The widths of the fields of an IEEE 754 number, after its sign bit."""

    exponent: int
    fraction: int

    @property
    def bias(self) -> int:
        return (1 << self.exponent - 1) - 1

    @property
    def infinity(self) -> int:
        return (1 << self.exponent) - 1 << self.fraction

    @property
    def sign(self) -> int:
        """The sign bit, as a signed integer."""
        return -1 << self.exponent + self.fraction


_FORMATS = {
    paddle.float16: _Format(5, 10),
    paddle.bfloat16: _Format(8, 7),
    paddle.float32: _Format(8, 23),
    paddle.float64: _Format(11, 52),
}


def _looked_up(bits: Tensor, dtype: dtypes.DType) -> Tensor:
    """16-bit floats from a table of them all. An exported cast to bfloat16 loses subnormals."""
    with eagerly():
        patterns = dtypes.cast(tensor_ops.arange(1 << 16), paddle.int16)
        table = dtypes.array_of(_C_ops.view_dtype(patterns, dtype))
    shape = dims(bits)
    places = tensor_ops.reshape(_C_ops.bitwise_and(bits, like(bits, 0xFFFF)), [product(shape)])
    return tensor_ops.reshape(tensor_ops.take(constant_array(table), places, 0), shape)


def _converted(x: Tensor, dtype: dtypes.DType) -> Tensor:
    """A cast between float32 and float64 that keeps subnormals, the images of small integers.

    Paddle Inference flushes them to zero in a cast, so they cross it with the least normal float32
    added to them.
    """
    if x.dtype == dtype:
        return x
    least = like(x, 2.0**-126)
    tiny = _C_ops.less_than(_C_ops.abs(x), least)
    lift = _C_ops.copysign(tensor_ops.where(tiny, least, like(x, 0)), x)
    lifted, lift = dtypes.cast(_exact_sum(x, lift), dtype), dtypes.cast(lift, dtype)
    return _C_ops.copysign(_exact_sum(lifted, _C_ops.multiply(lift, like(lift, -1))), lift)


def _exact_sum(a: Tensor, b: Tensor) -> Tensor:
    """A scatter adds by MKL, which keeps subnormal numbers."""
    count = product(shape := dims(a))
    a, b = (tensor_ops.reshape(x, [count]) for x in (a, b))
    places = tensor_ops.reshape(tensor_ops.arange(count), [count, 1])
    return tensor_ops.reshape(
        tensor_ops.shaped(_C_ops.scatter_nd_add(a, places, b), [count]), shape
    )


def _power_of_two(exponent: Tensor) -> Tensor:
    return _C_ops.elementwise_pow(like(exponent, 2), exponent)


def _bits_of(x: Tensor) -> Tensor:
    """The bits of floats, as int64 values with the sign bit extended."""
    form, x = _FORMATS[x.dtype], _converted(dtypes.widened(x), paddle.float64)
    count = product(dims(x))
    nans = tensor_ops.reshape(dtypes.cast(_C_ops.isnan(x), paddle.int64), [count])
    nans = tensor_ops.concat([constant([0]), nans], 0)
    require(symbol(_C_ops.sum(nans, [0], paddle.int64, False)) == 0, BITS_OF_NAN)
    finite = _C_ops.isfinite(x)
    size = tensor_ops.where(finite, _C_ops.abs(x), like(x, 0))
    normal = _C_ops.maximum(size, like(x, 2.0 ** (1 - form.bias)))
    exponent = _C_ops.floor(_C_ops.log2(normal))
    # Just under a power of two, the logarithm rounds up to a whole number.
    too_high = _C_ops.greater_than(_power_of_two(exponent), normal)
    exponent = _C_ops.subtract(exponent, like(x, too_high))
    significand = _C_ops.divide(size, _power_of_two(exponent))
    low = dtypes.cast(_C_ops.multiply(significand, like(x, 1 << form.fraction)), paddle.int64)
    # The leading 1 of a normal number carries into the exponent field.
    field = like(low, _C_ops.add(exponent, like(x, form.bias - 1)))
    bits = _C_ops.add(_C_ops.multiply(field, like(low, 1 << form.fraction)), low)
    bits = tensor_ops.where(finite, bits, like(bits, form.infinity))
    negative = _C_ops.less_than(
        _C_ops.copysign(tensor_ops.full(dims(x), 1, x.dtype), x), like(x, 0)
    )
    return _C_ops.add(bits, _C_ops.multiply(like(bits, negative), like(bits, form.sign)))


def _value_of(bits: Tensor, form: _Format) -> Tensor:
    """The inverse of `_bits_of`, in float64."""
    unit, one = like(bits, 1 << form.fraction), like(bits, 1)
    size = _C_ops.bitwise_and(bits, like(bits, ~form.sign))
    field = _C_ops.maximum(_C_ops.floor_divide(size, unit), one)
    low = _C_ops.subtract(size, _C_ops.multiply(_C_ops.subtract(field, one), unit))
    value = dtypes.cast(low, paddle.float64)
    exponent = like(value, _C_ops.subtract(field, like(bits, form.bias)))
    value = _C_ops.multiply(_C_ops.divide(value, like(value, unit)), _power_of_two(exponent))
    if form.bias == 1023:
        # An export flushes a subnormal product to zero, but a remainder is made bit by bit.
        least = like(value, 2.0**-1022)
        lifted = _C_ops.divide(like(value, _C_ops.add(low, unit)), like(value, unit))
        subnormal = _C_ops.remainder(_C_ops.multiply(lifted, least), least)
        value = _chosen(_C_ops.less_than(size, unit), subnormal, value)
    infinity = like(bits, form.infinity)
    value = _chosen(_C_ops.equal(size, infinity), like(value, math.inf), value)
    value = _chosen(_C_ops.greater_than(size, infinity), like(value, math.nan), value)
    return _C_ops.copysign(value, like(value, bits))


def _chosen(condition: Tensor, then: Tensor, otherwise: Tensor) -> Tensor:
    """Only a scalar is broadcast, since an export does that by arithmetic, which flushes."""
    then = then if then.ndim else tensor_ops.expand(then, dims(condition))
    return _C_ops.where(condition, then, otherwise)
