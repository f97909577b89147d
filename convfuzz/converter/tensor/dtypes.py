"""The ten dtypes that ONNX and Paddle share, and arrays to tensors and back."""

from __future__ import annotations

from typing import Any

import ml_dtypes
import numpy as np
import paddle
from onnx import TensorProto
from paddle import Tensor, _C_ops

from convfuzz.converter.errors import UnsupportedError
from convfuzz.converter.tensor.mode import place, remembered, tracing

DType = Any
"""A `paddle.dtype`."""

MAX_RANK = 9

_BY_ONNX: dict[int, DType] = {
    TensorProto.BOOL: paddle.bool,
    TensorProto.INT8: paddle.int8,
    TensorProto.UINT8: paddle.uint8,
    TensorProto.INT16: paddle.int16,
    TensorProto.INT32: paddle.int32,
    TensorProto.INT64: paddle.int64,
    TensorProto.FLOAT16: paddle.float16,
    TensorProto.BFLOAT16: paddle.bfloat16,
    TensorProto.FLOAT: paddle.float32,
    TensorProto.DOUBLE: paddle.float64,
}
_ONNX = {dtype: number for number, dtype in _BY_ONNX.items()}
_NUMPY = {
    dtype: np.dtype(ml_dtypes.bfloat16 if dtype == paddle.bfloat16 else str(dtype).split(".")[1])
    for dtype in _ONNX
}
_BY_NUMPY = {kind: dtype for dtype, kind in _NUMPY.items()}

FLOATS = frozenset({paddle.float16, paddle.bfloat16, paddle.float32, paddle.float64})

WIDER: dict[DType, DType] = {
    paddle.bool: paddle.int32,
    paddle.int8: paddle.int32,
    paddle.uint8: paddle.int32,
    paddle.int16: paddle.int32,
    paddle.float16: paddle.float32,
    paddle.bfloat16: paddle.float32,
}
"""For each dtype that many CPU kernels lack, one that holds all its values and has them."""


def has_dtype(onnx_type: int) -> bool:
    return onnx_type in _BY_ONNX


def onnx_name(onnx_type: int) -> str:
    known = onnx_type in TensorProto.DataType.values()
    return TensorProto.DataType.Name(onnx_type).lower() if known else f"number {onnx_type}"


def from_onnx(onnx_type: int) -> DType:
    if onnx_type not in _BY_ONNX:
        raise UnsupportedError(f"Paddle has no dtype {onnx_name(onnx_type)}")
    return _BY_ONNX[onnx_type]


def to_onnx(dtype: DType) -> int:
    return _ONNX[dtype]


def from_numpy(kind: np.dtype) -> DType:
    if kind not in _BY_NUMPY:
        raise UnsupportedError(f"Paddle has no dtype {kind.name}")
    return _BY_NUMPY[kind]


def to_numpy(dtype: DType) -> np.dtype:
    return _NUMPY[dtype]


def to_array(values: Any, dtype: DType) -> np.ndarray:
    """Of a number or nested lists. Written source has its own, as it has no bfloat16 in NumPy."""
    return np.array(values, _NUMPY[dtype])


def to_list(array: np.ndarray) -> Any:
    """The inverse of `to_array`."""
    return array.tolist()


def is_float(x: Tensor) -> bool:
    return x.dtype in FLOATS


def cast(x: Tensor, dtype: DType) -> Tensor:
    if x.dtype == dtype:
        return x
    if tracing() and dtype not in WIDER and (source := remembered().get((exact_cast, id(x)))):
        return cast(source[1], dtype)
    if dtype == paddle.float16 and is_float(x):
        # Paddle casts sizes from 2⁻⁸⁹ to 2⁻⁷⁷ to as much as 1e-4. This lifts them to a size that it
        # rounds to zero, and is too small to change any other result.
        x = widened(x)
        lift = _C_ops.full([], 2.0**-60, x.dtype, place())
        x = _C_ops.add(x, _C_ops.copysign(lift, x.detach() if paddle.in_dynamic_mode() else x))
    return _C_ops.cast(x, dtype)


def exact_cast(x: Tensor, dtype: DType) -> Tensor:
    """A cast that changes no value, so that an export may leave it out if another undoes it."""
    y = cast(x, dtype)
    if tracing() and y is not x:
        remembered()[exact_cast, id(y)] = y, x  # The tensor is held so that its id is not reused.
    return y


def widened(x: Tensor) -> Tensor:
    """`x` as int32, int64, float32 or float64, with the same values."""
    return (cast if is_float(x) else exact_cast)(x, WIDER.get(x.dtype, x.dtype))


def paddle_bits(array: np.ndarray) -> np.ndarray:
    """The array as Paddle wants it: contiguous, and with bfloat16 passed off as uint16."""
    dtype = from_numpy(array.dtype)
    if array.ndim > MAX_RANK:
        raise UnsupportedError(f"Paddle has no tensors of rank {array.ndim}; its limit is 9")
    array = np.asarray(array, order="C")
    return array.view(np.uint16) if dtype == paddle.bfloat16 else array


def tensor_of(array: np.ndarray) -> Tensor:
    """An eager tensor that holds a copy of the array."""
    return paddle.to_tensor(paddle_bits(array))


def array_of(tensor: Tensor) -> np.ndarray:
    return np.asarray(tensor.numpy(), order="C").view(_NUMPY[tensor.dtype])


def viewed(x: Tensor) -> np.ndarray:
    """Like `array_of`, but without a copy for the dtype that large weights have."""
    shares = x.dtype == paddle.float32 and x.place.is_cpu_place() and x.is_contiguous()
    return np.from_dlpack(x.detach()) if shares and 0 not in x.shape else array_of(x)
