"""Attention and rotary embedding in the decoders that onnxruntime's model builder writes."""

from __future__ import annotations

from convfuzz_strategies.drawing.node import NodeDraw
from convfuzz_strategies.ops.ort_attention import draw_bias
from convfuzz_strategies.registry import recipe


def _caches(node: NodeDraw, least_rows: int, width: int) -> int:
    """Draws the cosines and the sines, and returns the number of their rows."""
    rows = least_rows + node.integer("spare positions", 0, 3)
    for name in ("cos_cache", "sin_cache"):
        node.input(name, shape=[rows, width], low=-1, high=1)
    return rows


@recipe("com.microsoft.RotaryEmbedding", rounding="sums")
def rotary_embedding(node: NodeDraw) -> None:
    heads, size = node.pick("heads", (1, 2, 3)), node.pick("head size", (2, 4, 6, 8, 16))
    shape = [None, heads, None, size] if node.flag("by head") else [None, None, heads * size]
    x = node.input(shape=shape, max_size=5)
    batch, length, turned = x.shape[0], x.shape[-2], size
    node.attr("interleaved", [0, 1])
    if partial := node.optional("rotary_embedding_dim"):
        turned = 2 * node.integer("pairs", 1, size // 2, size // 2)
        node.set("rotary_embedding_dim", turned)
    if partial or node.optional("num_heads"):
        node.set("num_heads", heads)
    rows = _caches(node, max(length, 1), turned // 2)
    if node.flag("offset"):
        node.param("position_ids", [node.integer("first position", 0, rows - max(length, 1))])
    else:
        node.input("position_ids", shape=[batch, length], low=0, high=rows - 1)


@recipe("com.microsoft.GroupQueryAttention", rounding="sums")
def group_query_attention(node: NodeDraw) -> None:
    kv_heads = node.attr("kv_num_heads", [1, 2])
    node.set("num_heads", heads := kv_heads * node.pick("group", (1, 2, 3)))
    # The kernel takes heads in multiples of 8 elements, and turns them in multiples of 16.
    rotary = node.attr("do_rotary", [0, 1])
    size = node.pick("head size", (16, 32) if rotary else (8, 16))
    step = node.pick("step", ("first prompt", "token", "later prompt"))
    packed = node.flag("packed", 3)
    leading = {"token": [None, 1], "later prompt": [1, None]}.get(step, [None, None])
    width = (heads + 2 * kv_heads * packed) * size
    query = node.input(shape=[*leading, width], min_size=1, max_size=4, finite=True)
    batch, length, _ = query.shape
    for name in () if packed else ("key", "value"):
        node.input(name, shape=[batch, length, kv_heads * size], finite=True)
    earlier = 0 if step == "first prompt" else node.integer("past", 1, 4)
    total = earlier + length
    if earlier or node.optional("past_key"):
        # A cache either grows with each step, or is a buffer with room to spare.
        stored = node.pick("cache", (earlier, total, total + 2), (3, 1, 1))
        for name in ("past_key", "past_value"):
            node.input(name, shape=[batch, kv_heads, stored, size], dtype=query.dtype, finite=True)
    shorter = [node.integer(f"padding[{i}]", 0, total - 1) for i in range(1, batch)]
    node.param("seqlens_k", [total - 1 - padding for padding in (0, *shorter)])
    node.param("total_sequence_length", [total] if node.flag("one element", 4) else total)
    if rotary:
        node.attr("rotary_interleaved", [0, 1])
        rows = _caches(node, total, node.pick("pairs", (size // 2, 8)))
        if node.flag("position_ids.given", 3):
            node.input("position_ids", shape=[batch, length], low=0, high=rows - length)
    draw_bias(node, batch, heads, length, total)
    if node.flag("head_sink.given", 4):
        node.input("head_sink", shape=[heads], finite=True)
    padded = total - max(shorter, default=0) < length
    if node.attr("causal", [1, 0]) and not padded:
        node.attr("local_window_size", [-1, 1, 2, 3])
    node.attr("smooth_softmax", [0, 1])
    node.attr("softcap", [0.0, 2.0, 50.0])
    node.attr("scale", [1.0, 0.125, 0.0])
    node.outputs(3)
