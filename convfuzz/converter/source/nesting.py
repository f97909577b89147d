"""Gathers statements into sublayers: by the exporter's scopes, or else where a run repeats."""

from __future__ import annotations

import itertools
import re
from collections import Counter
from collections.abc import Container, Iterator, Sequence

import onnx_ir as ir

from convfuzz.converter.source import names
from convfuzz.converter.source.program import Block, Member, Statement, call, free_in, within

_DEEPEST = 12
_FEWEST = 3
"""A scope of fewer statements and no weights reads better in its parent."""
_FEWEST_REPEATED = 4
_MOST_RUNS = 24
_REACH = 64
"""A value that skips more statements than this passes blocks by, and is no part of one."""
_INDEXED = re.compile(r"(?:(.*)\.)?([0-9]{1,6})")

_Outline = tuple[str, ...]


def nested(model: Block, stored: Container[ir.Value]) -> Block:
    statements = _Nester(model, stored).body(model.statements, ())
    while len(statements) == 1 and (member := statements[0].member) and member.block:
        statements = member.block.statements  # A wrapper around the whole model.
    return Block(model.inputs, statements, model.results)


class _Nester:
    def __init__(self, model: Block, stored: Container[ir.Value]) -> None:
        self._reads, self._stored = model.reads, stored

    def body(self, statements: list[Statement], outer: tuple[str, ...]) -> list[Statement]:
        statements = self._in_order(statements)
        for statement in statements:
            for body in statement.bodies:
                body.statements = self.body(body.statements, statement.scope or ())
        depth = len(_shared([outer, *(statement.scope or () for statement in statements)]))
        return self._by_scope(statements, depth)

    def _in_order(self, statements: list[Statement]) -> list[Statement]:
        """Each with a scope. What is computed from weights alone waits for its first reader."""
        waiting: dict[ir.Value, Statement] = {}
        ordered: dict[Statement, None] = {}
        for statement in statements:
            reads = statement.reads
            if reads and all(value in self._stored or value in waiting for value in reads):
                waiting.update(dict.fromkeys(statement.outputs, statement))
                continue
            for source in _sources(statement, waiting, ordered):
                source.scope = statement.scope
            ordered[statement] = None
        result = [*(ordered | dict.fromkeys(waiting.values()))]
        runs = [[*run] for _, run in itertools.groupby(result, lambda s: s.scope is None)]
        for index, run in enumerate(runs):
            if run[0].scope is None:
                inside = 0 < index < len(runs) - 1
                around = [runs[index - 1][-1], runs[index + 1][0]] if inside else []
                scope = _shared([statement.scope or () for statement in around])
                for statement in run:
                    statement.scope = scope
        return result

    def _by_scope(self, statements: list[Statement], depth: int) -> list[Statement]:
        result: list[Statement] = []
        for key, run in itertools.groupby(statements, lambda s: (s.scope or ())[depth:][:1]):
            members = list(run)
            if not key or depth >= _DEEPEST:
                result += self._by_repeats(members)
                continue
            path = (members[0].scope or ())[: depth + 1]
            inner = self._by_scope(members, depth + 1)
            if len(inner) == 1 and (member := inner[0].member):
                _name_after(member, path)
            elif len(inner) >= _FEWEST or any(map(self._has_weights, inner)):
                inner = [self._sublayer(inner)]
                assert inner[0].member
                _name_after(inner[0].member, path)
            result += inner
        return result

    def _has_weights(self, statement: Statement) -> bool:
        layers = any(inner.member for inner in within([statement]))
        return layers or any(value in self._stored for value in statement.reads)

    def _sublayer(self, statements: list[Statement]) -> Statement:
        block = Block([], statements, [])
        reads = block.reads
        # A tensor belongs to the innermost layer that holds all its readers.
        block.inputs = [
            value
            for value in free_in(block)
            if value not in self._stored or reads[value] < self._reads[value]
        ]
        outputs = [v for s in statements for v in s.outputs if reads[v] < self._reads[v]]
        block.results = [(value,) for value in outputs]
        code = call(Member("block", block=block), *((value,) for value in block.inputs))
        return Statement(outputs, code, statements[-1].name)

    def _by_repeats(self, statements: list[Statement]) -> list[Statement]:
        runs = self._between_bottlenecks(statements)
        outlines: list[_Outline | None] = [tuple(map(_outline, run)) for run in runs]
        # A block starts with a layer, and an activation belongs to what comes before it.
        starts = [index for index, run in enumerate(runs) if any(map(self._has_weights, run))]
        blocks: dict[int, int] = {}
        while found := _commonest(outlines, starts):
            for span in found:
                blocks[span.start] = span.stop
                outlines[span.start : span.stop] = [None] * len(span)
        result, numbers = [], itertools.count()
        for index, run in enumerate(runs):
            if outlines[index] is not None:
                result += run
            elif index in blocks:
                inner = [statement for part in runs[index : blocks[index]] for statement in part]
                result.append(self._sublayer(inner))
                _name_by_layers(result[-1], inner, numbers)
        return result

    def _between_bottlenecks(self, statements: list[Statement]) -> list[list[Statement]]:
        """Runs that hand one value on. What many of them read, such as a mask, does not count."""
        made = {value: index for index, s in enumerate(statements) for value in s.outputs}
        last = {value: index for index, s in enumerate(statements) for value in s.reads}
        changes = Counter[int]()
        for value, end in last.items():
            start = made.get(value, 0)
            if value not in self._stored and end - start <= min(len(statements) // 2, _REACH):
                changes[start] += 1
                changes[end] -= 1
        runs: list[list[Statement]] = [[]]
        crossing = 0
        for index, statement in enumerate(statements):
            runs[-1].append(statement)
            crossing += changes[index]
            if crossing <= 1:
                runs.append([])
        return [run for run in runs if run]


def _commonest(outlines: list[_Outline | None], starts: list[int]) -> list[range]:
    """The places of the sequence of runs that saves the most lines as a class, if any does."""
    places: dict[tuple[_Outline | None, ...], list[range]] = {}
    for start in starts:
        for stop in range(start + 1, min(start + _MOST_RUNS, len(outlines)) + 1):
            if outlines[stop - 1] is None:
                break
            found = places.setdefault(tuple(outlines[start:stop]), [])
            if not found or found[-1].stop <= start:
                found.append(range(start, stop))
    best: tuple[int, list[range]] = 0, []
    for sequence, found in places.items():
        length = sum(len(outline or ()) for outline in sequence)
        if length >= _FEWEST_REPEATED and (saved := length * (len(found) - 1)) > best[0]:
            best = saved, found
    return best[1]


def _name_by_layers(call: Statement, inner: list[Statement], numbers: Iterator[int]) -> None:
    """As res2_0 for res2_0_conv and res2_0_bn. Without such a name it is one of a list."""
    assert call.member
    layers = [statement.member.name for statement in inner if statement.member]
    name = names.shared_start(layers) if len(set(layers)) > 1 else ""
    if name[-1:].isdigit():
        call.member.name = name
    else:
        call.member.name, call.member.index = "blocks", next(numbers)


def _sources(
    reader: Statement, waiting: dict[ir.Value, Statement], ordered: dict[Statement, None]
) -> Iterator[Statement]:
    """Adds to `ordered` the waiting statements that `reader` needs, each after its own."""
    pending = [reader]
    while True:
        needed = (waiting[value] for value in pending[-1].reads if value in waiting)
        if source := next((s for s in needed if s not in ordered), None):
            pending.append(source)
        elif (done := pending.pop()) is reader:
            return
        else:
            ordered[done] = None
            yield done


def _shared(scopes: Sequence[tuple[str, ...]]) -> tuple[str, ...]:
    levels = zip(*scopes, strict=False)
    return tuple(level[0] for level in itertools.takewhile(lambda x: len(set(x)) == 1, levels))


def _outline(statement: Statement) -> str:
    member = statement.member
    return member.constructor or str(id(member)) if member else statement.name


def _name_after(member: Member, path: tuple[str, ...]) -> None:
    name, member.index, member.from_scope = path[-1], None, True
    if indexed := _INDEXED.fullmatch(name):
        name, member.index = indexed[1] or "layers", int(indexed[2])
        name = "layers" if path[-2:-1] == (name,) else name
    member.name = names.identifier(name, "block")
    if member.block and not member.block.name:
        member.block.name = names.identifier(path[-2] if len(path) > 1 else "")
