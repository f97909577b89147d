"""Ops that make a constant, read a shape, or give the same elements another shape."""

from __future__ import annotations

import math

from convfuzz_strategies.drawing.node import NodeDraw
from convfuzz_strategies.drawing.operands import MAX_RANK
from convfuzz_strategies.registry import recipe
from convfuzz_strategies.usage.storage import sparse_tensor


@recipe("Constant", rounding="exact")
def constant(node: NodeDraw) -> None:
    kinds = ["value", "value_float", "value_floats", "value_int", "value_ints", "sparse_value"]
    kinds = [kind for kind in kinds if node.has(kind)]
    kind = node.pick("kind", kinds, [5 if kind == "value" else 1 for kind in kinds])
    if kind == "value":
        node.set(kind, node.array("value", node.dtype("output")))
    elif kind == "sparse_value":
        dense = node.array("value", node.dtype("output"), ranks=(1, 4), min_size=1)
        node.set(kind, sparse_tensor(dense, node.flag("coordinates")))
        # Returned as it is, the result would stay a sparse tensor.
        node.returns(node.add("Identity", node.outputs()))
    else:
        dtype = "float32" if "float" in kind else "int64"
        if dtype not in node.dtypes("output"):
            node.reject(f"{dtype} is not among the campaign's dtypes")
        rank = int(kind.endswith("s"))
        node.set(kind, node.array("value", dtype, ranks=(rank, rank), min_size=1).tolist())


@recipe("ConstantOfShape", rounding="exact")
def constant_of_shape(node: NodeDraw) -> None:
    node.param("input", node.shape("shape"), "int64")
    if node.optional("value"):
        node.set("value", node.array("value", node.dtype("output"), shape=[1]))


@recipe("Identity", "Size", rounding="exact")
def any_tensor(node: NodeDraw) -> None:
    node.input()


@recipe("Shape", rounding="exact")
def shape_(node: NodeDraw) -> None:
    rank = node.input().rank
    for name in ("start", "end"):
        if node.optional(name):
            node.set(name, node.integer(name, -rank - 2, rank + 2))


@recipe("Reshape", rounding="exact")
def reshape(node: NodeDraw) -> None:
    data = node.input()
    allowzero = node.attr("allowzero", [0, 1], default=0)
    shape = _factors(node, math.prod(data.shape))
    copies = [axis for axis, size in enumerate(data.shape[: len(shape)]) if size == shape[axis]]
    if not allowzero and 0 in shape:
        # A 0 copies the input's size, so an empty result needs an empty axis to copy.
        shape = [size or 1 for size in shape] + [1] * (data.shape.index(0) + 1 - len(shape))
        shape[data.shape.index(0)] = 0
    elif not allowzero and shape and node.flag("copies"):
        for axis in copies:
            shape[axis] = 0 if node.flag(f"copied[{axis}]") else shape[axis]
    if shape and node.flag("infers"):
        # The other sizes must not multiply to 0, or any size would do.
        if data.array.size:
            shape[node.integer("inferred", 0, len(shape) - 1)] = -1
        elif shape.count(0) == 1:
            shape[shape.index(0)] = -1
    node.param("shape", shape)


def _factors(node: NodeDraw, count: int) -> list[int]:
    """A shape with `count` elements."""
    ranks = {1: 6, 2: 10, 3: 8, 4: 5, 5: 2, 6: 1, MAX_RANK: 1} | ({0: 8} if count == 1 else {})
    rank = node.pick("shape.rank", list(ranks), list(ranks.values()))
    if count == 0:
        shape = node.integers("shape", rank, 1, 3)
        shape[node.integer("shape.empty", 0, rank - 1)] = 0
        return shape
    shape = []
    for axis in range(rank - 1):
        divisors = [n for n in range(1, count + 1) if count % n == 0]
        shape.append(node.pick(f"shape[{axis}]", divisors))
        count //= shape[-1]
    return [*shape, count][:rank]


@recipe("Flatten", rounding="exact")
def flatten(node: NodeDraw) -> None:
    rank = node.input().rank
    if rank == 0 or node.optional("axis"):  # The default, 1, is out of range for a scalar.
        node.set("axis", node.integer("axis", -rank if node.version >= 11 else 0, rank))


@recipe("Unsqueeze", rounding="exact")
def unsqueeze(node: NodeDraw) -> None:
    data = node.input(ranks=(0, MAX_RANK - 1))
    added = node.integer("axes.count", 1, min(3, MAX_RANK - data.rank))
    node.param("axes", node.axes("axes", data.rank + added, added, node.version >= 11))


@recipe("Squeeze", rounding="exact")
def squeeze(node: NodeDraw) -> None:
    data = node.input()
    ones = [axis for axis, size in enumerate(data.shape) if size == 1]
    if len(ones) > 0 and node.pick("axes.given", (False, True), (1, 5)):
        count = node.integer("axes.count", 1, len(ones))
        chosen = node.axes("axes", len(ones), count, node.version >= 11)
        node.param("axes", [ones[i] - (data.rank if i < 0 else 0) for i in chosen])


@recipe("Transpose", rounding="exact")
def transpose(node: NodeDraw) -> None:
    rank = node.input().rank
    if rank and node.pick("perm.given", (False, True), (1, 4)):
        node.set("perm", node.axes("perm", rank, rank, negative=False))


@recipe("Expand", rounding="exact")
def expand(node: NodeDraw) -> None:
    node.param("shape", node.shape("shape", broadcast=node.input().shape))
