"""Turns a graph's nodes into statements: plain Paddle, Python's control flow, or a lowering."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import onnx_ir as ir

from convfuzz.converter.frontend.schemas import DTYPE_ATTRIBUTES
from convfuzz.converter.runtime.step import Step
from convfuzz.converter.source import names
from convfuzz.converter.source.facts import Facts, declared, is_plain_scan, subgraphs
from convfuzz.converter.source.operands import Operands
from convfuzz.converter.source.plain import plain
from convfuzz.converter.source.program import (
    Block,
    Code,
    Construct,
    Statement,
    call,
    dtype_text,
    literal,
    values_in,
)
from convfuzz.converter.tensor import dtypes

_DTYPE_ATTRIBUTES = (*DTYPE_ATTRIBUTES, "stash_type", "softmax_precision", "precision")
_MOST_LOOPS = 16
"""Python compiles no more than 20 inside each other."""
HELPERS = frozenset("Embedding array constant parameter rows sizes stack subgraph".split())
"""What `ops` has besides ops."""


@dataclass(frozen=True)
class Function:
    """An op at one version, as a function of the module `ops`."""

    step: Step
    defaults: dict[str, Any]


class Translation:
    def __init__(self, facts: Facts) -> None:
        self._facts, self._operands = facts, Operands(facts)
        self._names: dict[tuple[str, int], str] = {}
        self._loops = 0
        self.functions: dict[str, Function] = {}

    def model(self, graph: ir.Graph) -> Block:
        block = self.block(graph)
        for index, value in enumerate(graph.outputs):
            if block.results[index] == (value,) and value in self._facts.arrays:
                block.results[index] = (value, ".clone()")  # The caller may change a result.
        return block

    def block(self, graph: ir.Graph, name: str = "") -> Block:
        return _without_unused(self._whole(graph, name))

    def _whole(self, graph: ir.Graph, name: str = "") -> Block:
        control = {"If": self._if, "Loop": self._loop, "Scan": self._scan}
        statements, absorbed = list[Statement](), set[ir.Node]()
        for node in graph:
            step = self._facts.steps[node]
            if node in absorbed:
                continue
            if self._operands.sizes.follow(step):
                if not (code := self._operands.sizes.variable(node.outputs[0])):
                    continue
                statement = Statement([*node.outputs], code, "size")
            elif written := plain(step, self._operands):
                absorbed.update(written.absorbed)
                result = [node, *written.absorbed][-1].outputs[0]
                statement = Statement([result], written.code, names.function_name(node.op_type))
            else:
                special = control.get(step.info.op)
                statement = (special and special(step)) or self._lowered(step)
            statement.scope = names.scope_of(node)
            if (
                statement.kind == Construct.IF
                and statements
                and _only_decides(statements[-1], statement)
            ):
                statement.code = statements.pop().code
            statements.append(statement)
        results = [self._operands.tensor(value) for value in graph.outputs]
        return Block(list(graph.inputs), statements, results, name)

    def _if(self, step: Step) -> Statement | None:
        node, graphs = step.node, subgraphs(step.node)
        if any(
            graph.inputs or len(graph.outputs) != len(node.outputs) for graph in graphs.values()
        ):
            return None
        branches = [self.block(graphs[name]) for name in ("then_branch", "else_branch")]
        condition = self._truth(node.inputs[0])
        return Statement([*node.outputs], condition, "result", kind=Construct.IF, bodies=branches)

    def _loop(self, step: Step) -> Statement | None:
        node, body = step.node, subgraphs(step.node)["body"]
        (limit, condition), state = [*node.inputs, None, None][:2], node.inputs[2:]
        if not (limit or condition) or len(body.inputs) != 2 + len(state):
            return None
        runs = all(self._is_positive(value) for value in (limit, condition) if value)
        if (statement := self._repeating(node, Construct.LOOP, state, runs)) is None:
            return None
        statement.code = self._count(limit) if limit else ()
        statement.condition = self._truth(condition) if condition else ("True",)
        self._operands.sizes.count(body.inputs[0])
        statement.bodies = [self._body(body, lambda: self._truth(body.outputs[0]))]
        return statement

    def _scan(self, step: Step) -> Statement | None:
        node, body = step.node, subgraphs(step.node)["body"]
        count = len(node.inputs) - step.attributes["num_scan_inputs"]
        if not is_plain_scan(step) or not 0 <= count < len(node.inputs) == len(body.inputs):
            return None
        scanned = node.inputs[count:]
        runs = any(next(iter(self._facts[value].shape or ()), None) for value in scanned)
        if statement := self._repeating(node, Construct.SCAN, node.inputs[:count], runs):
            statement.scanned = [*map(self._operands.tensor, scanned)]
            statement.bodies = [self._body(body)]
        return statement

    def _repeating(
        self, node: ir.Node, kind: Construct, state: Sequence[ir.Value | None], runs: bool
    ) -> Statement | None:
        """What a Loop and a Scan share. `runs` says that there is at least one trip."""
        results = list(subgraphs(node)["body"].outputs)[kind == Construct.LOOP :]
        blanks = ["" if runs else self._blank(value) for value in results[len(state) :]]
        if None in blanks or not len(state) <= len(results) == len(node.outputs):
            return None
        statement = Statement([*node.outputs], (), "state", kind=kind)
        statement.state = [*map(self._operands.tensor, state)]
        statement.blanks = [blank or "" for blank in blanks]
        return statement if self._loops < _MOST_LOOPS else None

    def _body(self, graph: ir.Graph, flag: Callable[[], Code] | None = None) -> Block:
        self._loops += 1
        block = self._whole(graph)
        self._loops -= 1
        if flag:
            block.results[0] = flag()
        return _without_unused(block)

    def _truth(self, value: ir.Value | None) -> Code:
        array = self._operands.small(value)
        if array is not None and array.size == 1:
            return (literal(bool(array.item())),)
        return self._operands.tensor(value)

    def _count(self, value: ir.Value) -> Code:
        sizes, array = self._operands.sizes.found.get(value), self._operands.small(value)
        if array is not None and array.size == 1:
            return (literal(array.item()),)
        if sizes and len(sizes.items) == 1:
            return sizes.items[0].code
        return (*self._operands.tensor(value), ".item()")

    def _is_positive(self, value: ir.Value) -> bool:
        array = self._facts.constant(value)
        return array is not None and array.size == 1 and array.item() > 0

    def _blank(self, emitted: ir.Value) -> str | None:
        """Its type, for a loop that makes no trip. None if only the lowering's trial trip tells."""
        for kind in (declared(emitted), self._facts[emitted]):
            if kind.is_fixed and kind.dtype:
                return f", {literal(kind.shape)}, {dtype_text(kind.dtype)}"
        return None

    def _lowered(self, step: Step) -> Statement:
        node, name = step.node, self._function(step)
        inputs = [self._operands.of_op(step, index) for index in range(len(node.inputs))]
        while inputs and inputs[-1] == ("None",) and not subgraphs(node):
            inputs.pop()
        graphs, defaults = subgraphs(node), self.functions[name].defaults
        bodies = []
        for key, value in step.attributes.items():
            if key not in step.lowering.parameters:
                continue
            if key in graphs:
                bodies.append(self.block(graphs[key], key))
                inputs.append((f"{key}={_subgraph(key, graphs[key])}",))
            elif key not in defaults or literal(defaults[key]) != literal(value):
                inputs.append((f"{key}={attribute_text(key, value)}",))
        wanted = step.info.wanted
        if wanted != (True,) and (len(wanted) > 1 or "node" in step.lowering.parameters):
            inputs.append((f"outputs={len(wanted) if all(wanted) else literal(wanted)}",))
        code = call(f"ops.{name}", *inputs)
        statement = Statement([*node.outputs], code, name.rstrip("_"), bodies=bodies)
        if len(wanted) > 1:
            formal = [names.identifier(p.name, "y") for p in step.signature.schema.outputs]
            statement.formal_names = (formal + formal[-1:] * len(wanted))[: len(wanted)]
        return statement

    def _function(self, step: Step) -> str:
        key = step.info.op, step.info.version
        if key not in self._names:
            name = names.function_name(step.node.op_type)
            name = self._names[key] = names.unique(name, self.functions, HELPERS)
            bare = ir.Node(step.node.domain, step.node.op_type, [])
            defaults = Step(bare, step.opset).attributes.items()
            taken = {k: value for k, value in defaults if k in step.lowering.parameters}
            self.functions[name] = Function(step, taken)
        return self._names[key]


def attribute_text(name: str, value: Any) -> str:
    if isinstance(value, np.ndarray):
        if value.size == 0:
            return f"paddle.zeros({literal(value.shape)}, {dtype_text(value.dtype)}).numpy()"
        return f"ops.array({literal(value)}, {dtype_text(value.dtype)})"
    if name in _DTYPE_ATTRIBUTES and isinstance(value, int) and dtypes.has_dtype(value):
        return dtype_text(ir.DataType(value))
    return literal(value)


def _subgraph(name: str, graph: ir.Graph) -> str:
    arguments = [name]
    for kind in map(declared, graph.outputs):
        arguments.append(f"({kind.dtype and dtype_text(kind.dtype)}, {literal(kind.shape)})")
    if any(node.op_type == "Loop" for node in ir.traversal.RecursiveGraphIterator(graph)):
        arguments.append("has_loop=True")
    return f"ops.subgraph({', '.join(arguments)})"


def _only_decides(test: Statement, branch: Statement) -> bool:
    """Whether it can stand in the `if` itself."""
    plain = test.kind == Construct.ASSIGN and not test.bodies and not test.member
    if not plain or len(test.outputs) != 1 or branch.code != (value := test.outputs[0],):
        return False
    return len(value.uses()) == 1 and not value.is_graph_output()


def _without_unused(block: Block) -> Block:
    read, kept = set(values_in(*block.results)), []
    for statement in reversed(block.statements):
        if not read.isdisjoint(statement.outputs):
            read.update(statement.reads)
            kept.append(statement)
    return replace(block, statements=kept[::-1])
