"""Keeps float16 values in float32 between nodes, as onnxruntime does on the CPU.

Paddle computes them in float32 anyway, and real models count on sums that a float16 cannot hold.
A value is still rounded by a Cast to float16, and where it leaves the graph.
"""

from __future__ import annotations

import onnx_ir as ir
from onnx_ir import DataType

from convfuzz.converter import registry
from convfuzz.converter.frontend.schemas import (
    DTYPE_ATTRIBUTES,
    OWN_OPSET,
    Signature,
    node_signature,
)
from convfuzz_schemas import op_name

_OPSET = 21


def widen_halves(graph: ir.Graph, opset: int) -> None:
    for scope in (graph, *graph.subgraphs()):
        _Rewriter(opset).rewrite(scope)


class _Rewriter:
    def __init__(self, opset: int) -> None:
        self._opset = opset
        self._halves: set[ir.Value | None] = set()
        self._wide: dict[ir.Value | None, ir.Value] = {}
        self._roundings: list[ir.Node] = []

    def rewrite(self, graph: ir.Graph) -> None:
        for node in list(graph):
            self._halves.update(v for v in node.inputs if v and not v.producer() and _is_half(v))
            if node.op_type in ("Cast", "Constant", "ConstantOfShape"):
                self._source(node)
            elif not self._halves.isdisjoint(node.inputs):
                self._computing(node)
        for node in self._roundings:
            if not node.outputs[0].uses() and not node.outputs[0].is_graph_output():
                graph.remove(node, safe=True)

    def _source(self, node: ir.Node) -> None:
        to, value = node.attributes.get_int("to"), node.attributes.get_tensor("value")
        if DataType.FLOAT16 in (to, value and value.dtype):
            self._halves.add(node.outputs[0])
        elif to == DataType.FLOAT and node.inputs[0] in self._wide:
            node.replace_input_with(0, self._wide[node.inputs[0]])

    def _computing(self, node: ir.Node) -> None:
        found = node_signature(node, self._opset)
        assert found is not None
        given = [(found.input_type(i), v) for i, v in enumerate(node.inputs) if v is not None]
        bound = {variable for variable, value in given if value in self._halves}
        if "" in bound or any(v not in self._halves for variable, v in given if variable in bound):
            return
        results = [
            v for i, v in enumerate(node.outputs) if v.name and found.output_type(i) in bound
        ]
        if not self._computes_in_float32(node, found, bound):
            self._halves.update(results if node.op_type in _PASSING else ())
            return
        for index, value in enumerate(node.inputs):
            if value in self._halves:
                if value not in self._wide:
                    node.prepend(cast := _cast(value, DataType.FLOAT, node))
                    self._wide[value] = cast.outputs[0]
                node.replace_input_with(index, self._wide[value])
        for value in results:
            self._round(value, node)

    def _computes_in_float32(self, node: ir.Node, found: Signature, bound: set[str]) -> bool:
        op, schema = op_name(node, node.meta.get(OWN_OPSET, self._opset)), found.schema
        lowering = registry.find(op, found.version)
        slots = [slot for slot in (*schema.inputs, *schema.outputs) if slot.type_str in bound]
        return bool(
            lowering
            and (lowering.widen or op.startswith("Reduce") or op in ("Shape", "Size"))
            and lowering.folds
            and all({"tensor(float)", "tensor(float16)"} <= set(slot.types) for slot in slots)
            and not any("(tensor" in kind for slot in schema.outputs for kind in slot.types)
            and schema.attributes.keys().isdisjoint(DTYPE_ATTRIBUTES)
        )

    def _round(self, value: ir.Value, node: ir.Node) -> None:
        node.append(rounding := _cast(None, DataType.FLOAT16, node))
        half = rounding.outputs[0]
        half.name, half.shape, value.type = f"{value.name}_float16", value.shape, None
        if value.is_graph_output():
            half.name, value.name = value.name, f"{value.name}_float32"
        value.replace_all_uses_with(half, replace_graph_outputs=True)
        rounding.replace_input_with(0, value)
        self._halves.add(half)
        self._wide[half] = value
        self._roundings.append(rounding)


_PASSING = ("Attention", "DequantizeLinear", "Identity", "Resize")
"""The commonest other ops whose results have the dtype of an operand."""


def _is_half(value: ir.Value) -> bool:
    return value.type == ir.TensorType(DataType.FLOAT16)


def _cast(value: ir.Value | None, to: DataType, beside: ir.Node) -> ir.Node:
    node = ir.Node("", "Cast", [value], [ir.AttrInt64("to", to)], name=beside.name)
    node.meta[OWN_OPSET] = _OPSET
    node.outputs[0].type = ir.TensorType(to)
    if value is not None:
        node.outputs[0].name = f"{value.name}_float32"
    return node
