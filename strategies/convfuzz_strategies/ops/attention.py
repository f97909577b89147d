"""Attention, linear attention and rotary position embeddings."""

from __future__ import annotations

import numpy as np
from onnx import TensorProto

from convfuzz_strategies.drawing.node import NodeDraw
from convfuzz_strategies.ops.linalg import Fix, no_infinity
from convfuzz_strategies.registry import recipe

_PRECISIONS = {
    "float32": TensorProto.FLOAT,
    "float64": TensorProto.DOUBLE,
    "float16": TensorProto.FLOAT16,
    "bfloat16": TensorProto.BFLOAT16,
}


def _divisor(node: NodeDraw, label: str, number: int) -> int:
    return node.pick(label, [n for n in range(1, number + 1) if number % n == 0])


def _sizes(node: NodeDraw, label: str, most: int, empty: bool = False) -> int:
    options = [*range(1, most + 1), *[0] * empty]
    return node.pick(label, options, [6 if size else 1 for size in options])


@recipe("Attention", rounding="sums")
def attention(node: NodeDraw) -> None:
    causal = node.attr("is_causal", [0, 1])
    masked = node.optional("attn_mask")
    caches = ["none", "past"] + ["nonpad"] * node.has("nonpad_kv_seqlen")
    cache = node.pick("cache", caches, (4, 3, 2)[: len(caches)])
    left = node.attr("left_window_size", [-1, 0, 1, 2], default=-1)
    right = node.attr("right_window_size", [-1, 0] if causal else [-1, 0, 1, 2], default=-1)
    finite = bool(causal or masked or cache == "nonpad" or max(left, right) >= 0)

    q = node.input(ranks=(3, 4), min_size=1, max_size=8, longest=130, finite=finite)
    batch, queries = q.shape[0], q.shape[-2]
    heads = q.shape[1] if q.rank == 4 else _divisor(node, "q_num_heads", q.shape[2])
    size = q.shape[3] if q.rank == 4 else q.shape[2] // heads
    kv_heads = heads // _divisor(node, "group", heads)
    if q.rank == 3:
        node.set("q_num_heads", heads)
        node.set("kv_num_heads", kv_heads)
    keys = queries if not node.flag("cross") else _sizes(node, "keys", 5)
    v_size = size if not node.flag("own value size", 3) else _sizes(node, "value size", 4)
    v_dtype = None if node.flag("own value dtype", 24) else q.dtype
    for name, width, dtype, fix in (("K", size, None, None), ("V", v_size, v_dtype, no_infinity)):
        shape = [batch, kv_heads, keys, width] if q.rank == 4 else [batch, keys, kv_heads * width]
        node.input(name, shape=shape, dtype=dtype, finite=finite, fix=fix)

    past = _sizes(node, "past", 4, empty=True) if cache == "past" else 0
    counts = [0]
    if cache == "nonpad":
        counts = [keys - node.integer(f"padding[{i}]", 0, keys) for i in range(batch)]
    if masked:
        _mask(node, q.dtype, [batch, heads, queries], past + keys, max(counts))
    if cache == "past":
        node.input("past_key", shape=[batch, kv_heads, past, size], finite=finite)
        node.input(
            "past_value", shape=[batch, kv_heads, past, v_size], finite=finite, fix=no_infinity
        )
    elif cache == "nonpad":
        node.param("nonpad_kv_seqlen", counts, "int64")

    if q.dtype != "float64":
        node.attr("scale", [1.0, 0.25, 0.1])
    elif size > 1 or node.optional("scale"):
        node.set("scale", node.pick("scale", [1.0, 0.25, 0.5625]))
    node.attr("softcap", [0.0, 2.0, 0.5])
    if node.flag("softmax_precision.given", 4):
        enough = dict.fromkeys(
            [q.dtype, "float64" if q.dtype == "float64" else "float32", "float64"]
        )
        node.set("softmax_precision", _PRECISIONS[node.pick("softmax_precision", list(enough))])
    node.attr("qk_matmul_output_mode", [0, 1, 2, 3])
    present = cache == "past" or (cache == "none" and node.flag("present.wanted", 5))
    if node.flag("qk_matmul_output.wanted"):
        node.outputs([True, present, present, True])
    else:
        node.outputs(3 if present else 1)


def _mask(node: NodeDraw, dtype: str, leading: list[int], keys: int, needed: int) -> None:
    """A mask that covers at least `needed` of the keys."""
    rank = node.pick("attn_mask.rank", (2, 4, 3, 1), (6, 8, 3, 1))
    shape = [
        1 if node.flag(f"attn_mask.broadcasts[{axis}]", 5 if axis == 2 else 2) else leading[axis]
        for axis in range(4 - rank, 3)
    ]
    if node.flag("attn_mask.short", 6):
        least = min(max(needed, 2), keys)
        keys = node.integer("attn_mask.keys", least, keys) if node.version >= 24 else 1
    if node.flag("attn_mask.boolean"):
        node.input("attn_mask", shape=[*shape, keys], dtype="bool")
        return
    # Half of the masks hide keys; the others are a plain bias.
    fix = hiding(-1 if node.flag("attn_mask.hides") else -np.inf)
    node.input("attn_mask", shape=[*shape, keys], dtype=dtype, fix=fix)


def hiding(below: float) -> Fix:
    """Makes a bias of finite values, which hides with -inf each key that it had this low."""

    def fix(array: np.ndarray) -> np.ndarray:
        values = array.astype(np.float64)
        return np.where(~np.isfinite(values) | (values <= below), -np.inf, values)

    return fix


@recipe("LinearAttention", rounding="sums")
def linear_attention(node: NodeDraw) -> None:
    query = node.input(ranks=(3, 3), min_size=(0, 0, 1), max_size=9, longest=130, fix=no_infinity)
    batch, length, width = query.shape
    q_heads = _divisor(node, "q_num_heads", width)
    k_size, v_size = width // q_heads, _sizes(node, "value size", 4)
    if node.has("v_num_heads") and node.flag("own value heads", 3):
        kv_heads, heads = q_heads, q_heads * node.integer("value heads per key", 1, 3)
        node.set("v_num_heads", heads)
    else:
        kv_heads = heads = q_heads // _divisor(node, "group", q_heads)
        node.attr("v_num_heads", [0])
    node.set("q_num_heads", q_heads)
    node.set("kv_num_heads", kv_heads)
    rule = node.attr("update_rule", ["gated_delta", "linear", "gated", "delta"])
    # The delta rule is stable for keys of about unit length, and rates up to 1.
    bound = 1 if "delta" in rule else None
    shape = [batch, length, kv_heads * k_size]
    node.input("key", shape=shape, low=bound and -bound, high=bound, fix=no_infinity)
    node.input("value", shape=[batch, length, heads * v_size], fix=no_infinity)
    if node.optional("past_state"):
        dtype = None if node.flag("own state dtype", 3) else query.dtype
        node.input("past_state", shape=[batch, heads, k_size, v_size], dtype=dtype, fix=no_infinity)
    if "gated" in rule:
        gates = heads * k_size if node.flag("decay.per element") else heads
        node.input("decay", shape=[batch, length, gates], high=1)
    if "delta" in rule:
        rates = 1 if node.flag("beta.shared", 3) else heads
        node.input("beta", shape=[batch, length, rates], low=0, high=1)
    node.attr("scale", [0.0, 1.0, 0.3])
    node.attr("chunk_size", [64, 1, 2])


@recipe("RotaryEmbedding", rounding="sums")
def rotary_embedding(node: NodeDraw) -> None:
    size = 2 * _sizes(node, "pairs", 4)
    if node.flag("packed"):
        heads = _sizes(node, "heads", 3)
        node.set("num_heads", heads)
        batch, length, _ = node.input(shape=[None, None, heads * size], max_size=6).shape
    else:
        batch, heads, length, _ = node.input(shape=[None, None, None, size], max_size=6).shape
        if heads and node.flag("num_heads.given", 4):
            node.set("num_heads", heads)
    node.attr("interleaved", [0, 1])
    half = (node.attr("rotary_embedding_dim", range(0, size + 1, 2)) or size) // 2
    indexed = node.optional("position_ids")
    shape = [length + _sizes(node, "spare positions", 4) - 1 or 1] if indexed else [batch, length]
    node.input("cos_cache", shape=[*shape, half])
    node.input("sin_cache", shape=[*shape, half])
    if indexed:
        node.input("position_ids", shape=[batch, length], low=0, high=shape[0] - 1)
