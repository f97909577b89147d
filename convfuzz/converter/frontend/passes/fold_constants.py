"""Constant folding: nodes whose inputs are all constants run once, through their own lowerings."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence

import numpy as np
import onnx
import onnx_ir as ir
from onnx import helper, numpy_helper

from convfuzz.converter.errors import ModelError, UnsupportedError
from convfuzz.converter.runtime.step import Step
from convfuzz.converter.tensor import dtypes
from convfuzz.converter.tensor.mode import eagerly

MAX_ELEMENTS = 1 << 20
"""A larger result is cheaper to compute when the model runs than to store."""

_SHAPE_OPERAND_SIZE = 64


def fold_constants(graph: ir.Graph, opset: int, weights: Collection[ir.Value]) -> None:
    """Replace every node that can be folded, in subgraphs too, by initializers.

    Nothing computed from one of `weights` is folded, so that they can still be trained.
    """
    for node in list(ir.traversal.RecursiveGraphIterator(graph)):
        if any(v is not None and (v.const_value is None or v in weights) for v in node.inputs):
            continue
        inputs = [v.const_value.numpy() if v and v.const_value else None for v in node.inputs]
        results = folded(Step(node, opset), inputs)
        owner = node.graph
        if results is None or owner is None:
            continue
        for output, result in zip(node.outputs, results, strict=True):
            if output.name:
                tensor = ir.tensor(result, name=output.name)
                value = ir.Value(
                    name=output.name,
                    type=ir.TensorType(tensor.dtype),
                    shape=ir.Shape(result.shape),
                    const_value=tensor,
                )
                output.replace_all_uses_with(value, replace_graph_outputs=True)
                owner.register_initializer(value)
        owner.remove(node, safe=True)


def folded(step: Step, inputs: Sequence[np.ndarray | None]) -> list[np.ndarray] | None:
    """The node's results on these inputs; None if it is invalid, random or its result is huge."""
    if step.info.op == "Constant" and "value" in step.attributes:
        return [step.attributes["value"]]
    subgraphs = any(a.type == ir.AttributeType.GRAPH for a in step.node.attributes.values())
    if subgraphs or not step.lowering.folds:
        return None
    if not _results_are_small(step, inputs):
        return None
    try:
        with eagerly():
            results = step.call([None if a is None else dtypes.tensor_of(a) for a in inputs])
    except (ModelError, UnsupportedError):
        return None  # The node stays, and reports its error if it is ever reached.
    results = results[: len(step.node.outputs)]
    if len(results) < len(step.node.outputs) or any(result is None for result in results):
        return None
    return [dtypes.array_of(result) for result in results]


def _results_are_small(step: Step, inputs: Sequence[np.ndarray | None]) -> bool:
    """Whether shape inference accepts the node and bounds its results, before any is allocated."""
    node = ir.serde.serialize_node(step.node)
    given = {name: a for name, a in zip(node.input, inputs, strict=False) if a is not None}
    types = {
        name: helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(a.dtype), a.shape)
        for name, a in given.items()
    }
    data = {
        n: numpy_helper.from_array(a) for n, a in given.items() if a.size <= _SHAPE_OPERAND_SIZE
    }
    opsets = [helper.make_opsetid("", step.opset)]
    try:
        inferred = onnx.shape_inference.infer_node_outputs(
            step.signature.schema, node, types, data, opset_imports=opsets
        )
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError):
        return False
    for name in filter(None, node.output):
        if name not in inferred or not inferred[name].tensor_type.HasField("shape"):
            return False
        sizes = inferred[name].tensor_type.shape.dim
        if not all(size.HasField("dim_value") for size in sizes):
            return False
        if math.prod(size.dim_value for size in sizes) > MAX_ELEMENTS:
            return False
    return True
