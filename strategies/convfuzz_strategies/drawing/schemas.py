"""What recipes read from `onnx.defs`: versions, operands, attributes and dtypes."""

from __future__ import annotations

import functools
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper
from onnx.defs import OpSchema

from convfuzz_schemas import onnx_schema

OLDEST_OPSET = 7
NEWEST_OPSET = onnx.defs.onnx_opset_version()
OPSETS = tuple(range(OLDEST_OPSET, NEWEST_OPSET + 1))

PADDLE_DTYPES = (
    *("float32", "float64", "int64", "int32", "float16"),
    *("bool", "int8", "uint8", "int16", "bfloat16"),
)
DTYPES = (*PADDLE_DTYPES, "uint16", "uint32", "uint64")
"""Every dtype that can be drawn, the plainest first."""

FLOATS = ("float32", "float64", "float16", "bfloat16")

_ONNX_NAMES = {name: name for name in DTYPES} | {"float32": "float", "float64": "double"}
_ONNX_TYPES = {name: TensorProto.DataType.Value(n.upper()) for name, n in _ONNX_NAMES.items()}
_NUMPY = {name: helper.tensor_dtype_to_np_dtype(number) for name, number in _ONNX_TYPES.items()}


def onnx_type(dtype: str) -> int:
    return _ONNX_TYPES[dtype]


def numpy_type(dtype: str) -> np.dtype:
    return _NUMPY[dtype]


@dataclass(frozen=True)
class Slot:
    """An input or output of a schema."""

    name: str
    variable: str
    dtypes: tuple[str, ...]
    """The element types that it allows, as a tensor or within a sequence or optional."""
    optional: bool
    variadic: bool
    differentiable: bool


@dataclass(frozen=True)
class Attribute:
    type: Any
    required: bool
    default: Any


@dataclass(frozen=True)
class Schema:
    op: str
    version: int
    inputs: tuple[Slot, ...]
    outputs: tuple[Slot, ...]
    attributes: dict[str, Attribute]
    broadcasts: bool = True
    """Whether its first two operands may be broadcast together."""

    def input_index(self, name: str) -> int | None:
        return next((i for i, slot in enumerate(self.inputs) if slot.name == name), None)

    def input_slot(self, index: int) -> Slot:
        return self.inputs[min(index, len(self.inputs) - 1)]


@functools.cache
def schema(op: str, opset: int) -> Schema | None:
    """The schema of `op` in this opset; None if the op is not there yet, or is deprecated."""
    found = onnx_schema(op, opset)
    if found is None or found.deprecated:
        return None
    attributes = {
        name: Attribute(a.type, a.required, attribute_value(a.default_value))
        for name, a in found.attributes.items()
    }
    inputs, outputs = (tuple(map(_slot, side)) for side in (found.inputs, found.outputs))
    broadcasts = "Broadcasting.md" in (found.doc or "") and op != "Gemm"
    return Schema(op, found.since_version, inputs, outputs, attributes, broadcasts)


def _slot(parameter: OpSchema.FormalParameter) -> Slot:
    elements = {name.rstrip(")").rpartition("(")[2] for name in parameter.types}
    options = OpSchema.FormalParameterOption
    return Slot(
        parameter.name,
        parameter.type_str,
        tuple(name for name in DTYPES if _ONNX_NAMES[name] in elements),
        parameter.option == options.Optional,
        parameter.option == options.Variadic,
        parameter.differentiation_category != OpSchema.DifferentiationCategory.NonDifferentiable,
    )


def attribute_value(attribute: onnx.AttributeProto) -> Any:
    """The value with strings decoded and a tensor as an array; None if there is no value."""
    if not attribute.type:
        return None
    value = helper.get_attribute_value(attribute)
    if attribute.type == onnx.AttributeProto.STRINGS:
        return [item.decode(errors="replace") for item in value]
    if isinstance(value, TensorProto):
        return onnx.numpy_helper.to_array(value)
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def versions(op: str, opsets: Iterable[int]) -> dict[int, list[int]]:
    """The schema versions of `op` among these opsets, each with the opsets that use it."""
    found: dict[int, list[int]] = {}
    for opset in opsets:
        if current := schema(op, opset):
            found.setdefault(current.version, []).append(opset)
    return found


def opset_of(model: onnx.ModelProto) -> int:
    imports = (o.version for o in model.opset_import if o.domain in ("", "ai.onnx"))
    return next(imports, OLDEST_OPSET)


@functools.cache
def ir_version(opset: int) -> int:
    """The oldest IR version for this opset in which an initializer need not be an input."""
    imports = [helper.make_opsetid("", max(opset, OLDEST_OPSET))]
    return max(4, helper.find_min_ir_version_for(imports))


def has_axes_input(op: str, opset: int) -> bool:
    """Older versions have an attribute in its place."""
    found = schema(op, opset)
    return found is not None and "axes" not in found.attributes
