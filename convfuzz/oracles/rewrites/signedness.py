"""8-bit products in the one form that onnxruntime computes exactly on every processor.

On x86 without VNNI it adds pairs of uint8 times int8 products in 16 bits, which saturate.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper, shape_inference

from convfuzz.converter.frontend.graphs import copy_of, graphs, nodes_of

_FACTORS = {
    "MatMulInteger": ((0, 2), (1, 3)),
    "ConvInteger": ((0, 2), (1, 3)),
    "QLinearMatMul": ((0, 2), (3, 5)),
    "QLinearConv": ((0, 2), (3, 5)),
}
"""The input positions of each factor and of its zero point."""


def with_unsigned_factors(model: onnx.ModelProto) -> onnx.ModelProto:
    """An equal model, in which an int8 factor that meets a uint8 one is moved up by 128."""
    if not any(node.op_type in _FACTORS for node in nodes_of(model)):
        return model
    kinds: dict[str, int] = {}
    for graph in graphs(shape_inference.infer_shapes(model).graph):
        infos = (*graph.input, *graph.value_info, *graph.output)
        kinds |= {info.name: info.type.tensor_type.elem_type for info in infos}
        kinds |= {tensor.name: tensor.data_type for tensor in graph.initializer}
    model = copy_of(model)
    for depth, graph in enumerate(list(graphs(model.graph))):
        for index, node in reversed(list(enumerate(graph.node))):
            factors = _FACTORS.get(node.op_type, ())
            places = {kinds.get(node.input[pair[0]]): pair for pair in factors}
            if places.keys() != {TensorProto.INT8, TensorProto.UINT8}:
                continue
            node.input.extend([""] * (4 - len(node.input)))
            for place in places[TensorProto.INT8]:
                source, name = node.input[place], f"convfuzz unsigned {depth} {index} {place}"
                node.input[place] = name
                for added in reversed(list(_moved_up(source, name))):
                    graph.node.insert(index, added)
    return model


def _moved_up(source: str, name: str) -> Iterator[onnx.NodeProto]:
    """An empty `source` is an omitted zero point."""
    offset = numpy_helper.from_array(np.array(128, np.int32))
    step, wide, moved = (f"{name} {part}" for part in ("step", "wide", "moved"))
    yield helper.make_node("Constant", [], [step], value=offset)
    if source:
        yield helper.make_node("Cast", [source], [wide], to=TensorProto.INT32)
        yield helper.make_node("Add", [wide, step], [moved])
    yield helper.make_node("Cast", [moved if source else step], [name], to=TensorProto.UINT8)
