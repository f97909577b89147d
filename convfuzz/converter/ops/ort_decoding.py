"""Attention and rotary embedding in the decoders that onnxruntime's model builder writes."""

from __future__ import annotations

import math

import paddle
from paddle import Tensor, _C_ops

from convfuzz.converter.errors import ModelError, UnsupportedError
from convfuzz.converter.ops.attention import rotary_embedding
from convfuzz.converter.ops.ort_attention import (
    SOFTMAX,
    by_head,
    head_size,
    joined_heads,
    scaled_queries,
)
from convfuzz.converter.ops.softmax import softmax
from convfuzz.converter.registry import Node, lowers
from convfuzz.converter.sizes.arithmetic import Dim, Sym, greatest, least
from convfuzz.converter.tensor import tensor_ops
from convfuzz.converter.tensor.constants import like
from convfuzz.converter.tensor.dims import Int, dims, require_broadcast, require_shape
from convfuzz.converter.tensor.dtypes import cast, is_float
from convfuzz.converter.tensor.positions import flat, require_within
from convfuzz.converter.tensor.products import differ, matmul, scaled
from convfuzz.converter.tensor.symbols import require, scalar


def _rotated(x: Tensor, ids: Tensor, cos: Tensor, sin: Tensor, interleaved: int) -> Tensor:
    """`x` is [batch, heads, length, size]. The caches' width says how much of a head turns."""
    size, turned = dims(x)[3], 2 * dims(cos)[-1]
    require(turned <= size, f"cannot rotate {turned} elements of a head of {size}")
    part = tensor_ops.narrow(x, 3, 0, turned)
    y = rotary_embedding(part, cos, sin, ids, interleaved=interleaved, rotary_embedding_dim=0)
    if part is x:
        return y
    y = tensor_ops.concat([y, tensor_ops.narrow(x, 3, turned, size - turned)], 3)
    return tensor_ops.shaped(y, dims(x))


def _counted_from(starts: Tensor, length: Dim) -> Tensor:
    """[rows, length]: the positions that follow each start."""
    column = tensor_ops.unsqueeze(flat(starts), 1)
    return tensor_ops.shaped(column + tensor_ops.arange(length), [dims(column)[0], length])


@lowers("com.microsoft.RotaryEmbedding", versions=(1, 1))
def rotary_embedding_from_offset(
    x: Tensor,
    position_ids: Tensor,
    cos_cache: Tensor,
    sin_cache: Tensor,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    scale: float = 1,
) -> Tensor:
    if scale != 1:
        raise UnsupportedError("the attribute scale is not supported")
    require_shape("cos_cache", cos_cache, [None, rotary_embedding_dim // 2 or None])
    if packed := x.ndim != 4:
        require_shape("the input", x, [None] * 3)
        batch, length, width = dims(x)
        size = 2 * dims(cos_cache)[1]
        if rotary_embedding_dim or num_heads:
            size = head_size("the input", width, num_heads)
        x = tensor_ops.reshape(x, [batch, length, width // size, size])
        x = tensor_ops.move_axis(x, 1, 2)
    if position_ids.ndim < 2:
        position_ids = _counted_from(tensor_ops.reshape(position_ids, [1]), dims(x)[2])
    y = _rotated(x, position_ids, cos_cache, sin_cache, interleaved)
    return joined_heads(y) if packed else y


def _cache(past: Tensor | None, new: Tensor, kept: Tensor, capacity: Dim) -> Tensor:
    """For each sequence: the `kept` first rows of the past, the new ones, and then zeros."""
    batch, heads, length, size = dims(new)
    require_shape("a past key or value", past, [batch, heads, None, size])
    parts = [new, tensor_ops.full([batch, heads, 1, size], 0, new.dtype)]
    rows = tensor_ops.concat(parts if past is None else [past, *parts], 2)
    count = dims(rows)[2]
    slot = tensor_ops.arange(capacity)
    fresh = tensor_ops.shaped(slot - tensor_ops.reshape(kept, [batch, 1, 1]), [batch, 1, capacity])
    later = _C_ops.minimum(fresh, scalar(length)) + scalar(count - length - 1)
    places = tensor_ops.where(fresh < scalar(0), slot, later)
    firsts = tensor_ops.reshape(tensor_ops.arange(batch * heads) * scalar(count), [batch, heads, 1])
    places = tensor_ops.reshape(places + firsts, [batch * heads * capacity])
    taken = tensor_ops.take(tensor_ops.reshape(rows, [batch * heads * count, size]), places, 0)
    return tensor_ops.reshape(taken, [batch, heads, capacity, size])


def _weights(scores: Tensor, sink: Tensor | None) -> Tensor:
    """The softmax over the keys, in which a sink takes a share that no value gets."""
    if sink is None:
        return softmax(scores, axis=-1, node=SOFTMAX)
    *leading, keys = dims(scores)
    column = tensor_ops.expand(tensor_ops.reshape(sink, [*dims(sink), 1, 1]), [*leading, 1])
    weights = softmax(tensor_ops.concat([scores, column], 3), axis=-1, node=SOFTMAX)
    return tensor_ops.narrow(weights, 3, 0, keys)


@lowers("com.microsoft.GroupQueryAttention", versions=(1, 1))
def group_query_attention(
    query: Tensor,
    key: Tensor | None,
    value: Tensor | None,
    past_key: Tensor | None,
    past_value: Tensor | None,
    seqlens_k: Tensor,
    total_sequence_length: Int,
    cos_cache: Tensor | None = None,
    sin_cache: Tensor | None = None,
    position_ids: Tensor | None = None,
    attention_bias: Tensor | None = None,
    head_sink: Tensor | None = None,
    *,
    node: Node,
    num_heads: int,
    kv_num_heads: int,
    causal: int,
    local_window_size: int,
    smooth_softmax: int,
    do_rotary: int = 0,
    rotary_interleaved: int = 0,
    scale: float = 0,
    softcap: float = 0,
) -> tuple[Tensor, Tensor, Tensor]:
    if node.wants(3):
        raise UnsupportedError("the output output_qk is not supported")
    if past_key is not None and not is_float(past_key):
        raise UnsupportedError("a quantised past_key is not supported")
    if (key is None) != (value is None) or (past_key is None) != (past_value is None):
        raise ModelError("keys and values must be given together")
    if local_window_size == 0:
        raise ModelError("local_window_size is 0, which leaves a query no key")
    if key is None or value is None:
        packed = by_head("query", query, num_heads + 2 * kv_num_heads)
        q = tensor_ops.narrow(packed, 1, 0, num_heads)
        k, v = (
            tensor_ops.narrow(packed, 1, num_heads + i, kv_num_heads) for i in (0, kv_num_heads)
        )
    else:
        q = by_head("query", query, num_heads)
        k, v = by_head("key", key, kv_num_heads), by_head("value", value, kv_num_heads)
    batch, _, length, size = dims(q)
    if differ(dims(k)[2], length):
        raise UnsupportedError("a key of another length than the query is not supported")
    for name, x in (("key", k), ("value", v)):
        require_shape(name, x, [batch, kv_num_heads, length, size])
    total, stored = total_sequence_length, 0 if past_key is None else dims(past_key)[2]
    totals = tensor_ops.reshape(cast(seqlens_k, paddle.int64), [batch]) + scalar(1)
    require_within(totals, 1, least(total, stored + length), "sequence length")
    # A sequence that is shorter than the step is a first prompt, padded on the right.
    earlier = tensor_ops.shaped(_C_ops.maximum(totals - scalar(length), scalar(0)), [batch])
    places = _counted_from(earlier, length)
    if do_rotary:
        if cos_cache is None or sin_cache is None:
            raise ModelError("do_rotary needs cos_cache and sin_cache")
        ids = places if position_ids is None else _given_positions(position_ids, length, total)
        q, k = (_rotated(x, ids, cos_cache, sin_cache, rotary_interleaved) for x in (q, k))
    capacity = greatest(total, stored)
    present = _cache(past_key, k, earlier, capacity), _cache(past_value, v, earlier, capacity)
    k, v = (tensor_ops.narrow(x, 2, 0, total) for x in present)

    # The query heads that share a key head go side by side, so keys and values are not repeated.
    shape = [batch, num_heads, length, total]
    grouped = [batch, kv_num_heads, head_size("the query heads", num_heads, kv_num_heads) * length]
    q = tensor_ops.reshape(scaled_queries(q, scale), [*grouped, size])
    scores = tensor_ops.reshape(matmul(q, k, flip_b=True), shape)
    if softcap > 0:
        scores = scaled(_C_ops.tanh(scores / like(scores, softcap)), softcap)
    if attention_bias is not None:
        require_broadcast("attention_bias", attention_bias, shape)
        scores = _C_ops.add(scores, attention_bias)
    ends = tensor_ops.reshape(totals, [batch, 1, 1, 1])
    if causal:
        ends = _C_ops.minimum(ends, tensor_ops.reshape(places, [batch, 1, length, 1]) + scalar(1))
    slot = tensor_ops.arange(total)
    seen = slot < ends
    if local_window_size > 0:
        seen = _C_ops.logical_and(seen, slot >= ends - scalar(local_window_size))
    seen = tensor_ops.shaped(seen, [batch, 1, length if causal else 1, total])
    scores = _C_ops.add(scores, tensor_ops.where(seen, like(q, 0), like(q, -math.inf)))
    require_shape("head_sink", head_sink, [num_heads])
    sink = like(q, 0) if head_sink is None and smooth_softmax == 1 else head_sink
    weights = _weights(tensor_ops.shaped(scores, shape), sink)
    y = matmul(tensor_ops.reshape(weights, [*grouped, total]), v)
    return joined_heads(tensor_ops.reshape(y, [batch, num_heads, length, size])), *present


def _given_positions(ids: Tensor, length: Dim, total: Dim) -> Tensor:
    """A first prompt counts on from the first of the ids, and ignores the others."""
    require_shape("position_ids", ids, [None, length])
    first_prompt = length == total
    if not isinstance(first_prompt, Sym) and not first_prompt:
        return ids
    counted = _counted_from(tensor_ops.narrow(flat(ids), 0, 0, 1), length)
    return tensor_ops.where(scalar(first_prompt, paddle.bool), counted, ids)
