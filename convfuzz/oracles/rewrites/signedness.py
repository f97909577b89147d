"""8-bit products in the one form that onnxruntime computes exactly on every processor.

On x86 without VNNI it adds pairs of uint8 times int8 products in 16 bits, which saturate.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from convfuzz.converter.frontend.graphs import copy_of, graphs, nodes_of
from convfuzz.oracles.rewrites.contrib import element_types, inferred

_FACTORS: dict[str, tuple[tuple[int, ...], ...]] = {
    "MatMulInteger": ((0, 2), (1, 3)),
    "ConvInteger": ((0, 2), (1, 3)),
    "QLinearMatMul": ((0, 2), (3, 5)),
    "QLinearConv": ((0, 2), (3, 5)),
    "QGemm": ((0, 2), (3, 5)),
    "QAttention": ((0, 6), (1, 7)),
    "MatMulIntegerToFloat": ((0, 4), (1, 5)),
    "DynamicQuantizeMatMul": ((1, 3),),
    "DynamicQuantizeLSTM": ((1, 9, 2, 11),),
}
"""The input positions of each factor and of its zero point. A dynamic op's other one is uint8."""


def with_unsigned_factors(model: onnx.ModelProto) -> onnx.ModelProto:
    """An equal model, in which an int8 factor that meets a uint8 one is moved up by 128."""
    if not any(node.op_type in _FACTORS for node in nodes_of(model)):
        return model
    kinds = element_types(inferred(model))
    model = copy_of(model)
    for depth, graph in enumerate(list(graphs(model.graph))):
        for index, node in reversed(list(enumerate(graph.node))):
            factors = _FACTORS.get(node.op_type, ())
            places = {kinds.get(node.input[pair[0]]): pair for pair in factors}
            mixed = TensorProto.UINT8 in places or len(factors) == 1
            if TensorProto.INT8 not in places or not mixed:
                continue
            node.input.extend([""] * (max(map(max, factors)) + 1 - len(node.input)))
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
