"""GridSample and AffineGrid."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from convfuzz_strategies.drawing.node import NodeDraw
from convfuzz_strategies.drawing.schemas import FLOATS
from convfuzz_strategies.registry import recipe


@recipe("GridSample", rounding="sums")
def grid_sample(node: NodeDraw) -> None:
    prefix = "bi" if node.version == 16 else ""
    mode = node.attr("mode", [f"{prefix}linear", "nearest", f"{prefix}cubic"]).removeprefix("bi")
    padding = node.attr("padding_mode", ["zeros", "border", "reflection"])
    aligned = node.attr("align_corners", [0, 1])
    dtypes = node.dtypes("X")
    bounds: dict[str, Any] = {}
    if mode != "nearest":
        # Neither oracle interpolates integers.
        floats = [d for d in dtypes if d in FLOATS]
        integers = [d for d in dtypes if d not in (*FLOATS, "bool")]
        dtypes = floats
        if integers and (not floats or node.flag("integers", one_in=50)):
            dtypes, bounds = integers, {"low": 30, "high": 70}
    ranks = (3, 6) if node.version > 16 and node.flag("any rank", one_in=3) else (4, 4)
    if mode == "cubic":
        ranks = ranks[0], min(ranks[1], 5)
    least = 0 if node.flag("may be empty", one_in=3) else 1  # The reference has no empty results.
    x = node.input(
        dtype=dtypes,
        ranks=ranks,
        min_size=(least, least, 1),
        max_size=5,
        longest=130,
        finite=mode != "nearest",
        **bounds,
    )
    sizes = x.shape[:1:-1]
    # The reference interpolates each point of each channel in Python, so points are few.
    most = 4 if x.array.size < 60 and x.rank < 5 else 2
    points = node.shape("points", shape=[None] * len(sizes), min_size=least, max_size=most)
    shape = [x.shape[0], *points, len(sizes)]
    same = x.dtype in node.dtypes("grid") and not node.flag("mixed dtypes", one_in=8)
    dtype = node.dtype("grid", [x.dtype] if same else None)

    def defined(grid: np.ndarray) -> np.ndarray:
        return np.where(is_open(grid, sizes, mode, padding, aligned), np.sign(grid), grid)

    if node.flag("lattice"):
        # Eighths hit pixel centres, ties and borders exactly. As a parameter, the grid gets no
        # allowance for rounding.
        reach = node.pick("reach", [8, 12, 40], [2, 2, 1])
        eighths = np.round(node.array("grid", "float64", shape=shape, low=-1, high=1) * reach)
        node.param("grid", defined(eighths / 8), dtype)
    else:
        reach = node.pick("reach", [8, 12, 40], [2, 2, 1])
        node.input(dtype=dtype, shape=shape, low=-reach / 8, high=reach / 8, fix=defined)


def is_open(
    grid: np.ndarray, sizes: Sequence[int], mode: str, padding: str, aligned: int
) -> np.ndarray:
    lengths, wide = np.array(sizes), grid.astype(np.float64)
    pixel, outside = (wide * (lengths - aligned) + lengths - 1) / 2, np.abs(wide) > 1
    if (mode, padding) == ("cubic", "border"):
        return outside & (pixel > -1) & (pixel < lengths)
    return outside & (pixel % 1 == 0.5) & ((mode, padding, aligned) == ("nearest", "reflection", 0))


@recipe("AffineGrid", rounding="sums")
def affine_grid(node: NodeDraw) -> None:
    rank = node.pick("rank", [2, 3], [3, 2])
    theta = node.input(shape=[None, rank, rank + 1], max_size=4)
    aligned = node.attr("align_corners", [0, 1])
    # Neither oracle makes an empty grid, so one is rare.
    least = 2 if aligned else 0 if node.flag("may be empty", one_in=4) else 1
    sizes = node.shape("size", shape=[None] * rank, min_size=least, max_size=6)
    node.param("size", [theta.shape[0], node.integer("channels", 1, 3), *sizes], "int64")
