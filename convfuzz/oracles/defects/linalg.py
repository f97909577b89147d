"""Oracle defects in matrix products and Einsum."""

from __future__ import annotations

import math

import ml_dtypes
import numpy as np

from convfuzz.oracles.defect_table import REFERENCE, RUNTIME, Leeway, Witness, defect, threshold
from convfuzz_strategies.traits.view import NodeView

_ODD = 2**53 + 1


def _greatest(array: np.ndarray) -> float:
    return float(np.max(np.abs(array.astype(np.float64)), initial=0))


@defect(
    REFERENCE,
    "Gemm",
    reason="it scales int64 results in float64, which rounds them past 2**53",
    witness=Witness(
        13,
        "(int64[1,1] a, int64[1,1] b) => (int64[1,1] y) { y = Gemm(a, b) }",
        {"a": [_ODD], "b": [1]},
        [[_ODD]],
    ),
)
def large_int64_gemm(node: NodeView) -> bool:
    if node.x.dtype != np.int64:
        return False
    a, b, *c = node.arrays
    products = _greatest(a) * _greatest(b) * b.shape[1 if node.get("transB") else 0]
    addend = abs(node.get("beta")) * _greatest(c[0]) if c else 0
    return abs(node.get("alpha")) * products + addend >= 2**53


@defect(
    RUNTIME,
    "Einsum",
    reason="it sums over a label of one int64 operand in float64, which rounds past 2**53",
    witness=Witness(
        12,
        '(int64[2] x) => (int64 y) { y = Einsum<equation = "i->">(x) }',
        {"x": [_ODD, 2]},
        [_ODD + 2],
    ),
)
def large_int64_sum(node: NodeView) -> bool:
    if node.x.dtype != np.int64:
        return False
    return math.prod([max(_greatest(x) * x.size, 1) for x in node.arrays]) >= 2**53


@defect(
    RUNTIME,
    "QLinearMatMul",
    "MatMulInteger",
    reason="it leaves the result uninitialised when the axis to sum over is empty",
    witness=Witness(
        10,
        "(uint8[2,0] a, uint8[0,3] b, float s, uint8 z) => (uint8[2,3] y)"
        "{ y = QLinearMatMul(a, s, z, b, s, z, s, z) }",
        {"a": [], "b": [], "s": 1, "z": 77},
        [[77] * 6],
    ),
)
def empty_inner_axis(node: NodeView) -> bool:
    return node.x.shape[-1] == 0


@defect(
    REFERENCE,
    "MatMulInteger",
    "QLinearMatMul",
    reason="it lays a vector of zero points or scales for the rows along the columns",
    witness=Witness(
        10,
        "(uint8[2,2] a, uint8[2,2] b, uint8[2] z) => (int32[2,2] y) { y = MatMulInteger(a, b, z) }",
        {"a": [5, 6, 7, 8], "b": [1, 0, 0, 1], "z": [1, 4]},
        [[4, 5, 3, 4]],
    ),
)
def vector_for_rows(node: NodeView) -> bool:
    zero_point = node.get("a_zero_point")
    return zero_point is not None and zero_point.ndim == 1 and zero_point.size > 1


@threshold(
    "QLinearMatMul",
    reason="a result is a tie, up to the rounding of its scales",
    witness=Witness(
        10,
        """(uint8[2,1] a, float one, uint8 zero, uint8[1,1] b, float tenth)
        => (uint8[2,1] y) {y = QLinearMatMul(a, one, zero, b, tenth, zero, one, zero)}""",
        {"a": [5, 20], "one": 1, "zero": 0, "b": [1], "tenth": 0.1},
        [[1, 2]],
    ),
)
def near_tie(node: NodeView) -> Leeway:
    a, a_scale, a_zero, b, b_scale, b_zero, y_scale, _ = (x.astype(np.float64) for x in node.arrays)
    if all((np.frexp(scale)[0] == 0.5).all() for scale in (a_scale, b_scale, y_scale)):
        return Leeway()  # Powers of two scale exactly.
    if a_scale.ndim == 1 and a.ndim > 1:
        a_scale, a_zero = a_scale[:, None], a_zero[:, None]
    values = np.abs(((a - a_zero) * a_scale) @ ((b - b_zero) * b_scale) / y_scale)
    slack = 2 * float(ml_dtypes.finfo(node.get("y_scale").dtype).eps) * values
    return Leeway((values < 260) & (np.abs(values % 1 - 0.5) <= slack), np.ceil(slack))


@defect(
    REFERENCE,
    "MatMul",
    "Gemm",
    reason="a matrix that is a single 0 gives 0, not NaN, when multiplied by NaN or infinity",
    witness=Witness(
        13,
        "(float[1,1] a, float[1,2] b) => (float[1,2] y) { y = MatMul(a, b) }",
        {"a": [0], "b": [np.inf, 1]},
        [[np.nan, 0]],
    ),
)
def single_zero_times_infinity(node: NodeView) -> bool:
    a, b = node.arrays[:2]
    return max(a.ndim, b.ndim) <= 2 and any(
        x.size == 1 and not x.any() and not np.isfinite(y).all() for x, y in ((a, b), (b, a))
    )
