"""onnxruntime's attention with padding masks: with its projections, quantised, and without them."""

from __future__ import annotations

import numpy as np

from convfuzz_strategies.drawing.node import NodeDraw
from convfuzz_strategies.ops.attention import hiding
from convfuzz_strategies.ops.ort_linalg import draw_columns
from convfuzz_strategies.ops.ort_quantization import draw_grid
from convfuzz_strategies.registry import recipe


def _mask(node: NodeDraw, name: str, batch: int, queries: int, keys: int, starts: bool) -> None:
    kinds = ["ends", "keys", "queries and keys", *["ends and starts"] * starts]
    kind = node.pick(name, [None, *kinds], [2] + [1] * len(kinds))

    def positions(label: str, plain: int) -> np.ndarray:
        drawn = [node.integer(f"{label}[{i}]", 0, keys, plain) for i in range(min(batch, 3))]
        return np.resize(drawn, batch)

    if kind == "ends":
        node.param(name, positions("ends", keys))
    elif kind == "ends and starts":
        node.param(name, np.concatenate([positions("ends", keys), positions("starts", 0)]))
    elif kind:
        shape = [batch, keys] if kind == "keys" else [batch, queries, keys]
        node.input(name, shape=shape, low=0, high=1)
    node.attr("mask_filter_value", [-10000.0, -3.4028234663852886e38, -4.0])


def draw_bias(node: NodeDraw, batch: int, heads: int, queries: int, keys: int) -> None:
    if node.has("attention_bias") and node.flag("attention_bias.given", 3):
        batch = 1 if node.flag("attention_bias.one batch") else batch
        heads = 1 if node.flag("attention_bias.one head") else heads
        fix = hiding(-1 if node.flag("attention_bias.hides", 3) else -np.inf)
        node.input("attention_bias", shape=[batch, heads, queries, keys], fix=fix)


def _earlier(node: NodeDraw) -> int | None:
    """The length of the past, if there is one."""
    return node.pick("past", (None, 1, 3, 0), (5, 2, 2, 1))


@recipe("com.microsoft.Attention", rounding="sums")
@recipe("com.microsoft.QAttention", rounding="sums")
def attention(node: NodeDraw) -> None:
    quantized = node.has("input_scale")
    dtype = "uint8" if quantized else None  # No kernel takes signed data.
    x = node.input(ranks=(3, 3), min_size=1, max_size=8, longest=130, finite=True, dtype=dtype)
    batch, length, features = x.shape
    heads, size = node.attr("num_heads", [1, 2, 3]), node.pick("head size", (1, 2, 3, 4, 8))
    widths, earlier = [heads * size] * 3, _earlier(node)
    if earlier is None and node.optional("qkv_hidden_sizes"):
        widths[2] = heads * node.pick("value size", (1, 2, 5))
        node.set("qkv_hidden_sizes", widths)
    node.input(shape=[features, sum(widths)], finite=True)
    # The schema calls it optional, but onnxruntime's kernel needs it.
    if quantized or not node.flag("bias.omitted", 16):
        node.input("bias", shape=[sum(widths)], finite=True)
    if quantized:
        draw_grid(node, "input", 1 / 32)
        draw_columns(node, "weight", sum(widths), 1 / 32)
    keys = length + (earlier or 0)
    _mask(node, "mask_index", batch, length, keys, starts=True)
    node.attr("unidirectional", [0, 1])
    node.attr("scale", [1.0, 0.125, 0.0])
    if earlier is None:
        draw_bias(node, batch, heads, length, keys)
    else:
        node.input("past", shape=[2, batch, heads, earlier, size], finite=True)
    node.outputs(2 if earlier is not None else None if len(set(widths)) == 1 else 1)


@recipe("com.microsoft.MultiHeadAttention", rounding="sums")
def multi_head_attention(node: NodeDraw) -> None:
    query = node.input(ranks=(3, 3), min_size=1, max_size=9, longest=130, finite=True)
    batch, length, width = query.shape
    heads = node.attr("num_heads", [n for n in range(1, 9) if width % n == 0])
    size = width // heads
    new = node.integer("keys", 1, 5) if node.flag("cross") else length
    v_size = node.pick("value size", (1, 2, 5)) if node.flag("own value size", 4) else size
    cached = node.flag("keys by head", 5)
    for name, each in (("key", size), ("value", v_size)):
        shape = [batch, heads, new, each] if cached else [batch, new, heads * each]
        node.input(name, shape=shape, finite=True)
    if node.optional("bias"):
        node.input("bias", shape=[2 * width + heads * v_size], finite=True)
    earlier = None if cached or v_size != size else _earlier(node)
    for name in () if earlier is None else ("past_key", "past_value"):
        node.input(name, shape=[batch, heads, earlier, size], finite=True)
    keys = new + (earlier or 0)
    _mask(node, "key_padding_mask", batch, length, keys, starts=False)
    draw_bias(node, batch, heads, length, keys)
    node.attr("unidirectional", [0, 1])
    node.attr("scale", [1.0, 0.125, 0.0])
    present = earlier is not None or (not cached and node.flag("present.wanted"))
    node.outputs([True, present, present, True] if node.flag("qk.wanted", 5) else 1 + 2 * present)
