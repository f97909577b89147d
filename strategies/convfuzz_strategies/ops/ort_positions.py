"""The rotary embedding of multimodal decoders, in which a token has a time, a row and a column."""

from __future__ import annotations

from convfuzz_strategies.drawing.node import NodeDraw
from convfuzz_strategies.registry import recipe


@recipe("com.microsoft.MRotaryEmbedding", rounding="sums")
def multimodal_rotary_embedding(node: NodeDraw) -> None:
    heads, size = node.pick("heads", (1, 2, 3)), node.pick("head size", (2, 6, 8, 16))
    shape = [None, heads, None, size] if node.flag("by head") else [None, None, heads * size]
    x = node.input(shape=shape, min_size=1, max_size=5)
    node.set("num_heads", heads)
    pairs = size // 2
    if node.optional("rotary_embedding_dim"):
        pairs = node.integer("pairs", 1, pairs, pairs)
        node.set("rotary_embedding_dim", 2 * pairs)
    height = node.integer("height's section", 0, pairs)
    width = node.integer("width's section", 0, pairs - height)
    node.set("mrope_section", [pairs - height - width, height, width])
    node.attr("mrope_layout", [0, 1])
    node.attr("interleaved", [0, 1])
    rows = x.shape[-2] + node.integer("spare positions", 0, 3)
    node.input("position_ids", shape=[3, x.shape[0], x.shape[-2]], low=0, high=rows - 1)
    for name in ("cos_cache", "sin_cache"):
        node.input(name, shape=[rows, pairs], low=-1, high=1)
