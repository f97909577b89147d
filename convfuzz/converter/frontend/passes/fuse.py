"""Turns the nodes that exporters write for a layer norm or a Gelu at older opsets back into one.

Paddle's kernels for the two are four to seven times as fast as their parts.
"""

from __future__ import annotations

import math
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from convfuzz.converter.frontend.schemas import OWN_OPSET

_OPSET = 20


class _Unlike(Exception):
    pass


@dataclass(frozen=True)
class _Match:
    nodes: list[ir.Node]
    """In the order in which they run."""
    numbers: list[ir.Value | None]
    """The scalars that the fused node has built in."""
    op: str
    inputs: list[ir.Value | None]
    attributes: tuple[ir.Attr, ...] = ()


def fuse(graph: ir.Graph, weights: Collection[ir.Value]) -> None:
    """Nodes stay if others read between them, or if one of their scalars is among `weights`."""
    matchers = {"Sqrt": _layer_norm, "Erf": _gelu}
    for node in [node for node in graph if node.op_type in matchers]:
        try:
            match = matchers[node.op_type](node)
        except _Unlike:
            continue
        if _is_closed(match.nodes, graph) and not any(x in weights for x in match.numbers):
            last, attributes = match.nodes[-1], [*match.attributes, ir.AttrInt64("fused", 1)]
            fused = ir.Node("", match.op, match.inputs, attributes, name=last.name)
            fused.meta[OWN_OPSET] = _OPSET
            ir.convenience.replace_nodes_and_values(
                graph, last, match.nodes, [fused], last.outputs, fused.outputs
            )


def _is_closed(nodes: list[ir.Node], graph: ir.Graph) -> bool:
    inner = [node.outputs[0] for node in nodes[:-1]]
    return (
        all(node.graph is graph for node in nodes)
        and all(reader in nodes for value in inner for reader in value.consumers())
        and not any(value.is_graph_output() for value in inner)
    )


def _layer_norm(root: ir.Node) -> _Match:
    guarded = _source(root, "Add")
    variance = _source(guarded, "ReduceMean")
    squared = _source(variance, "Pow")
    centred = _source(squared, "Sub")
    mean = _source(centred, "ReduceMean", 1)
    divided = _reader(root, "Div")
    scaled = _reader(divided, "Mul")
    shifted = _reader(scaled, "Add")
    x, scale, bias = centred.inputs[0], _other(scaled, divided), _other(shifted, scaled)
    exponent, epsilon = squared.inputs[1], guarded.inputs[1]
    if not (
        mean.inputs[0] is x
        and divided.inputs[0] is centred.outputs[0]
        and _is_over_the_last_axis(mean)
        and _is_over_the_last_axis(variance)
        and _float32(exponent, rank=0) == 2
        and _float32(scale, rank=1).shape == _float32(bias, rank=1).shape
    ):
        raise _Unlike
    nodes = [mean, centred, squared, variance, guarded, root, divided, scaled, shifted]
    setting = ir.AttrFloat32("epsilon", float(_float32(epsilon, rank=0)))
    return _Match(nodes, [exponent, epsilon], "LayerNormalization", [x, scale, bias], (setting,))


def _gelu(erf: ir.Node) -> _Match:
    divided = _source(erf, "Div")
    raised = _reader(erf, "Add")
    gated = _reader(raised, "Mul")
    halved = _reader(gated, "Mul")
    x, numbers = divided.inputs[0], [divided.inputs[1], _other(raised, erf), _other(halved, gated)]
    found = [_float32(number, rank=0) for number in numbers]
    if _other(gated, raised) is not x or found != [np.float32(math.sqrt(2)), 1, 0.5]:
        raise _Unlike
    return _Match([divided, erf, raised, gated, halved], numbers, "Gelu", [x])


def _source(node: ir.Node, op: str, index: int = 0) -> ir.Node:
    value = node.inputs[index]
    source = value.producer() if value else None
    if source is None or source.op_type != op:
        raise _Unlike
    return source


def _reader(node: ir.Node, op: str) -> ir.Node:
    readers = node.outputs[0].consumers()
    if [reader.op_type for reader in readers] != [op]:
        raise _Unlike
    return readers[0]


def _other(node: ir.Node, source: ir.Node) -> ir.Value | None:
    return node.inputs[node.inputs[0] is source.outputs[0]]


def _float32(value: ir.Value | None, rank: int) -> np.ndarray:
    source = value.producer() if value else None
    widened = source is not None and source.attributes.get_int("to") == ir.DataType.FLOAT
    value = source.inputs[0] if source and widened and rank else value  # A float16 weight.
    stored = value.const_value if value else None
    if (
        stored is None
        or not (widened or stored.dtype == ir.DataType.FLOAT)
        or stored.shape.rank() != rank
    ):
        raise _Unlike
    return stored.numpy()


def _is_over_the_last_axis(mean: ir.Node) -> bool:
    operand = mean.inputs[1] if len(mean.inputs) > 1 else None
    stored = operand.const_value if operand else None
    axes = mean.attributes.get_ints("axes", []) if stored is None else stored.numpy().ravel()
    return list(axes) == [-1] and mean.attributes.get_int("keepdims", 1) == 1
