"""onnxruntime's Gelus."""

from __future__ import annotations

from convfuzz_strategies.drawing.node import NodeDraw
from convfuzz_strategies.drawing.operands import MAX_RANK
from convfuzz_strategies.registry import recipe


@recipe("com.microsoft.Gelu", "com.microsoft.QuickGelu")
def gelu(node: NodeDraw) -> None:
    node.input()
    node.attr("alpha", [1.702, 1.0, 0.5, -1.0])


@recipe("com.microsoft.BiasGelu", "com.microsoft.FastGelu")
def gelu_with_bias(node: NodeDraw) -> None:
    x = node.input(ranks=(1, MAX_RANK))
    if node.has("B") or node.optional("bias"):
        node.input(shape=x.shape[-1:])
