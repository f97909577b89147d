"""Ops that make a regular pattern of numbers."""

from __future__ import annotations

import numpy as np
from onnx import TensorProto, helper

from convfuzz_strategies.drawing.node import NodeDraw
from convfuzz_strategies.drawing.schemas import FLOATS, numpy_type
from convfuzz_strategies.drawing.values import limits
from convfuzz_strategies.registry import recipe


# ONNX's own function body adds delta again and again, so errors follow the scale of the range.
@recipe("Range", rounding="sums")
def range_(node: NodeDraw) -> None:
    dtype = node.dtype("start")
    node.attr("stash_type", [TensorProto.FLOAT, TensorProto.DOUBLE])
    starts: list[float] = [0, 1, -1, 3, -5, 100]
    deltas: list[float] = [1, 2, -1, 3, -2, -3]
    least, most = limits(dtype)
    if dtype in FLOATS:
        starts += [0.5, -0.3]
        deltas += [0.5, -0.25, 0.1, -0.7]
    else:
        starts += [n for n in (2**24 + 1, 2**53 + 1) if n < most] + [most - 9, least + 9]
        deltas += [most // 4]
    start = node.pick("start", starts, [len(starts)] + [2] * (len(starts) - 1))
    delta = node.pick("delta", deltas, [len(deltas)] + [3] * (len(deltas) - 1))
    count = node.pick("count", (1, 2, 3, 4, 7, 20, 0, -2), (3, 4, 4, 4, 3, 2, 1, 1))
    short = 0.0
    if node.flag("limit.between steps"):
        short = delta / 2 if dtype in FLOATS else int(np.sign(delta)) * (abs(delta) > 1)
    limit = start + count * delta - (short or 0)
    for name, value in (("start", start), ("limit", limit), ("delta", delta)):
        node.param(name, min(max(value, least), most))


@recipe("EyeLike", rounding="exact")
def eye_like(node: NodeDraw) -> None:
    rows, columns = node.input(ranks=(2, 2)).shape
    if node.optional("dtype"):
        kind = np.dtype(numpy_type(node.dtype("output")))
        node.set("dtype", helper.np_dtype_to_tensor_dtype(kind))
    if node.pick("k.given", (False, True), (1, 3)):
        node.set("k", node.integer("k", -rows - 1, columns + 1))
