"""Oracle defects in the random ops, where their results are not random."""

from __future__ import annotations

from convfuzz.oracles.defect_table import RUNTIME, Witness, defect
from convfuzz_strategies.view import NodeView


@defect(
    RUNTIME,
    "Dropout",
    reason="before version 12 its mask is all false, although it drops nothing",
    witness=Witness(
        10,
        "(float[2] x) => (float[2] y, bool[2] mask) { y, mask = Dropout(x) }",
        {"x": [1, 2]},
        [[1, 2], [True, True]],
    ),
)
def old_mask(node: NodeView) -> bool:
    return node.version < 12 and node.wants(1)
