"""Hands a node's operands to its lowering. Written source holds a copy, so it needs no onnx."""

from __future__ import annotations

import inspect
from collections.abc import Mapping, Sequence
from typing import Any

import paddle

from convfuzz.converter.registry import Lowering, Node, TypeVariables
from convfuzz.converter.runtime.static_values import Sizes, StaticValue, materialized
from convfuzz.converter.tensor import dtypes
from convfuzz.converter.tensor.constants import constant, known
from convfuzz.converter.tensor.dims import int_of, ints_of, only
from convfuzz.converter.tensor.mode import tracing


def call_lowering(
    lowering: Lowering,
    types: TypeVariables,
    node: Node,
    inputs: Sequence[Any],
    attributes: Mapping[str, Any],
) -> list[Any]:
    parameters = lowering.parameters
    bound: dict[str, Any] = {}
    arguments: list[Any] = []
    for index, value in enumerate(inputs):
        variable = types.input_type(index)
        if variable and (dtype := dtype_of(value)) is not None:
            bound.setdefault(variable, dtype)
        if value is None:
            arguments.append(None)
        elif mark := lowering.mark_at(index):
            arguments.append(_integers(value, mark))
        elif lowering.widen and variable not in types.only_bool:
            arguments.append(_widened(materialized(value)))
        else:
            arguments.append(materialized(value))
    keywords = {name: value for name, value in attributes.items() if name in parameters}
    if "node" in parameters:
        keywords["node"] = node
    variadic = any(p.kind == inspect.Parameter.VAR_POSITIONAL for p in parameters.values())
    while not variadic and arguments and arguments[-1] is None:
        arguments.pop()
    results = lowering.function(*arguments, **keywords)
    results = list(results) if isinstance(results, tuple) else [results]
    if lowering.widen:
        for index, result in enumerate(results):
            dtype = bound.get(types.output_type(index))
            if dtype is not None and hasattr(result, "dtype"):
                results[index] = dtypes.cast(result, dtype)
    return results


def dtype_of(value: Any) -> Any:
    """None for what is not a tensor."""
    if isinstance(value, StaticValue):
        return dtypes.from_numpy(value.array.dtype)
    if isinstance(value, Sizes):
        return paddle.int64
    return getattr(value, "dtype", None)


def _widened(value: Any) -> Any:
    if not hasattr(value, "dtype"):
        return value
    if tracing() and value.dtype in dtypes.WIDER and _small(value):
        # A cast would hide the value of a constant from `known`.
        values = known(value)
        if values is not None:
            return constant(values, dtypes.WIDER[value.dtype])
    return dtypes.widened(value)


def _small(value: Any) -> bool:
    return value.ndim <= 1 and all(0 <= size <= 32 for size in value.shape)


def _integers(value: Any, mark: str) -> Any:
    if isinstance(value, StaticValue):
        values = [int(item) for item in dtypes.to_list(value.array.ravel())]
    elif isinstance(value, Sizes):
        return list(value.values) if mark == "ints" else only(value.values)
    else:
        return ints_of(value) if mark == "ints" else int_of(value)
    return values if mark == "ints" else only(values)
