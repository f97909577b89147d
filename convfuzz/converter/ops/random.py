"""Random numbers.

A node with a `seed` draws the same numbers each time that it runs. Any other draws from Paddle's
global generator, which `paddle.seed` sets.
"""

from __future__ import annotations

import struct
import zlib
from collections.abc import Sequence

import paddle
from paddle import Tensor, _C_ops

from convfuzz.converter.errors import ModelError
from convfuzz.converter.registry import Node, lowers
from convfuzz.converter.sizes.arithmetic import Dim, equals, product
from convfuzz.converter.tensor import dtypes, tensor_ops
from convfuzz.converter.tensor.constants import constant, known, like
from convfuzz.converter.tensor.control_flow import truth
from convfuzz.converter.tensor.dims import dims
from convfuzz.converter.tensor.dtypes import DType, cast, widened
from convfuzz.converter.tensor.mode import place
from convfuzz.converter.tensor.symbols import int_array


def _seed(seed: float | None) -> int:
    """Paddle takes a positive int32, and 0 for none."""
    return 0 if seed is None else zlib.crc32(struct.pack("<d", seed)) % (2**31 - 1) + 1


def _uniform(shape: Sequence[Dim], dtype: DType, seed: float | None) -> Tensor:
    """From 0 up to but excluding 1."""
    values = _C_ops.uniform(int_array(shape), dtype, 0.0, 1.0, _seed(seed), place())
    return tensor_ops.shaped(values, shape)


def _wide_float(dtype: int, shape: Sequence[Dim]) -> DType:
    kind = dtypes.from_onnx(dtype)
    if kind not in dtypes.FLOATS:
        raise ModelError(f"cannot draw numbers of dtype {dtypes.onnx_name(dtype)}")
    if any(equals(size < 0, 1) for size in shape):
        raise ModelError("a size is negative")
    return dtypes.WIDER.get(kind, kind)


@lowers("RandomUniform", versions=(1, 22), folds=False)
def random_uniform(
    *, shape: Sequence[Dim], dtype: int, low: float, high: float, seed: float | None = None
) -> Tensor:
    y = _uniform(shape, _wide_float(dtype, shape), seed)
    # Unlike high - low, neither term can overflow.
    y = (like(y, 1) - y) * like(y, low) + y * like(y, high)
    return cast(_C_ops.clip(y, min(low, high), max(low, high)), dtypes.from_onnx(dtype))


@lowers("RandomNormal", versions=(1, 22), folds=False)
def random_normal(
    *, shape: Sequence[Dim], dtype: int, mean: float, scale: float, seed: float | None = None
) -> Tensor:
    wide = _wide_float(dtype, shape)
    flat = [product(shape)]  # oneDNN's kernel stops at rank 6.
    y = _C_ops.gaussian(int_array(flat), 0.0, 1.0, _seed(seed), wide, place())
    y = tensor_ops.reshape(tensor_ops.shaped(y, flat), shape)
    return cast(y * like(y, scale) + like(y, mean), dtypes.from_onnx(dtype))


@lowers("RandomUniformLike", versions=(1, 22), widen=False, folds=False)
def random_uniform_like(
    x: Tensor, *, low: float, high: float, dtype: int = 0, seed: float | None = None
) -> Tensor:
    dtype = dtype or dtypes.to_onnx(x.dtype)
    return random_uniform(shape=dims(x), dtype=dtype, low=low, high=high, seed=seed)


@lowers("RandomNormalLike", versions=(1, 22), widen=False, folds=False)
def random_normal_like(
    x: Tensor, *, mean: float, scale: float, dtype: int = 0, seed: float | None = None
) -> Tensor:
    dtype = dtype or dtypes.to_onnx(x.dtype)
    return random_normal(shape=dims(x), dtype=dtype, mean=mean, scale=scale, seed=seed)


@lowers("Bernoulli", versions=(15, 22), widen=False, folds=False)
def bernoulli(x: Tensor, *, dtype: int = 0, seed: float | None = None) -> Tensor:
    chance = widened(x)
    drawn = _C_ops.less_than(_uniform(dims(x), chance.dtype, seed), chance)
    return cast(drawn, dtypes.from_onnx(dtype) if dtype else x.dtype)


@lowers("Multinomial", versions=(7, 22), folds=False)
def multinomial(x: Tensor, *, dtype: int, sample_size: int, seed: float | None = None) -> Tensor:
    if x.ndim != 2 or x.shape[1] == 0 or sample_size < 0:
        raise ModelError(f"cannot draw {sample_size} samples from logits of shape {list(x.shape)}")
    batch, classes = dims(x)
    if equals(batch * sample_size, 0):
        return tensor_ops.full([batch, sample_size], 0, dtypes.from_onnx(dtype))
    # Paddle's own multinomial takes no seed, and its softmax gives -inf a chance.
    logits = cast(x, paddle.float64)
    weights = _C_ops.exp(logits - _C_ops.max(logits, [1], True))
    bounds = _C_ops.cumsum(weights, 1, False, False, False)
    bounds = bounds / tensor_ops.narrow(bounds, 1, classes - 1, 1)
    draws = _uniform([batch, sample_size], paddle.float64, seed)
    return cast(_C_ops.searchsorted(bounds, draws, False, True), dtypes.from_onnx(dtype))


@lowers("Dropout", versions=(7, 22), widen=False, folds=False)
def dropout(
    data: Tensor,
    rate: Tensor | None = None,
    training_mode: Tensor | None = None,
    *,
    node: Node,
    seed: int | None = None,
) -> tuple[Tensor, Tensor | None]:
    """Before version 12 the ratio is an attribute, and a model has no way to ask for training."""
    if training_mode is None or equals(truth(training_mode), 0):
        if not node.wants(1):
            return data, None
        ones = tensor_ops.full(dims(data), 1, paddle.int32)
        return data, cast(ones, data.dtype if node.version == 7 else paddle.bool)
    x = widened(data)
    rate = constant(0.5, x.dtype) if rate is None else rate
    if isinstance(value := known(rate), float) and not 0 <= value < 1:
        raise ModelError(f"ratio {value} is outside [0, 1)")
    training = tensor_ops.reshape(widened(training_mode), [])
    rate = tensor_ops.where(
        cast(training, paddle.bool), tensor_ops.reshape(like(x, rate), []), like(x, 0)
    )
    mask = _C_ops.greater_equal(_uniform(dims(x), x.dtype, seed), rate)
    return cast(x * like(x, mask) / (like(x, 1) - rate), data.dtype), mask
