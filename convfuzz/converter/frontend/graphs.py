"""Walking and copying a `ModelProto`. Needs no Paddle."""

from __future__ import annotations

from collections.abc import Collection, Iterator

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


def defaults_of(model: onnx.ModelProto) -> list[str]:
    """The inputs that have an initializer, and so need not be fed."""
    graph = model.graph
    stored = {t.name for t in graph.initializer} | {t.values.name for t in graph.sparse_initializer}
    return [info.name for info in graph.input if info.name in stored]


def with_inputs_for(model: onnx.ModelProto, names: Collection[str]) -> onnx.ModelProto:
    """A copy in which these inputs have no default."""
    copy = copy_of(model)
    dense, sparse = copy.graph.initializer, copy.graph.sparse_initializer
    for index in reversed([i for i, tensor in enumerate(dense) if tensor.name in names]):
        del dense[index]
    for index in reversed([i for i, tensor in enumerate(sparse) if tensor.values.name in names]):
        del sparse[index]
    return copy
