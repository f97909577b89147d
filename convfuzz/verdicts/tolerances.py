"""Which tolerance a case gets, by what its nodes do."""

from __future__ import annotations

from collections.abc import Mapping

import onnx

from convfuzz.converter.frontend.graphs import graphs
from convfuzz.verdicts.tolerance import LAST_BIT, TOLERANCES, Rule, Tolerance
from convfuzz_schemas import onnx_schema, op_name
from convfuzz_strategies.drawing.graph import Case
from convfuzz_strategies.drawing.schemas import onnx_type
from convfuzz_strategies.registry import free_result, rounding_of
from convfuzz_strategies.traits.view import NodeView

_FLOAT_NAMES = {onnx_type(name): name for name in TOLERANCES}
_INNER_TYPES = ("stash_type", "softmax_precision")
_SCALING = frozenset({"DequantizeLinear", "DequantizePacked", "DynamicQuantizeLinear"})
"""Their recipes say "exact", since the spec fixes every step, but these steps round."""
_WITHOUT_CANCELLING = frozenset(
    "Add Sub Mul Div Reciprocal Sqrt Exp Pow LeakyRelu PRelu Softsign DequantizeLinear "
    "DynamicQuantizeLinear".split()
)
"""No usual formula for these loses digits near zero, so a tiny result must be right too."""


def tolerance_for(case: Case, overrides: Mapping[str, float]) -> Tolerance:
    """Before any second look. `overrides` are the user's relative errors, by dtype."""
    rule = rule_for(case)
    if rule in ("exact", "step"):
        return Tolerance(rule, dict(overrides))
    errors = as_coarse_as_inner_types(case, {**TOLERANCES, **overrides})
    if any(map(_has_inexact_default, case.nodes)):
        errors["float64"] = max(errors["float64"], 2 * LAST_BIT["float32"])
    return Tolerance("element" if overrides and rule == "relative" else rule, errors)


def rule_for(case: Case) -> Rule:
    if case.expected is not None:  # An idiom that only moves data.
        return "exact"
    if not case.nodes or _has_unknown_ops(case):
        return "scale"
    if len(case.nodes) == 1 and free_result(case.nodes[0]):
        return "free"
    if all(map(_moves, case.nodes)):
        return "exact"
    op = case.nodes[0].op
    if len(case.nodes) > 1 or rounding_of(op) == "sums":
        return "scale"
    if op in ("Cast", "CastLike"):
        return "step"
    return "relative" if op in _WITHOUT_CANCELLING else "element"


def as_coarse_as_inner_types(case: Case, errors: Mapping[str, float]) -> dict[str, float]:
    """A node that is told to compute in a narrower type may show that type's errors."""
    inner = (node.get(name) for node in case.nodes for name in _INNER_TYPES)
    least = max((errors[_FLOAT_NAMES[kind]] for kind in inner if kind in _FLOAT_NAMES), default=0)
    return {name: max(error, least) for name, error in errors.items()}


def _has_unknown_ops(case: Case) -> bool:
    """Such nodes have no view."""
    if len(case.model.opset_import) == 1:
        return False
    local = {_function_name(function) for function in case.model.functions}
    ops = {op_name(node, case.opset) for node in case.model.graph.node}
    return any(onnx_schema(op, case.opset) is None for op in ops - local)


def _function_name(function: onnx.FunctionProto) -> str:
    return op_name(onnx.NodeProto(domain=function.domain, op_type=function.name))


def _moves(node: NodeView) -> bool:
    """Whether every float that it gives is one that it was given, or is otherwise exact."""
    if node.op in ("ScatterElements", "ScatterND"):
        return node.get("reduction", "none") in ("none", "max", "min")
    if node.op in ("Resize", "Upsample", "GridSample"):
        return bool(node.get("mode") == "nearest")
    if node.op in ("Sum", "Mean"):
        return len(node.inputs) == 1
    if node.op == "Dropout":
        return not node.partial and not free_result(node)
    if bodies := [a for a in node.attributes.values() if isinstance(a, onnx.GraphProto)]:
        inner = (n for body in bodies for graph in graphs(body) for n in graph.node)
        return all(_is_exact(op_name(n, node.opset)) for n in inner)
    return _is_exact(node.op)


def _is_exact(op: str) -> bool:
    return rounding_of(op) == "exact" and op not in _SCALING


def _has_inexact_default(node: NodeView) -> bool:
    """A default that the spec gives as 0.2 may be read as that, or as the float32 next to it."""
    omitted = (
        a.default for name, a in node.schema.attributes.items() if name not in node.attributes
    )
    return any(isinstance(value, float) and (value * 1024) % 1 for value in omitted)
