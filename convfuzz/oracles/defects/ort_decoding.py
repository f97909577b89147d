"""Defects of onnxruntime in the layers of decoders: attention, what replaces it, and experts."""

from __future__ import annotations

import numpy as np

from convfuzz.oracles.defect_table import RUNTIME, VALUES, Leeway, Witness, defect, threshold
from convfuzz_strategies.traits.view import NodeView

_LAST_BIT_OF_ONE = 2.0**-22
"""Twice that of a float32, since a formula may round more than once."""


@defect(
    RUNTIME,
    "com.microsoft.GroupQueryAttention",
    reason="in float16, a causal row whose keys are all hidden is NaN, and not 0 as in float32",
    spoils=VALUES,
    witness=Witness(
        17,
        """(float16[1,2,8] x, int32[1] last, int32 total, float16[1,1,2,2] bias)
        => (float16[1,2,8] y) { y, k, v = com.microsoft.GroupQueryAttention
        <num_heads = 1, kv_num_heads = 1> (x, x, x, , , last, total, , , , bias) }""",
        {"x": [1] * 16, "last": [1], "total": 2, "bias": [-np.inf] * 4},
        [[0] * 16],
    ),
)
def blind_row_in_float16(node: NodeView) -> bool:
    bias = node.get("attention_bias")
    plain = node.get("causal") and not node.get("softcap") and node.x.dtype == np.float16
    return bool(plain and bias is not None and np.isneginf(bias).any())


@defect(
    RUNTIME,
    "com.microsoft.CausalConvWithState",
    reason="it skips the zeros that stand for an omitted past, so an infinite weight gives no NaN",
    spoils=VALUES,
    witness=Witness(
        17,
        """(float[1,1,1] x, float[1,1,2] w) => (float[1,1,1] y, float[1,1,1] s)
        { y, s = com.microsoft.CausalConvWithState(x, w) }""",
        {"x": [1], "w": [np.inf, 2]},
        [[np.nan], [1]],
    ),
)
def skipped_padding(node: NodeView) -> bool:
    weights = node.get("weight").astype(np.float64)
    return node.get("past_state") is None and not np.isfinite(weights[..., :-1]).all()


@threshold(
    "com.microsoft.GatedRMSNorm",
    reason="a sigmoid near 0 may err by the last bit of 1, which its other factors magnify",
    witness=Witness(
        17,
        """(float[1] x, float[1] s, float[1] g) => (float[1] y)
        { y = com.microsoft.GatedRMSNorm <epsilon = 0.0> (x, s, g) }""",
        {"x": [1], "s": [2], "g": [-11.273374]},
        [[-0.0002864933]],
    ),
)
def nearly_shut_gate(node: NodeView) -> Leeway:
    gate, scale = (node.get(name).astype(np.float64) for name in ("gate", "scale"))
    # No normalised value is past the root of its group's size.
    factor = np.sqrt(scale.size) * np.resize(np.abs(scale), gate.shape[-1]) * np.abs(gate)
    return Leeway(gate < -4, _LAST_BIT_OF_ONE * factor)


@threshold(
    "com.microsoft.LinearAttentionGate",
    reason="a softplus near 0 may err by the last bit of 1, which decay_scale magnifies",
    witness=Witness(
        17,
        """(float[1,1,1] a, float[1] b, float[1] s) => (float[1,1,1] y)
        { y = com.microsoft.LinearAttentionGate(a, b, s) }""",
        {"a": [-11], "b": [2], "s": [100]},
        [[0.012340219]],
    ),
)
def nearly_no_decay(node: NodeView) -> Leeway:
    sums = node.x.astype(np.float64) + node.get("dt_bias")
    return Leeway(sums < -4, _LAST_BIT_OF_ONE * np.abs(node.get("decay_scale")))


@defect(
    RUNTIME,
    "com.microsoft.QMoE",
    reason="with 2-bit blocks and a multiple of 128 rows, it rounds its input for a table of sums",
    spoils=VALUES,
    witness=Witness(
        17,
        """(float[1,32] x, float[1,1] p, uint8[1,128,8] v, float[1,128,1] s, uint8[1,32,32] w,
        float[1,32,4] t) => (float[1,32] y) { y = com.microsoft.QMoE
        <expert_weight_bits = 2, block_size = 32> (x, p, v, s, , w, t) }""",
        {
            "x": [100, *[0.3] * 31],
            "p": [0],
            "v": [0xBB] * 1024,
            "s": [1] * 128,
            "w": [0xFF] * 1024,
            "t": [1] * 128,
        },
        [[104.5 * 128] * 32],
    ),
)
def table_of_sums(node: NodeView) -> bool:
    rows = (node.get(f"{layer}_experts_weights").shape[1] for layer in ("fc1", "fc2"))
    blocked = node.get("expert_weight_bits") == 2 and node.get("block_size", 0) >= 32
    return blocked and any(count % 128 == 0 for count in rows)
