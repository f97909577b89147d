"""Varies how any case is written down and called, so that no recipe has to."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from convfuzz_strategies.cases.seeded import Builder, rebuilt
from convfuzz_strategies.drawing.choices import Chooser
from convfuzz_strategies.drawing.graph import Case
from convfuzz_strategies.drawing.steering import Steered
from convfuzz_strategies.graphs.walking import reads
from convfuzz_strategies.registry import free_result
from convfuzz_strategies.usage import calls, names, storage
from convfuzz_strategies.usage.functions import draw_functions

_UNREAD = "unread0"
_MOST_OPTIONS = 8
_CHOICES = frozenset(
    [
        "calls",
        "call",
        "symbols",
        "constants",
        "unread",
        "function",
        "value_info",
        "fields",
        "node names",
    ]
)


def is_usage(label: str) -> bool:
    """Whether a choice is about how a case is written down or called."""
    return label.partition(".")[0].partition("-")[0] in _CHOICES


class _Plain(Steered):
    def weight(self, label: str, option: Any, usual: int) -> int:
        if label == "names":
            return usual if option == names.STYLES[0] else 0
        if label.endswith(("/no Identity", "/reuses names")):
            return 0 if option else usual
        return 0 if "form" in label and option == "listed" else usual


def plainly_written(builder: Builder) -> Builder:
    """The same cases, without even the odd names and forms that a builder draws by itself."""
    return lambda chooser: builder(_Plain(chooser))


def varied(builder: Builder, again: bool = True) -> Builder:
    """The same cases, with choices of storage and structure, and with `again` of further calls.

    The labels of these choices have no "/", so they carry over to a node that is cut out of a
    graph, and to other ops.
    """

    def build(chooser: Chooser) -> Case:
        count = calls.draw_count(chooser) if again else 1
        case = builder(chooser)
        made = [*calls.earlier_calls(chooser, builder, case, count - 1), case]
        model = onnx.ModelProto()
        model.CopyFrom(case.model)
        storage.draw_symbols(chooser, model, made)
        storage.draw_constants(chooser, model, case)
        feeds = _draw_unread(chooser, model, case)
        draw_functions(chooser, model, lambda: _reconfigured(chooser, builder, made, model))
        storage.draw_value_info(chooser, model, made)
        storage.draw_fields(chooser, model)
        storage.draw_node_names(chooser, model)
        written: list[Case] = []
        for back, call in reversed(list(enumerate(made[::-1]))):
            answers = chooser.answers
            if back:
                usage = {label: value for label, value in answers.items() if "/" not in label}
                answers = {**usage, **call.answers, **calls.as_last(answers, back)}
            written.append(
                replace(
                    call,
                    model=model,
                    feeds=feeds | call.feeds,
                    choices=call.choices if back else chooser.choices,
                    answers=answers,
                    earlier=tuple(written),
                )
            )
        return written[-1]

    return build


def _draw_unread(chooser: Chooser, model: onnx.ModelProto, case: Case) -> dict[str, np.ndarray]:
    """Add something that nothing reads. Returns the inputs that this adds."""
    graph, results = model.graph, _spare_results(case)
    ways = {None: 100, "node": 2, "input": 2, "initializer": 1} | (
        {"result": 15} if results else {}
    )
    operands = (tensor for node in case.nodes for tensor in node.inputs if tensor)
    if case.opset < 13 and any(tensor.dtype == "bfloat16" for tensor in operands):
        # An op of onnxruntime may give that dtype, but Shape does not yet take it.
        del ways["node"]
    way = chooser.pick("unread", list(ways), list(ways.values()))
    if way == "node":
        graph.node.append(helper.make_node("Shape", [graph.output[0].name], [_UNREAD]))
    elif way == "input":
        graph.input.insert(0, helper.make_tensor_value_info(_UNREAD, onnx.TensorProto.FLOAT, [1]))
        return {_UNREAD: np.ones(1, np.float32)}
    elif way == "initializer":
        graph.initializer.insert(0, numpy_helper.from_array(np.ones(1, np.float32), _UNREAD))
    elif way == "result":
        del graph.output[chooser.pick("unread.result", results)]
    return {}


def _spare_results(case: Case) -> list[int]:
    """The places of the outputs that nothing else reads, and whose node has another."""
    graph = case.model.graph
    if len(graph.output) < 2 or case.expected is not None or any(map(free_result, case.nodes)):
        return []
    places = {output.name: place for place, output in enumerate(graph.output)}
    read = {name for node in graph.node for name in reads(node)}
    returned = ([name for name in view.outputs if name in places] for view in case.nodes)
    return [places[n] for names in returned if len(names) > 1 for n in names if n not in read]


def _reconfigured(
    chooser: Chooser, builder: Builder, made: list[Case], model: onnx.ModelProto
) -> onnx.ModelProto | None:
    """The model with another value of one attribute, if that is valid for the same operands."""
    case = made[-1]
    given = {name for view in case.nodes for name in view.attributes}
    changes = [
        (choice.label, option)
        for choice in case.choices
        if "/" in choice.label and choice.label.rpartition("/")[2].partition("[")[0] in given
        for option in choice.options[:_MOST_OPTIONS]
        if option not in (choice.value, None)
    ]
    if len(made) > 1 or not changes:
        return None
    place = chooser.pick("function.first call", [None, *range(len(changes))])
    if place is None:
        return None
    other = rebuilt(builder, {**case.answers, **case.data, changes[place][0]: changes[place][1]})
    if other is None or _outline(other) != _outline(case):
        return None
    changed = onnx.ModelProto.FromString(model.SerializeToString())
    for node, source in zip(changed.graph.node, other.model.graph.node, strict=False):
        if node.op_type != "Constant":
            del node.attribute[:]
            node.attribute.extend(source.attribute)
    return changed


def _outline(case: Case) -> list[bytes]:
    """All of a case but the values of its plain attributes."""
    model = onnx.ModelProto.FromString(case.serialized)
    for node in model.graph.node:
        for attribute in node.attribute:
            if not attribute.HasField("g") and not attribute.HasField("t"):
                attribute.CopyFrom(onnx.AttributeProto(name=attribute.name))
    arrays = (repr(array.shape).encode() + array.tobytes() for array in case.feeds.values())
    return [model.SerializeToString(), *arrays]
