"""From a model as its exporter wrote it to a sorted, inlined, supported and folded graph."""

from __future__ import annotations

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import onnx
import onnx_ir as ir
from onnx_ir.passes.common import InlinePass

from convfuzz.converter.errors import ModelError
from convfuzz.converter.frontend.loading import ModelSource, load_model
from convfuzz.converter.frontend.passes.densify import densified
from convfuzz.converter.frontend.passes.fold_constants import fold_constants
from convfuzz.converter.frontend.passes.fuse import fuse
from convfuzz.converter.frontend.passes.upgrade import upgraded
from convfuzz.converter.frontend.support import require_support
from convfuzz.converter.frontend.validation import check_node
from convfuzz.converter.runtime.plan import ExecutionPlan


@dataclass(frozen=True)
class Prepared:
    plan: ExecutionPlan
    weights: frozenset[ir.Value]
    """The model's own floating-point initializers."""


@contextmanager
def without_collections() -> Iterator[None]:
    """A conversion makes many objects and little garbage, and each collection walks them all."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


def prepared(source: ModelSource) -> Prepared:
    model = _inlined(upgraded(densified(load_model(source))))
    graph = model.graph
    opset = graph.opset_imports.get("", graph.opset_imports.get("ai.onnx", 7))
    graph.inputs[:] = [value for value in graph.inputs if not value.is_initializer()]
    require_support(graph, opset)
    _check_wiring(graph, opset)
    weights = frozenset(
        value
        for scope in model.graphs()
        for value in scope.initializers.values()
        if value.const_value is not None and value.const_value.dtype.is_floating_point()
    )
    fold_constants(graph, opset, weights)
    fuse(graph, weights)
    return Prepared(ExecutionPlan(graph, opset), weights)


def _inlined(proto: onnx.ModelProto) -> ir.Model:
    try:
        model = ir.from_proto(proto)
        if model.functions:
            InlinePass()(model)
        model.graph.sort()
    except (ir.serde.SerdeError, ir.passes.PassError, ValueError) as error:
        cause: BaseException = error
        while cause.__cause__:
            cause = cause.__cause__
        raise ModelError(f"the model is not valid: {cause}") from error
    return model


def _check_wiring(graph: ir.Graph, opset: int) -> None:
    nodes = list(ir.traversal.RecursiveGraphIterator(graph))
    for value in (*graph.outputs, *(value for node in nodes for value in node.inputs)):
        if value and not (value.producer() or value.is_graph_input() or value.const_value):
            raise ModelError(f"the model uses {value.name!r}, but nothing defines it")
    for node in nodes:
        check_node(node, opset)
