"""Where the oracles are wrong on transforms, windows and mel filters, or rounding decides."""

from __future__ import annotations

import math

import numpy as np
from onnx import TensorProto

from convfuzz.oracles.defect_table import PAST_FLOAT32, RUNTIME, Leeway, Witness, defect, threshold
from convfuzz_strategies.traits.view import NodeView

_WINDOWS = "HannWindow", "HammingWindow", "BlackmanWindow"
_FLOATS = TensorProto.FLOAT, TensorProto.DOUBLE, TensorProto.FLOAT16, TensorProto.BFLOAT16


@defect(
    RUNTIME,
    "DFT",
    reason="the factor 1/N of an inverse is only float32-accurate",
    spoils=PAST_FLOAT32,
    witness=Witness(
        20,
        "(double[1,3,1] x) => (double[1,3,2] y) {y = DFT <inverse = 1> (x)}",
        {"x": [3, 0, 0]},
        [[1, 0] * 3],
    ),
)
def inverse_in_float64(node: NodeView) -> bool:
    inverse = node.x.dtype == np.float64 and bool(node.get("inverse"))
    return inverse and _inverse_lengths(node)[1].bit_count() > 1


@defect(
    RUNTIME,
    "DFT",
    reason="a one-sided inverse does not cut or pad its input to the bins of dft_length",
    witness=Witness(
        20,
        "(float[1,2,2] x, int64 n) => (float[1,4,1] y)"
        " {y = DFT <inverse = 1, onesided = 1> (x, n)}",
        {"x": [0, 0, 2, 0], "n": 4},
        [[1, 0, -1, 0]],
    ),
)
def unfitted_spectrum(node: NodeView) -> bool:
    size, length = _inverse_lengths(node)
    return bool(node.get("inverse") and node.get("onesided")) and size != length // 2 + 1


def _inverse_lengths(node: NodeView) -> tuple[int, int]:
    """How many bins an inverse is given, and how many samples it makes."""
    size = node.x.shape[(node.values("axis") or [-2])[0]]
    (length,) = node.values("dft_length") or [2 * (size - 1) if node.get("onesided") else size]
    return size, length


@defect(
    RUNTIME,
    "HammingWindow",
    "BlackmanWindow",
    reason="its coefficients are only float32-accurate",
    spoils=PAST_FLOAT32,
    witness=Witness(
        17,
        "(int64 n) => (double[2] y) {y = HammingWindow <output_datatype = 11> (n)}",
        {"n": 2},
        [[4 / 46, 1]],
    ),
)
def window_in_float64(node: NodeView) -> bool:
    return node.get("output_datatype") == TensorProto.DOUBLE


@threshold(
    *_WINDOWS,
    reason="the function body in the spec rounds a float64 window to float32",
    witness=Witness(
        17,
        "(int64 n) => (double[3] y) {y = HannWindow <output_datatype = 11> (n)}",
        {"n": 3},
        [[0, 0.75000006, 0.74999994]],
    ),
)
def window_through_float32(node: NodeView) -> Leeway:
    return Leeway(window_in_float64(node), 1e-6)


@threshold(
    *_WINDOWS,
    reason="a value that is cast to an integer is within rounding error of one",
    witness=Witness(
        17,
        "(int64 n) => (int32[2] y) {y = HannWindow <output_datatype = 6> (n)}",
        {"n": 2},
        [[0, 0]],
    ),
)
def truncated_window(node: NodeView) -> Leeway:
    if node.get("output_datatype") in _FLOATS:
        return Leeway()
    (size,) = node.values("size")
    cosine = np.cos(math.tau * np.arange(size) / max(size - (not node.get("periodic")), 1))
    # Without these attributes, a window reaches 1 just where Hann's does.
    window = node.get("alpha", 0.5) - node.get("beta", 0.5) * cosine
    return Leeway((np.abs(window - window.round()) < 1e-6) & (window.round() != 0))


@threshold(
    "MelWeightMatrix",
    reason="a triangle's corner is within rounding error of a bin's edge",
    witness=Witness(
        17,
        """(int64 n, int64 length, int64 rate, float low, float high) => (float[4,1] y)
        {y = MelWeightMatrix(n, length, rate, low, high)}""",
        {"n": 1, "length": 6, "rate": 4900, "low": 700, "high": 2400},
        [[0, 1, 0, 0]],
    ),
)
def corner_on_threshold(node: NodeView) -> Leeway:
    count, length, rate, low, high = (float(array.item()) for array in node.arrays)
    hertz = (700 + low) * ((700 + high) / (700 + low)) ** (np.arange(count + 2) / (count + 2)) - 700
    bins = (length + 1) * hertz / rate
    error = {"float16": 4e-3, "bfloat16": 3e-2}.get(node.arrays[-1].dtype.name, 2e-6)
    near = np.abs(bins - bins.round()) < error * bins
    # Each column is a triangle on three corners.
    return Leeway(near[:-2] | near[1:-1] | near[2:])
