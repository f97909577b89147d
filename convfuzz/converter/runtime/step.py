"""One node bound to its lowering: arguments in, results out."""

from __future__ import annotations

import inspect
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir
from onnx import TensorProto, helper, numpy_helper

from convfuzz.converter import registry
from convfuzz.converter.errors import ModelError, UnsupportedError
from convfuzz.converter.frontend.schemas import OWN_OPSET, signature
from convfuzz.converter.frontend.validation import allowed_dtypes, described
from convfuzz.converter.runtime.static_values import Sizes, StaticValue, materialized
from convfuzz.converter.tensor import dtypes
from convfuzz.converter.tensor.constants import constant_array, known
from convfuzz.converter.tensor.dims import int_of, ints_of, only
from convfuzz.converter.tensor.mode import tracing
from convfuzz_schemas import op_name

_POSITIONAL = inspect.Parameter.POSITIONAL_OR_KEYWORD
_VARIADIC = inspect.Parameter.VAR_POSITIONAL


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
        parameters, marks = self.lowering.parameters, self.lowering.marks
        names = [name for name, p in parameters.items() if p.kind == _POSITIONAL]
        variadic = any(p.kind == _VARIADIC for p in parameters.values())
        bound = self._bound_dtypes(inputs)
        arguments: list[Any] = []
        for index, value in enumerate(inputs):
            mark = marks.get(names[index]) if index < len(names) else None
            variable = self.signature.input_type(index)
            if value is None:
                arguments.append(None)
            elif mark:
                arguments.append(_integers(value, mark))
            else:
                arguments.append(self._operand(materialized(value), variable))
        keywords = {k: v for k, v in (self.attributes | dict(subgraphs)).items() if k in parameters}
        if "node" in parameters:
            keywords["node"] = self.info
        while not variadic and arguments and arguments[-1] is None:
            arguments.pop()
        results = self.lowering.function(*arguments, **keywords)
        results = list(results) if isinstance(results, tuple) else [results]
        if self.lowering.widen:
            for index, result in enumerate(results):
                dtype = bound.get(self.signature.output_type(index))
                if dtype is not None and hasattr(result, "dtype"):
                    results[index] = dtypes.cast(result, dtype)
        return results

    def _bound_dtypes(self, inputs: Sequence[Any]) -> dict[str, Any]:
        """The dtype of each type variable. The operands must keep to the schema."""
        bound: dict[str, Any] = {}
        for index, value in enumerate(inputs):
            if (dtype := _dtype(value)) is None:
                continue
            variable = self.signature.input_type(index)
            if variable and bound.setdefault(variable, dtype) != dtype:
                first, second = (dtypes.to_numpy(d).name for d in (bound[variable], dtype))
                raise ModelError(f"operands must have one dtype, but are {first} and {second}")
            name, allowed = self._allowed[min(index, len(self._allowed) - 1)]
            if dtype not in allowed:
                names = ", ".join(sorted(dtypes.to_numpy(d).name for d in allowed))
                raise ModelError(f"{name} is {dtypes.to_numpy(dtype)}, but may be only {names}")
        return bound

    def _operand(self, value: Any, variable: str) -> Any:
        if not hasattr(value, "dtype"):
            return value
        if not self.lowering.widen or variable in self.signature.only_bool:
            return value
        if tracing() and value.dtype in dtypes.WIDER and _small(value):
            # A cast would hide the value of a constant from `known`.
            values, wide = known(value), dtypes.to_numpy(dtypes.WIDER[value.dtype])
            if values is not None:
                return constant_array(np.array(values, wide).reshape(value.shape))
        return dtypes.widened(value)


def _dtype(value: Any) -> Any:
    """None for what is not a tensor."""
    if isinstance(value, StaticValue):
        return dtypes.from_numpy(value.array.dtype)
    if isinstance(value, Sizes):
        return dtypes.from_onnx(TensorProto.INT64)
    return getattr(value, "dtype", None)


def _small(value: Any) -> bool:
    return value.ndim <= 1 and all(0 <= size <= 32 for size in value.shape)


def _integers(value: Any, mark: str) -> Any:
    if isinstance(value, StaticValue):
        values = [int(item) for item in value.array.ravel().tolist()]
    elif isinstance(value, Sizes):
        return list(value.values) if mark == "ints" else only(value.values)
    else:
        return ints_of(value) if mark == "ints" else int_of(value)
    return values if mark == "ints" else only(values)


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
