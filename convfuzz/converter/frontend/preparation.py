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
from convfuzz.converter.frontend.passes.carry_dtypes import carry_dtypes
from convfuzz.converter.frontend.passes.choose_weights import Trainable, choose_weights
from convfuzz.converter.frontend.passes.densify import densified
from convfuzz.converter.frontend.passes.fold_constants import fold_constants
from convfuzz.converter.frontend.passes.fuse import fuse
from convfuzz.converter.frontend.passes.prepare_loops import prepare_loops
from convfuzz.converter.frontend.passes.upgrade import upgraded
from convfuzz.converter.frontend.passes.widen_halves import widen_halves
from convfuzz.converter.frontend.schemas import OWN_OPSET
from convfuzz.converter.frontend.support import refuse_classical, require_support
from convfuzz.converter.frontend.validation import check_node
from convfuzz.converter.runtime.plan import ExecutionPlan


@dataclass(frozen=True)
class Prepared:
    plan: ExecutionPlan
    weights: frozenset[ir.Value]
    """The model's own floating-point initializers, and the Constant nodes that train."""
    model: onnx.ModelProto
    """As it was given."""


@contextmanager
def without_collections() -> Iterator[None]:
    """A conversion makes many objects and little garbage, and each collection walks them all."""
    if enabled := gc.isenabled():  # If not, another thread may be about to enable it again.
        gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


def prepared(source: ModelSource, *, trainable: Trainable = ()) -> Prepared:
    proto = load_model(source)
    refuse_classical(proto)
    model = _inlined(upgraded(densified(proto)))
    graph = model.graph
    opset = graph.opset_imports.get("", graph.opset_imports.get("ai.onnx", 7))
    graph.inputs[:] = [value for value in graph.inputs if not value.is_initializer()]
    require_support(graph, opset)
    _check_wiring(graph, opset)
    prepare_loops(graph)
    choose_weights(graph, opset, trainable)
    carry_dtypes(graph, opset)
    widen_halves(graph, opset)
    weights = frozenset(
        value
        for scope in model.graphs()
        for value in scope.initializers.values()
        if value.const_value is not None and value.const_value.dtype.is_floating_point()
    )
    fold_constants(graph, opset, weights)
    for scope in model.graphs():
        fuse(scope, weights)
    return Prepared(ExecutionPlan(graph, opset), weights, proto)


def _inlined(proto: onnx.ModelProto) -> ir.Model:
    try:
        model = ir.from_proto(proto)
        if model.functions:
            _keep_function_opsets(model)
            InlinePass()(model)
        model.graph.sort()
    except (ir.serde.SerdeError, ir.passes.PassError, ValueError) as error:
        cause: BaseException = error
        while cause.__cause__:
            cause = cause.__cause__
        raise ModelError(f"the model is not valid: {cause}") from error
    return model


def _keep_function_opsets(model: ir.Model) -> None:
    """The inliner refuses a function of another opset, so its nodes carry that themselves."""
    for function in model.functions.values():
        if (opset := function.opset_imports.get("")) is not None:
            for node in ir.traversal.RecursiveGraphIterator(function):
                node.meta[OWN_OPSET] = opset
        function.opset_imports.clear()


def _check_wiring(graph: ir.Graph, opset: int) -> None:
    nodes = list(ir.traversal.RecursiveGraphIterator(graph))
    for value in (*graph.outputs, *(value for node in nodes for value in node.inputs)):
        if value and not (value.producer() or value.is_graph_input() or value.const_value):
            raise ModelError(f"the model uses {value.name!r}, but nothing defines it")
    for node in nodes:
        check_node(node, opset)
