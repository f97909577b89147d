"""A model without the forms of subgraphs and functions that an oracle gets wrong."""

from __future__ import annotations

import itertools

import onnx
import onnx_ir as ir
from onnx import helper
from onnx_ir.passes.common import InlinePass

from convfuzz.converter.frontend.graphs import copy_of, graphs


def inlined(model: onnx.ModelProto) -> onnx.ModelProto:
    """The reference ignores a function's overload, and loses attributes in nested calls."""
    if not model.functions:
        return model
    return ir.to_proto(InlinePass()(ir.from_proto(model)).model)


def with_made_outputs(model: onnx.ModelProto) -> onnx.ModelProto:
    """Each output of a subgraph comes from a node of its own.

    If a Loop's body returns its trip number as it is, onnxruntime gives the last one every time.
    """
    if not any(map(_passed_through, list(graphs(model.graph))[1:])):
        return model
    model, numbers = copy_of(model), itertools.count()
    for graph in list(graphs(model.graph))[1:]:
        for output in _passed_through(graph):
            name = f"convfuzz output {next(numbers)}"
            graph.node.append(helper.make_node("Identity", [output.name], [name]))
            output.name = name
    return model


def _passed_through(graph: onnx.GraphProto) -> list[onnx.ValueInfoProto]:
    made = {name for node in graph.node for name in node.output}
    # At older opsets, Identity takes neither a sequence nor an optional.
    tensors = (y for y in graph.output if y.type.WhichOneof("value") in ("tensor_type", None))
    return [output for output in tensors if output.name not in made]
