"""Which tensors of a model have a gradient by the spec, and cases that have such tensors."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper
from onnx.defs import OpSchema

from convfuzz_schemas import is_contrib, op_name
from convfuzz_strategies.cases.seeded import Builder
from convfuzz_strategies.drawing.choices import Chooser, Rejected
from convfuzz_strategies.drawing.graph import Case
from convfuzz_strategies.drawing.schemas import FLOATS, NEWEST_OPSET, onnx_type, schema
from convfuzz_strategies.drawing.steering import DTYPE_LABEL, Steered
from convfuzz_strategies.registry import free_result

# Their results do not move when a float operand moves a little.
_FLAT = frozenset({"Ceil", "Floor", "Round", "Sign", "EyeLike", "NonMaxSuppression"})
# The schemas are silent on these, but mark their like in Resize and MaxRoiPool non-differentiable.
_STEERING = {"Range": ("start", "limit", "delta"), "Upsample": ("scales",), "RoiAlign": ("rois",)}
_FLOAT_TYPES = frozenset(map(onnx_type, FLOATS))
_DTYPE_WEIGHTS = {"float32": 6, "float64": 6, "float16": 1, "bfloat16": 1}
_WITHOUT_SLOPE = ("nan", "inf", "limits")


class _Differentiable(Steered):
    """The first type that may be a float is one, and the first operand is an input or a weight."""

    def weight(self, label: str, option: Any, usual: int) -> int:
        if label.endswith(".values"):
            return 0 if option in _WITHOUT_SLOPE else usual
        if label.endswith("in0.form"):
            return 0 if option == "constant" else usual
        if label.endswith(".empty"):
            return 3 * usual if option is None else usual
        if DTYPE_LABEL.search(label):
            drawn = (value for key, value in self.answers.items() if DTYPE_LABEL.search(key))
            return usual if any(d in FLOATS for d in drawn) else _DTYPE_WEIGHTS.get(option, 0)
        return usual


def differentiable(builder: Builder) -> Builder:
    def build(chooser: Chooser) -> Case:
        case = builder(_Differentiable(chooser))
        if any(map(free_result, case.nodes)) or not variables(case):
            raise Rejected("no operand has a gradient")
        return case

    return build


def float_leaves(model: onnx.ModelProto, feeds: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """The float inputs, then the float initializers."""
    weights = {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
    return {name: x for name, x in {**feeds, **weights}.items() if x.dtype.name in FLOATS}


def variables(case: Case) -> list[str]:
    """The float leaves that reach an output, and only through differentiable operands."""
    graph = case.model.graph
    weights = {tensor.name for tensor in graph.initializer}
    live = {output.name for output in graph.output} - fixed_outputs(case.model, case.opset)
    steering: set[str] = set()
    for node in reversed(list(_nodes(graph))):
        if not live.isdisjoint(node.output):
            live.update(o.name for a in node.attribute if a.HasField("g") for o in a.g.output)
        if _is_flat(node, case.opset):
            continue
        for index, name in enumerate(node.input[:1] if node.op_type == "CastLike" else node.input):
            # Stored running statistics are not trained.
            statistic = node.op_type == "BatchNormalization" and index > 2 and name in weights
            steers = statistic or _is_fixed(
                op_name(node, case.opset), case.opset, index, output=False
            )
            if steers or not steering.isdisjoint(node.output):
                steering.add(name)
            elif not live.isdisjoint(node.output):
                live.add(name)
        steering.discard("")
    return [name for name in float_leaves(case.model, case.feeds) if name in live - steering]


def fixed_outputs(model: onnx.ModelProto, opset: int) -> set[str]:
    """The results that the spec calls non-differentiable."""
    return {
        name
        for node in model.graph.node
        for index, name in enumerate(node.output)
        if _is_fixed(op_name(node, opset), opset, index, output=True)
    }


def _nodes(graph: onnx.GraphProto) -> Iterator[onnx.NodeProto]:
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from _nodes(attribute.g)
        yield node


def _is_flat(node: onnx.NodeProto, opset: int) -> bool:
    found = schema(op_name(node, opset), opset)
    if found is None or node.op_type in _FLAT or "Quantize" in node.op_type:
        return True
    if node.op_type == "Cast":
        return not any(a.name == "to" and a.i in _FLOAT_TYPES for a in node.attribute)
    return not any(dtype in FLOATS for slot in found.outputs for dtype in slot.dtypes)


@functools.cache
def _is_fixed(op: str, opset: int, index: int, output: bool) -> bool:
    """Old schemas do not say what is differentiable, so the newest speaks for them."""
    found = schema(op, opset)
    slots = () if found is None else found.outputs if output else found.inputs
    if not slots:
        return False
    if is_contrib(op):  # Its schema marks nothing.
        return index > 0 and output and slots[index].variable == "U"
    if op == "BatchNormalization" and output:
        return index > 0  # Statistics, whose names differ between versions.
    name, newest = slots[min(index, len(slots) - 1)].name, onnx.defs.get_schema(op, NEWEST_OPSET)
    never = OpSchema.DifferentiationCategory.NonDifferentiable
    parameters = newest.outputs if output else newest.inputs
    marked = any(p.name == name and p.differentiation_category == never for p in parameters)
    return marked or (not output and name in _STEERING.get(op, ()))
