"""Follows a model's arithmetic on its own shapes while it is exported, one size at a time."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from onnx import TensorProto

from convfuzz.converter.frontend.passes.fold_constants import folded
from convfuzz.converter.runtime.static_values import Sizes, StaticValue, sizes_or_known
from convfuzz.converter.runtime.step import Step
from convfuzz.converter.sizes.arithmetic import Dim, bounds_of, fixed, product
from convfuzz.converter.tensor.dims import dims

_LONGEST = 32

# Ops that only move elements, with the inputs that these come from.
_MOVES = {
    **dict.fromkeys(
        "Expand Flatten Gather Reshape Slice Split Squeeze Transpose Unsqueeze".split(), slice(1)
    ),
    "Concat": slice(None),
    "Where": slice(1, None),
}
_ARITHMETIC: dict[str, Callable[[Any, Any], Dim]] = {
    "Add": operator.add,
    "Sub": operator.sub,
    "Mul": operator.mul,
    "Div": operator.floordiv,
    "Equal": operator.eq,
}


def followed(step: Step, inputs: Sequence[Any]) -> list[StaticValue | Sizes] | None:
    """The results of a node that only reads, moves or combines sizes; None for any other node."""
    op, attributes = step.info.op, step.attributes
    if op == "Shape":
        part = _shape_of(inputs[0])[attributes.get("start") : attributes.get("end")]
        return [sizes_or_known(part, (len(part),))]
    if op == "Size":
        return [sizes_or_known([product(_shape_of(inputs[0]))], ())]
    if op == "Identity" and isinstance(inputs[0], StaticValue | Sizes):
        return [inputs[0]]
    if not any(isinstance(value, Sizes) for value in inputs):
        return None
    if op == "Cast" and attributes["to"] == TensorProto.INT64:
        return [inputs[0]]
    if op in _MOVES:
        return _moved(step, inputs, range(len(inputs))[_MOVES[op]])
    return _combined(op, *map(_as_sizes, inputs)) if op in _ARITHMETIC else None


def _shape_of(value: Any) -> list[Dim]:
    if isinstance(value, StaticValue):
        return list(value.array.shape)
    return list(value.shape) if isinstance(value, Sizes) else dims(value)


def _as_sizes(value: Any) -> Sizes | None:
    if isinstance(value, StaticValue):
        array = value.array
        fits = array.dtype == np.int64 and array.size <= _LONGEST
        return Sizes(array.ravel().tolist(), array.shape) if fits else None
    return value if isinstance(value, Sizes) else None


def _moved(step: Step, inputs: Sequence[Any], data: range) -> list[StaticValue | Sizes] | None:
    """The op's own lowering, run on numbered elements, shows where each goes."""
    elements: list[Dim] = []
    arrays: list[np.ndarray | None] = []
    for index, value in enumerate(inputs):
        if index in data and (sizes := _as_sizes(value)):
            arrays.append(_numbered(sizes, len(elements)))
            elements += sizes.values
        elif index not in data and isinstance(value, StaticValue | None):
            arrays.append(value.array if value else None)
        else:
            return None
    results = folded(step, arrays)
    if results is None or any(places.size > _LONGEST for places in results):
        return None
    return [sizes_or_known([elements[i] for i in places.flat], places.shape) for places in results]


def _numbered(sizes: Sizes, first: int = 0) -> np.ndarray:
    return np.array(range(first, first + math.prod(sizes.shape)), np.int64).reshape(sizes.shape)


def _combined(op: str, a: Sizes | None, b: Sizes | None) -> list[StaticValue | Sizes] | None:
    if a is None or b is None:
        return None
    try:
        places = np.broadcast(_numbered(a), _numbered(b))
    except ValueError:
        return None  # The lowering words the error.
    pairs = [(a.values[i], b.values[j]) for i, j in places]
    # Div truncates, which is the floor only for these signs.
    if op == "Div" and any(bounds_of(x)[0] < 0 or bounds_of(y)[0] < 1 for x, y in pairs):
        return None
    values = [_ARITHMETIC[op](x, y) for x, y in pairs]
    if op == "Equal":
        flags = fixed(values)
        return None if flags is None else [StaticValue(np.array(flags, bool).reshape(places.shape))]
    fits = all(-(2**63) <= value < 2**63 for value in values if isinstance(value, int))
    return [sizes_or_known(values, places.shape)] if fits else None
