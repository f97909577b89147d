"""A model under another opset, for an oracle that is wrong at its own or cannot load it."""

from __future__ import annotations

import functools

import onnx
from onnx import TensorProto, helper, version_converter
from onnx.defs import OpSchema

from convfuzz.converter.frontend.graphs import copy_of, default_import, graphs, nodes_of
from convfuzz_schemas import MICROSOFT

# Their meaning changed, though an old node still fits the new schema.
_REDEFINED = frozenset(
    "BatchNormalization Dropout GroupNormalization Resize RoiAlign Scan Split".split()
)
_OPTIONAL = OpSchema.FormalParameterOption.Optional
_INTEGERS = (OpSchema.AttrType.INT, OpSchema.AttrType.INTS)


def _schema(op: str, opset: int) -> OpSchema | None:
    return onnx.defs.get_schema(op, opset) if onnx.defs.has(op, opset) else None


def _defaults(schema: OpSchema) -> dict[str, bytes]:
    return {name: a.default_value.SerializeToString() for name, a in schema.attributes.items()}


@functools.cache
def _meaning(op: str, opset: int) -> object:
    """Equal for two versions of an op that differ only in the types that they allow."""
    if (schema := _schema(op, opset)) is None:
        return None
    slots = [(slot.name, slot.option) for slot in (*schema.inputs, *schema.outputs)]
    return schema.doc, schema.deprecated, slots, _defaults(schema)


def relabelled(model: onnx.ModelProto, opset: int) -> onnx.ModelProto | None:
    """The model under another opset; None if one of its ops means something else there."""
    current = default_import(model).version
    ops = {node.op_type for node in nodes_of(model) if node.domain != MICROSOFT}
    if model.functions or any(_meaning(op, current) != _meaning(op, opset) for op in ops):
        return None
    model = copy_of(model)
    default_import(model).version = opset
    return model


def upgraded(model: onnx.ModelProto, opset: int) -> onnx.ModelProto:
    """The model under a newer opset.

    ONNX's version converter takes 6 ms to set itself up for each model, which is several times the
    rest of a case. So it is left the ops that changed in more than the place of their axes.
    """
    current = default_import(model).version
    moves = {node.op_type: _moved(node.op_type, current, opset) for node in nodes_of(model)}
    if model.functions or None in moves.values():
        return version_converter.convert_version(model, opset)
    model = copy_of(model)
    default_import(model).version = opset
    for graph in list(graphs(model.graph)):
        for node in graph.node:
            _move_attributes(graph, node, moves[node.op_type] or {})
    model.ir_version = max(model.ir_version, 4)  # From here on an initializer need not be an input.
    return model


@functools.cache
def _moved(op: str, current: int, opset: int) -> dict[str, int] | None:
    """The integer attributes that became inputs, with their places; None if more has changed."""
    if _meaning(op, current) == _meaning(op, opset):
        return {}
    old, new = _schema(op, current), _schema(op, opset)
    if old is None or new is None or new.deprecated or op in _REDEFINED:
        return None
    before, after = _defaults(old), _defaults(new)
    places = {slot.name.lower(): index for index, slot in enumerate(new.inputs)}
    moved = {name: places.get(name, 0) for name in before.keys() - after.keys()}
    added = range(len(old.inputs), len(new.inputs))
    fits = (
        all(place in added and old.attributes[n].type in _INTEGERS for n, place in moved.items())
        and all(i in moved.values() or new.inputs[i].option == _OPTIONAL for i in added)
        and not any(before[name] for name in moved)
        and all(before[name] == after[name] for name in before.keys() & after.keys())
        and not any(new.attributes[name].required for name in after.keys() - before.keys())
    )
    return moved if fits else None


def _move_attributes(graph: onnx.GraphProto, node: onnx.NodeProto, places: dict[str, int]) -> None:
    for attribute in [attribute for attribute in node.attribute if attribute.name in places]:
        values = [attribute.i] if attribute.type == attribute.INT else attribute.ints
        name, place = f"{node.output[0]} {attribute.name} as input", places[attribute.name]
        graph.initializer.append(helper.make_tensor(name, TensorProto.INT64, [len(values)], values))
        node.input.extend([""] * (place + 1 - len(node.input)))
        node.input[place] = name
        node.attribute.remove(attribute)
