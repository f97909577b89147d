"""Makes an operand the result of a Slice or a Transpose, which Paddle holds as a strided view."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from onnx import helper

from convfuzz_strategies.cases.concrete import view_of
from convfuzz_strategies.drawing.graph import Fragment, GraphDraw
from convfuzz_strategies.drawing.schemas import schema
from convfuzz_strategies.traits.view import Tensor

_END = 2**63 - 1
_PARTS = {
    "all but the first": (1, _END, 1),
    "all but the last": (0, -1, 1),
    "every other": (0, _END, 2),
    "reversed": (-1, -_END, -1),
}
"""Start, end and step. None depends on the size, so another call may change that."""


def feeder(graph: GraphDraw, label: str, tensor: Tensor) -> Fragment | None:
    """Now and then, a node whose result has the tensor's values. It reads the tensor's name."""
    ops = [
        op
        for op, rank in (("Slice", 1), ("Transpose", 2))
        if op in graph.ops and tensor.rank >= rank and _takes(op, graph.opset, tensor.dtype)
    ]
    if not ops:
        return None
    odds = 2 if tensor.form == "input" else 12
    op = graph.chooser.pick(f"{label}.through", [None, *ops], [odds * len(ops), *[1] * len(ops)])
    if op is None:
        return None
    axes = range(tensor.rank - 1, -1, -1)
    if op == "Transpose":
        # Any axis moves to any other place.
        perm = list(range(tensor.rank))
        moved = graph.chooser.pick(f"{label}.moved", axes)
        perm.insert(
            graph.chooser.pick(f"{label}.to", [a for a in axes if a != moved]), perm.pop(moved)
        )
        whole = tensor.array.transpose(np.argsort(perm)).copy()
        return _fragment(graph, op, [replace(tensor, array=whole)], perm=perm)
    axis = graph.chooser.pick(f"{label}.sliced", axes, [tensor.rank, *[1] * (tensor.rank - 1)])
    parts = list(_PARTS)[: 4 if graph.opset >= 10 else 2]
    start, end, step = _PARTS[graph.chooser.pick(f"{label}.part", parts)]
    reads = [replace(tensor, array=_around(tensor.array, axis, slice(start, end, step)))]
    if graph.opset < 10:
        return _fragment(graph, op, reads, starts=[start], ends=[end], axes=[axis])
    for value in (start, end, axis, step)[: 3 + (step != 1)]:
        reads.append(Tensor(graph.name("c"), np.array([value], np.int64), "initializer"))
    return _fragment(graph, op, reads)


def _takes(op: str, opset: int, dtype: str) -> bool:
    found = schema(op, opset)
    return found is not None and dtype in found.inputs[0].dtypes


def _around(array: np.ndarray, axis: int, part: slice) -> np.ndarray:
    """An array of which this is that part. The rest is 7, which shows if it is read."""
    shape = list(array.shape)
    shape[axis] = {1: shape[axis] + 1, 2: 2 * shape[axis], -1: shape[axis]}[part.step]
    whole = np.full(shape, 7, array.dtype)
    whole[(slice(None),) * axis + (part,)] = array
    return whole


def _fragment(graph: GraphDraw, op: str, reads: list[Tensor], **attributes: list[int]) -> Fragment:
    node = helper.make_node(op, [t.name for t in reads], [graph.name("t")])
    node.attribute.extend(helper.make_attribute(*item) for item in attributes.items())
    view = view_of(node, graph.opset, {tensor.name: tensor for tensor in reads})
    assert view is not None
    return Fragment([node], [t for t in view.inputs if t], list(node.output), view)
