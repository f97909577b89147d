"""Spells out what a Loop's lowering cannot see: its counters' ranks, and its unread results."""

from __future__ import annotations

import onnx_ir as ir

from convfuzz.converter.frontend.schemas import OWN_OPSET

_AXES_AS_AN_ATTRIBUTE = 11


def prepare_loops(graph: ir.Graph) -> None:
    for loop in [node for node in graph.all_nodes() if (node.domain, node.op_type) == ("", "Loop")]:
        body = loop.attributes["body"].as_graph()
        # The spec has scalars. onnxruntime follows the declaration, and exporters rely on that.
        for counter in body.inputs[:2]:
            if counter.shape is not None and counter.shape.rank():
                _unsqueeze(counter, body)
        for result in loop.outputs:
            if not result.uses() and not result.is_graph_output():
                result.name = ""


def _unsqueeze(counter: ir.Value, body: ir.Graph) -> None:
    vector = ir.Value(name=f"{counter.name}/1", type=counter.type, shape=ir.Shape([1]))
    counter.replace_all_uses_with(vector, replace_graph_outputs=True)
    counter.shape = ir.Shape([])
    node = ir.Node("", "Unsqueeze", [counter], [ir.AttrInt64s("axes", [0])], outputs=[vector])
    node.meta[OWN_OPSET] = _AXES_AS_AN_ATTRIBUTE
    if len(body):
        body.insert_before(body[0], node)
    else:
        body.append(node)
