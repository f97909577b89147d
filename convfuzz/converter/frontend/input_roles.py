"""What a model's inputs stand for, as far as their names and uses tell. Needs no Paddle."""

from __future__ import annotations

import collections
import re
from collections.abc import Iterator

import numpy as np
import onnx

SIZES = ((2, 16), (1, 64), (1, 224), (1, 512), (1, 1))
"""To try in turn for symbolic axes, the first and the others. Images and sounds need more."""

_TABLES = {
    ("GatherBlockQuantized", 1): 0,
    ("EmbedLayerNormalization", 8): 3,
    **{(f"{q}EmbedLayerNormalization", ids): 2 + 2 * ids for q in ("", "Q") for ids in (0, 1)},
}
"""For the ids that onnxruntime's ops take, the position of the table that they index."""
_KEEPING_VALUES = frozenset(
    "Cast Reshape Flatten Squeeze Unsqueeze Identity Transpose Expand Slice Tile".split()
)
_KEEPING_VALUES = frozenset(
    "Cast Reshape Flatten Squeeze Unsqueeze Identity Transpose Expand Slice Tile".split()
)


def is_mask(name: str, dtype: np.dtype) -> bool:
    return "mask" in name.lower() and (dtype.kind in "biu" or "att" in name.lower())


def declared_size(dim: onnx.TensorShapeProto.Dimension) -> int | None:
    return dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else None


class InputRoles:
    def __init__(self, graph: onnx.GraphProto) -> None:
        self._graph = graph
        self._ranks = {info.name: len(info.type.tensor_type.shape.dim) for info in graph.input}
        for tensor in graph.initializer:
            self._ranks.pop(tensor.name, None)
        self._readers = collections.defaultdict(list)
        for node in graph.node:
            for index, name in enumerate(node.input):
                self._readers[name].append((node, index))

    def _uses(self, name: str) -> Iterator[tuple[onnx.NodeProto, int]]:
        """The nodes that read these values, also after they have been cast or moved about."""
        waiting, seen = [name], {name}
        for current in waiting:
            for node, index in self._readers[current]:
                yield node, index
                if index == 0 and node.op_type in _KEEPING_VALUES and node.output[0] not in seen:
                    seen.add(node.output[0])
                    waiting.append(node.output[0])

    def table_rows(self, name: str) -> int | None:
        """The size of the smallest table that the input indexes."""
        graph = self._graph
        shapes = {tensor.name: list(tensor.dims) for tensor in graph.initializer}
        for info in graph.input:
            shapes.setdefault(
                info.name, [declared_size(d) or 0 for d in info.type.tensor_type.shape.dim]
            )
        for node in graph.node:
            if node.op_type == "Constant" and node.attribute:
                shapes[node.output[0]] = list(node.attribute[0].t.dims)
            elif (
                node.op_type in ("DequantizeLinear", "Cast", "Identity") and node.input[0] in shapes
            ):
                shapes[node.output[0]] = shapes[node.input[0]]
        sizes = []
        for node, index in self._uses(name):
            if node.op_type in ("Gather", "GatherElements") and index == 1:
                axis = next((a.i for a in node.attribute if a.name == "axis"), 0)
                table = shapes.get(node.input[0], [])
                sizes += [table[axis]] if -len(table) <= axis < len(table) else []
            elif (place := _TABLES.get((node.op_type, index))) is not None:
                sizes += shapes.get(node.input[place], [])[:1]
        return min(filter(None, sizes), default=None)

    def length_of(self, name: str) -> tuple[str, int] | None:
        """For an input that holds the lengths of sequences, the input and the axis of those."""
        for node, index in self._uses(name):
            recurrent = node.op_type in ("RNN", "GRU", "LSTM") and index == 4
            if recurrent and node.input[0] in self._ranks:
                return node.input[0], int(any(a.name == "layout" and a.i for a in node.attribute))
        others = [other for other, rank in self._ranks.items() if other != name and rank > 1]
        named = re.search(r"len(gth)?s?($|[^a-z])", name.lower())
        return (others[0], 1) if named and others and self._ranks[name] <= 1 else None
