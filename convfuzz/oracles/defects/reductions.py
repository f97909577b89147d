"""Where the oracles are silently wrong on reductions."""

from __future__ import annotations

import numpy as np

from convfuzz.oracles.defect_table import REFERENCE, RUNTIME, VALUES, Witness, defect
from convfuzz_strategies.traits.view import NodeView

_ODD = 2**53 + 1


def reduced_axes(node: NodeView) -> tuple[int, ...] | None:
    axes = tuple(node.values("axes"))
    return axes if axes or node.get("noop_with_empty_axes") else None


@defect(
    RUNTIME,
    "ReduceSum",
    "ReduceL1",
    "ReduceMean",
    "ReduceSumSquare",
    "ReduceProd",
    reason="int64 is accumulated in float64, which is inexact past 2**53",
    spoils=VALUES,
    witness=Witness(
        21, "(int64[2] x) => (int64[1] y) { y = ReduceSum(x) }", {"x": [_ODD, 2]}, [[_ODD + 2]]
    ),
)
def accumulates_in_float64(node: NodeView) -> bool:
    if node.x.dtype != np.int64:
        return False
    sizes = np.abs(node.x.astype(np.float64))
    if node.op == "ReduceSumSquare":
        sizes = sizes * sizes
    with np.errstate(all="ignore"):
        totals = (np.prod if node.op == "ReduceProd" else np.sum)(sizes, reduced_axes(node))
    return bool(np.any(totals >= 2**53))


@defect(
    REFERENCE,
    "ReduceMean",
    reason="an int64 sum is divided in float64, which is inexact past 2**53",
    spoils=VALUES,
    witness=Witness(
        21, "(int64[1] x) => (int64[1] y) { y = ReduceMean(x) }", {"x": [_ODD]}, [[_ODD]]
    ),
)
def divides_in_float64(node: NodeView) -> bool:
    if node.x.dtype != np.int64:
        return False
    return bool(np.any(np.abs(node.x.astype(np.float64).sum(reduced_axes(node))) >= 2**53))


@defect(
    RUNTIME,
    "ReduceLogSumExp",
    reason="version 28 takes Exp in float64 without a shift, which overflows or underflows",
    spoils=VALUES,
    witness=Witness(
        28, "(float[2] x) => (float[1] y) { y = ReduceLogSumExp(x) }", {"x": [1000, 0]}, [[1000]]
    ),
)
def exp_is_not_shifted(node: NodeView) -> bool:
    if node.version < 28:
        return False
    peaks = np.max(node.x.astype(np.float64), reduced_axes(node), initial=-np.inf)
    return bool(np.any(np.isfinite(peaks) & (np.abs(peaks) > 700)))
