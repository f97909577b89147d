"""onnxruntime's own ops, in forms that ONNX's tools can check and that it computes exactly."""

from __future__ import annotations

import functools
from collections.abc import Iterator

import onnx
from onnx import TensorProto, helper, shape_inference
from onnx.defs import OpSchema
from onnx.shape_inference import InferenceContext

from convfuzz.converter.frontend.graphs import copy_of, default_import, graphs
from convfuzz.oracles.rewrites.structure import inlined
from convfuzz_schemas import (
    FOLLOWS,
    MICROSOFT,
    contrib_ops,
    domain_and_type,
    is_contrib,
    op_name,
    schema_in_domain,
)

_STAND_IN = "convfuzz.onnxruntime"
_ZERO_POINTS = {
    **dict.fromkeys(["QLinearAdd", "QLinearMul"], (2, 5, 7)),
    **dict.fromkeys(["QLinearAveragePool", "QLinearLeakyRelu", "QLinearSigmoid"], (2, 4)),
}
"""The positions of those that the schema calls optional, but onnxruntime needs."""


def _nodes(model: onnx.ModelProto) -> Iterator[onnx.NodeProto]:
    for graph in graphs(model.graph):
        yield from graph.node
    for function in model.functions:
        yield from function.node


def contrib_nodes(model: onnx.ModelProto) -> list[onnx.NodeProto]:
    opset = default_import(model).version
    return [node for node in _nodes(model) if is_contrib(op_name(node, opset))]


def with_stand_ins(model: onnx.ModelProto) -> onnx.ModelProto:
    """The model with these ops in a domain where onnx knows their schemas and dtypes.

    Without that, inference stops at them, and the checker refuses those of ONNX's domain.
    """
    if not contrib_nodes(model):
        return model
    _register()
    model = copy_of(model)
    for node in contrib_nodes(model):
        node.domain = _STAND_IN
    for owner in (model, *model.functions):
        owner.opset_import.add(domain=_STAND_IN, version=1)
    return model


def inferred(model: onnx.ModelProto, strict: bool = False) -> onnx.ModelProto:
    """ONNX's shape inference, which gives the results of these ops a dtype but no shape."""
    known = with_stand_ins(model)
    result = shape_inference.infer_shapes(known, check_type=strict, strict_mode=strict)
    if known is not model:
        _restore(result)
    return result


def _restore(model: onnx.ModelProto) -> None:
    domains = {op_type: domain for domain, op_type in map(domain_and_type, contrib_ops())}
    for node in _nodes(model):
        if node.domain == _STAND_IN:
            node.domain = domains[node.op_type]
    for owner in (model, *model.functions):
        del owner.opset_import[-1]


@functools.cache
def _register() -> None:
    for op in contrib_ops():
        schema = schema_in_domain(op, _STAND_IN)
        schema.set_type_and_shape_inference_function(functools.partial(_infer_dtypes, schema))
        onnx.defs.register_schema(schema)


def _infer_dtypes(schema: OpSchema, context: InferenceContext) -> None:
    bound = {
        slot.type_str: given.tensor_type.elem_type
        for index, slot in enumerate(schema.inputs[: context.get_num_inputs()])
        if (given := context.get_input_type(index)) is not None
    }
    if (stash := context.get_attribute("stash_type")) is not None:
        bound["U"] = stash.i
    otherwise = TensorProto.UINT8 if schema.name == "QuantizeLinear" else TensorProto.FLOAT
    for index, slot in enumerate(schema.outputs[: context.get_num_outputs()]):
        kind = bound.get(slot.type_str) or bound.get(FOLLOWS.get(slot.type_str, ""), otherwise)
        context.set_output_type(index, helper.make_tensor_type_proto(kind, None))


def for_the_runtime(model: onnx.ModelProto) -> onnx.ModelProto:
    """An equal model, without what onnxruntime fails on or computes less exactly than it can."""
    nodes = contrib_nodes(model)
    reasons = _allows_rounding, _omitted_zero_points, _rounds_for_stored_weights, _gives_qk
    if not any(reason(node) for node in nodes for reason in reasons):
        return model
    model = inferred(inlined(model))  # onnxruntime cannot infer the dtype of qk.
    kinds = element_types(model)
    for depth, graph in enumerate(list(graphs(model.graph))):
        for index, node in reversed(list(enumerate(graph.node))):
            for level in _allows_rounding(node):
                level.i = 0
            for place in _omitted_zero_points(node):
                node.input.extend([""] * (place + 1 - len(node.input)))
                name = node.input[place] = f"convfuzz zero {depth} {index} {place}"
                graph.initializer.append(helper.make_tensor(name, kinds[node.input[0]], [], [0]))
            for place in _rounds_for_stored_weights(node):
                name = f"convfuzz weights {depth} {index} {place}"
                graph.node.insert(index, helper.make_node("Identity", [node.input[place]], [name]))
                node.input[place] = name
    return model


def element_types(typed: onnx.ModelProto) -> dict[str, int]:
    """Of each tensor of a model that has been through inference."""
    kinds: dict[str, int] = {}
    for graph in graphs(typed.graph):
        infos = (*graph.input, *graph.value_info, *graph.output)
        kinds |= {info.name: info.type.tensor_type.elem_type for info in infos}
        kinds |= {tensor.name: tensor.data_type for tensor in graph.initializer}
    return kinds


def _allows_rounding(node: onnx.NodeProto) -> list[onnx.AttributeProto]:
    """With these, MatMulNBits and QMoE may round their input to 8 bits, but need not."""
    levels = (a for a in node.attribute if a.name == "accuracy_level" and node.domain == MICROSOFT)
    return [level for level in levels if level.i or level.ref_attr_name]


def _rounds_for_stored_weights(node: onnx.NodeProto) -> list[int]:
    """QMoE rounds its input to 8 bits if it can pack blocks of 8-bit weights ahead of time."""
    bits = (a.i for a in node.attribute if a.name == "expert_weight_bits")
    return [2, 5] if node.op_type == "QMoE" and 8 in bits else []


def _omitted_zero_points(node: onnx.NodeProto) -> list[int]:
    places = _ZERO_POINTS.get(node.op_type, ())
    return [place for place in places if place >= len(node.input) or not node.input[place]]


def _gives_qk(node: onnx.NodeProto) -> bool:
    return node.op_type == "MultiHeadAttention" and len(node.output) > 3
