"""Walks and renames nodes, with the subgraphs that they hold."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping

import onnx


def subgraphs(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.GraphProto]:
    """At any depth."""
    for node in nodes:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield attribute.g
                yield from subgraphs(attribute.g.node)


def with_inner(nodes: Iterable[onnx.NodeProto]) -> list[onnx.NodeProto]:
    """The nodes, then those of their subgraphs."""
    nodes = list(nodes)
    return nodes + [node for graph in subgraphs(nodes) for node in graph.node]


def defined(graph: onnx.GraphProto) -> list[str]:
    """The names that a graph gives, without those of its subgraphs."""
    names = [item.name for item in graph.input] + [item.name for item in graph.initializer]
    return names + [name for node in graph.node for name in node.output if name]


def reads(node: onnx.NodeProto) -> list[str]:
    """A node's inputs, and what its subgraphs take from outer scopes."""
    names = list(filter(None, node.input))
    for attribute in node.attribute:
        if attribute.HasField("g"):
            graph, own = attribute.g, set(defined(attribute.g))
            inner = [name for item in graph.node for name in reads(item)]
            names += [n for n in (*inner, *(o.name for o in graph.output)) if n not in own]
    return names


def renamed(node: onnx.NodeProto, names: Mapping[str, str]) -> onnx.NodeProto:
    """A copy in which tensors have these new names."""
    copy = onnx.NodeProto()
    copy.CopyFrom(node)
    for item in with_inner([copy]):
        item.input[:] = [names.get(name, name) for name in item.input]
        item.output[:] = [names.get(name, name) for name in item.output]
    for graph in subgraphs([copy]):
        for group in (graph.input, graph.initializer, graph.value_info, graph.output):
            for value in group:
                value.name = names.get(value.name, value.name)
    return copy


def replace_nodes(graph: onnx.GraphProto, nodes: Iterable[onnx.NodeProto]) -> None:
    kept = onnx.GraphProto(node=nodes)  # They may be the graph's own.
    del graph.node[:]
    graph.node.extend(kept.node)
