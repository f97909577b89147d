"""Defects and thresholds of onnxruntime's QLinear ops."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from convfuzz.oracles.defect_table import RUNTIME, VALUES, Leeway, Witness, defect, threshold
from convfuzz_strategies.ops.sliding import axes_of
from convfuzz_strategies.traits.view import NodeView

_ERROR = 2e-6
"""A few roundings in float32, relative to the terms of a result."""

Steps = tuple[np.ndarray, np.ndarray | float]
"""A result in steps of its scale, and the size in steps of the terms that it is made of."""


def _real(node: NodeView, first: int = 0) -> np.ndarray:
    """The operand at this position, dequantised by the two that follow it."""
    x, scale, zero_point = (t.array if t else 0 for t in (*node.inputs, None)[first : first + 3])
    return np.asarray((np.asarray(x, np.float64) - zero_point) * scale)


def _unit(node: NodeView) -> np.ndarray:
    scales = (node.get(name) for name in ("C_scale", "Y_scale", "y_scale"))
    return np.asarray(next(scale for scale in scales if scale is not None), np.float64)


def _sum(node: NodeView) -> Steps:
    # The kernel scales the codes and the zero points apart.
    reach = 255 * (1 + (node.get("A_scale") + node.get("B_scale")) / _unit(node))
    return (_real(node) + _real(node, 3)) / _unit(node), reach


def _product(node: NodeView) -> Steps:
    return _real(node) * _real(node, 3) / _unit(node), 255


def _sigmoid(node: NodeView) -> Steps:
    return 1 / (1 + np.exp(-_real(node))) / _unit(node), 1 / _unit(node)


def _softmax(node: NodeView) -> Steps:
    x = _real(node)
    axis = node.get("axis") % x.ndim
    axes = (axis,) if node.get("opset") >= 13 else tuple(range(axis, x.ndim))
    powers = np.exp(x - x.max(axes, keepdims=True, initial=-np.inf))
    return powers / powers.sum(axes, keepdims=True) / _unit(node), 1 / _unit(node)


def _average(node: NodeView) -> Steps:
    x = _real(node) / _unit(node)
    reach, first = np.abs(x).max(initial=0) + 255, 1 if node.get("channels_last") else 2
    if not node.values("kernel_shape"):
        return x.mean(tuple(range(first, first + x.ndim - 2)), keepdims=True), reach
    for index, axis in enumerate(axes_of(node), first):
        means = []
        for window in range(axis.windows):
            # Unlike AveragePool, it also counts what ceil_mode adds beyond the pads.
            taps = axis.taps(window)
            count = axis.kernel if node.get("count_include_pad") else len(taps)
            means.append(x.take(taps, index).sum(index) / count)
        x = np.stack(means, index)
    return x, reach


_FORMULAS: dict[str, Callable[[NodeView], Steps]] = {
    "com.microsoft.QLinearAdd": _sum,
    "com.microsoft.QLinearMul": _product,
    "com.microsoft.QLinearSigmoid": _sigmoid,
    "com.microsoft.QLinearSoftmax": _softmax,
    "com.microsoft.QLinearAveragePool": _average,
    "com.microsoft.QLinearGlobalAveragePool": _average,
}


@threshold(
    *_FORMULAS,
    reason="a result is on a tie or within rounding error of one, and no spec orders the steps",
    witness=Witness(
        17,
        """(uint8[2] a, float s, uint8 z, float t) => (uint8[2] y)
        { y = com.microsoft.QLinearAdd(a, s, z, a, s, z, t, z) }""",
        {"a": [1, 2], "s": 1, "z": 0, "t": 4},
        [[1, 1]],
    ),
)
def requantised_tie(node: NodeView) -> Leeway:
    steps, reach = _FORMULAS[node.op](node)
    near = np.abs(steps % 1 - 0.5) <= _ERROR * (np.abs(steps) + reach)
    return Leeway(near & (np.abs(steps) < 256))


@defect(
    RUNTIME,
    "com.microsoft.QLinearSoftmax",
    reason="it multiplies by the whole part of 1 / y_scale",
    spoils=VALUES,
    witness=Witness(
        17,
        """(uint8[1] x, float s, uint8 z) => (uint8[1] y)
        { y = com.microsoft.QLinearSoftmax <opset = 13> (x, s, z, s, z) }""",
        {"x": [0], "s": 0.26, "z": 0},
        [[4]],
    ),
)
def truncated_scale(node: NodeView) -> bool:
    return bool(np.any(1 / _unit(node) % 1))


@threshold(
    "com.microsoft.QEmbedLayerNormalization",
    reason="a row varies so little that the last bits of its sum and its mean show",
    witness=Witness(
        17,
        """(int32[1,1] i, uint8[1,2] e, uint8[2] g, float s, uint8 z)
        => (float[1,1,2] y, int32[1] m) { y, m = com.microsoft.QEmbedLayerNormalization
        (i, , e, e, , g, g, , s, s, , s, s, z, z, , z, z) }""",
        {"i": [0], "e": [254, 255], "g": [1, 1], "s": 1, "z": 0},
        [[1e-4, 2], [0]],
    ),
)
def nearly_constant_row(node: NodeView) -> Leeway:
    def real(name: str) -> np.ndarray:
        codes = node.get(f"{name}_quant", node.get(name)).astype(np.float64)
        return np.asarray((codes - node.get(f"{name}_zero_point")) * node.get(f"{name}_scale"))

    terms = [real("word_embedding")[node.x], real("position_embedding")[: node.x.shape[1]]]
    if (segments := node.get("segment_ids")) is not None:
        terms.append(real("segment_embedding")[segments])
    deviation = np.sqrt(np.var(sum(terms), -1, keepdims=True) + node.get("epsilon"))
    gain = np.max(sum(map(np.abs, terms)), -1, keepdims=True) / deviation
    return Leeway(gain > 16, _ERROR / 4 * gain * np.abs(real("gamma")))
