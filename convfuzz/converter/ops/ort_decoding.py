"""Attention and its caches, in the decoders that onnxruntime's model builder writes."""

from __future__ import annotations

import math

import paddle
from paddle import Tensor, _C_ops

from convfuzz.converter.errors import ModelError, UnsupportedError
from convfuzz.converter.ops.ort_attention import (
    LOWEST,
    SOFTMAX,
    by_head,
    joined_heads,
    scaled_queries,
)
from convfuzz.converter.ops.ort_positions import counted_from, leading, rotated
from convfuzz.converter.ops.softmax import softmax
from convfuzz.converter.registry import Node, lowers
from convfuzz.converter.sizes.arithmetic import Dim, Sym, equals, greatest, least
from convfuzz.converter.tensor import positions, tensor_ops
from convfuzz.converter.tensor.constants import like
from convfuzz.converter.tensor.dims import Int, dims, is_empty, require_broadcast, require_shape
from convfuzz.converter.tensor.dtypes import cast, is_float
from convfuzz.converter.tensor.mode import exporting
from convfuzz.converter.tensor.positions import flat, require_within
from convfuzz.converter.tensor.products import differ, matmul, scaled
from convfuzz.converter.tensor.reducing import along, peak_of
from convfuzz.converter.tensor.sliding import padded
from convfuzz.converter.tensor.symbols import require, scalar


def _cache(
    past: Tensor | None, new: Tensor, kept: Tensor, capacity: Dim, evicted: Tensor | None = None
) -> Tensor:
    """For each sequence: the `kept` first rows of the past, the new ones, and then zeros.

    The first `evicted` of all those are left out.
    """
    batch, heads, length, size = dims(new)
    if not exporting():  # There the concat compares them, at no cost in ops.
        require_shape("a past key or value", past, [batch, heads, None, size])
    # In this order no place hangs on the length of the past, so all layers share the places.
    parts = [new, tensor_ops.full([batch, heads, 1, size], 0, new.dtype)]
    rows = tensor_ops.concat(parts if past is None else [*parts, past], 2)
    count = dims(rows)[2]
    slot = tensor_ops.arange(capacity)
    if evicted is not None:
        slot = slot + tensor_ops.reshape(evicted, [batch, 1, 1])
    fresh = slot - tensor_ops.reshape(kept, [batch, 1, 1])
    later = _C_ops.minimum(fresh, scalar(length))
    places = tensor_ops.where(fresh < scalar(0), slot + scalar(length + 1), later)
    if exporting() and not is_empty(dims(rows), [capacity]):  # All layers share these indices too.
        shape = [batch, heads, capacity, 1]
        each = (positions.along(tensor_ops.arange(n), axis, 4) for axis, n in enumerate(shape[:2]))
        columns = [*each, tensor_ops.unsqueeze(places, 3)]
        index = tensor_ops.concat([tensor_ops.expand(column, shape) for column in columns], 3)
        return tensor_ops.shaped(_C_ops.gather_nd(rows, index), [batch, heads, capacity, size])
    firsts = tensor_ops.reshape(tensor_ops.arange(batch * heads), [batch, heads, 1]) * scalar(count)
    rows = tensor_ops.reshape(rows, [batch * heads * count, size])
    taken = tensor_ops.take(rows, flat(places + firsts), 0)
    return tensor_ops.reshape(taken, [batch, heads, capacity, size])


def _resident(totals: Tensor, capacity: Dim, window: int) -> Tensor:
    """How many rows of a sliding cache these numbers of tokens fill. It evicts in strides."""
    stride = scalar(capacity - window + 1)
    past_the_window = _C_ops.maximum(totals - scalar(window), scalar(0))
    evicted = _C_ops.floor_divide(past_the_window, stride) * stride
    return tensor_ops.shaped(totals - evicted, dims(totals))


def _weights(scores: Tensor, sink: Tensor | None, shape: list[Dim]) -> Tensor:
    """The softmax over the keys, in this shape. A sink takes a share that no value gets."""
    if sink is None:
        return softmax(tensor_ops.reshape(scores, shape), axis=-1, node=SOFTMAX)
    *leading, keys = dims(scores)
    column = tensor_ops.expand(tensor_ops.reshape(sink, [*dims(sink), 1, 1]), [*leading, 1])
    weights = softmax(tensor_ops.concat([scores, column], 3), axis=-1, node=SOFTMAX)
    return tensor_ops.reshape(tensor_ops.narrow(weights, 3, 0, keys), shape)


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
    sliding_window_cache: int,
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
    q, k, v = _heads(query, key, value, num_heads, kv_num_heads)
    (batch, _, length, _), added = dims(q), dims(k)[2]
    total, stored = total_sequence_length, 0 if past_key is None else dims(past_key)[2]
    totals = tensor_ops.reshape(cast(seqlens_k, paddle.int64), [batch]) + scalar(1)
    # An export's gather checks each cache's own length by itself.
    most = total if sliding_window_cache or exporting() else least(total, stored + added)
    require_within(totals, length if sliding_window_cache else 1, most, "sequence length")
    earlier = _before(totals, length)
    if do_rotary:
        if cos_cache is None or sin_cache is None:
            raise ModelError("do_rotary needs cos_cache and sin_cache")
        ids = _positions(position_ids, earlier, length, total)
        q = rotated(q, ids, cos_cache, sin_cache, rotary_interleaved)
        if not equals(added, 0):
            ids = tensor_ops.narrow(ids, 1, 0, added)
            k = rotated(k, ids, cos_cache, sin_cache, rotary_interleaved)
    require_shape("past_value", past_value, [None, None, stored, None])
    pasts = (past_key, k), (past_value, v)
    if sliding_window_cache:
        if attention_bias is not None:
            raise UnsupportedError("attention_bias is not supported with sliding_window_cache")
        fits = (local_window_size > 0) & (stored >= local_window_size) & (added == length)
        require(fits, "a sliding cache needs new keys, a local window, and room for that window")
        # From here on, positions count from the oldest row of the past.
        left = _resident(totals, stored, local_window_size)
        earlier = _resident(earlier, stored, local_window_size)
        totals = earlier + scalar(length)
        present = [_cache(*pair, earlier, stored, totals - left) for pair in pasts]
        k, v = (_cache(*pair, earlier, stored + length) for pair in pasts)
    else:
        kept = _before(totals, added)
        require(added <= total, "there are more new keys than total_sequence_length")
        k, v = (_cache(*pair, kept, total) for pair in pasts)
        present = [padded(x, 2, 0, greatest(stored - total, 0)) for x in (k, v)]

    places = counted_from(earlier, length) if causal else None
    seen = _seen(totals, places, dims(k)[2], local_window_size)
    require_shape("head_sink", head_sink, [num_heads])
    sink = like(q, 0) if head_sink is None and smooth_softmax == 1 else head_sink
    # onnxruntime looks for rows that see no key only in causal attention without a cap, and only
    # from the second token on.
    zeroes_blind_rows = total > 1 if causal and softcap <= 0 else 0
    y = _attended(
        scaled_queries(q, scale), k, v, seen, attention_bias, sink, softcap, zeroes_blind_rows
    )
    return joined_heads(y), present[0], present[1]


def _heads(
    query: Tensor, key: Tensor | None, value: Tensor | None, heads: int, kv_heads: int
) -> tuple[Tensor, Tensor, Tensor]:
    """Each as [batch, heads, length, size]. A layer that shares another's cache adds no keys."""
    if kv_heads < 1 or heads % kv_heads:
        raise ModelError(f"num_heads is {heads}, which is no multiple of kv_num_heads, {kv_heads}")
    if key is None or value is None:
        packed = by_head("query", query, heads + 2 * kv_heads)
        k, v = (tensor_ops.narrow(packed, 1, heads + i, kv_heads) for i in (0, kv_heads))
        return tensor_ops.narrow(packed, 1, 0, heads), k, v
    q = by_head("query", query, heads)
    k, v = by_head("key", key, kv_heads), by_head("value", value, kv_heads)
    (batch, _, length, size), added = dims(q), dims(k)[2]
    if differ(added, length) and differ(added, 0):
        raise UnsupportedError("a key of another length than the query's, or 0, is not supported")
    require((added == length) | (added == 0), "the key's length must be the query's, or 0")
    for name, x in (("key", k), ("value", v)):
        require_shape(name, x, [batch, kv_heads, added, size])
    return q, k, v


def _before(totals: Tensor, count: Dim) -> Tensor:
    """A sequence that is shorter than the step is a first prompt, padded on the right."""
    return tensor_ops.shaped(_C_ops.maximum(totals - scalar(count), scalar(0)), dims(totals))


def _seen(totals: Tensor, places: Tensor | None, keys: Dim, window: int) -> Tensor:
    """Which keys each query sees. Only queries with `places` are causal."""
    batch, rows = dims(totals)[0], 1 if places is None else dims(places)[1]
    ends = tensor_ops.reshape(totals, [batch, 1, 1, 1])
    if places is not None:
        ends = _C_ops.minimum(ends, tensor_ops.reshape(places, [batch, 1, rows, 1]) + scalar(1))
    slot = tensor_ops.arange(keys)
    seen = slot < ends
    if window > 0:
        seen = _C_ops.logical_and(seen, slot >= ends - scalar(window))
    return tensor_ops.shaped(seen, [batch, 1, rows, keys])


def _attended(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    seen: Tensor,
    bias: Tensor | None,
    sink: Tensor | None,
    softcap: float,
    zeroes_blind_rows: Dim,
) -> Tensor:
    """A row is blind if the bias hides every key that it sees, as it does for padding."""
    (batch, heads, length, size), (_, kv_heads, keys, _) = dims(q), dims(k)
    # The query heads that share a key head go side by side, so keys and values are not repeated.
    shape = [batch, heads, length, keys]
    grouped = [batch, kv_heads, heads // kv_heads * length]
    scores = matmul(tensor_ops.reshape(q, [*grouped, size]), k, flip_b=True)
    scores = tensor_ops.reshape(scores, shape)
    if softcap > 0:
        scores = scaled(_C_ops.tanh(scores / like(scores, softcap)), softcap)
    if bias is not None:
        require_broadcast("attention_bias", bias, shape)
    mask = tensor_ops.where(seen, like(q, 0) if bias is None else bias, like(q, -math.inf))
    blind = None
    if bias is not None and not equals(zeroes_blind_rows, 0):
        peaks = peak_of(mask, along(mask, 3))
        blind = _C_ops.logical_and(peaks <= like(q, LOWEST), scalar(zeroes_blind_rows, paddle.bool))
        blind = tensor_ops.shaped(blind, [*dims(mask)[:3], 1])
        mask = tensor_ops.where(blind, like(q, 0), mask)  # Or the gradient would be NaN.
    weights = _weights(tensor_ops.shaped(_C_ops.add(scores, mask), shape), sink, [*grouped, keys])
    y = tensor_ops.reshape(matmul(weights, v), dims(q))
    return y if blind is None else tensor_ops.where(blind, like(y, 0), y)


def _positions(ids: Tensor | None, earlier: Tensor, length: Dim, total: Dim) -> Tensor:
    """A first prompt counts on from the first of the ids, and ignores the others."""
    if ids is None:
        return counted_from(earlier, length)
    require_shape("position_ids", ids, [None, None])
    require(dims(ids)[1] >= length, "there are fewer position_ids than tokens")
    ids = leading(ids, [dims(ids)[0], length])  # onnxruntime reads wider rows as if they were not.
    first_prompt = length == total
    if not isinstance(first_prompt, Sym) and not first_prompt:
        return ids
    counted = counted_from(tensor_ops.narrow(flat(ids), 0, 0, 1), length)
    return tensor_ops.where(scalar(first_prompt, paddle.bool), counted, ids)
