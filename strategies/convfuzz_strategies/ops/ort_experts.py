"""onnxruntime's mixtures of experts."""

from __future__ import annotations

import numpy as np

from convfuzz_strategies.drawing.node import NodeDraw
from convfuzz_strategies.ops.ort_blockwise import draw_bytes
from convfuzz_strategies.registry import recipe
from convfuzz_strategies.traits.view import Tensor


def _without_near_ties(logits: np.ndarray) -> np.ndarray:
    gaps = np.diff(np.sort(logits.astype(np.float64)))
    tied = ((gaps > 0) & (gaps < 1e-2)).any(axis=-1, keepdims=True)
    return np.where(tied, np.argsort(np.argsort(logits, kind="stable")) / 2, logits)


def _routed(node: NodeDraw, hidden: int | None) -> tuple[Tensor, Tensor, int]:
    """Draws the tokens and their logits. The last result is 2 if the first layer has gates."""
    leading = [None] * node.pick("leading axes", (1, 2))
    x = node.input(shape=[*leading, hidden], min_size=1, max_size=4, low=-100, high=100)
    experts = node.pick("experts", (2, 1, 3, 4, 8))
    shape = [x.array.size // x.shape[-1], experts]
    logits = node.input("router_probs", shape=shape, low=-30, high=30, fix=_without_near_ties)
    node.attr("k", list(range(1, min(experts, 4) + 1)))
    node.attr("normalize_routing_weights", [0, 1])
    if node.attr("activation_type", ["swiglu", "relu", "gelu", "silu", "identity"]) != "swiglu":
        return x, logits, 1
    node.set("swiglu_fusion", 1)  # onnxruntime's kernels take no other layout.
    node.attr("activation_alpha", [1.0, 1.702])
    node.attr("activation_beta", [0.0, 1.0])
    node.attr("swiglu_limit", [7.0, 0.5])
    return x, logits, 2


@recipe("com.microsoft.MoE", rounding="sums")
def mixture_of_experts(node: NodeDraw) -> None:
    x, logits, gates = _routed(node, None)
    experts, hidden, inner = logits.shape[1], x.shape[-1], node.pick("inner size", (1, 2, 3, 8))
    for layer, rows, width in (("fc1", gates * inner, hidden), ("fc2", hidden, inner)):
        node.input(f"{layer}_experts_weights", shape=[experts, rows, width], low=-100, high=100)
        if node.optional(f"{layer}_experts_bias"):
            node.input(f"{layer}_experts_bias", shape=[experts, rows], low=-100, high=100)


@recipe("com.microsoft.QMoE", rounding="sums")
def quantized_mixture_of_experts(node: NodeDraw) -> None:
    bits, block = node.attr("expert_weight_bits", [4, 8, 2]), node.attr("block_size", [16, 32])
    unit = block or 8 // bits
    hidden, inner = (unit * node.integer(name, 1, 3, 1) for name in ("hidden size", "inner size"))
    x, logits, gates = _routed(node, hidden)
    node.attr("accuracy_level", [0, 4])
    node.attr("weights_prepacked", [-1, 0])
    experts, centred = logits.shape[1], node.flag("zero_points.given", 3)
    for layer, rows, width in (("fc1", gates * inner, hidden), ("fc2", hidden, inner)):
        draw_bytes(node, f"{layer}_experts_weights", [experts, rows, width * bits // 8])
        *leading, last = shape = [experts, rows, width // block] if block else [experts, rows]
        node.input(f"{layer}_scales", shape=shape, dtype=x.dtype, low=-1, high=1)
        if node.optional(f"{layer}_experts_bias"):
            node.input(f"{layer}_experts_bias", shape=[experts, rows], low=-100, high=100)
        if centred:
            draw_bytes(node, f"{layer}_zero_points", [*leading, -(-last * bits // 8)])
    if node.flag("router_weights.given", 4):
        node.input("router_weights", shape=logits.shape, low=0.01, high=2)
