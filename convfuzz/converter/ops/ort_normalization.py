"""onnxruntime's layer norms: plain, fused with a residual sum, and fused with embeddings."""

from __future__ import annotations

import paddle
from paddle import Tensor, _C_ops

from convfuzz.converter.errors import ModelError
from convfuzz.converter.ops.normalization import layer_normalization
from convfuzz.converter.ops.ort_activations import biased
from convfuzz.converter.ops.ort_quantization import dequantized
from convfuzz.converter.registry import Node, lowers
from convfuzz.converter.tensor import dtypes, tensor_ops
from convfuzz.converter.tensor.constants import like
from convfuzz.converter.tensor.dims import checked_axis, dims, require_broadcast, require_shape
from convfuzz.converter.tensor.dtypes import cast
from convfuzz.converter.tensor.elementwise import combined
from convfuzz.converter.tensor.mode import tracing
from convfuzz.converter.tensor.positions import flat, require_within
from convfuzz.converter.tensor.reducing import along, mean_of, square, sum_of
from convfuzz.converter.tensor.symbols import require


def _layer_norm(
    x: Tensor, scale: Tensor, bias: Tensor | None, axis: int, epsilon: float, statistics: bool
) -> tuple[Tensor, ...]:
    """The result, and with `statistics` the mean and the inverse deviation."""
    node = Node("LayerNormalization", 17, (True, statistics, statistics))
    own = dtypes.to_onnx(x.dtype)
    y = layer_normalization(x, scale, bias, axis=axis, epsilon=epsilon, stash_type=own, node=node)
    return y if isinstance(y, tuple) else (y,)


def rms_norm(x: Tensor, scale: Tensor, axis: int, epsilon: float) -> tuple[Tensor, Tensor]:
    """The result, and the inverse of the root mean square."""
    require_broadcast("the scale", scale, dims(x))
    mean_square = mean_of(square(x), along(x, *range(checked_axis(axis, x.ndim), x.ndim)))
    inverse = _C_ops.rsqrt(_C_ops.add(mean_square, like(x, epsilon)))
    y = _C_ops.multiply(cast(_C_ops.multiply(x, inverse), scale.dtype), scale)
    return tensor_ops.shaped(y, dims(x)), inverse


@lowers("onnxruntime.LayerNormalization", versions=(1, 1))
def early_layer_normalization(
    x: Tensor,
    scale: Tensor,
    bias: Tensor | None = None,
    *,
    axis: int,
    epsilon: float,
    stash_type: int,
    node: Node,
) -> tuple[Tensor, ...]:
    # Unlike ONNX's, this stash_type is only that of the statistics, and rounds nothing else.
    y, *statistics = _layer_norm(x, scale, bias, axis, epsilon, any(node.wanted[1:]))
    return y, *(cast(value, dtypes.from_onnx(stash_type)) for value in statistics)


@lowers("SimplifiedLayerNormalization", versions=(1, 1))
def simplified_layer_normalization(
    x: Tensor, scale: Tensor, *, axis: int, epsilon: float, stash_type: int
) -> tuple[Tensor, Tensor]:
    y, inverse = rms_norm(x, scale, axis, epsilon)
    return y, cast(inverse, dtypes.from_onnx(stash_type))


def _residual(x: Tensor, skip: Tensor, gamma: Tensor, bias: Tensor | None) -> Tensor:
    require_broadcast("skip", skip, dims(x))
    require_shape("gamma", gamma, dims(x)[-1:])
    return tensor_ops.shaped(_C_ops.add(biased(x, bias), skip), dims(x))


@lowers("com.microsoft.SkipLayerNormalization", versions=(1, 1))
def skip_layer_normalization(
    x: Tensor,
    skip: Tensor,
    gamma: Tensor,
    beta: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    epsilon: float,
    node: Node,
) -> tuple[Tensor | None, ...]:
    total = _residual(x, skip, gamma, bias)
    # Computed in parts, the norm has gradients that are large and cancel. On a copy they do so
    # before that of the sum is added.
    in_parts = any(node.wanted[1:3])
    own = tensor_ops.shaped(_C_ops.assign(total), dims(total)) if in_parts else total
    y, *statistics = _layer_norm(own, gamma, beta, -1, epsilon, in_parts)
    return y, *(statistics or [None, None]), total


@lowers("com.microsoft.SkipSimplifiedLayerNormalization", versions=(1, 1))
def skip_simplified_layer_normalization(
    x: Tensor,
    skip: Tensor,
    gamma: Tensor,
    bias: Tensor | None = None,
    *,
    epsilon: float,
    node: Node,
) -> tuple[Tensor | None, ...]:
    total = _residual(x, skip, gamma, bias)
    y, inverse = rms_norm(total, gamma, -1, epsilon)
    # This norm subtracts no mean.
    mean = tensor_ops.full(dims(inverse), 0, inverse.dtype) if node.wants(1) else None
    return y, mean, inverse, total


def _looked_up(name: str, table: Tensor, ids: Tensor) -> Tensor:
    require_shape(f"the {name} embedding", table, [None, None])
    rows, width = dims(table)
    if not tracing():  # An export's gather checks the range by itself.
        require_within(ids, 0, rows - 1, f"{name} id")
    return tensor_ops.reshape(tensor_ops.take(table, flat(ids), 0), [*dims(ids), width])


@lowers("com.microsoft.EmbedLayerNormalization", versions=(1, 1))
def embed_layer_normalization(
    input_ids: Tensor,
    segment_ids: Tensor | None,
    words: Tensor,
    positions: Tensor,
    segments: Tensor | None,
    gamma: Tensor,
    beta: Tensor,
    mask: Tensor | None = None,
    position_ids: Tensor | None = None,
    *,
    epsilon: float,
    mask_index_type: int = 1,  # Only shape inference reads it.
) -> tuple[Tensor, Tensor, Tensor]:
    if (segment_ids is None) != (segments is None):
        raise ModelError("segment_ids and segment_embedding must be given together")
    require_shape("input_ids", input_ids, [None, None])
    shape = batch, length = dims(input_ids)
    require_shape("segment_ids", segment_ids, shape)
    require_shape("mask", mask, shape)
    total = _looked_up("word", words, input_ids)
    if position_ids is None:
        require_shape("the position embedding", positions, [None, dims(words)[1]])
        require(length <= dims(positions)[0], "the sequence is longer than the position embedding")
        placed = tensor_ops.narrow(positions, 0, 0, length)
    else:
        require_broadcast("position_ids", position_ids, shape)
        placed = _looked_up("position", positions, position_ids)
    total = tensor_ops.shaped(_C_ops.add(total, placed), dims(total))
    if segments is not None and segment_ids is not None:
        total = combined(_C_ops.add, total, _looked_up("segment", segments, segment_ids))
    lengths = tensor_ops.full([batch], 0, paddle.int32)
    if mask is not None:
        ones = cast(_C_ops.equal(mask, like(mask, 1)), paddle.int32)
        lengths = tensor_ops.reshape(sum_of(ones, [0, 1]), [batch])
    return _layer_norm(total, gamma, beta, -1, epsilon, False)[0], lengths, total


@lowers("com.microsoft.QEmbedLayerNormalization", versions=(1, 1))
def quantized_embed_layer_normalization(
    input_ids: Tensor, segment_ids: Tensor | None, *operands: Tensor, epsilon: float
) -> tuple[Tensor, ...]:
    """The operands are five weights, the mask, and the five scales and zero points."""
    words, positions, segments, gamma, beta = (
        None if codes is None else dequantized(codes, scale, zero_point)
        for codes, scale, zero_point in zip(
            operands[:5], operands[6:11], operands[11:], strict=True
        )
    )
    weights = words, positions, segments, gamma, beta
    return embed_layer_normalization(
        input_ids, segment_ids, *weights, operands[5], epsilon=epsilon
    )[:2]
