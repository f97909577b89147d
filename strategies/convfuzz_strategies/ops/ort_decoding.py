"""Attention and its caches, in the decoders that onnxruntime's model builder writes."""

from __future__ import annotations

from convfuzz_strategies.drawing.node import NodeDraw
from convfuzz_strategies.ops.ort_attention import draw_bias
from convfuzz_strategies.ops.ort_positions import draw_caches
from convfuzz_strategies.registry import recipe


@recipe("com.microsoft.GroupQueryAttention", rounding="sums")
def group_query_attention(node: NodeDraw) -> None:
    kv_heads = node.attr("kv_num_heads", [1, 2])
    node.set("num_heads", heads := kv_heads * node.pick("group", (1, 2, 3)))
    # The kernel takes heads in multiples of 8 elements, and turns them in multiples of 16.
    rotary = node.attr("do_rotary", [0, 1])
    size = node.pick("head size", (16, 32) if rotary else (8, 16))
    step = node.pick("step", ("first prompt", "token", "later prompt"))
    cache = node.pick("cache", ("growing", "buffer", "shared", "sliding"), (5, 2, 2, 3))
    packed = cache != "shared" and node.flag("packed", 3)
    leading = {"token": [None, 1], "later prompt": [1, None]}.get(step, [None, None])
    width = (heads + 2 * kv_heads * packed) * size
    query = node.input(shape=[*leading, width], min_size=1, max_size=4, finite=True)
    batch, length, _ = query.shape
    for name in () if packed else ("key", "value"):
        node.input(name, shape=[batch, length * (cache != "shared"), kv_heads * size], finite=True)
    earlier = (
        0 if step == "first prompt" else node.integer("past", 1, 8 if cache == "sliding" else 4)
    )
    total, stored = earlier + length, earlier
    possible = list(range(total, 0, -1))
    if cache == "sliding":
        node.set("sliding_window_cache", 1)
        node.set("local_window_size", window := node.integer("window", 1, min(total, 3), 2))
        sizes = range(window, total + 1)
        stored = node.pick("capacity", [n for n in sizes if fills_cache(total, n, window)])
        possible = [n for n in possible if n >= length and fills_cache(n, stored, window)]
    elif cache != "growing":
        stored = total + node.integer("spare rows", 0, 2)
    if stored or node.optional("past_key"):
        for name in ("past_key", "past_value"):
            node.input(name, shape=[batch, kv_heads, stored, size], dtype=query.dtype, finite=True)
    totals = [total, *(node.pick(f"total[{i}]", possible) for i in range(1, batch))]
    node.param("seqlens_k", [n - 1 for n in totals])
    node.param("total_sequence_length", [total] if node.flag("one element", 4) else total)
    if rotary:
        node.attr("rotary_interleaved", [0, 1])
        rows = draw_caches(node, total, node.pick("pairs", (size // 2, 8)))
        if node.flag("position_ids.given", 3):
            count = length + node.pick("spare ids", (0, 2), (3, 1))
            node.input("position_ids", shape=[batch, count], low=0, high=rows - length)
    if cache != "sliding":
        draw_bias(node, batch, heads, length, total)
        if node.attr("causal", [1, 0]) and min(totals) >= length:
            node.attr("local_window_size", [-1, 1, 2, 3])
    if node.flag("head_sink.given", 4):
        node.input("head_sink", shape=[heads], finite=True)
    node.attr("smooth_softmax", [0, 1])
    node.attr("softcap", [0.0, 2.0, 50.0])
    node.attr("scale", [1.0, 0.125, 0.0])
    node.outputs(3)


def fills_cache(total: int, capacity: int, window: int) -> bool:
    """Whether so many tokens leave no row of a sliding cache unspecified."""
    return total >= capacity and (total - capacity) % (capacity - window + 1) == 0
