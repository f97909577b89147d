"""Activation functions, and the gated units made of them."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

import paddle
from paddle import Tensor, _C_ops

from convfuzz.converter.errors import ModelError
from convfuzz.converter.registry import lowers
from convfuzz.converter.tensor import tensor_ops
from convfuzz.converter.tensor.constants import known, like
from convfuzz.converter.tensor.dims import dims, require_broadcast
from convfuzz.converter.tensor.dtypes import cast, is_float
from convfuzz.converter.tensor.elementwise import lowers_unary, require_one_shape
from convfuzz.converter.tensor.mode import tracing
from convfuzz.converter.tensor.products import scaled

_LINEAR_FROM = 40.0
"""Where softplus(x) is x even in float64. Paddle's default, 20, is off by 2e-9."""
_EXPONENTIAL_BELOW = -80.0
"""Where sigmoid(x) is the square of sigmoid(x / 2) even in float64."""

lowers_unary("Sigmoid", _C_ops.sigmoid, versions=(6, 13))
lowers_unary("Softsign", _C_ops.softsign, versions=(1, 22))


@lowers("Relu", versions=(6, 14))
def relu(x: Tensor) -> Tensor:
    # Paddle's relu turns NaN into 0, lacks integers, and is no faster.
    return _C_ops.maximum(x, like(x, 0))


@lowers("LeakyRelu", versions=(6, 16))
def leaky_relu(x: Tensor, *, alpha: float) -> Tensor:
    # Paddle takes the greater of x and alpha * x, which for 0 * -inf is -inf.
    return _sloped(x, like(x, 0)) if alpha == 0 else _C_ops.leaky_relu(x, alpha)


@lowers("PRelu", versions=(7, 16))
def prelu(x: Tensor, slope: Tensor) -> Tensor:
    require_broadcast("slope", slope, dims(x))
    sizes = [1] * (x.ndim - slope.ndim) + list(slope.shape)
    if is_float(x) and x.ndim > 1 and 0 not in x.shape and _is_finite_by_channel(slope, sizes):
        mode = "all" if sizes[1] == 1 else "channel"
        if mode == "all" or sizes[1] == x.shape[1]:
            return _C_ops.prelu(x, tensor_ops.reshape(slope, [sizes[1]]), "NCHW", mode)
    return _sloped(x, slope)


def _is_finite_by_channel(slope: Tensor, sizes: list[int]) -> bool:
    """Paddle's kernel multiplies 0 by the slope too, so it needs one that is finite."""
    if any(size != 1 for size in (sizes[0], *sizes[2:])) or (values := known(slope)) is None:
        return False
    return _is_finite(values)


def _is_finite(values: list | float) -> bool:
    return all(map(_is_finite, values)) if isinstance(values, list) else math.isfinite(values)


def _sloped(x: Tensor, slope: Tensor) -> Tensor:
    factor = tensor_ops.where(_C_ops.less_than(x, like(x, 0)), slope, like(x, 1))
    return tensor_ops.shaped(_C_ops.multiply(x, factor), dims(x))


@lowers("Elu", versions=(6, 22))
def elu(x: Tensor, *, alpha: float) -> Tensor:
    return _C_ops.elu(x, alpha)


@lowers("Selu", versions=(6, 22))
def selu(x: Tensor, *, alpha: float, gamma: float) -> Tensor:
    return _C_ops.multiply(_C_ops.elu(x, alpha), like(x, gamma))


@lowers("Celu", versions=(12, 28))
def celu(x: Tensor, *, alpha: float) -> Tensor:
    if alpha == 0:
        raise ModelError("alpha is a divisor, and must not be 0")
    # The gradient of Paddle's celu is NaN where exp(x / alpha) overflows, so it sees no such x.
    zero = like(x, 0)
    return _C_ops.add(_C_ops.maximum(x, zero), _C_ops.celu(_C_ops.minimum(x, zero), alpha))


@lowers("Gelu", versions=(20, 20))
def gelu(x: Tensor, *, approximate: str, fused: int = 0) -> Tensor:
    if approximate not in ("none", "tanh"):
        raise ModelError(f"approximate must be 'none' or 'tanh', but is {approximate!r}")
    if approximate == "tanh" or fused:  # The nodes that were fused overflow as the kernel does.
        return _C_ops.gelu(x, approximate == "tanh")
    # Paddle doubles a large x before it halves it, which may overflow. Gelu never exceeds this cap.
    return _C_ops.minimum(_C_ops.gelu(x, False), _C_ops.maximum(x, like(x, 1)))


@lowers("HardSigmoid", versions=(6, 22))
def hard_sigmoid(x: Tensor, *, alpha: float, beta: float) -> Tensor:
    return _C_ops.hardsigmoid(x, alpha, beta)


@lowers("HardSwish", versions=(14, 22))
def hard_swish(x: Tensor) -> Tensor:
    # Paddle's hardswish multiplies by 6 before it divides, which may overflow.
    return _C_ops.multiply(x, _C_ops.hardsigmoid(x, 1 / 6, 0.5))


@lowers("Swish", versions=(24, 24))
def swish(x: Tensor, *, alpha: float) -> Tensor:
    # The gradient of Paddle's silu is NaN where exp(-x) overflows.
    return _C_ops.multiply(x, _C_ops.sigmoid(scaled(x, alpha)))


@lowers("Softplus", versions=(1, 22))
def softplus(x: Tensor) -> Tensor:
    return _with_tail(x, _C_ops.softplus(x, 1.0, _LINEAR_FROM), lambda _, softplus: softplus)


@lowers("Mish", versions=(18, 22))
def mish(x: Tensor) -> Tensor:
    return _with_tail(
        x,
        _C_ops.mish(x, _LINEAR_FROM),
        lambda x, softplus: _C_ops.multiply(x, _C_ops.tanh(softplus)),
    )


def _with_tail(x: Tensor, y: Tensor, formula: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
    """Paddle's kernels take log(1 + exp(x)), which loses the digits of a negative x.

    Where exp(x) underflows they are right again, and Paddle's exp is not.
    """
    least = like(x, -700 if x.dtype == paddle.float64 else -87)
    in_tail = _C_ops.logical_and(_C_ops.less_than(x, like(x, -1)), _C_ops.greater_than(x, least))
    tail = tensor_ops.where(in_tail, x, like(x, 0))
    return tensor_ops.where(in_tail, formula(tail, _C_ops.log1p(_C_ops.exp(tail))), y)


@lowers("ThresholdedRelu", versions=(10, 22))
def thresholded_relu(x: Tensor, *, alpha: float) -> Tensor:
    # Paddle's kernel multiplies by the mask, which gives NaN for NaN and for -inf.
    return tensor_ops.where(_C_ops.greater_than(x, like(x, alpha)), x, like(x, 0))


@lowers("Shrink", versions=(9, 9))
def shrink(x: Tensor, *, bias: float, lambd: float) -> Tensor:
    real = x if is_float(x) else cast(x, paddle.float64)
    below = _C_ops.less_than(real, like(real, -lambd))
    # Without a gap or a jump the op is the identity, whose slope at 0 is 1 too.
    compare = _C_ops.greater_than if lambd or bias else _C_ops.greater_equal
    above = compare(real, like(real, lambd))
    # Integers stay integers if they can, since float64 rounds those past 2**53.
    x = x if bias.is_integer() and abs(bias) < 2**31 else real
    offset = like(x, bias)
    otherwise = tensor_ops.where(above, _C_ops.subtract(x, offset), like(x, 0))
    return _C_ops.where(below, _C_ops.add(x, offset), otherwise)


@lowers("GeGLU", versions=(29, 29))
def geglu(gate: Tensor, value: Tensor, *, approximate: str) -> Tensor:
    require_one_shape([gate, value])
    if approximate != "tanh":
        # Near 0 Gelu halves the gate, and an export would flush a subnormal half.
        tiny = _C_ops.less_than(_C_ops.abs(gate), like(gate, 1e-30))
        # The value magnifies the error of an export's float32 erf in the negative tail.
        wide = cast(gate, paddle.float64) if tracing() else gate
        exact = cast(gelu(wide, approximate=approximate), gate.dtype)
        activated = tensor_ops.where(tiny, gate, exact)
        return _C_ops.multiply(activated, tensor_ops.where(tiny, scaled(value, 0.5), value))
    # (1 + tanh(u)) / 2 is sigmoid(2u), which does not cancel in the negative tail.
    scale = math.sqrt(8 / math.pi)
    curve = scaled(_C_ops.multiply(gate, gate), 0.044715 * scale)
    twice_u = _C_ops.multiply(gate, _C_ops.add(curve, like(gate, scale)))
    return _gated(gate, value, twice_u)


@lowers("SwiGLU", versions=(28, 28))
def swiglu(gate: Tensor, value: Tensor, *, alpha: float) -> Tensor:
    require_one_shape([gate, value])
    return _gated(gate, value, scaled(gate, alpha))


def _gated(gate: Tensor, value: Tensor, x: Tensor) -> Tensor:
    """gate * value * sigmoid(x), in steps that are not subnormal, since an export flushes those."""
    tail = _C_ops.less_than(x, like(x, _EXPONENTIAL_BELOW))
    share = _C_ops.sigmoid(_C_ops.where(tail, scaled(x, 0.5), x))
    swap = _C_ops.less_than(_C_ops.abs(gate), _C_ops.abs(value))
    larger, smaller = tensor_ops.where(swap, value, gate), tensor_ops.where(swap, gate, value)
    factors = [larger, share, tensor_ops.where(tail, share, like(x, 1)), smaller]
    return functools.reduce(_C_ops.multiply, factors)
