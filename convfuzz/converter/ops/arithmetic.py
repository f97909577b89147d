"""Elementwise arithmetic, rounding, and the elementary functions."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

import paddle
from paddle import Tensor, _C_ops

from convfuzz.converter.errors import ModelError
from convfuzz.converter.registry import Node, lowers
from convfuzz.converter.tensor import tensor_ops
from convfuzz.converter.tensor.constants import like
from convfuzz.converter.tensor.dims import broadcast, dims
from convfuzz.converter.tensor.dtypes import cast, is_float
from convfuzz.converter.tensor.elementwise import (
    Binary,
    combined,
    equal,
    known_number,
    lowers_binary,
    lowers_unary,
    require_one_shape,
)

lowers_binary("Add", _C_ops.add, versions=(7, 14))
lowers_binary("Sub", _C_ops.subtract, versions=(7, 14))
lowers_binary("Mul", _C_ops.multiply, versions=(7, 14))

lowers_unary("Abs", _C_ops.abs, versions=(6, 13))
lowers_unary("Sign", _C_ops.sign, versions=(9, 13))
lowers_unary("Floor", _C_ops.floor, versions=(6, 13))
lowers_unary("Ceil", _C_ops.ceil, versions=(6, 13))
lowers_unary("Reciprocal", _C_ops.reciprocal, versions=(6, 13))
lowers_unary("Expm1", _C_ops.expm1, versions=(29, 29))
lowers_unary("Log", _C_ops.log, versions=(6, 13))
lowers_unary("Log1p", _C_ops.log1p, versions=(29, 29))

lowers_unary("Sin", _C_ops.sin, versions=(7, 22))
lowers_unary("Cos", _C_ops.cos, versions=(7, 22))
lowers_unary("Tan", _C_ops.tan, versions=(7, 22))
lowers_unary("Asin", _C_ops.asin, versions=(7, 22))
lowers_unary("Acos", _C_ops.acos, versions=(7, 22))
lowers_unary("Atan", _C_ops.atan, versions=(7, 22))
lowers_unary("Sinh", _C_ops.sinh, versions=(9, 22))
lowers_unary("Cosh", _C_ops.cosh, versions=(9, 22))
lowers_unary("Tanh", _C_ops.tanh, versions=(6, 13))
lowers_unary("Asinh", _C_ops.asinh, versions=(9, 22))
lowers_unary("Acosh", _C_ops.acosh, versions=(9, 22))
lowers_unary("Atanh", _C_ops.atanh, versions=(9, 22))


@lowers("Neg", versions=(6, 13))
def neg(x: Tensor) -> Tensor:
    # paddle.neg adds a bias of 0, which turns -0.0 into 0.0.
    return _C_ops.multiply(x, like(x, -1))


@lowers("Round", versions=(11, 22))
def round_(x: Tensor) -> Tensor:
    return _C_ops.round(x, 0)


@lowers("Sqrt", versions=(6, 13))
def sqrt(x: Tensor) -> Tensor:
    # The float32 kernel is an approximation that gives NaN for infinity.
    return _C_ops.sqrt(cast(x, paddle.float64))


@lowers("Erf", versions=(9, 13))
def erf(x: Tensor) -> Tensor:
    return _C_ops.erf(x if is_float(x) else cast(x, paddle.float64))


def _minus_one_where(condition: Tensor, x: Tensor) -> Tensor:
    """-1 where the condition holds and 1 elsewhere, in the dtype of `x`."""
    return _C_ops.subtract(like(x, 1), _C_ops.multiply(like(x, condition), like(x, 2)))


def _sign_or_one(x: Tensor) -> Tensor:
    return _minus_one_where(_C_ops.less_than(x, like(x, 0)), x)


@lowers("Exp", versions=(6, 13))
def exp(x: Tensor) -> Tensor:
    # Paddle's exp bottoms out at a subnormal number, even for -inf.
    vanishes = like(x, -104 if x.dtype == paddle.float32 else -746)
    return _C_ops.multiply(_C_ops.exp(x), cast(_C_ops.greater_than(x, vanishes), x.dtype))


@lowers("Div", versions=(7, 14))
def div(a: Tensor, b: Tensor) -> Tensor:
    if is_float(a):
        return combined(_C_ops.divide, a, b)
    if known_number(b) not in (None, -1):
        return combined(_C_ops.trunc_divide, a, b)
    # Dividing the least integer by -1 kills the process, so both operands change sign there.
    flip = _minus_one_where(_C_ops.equal(b, like(b, -1)), b)
    a, b = combined(_C_ops.multiply, a, flip), _C_ops.multiply(b, flip)
    return combined(_C_ops.trunc_divide, a, b)


@lowers("Mod", versions=(10, 28))
def mod(a: Tensor, b: Tensor, *, fmod: int, node: Node) -> Tensor:
    if fmod not in (0, 1):
        raise ModelError(f"fmod must be 0 or 1, but is {fmod}")
    if not is_float(a):
        return _integer_mod(a, b, truncate=bool(fmod))
    if fmod:
        # Between positive numbers, the floored remainder is the truncated one.
        sign = _sign_or_one(a)
        size = combined(_C_ops.remainder, _C_ops.multiply(a, sign), _C_ops.abs(b))
        return combined(_C_ops.multiply, size, sign)
    if node.version < 28:
        raise ModelError("before opset 28, floating-point operands need fmod=1")
    # Even a zero takes the sign of the divisor, which Paddle's does not.
    size = _C_ops.abs(combined(_C_ops.remainder, a, b))
    return combined(_C_ops.multiply, size, _sign_or_one(b))


def _integer_mod(a: Tensor, b: Tensor, truncate: bool) -> Tensor:
    # Dividing the least integer by -1 kills the process, and 1 leaves the same remainder.
    b = _C_ops.multiply(b, _minus_one_where(_C_ops.equal(b, like(b, -1)), b))
    if not truncate:
        return combined(_C_ops.remainder, a, b)
    whole = combined(_C_ops.multiply, combined(_C_ops.trunc_divide, a, b), b)
    return combined(_C_ops.subtract, a, whole)


@lowers("Pow", versions=(7, 15))
def pow_(x: Tensor, y: Tensor) -> Tensor:
    exponent = known_number(y)
    if exponent in (2, 3) and y.ndim <= x.ndim:
        # These are the powers in normalisations and Gelu, and the kernel is eight times slower.
        square = _C_ops.multiply(x, x)
        return tensor_ops.shaped(square if exponent == 2 else _C_ops.multiply(square, x), dims(x))
    if is_float(x) and x.dtype == y.dtype:
        return combined(_C_ops.elementwise_pow if exponent not in (None, 1) else _power, x, y)
    shape = broadcast(dims(x), dims(y))
    x, y = tensor_ops.expand(x, shape), tensor_ops.expand(y, shape)
    if not is_float(x) and not is_float(y):
        return _integer_power(x, y)
    base = cast(x, paddle.float64)
    power = _power(base, cast(y, paddle.float64))
    if not is_float(x):
        # float64 cannot hold the powers past 2**53.
        whole = cast(y, paddle.int64)
        is_whole = equal(like(y, whole), y)
        return _C_ops.where(is_whole, _integer_power(x, whole), like(x, power))
    if y.dtype == paddle.int64:
        # As a float64, an odd exponent past 2**53 is even, and loses the sign of the base.
        # Smaller ones are left alone, since copysign has no gradient at 0.
        huge = _C_ops.greater_equal(_C_ops.abs(like(base, y)), like(base, 2**53))
        rounded = _C_ops.logical_and(_has_bit(y, 0), huge)
        return _C_ops.where(rounded, _C_ops.copysign(power, base), power)
    return power


def _power(x: Tensor, y: Tensor) -> Tensor:
    power = _C_ops.elementwise_pow(x, y)
    # Paddle's kernel overflows on the greatest float64 to the power of 1.
    overflowed = combined(_C_ops.logical_and, _C_ops.isinf(power), equal(y, like(y, 1)))
    return tensor_ops.where(overflowed, x, power)


def _has_bit(x: Tensor, bit: int) -> Tensor:
    return cast(_C_ops.bitwise_and(x, like(x, 1 << bit)), paddle.bool)


def _integer_power(x: Tensor, y: Tensor) -> Tensor:
    """x**y by repeated squaring, for operands of one shape. Paddle's kernel rounds past 2**53."""
    # With a negative exponent, the power truncates to 0 unless the base is 1 or -1.
    negative = _C_ops.less_than(y, like(y, 0))
    vanishes = _C_ops.logical_and(negative, _C_ops.not_equal(_C_ops.abs(x), like(x, 1)))
    x = tensor_ops.where(vanishes, like(x, 0), x)
    # Past 63 only the powers of 0, 1 and -1 fit, and those depend on the last bit alone.
    beyond = _C_ops.logical_or(negative, _C_ops.greater_than(y, like(y, 63)))
    y = _C_ops.where(beyond, _C_ops.add(like(y, _has_bit(y, 0)), like(y, 62)), y)
    result = ones = tensor_ops.full(dims(x), 1, x.dtype)
    for bit in range(6):
        result = _C_ops.multiply(result, _C_ops.where(_has_bit(y, bit), x, ones))
        x = _C_ops.multiply(x, x)
    return result


def _folded(kernel: Binary, operands: Sequence[Tensor], node: Node) -> Tensor:
    if node.version < 8:
        require_one_shape(operands)
    return functools.reduce(functools.partial(combined, kernel), operands)


@lowers("Max", versions=(6, 13))
def max_(*operands: Tensor, node: Node) -> Tensor:
    return _folded(_C_ops.maximum, operands, node)


@lowers("Min", versions=(6, 13))
def min_(*operands: Tensor, node: Node) -> Tensor:
    return _folded(_C_ops.minimum, operands, node)


@lowers("Sum", versions=(6, 13))
def sum_(*operands: Tensor, node: Node) -> Tensor:
    return _folded(_C_ops.add, operands, node)


@lowers("Mean", versions=(6, 13))
def mean(*operands: Tensor, node: Node) -> Tensor:
    total = _folded(_C_ops.add, operands, node)
    return _C_ops.divide(total, like(total, len(operands)))


@lowers("Clip", versions=(6, 6))
def clip_by_attributes(x: Tensor, *, min: float, max: float) -> Tensor:
    return clip(x, like(x, min), like(x, max))


@lowers("Clip", versions=(11, 13))
def clip(x: Tensor, low: Tensor | None = None, high: Tensor | None = None) -> Tensor:
    low, high = _bound(low, "min"), _bound(high, "max")
    if low is not None and high is not None and is_float(x):
        # Paddle's kernel is one pass, but refuses bounds that cross.
        least, most = known_number(low), known_number(high)
        if least is not None and most is not None and -math.inf < least <= most < math.inf:
            return _C_ops.clip(x, low, high)
    x = x if low is None else _C_ops.maximum(x, low)
    return x if high is None else _C_ops.minimum(x, high)


def _bound(value: Tensor | None, name: str) -> Tensor | None:
    # Some exporters write a vector of one, which runtimes accept.
    if value is not None and list(value.shape) not in ([], [1], [-1]):
        raise ModelError(f"{name} must be a scalar, but has shape {list(value.shape)}")
    return None if value is None else tensor_ops.reshape(value, [])
