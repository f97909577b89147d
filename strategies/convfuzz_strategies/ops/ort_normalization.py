"""onnxruntime's layer norms: plain, fused with a residual sum, and fused with embeddings."""

from __future__ import annotations

import numpy as np

from convfuzz_strategies.drawing.node import NodeDraw
from convfuzz_strategies.drawing.operands import MAX_RANK
from convfuzz_strategies.ops.ort_quantization import draw_scale
from convfuzz_strategies.ops.reductions import draw_axis
from convfuzz_strategies.registry import recipe

_EPSILONS = [1e-5, 1e-12, 1e-3, 0.5]


@recipe("onnxruntime.LayerNormalization", "SimplifiedLayerNormalization", rounding="sums")
def layer_normalization(node: NodeDraw) -> None:
    x = node.input(ranks=(1, MAX_RANK))
    row = x.shape[draw_axis(node, x, -1) :]
    node.input(shape=row, dtype=x.dtype)
    if node.optional("B"):
        node.input(shape=row)
    node.attr("epsilon", _EPSILONS)
    node.attr("stash_type", [1])
    node.outputs(1 if 0 in row else None)


@recipe(
    "com.microsoft.SkipLayerNormalization",
    "com.microsoft.SkipSimplifiedLayerNormalization",
    rounding="sums",
)
def skip_layer_normalization(node: NodeDraw) -> None:
    x = node.input(ranks=(2, 3), min_size=(0, 1))
    shapes = {"whole": x.shape}
    if x.rank == 3:
        shapes |= {"one batch": (1, *x.shape[1:]), "no batch": x.shape[1:]}
    node.input("skip", shape=shapes[node.pick("skip", list(shapes), (4, 1, 1)[: len(shapes)])])
    for name in filter(node.optional, ("gamma", "beta", "bias")):
        node.input(name, shape=x.shape[-1:])
    node.attr("epsilon", _EPSILONS)


def _ids(node: NodeDraw) -> tuple[int, dict[str, int]]:
    """Draws the ids and the mask. Returns the width, and the rows of each table that is used."""
    rows = {"word": node.pick("words", (1, 3, 10, 101))}
    batch, length = node.input(ranks=(2, 2), min_size=1, low=0, high=rows["word"] - 1).shape
    rows["position"] = length + node.integer("spare positions", 0, 2)
    if node.optional("segment_ids"):
        rows["segment"] = node.pick("segments", (2, 1, 3))
        node.input("segment_ids", shape=[batch, length], low=0, high=rows["segment"] - 1)
    if node.optional("mask"):
        ends = [node.integer(f"mask[{i}]", 0, length, length) for i in range(min(batch, 4))]
        node.param("mask", np.arange(length) < np.resize(ends, (batch, 1)))
    if node.optional("position_ids"):
        shape = [1 if node.flag("position_ids.shared") else batch, length]
        node.input("position_ids", shape=shape, low=0, high=rows["position"] - 1)
    node.attr("epsilon", _EPSILONS)
    return node.pick("width", (2, 1, 3, 4, 8, 17)), rows


@recipe("com.microsoft.EmbedLayerNormalization", rounding="sums")
def embed_layer_normalization(node: NodeDraw) -> None:
    width, rows = _ids(node)
    for table, count in rows.items():
        node.input(f"{table}_embedding", shape=[count, width])
    node.input("gamma", shape=[width])
    node.input("beta", shape=[width])
    counted = node.attr("mask_index_type", [1, 0], default=1)
    node.outputs([True, bool(counted), True] if node.flag("sum.wanted") else 1 + counted)


@recipe("com.microsoft.QEmbedLayerNormalization", rounding="sums")
def quantized_embed_layer_normalization(node: NodeDraw) -> None:
    width, rows = _ids(node)
    shapes = {f"{table}_embedding": [count, width] for table, count in rows.items()}
    for name, shape in (shapes | {"gamma": [width], "beta": [width]}).items():
        node.input(name if node.has(name) else f"{name}_quant", shape=shape)
        draw_scale(node, f"{name}_scale")
        node.input(f"{name}_zero_point", shape=[])
