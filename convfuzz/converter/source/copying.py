"""Copies the lowerings that a model uses, and all that they refer to, into one module."""

from __future__ import annotations

import ast
import builtins
import functools
import importlib
import inspect
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from onnx import TensorProto

from convfuzz.converter.errors import UnsupportedError
from convfuzz.converter.registry import ORIGINS, Lowering, lowerings
from convfuzz.converter.source.definitions import Definition, Reference, read

_INTERFACE = f"{__package__}.support.interface"
_STAND_INS = f"{__package__}.support.stand_ins"
_REPLACED = ("convfuzz.converter.registry", "convfuzz.converter.tensor.dtypes", "ml_dtypes")
"""The modules of which a stand-in replaces the definition that has its name."""
_NUMBERS = "onnx.TensorProto"

_HEAD = '''\
"""The ONNX ops of model.py as Paddle code, copied from convfuzz's converter."""

from __future__ import annotations

'''


class _Symbol(NamedTuple):
    module: str
    name: str
    """Empty for a whole module."""


@dataclass(frozen=True)
class Copy:
    text: str
    names: dict[str, str]
    """What each name of the interface that was asked for is called in the text."""
    data_files: list[Path]


@functools.lru_cache(maxsize=16)
def copied(used: frozenset[Lowering], interface: frozenset[str]) -> Copy:
    wanted = {name: _Symbol(_INTERFACE, name) for name in sorted(interface)}
    roots = [*map(_origin, used), *(d for symbol in wanted.values() for d in _defining(symbol))]
    definitions = _in_order(_reached(roots))
    names = _named(definitions)
    numbers = [f"{n} = {getattr(TensorProto, s.name)}\n" for s, n in names.items() if _is_number(s)]
    parts = [_HEAD, _imports(names), "\n", *numbers]
    for definition in definitions:
        gap = "\n\n" if isinstance(definition.node, ast.FunctionDef | ast.ClassDef) else "\n"
        parts += [gap, _renamed(definition, names)]
    files = {path: None for definition in definitions for path in definition.data_files}
    return Copy("".join(parts), {name: names[s] for name, s in wanted.items()}, list(files))


@functools.cache
def read_ahead() -> None:
    """Parse every lowering now, so that the processes which fork from this one need not."""
    _reached([_origin(lowering) for found in lowerings().values() for lowering in found])


def _is_ours(module: str) -> bool:
    return module.partition(".")[0] in ("convfuzz", "convfuzz_schemas")


def _is_number(symbol: _Symbol) -> bool:
    return symbol.module == _NUMBERS


def _origin(lowering: Lowering) -> Definition:
    module, line = ORIGINS[lowering]
    return next(definition for definition in read(module).definitions if line in definition.lines)


def _defining(symbol: _Symbol) -> list[Definition]:
    return read(symbol.module).defining[symbol.name] if _is_ours(symbol.module) else []


def _resolved(module: str, path: tuple[str, ...]) -> tuple[_Symbol, int] | None:
    """What a dotted name means in a module, and how many parts say so. None for a builtin."""
    name, rest = path[0], path[1:]
    if module in _REPLACED and name in read(_STAND_INS).defining:
        return _Symbol(_STAND_INS, name), 1
    if name in read(module).defining:
        return _Symbol(module, name), 1
    if name not in read(module).imports:
        return None
    home, there = read(module).imports[name]
    whole = f"{home}.{there}" if there else home
    if whole == _NUMBERS and rest and rest[0] in TensorProto.DataType.keys():  # noqa: SIM118
        return _Symbol(_NUMBERS, rest[0]), 2
    if (
        _is_ours(home)
        and there
        and not inspect.ismodule(vars(importlib.import_module(module))[name])
    ):
        return _resolved(home, (there, *rest))
    if (_is_ours(home) or home in _REPLACED) and rest and (found := _resolved(whole, rest)):
        return found[0], found[1] + 1
    if home.partition(".")[0] not in (*sys.stdlib_module_names, "numpy", "paddle"):
        raise UnsupportedError(f"{module} uses {whole}, which written source cannot import")
    return _Symbol(home, there), 1


@functools.cache
def _links(definition: Definition) -> list[tuple[Reference, _Symbol, int]]:
    found = ((r, _resolved(definition.module, r.path)) for r in definition.references)
    return [(reference, *meaning) for reference, meaning in found if meaning]


@functools.cache
def _effects(module: str) -> list[Definition]:
    """Statements that may fill a table, and so are needed though nothing refers to them."""

    def has_effect(definition: Definition) -> bool:
        decorators = getattr(definition.node, "decorator_list", ())
        callees = (ast.unparse(getattr(d, "func", d)).split(".") for d in decorators)
        found = (_resolved(module, tuple(path)) for path in callees)
        named = definition.names and not isinstance(definition.node, ast.For)
        return not named or any(meaning and _is_ours(meaning[0].module) for meaning in found)

    lowerings()
    origins = {_origin(lowering) for lowering, (home, _) in ORIGINS.items() if home == module}
    return [d for d in read(module).definitions if d not in origins and has_effect(d)]


@functools.cache
def _needs(definition: Definition) -> list[Definition]:
    referred = (d for _, symbol, _ in _links(definition) for d in _defining(symbol))
    return list(dict.fromkeys([*referred, *_effects(definition.module)]))


def _reached(roots: list[Definition]) -> set[Definition]:
    found, pending = set(), list(roots)
    while pending:
        if (definition := pending.pop()) not in found:
            found.add(definition)
            pending += _needs(definition)
    return found


def _in_order(definitions: set[Definition]) -> list[Definition]:
    """Each module after those that it refers to. The stand-ins, which others call, come first."""
    modules: dict[str, list[Definition]] = {}
    for definition in sorted(definitions, key=lambda d: (d.module, d.span)):
        modules.setdefault(definition.module, []).append(definition)
    first = modules.pop(_STAND_INS, [])

    def after_its_needs(module: str) -> Iterator[Definition]:
        own = modules.pop(module, [])
        for needed in dict.fromkeys(other.module for d in own for other in _needs(d)):
            yield from after_its_needs(needed)
        yield from own

    return first + [d for module in list(modules) for d in after_its_needs(module)]


def _named(definitions: list[Definition]) -> dict[_Symbol, str]:
    """Each keeps its name if no other has it and no local hides it, else its module's is added."""
    hidden: dict[_Symbol, set[str]] = {}
    spelt: dict[_Symbol, str] = {}
    for definition in definitions:
        for reference, symbol, _ in _links(definition):
            hidden.setdefault(symbol, set()).update(reference.hidden)
            spelt.setdefault(symbol, symbol.name or reference.path[0])
    names, taken = {}, set(vars(builtins))
    for symbol in sorted(hidden, key=lambda symbol: _is_ours(symbol.module)):
        name = f"ONNX_{symbol.name}" if _is_number(symbol) else spelt[symbol]
        if name in taken or name in hidden[symbol]:
            prefix = "_" * name.startswith("_") + symbol.module.rpartition(".")[2]
            name = f"{prefix.upper() if name.isupper() else prefix}_{name.lstrip('_')}"
        while name in taken or name in hidden[symbol]:
            name += "_"
        taken.add(name)
        names[symbol] = name
    return names


def _imports(names: dict[_Symbol, str]) -> str:
    taken: dict[tuple[bool, bool, str], list[str]] = {}
    for (module, there), name in sorted(names.items()):
        if not _is_ours(module) and module != _NUMBERS:
            key = module.partition(".")[0] not in sys.stdlib_module_names, bool(there), module
            given = there or module
            taken.setdefault(key, []).append(given if given == name else f"{given} as {name}")
    groups = ["", ""]
    for (installed, partly, module), items in sorted(taken.items()):
        groups[installed] += f"from {module} " * partly + f"import {', '.join(items)}\n"
    return "\n".join(groups)


def _renamed(definition: Definition, names: dict[_Symbol, str]) -> str:
    """Its text is edited in place, which keeps the comments."""
    text, (position, end), parts = read(definition.module).text, definition.span, []
    for reference, symbol, length in _links(definition):
        if (old := ".".join(reference.path[:length])) != names[symbol]:
            assert text[reference.start : reference.ends[length - 1]] == old.encode()
            parts += [text[position : reference.start], names[symbol].encode()]
            position = reference.ends[length - 1]
    return b"".join([*parts, text[position:end]]).decode()
