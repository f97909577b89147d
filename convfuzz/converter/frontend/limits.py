"""Limits on a model, far above what real ones need, so that an absurd one is refused at once."""

from __future__ import annotations

import math
from collections.abc import Iterable

import onnx

from convfuzz.converter.errors import ModelError

MOST_ELEMENTS = 1 << 32
MOST_NODES = 1_000_000
MOST_DEPTH = 24


def check_size(shape: Iterable[int]) -> None:
    if math.prod(sizes := list(shape)) > MOST_ELEMENTS:
        raise ModelError(f"a tensor of shape {sizes} is past the limit of 2**32 elements")


def check_model(model: onnx.ModelProto) -> None:
    """Nodes are counted as if every call of a local function were replaced by its body."""
    bodies = {(f.domain, f.name, f.overload): f.node for f in model.functions}
    counted: dict[tuple[str, str, str], int] = {}

    def count(nodes: Iterable[onnx.NodeProto], depth: int) -> int:
        if depth > MOST_DEPTH:
            raise ModelError(f"subgraphs and functions nest past the limit of {MOST_DEPTH} levels")
        total = 0
        for node in nodes:
            if bodies and (key := (node.domain, node.op_type, node.overload)) in bodies:
                if key not in counted:
                    counted[key] = count(bodies[key], depth + 1)
                total += counted[key]
            graphs = (a.g for a in node.attribute if a.type == onnx.AttributeProto.GRAPH)
            total += 1 + sum(count(graph.node, depth + 1) for graph in graphs)
        return total

    if (total := count(model.graph.node, 0)) > MOST_NODES:
        raise ModelError(
            f"the model has {total:,} nodes, which is past the limit of {MOST_NODES:,}"
        )
