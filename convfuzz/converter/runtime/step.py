"""One node bound to its lowering: arguments in, results out."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import onnx_ir as ir
from onnx import TensorProto, helper, numpy_helper

from convfuzz.converter import registry
from convfuzz.converter.errors import ModelError, UnsupportedError
from convfuzz.converter.frontend.schemas import OWN_OPSET, signature
from convfuzz.converter.frontend.validation import allowed_dtypes, described
from convfuzz.converter.runtime.calling import call_lowering, dtype_of
from convfuzz.converter.tensor import dtypes
from convfuzz_schemas import op_name


class Step:
    """A node whose op has a lowering, which `support.require_support` has made sure of."""

    def __init__(self, node: ir.Node, opset: int) -> None:
        opset = node.meta.get(OWN_OPSET, opset)
        op = op_name(node, opset)
        found = signature(op, opset)
        lowering = registry.find(op, found.version) if found else None
        if found is None or lowering is None:
            raise UnsupportedError(f"there is no lowering of {op} at opset {opset}")
        self.node, self.opset, self.signature, self.lowering = node, opset, found, lowering
        self.attributes = {
            name: _plain(helper.get_attribute_value(default))
            for name, default in found.defaults.items()
        } | {name: _attribute_value(attribute) for name, attribute in node.attributes.items()}
        self.info = registry.Node(
            op, found.version, tuple(bool(output.name) for output in node.outputs)
        )
        self._allowed = allowed_dtypes(op, opset)

    def __str__(self) -> str:
        return described(self.node, self.info.version)

    def call(self, inputs: Sequence[Any], subgraphs: Mapping[str, Any] | None = None) -> list[Any]:
        """The node's results."""
        try:
            return self._call(inputs, subgraphs or {})
        except UnsupportedError as error:
            raise UnsupportedError(f"{self}: {error}") from error
        except MemoryError:
            raise
        except Exception as error:
            raise ModelError(f"{self}: {error}") from error

    def _call(self, inputs: Sequence[Any], subgraphs: Mapping[str, Any]) -> list[Any]:
        self.check_dtypes(inputs)
        attributes = self.attributes | dict(subgraphs)
        return call_lowering(self.lowering, self.signature, self.info, inputs, attributes)

    def check_dtypes(self, inputs: Sequence[Any]) -> None:
        """The operands must keep to the schema."""
        bound: dict[str, Any] = {}
        for index, value in enumerate(inputs):
            if (dtype := dtype_of(value)) is None:
                continue
            variable = self.signature.input_type(index)
            if variable and bound.setdefault(variable, dtype) != dtype:
                first, second = (dtypes.to_numpy(d).name for d in (bound[variable], dtype))
                raise ModelError(f"operands must have one dtype, but are {first} and {second}")
            name, allowed = self._allowed[min(index, len(self._allowed) - 1)]
            if dtype not in allowed:
                names = ", ".join(sorted(dtypes.to_numpy(d).name for d in allowed))
                raise ModelError(f"{name} is {dtypes.to_numpy(dtype)}, but may be only {names}")


def _attribute_value(attribute: ir.Attr) -> Any:
    if attribute.type == ir.AttributeType.TENSOR:
        return attribute.as_tensor().numpy()
    return _plain(attribute.value)


def _plain(value: Any) -> Any:
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    if isinstance(value, TensorProto):
        return numpy_helper.to_array(value)
    return [_plain(item) for item in value] if isinstance(value, list | tuple) else value
