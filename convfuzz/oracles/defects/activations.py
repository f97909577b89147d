"""Where the oracles are wrong on activation functions."""

from __future__ import annotations

import math

import ml_dtypes
import numpy as np

from convfuzz.oracles.defect_table import (
    PAST_FLOAT32,
    REFERENCE,
    RUNTIME,
    VALUES,
    Leeway,
    Witness,
    defect,
    threshold,
)
from convfuzz_strategies.traits.view import NodeView

_FLOAT32_BIT = 2.0**-23
_CONSTANTS = "float64 is computed with constants that are rounded to float32"
# (1 + tanh(sqrt(2 / pi) * 1.044715)) / 2
_GELU_OF_ONE = Witness(
    20,
    '(double x) => (double y) { y = Gelu <approximate = "tanh"> (x) }',
    {"x": 1},
    [0.8411919906082768],
)


@defect(RUNTIME, "Gelu", reason=_CONSTANTS, witness=_GELU_OF_ONE, spoils=PAST_FLOAT32)
@defect(REFERENCE, "Gelu", reason=_CONSTANTS, witness=_GELU_OF_ONE, spoils=PAST_FLOAT32)
def gelu_in_float64(node: NodeView) -> bool:
    # Further out, the result is x or 0 whatever the constants are.
    return node.x.dtype == np.float64 and bool(((node.x != 0) & (np.abs(node.x) < 9)).any())


@threshold(
    "HardSwish",
    reason="the spec's slope is 1/6, and also a float32 attribute",
    witness=Witness(
        14, "(double[2] x) => (double[2] y) { y = HardSwish(x) }", {"x": [1, 4]}, [[2 / 3, 4]]
    ),
)
def hard_swish_in_float64(node: NodeView) -> Leeway:
    if node.x.dtype != np.float64:
        return Leeway()
    return Leeway((node.x != 0) & (np.abs(node.x) <= 3), _FLOAT32_BIT * node.x**2 / 6)


@threshold(
    "GeGLU",
    reason="1 + erf cancels in the gate's negative tail, and B magnifies the rest",
    witness=Witness(
        29,
        '(float[2] a, float[2] b) => (float[2] y) { y = GeGLU <approximate = "tanh"> (a, b) }',
        {"a": [-10, 10], "b": [1e38, 1]},
        [[-12.04092, 10]],
    ),
)
def magnified_tail(node: NodeView) -> Leeway:
    gate, value = (array.astype(np.float64) for array in node.arrays)
    # Past this product, the last bit of the erf or tanh outweighs the tolerance near zero.
    limit = 10 if node.x.dtype == np.float32 else 4000
    product = np.abs(gate * value)
    # Far out the sum is 0, and a right result differs from that only by the tail itself.
    tail = product * np.exp(-gate * gate / 2)
    bits = 4 * float(ml_dtypes.finfo(node.x.dtype).eps) * product
    return Leeway((gate < -2) & (product > limit) & (tail > 1e-14), np.minimum(bits, 4 * tail))


@defect(
    REFERENCE,
    "PRelu",
    reason="0 is multiplied by the slope, which shows if that is not finite",
    spoils=VALUES,
    witness=Witness(
        16,
        "(float[1] x, float[1] slope) => (float[1] y) { y = PRelu(x, slope) }",
        {"x": [0], "slope": [math.inf]},
        [[0]],
    ),
)
def zero_times_slope(node: NodeView) -> bool:
    x, slope = node.arrays
    return bool(((x == 0) & ~np.isfinite(slope)).any())


@defect(
    RUNTIME,
    "Shrink",
    reason="float64 passes through float32",
    witness=Witness(9, "(double[1] x) => (double[1] y) { y = Shrink(x) }", {"x": [1.1]}, [[1.1]]),
)
def shrink_in_float64(node: NodeView) -> bool:
    return node.x.dtype == np.float64


def _integers_past(node: NodeView, limit: int) -> bool:
    """Whether an integer, before or after the bias moves it, may be beyond the limit."""
    if node.x.dtype.kind != "i" or not node.x.size:
        return False
    return max(int(node.x.max()), -int(node.x.min())) + abs(int(node.get("bias"))) > limit


def _unchanged(value: int) -> Witness:
    return Witness(9, "(int64[1] x) => (int64[1] y) { y = Shrink(x) }", {"x": [value]}, [[value]])


@defect(
    RUNTIME,
    "Shrink",
    reason="integers pass through float32",
    witness=_unchanged(2**24 + 1),
    spoils=VALUES,
)
def shrink_past_2_24(node: NodeView) -> bool:
    return _integers_past(node, 2**24)


@defect(
    REFERENCE,
    "Shrink",
    reason="integers pass through float64",
    witness=_unchanged(2**53 + 1),
    spoils=VALUES,
)
def shrink_past_2_53(node: NodeView) -> bool:
    return _integers_past(node, 2**53)
