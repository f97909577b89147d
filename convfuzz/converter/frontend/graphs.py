"""Walking and copying a `ModelProto`. Needs no Paddle."""

from __future__ import annotations

from collections.abc import Iterator

import onnx
from onnx import helper


def copy_of(model: onnx.ModelProto) -> onnx.ModelProto:
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    return copy


def graphs(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    """The graph and all its subgraphs."""
    yield graph
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from graphs(attribute.g)


def nodes_of(model: onnx.ModelProto) -> Iterator[onnx.NodeProto]:
    return (node for graph in graphs(model.graph) for node in graph.node)


def default_import(model: onnx.ModelProto) -> onnx.OperatorSetIdProto:
    """The model's own entry for the default domain. One without any is taken for opset 7."""
    imports = (o for o in model.opset_import if o.domain in ("", "ai.onnx"))
    return next(imports, None) or helper.make_opsetid("", 7)
