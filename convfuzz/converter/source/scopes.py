"""Gives every statement a scope, and puts those of one scope next to each other."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Container, Hashable, Iterable, Sequence
from typing import TypeVar

import onnx_ir as ir

from convfuzz.converter.source import names
from convfuzz.converter.source.program import Statement

Scope = tuple[str, ...]
_Item = TypeVar("_Item", bound=Hashable)


def shared(scopes: Sequence[Scope]) -> Scope:
    levels = zip(*scopes, strict=False)
    return tuple(level[0] for level in itertools.takewhile(lambda x: len(set(x)) == 1, levels))


def placed(statements: list[Statement], stored: Container[ir.Value]) -> list[Statement]:
    """What is computed from weights alone moves to its first reader, and takes its scope."""
    sources = _sources(statements)
    preparing: set[Statement] = set()
    for statement in statements:
        made = {
            value
            for source in sources[statement]
            if source in preparing
            for value in source.outputs
        }
        if statement.reads and all(value in stored or value in made for value in statement.reads):
            preparing.add(statement)
    main = [statement for statement in statements if statement not in preparing]
    _fill(main, sources)
    _hoist(main, sources, stored)
    ordered = _after_their_sources([*main, *statements], sources.__getitem__) or statements
    scope: Scope | None = ()
    for statement in reversed(ordered):
        if statement in preparing:
            statement.scope, statement.name = scope, "weight"
        scope = statement.scope
    return ordered


def _fill(statements: list[Statement], sources: dict[Statement, list[Statement]]) -> None:
    """One without a scope gets the one that is around both its source and its reader."""
    telling = [statement for statement in statements if statement.name != "cast"]
    if 2 * sum(statement.scope is not None for statement in telling) < len(telling):
        # An optimiser has replaced most nodes, and the rest would give fragments of layers.
        for statement in statements:
            statement.scope = ()
    before: dict[Statement, Scope | None] = {}
    after: dict[Statement, Scope | None] = {}
    for statement in statements:
        inherited = (before[source] for source in sources[statement] if source in before)
        before[statement] = next(inherited, None) if statement.scope is None else statement.scope
    for statement in reversed(statements):
        if statement.scope is None:
            statement.scope = shared([before[statement] or (), after.get(statement) or ()])
        else:
            after[statement] = statement.scope
        after.update(dict.fromkeys(sources[statement], after.get(statement)))


def _hoist(
    statements: list[Statement],
    sources: dict[Statement, list[Statement]],
    stored: Container[ir.Value],
) -> None:
    """An exporter leaves what all layers share, such as a mask, in the first that needs it."""
    readers: dict[Statement, set[Scope]] = {statement: set() for statement in sources}
    for statement in statements:
        for source in sources[statement]:
            readers[source].add(statement.scope or ())
    for statement in statements:
        own = statement.scope or ()
        around = shared([own, *readers[statement]])
        if own == around or own not in readers[statement] or statement.member:
            continue
        inside = own[: len(around) + 1]
        if any(value in stored for value in statement.reads) or any(
            (source.scope or ())[: len(inside)] == inside for source in sources[statement]
        ):
            continue
        statement.scope = around
        if statement.name == "where":
            statement.outputs[0].meta[names.ROLE] = "mask"


def gathered(statements: list[Statement], depth: int) -> list[Statement]:
    """With each scope at this depth in one piece, if they do not wait for each other."""
    units: dict[Hashable, list[Statement]] = {}
    keys = {s: (s.scope or ())[depth:][:1] or s for s in statements}
    for statement in statements:
        units.setdefault(keys[statement], []).append(statement)
    sources = _sources(statements)

    def needed(key: Hashable) -> list[Hashable]:
        return [keys[source] for s in units[key] for source in sources[s] if keys[source] != key]

    places = {statement: index for index, statement in enumerate(statements)}
    order = _after_their_sources(sorted(units, key=lambda key: places[units[key][-1]]), needed)
    return [statement for key in order for statement in units[key]] if order else statements


def _sources(statements: list[Statement]) -> dict[Statement, list[Statement]]:
    made = {value: statement for statement in statements for value in statement.outputs}
    return {s: [made[value] for value in s.reads if value in made] for s in statements}


def _after_their_sources(
    items: Iterable[_Item], sources: Callable[[_Item], Iterable[_Item]]
) -> list[_Item] | None:
    """In their own order as far as may be, which graphlib does not keep. None for a cycle."""
    done: dict[_Item, None] = {}
    for item in items:
        path = {} if item in done else {item: iter(sources(item))}
        while path:
            last = next(reversed(path))
            source = next((source for source in path[last] if source not in done), None)
            if source is None:
                done[path.popitem()[0]] = None
            elif source in path:
                return None
            else:
                path[source] = iter(sources(source))
    return list(done)
