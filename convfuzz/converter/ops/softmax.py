"""Softmax, its relatives, and the losses that are built on it."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import paddle
from paddle import Tensor, _C_ops

from convfuzz.converter.errors import ModelError
from convfuzz.converter.registry import Node, lowers
from convfuzz.converter.sizes.arithmetic import greatest, least, product
from convfuzz.converter.tensor import tensor_ops
from convfuzz.converter.tensor.constants import known, like
from convfuzz.converter.tensor.dims import checked_axis, dims, require_shape
from convfuzz.converter.tensor.dtypes import cast, to_numpy
from convfuzz.converter.tensor.mode import exporting, tracing
from convfuzz.converter.tensor.reducing import (
    along,
    index_of_extreme,
    is_empty,
    peak_of,
    positions,
    replaced,
    sum_of,
)
from convfuzz.converter.tensor.symbols import scalar

_KERNEL_RANK = 6


def _shifted(x: Tensor, axis: int) -> Tensor:
    return _C_ops.subtract(x, peak_of(x, along(x, axis)))


def _flushed(powers: Tensor) -> Tensor:
    """Results of Paddle's exp, with 0 for the subnormal number where it bottoms out and for NaN."""
    floor = like(powers, float(np.finfo(to_numpy(powers.dtype)).smallest_normal) / 2)
    return _C_ops.relu(_C_ops.subtract(powers, floor))


def _softmax(x: Tensor, axis: int) -> Tensor:
    # Paddle's kernel clamps the shifted input at -64, so a masked score never gets weight 0, and
    # in a long row it turns NaN and infinity into ordinary probabilities.
    if exporting() and x.dtype == paddle.float32 and axis == x.ndim - 1 < _KERNEL_RANK:
        return tensor_ops.shaped(
            _C_ops.softmax(x, -1), dims(x)
        )  # The serving passes make it right.
    if x.shape[axis] == -1:
        return _softmax_of_any_length(x, axis)
    return _normalised(_shifted(x, axis), axis)


def _softmax_of_any_length(x: Tensor, axis: int) -> Tensor:
    """Paddle's max raises on an empty axis. No rows of length 1 hold the same, and cost no copy."""
    shape = dims(x)
    before, size, after = product(shape[:axis]), shape[axis], product(shape[axis + 1 :])
    rows = tensor_ops.reshape(x, [before * least(size, 1), greatest(size, 1), after])
    shifted = _C_ops.subtract(rows, _C_ops.max(rows, [1], True))
    return tensor_ops.reshape(_normalised(shifted, 1), shape)


def _normalised(shifted: Tensor, axis: int) -> Tensor:
    powers = _C_ops.exp(shifted)
    # Paddle Inference flushes by itself. The sum is never flushed, so that it carries a NaN.
    kept = powers if tracing() else _flushed(powers)
    return _C_ops.divide(kept, sum_of(powers, along(powers, axis)))


def _log_softmax(x: Tensor, axis: int) -> Tensor:
    # Paddle's kernel gives nothing below -64.
    shifted, flags = _shifted(x, axis), along(x, axis)
    # The sum of powers is taken without the 1 of its peak, which would round the others away.
    peaks = cast(_C_ops.greater_equal(shifted, like(x, 0)), x.dtype)
    others = sum_of(_C_ops.subtract(_flushed(_C_ops.exp(shifted)), peaks), flags)
    ties = _C_ops.subtract(sum_of(peaks, flags), like(x, 1))
    return _C_ops.subtract(shifted, _C_ops.log1p(_C_ops.add(others, ties)))


def _hardmax(x: Tensor, axis: int) -> Tensor:
    return cast(_C_ops.equal(index_of_extreme(x, axis, largest=True), positions(x, axis)), x.dtype)


_ALONG_AXIS: dict[str, Callable[[Tensor, int], Tensor]] = {
    "Softmax": _softmax,
    "LogSoftmax": _log_softmax,
    "Hardmax": _hardmax,
}


@lowers("Softmax", versions=(1, 13))
@lowers("LogSoftmax", versions=(1, 13))
@lowers("Hardmax", versions=(1, 13))
def softmax(x: Tensor, *, axis: int, node: Node) -> Tensor:
    function = _ALONG_AXIS[node.op]
    # Version 1 sets no range, and splitting after the last axis leaves rows of one element.
    if node.version > 1 or axis != x.ndim:
        axis = checked_axis(axis, x.ndim)
    if is_empty(x):
        return x
    if node.version >= 13 or axis == x.ndim - 1:
        return function(x, axis)
    # Older versions treat all axes from `axis` on as one.
    shape = dims(x)
    rows = tensor_ops.reshape(x, [product(shape[:axis]), product(shape[axis:])])
    return tensor_ops.reshape(function(rows, 1), shape)


@lowers("NegativeLogLikelihoodLoss", versions=(12, 22))
def negative_log_likelihood_loss(
    x: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    *,
    reduction: str,
    ignore_index: int | None = None,
) -> Tensor:
    if reduction not in ("none", "sum", "mean"):
        raise ModelError(f"reduction must be none, sum or mean, but is {reduction!r}")
    if x.ndim < 2:
        raise ModelError(f"the input needs a batch and a class axis, but has rank {x.ndim}")
    batch, classes, *rest = dims(x)
    require_shape("the target", target, [batch, *rest])
    count = batch * product(rest)
    labels = tensor_ops.reshape(cast(target, paddle.int64), [count])
    ignored = tensor_ops.full([count], 0, paddle.bool)
    if ignore_index is not None:
        ignored = _C_ops.equal(labels, scalar(ignore_index))
        labels = replaced(labels, ignored, 0)
    if not tracing() and not is_empty(labels):
        for label in known(labels.min()), known(labels.max()):
            if not 0 <= label < classes:
                raise ModelError(f"target {label} is out of range for {classes} classes")

    by_sample = tensor_ops.reshape(tensor_ops.move_axis(x, 1, -1), [count * classes])
    places = _C_ops.add(_C_ops.multiply(tensor_ops.arange(count), scalar(classes)), labels)
    if weight is None:
        weights = tensor_ops.full([count], 1, x.dtype)
    else:
        require_shape("the weight", weight, [classes])
        weights = tensor_ops.take(weight, labels, 0)
    # Both factors are cleared, since an ignored sample counts as 0 even if one is not finite.
    weights = replaced(weights, ignored, 0)
    picked = replaced(tensor_ops.take(by_sample, places, 0), ignored, 0)
    losses = _C_ops.subtract(like(x, 0), _C_ops.multiply(picked, weights))
    if reduction == "none":
        return tensor_ops.reshape(losses, [batch, *rest])
    loss = sum_of(losses, [1])
    if reduction == "mean":
        loss = _C_ops.divide(loss, sum_of(weights, [1]))
    return tensor_ops.reshape(loss, [])


@lowers("SoftmaxCrossEntropyLoss", versions=(12, 13))
def softmax_cross_entropy_loss(
    scores: Tensor,
    labels: Tensor,
    weights: Tensor | None = None,
    *,
    reduction: str,
    ignore_index: int | None = None,
) -> tuple[Tensor, Tensor]:
    log_prob = _log_softmax(scores, checked_axis(1, scores.ndim))
    loss = negative_log_likelihood_loss(
        log_prob, labels, weights, reduction=reduction, ignore_index=ignore_index
    )
    return loss, log_prob
