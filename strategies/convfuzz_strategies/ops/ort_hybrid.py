"""The layers that onnxruntime's model builder writes for hybrid decoders, in place of attention."""

from __future__ import annotations

import math

from convfuzz_strategies.drawing.node import NodeDraw
from convfuzz_strategies.registry import recipe


@recipe("com.microsoft.CausalConvWithState", rounding="sums")
def causal_conv_with_state(node: NodeDraw) -> None:
    last = node.attr("channels_last", [0, 1])
    shape = node.input(ranks=(3, 4 if last else 3), min_size=1, max_size=9).shape
    channels = math.prod(shape[2:]) if last else shape[1]
    taps = node.integer("kernel", 1, 5, plain=1)
    history = (taps - 1) * node.attr("dilation", [1, 2, 3])
    node.attr("activation", ["none", "silu", "swish"])
    node.attr("ndim", [1])
    node.input("weight", shape=[channels, 1, taps])
    if node.optional("bias"):
        node.input("bias", shape=[channels])
    if node.optional("past_state"):
        state = [history, *shape[2:]] if last else [channels, history]
        node.input("past_state", shape=[shape[0], *state])
    node.outputs(2)


@recipe("com.microsoft.LinearAttention", rounding="sums")
def linear_attention(node: NodeDraw) -> None:
    fewer, more = (n := node.pick("heads", (1, 2))), n * node.pick("group", (1, 2, 3))
    q_heads, heads = (fewer, more) if node.flag("shared queries") else (more, fewer)
    node.set("q_num_heads", q_heads)
    node.set("kv_num_heads", heads)
    k_heads = fewer if node.flag("shared keys") else heads
    k_size, v_size = (node.pick(f"{part} size", (1, 2, 3, 8)) for part in ("key", "value"))
    shape = [None, None, q_heads * k_size]
    query = node.input(shape=shape, min_size=1, max_size=6, longest=130, finite=True)
    batch, length, _ = query.shape
    rule = node.attr("update_rule", ["gated_delta", "linear", "gated", "delta"])
    # The delta rule is stable for keys of about unit length, and rates up to 1.
    bound = k_size**-0.5 if "delta" in rule else 100
    node.input("key", shape=[batch, length, k_heads * k_size], low=-bound, high=bound)
    node.input("value", shape=[batch, length, heads * v_size], finite=True)
    if node.optional("past_state"):
        state = [batch, heads, k_size, v_size]
        node.input("past_state", shape=state, dtype=query.dtype, finite=True)
    if "gated" in rule:
        gates = heads * k_size if node.flag("decay.per element") else heads
        node.input("decay", shape=[batch, length, gates], high=0)
    if "delta" in rule:
        rates = 1 if node.flag("beta.shared", 3) else heads
        node.input("beta", shape=[batch, length, rates], low=0, high=1)
    node.attr("scale", [0.0, 1.0, 0.3])
    node.attr("chunk_size", [64, 1, 2])


@recipe("com.microsoft.LinearAttentionGate", rounding="pointwise")
def linear_attention_gate(node: NodeDraw) -> None:
    a = node.input(ranks=(3, 3), min_size=(0, 0, 1))
    node.input("dt_bias", shape=a.shape[-1:])
    node.input("decay_scale", shape=a.shape[-1:])
    if rated := node.optional("b"):
        node.input("b", shape=a.shape)
    node.outputs(1 + rated)


@recipe("com.microsoft.GatedRMSNorm", rounding="sums")
def gated_rms_norm(node: NodeDraw) -> None:
    x = node.input(ranks=(1, 4), min_size=1, finite=True)
    width = x.shape[-1]
    node.input(
        "scale", shape=[node.pick("size", [n for n in range(width, 0, -1) if not width % n])]
    )
    node.input("gate", shape=x.shape)
    node.attr("activation", ["silu", "swish", "sigmoid"])
    node.attr("epsilon", [1e-5, 1e-6, 0.5])


@recipe("com.microsoft.GatedAdd", rounding="sums")
def gated_add(node: NodeDraw) -> None:
    x = node.input(ranks=(1, 4), min_size=1)
    node.input("Y", shape=x.shape)
    node.input("gate", shape=[*x.shape[:-1], 1])
