"""Three forms that exporters write, and that onnxruntime reads against the spec.

A model's author has tested it on onnxruntime, so that reading is the expected one. A target may
follow the spec as well. Each reading is written out in a form on which the two agree.

- A Loop without `cond`: onnxruntime obeys the body's condition, and the spec ignores it.
- A Loop's counter: onnxruntime gives it the rank that the body declares, and the spec none.
- SplitToSequence with a `split` of 1: onnxruntime obeys `keepdims=0`, and the spec ignores it.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping

import numpy as np
import onnx
from onnx import helper, numpy_helper

from convfuzz.converter.frontend.graphs import copy_of, graphs
from convfuzz_strategies.graphs.walking import replace_nodes
from convfuzz_strategies.usage.plain import constant_value

Feeds = Mapping[str, np.ndarray]


def as_run(model: onnx.ModelProto, feeds: Feeds) -> onnx.ModelProto:
    """As onnxruntime reads it. It is the model itself if it has none of the forms."""
    return _written_out(model, feeds, by_spec=False)


def as_specified(model: onnx.ModelProto, feeds: Feeds) -> onnx.ModelProto:
    """As the spec reads it. It is the model itself if it has none of the forms."""
    return _written_out(model, feeds, by_spec=True)


def _written_out(model: onnx.ModelProto, feeds: Feeds, by_spec: bool) -> onnx.ModelProto:
    nodes = (node for graph in graphs(model.graph) for node in graph.node)
    if not any(_breaks(n) or _counts_by_vector(n) or _unbinds(n, model, feeds) for n in nodes):
        return model
    copy, names = copy_of(model), (f"convfuzz reading {n}" for n in itertools.count())
    for graph in reversed(list(graphs(copy.graph))):  # A node is copied with its subgraphs.
        first = []
        for node in graph.node:
            if _unbinds(node, model, feeds):
                if by_spec:
                    del node.attribute[_keepdims(node)]
                else:
                    del node.input[1]
            if _breaks(node):
                body = _body(node)
                true = np.ones([1] * _rank(body.input[1]), bool)
                first.append(_constant(true, next(names)))
                node.input[1] = first[-1].output[0]
                if by_spec:
                    body.node.append(_constant(true, next(names)))
                    body.output[0].name = body.node[-1].output[0]
            if _counts_by_vector(node):
                _count_by_scalar(_body(node), names, by_spec)
        if first:
            replace_nodes(graph, [*first, *graph.node])
    return copy


def _body(loop: onnx.NodeProto) -> onnx.GraphProto:
    return next(attribute.g for attribute in loop.attribute if attribute.name == "body")


def _rank(info: onnx.ValueInfoProto) -> int:
    return len(info.type.tensor_type.shape.dim)


def _breaks(node: onnx.NodeProto) -> bool:
    if node.op_type != "Loop" or len(node.input) < 2 or node.input[1]:
        return False
    body = _body(node)
    passed = {body.input[1].name}
    passed |= {n.output[0] for n in body.node if n.op_type == "Identity" and n.input[0] in passed}
    return body.output[0].name not in passed


def _counts_by_vector(node: onnx.NodeProto) -> bool:
    return node.op_type == "Loop" and len(node.input) > 1 and _rank(_body(node).input[0]) == 1


def _count_by_scalar(body: onnx.GraphProto, names: Iterator[str], by_spec: bool) -> None:
    counter = body.input[0]
    counter.type.tensor_type.shape.ClearField("dim")
    if by_spec:  # The shapes that the body declares were those of the other reading.
        del body.value_info[:]
        for output in (y for y in body.output if y.type.HasField("tensor_type")):
            output.type.tensor_type.ClearField("shape")
        return
    vector, counter.name = counter.name, next(names)
    shape = _constant(np.array([1], np.int64), next(names))
    reshape = helper.make_node("Reshape", [counter.name, shape.output[0]], [vector])
    replace_nodes(body, [shape, reshape, *body.node])


def _keepdims(node: onnx.NodeProto) -> int:
    """The place of a keepdims of 0 among the attributes, or else -1."""
    return next((i for i, a in enumerate(node.attribute) if a.name == "keepdims" and not a.i), -1)


def _unbinds(node: onnx.NodeProto, model: onnx.ModelProto, feeds: Feeds) -> bool:
    if node.op_type != "SplitToSequence" or len(node.input) < 2 or _keepdims(node) < 0:
        return False
    name, split = node.input[1], feeds.get(node.input[1])
    for graph in graphs(model.graph) if split is None else ():
        for tensor in (t for t in graph.initializer if t.name == name):
            split = numpy_helper.to_array(tensor)
        for maker in (n for n in graph.node if name in n.output):
            split = constant_value(maker)
    return split is not None and split.shape == () and int(split) == 1


def _constant(array: np.ndarray, name: str) -> onnx.NodeProto:
    return helper.make_node("Constant", [], [name], value=numpy_helper.from_array(array))
