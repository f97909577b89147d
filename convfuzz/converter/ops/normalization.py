"""Ops that rescale elements by statistics of their neighbours."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

import paddle
from paddle import Tensor, _C_ops

from convfuzz.converter.errors import ModelError
from convfuzz.converter.registry import Node, lowers
from convfuzz.converter.sizes.arithmetic import Dim, Sym, product
from convfuzz.converter.tensor import dtypes, tensor_ops
from convfuzz.converter.tensor.constants import known, like
from convfuzz.converter.tensor.dims import checked_axis, dims, require_broadcast, require_shape
from convfuzz.converter.tensor.dtypes import DType, cast, widened
from convfuzz.converter.tensor.elementwise import equal
from convfuzz.converter.tensor.mode import tracing
from convfuzz.converter.tensor.reducing import (
    Flags,
    along,
    is_empty,
    mean_of,
    peak_of,
    replaced,
    root,
    square,
    sum_of,
)
from convfuzz.converter.tensor.training import wants_gradient

_MAX_EPSILON = 0.0010000001
"""Paddle's kernels refuse an epsilon above 0.001, as a float32."""

_MAX_RANK = 5
"""Of the batch_norm kernel."""

_FIXED_EPSILON = 9.999999717180685e-10
"""What MeanVarianceNormalization adds before version 29: 1e-9 as a float32."""


def _suits_kernel(x: Tensor, epsilon: float) -> bool:
    return 0 <= epsilon <= _MAX_EPSILON and not is_empty(x)


def _moments(x: Tensor, flags: Flags) -> tuple[Tensor, Tensor, Tensor]:
    """The mean, the deviations from it, and the population variance."""
    mean = mean_of(x, flags)
    deviations = _C_ops.subtract(x, mean)
    return mean, deviations, mean_of(square(deviations), flags)


def _inverse_deviation(variance: Tensor, epsilon: float) -> Tensor:
    return _C_ops.rsqrt(_C_ops.add(variance, like(variance, epsilon)))


def _affine(x: Tensor, scale: Tensor, bias: Tensor | None) -> Tensor:
    scaled = _C_ops.multiply(cast(x, scale.dtype), scale)
    return scaled if bias is None else _C_ops.add(scaled, bias)


def _channels(x: Tensor) -> Dim:
    if x.ndim < 2:
        raise ModelError(f"the input needs a batch and a channel axis, but has rank {x.ndim}")
    return dims(x)[1]


def _as_3d(x: Tensor) -> Tensor:
    """`x` as [batch, channels, everything else]."""
    _channels(x)
    return tensor_ops.as_3d(x, 1)


def _column(values: Tensor) -> Tensor:
    return tensor_ops.reshape(values, [product(dims(values)), 1])


@lowers("BatchNormalization", versions=(7, 15))
def batch_normalization(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    mean: Tensor,
    var: Tensor,
    *,
    epsilon: float,
    momentum: float,
    spatial: int = 1,
    training_mode: int = 0,
    node: Node,
) -> Tensor | tuple[Tensor, ...]:
    if x.ndim == 0:
        raise ModelError("the input needs a batch axis, but is a scalar")
    shape = dims(x)
    # Without `spatial` each activation is a channel, and a 1-d input has one channel.
    features = (shape[1:2] if spatial else shape[1:]) or [1]
    operands = {"scale": scale, "B": bias, "the mean": mean, "the variance": var}
    for name, operand in operands.items():
        require_shape(name, operand, features)
    more_outputs = any(node.wanted[1:])
    if node.version >= 14 and more_outputs and not training_mode:
        raise ModelError("only training mode has outputs beyond Y")

    dtype = paddle.float64 if paddle.float64 in (x.dtype, scale.dtype, mean.dtype) else x.dtype
    x, channels = cast(x, dtype), product(features)
    if not spatial or not 2 <= x.ndim <= _MAX_RANK:
        x = tensor_ops.reshape(x, [shape[0], channels, product(shape[1 + len(features) :])])
    scale, bias, mean, var = (
        tensor_ops.reshape(cast(v, dtype), [channels]) for v in operands.values()
    )
    if not training_mode and not more_outputs:
        return tensor_ops.reshape(_by_statistics(x, scale, bias, mean, var, epsilon), shape)

    new_mean, deviations, new_var = _moments(_as_3d(x), [1, 0, 1])
    y = _C_ops.multiply(deviations, _inverse_deviation(new_var, epsilon))
    y = _affine(y, _column(scale), _column(bias))
    current = [tensor_ops.reshape(v, features) for v in (new_mean, new_var)]
    running = [
        _C_ops.add(
            _C_ops.multiply(tensor_ops.reshape(old, features), like(x, momentum)),
            _C_ops.multiply(new, like(x, 1 - momentum)),
        )
        for old, new in zip((mean, var), current, strict=True)
    ]
    return (tensor_ops.reshape(y, shape), *running, *current)[: len(node.wanted)]


def _by_statistics(
    x: Tensor, scale: Tensor, bias: Tensor, mean: Tensor, var: Tensor, epsilon: float
) -> Tensor:
    # Paddle's kernel has no gradient for the statistics, and an infinite variance gives it NaN.
    # It has none for the scale or the bias either, unless both want one.
    frozen = not wants_gradient(mean, var) and wants_gradient(scale) == wants_gradient(bias)
    variances = known(var)
    if _suits_kernel(x, epsilon) and frozen and variances is not None and math.inf not in variances:
        results = _C_ops.batch_norm(
            x, mean, var, scale, bias, True, 1.0, epsilon, "NCHW", True, False
        )
        if tracing():
            # Its scratch output is declared as uint8 but filled with floats, which Paddle
            # Inference trips over when it folds a node whose operands are all constant.
            results[-1].set_type(mean.type())
        return tensor_ops.shaped(results[0], dims(x))
    deviations = _C_ops.subtract(_as_3d(x), _column(mean))
    factor = _C_ops.multiply(scale, _inverse_deviation(var, epsilon))
    return _affine(deviations, _column(factor), _column(bias))


def _standardized(x: Tensor, axis: int, epsilon: float) -> Tensor:
    """`x` with mean 0 and variance 1 over the axes from `axis` on."""
    if axis > 0 and _suits_kernel(x, epsilon):
        return _C_ops.layer_norm(x, None, None, epsilon, axis)
    _, deviations, variance = _moments(x, along(x, *range(axis, x.ndim)))
    return _C_ops.multiply(deviations, _inverse_deviation(variance, epsilon))


def _stash(stash_type: int) -> DType:
    dtype = dtypes.from_onnx(stash_type)
    if dtype not in dtypes.FLOATS:
        raise ModelError(f"stash_type must be a float type, but is {dtypes.onnx_name(stash_type)}")
    return dtype


def _rounded(x: Tensor, dtype: DType) -> Tensor:
    """`x` rounded to `dtype`, in a dtype that Paddle computes in."""
    return widened(cast(x, dtype))


@lowers("InstanceNormalization", versions=(6, 22))
def instance_normalization(x: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float) -> Tensor:
    require_shape("scale", scale, [_channels(x)])
    require_shape("B", bias, [_channels(x)])
    y = _affine(_standardized(_as_3d(x), 2, epsilon), _column(scale), _column(bias))
    return tensor_ops.reshape(y, dims(x))


@lowers("GroupNormalization", versions=(18, 21))
def group_normalization(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    *,
    epsilon: float,
    num_groups: int,
    stash_type: int | None = None,
    node: Node,
) -> Tensor:
    shape, channels = dims(x), _channels(x)
    if num_groups < 1 or (not isinstance(channels, Sym) and channels % num_groups):
        raise ModelError(f"num_groups is {num_groups}, which does not divide the channels")
    # Version 18 scales each group, and later ones each channel.
    scaled = num_groups if node.version == 18 else channels
    require_shape("scale", scale, [scaled])
    require_shape("bias", bias, [scaled])
    stash = x.dtype if stash_type is None else _stash(stash_type)
    grouped = [shape[0], num_groups, channels // num_groups * product(shape[2:])]
    # Paddle's group_norm takes the variance as E[x²] - E[x]², which cancels badly.
    y = _rounded(_standardized(tensor_ops.reshape(_rounded(x, stash), grouped), 2, epsilon), stash)
    if node.version > 18:
        y = tensor_ops.reshape(y, [shape[0], channels, product(shape[2:])])
    return tensor_ops.reshape(_affine(y, _column(scale), _column(bias)), shape)


@lowers("LayerNormalization", versions=(17, 17))
def layer_normalization(
    x: Tensor,
    scale: Tensor,
    bias: Tensor | None = None,
    *,
    axis: int,
    epsilon: float,
    stash_type: int,
    fused: int = 0,
    node: Node,
) -> Tensor | tuple[Tensor, ...]:
    axis, stash = checked_axis(axis, x.ndim), _stash(stash_type)
    weights = [scale] if bias is None else [scale, bias]
    # The Mul and the Add that a fused node stands for broadcast both ways.
    for name, operand in zip(("Scale", "B"), () if fused else weights, strict=False):
        require_broadcast(name, operand, dims(x))
    stashed = _rounded(x, stash)
    if any(node.wanted[1:]):
        mean, deviations, variance = _moments(stashed, along(x, *range(axis, x.ndim)))
        inverse = _inverse_deviation(variance, epsilon)
        y = _affine(_rounded(_C_ops.multiply(deviations, inverse), stash), scale, bias)
        return y, cast(mean, stash), cast(inverse, stash)
    row = list(x.shape)[axis:]
    per_row = len(row) == 1 and -1 not in row and all(list(w.shape) == row for w in weights)
    if per_row and axis > 0 and stash == x.dtype and _suits_kernel(x, epsilon):
        return tensor_ops.shaped(_C_ops.layer_norm(x, scale, bias, epsilon, axis), dims(x))
    return _affine(_rounded(_standardized(stashed, axis, epsilon), stash), scale, bias)


@lowers("RMSNormalization", versions=(23, 23))
def rms_normalization(
    x: Tensor, scale: Tensor, *, axis: int, epsilon: float, stash_type: int
) -> Tensor:
    axis, stash = checked_axis(axis, x.ndim), _stash(stash_type)
    require_broadcast("scale", scale, dims(x))
    x = _rounded(x, stash)
    mean_square = mean_of(square(x), along(x, *range(axis, x.ndim)))
    y = _C_ops.multiply(x, _inverse_deviation(mean_square, epsilon))
    return _affine(_rounded(y, stash), scale, None)


@lowers("LpNormalization", versions=(1, 22))
def lp_normalization(x: Tensor, *, axis: int, p: int) -> Tensor:
    if p not in (1, 2):
        raise ModelError(f"p must be 1 or 2, but is {p}")
    flags = along(x, axis)
    # The result does not depend on the scale, so the scale is chosen to keep the norm in range.
    peak = peak_of(_C_ops.abs(x), flags)
    x = _C_ops.divide(x, _nonzero(tensor_ops.where(_C_ops.isfinite(peak), peak, like(x, 1))))
    norm = sum_of(_C_ops.abs(x), flags) if p == 1 else root(sum_of(square(x), flags))
    return _C_ops.divide(x, _nonzero(norm))


def _nonzero(divisor: Tensor) -> Tensor:
    return replaced(divisor, equal(divisor, like(divisor, 0)), 1)


@lowers("MeanVarianceNormalization", versions=(9, 29))
def mean_variance_normalization(
    x: Tensor, *, axes: Sequence[int], epsilon: float = _FIXED_EPSILON
) -> Tensor:
    _, deviations, variance = _moments(x, along(x, *(axes or range(x.ndim))))
    return _C_ops.divide(deviations, _C_ops.add(root(variance), like(x, epsilon)))


@lowers("LRN", versions=(1, 13))
def lrn(x: Tensor, *, size: int, alpha: float, beta: float, bias: float) -> Tensor:
    if size < 1:
        raise ModelError(f"size must be positive, but is {size}")
    rows = _as_3d(x)
    if is_empty(x):
        return x
    batch, channels, rest = dims(rows)
    reach = [(size - 1) // 2, size // 2]
    if not isinstance(channels, Sym):
        reach = [min(side, channels - 1) for side in reach]
    before, after = (tensor_ops.full([batch, side, rest], 0, x.dtype) for side in reach)
    padded = tensor_ops.concat([before, square(rows), after], 1)
    windows = (tensor_ops.narrow(padded, 1, start, channels) for start in range(sum(reach) + 1))
    square_sum = functools.reduce(_C_ops.add, windows)
    base = _affine(square_sum, like(x, alpha / size), like(x, bias))
    return tensor_ops.reshape(
        _C_ops.divide(rows, _C_ops.elementwise_pow(base, like(x, beta))), dims(x)
    )
