"""Oracle defects in the ops that read or write the elements that another tensor points at."""

from __future__ import annotations

import numpy as np

from convfuzz.oracles.defect_table import REFERENCE, RUNTIME, Witness, defect
from convfuzz_strategies.traits.view import NodeView

_ONE_HOT = """(float[1] x, float depth, float[2] values) => (float[1,2] y)
    { y = OneHot(x, depth, values) }"""


@defect(
    RUNTIME,
    "NonZero",
    reason="a scalar gives shape (1, N), where the spec says (0, N)",
    witness=Witness(13, "(float x) => (int64[0,1] y) { y = NonZero(x) }", {"x": 2}, [[]]),
)
def scalar_input(node: NodeView) -> bool:
    return node.x.ndim == 0


@defect(
    REFERENCE,
    "OneHot",
    reason="indices and depth that have a fraction are not cast to int64",
    witness=Witness(11, _ONE_HOT, {"x": [1.5], "depth": 2, "values": [0, 1]}, [[0, 1]]),
)
def fractional_operand(node: NodeView) -> bool:
    return any((np.trunc(array) != array).any() for array in node.arrays[:2])
