"""Moves a model's nodes into local functions, as exporters do with modules."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import onnx
from onnx import helper

from convfuzz_schemas import op_name
from convfuzz_strategies.drawing.choices import Chooser
from convfuzz_strategies.drawing.schemas import opset_of, schema
from convfuzz_strategies.graphs.walking import reads, renamed, replace_nodes, subgraphs

DOMAIN = "local"

_ATTRIBUTES = {"in the body": 2, "by reference": 4, "by default": 1, "by reference, all": 1}


def draw_functions(
    chooser: Chooser, model: onnx.ModelProto, other: Callable[[], onnx.ModelProto | None]
) -> None:
    """`other` may give the same model with another value of an attribute, for a second call."""
    graph = model.graph
    several = sum(node.op_type != "Constant" for node in graph.node) > 1
    ways = {None: 70, "one": 5} | ({"one for each node": 3} if several else {})
    bodies = list(subgraphs(graph.node))
    ways |= {"in subgraphs": 12} if bodies else {}
    if not (way := chooser.pick("function", list(ways), list(ways.values()))):
        return
    if way == "in subgraphs":
        _call_in(chooser, model, bodies)
        return
    moved = [node.op_type != "Constant" for node in graph.node]
    if way == "one" and not all(moved) and (not any(moved) or _flag(chooser, "constants", 2)):
        moved = [True] * len(moved)

    def body_of(source: onnx.ModelProto) -> list[onnx.NodeProto]:
        return [node for node, inside in zip(source.graph.node, moved, strict=True) if inside]

    body = body_of(model)
    kept = [node for node, inside in zip(graph.node, moved, strict=True) if not inside]
    writer = _Writer(chooser, model)
    if way == "one":
        results = [output.name for output in graph.output]
        calls = [writer.call(body, results)]
        if _flag(chooser, "called twice", 4):
            # Nothing reads the first call's results, so the model still computes what it did.
            changed = other() if writer.by_reference else None
            first = writer.call(body_of(changed) if changed else body, results)
            first.output[:] = [f"first{index}" for index in range(len(first.output))]
            calls.insert(0, first)
    else:
        calls = [writer.call([node], node.output) for node in body]
    replace_nodes(graph, kept + calls)
    writer.finish()


def _call_in(chooser: Chooser, model: onnx.ModelProto, bodies: list[onnx.GraphProto]) -> None:
    """Each plain node of these subgraphs becomes the call of a function."""
    nodes = [node for body in bodies for node in body.node]
    if nodes := [n for n in nodes if n.op_type != "Constant" and not any(subgraphs([n]))]:
        writer = _Writer(chooser, model)
        for node in nodes:
            node.CopyFrom(writer.call([node], node.output))
        writer.finish()


def _flag(chooser: Chooser, name: str, one_in: int) -> bool:
    return chooser.pick(f"function.{name}", (False, True), (one_in - 1, 1))


class _Writer:
    def __init__(self, chooser: Chooser, model: onnx.ModelProto) -> None:
        self._model, self._opset = model, opset_of(model)
        self._attributes = chooser.pick(
            "function.attributes", list(_ATTRIBUTES), list(_ATTRIBUTES.values())
        )
        self.by_reference = self._attributes.startswith("by reference")
        self._nested = _flag(chooser, "nested", 4)
        self._overloaded = _flag(chooser, "overloaded", 8)
        self._functions: dict[bytes, onnx.FunctionProto] = {}

    def call(self, nodes: Sequence[onnx.NodeProto], results: Sequence[str]) -> onnx.NodeProto:
        """A node that stands for these, and gives those of `results` that they make."""
        call = self._call(nodes, results)
        return self._call([call], results) if self._nested else call

    def finish(self) -> None:
        model, functions = self._model, list(self._functions.values())
        model.opset_import.add(domain=DOMAIN, version=1)
        if self._overloaded:
            # What a converter finds if it looks a function up by its name alone.
            shape = helper.make_node("Shape", ["arg0"], ["out0"])
            name = functions[0].name
            functions += [helper.make_function(DOMAIN, name, ["arg0"], ["out0"], [shape], [])]
        for function in functions:
            function.opset_import.extend(model.opset_import)
        model.functions.extend(functions)
        needed = 10 if self._overloaded else 9 if self._attributes == "by default" else 8
        model.ir_version = max(model.ir_version, needed)

    def _call(self, nodes: Sequence[onnx.NodeProto], results: Sequence[str]) -> onnx.NodeProto:
        made = {name for node in nodes for name in node.output if name}
        inputs = list(dict.fromkeys(n for node in nodes for n in reads(node) if n not in made))
        outputs = list(dict.fromkeys(name for name in results if name in made))
        own = {name: f"arg{index}" for index, name in enumerate(inputs)}
        own |= {name: f"out{index}" for index, name in enumerate(outputs)}
        function = onnx.FunctionProto(
            domain=DOMAIN,
            input=[own[name] for name in inputs],
            output=[own[name] for name in outputs],
            node=[renamed(node, own) for node in nodes],
        )
        call = onnx.NodeProto(domain=DOMAIN, input=inputs, output=outputs)
        if self._attributes != "in the body":
            for node in function.node:
                self._refer(node, function, call)
        # Equal bodies are one function, which is then called several times.
        function = self._functions.setdefault(function.SerializeToString(), function)
        if not function.name and self._overloaded:
            function.name, function.overload = "F", str(len(self._functions))
        elif not function.name:
            function.name = f"F{len(self._functions)}"
        call.op_type = function.name
        if function.overload:
            call.overload = function.overload
        return call

    def _refer(
        self, node: onnx.NodeProto, function: onnx.FunctionProto, call: onnx.NodeProto
    ) -> None:
        """Make the node take its attributes from the function's, which have other names."""
        found = schema(op_name(node, self._opset), self._opset)
        if found and self._attributes == "by reference, all" and node.op_type != "Constant":
            # The call leaves these out, so the op's defaults hold.
            for name in sorted(found.attributes.keys() - {a.name for a in node.attribute}):
                kind = found.attributes[name].type.value
                node.attribute.add(name=name, type=kind, ref_attr_name=name)
        for attribute in [a for a in node.attribute if not a.HasField("g")]:
            name = f"{attribute.name}_{len(function.attribute) + len(function.attribute_proto)}"
            if self._attributes != "by default":
                function.attribute.append(name)
            if not attribute.ref_attr_name:
                given = call.attribute if self.by_reference else function.attribute_proto
                given.append(attribute)
                given[-1].name = name
            attribute.CopyFrom(
                onnx.AttributeProto(name=attribute.name, type=attribute.type, ref_attr_name=name)
            )
