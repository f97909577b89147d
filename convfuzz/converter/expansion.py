"""The graph that an op's ONNX function body expands into."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import onnx
import onnx_ir as ir
from onnx import helper
from onnx_ir.passes.common import InlinePass

from convfuzz.converter.errors import ModelError
from convfuzz.converter.step import Step

TensorKind = tuple[int, tuple[int, ...]]
"""An ONNX element type and a shape, with -1 for a dynamic size."""

_DOMAIN = "convfuzz.expansion"


def expanded(step: Step, inputs: Sequence[TensorKind | None]) -> tuple[ir.Graph, int]:
    """The body for these inputs, and its opset. It has the node's given inputs and outputs."""
    node = ir.serde.serialize_node(step.node)
    node.input[:] = [f"input_{i}" if kind else "" for i, kind in enumerate(inputs)]
    node.output[:] = [f"output_{i}" if wanted else "" for i, wanted in enumerate(step.info.wanted)]
    given = {attribute.name for attribute in node.attribute}
    node.attribute.extend(a for name, a in step.signature.defaults.items() if name not in given)
    types = [
        helper.make_tensor_type_proto(kind[0], [None if size < 0 else size for size in kind[1]])
        if kind
        else onnx.TypeProto()
        for kind in inputs
    ]
    function = _function(step, node, types)
    node.domain = function.domain = _DOMAIN
    node.input.extend([""] * (len(function.input) - len(node.input)))
    graph = helper.make_graph(
        [node],
        node.op_type,
        [helper.make_value_info(n, t) for n, t in zip(node.input, types, strict=False) if n],
        [helper.make_empty_tensor_value_info(name) for name in node.output if name],
    )
    # The inliner wants the call to list every output of the function.
    node = graph.node[0]
    names = [*node.output, *[""] * (len(function.output) - len(node.output))]
    node.output[:] = [name or f"unused_{i}" for i, name in enumerate(names)][: len(function.output)]
    opset = next((o.version for o in function.opset_import if not o.domain), step.info.version)
    opsets = [helper.make_opsetid("", opset), helper.make_opsetid(_DOMAIN, 1)]
    model = ir.from_proto(helper.make_model(graph, opset_imports=opsets, functions=[function]))
    InlinePass()(model)
    return model.graph, opset


def _function(step: Step, node: onnx.NodeProto, types: list[onnx.TypeProto]) -> onnx.FunctionProto:
    schema: Any = step.signature.schema  # The stubs lack its methods for function bodies.
    if versions := schema.context_dependent_function_opset_versions:
        body = schema.get_context_dependent_function_with_opset_version(
            max(versions), node.SerializeToString(), [t.SerializeToString() for t in types]
        )
    else:
        body = schema.get_function_with_opset_version(max(schema.function_opset_versions))
    function = onnx.FunctionProto.FromString(body)
    if not function.node:
        raise ModelError("ONNX has no function body for these inputs and attributes")
    return function
