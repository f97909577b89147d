"""What is sure about a graph's values before it runs: their dtypes, shapes and contents."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import onnx
import onnx_ir as ir
from onnx import helper, numpy_helper

from convfuzz.converter.errors import ModelError
from convfuzz.converter.frontend.passes.choose_weights import trains
from convfuzz.converter.runtime.static_values import StaticValue
from convfuzz.converter.runtime.step import Step
from convfuzz_schemas import is_contrib

_LONGEST_OPERAND = 64
"""Of those whose values may decide a shape."""


@dataclass(frozen=True)
class Type:
    """Both are None for what is not known to be a tensor."""

    dtype: ir.DataType | None = None
    shape: tuple[int | None, ...] | None = None

    @property
    def rank(self) -> int | None:
        return None if self.shape is None else len(self.shape)

    @property
    def is_fixed(self) -> bool:
        return self.dtype is not None and self.shape is not None and None not in self.shape

    @property
    def is_empty(self) -> bool:
        return 0 in (self.shape or ())

    def joined(self, other: Type) -> Type:
        """What holds for a value that has either type."""
        dtype = self.dtype if self.dtype == other.dtype else None
        if self.shape is None or other.shape is None or self.rank != other.rank:
            return Type(dtype)
        pairs = zip(self.shape, other.shape, strict=True)
        return Type(dtype, tuple(a if a == b else None for a, b in pairs))


_FLAG = Type(ir.DataType.BOOL, ())


def declared(value: ir.Value) -> Type:
    if not isinstance(value.type, ir.TensorType):
        return Type()
    sizes = (size if isinstance(size, int) and size >= 0 else None for size in value.shape or ())
    return Type(value.dtype or None, None if value.shape is None else tuple(sizes))


class Facts:
    """Only the inputs' declarations are trusted, as exporters leave stale ones on other values."""

    def __init__(self, graph: ir.Graph, opset: int, arrays: Mapping[ir.Value, np.ndarray]) -> None:
        self.arrays = dict(arrays)
        self.steps = {
            node: Step(node, opset) for node in ir.traversal.RecursiveGraphIterator(graph)
        }
        self._types = {v: Type(ir.DataType.from_numpy(a.dtype), a.shape) for v, a in arrays.items()}
        self._infer(graph, [*map(declared, graph.inputs)])

    def __getitem__(self, value: ir.Value | None) -> Type:
        return Type() if value is None else self._types.get(value, Type())

    def constant(self, value: ir.Value | None) -> np.ndarray | None:
        """The contents of a stored value that does not train."""
        return None if value is None or trains(value) else self.arrays.get(value)

    def _infer(self, graph: ir.Graph, inputs: list[Type]) -> list[Type]:
        self._types.update(zip(graph.inputs, inputs, strict=False))
        for node in graph:
            found = self._of_control(node) if subgraphs(node) else self._of_plain(self.steps[node])
            self._types.update(zip(node.outputs, found, strict=False))
            if self.steps[node].info.op == "Identity" and self[node.inputs[0]] == _FLAG:
                flag = self.constant(node.inputs[0])
                self.arrays |= {} if flag is None else {node.outputs[0]: flag}
        return [self[value] for value in graph.outputs]

    def _of_control(self, node: ir.Node) -> list[Type]:
        bodies, given = list(subgraphs(node).values()), [self[value] for value in node.inputs]
        step = self.steps[node]
        if step.info.op == "If":
            first, second = (self._infer(body, []) for body in bodies)
            return [a.joined(b) for a, b in zip(first, second, strict=False)]
        if step.info.op == "Loop":
            if len(bodies[0].inputs) > 1:
                self.arrays[bodies[0].inputs[1]] = np.array(True)  # Or there would be no trip.
            counters = [Type(ir.DataType.INT64, ()), _FLAG]
            return self._of_loop(bodies[0], counters, given[2:], [])
        if is_plain_scan(step):
            count = len(given) - step.attributes["num_scan_inputs"]
            rows = [Type(kind.dtype, kind.shape and kind.shape[1:]) for kind in given[count:]]
            return self._of_loop(bodies[0], [], given[:count], rows)
        for body in bodies:
            self._infer(body, [])
        return []

    def _of_loop(
        self, body: ir.Graph, counters: list[Type], state: list[Type], rows: list[Type]
    ) -> list[Type]:
        results = self._infer(body, [*counters, *state, *rows])[bool(counters) :]
        if [old.joined(new) for old, new in zip(state, results, strict=False)] != state:
            state = [Type(kind.dtype) for kind in state]
            results = self._infer(body, [*counters, *state, *rows])[bool(counters) :]
        return [*state, *(Type(kind.dtype) for kind in results[len(state) :])]

    def _of_plain(self, step: Step) -> list[Type]:
        node, signature = step.node, step.signature
        given = [self[value] for value in node.inputs]
        _check_dtypes(step, given)
        bound = {signature.input_type(i): kind.dtype for i, kind in enumerate(given) if kind.dtype}
        bound.pop("", None)
        found = [Type(bound.get(signature.output_type(i))) for i in range(len(node.outputs))]
        typed = all(self[value].dtype for value in node.inputs if value)
        if typed and not node.domain and not is_contrib(step.info.op):
            with contextlib.suppress(
                onnx.shape_inference.InferenceError, onnx.checker.ValidationError, ValueError
            ):
                found = self._by_onnx(step)
        if step.info.op == "Reshape" and found[0].shape is None:
            length = given[1].shape[0] if given[1].shape else None
            found = [Type(given[0].dtype, None if length is None else (None,) * min(length, 99))]
        return found

    def _by_onnx(self, step: Step) -> list[Type]:
        node = ir.serde.serialize_node(step.node)
        known = [a for a in node.attribute if a.name in step.signature.schema.attributes]
        node = onnx.NodeProto(op_type=node.op_type, attribute=known)
        inputs = {f"x{i}": value for i, value in enumerate(step.node.inputs) if value}
        node.input[:] = [f"x{i}" if value else "" for i, value in enumerate(step.node.inputs)]
        node.output[:] = [f"y{index}" for index in range(len(step.node.outputs))]
        types = {
            name: helper.make_tensor_type_proto(int(self[value].dtype or 0), self[value].shape)
            for name, value in inputs.items()
        }
        data = {
            name: numpy_helper.from_array(array)
            for name, value in inputs.items()
            if (array := self.constant(value)) is not None and array.size <= _LONGEST_OPERAND
        }
        opsets = [helper.make_opsetid("", step.opset)]
        inferred = onnx.shape_inference.infer_node_outputs(
            step.signature.schema, node, types, data, opset_imports=opsets
        )
        return [_of_proto(inferred.get(name, onnx.TypeProto()).tensor_type) for name in node.output]


def _check_dtypes(step: Step, given: list[Type]) -> None:
    """The layer does this as it runs. Written source does not."""
    samples = [kind.dtype and StaticValue(np.zeros(0, kind.dtype.numpy())) for kind in given]
    try:
        step.check_dtypes(samples)
    except ModelError as error:
        raise ModelError(f"{step}: {error}") from error


def _of_proto(tensor: onnx.TypeProto.Tensor) -> Type:
    if not tensor.elem_type:
        return Type()
    sizes = (d.dim_value if d.HasField("dim_value") else None for d in tensor.shape.dim)
    return Type(ir.DataType(tensor.elem_type), tuple(sizes) if tensor.HasField("shape") else None)


def subgraphs(node: ir.Node) -> dict[str, ir.Graph]:
    kind = ir.AttributeType.GRAPH
    return {name: a.as_graph() for name, a in node.attributes.items() if a.type == kind}


def is_plain_scan(step: Step) -> bool:
    """Whether it goes forward along the first axis of each input and output."""
    lists = [value for value in step.attributes.values() if isinstance(value, list)]
    return step.info.op == "Scan" and step.info.version > 8 and not any(map(any, lists))
