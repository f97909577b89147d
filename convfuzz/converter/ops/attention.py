"""Attention, linear attention and rotary position embeddings."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

import paddle
from onnx import TensorProto
from paddle import Tensor, _C_ops

from convfuzz.converter.errors import ModelError
from convfuzz.converter.ops.softmax import softmax
from convfuzz.converter.registry import Node, lowers
from convfuzz.converter.sizes.arithmetic import Dim, Sym, equals, greatest
from convfuzz.converter.tensor import dtypes, tensor_ops
from convfuzz.converter.tensor.constants import known, like
from convfuzz.converter.tensor.control_flow import Trip
from convfuzz.converter.tensor.dims import dims, require_broadcast, require_shape
from convfuzz.converter.tensor.dtypes import cast, widened
from convfuzz.converter.tensor.mode import tracing
from convfuzz.converter.tensor.products import differ, matmul, scaled
from convfuzz.converter.tensor.recurrence import recur
from convfuzz.converter.tensor.symbols import scalar

_SOFTMAX = Node("Softmax", 13, (True,))
_SWAP_HEADS = (0, 2, 1, 3)
_PRECISIONS = (TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.DOUBLE, TensorProto.BFLOAT16)


def _quotient(total: Dim, parts: Dim | None, what: str) -> Dim:
    if parts is None or (not isinstance(parts, Sym) and parts <= 0):
        raise ModelError(f"{what} needs a positive number of heads")
    if not isinstance(total, Sym) and differ(total % parts, 0):
        raise ModelError(f"{what}, {total}, is not a multiple of {parts} heads")
    return total // parts


def _unpacked(name: str, x: Tensor, heads: int | None) -> Tensor:
    """[batch, length, heads * size] as [batch, length, heads, size]."""
    require_shape(name, x, [None] * 3)
    batch, length, width = dims(x)
    size = _quotient(width, heads, f"the width of {name}")
    return tensor_ops.reshape(x, [batch, length, heads or 0, size])


def _packed(x: Tensor) -> Tensor:
    batch, length, heads, size = dims(x)
    return tensor_ops.reshape(x, [batch, length, heads * size])


def _inverse_root(x: Tensor, size: Dim) -> Tensor:
    """The default scale, in the dtype of `x`."""
    if isinstance(size, Sym):
        return _C_ops.rsqrt(scalar(size, x.dtype))
    return like(x, max(size, 1) ** -0.5)


@lowers("Attention", versions=(23, 25), widen=False)
def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    attn_mask: Tensor | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
    nonpad_kv_seqlen: Tensor | None = None,
    *,
    node: Node,
    is_causal: int,
    softcap: float,
    qk_matmul_output_mode: int,
    scale: float | None = None,
    q_num_heads: int | None = None,
    kv_num_heads: int | None = None,
    softmax_precision: int | None = None,
    left_window_size: int = -1,
    right_window_size: int = -1,
) -> tuple[Tensor | None, ...]:
    if (past_key is None) != (past_value is None):
        raise ModelError("past_key and past_value must be given together")
    if past_key is not None and nonpad_kv_seqlen is not None:
        raise ModelError("nonpad_kv_seqlen cannot be combined with past_key and past_value")
    if qk_matmul_output_mode not in range(4):
        raise ModelError(f"there is no qk_matmul_output_mode {qk_matmul_output_mode}")
    if min(left_window_size, right_window_size) < -1:
        raise ModelError("a window size must be -1 or not negative")
    types, packed = (q.dtype, q.dtype, v.dtype, q.dtype), q.ndim == 3
    q, k, v = widened(q), widened(k), widened(v)
    if packed:
        q = tensor_ops.transpose(_unpacked("Q", q, q_num_heads), _SWAP_HEADS)
        k = tensor_ops.transpose(_unpacked("K", k, kv_num_heads), _SWAP_HEADS)
        v = tensor_ops.transpose(_unpacked("V", v, kv_num_heads), _SWAP_HEADS)
    require_shape("Q", q, [None, q_num_heads, None, None])
    batch, heads, queries, size = dims(q)
    require_shape("K", k, [batch, kv_num_heads, None, size])
    kv_heads = dims(k)[1]
    require_shape("V", v, [batch, kv_heads, dims(k)[2], None])
    v_size = dims(v)[3]
    past: Dim = 0
    if past_key is not None and past_value is not None:
        require_shape("past_key", past_key, [batch, kv_heads, None, size])
        past = dims(widened(past_key))[2]
        require_shape("past_value", past_value, [batch, kv_heads, past, v_size])
        k, v = (
            tensor_ops.concat([widened(past_key), k], 2),
            tensor_ops.concat([widened(past_value), v], 2),
        )
    require_shape("nonpad_kv_seqlen", nonpad_kv_seqlen, [batch])
    keys = dims(k)[2]
    shape = [batch, heads, queries, keys]

    # The query heads that share a key head go side by side, so keys and values are not repeated.
    grouped = [batch, kv_heads, _quotient(heads, kv_heads, "the number of query heads") * queries]
    factor = _inverse_root(q, size) if scale is None else like(q, scale)
    scores = matmul(tensor_ops.reshape(q * factor, [*grouped, size]), k, flip_b=True)
    scores = capped = tensor_ops.reshape(scores, shape)
    if softcap:
        capped = scaled(_C_ops.tanh(scores / like(scores, softcap)), softcap)

    biases = [] if attn_mask is None else [_mask_bias(attn_mask, q, shape, node.version >= 24)]
    window = left_window_size, 0 if is_causal else right_window_size
    if visible := _visible(queries, keys, past, nonpad_kv_seqlen, *window):
        biases.append(_bias_of(functools.reduce(_C_ops.logical_and, visible), q))
    bias = functools.reduce(_C_ops.add, biases) if biases else None
    weights, blind = _weights(capped, bias, softmax_precision)
    y = matmul(tensor_ops.reshape(weights, [*grouped, keys]), cast(v, q.dtype))
    y = _zeroed(tensor_ops.reshape(y, [batch, heads, queries, v_size]), blind)
    if packed:
        y = _packed(tensor_ops.transpose(y, _SWAP_HEADS))

    shown = None
    if node.wants(3) and qk_matmul_output_mode == 3:
        shown = _zeroed(weights, blind)
    elif node.wants(3) and qk_matmul_output_mode == 2 and bias is not None:
        shown = tensor_ops.shaped(capped + bias, shape)
    elif node.wants(3):
        shown = capped if qk_matmul_output_mode else scores
    results = zip((y, k, v, shown), types, strict=True)
    return tuple(cast(x, dtype) if node.wants(i) else None for i, (x, dtype) in enumerate(results))


def _bias_of(allowed: Tensor, q: Tensor) -> Tensor:
    return tensor_ops.where(allowed, like(q, 0), like(q, -math.inf))


def _mask_bias(mask: Tensor, q: Tensor, shape: Sequence[Dim], pads: bool) -> Tensor:
    """The mask as a term to add. With `pads`, keys beyond its last axis are masked."""
    bias = _bias_of(mask, q) if mask.dtype == paddle.bool else like(q, mask)
    if pads and bias.ndim:
        *leading, covered = dims(bias)
        if not equals(missing := greatest(shape[-1] - covered, 0), 0):
            padding = tensor_ops.full([*leading, missing], -math.inf, q.dtype)
            bias = tensor_ops.concat([bias, padding], bias.ndim - 1)
    require_broadcast("attn_mask", bias, shape)
    return bias


def _visible(
    queries: Dim, keys: Dim, past: Dim, counts: Tensor | None, left: int, right: int
) -> list[Tensor]:
    """The conditions under which a query sees a key. A window of -1 is unbounded."""
    if counts is None and left < 0 and right < 0:
        return []
    key, offset, conditions = tensor_ops.arange(keys), scalar(past), []
    if counts is not None:
        if isinstance(keys, int) and not all(0 <= n <= keys for n in known(counts) or ()):
            raise ModelError(f"nonpad_kv_seqlen is out of range for {keys} keys")
        counts = tensor_ops.reshape(counts, [dims(counts)[0], 1, 1, 1])
        conditions.append(key < counts)
        offset = counts - scalar(queries)
    ahead = key - (tensor_ops.unsqueeze(tensor_ops.arange(queries), 1) + offset)
    if left >= 0:
        conditions.append(ahead >= scalar(-left))
    if right >= 0:
        conditions.append(ahead <= scalar(right))
    return conditions


def _weights(
    scores: Tensor, bias: Tensor | None, precision: int | None
) -> tuple[Tensor, Tensor | None]:
    """The softmax over the keys, and which queries see no key at all."""
    if precision is not None and precision not in _PRECISIONS:
        raise ModelError(f"softmax_precision {precision} is not a floating-point type")
    shape = dims(scores)
    if any(equals(size, 0) for size in shape):
        return scores, None

    def normalized(x: Tensor) -> Tensor:
        dtype = x.dtype if precision is None else dtypes.from_onnx(precision)
        weights = softmax(widened(cast(x, dtype)), axis=-1, node=_SOFTMAX)
        return tensor_ops.shaped(cast(cast(weights, dtype), x.dtype), shape)

    if bias is None:
        return normalized(scores), None
    bias = bias if bias.ndim else tensor_ops.unsqueeze(bias, 0)
    seen = like(bias, bias != like(bias, -math.inf))
    blind = _C_ops.sum(seen, [-1], seen.dtype, True) == like(seen, 0)
    # A row of -inf would give NaN, in the gradient too.
    weights = normalized(scores + tensor_ops.where(blind, like(bias, 0), bias))
    return weights, blind if tracing() or blind.any() else None


def _zeroed(x: Tensor, rows: Tensor | None) -> Tensor:
    return x if rows is None else tensor_ops.shaped(tensor_ops.where(rows, like(x, 0), x), dims(x))


@lowers("LinearAttention", versions=(27, 29), widen=False)
def linear_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    past_state: Tensor | None = None,
    decay: Tensor | None = None,
    beta: Tensor | None = None,
    *,
    node: Node,
    q_num_heads: int,
    kv_num_heads: int,
    update_rule: str,
    scale: float,
    v_num_heads: int = 0,
) -> tuple[Tensor, ...]:
    if update_rule not in ("linear", "gated", "delta", "gated_delta"):
        raise ModelError(f"there is no update_rule {update_rule!r}")
    for name, operand, part in (("decay", decay, "gated"), ("beta", beta, "delta")):
        if (operand is None) == (part in update_rule):
            verb = "needs" if operand is None else "takes no"
            raise ModelError(f"update_rule {update_rule!r} {verb} {name}")
    if v_num_heads and q_num_heads != kv_num_heads:
        raise ModelError("with v_num_heads, q_num_heads must equal kv_num_heads")
    heads = v_num_heads or kv_num_heads
    readers = _quotient(q_num_heads, kv_num_heads, "q_num_heads")
    copies = _quotient(heads, kv_num_heads, "v_num_heads")
    q = _unpacked("query", widened(query), q_num_heads)
    batch, length, _, k_size = dims(q)
    require_shape("key", key, [batch, length, kv_num_heads * k_size])
    require_shape("value", value, [batch, length, None])
    v = _unpacked("value", widened(value), heads)
    v_size = dims(v)[3]
    state_shape = [batch, heads, k_size, v_size]
    require_shape("past_state", past_state, state_shape)

    def by_head(x: Tensor, rows: Dim) -> Tensor:
        """Queries or keys as [batch, length, state heads, rows, k_size]."""
        x = tensor_ops.reshape(x, [batch, length, kv_num_heads, 1, rows * k_size])
        x = tensor_ops.expand(x, [batch, length, kv_num_heads, copies, rows * k_size])
        return tensor_ops.reshape(x, [batch, length, heads, rows, k_size])

    def width_of(name: str, x: Tensor, *allowed: Dim) -> Dim:
        require_shape(name, x, [batch, length, None])
        width = dims(widened(x))[2]
        if all(differ(width, option) for option in allowed):
            raise ModelError(f"the width of {name} must be one of {allowed}, but is {width}")
        return width

    sequences = {
        "q": by_head(q, readers),
        "k": by_head(widened(key), 1),
        "v": tensor_ops.unsqueeze(v, 3),
    }
    if decay is not None:
        rows = width_of("decay", decay, heads, heads * k_size) // heads
        gates = _C_ops.exp(widened(decay))
        sequences["decay"] = tensor_ops.reshape(gates, [batch, length, heads, rows, 1])
    if beta is not None:
        rates = width_of("beta", beta, heads, 1)
        sequences["beta"] = tensor_ops.reshape(widened(beta), [batch, length, rates, 1, 1])

    def step(now: dict[str, Tensor], states: list[Tensor]) -> Trip:
        state = states[0] if decay is None else states[0] * now["decay"]
        news = now["v"] if beta is None else now["beta"] * (now["v"] - matmul(now["k"], state))
        state = state + matmul(now["k"], news, flip_a=True)
        return Trip([state], [matmul(now["q"], state), state][: len(emitted)])

    emitted = [[batch, heads, readers, v_size], state_shape][: 1 + node.wants(2)]
    initial = (
        tensor_ops.full(state_shape, 0, q.dtype) if past_state is None else widened(past_state)
    )
    by_time = {name: tensor_ops.move_axis(x, 1, 0) for name, x in sequences.items()}
    (last,), columns = recur(step, [initial], by_time, emitted)
    y, *trajectory = (tensor_ops.move_axis(x, 0, 1) for x in columns)
    y = tensor_ops.reshape(y, [batch, length, heads * readers * v_size])
    y = y * (like(y, scale) if scale else _inverse_root(y, k_size))
    state_dtype = (query if past_state is None else past_state).dtype
    return cast(y, query.dtype), *(cast(x, state_dtype) for x in (last, *trajectory))


@lowers("RotaryEmbedding", versions=(23, 23))
def rotary_embedding(
    x: Tensor,
    cos_cache: Tensor,
    sin_cache: Tensor,
    position_ids: Tensor | None = None,
    *,
    interleaved: int,
    rotary_embedding_dim: int,
    num_heads: int | None = None,
) -> Tensor:
    packed = x.ndim != 4
    if packed:
        x = _unpacked("X", x, num_heads)
    *leading, size = dims(x)
    batch, length = leading[0], leading[1 if packed else 2]
    turned = rotary_embedding_dim or size
    if isinstance(turned, int) and (turned < 0 or turned % 2 or x.shape[3] in range(turned)):
        raise ModelError(f"cannot rotate {turned} elements, in pairs, of a head of {x.shape[3]}")
    half = turned // 2

    def factors(name: str, cache: Tensor) -> Tensor:
        if position_ids is None:
            require_shape(name, cache, [None, length, half])
            require_broadcast(name, cache, [batch, length, half])
            rows = dims(cache)[0]
        else:
            require_shape(name, cache, [None, half])
            require_shape("position_ids", position_ids, [None, length])
            require_broadcast("position_ids", position_ids, [batch, length])
            rows = dims(position_ids)[0]
            ids = tensor_ops.reshape(position_ids, [rows * length])
            if not all(i >= 0 and cache.shape[0] not in range(i + 1) for i in known(ids) or ()):
                raise ModelError(f"a position is out of range for the {cache.shape[0]} in {name}")
            cache = tensor_ops.take(cache, ids, 0)
        return tensor_ops.reshape(
            cache, [rows, length, 1, half] if packed else [rows, 1, length, half]
        )

    cos, sin = factors("cos_cache", cos_cache), factors("sin_cache", sin_cache)
    rotating = tensor_ops.narrow(x, 3, 0, turned)
    # Each element meets its partner. The factors and the order are the same for every layer.
    places = tensor_ops.arange(turned)
    pair = places // scalar(2) if interleaved else places % scalar(greatest(half, 1))
    first = places % scalar(2) == scalar(0) if interleaved else places < scalar(half)
    signs = cast(first, paddle.int64) * scalar(2) - scalar(1)
    partners = tensor_ops.shaped(places + signs * scalar(1 if interleaved else half), [turned])
    cos, sin = (tensor_ops.take(f, tensor_ops.shaped(pair, [turned]), 3) for f in (cos, sin))
    y = cos * rotating + sin * like(sin, -signs) * tensor_ops.take(rotating, partners, 3)
    y = tensor_ops.shaped(y, [*leading, turned])
    if rotary_embedding_dim:
        y = tensor_ops.concat([y, tensor_ops.narrow(x, 3, turned, size - turned)], 3)
    return _packed(y) if packed else y
