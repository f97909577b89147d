"""Runs a graph's nodes in order: at once on eager tensors, or into the program being exported."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import onnx_ir as ir
import paddle

from convfuzz.converter.errors import ModelError
from convfuzz.converter.frontend.passes.fold_constants import MAX_ELEMENTS, folded
from convfuzz.converter.runtime.rank_search import watched
from convfuzz.converter.runtime.shape_arithmetic import followed
from convfuzz.converter.runtime.static_values import StaticValue, materialized
from convfuzz.converter.runtime.step import Step
from convfuzz.converter.runtime.tracing import lowering
from convfuzz.converter.runtime.train_mode import step_of
from convfuzz.converter.tensor import dtypes
from convfuzz.converter.tensor.constants import stored
from convfuzz.converter.tensor.mode import tracing
from convfuzz.converter.tensor.subgraph import Declared, Subgraph

Values = dict[ir.Value, Any]

_LONGEST_BIAS = 1 << 14


class ExecutionPlan:
    """A sorted graph, ready to run."""

    def __init__(self, graph: ir.Graph, opset: int) -> None:
        self.graph, self.opset = graph, opset
        self._nodes = [_PlannedNode(step_of(node, opset)) for node in graph]
        last_reader = {value: node for node in self._nodes for value in node.reads}
        made = {*graph.inputs, *(output for node in graph for output in node.outputs)}
        self.captured = [v for v in dict.fromkeys([*last_reader, *graph.outputs]) if v not in made]
        """The initializers and outer-scope values that the graph reads."""
        outputs = set(graph.outputs)
        for value, node in last_reader.items():
            if value not in outputs:
                node.releases.append(value)

    def run(self, inputs: Sequence[Any], outer: Mapping[ir.Value, Any]) -> list[Any]:
        """The graph's outputs. `outer` has every value in `captured`."""
        if len(inputs) != len(self.graph.inputs):
            raise ModelError(f"expected {len(self.graph.inputs)} inputs, but got {len(inputs)}")
        values: Values = {value: outer[value] for value in self.captured}
        values.update(zip(self.graph.inputs, inputs, strict=True))
        for node in self._nodes:
            values.update(zip(node.step.node.outputs, node.run(values), strict=False))
            for value in node.releases:
                del values[value]
        return [materialized(values[output]) for output in self.graph.outputs]

    def within(self, outer: Values) -> Subgraph:
        """The graph as a lowering receives it, where it is an attribute."""
        return replace(self._outline, function=lambda *xs: self.run([*map(_foldable, xs)], outer))

    @functools.cached_property
    def _outline(self) -> Subgraph:
        return as_subgraph(self.graph, list)


def as_subgraph(graph: ir.Graph, function: Callable[..., list[Any]]) -> Subgraph:
    def sizes(shape: ir.Shape) -> list[int | None]:
        return [size if isinstance(size, int) else None for size in shape]

    outputs = [
        Declared(
            v.name or "", v.dtype and int(v.dtype), None if v.shape is None else sizes(v.shape)
        )
        for v in graph.outputs
    ]
    has_loop = any(node.op_type == "Loop" for node in ir.traversal.RecursiveGraphIterator(graph))
    return Subgraph(function, len(graph.inputs), outputs, has_loop)


def _foldable(value: Any) -> Any:
    """Counters and conditions stay known inside a loop that an export writes out."""
    array = stored(value)
    return StaticValue(array) if array is not None and array.dtype.kind in "bi" else value


class _PlannedNode:
    def __init__(self, step: Step) -> None:
        self.step = step
        self._plans = {
            name: ExecutionPlan(attribute.as_graph(), step.opset)
            for name, attribute in step.node.attributes.items()
            if attribute.type == ir.AttributeType.GRAPH
        }
        self.reads = [value for value in step.node.inputs if value is not None]
        self.reads += [value for plan in self._plans.values() for value in plan.captured]
        self.releases: list[ir.Value] = []

    def run(self, values: Values) -> list[Any]:
        step = self.step
        inputs = [None if value is None else values[value] for value in step.node.inputs]
        subgraphs = {name: plan.within(values) for name, plan in self._plans.items()}
        if not tracing():
            return step.call(inputs, subgraphs)
        return watched(step.node, lambda: self._traced(inputs, subgraphs))

    def _traced(self, inputs: list[Any], subgraphs: dict[str, Subgraph]) -> list[Any]:
        step = self.step
        if (results := self._ahead_of_time(inputs)) is not None:
            return results
        with lowering(str(step)):
            return step.call(inputs, subgraphs)

    def _ahead_of_time(self, inputs: list[Any]) -> list[Any] | None:
        """The results, if they need no op in the exported program."""
        if (results := followed(self.step, inputs)) is not None:
            return results
        if self.step.info.op == "CastLike" and isinstance(inputs[1], paddle.pir.Value):
            inputs = [inputs[0], StaticValue(np.zeros(0, dtypes.to_numpy(inputs[1].dtype)))]
        # An empty optional is None too, but is not an omitted input.
        given = [
            value for value, source in zip(inputs, self.step.node.inputs, strict=True) if source
        ]
        if all(map(_is_settled, given)):
            arrays = folded(self.step, [value and value.array for value in inputs])
            return None if arrays is None else [StaticValue(array) for array in arrays]
        return None


def _is_settled(value: Any) -> bool:
    """Paddle folds large weights as it loads, which keeps a quantised or a float16 file small."""
    return isinstance(value, StaticValue) and value.array.size <= (
        _LONGEST_BIAS if value.weight else MAX_ELEMENTS
    )
