"""Reads a user's model, and refuses one that is not valid or is past a limit."""

from __future__ import annotations

from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir
from onnx import helper, numpy_helper

from convfuzz.converter.errors import ModelError
from convfuzz.converter.frontend.external_data import all_tensors
from convfuzz.converter.frontend.loading import load_model
from convfuzz.errors import UsageError
from convfuzz.targets.detached import DETACHED
from convfuzz_strategies.drawing.schemas import DTYPES, NEWEST_OPSET, onnx_type, opset_of
from convfuzz_strategies.graphs.walking import defined, reads

MOST_BYTES = (1 << 31) - (1 << 24)
"""Protobuf cannot carry a larger model to the sandboxes."""


def checked_model(path: Path) -> onnx.ModelProto:
    """The model, with its external data read in and its nodes in order."""
    try:
        model = load_model(path)
    except ModelError as error:
        raise UsageError(str(error)) from error
    if (opset := opset_of(model)) > NEWEST_OPSET:
        raise UsageError(
            f"{path} uses opset {opset}, but the newest known is {NEWEST_OPSET}; "
            "export it again with an older opset"
        )
    if not model.graph.output:
        raise UsageError(f"{path} has no outputs, so there is nothing to compare")
    return _sorted(model, path)


def detach_weights(model: onnx.ModelProto, room: int = MOST_BYTES) -> dict[str, np.ndarray]:
    """Turn the largest initializers into inputs until the model fits a message, and return them.

    They are marked, and the target gets them back as initializers.
    """
    graph, weights = model.graph, {}
    sizes = {tensor.name: _bytes(tensor) for tensor in graph.initializer}
    excess = sum(map(_bytes, all_tensors(model))) - room
    for tensor in sorted(graph.initializer, key=lambda tensor: -sizes[tensor.name]):
        if excess > 0 and tensor.data_type in map(onnx_type, DTYPES):
            excess -= sizes[tensor.name]
            weights[tensor.name] = numpy_helper.to_array(tensor)
    if excess > 0:
        raise UsageError("the model has over 2 GB in nodes or in 4-bit weights, the limit of check")
    for listed in (graph.initializer, graph.input):
        for index in reversed([i for i, item in enumerate(listed) if item.name in weights]):
            del listed[index]
    graph.input.extend(
        helper.make_tensor_value_info(name, onnx_type(x.dtype.name), x.shape, DETACHED)
        for name, x in weights.items()
    )
    return weights


def _bytes(tensor: onnx.TensorProto) -> int:
    return len(tensor.raw_data) or tensor.ByteSize()


def _sorted(model: onnx.ModelProto, path: Path) -> onnx.ModelProto:
    """One whose nodes are in order already stays byte for byte as it is."""
    graph = model.graph
    made = {name: index for index, node in enumerate(graph.node) for name in node.output}
    known = {*defined(graph), *(sparse.values.name for sparse in graph.sparse_initializer)}
    needs = [(name, index) for index, node in enumerate(graph.node) for name in reads(node)]
    for name in (*(name for name, _ in needs), *(output.name for output in graph.output)):
        if name not in known:
            raise UsageError(f"{path} uses {name!r}, but nothing in it defines that")
    if all(made.get(name, -1) < index for name, index in needs):
        return model
    ordered = ir.from_proto(model)
    try:
        ordered.graph.sort()
    except ValueError:
        raise UsageError(f"{path} has a cycle: a node depends on its own result") from None
    return ir.to_proto(ordered)
