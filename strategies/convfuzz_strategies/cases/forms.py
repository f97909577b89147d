"""One model with its operands in several forms: inputs, constants, and mixtures of the two."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import onnx
from onnx import helper, numpy_helper

from convfuzz_strategies.cases.seeded import Builder
from convfuzz_strategies.drawing.choices import Chooser, Rejected
from convfuzz_strategies.drawing.graph import Case
from convfuzz_strategies.drawing.schemas import schema
from convfuzz_strategies.drawing.steering import DTYPE_LABEL, Steered
from convfuzz_strategies.traits.view import Tensor

_BEHIND_IDENTITY = "constant behind Identity"


class _AllFed(Steered):
    """Every operand is an input. All dtypes are as likely, and empty operands are common."""

    def weight(self, label: str, option: Any, usual: int) -> int:
        if label.endswith(".form"):
            return int(option == "input")
        if label.endswith(".empty") and option is not None:
            return 3 * usual
        return 1 if DTYPE_LABEL.search(label) else usual


def foldable(builder: Builder) -> Builder:
    def build(chooser: Chooser) -> Case:
        case = builder(_AllFed(chooser))
        if not case.feeds:
            raise Rejected("there is no operand to make a constant")
        return case

    return build


def forms(case: Case) -> Iterator[tuple[str, Case]]:
    """The case itself, then its other forms, each with words for what its operands are."""
    names = list(case.feeds)
    plans = {
        "initializers": dict.fromkeys(names, "initializer"),
        "Constant nodes": dict.fromkeys(names, "constant"),
        "initializers, but for the first": dict.fromkeys(names[1:], "initializer"),
        "Constant nodes and inputs in turn": dict.fromkeys(names[::2], "constant"),
        "inputs and Constant nodes in turn": dict.fromkeys(names[1::2], "constant"),
        "constants that pass through Identity": dict.fromkeys(names, _BEHIND_IDENTITY),
    }
    yield "inputs", case
    seen = {case.serialized}
    for words, plan in plans.items():
        other = _with_constants(case, plan)
        if other.serialized not in seen:
            seen.add(other.serialized)
            yield words, other


def has_constant_node(dtype: str, opset: int) -> bool:
    constant = schema("Constant", opset)
    return constant is not None and dtype in constant.outputs[0].dtypes


def _with_constants(case: Case, plan: Mapping[str, str]) -> Case:
    model = onnx.ModelProto.FromString(case.serialized)
    graph, made = model.graph, {}
    del graph.node[:], graph.input[:]
    graph.input.extend(info for info in case.model.graph.input if info.name not in plan)
    for name, form in plan.items():
        array = case.feeds[name]
        source = f"{name}_source" if form == _BEHIND_IDENTITY else name
        if form == "initializer" or not has_constant_node(array.dtype.name, case.opset):
            graph.initializer.append(numpy_helper.from_array(array, source))
            made[name] = "initializer"
        else:
            value = numpy_helper.from_array(array)
            graph.node.append(helper.make_node("Constant", [], [source], value=value))
            made[name] = "constant"
        if source != name:
            graph.node.append(helper.make_node("Identity", [source], [name]))
    graph.node.extend(case.model.graph.node)

    def formed(tensor: Tensor) -> Tensor:
        changed = tensor.name in made
        return replace(tensor, form=made[tensor.name], symbolic=()) if changed else tensor

    views = tuple(
        replace(
            node,
            inputs=tuple(tensor and formed(tensor) for tensor in node.inputs),
            extras=tuple(map(formed, node.extras)),
        )
        for node in case.nodes
    )
    feeds = {name: array for name, array in case.feeds.items() if name not in plan}
    return replace(case, model=model, feeds=feeds, nodes=views)
