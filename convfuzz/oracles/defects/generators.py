"""Oracle defects in the ops that make a regular pattern of numbers."""

from __future__ import annotations

import math

import numpy as np

from convfuzz.oracles.defect_table import REFERENCE, Leeway, Witness, defect, threshold
from convfuzz_strategies.traits.view import NodeView


def _operands(node: NodeView) -> list[float]:
    return [node.values(name)[0] for name in ("start", "limit", "delta")]


@defect(
    REFERENCE,
    "Range",
    reason="the number of integers is worked out in float64",
    witness=Witness(
        11,
        "(int64 start, int64 limit, int64 step) => (int64[2] y) { y = Range(start, limit, step) }",
        {"start": 0, "limit": 2**60 + 1, "step": 2**60},
        [[0, 2**60]],
    ),
)
def count_beyond_float64(node: NodeView) -> bool:
    start, limit, delta = _operands(node)
    if node.x.dtype != np.int64 or delta == 0:
        return False
    return max(math.ceil((limit - start) / delta), 0) != max(-((start - limit) // delta), 0)


@threshold(
    "Range",
    reason="the number of elements depends on how (limit - start) / delta is rounded",
    witness=Witness(
        11,
        "(float start, float limit, float step) => (float[3] y) { y = Range(start, limit, step) }",
        {"start": 0, "limit": 0.3, "step": 0.1},
        [[0, 0.1, 0.2]],
    ),
)
def count_on_a_whole_number(node: NodeView) -> Leeway:
    start, limit, delta = _operands(node)
    if not isinstance(delta, float) or delta == 0:
        return Leeway()
    kinds = {np.float64, np.float32 if node.x.itemsize < 8 else np.float64}
    counts = {float(np.ceil((k(limit) - k(start)) / k(delta))) for k in kinds}
    return Leeway(sizes=len(counts) - 1)
