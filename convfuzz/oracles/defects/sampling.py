"""Where the oracles are wrong on GridSample, and where a location is on a threshold."""

from __future__ import annotations

import numpy as np

from convfuzz.oracles.defect_table import (
    PAST_FLOAT32,
    REFERENCE,
    VALUES,
    Leeway,
    Witness,
    defect,
    span,
    threshold,
)
from convfuzz_strategies.traits.view import NodeView


def _pixels(node: NodeView) -> np.ndarray:
    """The grid in pixels."""
    sizes, grid = np.array(node.x.shape[:1:-1]), node.get("grid").astype(np.float64)
    return (grid * (sizes - node.get("align_corners")) + sizes - 1) / 2


def _is_inexact(node: NodeView) -> np.ndarray:
    """Which coordinates have so many binary digits that computing their pixel may round."""
    return node.get("grid").astype(np.float64) * 16 % 1 != 0


def _last_bit(node: NodeView) -> float:
    return {"float16": 1e-3, "bfloat16": 8e-3}.get(node.get("grid").dtype.name, 1.2e-7)


def _at_locations(marked: np.ndarray) -> np.ndarray:
    """From the coordinates of the grid to the elements of the result."""
    return np.asarray(marked.any(-1))[:, None]


@threshold(
    "GridSample",
    reason="a location is within rounding error of halfway between pixels",
    witness=Witness(
        20,
        "(float[1,1,2] x, float[1,2,1] g) => (float[1,1,2] y)"
        '{y = GridSample <mode = "nearest"> (x, g)}',
        {"x": [10, 20], "g": [1e-9, -0.5]},
        [[20, 10]],
    ),
)
def nearly_a_tie(node: NodeView) -> Leeway:
    if node.get("mode") != "nearest":
        return Leeway()
    pixels = _pixels(node)
    near = np.abs(pixels % 1 - 0.5) <= 2 * _last_bit(node) * (np.abs(pixels) + 1)
    return Leeway(_at_locations(near & _is_inexact(node)), span(node.x, range(2, node.x.ndim)))


@threshold(
    "GridSample",
    reason="an average of integers may fall just short of a whole number",
    witness=Witness(
        20,
        "(int32[1,1,2] x, float[1,2,1] g) => (int32[1,1,2] y) {y = GridSample(x, g)}",
        {"x": [7, 7], "g": [0.1, -0.5]},
        [[6, 7]],
    ),
)
def truncated_average(node: NodeView) -> Leeway:
    if node.get("mode") == "nearest" or node.x.dtype.kind not in "iu":
        return Leeway()
    # The weights are floats, whose last bit is more than 1 in a large integer.
    step = 1 + 16 * _last_bit(node) * span(node.x, range(2, node.x.ndim))
    return Leeway(_at_locations(_is_inexact(node)), step)


@defect(
    REFERENCE,
    "GridSample",
    reason="it keeps the weights in the integer dtype of X",
    spoils=VALUES,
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
    spoils=PAST_FLOAT32,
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


@threshold(
    "AffineGrid",
    reason="an infinity multiplies a coordinate within rounding error of 0",
    witness=Witness(
        20,
        "(float[1,2,3] t, int64[4] size) => (float[1,1,3,2] y) {y = AffineGrid(t, size)}",
        {"t": [np.inf, 0, 0, 0, 0, 1], "size": [1, 1, 1, 3]},
        [[-np.inf, 1, -np.inf, 1, np.inf, 1]],
    ),
)
def infinity_at_the_centre(node: NodeView) -> Leeway:
    sizes = node.values("size")[2:]
    # For each location, which of its coordinates, x first, are in the middle of their axis.
    central = np.moveaxis(2 * np.indices(sizes), 0, -1) + 1 == sizes
    infinite = np.isinf(node.x[..., :-1]).reshape(
        len(node.x), *[1] * len(sizes), len(sizes), len(sizes)
    )
    return Leeway((infinite & central[..., None, ::-1]).any(-1), np.inf)
