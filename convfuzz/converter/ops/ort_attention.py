"""onnxruntime's attention with padding masks: with its projections, quantised, and without them."""

from __future__ import annotations

from collections.abc import Sequence

import paddle
from paddle import Tensor, _C_ops

from convfuzz.converter.errors import ModelError, UnsupportedError
from convfuzz.converter.ops.ort_activations import biased
from convfuzz.converter.ops.ort_linalg import matmul_integer_to_float
from convfuzz.converter.ops.softmax import softmax
from convfuzz.converter.registry import Node, lowers
from convfuzz.converter.sizes.arithmetic import Dim, Sym, equals
from convfuzz.converter.tensor import tensor_ops
from convfuzz.converter.tensor.constants import like
from convfuzz.converter.tensor.dims import dims, require_broadcast, require_shape
from convfuzz.converter.tensor.dtypes import cast
from convfuzz.converter.tensor.mode import exporting
from convfuzz.converter.tensor.positions import along, diagonals
from convfuzz.converter.tensor.products import matmul
from convfuzz.converter.tensor.symbols import require, scalar

SOFTMAX = Node("Softmax", 13, (True,))
SWAP_HEADS = (0, 2, 1, 3)
_FILTER = -10000.0
LOWEST = -3.4028234663852886e38
"""What a causal mask adds. A padding mask adds mask_filter_value, which may well be as low."""


def head_size(name: str, width: Dim, heads: int) -> Dim:
    if heads < 1:
        raise ModelError(f"the number of heads must be positive, but is {heads}")
    require(width % heads == 0, f"the width of {name}, {width}, is not a multiple of {heads} heads")
    return width // heads


def by_head(name: str, x: Tensor, heads: int) -> Tensor:
    """[batch, length, heads * size] as [batch, heads, length, size]."""
    require_shape(name, x, [None] * 3)
    batch, length, width = dims(x)
    x = tensor_ops.reshape(x, [batch, length, heads, head_size(name, width, heads)])
    return tensor_ops.transpose(x, SWAP_HEADS)


def joined_heads(y: Tensor) -> Tensor:
    batch, heads, length, size = dims(y)
    return tensor_ops.reshape(tensor_ops.transpose(y, SWAP_HEADS), [batch, length, heads * size])


def scaled_queries(q: Tensor, scale: float) -> Tensor:
    """A scale of 0 stands for the default."""
    size = dims(q)[-1]
    if isinstance(size, Sym):
        factor = like(q, scale) if scale else _C_ops.rsqrt(scalar(size, q.dtype))
    else:
        factor = like(q, scale or max(size, 1) ** -0.5)
    return tensor_ops.shaped(_C_ops.multiply(q, factor), dims(q))


def _kept(mask: Tensor, shape: Sequence[Dim]) -> Tensor:
    """Which keys a padding mask keeps, in a shape that broadcasts to that of the scores."""
    batch, _, queries, keys = shape
    if mask.ndim in (2, 3):
        require_broadcast(
            "the mask", mask, [batch, queries, keys] if mask.ndim > 2 else [batch, keys]
        )
        rows, *rest = dims(mask)
        mask = tensor_ops.reshape(mask, [rows, *[1] * (3 - len(rest)), *rest])
        return tensor_ops.shaped(_C_ops.greater_than(mask, like(mask, 0)), dims(mask))
    if mask.ndim != 1:
        raise UnsupportedError(f"a mask of rank {mask.ndim} is not supported")
    # It lists where each sequence ends. Starts may follow, or offsets that only a GPU needs.
    (count,) = dims(mask)
    has_starts = 0 if equals(count == batch, 1) else count == 2 * batch
    fits = (count == batch) | has_starts | (count == 3 * batch + 2)
    require(fits, f"a mask of {count} positions does not suit a batch of {batch}")

    def column(start: Dim) -> Tensor:
        positions = cast(tensor_ops.narrow(mask, 0, start, batch), paddle.int64)
        return tensor_ops.reshape(positions, [batch, 1, 1, 1])

    key = tensor_ops.arange(keys)
    kept = key < column(0)
    if isinstance(has_starts, Sym) or has_starts:
        kept = _C_ops.logical_and(kept, key >= column(batch * has_starts) * scalar(has_starts))
    return tensor_ops.shaped(kept, [batch, 1, 1, keys])


def _attended(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None,
    bias: Tensor | None,
    *,
    causal_from: Dim | None,
    scale: float,
    mask_filter_value: float,
) -> tuple[Tensor, Tensor]:
    """The result and the masked scores. `causal_from` is the position of the first query."""
    batch, heads, queries, size = dims(q)
    require_shape("the keys", k, [batch, heads, None, size])
    keys = dims(k)[2]
    require_shape("the values", v, [batch, heads, keys, None])
    shape, term = [batch, heads, queries, keys], None
    if mask is not None:
        term = tensor_ops.where(_kept(mask, shape), like(q, 0), like(q, mask_filter_value))
    if causal_from is not None:
        # The last query sees every key, also where there are more keys than queries.
        early = along(tensor_ops.arange(queries), 0, 2) < scalar(queries - 1)
        ahead = _C_ops.logical_and(diagonals(queries, keys) > scalar(causal_from), early)
        ahead = tensor_ops.shaped(ahead, [queries, keys])
        term = tensor_ops.where(ahead, like(q, LOWEST), like(q, 0) if term is None else term)
    scores = matmul(scaled_queries(q, scale), k, flip_b=True)
    if bias is not None:
        require_broadcast("attention_bias", bias, shape)
        scores = _C_ops.add(scores, bias)
    scores = tensor_ops.shaped(scores if term is None else _C_ops.add(scores, term), shape)
    return joined_heads(matmul(softmax(scores, axis=-1, node=SOFTMAX), v)), scores


def _self_attention(
    projections: Sequence[Tensor],
    mask: Tensor | None,
    past: Tensor | None,
    bias: Tensor | None,
    node: Node,
    heads: int,
    unidirectional: int,
    **settings: float,
) -> tuple[Tensor, Tensor | None]:
    q, k, v = (by_head(name, x, heads) for name, x in zip("QKV", projections, strict=True))
    earlier: Dim = 0
    if past is not None:
        batch, _, _, size = dims(k)
        require_shape("past", past, [2, batch, heads, None, size])
        shape = dims(past)[1:]
        earlier = shape[2]
        k, v = (
            tensor_ops.concat([tensor_ops.reshape(tensor_ops.narrow(past, 0, i, 1), shape), x], 2)
            for i, x in enumerate((k, v))
        )
    y, _ = _attended(
        q, k, v, mask, bias, causal_from=earlier if unidirectional else None, **settings
    )
    if not node.wants(1):
        return y, None
    return y, tensor_ops.concat([tensor_ops.unsqueeze(x, 0) for x in (k, v)], 0)


def _columns(x: Tensor | None, widths: Sequence[Dim]) -> list[Tensor | None]:
    """The parts of the last axis that belong to the queries, the keys and the values."""
    if x is None:
        return [None] * 3
    first, second, third = widths
    require(dims(x)[-1] == first + second + third, f"{dims(x)[-1]} columns are not {list(widths)}")
    starts = 0, first, first + second
    return [tensor_ops.narrow(x, x.ndim - 1, *part) for part in zip(starts, widths, strict=True)]


@lowers("com.microsoft.Attention", versions=(1, 1))
def attention(
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    mask_index: Tensor | None = None,
    past: Tensor | None = None,
    attention_bias: Tensor | None = None,
    *,
    node: Node,
    num_heads: int,
    unidirectional: int,
    qkv_hidden_sizes: Sequence[int] = (),
    scale: float = 0,
    mask_filter_value: float = _FILTER,
) -> tuple[Tensor, Tensor | None]:
    require_shape("weights", weights, [None, None])
    widths: Sequence[Dim] = [*qkv_hidden_sizes] or [dims(weights)[1] // 3] * 3
    if exporting():  # It folds the slices of the weights, which spares those of the product.
        parts = zip(_columns(weights, widths), _columns(bias, widths), strict=True)
        projections = [biased(matmul(x, own), offset) for own, offset in parts]
    else:
        projections = _columns(biased(matmul(x, weights), bias), widths)
    return _self_attention(
        projections,
        *(mask_index, past, attention_bias, node, num_heads, unidirectional),
        scale=scale,
        mask_filter_value=mask_filter_value,
    )


@lowers("com.microsoft.QAttention", versions=(1, 1))
def quantized_attention(
    x: Tensor,
    weights: Tensor,
    bias: Tensor,
    x_scale: Tensor,
    w_scale: Tensor,
    mask_index: Tensor | None = None,
    x_zero_point: Tensor | None = None,
    w_zero_point: Tensor | None = None,
    past: Tensor | None = None,
    *,
    node: Node,
    num_heads: int,
    unidirectional: int,
    scale: float = 0,
    mask_filter_value: float = _FILTER,
) -> tuple[Tensor, Tensor | None]:
    require_shape("weight", weights, [None, None])
    qkv = matmul_integer_to_float(x, weights, x_scale, w_scale, x_zero_point, w_zero_point, bias)
    return _self_attention(
        _columns(qkv, [dims(weights)[1] // 3] * 3),
        *(mask_index, past, None, node, num_heads, unidirectional),
        scale=scale,
        mask_filter_value=mask_filter_value,
    )


@lowers("com.microsoft.MultiHeadAttention", versions=(1, 1))
def multi_head_attention(
    query: Tensor,
    key: Tensor | None = None,
    value: Tensor | None = None,
    bias: Tensor | None = None,
    key_padding_mask: Tensor | None = None,
    attention_bias: Tensor | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
    *,
    num_heads: int,
    unidirectional: int,
    scale: float = 0,
    mask_filter_value: float = _FILTER,
) -> tuple[Tensor, ...]:
    if key is None or value is None:
        raise UnsupportedError("packed QKV and packed KV, which are for GPUs, are not supported")
    if (past_key is None) != (past_value is None):
        raise ModelError("past_key and past_value must be given together")
    # Keys and values of rank 4 come from a cache, and have had their bias.
    cached, width = key.ndim == 4, dims(query)[-1]
    biases = _columns(bias, [width, width, dims(value)[-1] * (num_heads if cached else 1)])
    q, k, v = by_head("query", biased(query, biases[0]), num_heads), key, value
    if not cached:
        k = by_head("key", biased(key, biases[1]), num_heads)
        v = by_head("value", biased(value, biases[2]), num_heads)
    earlier: Dim = 0
    if past_key is not None and past_value is not None:
        require_shape("past_key", past_key, [*dims(k)[:2], None, dims(k)[3]])
        earlier = dims(past_key)[2]
        require_shape("past_value", past_value, [*dims(v)[:2], earlier, dims(v)[3]])
        k, v = tensor_ops.concat([past_key, k], 2), tensor_ops.concat([past_value, v], 2)
    y, scores = _attended(
        *(q, k, v, key_padding_mask, attention_bias),
        causal_from=earlier if unidirectional else None,
        scale=scale,
        mask_filter_value=mask_filter_value,
    )
    return y, k, v, scores
