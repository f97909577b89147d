"""Writes a block as a `forward` method, and names its variables as it goes."""

from __future__ import annotations

import builtins
import re
from collections.abc import Iterable, Mapping, Sequence

import onnx_ir as ir

from convfuzz.converter.source import names
from convfuzz.converter.source.program import (
    Block,
    Code,
    Construct,
    Member,
    Part,
    ShapeOf,
    Statement,
    free_in,
    needs,
    values_in,
    within,
)

_GENERIC = ("x", "y", "z")
_AVOIDED = names.GLOBALS | vars(builtins).keys() - {"input"}
_TRUE = ("True",)


def forward(
    block: Block,
    parameters: Sequence[str],
    attributes: Mapping[Member | ir.Value, str],
    is_root: bool,
) -> list[str]:
    """`attributes` has the name of each layer, and of each tensor that the class owns."""
    method = _Method(block, attributes)
    method.variables.update(zip(block.inputs, parameters, strict=True))
    # The model's outputs have their names in its own method only.
    generic = {} if is_root else {v: "" for v in values_in(*block.results) if v.is_graph_output()}
    lines = method.statements(block, set(parameters), generic)
    lines = _rolled(lines, attributes.values(), {*method.variables.values(), *method.extras})
    results = ", ".join(map(method.text, block.results)) or "()"
    if (
        lines
        and block.statements[-1].kind == Construct.ASSIGN
        and lines[-1].startswith(f"{results} = ")
    ):
        results = lines.pop().removeprefix(f"{results} = ")
    signature = f"def forward({', '.join(['self', *parameters])}):"
    return [signature, *indented([*lines, f"return {results}"])]


def indented(lines: Iterable[str]) -> list[str]:
    return [line and f"    {line}" for line in lines] or ["    pass"]


def _assignment(targets: Sequence[str], sources: Sequence[str]) -> list[str]:
    pairs = [(a, b) for a, b in zip(targets, sources, strict=True) if a != b]
    return [" = ".join(", ".join(side) for side in zip(*pairs, strict=True))] if pairs else []


def _rolled(lines: list[str], attributes: Iterable[str], taken: set[str]) -> list[str]:
    """With a `for` in place of lines that call each layer of a list in turn, and alike."""
    lists = [name.partition("[")[0] for name in attributes if "[" in name]
    item = names.unique("layer", taken)
    for name in dict.fromkeys(lists):
        second = re.compile(rf"( *)(\w+)((?:, \w+)*) = self\.{name}\[1\]\((\w+)([\w., ]*)\)")
        found = (
            (i - 1, match) for i, text in enumerate(lines) if (match := second.fullmatch(text))
        )
        start, match = next(found, (-1, None))
        if match is None or start < 0:
            continue
        margin, result, more, argument, rest = match.groups()
        head, count = f"{margin}{result}{more} = ", lists.count(name)
        calls = [f"{head}self.{name}[{index}]({argument}{rest})" for index in range(count)]
        # The first may take its argument under another name, which no other argument may have.
        first = lines[start].removeprefix(f"{head}self.{name}[0](").removesuffix(f"{rest})")
        renames = argument == result and argument not in rest.split(", ") and first.isidentifier()
        if lines[start + 1 : start + count] == calls[1:] and (first == argument or renames):
            lines[start : start + count] = [
                *(margin + line for line in _assignment([argument], [first])),
                f"{margin}for {item} in self.{name}:",
                f"    {head}{item}({argument}{rest})",
            ]
    return lines


class _Method:
    def __init__(self, block: Block, attributes: Mapping[Member | ir.Value, str]) -> None:
        self._attributes = attributes
        self.variables: dict[ir.Value, str] = {}
        self.extras: set[str] = set()
        """Variables that hold no value of the graph."""
        self._readers: dict[ir.Value, list[Statement]] = {}
        for statement in within(block.statements):
            for value in _operands(statement):
                self._readers.setdefault(value, []).append(statement)

    def text(self, code: Code) -> str:
        return "".join(map(self._part, code))

    def _part(self, part: Part) -> str:
        if isinstance(part, str):
            return part
        if isinstance(part, ShapeOf):
            return f"{self._part(part.value)}.shape"
        if isinstance(part, ir.Value) and part in self.variables:
            return self.variables[part]
        return f"self.{self._attributes[part]}"

    def statements(
        self,
        block: Block,
        busy: set[str],
        wanted: Mapping[ir.Value, str],
        kept: Iterable[ir.Value] = (),
    ) -> list[str]:
        """A name is free again once the block's own value in it has no reader left.

        `wanted` has the names that its results are assigned to at its end. Those `kept`, such as
        a loop's counter, hold their names throughout.
        """
        own = {*block.inputs, *(value for s in block.statements for value in s.outputs)}
        last: dict[ir.Value, Statement | None] = {v: s for s in block.statements for v in needs(s)}
        last |= dict.fromkeys([*values_in(*block.results), *kept])
        busy, lines = busy - {self.variables[v] for v in block.inputs if v not in last}, []
        for statement in block.statements:
            ended = [v for v in needs(statement) if v in own and last[v] is statement]
            if statement.kind == Construct.ASSIGN:
                lines += self._functions(statement, busy)
                busy -= {self.variables[value] for value in ended}
                code = self.text(statement.code)
                targets = [
                    self._target(statement, value, ended, busy, wanted) if value in last else "_"
                    for value in statement.outputs
                ]
                lines += _assignment([", ".join(targets)], [code])
                continue
            write = self._if if statement.kind == Construct.IF else self._loop
            lines += write(statement, ended, busy, wanted)
            busy -= {self.variables[value] for value in ended}
            busy |= {self.variables[value] for value in statement.outputs if value in last}
        return lines

    def _target(
        self,
        statement: Statement,
        value: ir.Value,
        ended: list[ir.Value],
        busy: set[str],
        wanted: Mapping[ir.Value, str],
    ) -> str:
        name = wanted.get(value)
        if name is None or name in busy:
            name = names.of_value(value)
        if not name and statement.formal_names:
            name = statement.formal_names[statement.outputs.index(value)]
        name = name or self._inherited(statement, ended, busy)
        busy.add(name := names.unique(name, busy, _AVOIDED))
        self.variables[value] = name
        return name

    def _inherited(self, statement: Statement, ended: list[ir.Value], busy: set[str]) -> str:
        """A chain of steps keeps one name, and each side of a fork gets its own."""
        operands = [value for value in _operands(statement) if value in self.variables]
        member = statement.member
        if len(operands) == 1 and operands[0] in ended and len(self._readers[operands[0]]) == 1:
            name = self.variables[operands[0]]
            if (name in _GENERIC or not member) and name not in busy:
                return name
        forks = len(operands) == 1 and len(self._readers[operands[0]]) > 1
        if member and (forks or "x" in busy) and not self._leads_to_layer(statement):
            name = self._attributes[member].partition("[")[0]
            if name not in names.GLOBALS and len(statement.outputs) == 1:
                return name
        if not member and not operands:
            return statement.name
        return next((name for name in _GENERIC if name not in busy), statement.name)

    def _leads_to_layer(self, statement: Statement) -> bool:
        while len(readers := self._readers.get(statement.outputs[0], [])) == 1:
            statement = readers[0]
            if len([v for v in _operands(statement) if v not in self._attributes]) > 1:
                return False
            if statement.member:
                return True
        return False

    def _fresh(self, values: Iterable[ir.Value], otherwise: str, busy: set[str]) -> list[str]:
        found = []
        for value in values:
            found.append(names.unique(names.of_value(value) or otherwise, busy))
            busy.add(found[-1])
            self.variables[value] = found[-1]
        return found

    def _functions(self, statement: Statement, busy: set[str]) -> list[str]:
        """Subgraphs that a lowering calls. Their names are among `names.GLOBALS`."""
        lines = []
        for body in statement.bodies:
            parameters = self._fresh(body.inputs, "x", inner := set(busy))
            steps = self.statements(body, inner, {})
            steps.append(f"return [{', '.join(map(self.text, body.results))}]")
            lines += [f"def {body.name}({', '.join(parameters)}):", *indented(steps)]
        return lines

    def _results(
        self,
        values: Sequence[ir.Value],
        otherwise: str,
        busy: set[str],
        wanted: Mapping[ir.Value, str],
    ) -> list[str]:
        for value in values:
            name = wanted.get(value) or names.of_value(value) or otherwise
            busy.add(name := names.unique(name, busy))
            self.variables[value] = name
        return [self.variables[value] for value in values]

    def _if(
        self,
        statement: Statement,
        _: list[ir.Value],
        busy: set[str],
        wanted: Mapping[ir.Value, str],
    ) -> list[str]:
        targets = self._results(statement.outputs, "result", set(busy), wanted)
        lines = []
        heads = (f"if {self.text(statement.code)}:", "else:")
        for head, body in zip(heads, statement.bodies, strict=True):
            steps = self.statements(body, set(busy), _wanted(body.results, targets))
            steps += _assignment(targets, [*map(self.text, body.results)])
            lines += [head, *indented(steps)]
        return lines

    def _loop(
        self,
        statement: Statement,
        ended: list[ir.Value],
        busy: set[str],
        wanted: Mapping[ir.Value, str],
    ) -> list[str]:
        (body,), count = statement.bodies, len(statement.state)
        still_read = {*free_in(body), *values_in(statement.code, *statement.scanned)}
        busy = busy - {self.variables[value] for value in ended if value not in still_read}
        initial = [*map(self.text, statement.state)]
        state = self._results(statement.outputs[:count], "state", busy, wanted)
        lists = self._results(statement.outputs[count:], "steps", busy, wanted)
        is_loop = statement.kind == Construct.LOOP
        self.variables.update(zip(body.inputs[2 * is_loop :], state, strict=False))
        following, flag = body.results[is_loop:][:count], ""
        if is_loop and not statement.condition == body.results[0] == _TRUE:
            busy.add(flag := names.unique("proceed", busy))
            self.extras.add(flag)
            state, following = [*state, flag], [*following, body.results[0]]
            initial.append(self.text(statement.condition))
        lines = _assignment(state, initial) + [f"{name} = []" for name in lists]
        head = self._head(statement, flag, busy)
        steps = [f"if not {flag}:", "    break"] if flag and head.startswith("for") else []
        steps += self.statements(body, busy, _wanted(following, state), body.inputs[:is_loop])
        emitted = zip(lists, body.results[is_loop + count :], strict=True)
        steps += [f"{name}.append({self.text(code)})" for name, code in emitted]
        steps += _assignment(state, [*map(self.text, following)])
        if head.startswith("while") and (index := self.variables[body.inputs[0]]) != "_":
            lines, steps = [*lines, f"{index} = 0"], [*steps, f"{index} += 1"]
        stacks = zip(lists, statement.blanks, strict=True)
        lines += [head, *indented(steps)]
        return lines + [f"{name} = ops.stack({name}{blank})" for name, blank in stacks]

    def _head(self, statement: Statement, flag: str, busy: set[str]) -> str:
        (body,) = statement.bodies
        if statement.kind == Construct.SCAN:
            rows = self._fresh(body.inputs[len(statement.state) :], "row", busy)
            sources = ", ".join(f"ops.rows({self.text(code)})" for code in statement.scanned)
            sources = f"zip({sources}, strict=True)" if len(rows) > 1 else sources
            return f"for {', '.join(rows)} in {sources}:"
        index, always = body.inputs[:2]
        self.variables.update({index: "_", always: "_"})
        if index in body.reads:
            self._fresh([index], "i", busy)
        if not statement.code:
            return f"while {flag or True}:"
        return f"for {self.variables[index]} in range({self.text(statement.code)}):"


def _operands(statement: Statement) -> list[ir.Value]:
    """Without those of which it reads only the shape."""
    parts = (part for code in statement.codes for part in code)
    return [*dict.fromkeys(part for part in parts if isinstance(part, ir.Value))]


def _wanted(results: Sequence[Code], targets: Sequence[str]) -> dict[ir.Value, str]:
    pairs = zip(results, targets, strict=True)
    return {code[0]: name for code, name in pairs if isinstance(code[0], ir.Value)}
