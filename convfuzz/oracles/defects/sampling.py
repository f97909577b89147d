"""Where the oracles are wrong on GridSample, and where a location is on a threshold."""

from __future__ import annotations

import numpy as np

from convfuzz.oracles.defect_table import REFERENCE, Witness, defect, threshold
from convfuzz_strategies.view import NodeView


def _pixels(node: NodeView) -> np.ndarray:
    """The grid in pixels."""
    sizes, grid = np.array(node.x.shape[:1:-1]), node.get("grid").astype(np.float64)
    return (grid * (sizes - node.get("align_corners")) + sizes - 1) / 2


def _is_inexact(node: NodeView) -> np.ndarray:
    """Which coordinates have so many binary digits that computing their pixel may round."""
    return node.get("grid").astype(np.float64) * 16 % 1 != 0


def _last_bit(node: NodeView) -> float:
    return {"float16": 1e-3, "bfloat16": 8e-3}.get(node.get("grid").dtype.name, 1.2e-7)


@threshold("GridSample", reason="a location is within rounding error of halfway between pixels")
def nearly_a_tie(node: NodeView) -> bool:
    if node.get("mode") != "nearest":
        return False
    pixels = _pixels(node)
    near = np.abs(pixels % 1 - 0.5) <= 2 * _last_bit(node) * (np.abs(pixels) + 1)
    return bool((near & _is_inexact(node)).any())


@threshold("GridSample", reason="an average of integers may fall just short of a whole number")
def truncated_average(node: NodeView) -> bool:
    interpolates = node.get("mode") != "nearest" and node.x.dtype.kind in "iu"
    return interpolates and bool(_is_inexact(node).any())


@defect(
    REFERENCE,
    "GridSample",
    reason="it keeps the weights in the integer dtype of X",
    witness=Witness(
        20,
        "(int32[1,1,2] x, float[1,1,1] g) => (int32[1,1,1] y) {y = GridSample(x, g)}",
        {"x": [10, 21], "g": [0]},
        [[15]],
    ),
)
def integer_weights(node: NodeView) -> bool:
    interpolates = node.get("mode") != "nearest" and node.x.dtype.kind in "iub"
    return interpolates and bool((_pixels(node) % 1).any())


@defect(
    REFERENCE,
    "GridSample",
    reason="its locations and weights are at best float32-accurate",
    witness=Witness(
        20,
        "(double[1,1,2] x, double[1,1,1] g) => (double[1,1,1] y) {y = GridSample(x, g)}",
        {"x": [0, 1], "g": [0.2]},
        [[0.7]],
    ),
)
def float32_locations(node: NodeView) -> bool:
    interpolates = node.get("mode") != "nearest" and node.x.dtype == np.float64
    return interpolates and bool(_is_inexact(node).any())


@threshold("AffineGrid", reason="an infinity multiplies a coordinate within rounding error of 0")
def infinity_at_the_centre(node: NodeView) -> bool:
    odd = np.array(node.values("size")[:1:-1]) % 2 == 1
    return bool((np.isinf(node.x[..., :-1]) & odd).any())
