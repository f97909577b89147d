"""Where the oracles are wrong on elementwise arithmetic."""

from __future__ import annotations

import math

import numpy as np

from convfuzz.oracles.defect_table import PAST_FLOAT32, REFERENCE, RUNTIME, VALUES, Witness, defect
from convfuzz_strategies.drawing.schemas import FLOATS
from convfuzz_strategies.traits.view import NodeView

_FLOAT32_MAX = float(np.finfo(np.float32).max)


@defect(
    REFERENCE,
    "Erf",
    reason="float64 is computed only to float32's accuracy",
    spoils=PAST_FLOAT32,
    witness=Witness(
        13, "(double x) => (double y) { y = Erf(x) }", {"x": 1}, [0.84270079294971486934]
    ),
)
def erf_in_float64(node: NodeView) -> bool:
    return node.x.dtype == np.float64 and node.x.size > 0


@defect(
    RUNTIME,
    "Pow",
    reason="an int64 power is computed in float64, which rounds it past 2**53",
    spoils=VALUES,
    witness=Witness(
        15, "(int64 x, int64 n) => (int64 y) { y = Pow(x, n) }", {"x": 3, "n": 39}, [3**39]
    ),
)
def power_past_2_53(node: NodeView) -> bool:
    if node.x.dtype != np.int64:
        return False
    base, exponent = (array.astype(np.float64) for array in node.arrays)
    with np.errstate(all="ignore"):
        return bool((np.abs(base) ** exponent >= 2**53).any())


@defect(
    REFERENCE,
    "Pow",
    reason="with a float exponent, an int64 power is rounded past 2**53",
    spoils=VALUES,
    witness=Witness(
        15, "(int64 x, float n) => (int64 y) { y = Pow(x, n) }", {"x": 3, "n": 39}, [3**39]
    ),
)
def float_exponent_past_2_53(node: NodeView) -> bool:
    return node.arrays[1].dtype.name in FLOATS and power_past_2_53(node)


_ODD = "an odd exponent past 2**53 is rounded to an even one, which loses the sign of the base"
_ODD_WITNESS = Witness(
    15, "(float x, int64 n) => (float y) { y = Pow(x, n) }", {"x": -1, "n": 2**53 + 1}, [-1]
)


@defect(RUNTIME, "Pow", reason=_ODD, witness=_ODD_WITNESS, spoils=VALUES)
@defect(REFERENCE, "Pow", reason=_ODD, witness=_ODD_WITNESS, spoils=VALUES)
def odd_exponent_past_2_53(node: NodeView) -> bool:
    base, exponent = node.arrays
    if base.dtype.name not in FLOATS or exponent.dtype != np.int64:
        return False
    rounded = (exponent % 2 == 1) & ((exponent > 2**53) | (exponent < -(2**53)))
    return bool((rounded & np.signbit(base)).any())


@defect(
    REFERENCE,
    "Clip",
    reason="the upgrade from version 6 drops a default bound, the greatest finite float32",
    witness=Witness(
        7,
        "(float x) => (float y) { y = Clip <min = 0.0> (x) }",
        {"x": math.inf},
        [_FLOAT32_MAX],
    ),
)
def default_bound(node: NodeView) -> bool:
    if node.version >= 11:
        return False
    x = node.x.astype(np.float64)
    beyond = {"min": x < -_FLOAT32_MAX, "max": x > _FLOAT32_MAX}
    return any(name not in node.attributes and mask.any() for name, mask in beyond.items())
