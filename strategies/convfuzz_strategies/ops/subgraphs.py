"""Builds the bodies of branches and loops, and the nodes that turn a sequence into tensors."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from convfuzz_strategies.drawing.node import NodeDraw
from convfuzz_strategies.drawing.schemas import (
    FLOATS,
    has_axes_input,
    numpy_type,
    onnx_type,
    schema,
)
from convfuzz_strategies.graphs.walking import defined

Shape = Sequence[int | None] | None


def tensor_type(dtype: str, shape: Shape = None) -> onnx.TypeProto:
    return helper.make_tensor_type_proto(onnx_type(dtype), shape)


def sequence_type(dtype: str) -> onnx.TypeProto:
    return helper.make_sequence_type_proto(tensor_type(dtype))


def takes(node: NodeDraw, op: str, dtype: str) -> bool:
    """Whether another op is in the node's opset, with this dtype for its first input."""
    found = schema(op, node.opset)
    return found is not None and dtype in found.inputs[0].dtypes


def steering(node: NodeDraw, label: str, value: int, dtype: str = "int64") -> str:
    """A scalar of exactly this value, which the model may learn only when it runs."""
    return node.tensor(label, dtype, shape=[], fix=lambda array: np.full_like(array, value)).name


def moderate(array: np.ndarray) -> np.ndarray:
    """Integers that a dozen additions cannot overflow."""
    return array if array.dtype.name in (*FLOATS, "bool") else np.fmod(array, 5)


def unpacked(node: NodeDraw, sequence: str, length: int) -> list[str]:
    """The length of a sequence, then each of its tensors."""
    positions = [node.constant(position) for position in range(length)]
    tensors = [node.add("SequenceAt", [sequence, position]) for position in positions]
    return [node.add("SequenceLength", [sequence]), *tensors]


class Body:
    """A subgraph in the making. It may give its tensors the names that a `sibling` gave."""

    def __init__(self, node: NodeDraw, sibling: Body | None = None) -> None:
        self._node = node
        self.graph = onnx.GraphProto(name=node.name("body"))
        self._names: list[str] = []
        self._reused = sibling._names if sibling and node.shared_flag("reuses names", 3) else []
        # Siblings store different values, so that taking one's for the other's shows.
        self._values = [0, 3, 1] if sibling else [1, 0, 2]

    def _name(self) -> str:
        reused = self._reused[len(self._names) :]
        self._names.append(reused[0] if reused else self._node.name("b"))
        return self._names[-1]

    def input(self, kind: onnx.TypeProto) -> str:
        return self.graph.input.add(name=self._name(), type=kind).name

    def output(self, name: str, kind: onnx.TypeProto) -> None:
        """A value of an outer scope, or one that is an output already, goes through Identity.

        The subgraph's own input or initializer may do so too, but need not.
        """
        made = {output for node in self.graph.node for output in node.output}
        if name in set(defined(self.graph)) - made and self._node.shared_flag("no Identity", 3):
            made.add(name)
        if name not in made - {output.name for output in self.graph.output}:
            name = self.add("Identity", [name])
        self.graph.output.add(name=name, type=kind)

    def add(self, op: str, inputs: Sequence[str], **attributes: Any) -> str:
        self.graph.node.append(helper.make_node(op, inputs, [self._name()], **attributes))
        return self.graph.node[-1].output[0]

    def along(self, op: str, name: str, axes: list[int]) -> str:
        if has_axes_input(op, self._node.opset):
            return self.add(op, [name, self.constant(axes, "int64")])
        return self.add(op, [name], axes=axes)

    def constant(self, values: Any, dtype: str) -> str:
        array = np.asarray(values, numpy_type(dtype))
        self.graph.initializer.append(numpy_helper.from_array(array, self._name()))
        return self.graph.initializer[-1].name

    def loop_inputs(self) -> tuple[str, str]:
        """The trip's number and the condition, with which the inputs of a Loop's body begin."""
        return self.input(tensor_type("int64", [])), self.input(tensor_type("bool", []))

    def combined(self, a: str, b: str, dtype: str) -> str:
        """A value that depends on both operands and their order, where the dtype has such an op."""
        if dtype == "bool":
            return self.add("Xor", [a, b])
        if not takes(self._node, "Sub", dtype):
            return self.add("Identity", [b])
        return self.add("Add" if dtype.startswith("u") else "Sub", [b, a])

    def changed(
        self, label: str, name: str, dtype: str, shape: Sequence[int], nested: bool = False
    ) -> str:
        """A new value of this dtype and shape, computed from the named one."""
        node = self._node
        ways = {"same": 2, "outer": 5, "local": 3, "stored": 1}
        ways |= {} if nested else {"if": 1, "loop": 1}
        way = node.pick(label, list(ways), list(ways.values()))
        if way == "same":
            return name
        if way == "outer":
            other = node.tensor(f"{label}.outer", dtype, shape=shape, fix=moderate)
            return self.combined(name, other.name, dtype)
        if way in ("local", "stored"):
            stored = self.constant(np.resize(self._values, shape), dtype)
            return stored if way == "stored" else self.combined(name, stored, dtype)
        kind = tensor_type(dtype, shape)
        if way == "if":
            then = Body(node)
            then.output(then.changed(f"{label}.then", name, dtype, shape, nested=True), kind)
            otherwise = Body(node, then)
            otherwise.output(name, kind)
            condition = steering(node, f"{label}.if", node.flag(f"{label}.taken"), "bool")
            return self.add("If", [condition], then_branch=then.graph, else_branch=otherwise.graph)
        inner = Body(node)
        inner.output(inner.loop_inputs()[1], tensor_type("bool", []))
        inner.output(
            inner.changed(f"{label}.body", inner.input(kind), dtype, shape, nested=True), kind
        )
        trips = steering(node, f"{label}.loop", node.integer(f"{label}.trips", 0, 2, plain=1))
        return self.add("Loop", [trips, self.constant(True, "bool"), name], body=inner.graph)
