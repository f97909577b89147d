"""The part of a converted layer that never changes, and that its copies share."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from typing import Any

import onnx
import onnx_ir as ir
from paddle import Tensor

from convfuzz.converter.frontend.graphs import defaults_of, with_inputs_for
from convfuzz.converter.frontend.passes.choose_weights import FROM_NODE, Trainable
from convfuzz.converter.frontend.preparation import Prepared, prepared, without_collections
from convfuzz.converter.tensor import dtypes
from convfuzz.converter.tensor.mode import eagerly

WeightId = tuple[str, int]
"""A weight's name, and how many before it have that name, as sibling subgraphs allow."""


@dataclass(frozen=True)
class Variant:
    """The model, prepared to take some of the inputs that have defaults."""

    prepared: Prepared
    weights: dict[ir.Value, WeightId]
    constants: dict[ir.Value, Tensor]


class Conversion:
    def __init__(self, model: onnx.ModelProto, trainable: Trainable) -> None:
        self._model, self._trainable = model, trainable
        self.defaults = defaults_of(model)
        self.main = _variant(model, trainable)
        self._variants = {frozenset[str](): self.main}

    def taking(self, fed: frozenset[str]) -> Variant:
        """A default may have been folded into the graph, so feeding it takes another graph."""
        if fed not in self._variants:
            promoted = {name for v, (name, _) in self.main.weights.items() if FROM_NODE in v.meta}
            with eagerly(), without_collections():
                self._variants[fed] = _variant(with_inputs_for(self._model, fed), promoted)
        return self._variants[fed]

    def __deepcopy__(self, memo: dict[int, Any]) -> Conversion:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        # A prepared graph is a chain of links, which takes pickle past the recursion limit.
        return Conversion, (self._model, self._trainable)


def _variant(model: onnx.ModelProto, trainable: Trainable) -> Variant:
    ready = prepared(model, trainable=trainable)
    weights, constants, seen = {}, {}, Counter[str]()
    # The model's own initializers come first, and so keep their names in a state_dict.
    for value in sorted(ready.plan.captured, key=lambda value: FROM_NODE in value.meta):
        if value in ready.weights:
            name = value.name or "weight"
            weights[value] = name, seen[name]
            seen[name] += 1
        else:
            constants[value] = tensor_of(value)
    return Variant(ready, weights, constants)


def tensor_of(value: ir.Value) -> Tensor:
    assert value.const_value is not None
    return dtypes.tensor_of(value.const_value.numpy())
