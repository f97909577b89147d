"""Reads a user's model, and refuses one that is not valid or is past a limit."""

from __future__ import annotations

import graphlib
from pathlib import Path

import onnx

from convfuzz.check.pieces import reads
from convfuzz.converter.errors import ModelError
from convfuzz.converter.frontend.loading import load_model
from convfuzz.errors import UsageError
from convfuzz_strategies.schemas import NEWEST_OPSET, opset_of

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
    _sort(model.graph, path)
    return model


def _sort(graph: onnx.GraphProto, path: Path) -> None:
    """Nodes that are in order already stay as they are."""
    producers = {name: i for i, node in enumerate(graph.node) for name in node.output if name}
    given = {value.name for value in (*graph.input, *graph.initializer)}
    given.update(sparse.values.name for sparse in graph.sparse_initializer)
    needs = [reads(node) for node in graph.node]
    for name in (*(n for names in needs for n in names), *(output.name for output in graph.output)):
        if name not in producers and name not in given:
            raise UsageError(f"{path} uses {name!r}, but nothing in it defines that")
    before = {i: [producers[n] for n in names if n in producers] for i, names in enumerate(needs)}
    if all(earlier < index for index, sources in before.items() for earlier in sources):
        return
    try:
        order = list(graphlib.TopologicalSorter(before).static_order())
    except graphlib.CycleError as error:
        name = next(filter(None, graph.node[error.args[1][0]].output))
        raise UsageError(f"{path} has a cycle: {name!r} depends on itself") from None
    nodes = [graph.node[index] for index in order]
    del graph.node[:]
    graph.node.extend(nodes)
