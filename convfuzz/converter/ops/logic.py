"""Comparisons, boolean and bitwise logic, and Where."""

from __future__ import annotations

import math

import paddle
from paddle import Tensor, _C_ops

from convfuzz.converter.errors import ModelError
from convfuzz.converter.registry import lowers
from convfuzz.converter.tensor import tensor_ops
from convfuzz.converter.tensor.constants import like
from convfuzz.converter.tensor.dims import dims
from convfuzz.converter.tensor.elementwise import combined, equal, lowers_binary, lowers_unary

lowers_binary("And", _C_ops.logical_and, versions=(7, 7))
lowers_binary("Or", _C_ops.logical_or, versions=(7, 7))
lowers_binary("Xor", _C_ops.logical_xor, versions=(7, 7))
lowers_unary("Not", _C_ops.logical_not, versions=(1, 1))

lowers_binary("Equal", equal, versions=(7, 19))
lowers_binary("Greater", _C_ops.greater_than, versions=(7, 13))
lowers_binary("GreaterOrEqual", _C_ops.greater_equal, versions=(12, 16))
lowers_binary("Less", _C_ops.less_than, versions=(7, 13))
lowers_binary("LessOrEqual", _C_ops.less_equal, versions=(12, 16))
lowers_unary("IsNaN", _C_ops.isnan, versions=(9, 20))

lowers_binary("BitwiseAnd", _C_ops.bitwise_and, versions=(18, 18))
lowers_binary("BitwiseOr", _C_ops.bitwise_or, versions=(18, 18))
lowers_binary("BitwiseXor", _C_ops.bitwise_xor, versions=(18, 18))
lowers_unary("BitwiseNot", _C_ops.bitwise_not, versions=(18, 18))


@lowers("Where", versions=(9, 16))
def where(condition: Tensor, then: Tensor, otherwise: Tensor) -> Tensor:
    return tensor_ops.where(condition, then, otherwise)


@lowers("IsInf", versions=(10, 20))
def is_inf(x: Tensor, *, detect_negative: int, detect_positive: int) -> Tensor:
    if detect_negative and detect_positive:
        return _C_ops.isinf(x)
    if detect_negative or detect_positive:
        return equal(x, like(x, math.inf if detect_positive else -math.inf))
    return tensor_ops.full(dims(x), 0, paddle.bool)


@lowers("BitShift", versions=(11, 28))
def bit_shift(x: Tensor, amount: Tensor, *, direction: str) -> Tensor:
    if direction not in ("LEFT", "RIGHT"):
        raise ModelError(f"direction must be 'LEFT' or 'RIGHT', but is {direction!r}")
    # Paddle's arithmetic shifts treat an amount that is negative or too large as ONNX does.
    shift = _C_ops.bitwise_left_shift if direction == "LEFT" else _C_ops.bitwise_right_shift
    return combined(lambda a, b: shift(a, b, True), x, amount)
