"""Oracle defects in linear quantization."""

from __future__ import annotations

import numpy as np
from onnx import helper

from convfuzz.oracles.defect_table import REFERENCE, VALUES, Leeway, Witness, defect, threshold
from convfuzz_strategies.traits.view import NodeView


def _precision(node: NodeView) -> np.dtype:
    """The dtype in which the spec has QuantizeLinear divide."""
    if number := node.get("precision"):
        return helper.tensor_dtype_to_np_dtype(number)
    dtype = node.get("y_scale").dtype
    return np.dtype(np.float64) if dtype.kind == "i" else dtype


def _quotients(node: NodeView, dtype: np.dtype | type) -> np.ndarray:
    x, scale, axis = node.x, node.get("y_scale"), node.get("axis", 1)
    if scale.size == 1:
        scale = scale.reshape(())
    elif block := node.get("block_size"):
        scale = scale.take(np.arange(x.shape[axis]) // block, axis)
    else:
        scale = scale.reshape([scale.size] + [1] * (x.ndim - axis % x.ndim - 1))
    with np.errstate(all="ignore"):
        return np.asarray(x.astype(dtype) / scale.astype(dtype), np.float64)


def _steps_apart(node: NodeView, dtype: np.dtype | type) -> np.ndarray:
    """How far the integers of dividing in `dtype` are from those of dividing as the spec says."""
    reach = 2**16 if np.dtype(node.get("y_zero_point", np.int16(0)).dtype).itemsize > 1 else 2**8
    a, b = (np.rint(_quotients(node, d)).clip(-reach, reach) for d in (dtype, _precision(node)))
    return np.asarray(np.abs(a - b))


@defect(
    REFERENCE,
    "QuantizeLinear",
    reason="it casts to int32 before it saturates, so huge quotients wrap",
    spoils=VALUES,
    witness=Witness(
        21,
        "(float[1] x, float s) => (uint8[1] y) { y = QuantizeLinear(x, s) }",
        {"x": [1e10], "s": 1},
        [[255]],
    ),
)
def huge_quotient(node: NodeView) -> bool:
    return bool(np.any(np.abs(_quotients(node, _precision(node))) >= 2**31 - 2**16))


@defect(
    REFERENCE,
    "QuantizeLinear",
    reason="it divides in the wider of the operands' dtypes, not in that of the scale",
    spoils=VALUES,
    witness=Witness(
        23,
        "(float[1] x, float16 s) => (uint8[1] y) { y = QuantizeLinear(x, s) }",
        {"x": [2.5001], "s": 1},
        [[2]],
    ),
)
def mixed_dtypes(node: NodeView) -> bool:
    if node.version < 23 or node.get("precision") or node.x.dtype == node.get("y_scale").dtype:
        return False
    return any(_steps_apart(node, dtype).any() for dtype in (np.float32, np.float64))


def _near_half(quotients: np.ndarray, relative: float) -> np.ndarray:
    with np.errstate(invalid="ignore"):
        near = np.abs(quotients % 1 - 0.5) <= relative * np.abs(quotients)
    return near & (np.abs(quotients) < 2**16)


@threshold(
    "QuantizeLinear",
    "com.microsoft.QuantizeLinear",
    reason="a quotient is within rounding error of a tie, but not on it",
    witness=Witness(
        21,
        "(float[2] x, float s) => (uint8[2] y) { y = QuantizeLinear(x, s) }",
        {"x": [0.25, 0.7], "s": 0.099999994},
        [[2, 7]],
    ),
)
def inexact_tie(node: NodeView) -> Leeway:
    exact = _quotients(node, np.float64)
    steps = 1.0 * (_near_half(exact, 2.4e-7) & ~_near_half(exact, 0))
    # Before version 23, the spec does not say in which precision 16-bit floats are divided.
    if node.version < 23:
        steps = np.fmax(steps, _steps_apart(node, np.float32))
    return Leeway(steps > 0, steps)


@threshold(
    "DynamicQuantizeLinear",
    reason="the scale is rounded, and a quotient is near a tie",
    witness=Witness(
        11,
        "(float[2] x) => (uint8[2] y, float s, uint8 z) { y, s, z = DynamicQuantizeLinear(x) }",
        {"x": [0.5, 1]},
        [[128, 255], 1 / 255, 0],
    ),
)
def tie_under_inexact_scale(node: NodeView) -> Leeway:
    x = node.x.astype(np.float64)
    scale = (x.max(initial=0) - x.min(initial=0)) / 255
    if scale == np.float32(scale):
        return Leeway()
    ties = _near_half(x / scale, 4.8e-7)
    if _near_half(np.asarray(x.min(initial=0) / scale), 4.8e-7):
        return Leeway(True, 1 + float(ties.sum() > 2), outputs=(0, 2))  # The zero point moves all.
    return Leeway(ties)


@threshold(
    "DynamicQuantizeLinear",
    reason="the scale is subnormal, and a target may flush it to 0 before it divides",
    witness=Witness(
        11,
        "(float[1] x) => (uint8[1] y, float s, uint8 z) { y, s, z = DynamicQuantizeLinear(x) }",
        {"x": [2.0**-126]},
        [[0], 0, 0],
    ),
)
def subnormal_scale(node: NodeView) -> Leeway:
    x = node.x.astype(np.float64)
    scale = (x.max(initial=0) - x.min(initial=0)) / 255
    return Leeway(bool(0 < scale < 2.0**-126), 255, outputs=(0, 2))
