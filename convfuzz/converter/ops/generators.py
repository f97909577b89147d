"""Ops that make a regular pattern of numbers."""

from __future__ import annotations

import math

import paddle
from paddle import Tensor, _C_ops

from convfuzz.converter.registry import lowers
from convfuzz.converter.sizes.arithmetic import Dim, equals, greatest, pick, product
from convfuzz.converter.tensor import dtypes, tensor_ops
from convfuzz.converter.tensor.constants import known
from convfuzz.converter.tensor.dims import dims, int_of
from convfuzz.converter.tensor.positions import diagonals, progression
from convfuzz.converter.tensor.symbols import require, scalar, symbol

_INT64_MAX = 2**63 - 1


@lowers("Range", versions=(11, 27))
def range_(start: Tensor, limit: Tensor, delta: Tensor) -> Tensor:
    operands = start, limit, delta
    for operand in operands:
        require(product(dims(operand)) == 1, "start, limit and delta must be scalars")
    require(known(delta) not in (0, [0]), "delta is 0")
    if not dtypes.is_float(start):
        first, last, step = map(int_of, operands)
        return progression(first, _integer_count(first, last, step), step)
    # float64 is at least as precise as any stash_type, and each result is rounded only once.
    start, limit, delta = (dtypes.cast(tensor_ops.reshape(x, []), paddle.float64) for x in operands)
    count = _float_count(operands, (limit - start) / delta)
    return tensor_ops.shaped(start + tensor_ops.arange(count, paddle.float64) * delta, [count])


def _integer_count(start: Dim, limit: Dim, delta: Dim) -> Dim:
    forward = delta > 0
    low = pick(forward, start, limit)
    high = greatest(pick(forward, limit, start), low)
    step = pick(forward, delta, -greatest(delta, -_INT64_MAX))
    if equals(step, 1):
        return high - low
    # The ceiling of (high - low) / step, where the difference may not fit in an int64.
    return high // step - low // step + (high % step > low % step)


def _float_count(operands: tuple[Tensor, ...], steps: Tensor) -> Dim:
    values = [known(operand) for operand in operands]
    if None in values:
        return greatest(symbol(_C_ops.ceil(steps)), 0)
    start, limit, delta = (value[0] if isinstance(value, list) else value for value in values)
    count = max((limit - start) / delta, 0)
    require(math.isfinite(count), f"the range from {start} to {limit} by {delta} has no end")
    return math.ceil(count)


@lowers("EyeLike", versions=(9, 22), widen=False)
def eye_like(x: Tensor, *, k: int, dtype: int | None = None) -> Tensor:
    require(x.ndim == 2, f"the input must have rank 2, not {x.ndim}")
    ones = diagonals(*dims(x)) == scalar(k)
    return dtypes.cast(ones, x.dtype if dtype is None else dtypes.from_onnx(dtype))
