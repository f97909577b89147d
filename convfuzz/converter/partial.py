"""Values that an export knows in whole or in part while it is being built.

They are put into the program only when a lowering needs them as tensors. Until then, shape
arithmetic on them is done here, so that sizes which are fixed in the model stay fixed.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from onnx import TensorProto

from convfuzz.converter.constants import constant_array
from convfuzz.converter.dims import Dim, dims, fixed, product, scalar, vector


@dataclass(frozen=True, eq=False)
class Known:
    array: np.ndarray
    weight: bool = False
    """A weight stays a parameter, unless it is one number."""


@dataclass(frozen=True, eq=False)
class Sizes:
    """An int64 scalar or vector, of which some elements are known only at run time."""

    values: list[Dim]
    rank: int = 1


def materialized(value: Any) -> Any:
    if isinstance(value, Known):
        return constant_array(value.array)
    if isinstance(value, Sizes):
        return vector(value.values) if value.rank else scalar(value.values[0])
    return value


_LONGEST = 32


def _as_sizes(value: Any) -> Sizes | None:
    if isinstance(value, Known):
        array = value.array
        fits = array.dtype == np.int64 and array.ndim <= 1 and array.size <= _LONGEST
        return Sizes(array.ravel().tolist(), array.ndim) if fits else None
    return value if isinstance(value, Sizes) else None


def followed(op: str, inputs: Sequence[Any], attributes: Mapping[str, Any]) -> Known | Sizes | None:
    """The result of a node that only reads or rearranges sizes; None for any other node."""
    if op == "Identity" and isinstance(inputs[0], Known | Sizes):
        return inputs[0]
    if op in ("Shape", "Size"):
        shape = _shape_of(inputs[0])
        part = shape[attributes.get("start") : attributes.get("end")]
        result: Sizes | None = Sizes(part) if op == "Shape" else Sizes([product(shape)], 0)
    elif op in _RULES and any(isinstance(value, Sizes) for value in inputs):
        operands = [_as_sizes(value) for value in inputs]
        result = None if None in operands else _RULES[op](attributes, *operands)
    else:
        return None
    if result is None or (ints := fixed(result.values)) is None:
        return result
    return Known(np.array(ints if result.rank else ints[0], np.int64))


def _shape_of(value: Any) -> list[Dim]:
    if isinstance(value, Known):
        return list(value.array.shape)
    if isinstance(value, Sizes):
        return [len(value.values)] if value.rank else []
    return dims(value)


def _gather(attributes: Mapping[str, Any], data: Sizes, indices: Sizes) -> Sizes | None:
    places, count = fixed(indices.values), len(data.values)
    if data.rank == 0 or places is None or not all(-count <= p < count for p in places):
        return None
    return Sizes([data.values[place] for place in places], indices.rank)


def _slice(attributes: Mapping[str, Any], data: Sizes, *operands: Sizes) -> Sizes | None:
    names = "starts", "ends", "axes", "steps"
    given = {name: operand.values for name, operand in zip(names, operands, strict=False)}
    bounds = {"axes": [0], "steps": [1], **attributes, **given}
    ints = fixed(value for name in names for value in bounds[name])
    if data.rank == 0 or ints is None or len(ints) != 4 or ints[2] not in (0, -1) or ints[3] < 1:
        return None
    return Sizes(data.values[ints[0] : ints[1] : ints[3]])


def _concat(attributes: Mapping[str, Any], *parts: Sizes) -> Sizes | None:
    values = [value for part in parts for value in part.values]
    return Sizes(values) if all(part.rank for part in parts) else None


def _axes(attributes: Mapping[str, Any], axes: Sizes | None) -> list[int] | None:
    return fixed(axes.values if axes else attributes.get("axes", [0]))


def _unsqueeze(attributes: Mapping[str, Any], x: Sizes, axes: Sizes | None = None) -> Sizes | None:
    return Sizes(x.values) if x.rank == 0 and _axes(attributes, axes) in ([0], [-1]) else None


def _squeeze(attributes: Mapping[str, Any], x: Sizes, axes: Sizes | None = None) -> Sizes | None:
    fits = x.rank == 1 == len(x.values) and _axes(attributes, axes) in ([0], [-1])
    return Sizes(x.values, 0) if fits else None


def _reshape(attributes: Mapping[str, Any], x: Sizes, shape: Sizes) -> Sizes | None:
    return Sizes(x.values) if fixed(shape.values) in ([-1], [len(x.values)]) else None


def _cast(attributes: Mapping[str, Any], x: Sizes) -> Sizes | None:
    return x if attributes["to"] == TensorProto.INT64 else None


def _arithmetic(op: Callable[[Dim, Dim], Dim]) -> Callable[..., Sizes | None]:
    def rule(attributes: Mapping[str, Any], a: Sizes, b: Sizes) -> Sizes | None:
        left = a.values * len(b.values) if len(a.values) == 1 else a.values
        right = b.values * len(left) if len(b.values) == 1 else b.values
        if len(left) != len(right):
            return None
        return Sizes(list(map(op, left, right)), max(a.rank, b.rank))

    return rule


_RULES: dict[str, Callable[..., Sizes | None]] = {
    "Gather": _gather,
    "Slice": _slice,
    "Concat": _concat,
    "Unsqueeze": _unsqueeze,
    "Squeeze": _squeeze,
    "Reshape": _reshape,
    "Cast": _cast,
    "Add": _arithmetic(operator.add),
    "Sub": _arithmetic(operator.sub),
    "Mul": _arithmetic(operator.mul),
}
