"""Defects of onnxruntime in its own products and activations, against its own schemas."""

from __future__ import annotations

import numpy as np

from convfuzz.oracles.defect_table import PAST_FLOAT32, RUNTIME, VALUES, Witness, defect
from convfuzz_strategies.traits.view import NodeView


@defect(
    RUNTIME,
    "com.microsoft.FastGelu",
    reason="the formula's constants are rounded to float32, even for a float64 input",
    spoils=PAST_FLOAT32,
    witness=Witness(
        17,
        "(double[1] x) => (double[1] y) { y = com.microsoft.FastGelu(x) }",
        {"x": [1]},
        [[0.8411919906082768]],
    ),
)
def float32_constants(node: NodeView) -> bool:
    return node.x.dtype.name == "float64"


@defect(
    RUNTIME,
    "com.microsoft.FastGelu",
    reason="a float64 is doubled before it is halved, which may overflow",
    spoils=VALUES,
    witness=Witness(
        17,
        "(double[1] x) => (double[1] y) { y = com.microsoft.FastGelu(x) }",
        {"x": [1e308]},
        [[1e308]],
    ),
)
def doubled_first(node: NodeView) -> bool:
    halves = node.x.astype(np.float64) / 2 + np.asarray(node.get("bias", 0), np.float64) / 2
    return bool(np.any(halves >= 2.0**1022))


@defect(
    RUNTIME,
    "com.microsoft.DynamicQuantizeMatMul",
    "com.microsoft.MatMulIntegerToFloat",
    "com.microsoft.QGemm",
    reason="it leaves the result uninitialised when the axis to sum over is empty",
    spoils=VALUES,
    witness=Witness(
        17,
        "(float[2,0] a, uint8[0,2] b, float s, uint8 z, float[2] c) => (float[2,2] y)"
        "{ y = com.microsoft.DynamicQuantizeMatMul(a, b, s, z, c) }",
        {"a": [], "b": [], "s": 1, "z": 0, "c": [123.25, -77]},
        [[123.25, -77] * 2],
    ),
)
def nothing_to_sum(node: NodeView) -> bool:
    return node.x.shape[0 if node.get("transA") else -1] == 0


@defect(
    RUNTIME,
    "com.microsoft.DynamicQuantizeMatMul",
    "com.microsoft.MatMulIntegerToFloat",
    reason="for a batch of weights with a scale for each column, the bias is scaled too",
    spoils=VALUES,
    witness=Witness(
        17,
        """(uint8[1,1,1] a, uint8[1,1,2] b, float s, float[2] t, float[2] c) => (float[1,1,2] y)
        { y = com.microsoft.MatMulIntegerToFloat(a, b, s, t, , , c) }""",
        {"a": [1], "b": [1, 1], "s": 1, "t": [2, 3], "c": [10, 10]},
        [[12, 13]],
    ),
)
def scaled_bias(node: NodeView) -> bool:
    return node.get("B").ndim > 2 and node.get("b_scale").size > 1 and node.get("bias") is not None


def _grouped(bits: int, zero_points: str, expected: float) -> Witness:
    """One block whose codes and activations are all 1."""
    return Witness(
        17,
        f"""(float[1,16] a, uint8[1,1,{2 * bits}] b, float[1] s, uint8[1] z, int32[16] g)
        => (float[1,1] y) {{ y = com.microsoft.MatMulNBits
        <K = 16, N = 1, bits = {bits}, block_size = 16> (a, b, s, {zero_points}, g) }}""",
        {"a": [1] * 16, "b": [255 // (2**bits - 1)] * 2 * bits, "s": [1], "z": [0], "g": [0] * 16},
        [[expected]],
    )


@defect(
    RUNTIME,
    "com.microsoft.MatMulNBits",
    reason="with g_idx, packed zero points are ignored",
    spoils=VALUES,
    witness=_grouped(4, "z", 16),
)
def groups_without_zero_points(node: NodeView) -> bool:
    zero_points = node.get("zero_points")
    return node.get("g_idx") is not None and zero_points is not None and zero_points.dtype == "u1"


@defect(
    RUNTIME,
    "com.microsoft.MatMulNBits",
    reason="with g_idx, weights of 2 bits are misread",
    spoils=VALUES,
    witness=_grouped(2, "", -16),
)
def groups_of_two_bits(node: NodeView) -> bool:
    return node.get("g_idx") is not None and node.get("bits") == 2


@defect(
    RUNTIME,
    "com.microsoft.MatMulBnb4",
    reason="with transB = 0, the weights are still read as transposed",
    spoils=VALUES,
    witness=Witness(
        17,
        """(float[1,2] a, uint8[2] b, float[1] m) => (float[1,2] y) { y = com.microsoft.MatMulBnb4
        <K = 2, N = 2, block_size = 16, quant_type = 1, transB = 0> (a, b, m) }""",
        {"a": [1, 0], "b": [0x7F, 0x07], "m": [1]},
        [[0, 1]],
    ),
)
def untransposed_weights(node: NodeView) -> bool:
    return not node.get("transB") and node.get("K") * node.get("N") > 1
