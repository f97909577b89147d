"""What a model computes, without the way in which it was written down.

Views and oracles work on this form, so that a function or a dead node hides no op from them.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np
import onnx
from onnx import helper, numpy_helper

from convfuzz_strategies.graphs.walking import (
    defined,
    reads,
    renamed,
    replace_nodes,
    subgraphs,
    with_inner,
)

LITERALS = {
    "value_float": "float32",
    "value_floats": "float32",
    "value_int": "int64",
    "value_ints": "int64",
}
"""The attributes by which a Constant holds numbers without a tensor."""


def plain_model(model: onnx.ModelProto) -> onnx.ModelProto:
    """Without functions and dead nodes, and with a dense tensor in each Constant.

    It is the model itself if that has nothing to take away.
    """
    graph = model.graph
    nodes = computing_nodes(model)
    if not model.functions and len(nodes) == len(graph.node) and not any(map(_spelled, nodes)):
        return model
    plain = onnx.ModelProto()
    plain.CopyFrom(model)
    replace_nodes(plain.graph, nodes)
    for node in filter(_spelled, plain.graph.node):
        if (array := constant_value(node)) is not None:
            node.attribute[0].CopyFrom(
                helper.make_attribute("value", numpy_helper.from_array(array))
            )
    imports = [*(o for f in model.functions for o in f.opset_import), *model.opset_import]
    used = {"", "ai.onnx", *(node.domain for node in with_inner(nodes))}
    del plain.functions[:], plain.opset_import[:]
    plain.opset_import.extend({o.domain: o for o in imports if o.domain in used}.values())
    return plain


def computing_nodes(model: onnx.ModelProto) -> list[onnx.NodeProto]:
    """The nodes that the outputs depend on, with each function's in the place of its call."""
    nodes = live_nodes(model.graph.node, model.graph.output)
    if not model.functions:
        return nodes
    return live_nodes(list(_Inliner(model).inlined(nodes)), model.graph.output)


def live_nodes(
    nodes: Sequence[onnx.NodeProto], outputs: Iterable[onnx.ValueInfoProto]
) -> list[onnx.NodeProto]:
    needed, live = {output.name for output in outputs}, []
    for node in reversed(nodes):
        if not needed.isdisjoint(node.output):
            live.append(node)
            needed.update(reads(node))
    return live[::-1]


def constant_value(node: onnx.NodeProto) -> np.ndarray | None:
    """None unless the node is a Constant of numbers."""
    if node.op_type != "Constant" or not node.attribute:
        return None
    attribute = node.attribute[0]
    if attribute.name == "value":
        return numpy_helper.to_array(attribute.t)
    if attribute.name in LITERALS:
        return np.array(helper.get_attribute_value(attribute), LITERALS[attribute.name])
    if attribute.name != "sparse_value":
        return None
    sparse = attribute.sparse_tensor
    values, places = numpy_helper.to_array(sparse.values), numpy_helper.to_array(sparse.indices)
    dense = np.zeros(sparse.dims, values.dtype)
    dense[tuple(places.T) if places.ndim == 2 else np.unravel_index(places, dense.shape)] = values
    return dense


def _spelled(node: onnx.NodeProto) -> bool:
    return node.op_type == "Constant" and any(a.name != "value" for a in node.attribute)


class _Inliner:
    """ONNX's own inliner loses the defaults of attributes, and renames every inner tensor."""

    def __init__(self, model: onnx.ModelProto) -> None:
        self._functions = {(f.domain, f.name, f.overload): f for f in model.functions}
        graphs = (model.graph, *subgraphs(model.graph.node))
        self._taken = {name for graph in graphs for name in defined(graph)}

    def inlined(self, nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
        for node in nodes:
            if function := self._functions.get((node.domain, node.op_type, node.overload)):
                yield from self.inlined(self._body(function, node))
                continue
            node = renamed(node, {})
            for attribute in node.attribute:
                if attribute.HasField("g"):
                    replace_nodes(attribute.g, list(self.inlined(attribute.g.node)))
            yield node

    def _body(self, function: onnx.FunctionProto, call: onnx.NodeProto) -> list[onnx.NodeProto]:
        names = dict.fromkeys(function.input, "") | dict(
            zip(function.input, call.input, strict=False)
        )
        names |= {
            own: name for own, name in zip(function.output, call.output, strict=False) if name
        }
        inner = [name for node in function.node for name in node.output if name]
        inner += [name for graph in subgraphs(function.node) for name in defined(graph)]
        for name in inner:
            if name not in names:
                names[name] = self._unused(name)
        body = [renamed(node, names) for node in function.node]
        given = {a.name: a for a in (*function.attribute_proto, *call.attribute)}
        for node in with_inner(body):
            node.ClearField("name")  # A second call would repeat it.
            _bind(node, given)
        return body

    def _unused(self, name: str) -> str:
        while name in self._taken:
            name += "'"
        self._taken.add(name)
        return name


def _bind(node: onnx.NodeProto, given: Mapping[str, onnx.AttributeProto]) -> None:
    """A reference to an attribute that has no value leaves the node without that attribute."""
    for attribute in [a for a in node.attribute if a.ref_attr_name]:
        if attribute.ref_attr_name in given:
            name = attribute.name
            attribute.CopyFrom(given[attribute.ref_attr_name])
            attribute.name = name
        else:
            node.attribute.remove(attribute)
