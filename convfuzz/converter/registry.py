"""Which function lowers which versions of an op, and how a node becomes its arguments."""

from __future__ import annotations

import functools
import importlib
import inspect
import pkgutil
import traceback
import typing
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

from convfuzz.converter import ops

Function = TypeVar("Function", bound=Callable[..., Any])


@dataclass(frozen=True)
class Node:
    """What a lowering learns of its node by taking an argument named `node`."""

    op: str
    version: int
    wanted: tuple[bool, ...]
    """For each output that the node lists, whether it has a name."""

    def wants(self, index: int) -> bool:
        return index < len(self.wanted) and self.wanted[index]


@dataclass(frozen=True)
class TypeVariables:
    """Those of a schema. A variadic last one repeats; "" is one whose operands may differ."""

    input_types: tuple[str, ...]
    output_types: tuple[str, ...]
    only_bool: frozenset[str]

    def input_type(self, index: int) -> str:
        return self.input_types[min(index, len(self.input_types) - 1)]

    def output_type(self, index: int) -> str:
        return self.output_types[min(index, len(self.output_types) - 1)]


@dataclass(frozen=True)
class Lowering:
    versions: tuple[int, int]
    function: Callable[..., Any]
    widen: bool = True
    folds: bool = True

    @functools.cached_property
    def parameters(self) -> Mapping[str, inspect.Parameter]:
        return inspect.signature(self.function).parameters

    @functools.cached_property
    def marks(self) -> dict[str, str]:
        """The arguments annotated `Ints` or `Int`, with or without `| None`."""
        hints = typing.get_type_hints(self.function, include_extras=True)
        return {
            name: option.__metadata__[0]
            for name, hint in hints.items()
            for option in (hint, *typing.get_args(hint))
            if hasattr(option, "__metadata__")
        }

    def mark_at(self, index: int) -> str | None:
        """That of the argument which takes this input."""
        return self._marks_in_order[index] if index < len(self._marks_in_order) else None

    @functools.cached_property
    def _marks_in_order(self) -> list[str | None]:
        kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
        return [self.marks.get(name) for name, p in self.parameters.items() if p.kind == kind]


_LOWERINGS: dict[str, list[Lowering]] = {}

ORIGINS: dict[Lowering, tuple[str, int]] = {}
"""The module and a line of the statement that registered each, which written source copies."""


def _register(op: str, lowering: Lowering) -> None:
    first, last = lowering.versions
    others = _LOWERINGS.setdefault(op, [])
    if any(first <= other.versions[1] and other.versions[0] <= last for other in others):
        raise ValueError(f"two lowerings claim a version of {op} within {lowering.versions}")
    others.append(lowering)
    frames = traceback.walk_stack(inspect.currentframe())
    frame, line = next(entry for entry in frames if entry[0].f_code.co_name == "<module>")
    ORIGINS[lowering] = frame.f_globals["__name__"], line


def lowers(
    op: str, *, versions: tuple[int, int], widen: bool = True, folds: bool = True
) -> Callable[[Function], Function]:
    """Register a function as the lowering of these schema versions of `op`, both included.

    Inputs are passed by position, None if omitted. Attributes are passed by name, with the
    schema's defaults filled in. Several outputs are returned as a tuple; a list is a sequence.

    With `widen`, the function sees only int32, int64, float32 and float64 (and bool where the
    schema allows nothing else), and its results are cast back to the dtypes that the schema ties
    to an input. `folds=False` is for ops whose results differ from run to run.
    """

    def register(function: Function) -> Function:
        _register(op, Lowering(versions, function, widen, folds))
        return function

    return register


@functools.cache
def lowerings() -> Mapping[str, list[Lowering]]:
    for module in pkgutil.iter_modules(ops.__path__):
        importlib.import_module(f"{ops.__name__}.{module.name}")
    return _LOWERINGS


def find(op: str, version: int) -> Lowering | None:
    candidates = lowerings().get(op, ())
    return next((c for c in candidates if c.versions[0] <= version <= c.versions[1]), None)
