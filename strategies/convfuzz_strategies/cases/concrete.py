"""Cases made from a given model rather than drawn: a stored finding, or a user's own model."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
import onnx
from onnx import numpy_helper

from convfuzz_schemas import op_name
from convfuzz_strategies.drawing.graph import Case
from convfuzz_strategies.drawing.schemas import Slot, attribute_value, opset_of, schema
from convfuzz_strategies.traits.view import NodeView, Tensor
from convfuzz_strategies.usage.plain import computing_nodes, constant_value


def fed_inputs(model: onnx.ModelProto) -> list[onnx.ValueInfoProto]:
    """The graph's inputs without its initializers."""
    weights = {tensor.name for tensor in model.graph.initializer}
    return [info for info in model.graph.input if info.name not in weights]


def known_tensors(model: onnx.ModelProto, feeds: Mapping[str, np.ndarray]) -> dict[str, Tensor]:
    """The inputs and constants of the main graph."""
    graph, tensors = model.graph, {}
    listed = {info.name: info for info in graph.input}
    for name, array in feeds.items():
        dims = listed[name].type.tensor_type.shape.dim
        symbolic = tuple(axis for axis, dim in enumerate(dims) if not dim.HasField("dim_value"))
        tensors[name] = Tensor(name, array, "input", symbolic)
    for stored in graph.initializer:
        form = "listed" if stored.name in listed else "initializer"
        tensors[stored.name] = Tensor(stored.name, numpy_helper.to_array(stored), form)
    for node in computing_nodes(model) if model.functions else graph.node:
        if (value := constant_value(node)) is not None:
            tensors[node.output[0]] = Tensor(node.output[0], value, "constant")
    return tensors


def view_of(node: onnx.NodeProto, opset: int, tensors: Mapping[str, Tensor]) -> NodeView | None:
    """None for a node that no schema describes."""
    found = schema(op_name(node, opset), opset)
    if found is None or (node.input and not found.inputs):
        return None
    inputs = []
    for index, name in enumerate(node.input):
        tensor = tensors.get(name)
        if tensor and _steers(found.input_slot(index), index, tensor):
            tensor = Tensor(name, tensor.array, tensor.form, tensor.symbolic, parameter=True)
        inputs.append(tensor)
    attributes = {attribute.name: attribute_value(attribute) for attribute in node.attribute}
    partial = any(name and name not in tensors for name in node.input)
    return NodeView(found, opset, attributes, tuple(inputs), tuple(node.output), partial=partial)


def _steers(slot: Slot, index: int, tensor: Tensor) -> bool:
    """A guess at whether a recipe would give this operand as a parameter, rather than as data."""
    # Old schemas do not say what is differentiable, so floats that set a size go by their name.
    if slot.name in ("scales", "roi"):
        return True
    return index > 0 and tensor.rank <= 1 and not slot.differentiable and len(slot.dtypes) <= 3


def case_of(model: onnx.ModelProto, feeds: Mapping[str, np.ndarray]) -> Case:
    """The views of its nodes lack the operands that other nodes compute."""
    tensors, opset = known_tensors(model, feeds), opset_of(model)
    computing = computing_nodes(model)
    nodes = [node for node in computing if node.op_type != "Constant"]
    views = (view_of(node, opset, tensors) for node in nodes or computing)
    return Case(model, dict(feeds), tuple(filter(None, views)))
