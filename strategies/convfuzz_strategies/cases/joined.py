"""Several cases side by side in one model, since most of a tiny case's cost is per model."""

from __future__ import annotations

import itertools
from collections.abc import Mapping

import numpy as np
import onnx

from convfuzz_strategies.drawing.graph import Case
from convfuzz_strategies.graphs.walking import subgraphs
from convfuzz_strategies.usage.names import STYLES
from convfuzz_strategies.usage.sizes import LARGE


def company(case: Case) -> tuple[tuple[str, int], ...] | None:
    """What cases of one model must share. None if joining would change what the case is about."""
    answers = case.answers
    named = answers.get("names") != STYLES[0] or answers.get("node names")
    if named or answers.get(LARGE) or case.earlier or case.plain is not case:
        return None
    return tuple((entry.domain, entry.version) for entry in case.model.opset_import)


def joined(typed: Mapping[Case, bytes]) -> Case:
    """Of cases with their typed models. Its outputs are theirs, in order."""
    whole, feeds = onnx.ModelProto(), dict[str, np.ndarray]()
    for number, (case, content) in enumerate(typed.items()):
        model, ending = onnx.ModelProto.FromString(content), f"_{number}"
        for graph in (model.graph, *subgraphs(model.graph.node)):
            _rename(graph, ending)
        feeds |= {name + ending: array for name, array in case.feeds.items()}
        if number:
            whole.graph.MergeFrom(model.graph)
        else:
            whole = model
    return Case(whole, feeds, tuple(node for case in typed for node in case.nodes))


def _rename(graph: onnx.GraphProto, ending: str) -> None:
    for info in itertools.chain(graph.input, graph.output, graph.value_info):
        info.name += ending
        for dim in info.type.tensor_type.shape.dim:
            if dim.dim_param:
                dim.dim_param += ending
    for tensor in (*graph.initializer, *(sparse.values for sparse in graph.sparse_initializer)):
        tensor.name += ending
    for node in graph.node:
        for names in (node.input, node.output):
            names[:] = [name and name + ending for name in names]
