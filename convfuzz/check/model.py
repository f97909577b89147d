"""Reads a user's model, and refuses one that is not valid or is past a limit."""

from __future__ import annotations

from pathlib import Path

import onnx
import onnx_ir as ir

from convfuzz.converter.errors import ModelError
from convfuzz.converter.frontend.loading import load_model
from convfuzz.errors import UsageError
from convfuzz_strategies.schemas import NEWEST_OPSET, opset_of
from convfuzz_strategies.walking import defined, reads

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
    if sum(len(tensor.raw_data) for tensor in model.graph.initializer) > MOST_BYTES:
        raise UsageError(f"{path} has over 2 GB of weights, which is the limit of check")
    if not model.graph.output:
        raise UsageError(f"{path} has no outputs, so there is nothing to compare")
    return _sorted(model, path)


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
