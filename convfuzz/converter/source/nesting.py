"""Gathers statements into sublayers: by the exporter's scopes, or else where a run repeats."""

from __future__ import annotations

import itertools
import re
from collections import Counter
from collections.abc import Container

import onnx_ir as ir

from convfuzz.converter.source import names, scopes
from convfuzz.converter.source.program import Block, Member, Statement, call, free_in, within

_DEEPEST = 12
_FEWEST = 3
"""A scope of fewer statements and no weights reads better in its parent."""
_FEWEST_REPEATED = 4
_LEAST_SAVED = 5
_MOST_RUNS = 24
_REACH = 64
"""A value that skips more statements than this passes blocks by, and is no part of one."""
_INDEXED = re.compile(r"(?:(.*)\.)?([0-9]{1,6})")

_Outline = tuple[str, ...]


def nested(model: Block, stored: Container[ir.Value]) -> Block:
    statements = _Nester(model, stored).body(model.statements, ())
    while len(others := [s for s in statements if s.name != "size" or s.member]) == 1:
        if not (member := others[0].member) or not member.block:
            break
        place = statements.index(others[0])  # A wrapper around the whole model.
        statements[place : place + 1] = member.block.statements
    return Block(model.inputs, statements, model.results)


class _Nester:
    def __init__(self, model: Block, stored: Container[ir.Value]) -> None:
        self._reads, self._stored = model.reads, stored

    def body(self, statements: list[Statement], outer: tuple[str, ...]) -> list[Statement]:
        statements = scopes.placed(statements, self._stored)
        for statement in statements:
            for body in statement.bodies:
                body.statements = self.body(body.statements, statement.scope or ())
        depth = len(scopes.shared([outer, *(statement.scope or () for statement in statements)]))
        return self._by_scope(statements, depth)

    def _by_scope(self, statements: list[Statement], depth: int) -> list[Statement]:
        result: list[Statement] = []
        ordered = scopes.gathered(statements, depth)
        for key, run in itertools.groupby(ordered, lambda s: (s.scope or ())[depth:][:1]):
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
        block.inputs.sort(key=lambda v: names.ROLE in v.meta or v.dtype == ir.DataType.BOOL)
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
        result: list[Statement] = []
        lists: list[list[Member]] = []
        for index, run in enumerate(runs):
            if outlines[index] is not None:
                result += run
            elif index in blocks:
                inner = [statement for part in runs[index : blocks[index]] for statement in part]
                result.append(self._sublayer(inner))
                member, previous = result[-1].member, result[-2].member if index else None
                assert member
                if name := _named_by_layers(inner):
                    member.name = name
                elif lists and lists[-1][-1] is previous:
                    lists[-1].append(member)
                else:
                    lists.append([member])
        for number, members in enumerate(found for found in lists if len(found) > 1):
            for place, member in enumerate(members):
                member.name, member.index = f"blocks_{number + 1}" if number else "blocks", place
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
    best: tuple[int, list[range]] = _LEAST_SAVED - 1, []
    for sequence, found in places.items():
        length = sum(len(outline or ()) for outline in sequence)
        if length >= _FEWEST_REPEATED and (saved := length * (len(found) - 1)) > best[0]:
            best = saved, found
    return best[1]


def _named_by_layers(statements: list[Statement]) -> str:
    """As res2_0 for res2_0_conv and res2_0_bn. Empty if their names tell no such thing."""
    layers = [statement.member.name for statement in statements if statement.member]
    name = names.shared_start(layers) if len(set(layers)) > 1 else ""
    return name if name[-1:].isdigit() else ""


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
