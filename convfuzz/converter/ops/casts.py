"""Conversions between dtypes, of values and of bits."""

from __future__ import annotations

from paddle import Tensor, _C_ops

from convfuzz.converter import dtypes
from convfuzz.converter.errors import ModelError
from convfuzz.converter.registry import lowers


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
    if old.itemsize == 1 or old == new:
        return dtypes.cast(x, dtype)
    return _C_ops.view_dtype(x, dtype)
