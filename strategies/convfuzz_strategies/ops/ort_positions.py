"""onnxruntime's rotary embeddings, by one position for each token or by three."""

from __future__ import annotations

from convfuzz_strategies.drawing.node import NodeDraw
from convfuzz_strategies.registry import recipe


def draw_caches(node: NodeDraw, least_rows: int, width: int) -> int:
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
    width = size if partial and node.flag("wide caches", 3) else turned
    rows = draw_caches(node, max(length, 1), width // 2)
    if node.flag("offset"):
        node.param("position_ids", [node.integer("first position", 0, rows - max(length, 1))])
    else:
        node.input("position_ids", shape=[batch, length], low=0, high=rows - 1)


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
    rows = draw_caches(node, x.shape[-2], pairs)
    node.input("position_ids", shape=[3, x.shape[0], x.shape[-2]], low=0, high=rows - 1)
