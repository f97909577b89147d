"""What the converter reads from an op's ONNX schema."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import onnx
import onnx_ir as ir
from onnx.defs import OpSchema

from convfuzz.converter.registry import TypeVariables
from convfuzz_schemas import FOLLOWS, onnx_schema, op_name

OWN_OPSET = "convfuzz.opset"
"""Marks a node whose opset is not the model's: one that a pass has made, or one of a function."""

OWN_DOMAIN = "convfuzz"
"""Its ops have the schemas of those that they are named after, on dtypes that carry others."""

DTYPE_ATTRIBUTES = ("to", "dtype", "output_dtype", "output_datatype", "output_type")


@dataclass(frozen=True)
class Signature(TypeVariables):
    schema: OpSchema
    version: int
    defaults: dict[str, onnx.AttributeProto]


def _type_variables(parameters: Sequence[OpSchema.FormalParameter]) -> tuple[str, ...]:
    variadic = OpSchema.FormalParameterOption.Variadic
    return tuple(
        "" if p.option == variadic and not p.is_homogeneous else p.type_str for p in parameters
    )


@functools.cache
def signature(op: str, opset: int) -> Signature | None:
    """The signature of `op` in this opset, or None if it has no such op."""
    if (schema := onnx_schema(op.removeprefix(f"{OWN_DOMAIN}."), opset)) is None:
        return None
    return Signature(
        _type_variables(schema.inputs),
        tuple(FOLLOWS.get(name, name) for name in _type_variables(schema.outputs)),
        frozenset(p.type_str for p in schema.inputs if set(p.types) == {"tensor(bool)"}),
        schema,
        schema.since_version,
        {name: a.default_value for name, a in schema.attributes.items() if a.default_value.type},
    )


def node_signature(node: ir.Node, opset: int) -> Signature | None:
    opset = node.meta.get(OWN_OPSET, opset)
    return signature(op_name(node, opset), opset)
