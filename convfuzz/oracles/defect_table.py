"""The cases on which an oracle has no vote, and those on which no difference is a fault."""

from __future__ import annotations

import functools
import importlib
import pkgutil
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from convfuzz.oracles import defects
from convfuzz_strategies.view import NodeView

RUNTIME = "onnxruntime"
REFERENCE = "reference"

Predicate = Callable[[NodeView], bool]


@dataclass(frozen=True)
class Witness:
    """A one-node model on which the oracle is silently wrong, with the results that are right."""

    opset: int
    graph: str
    """In ONNX's text format, from the signature on, with outputs of fixed shapes."""
    inputs: Mapping[str, Any] = field(default_factory=dict)
    expected: Sequence[Any] = ()
    """The values of each output; flat lists will do."""
    steady: bool = True
    """False if the oracle returns uninitialised memory, which is sometimes right by chance."""


@dataclass(frozen=True)
class Defect:
    oracle: str
    ops: tuple[str, ...]
    reason: str
    witness: Witness
    applies: Predicate


@dataclass(frozen=True)
class Threshold:
    ops: tuple[str, ...]
    reason: str
    applies: Predicate


_DEFECTS: list[Defect] = []
_THRESHOLDS: list[Threshold] = []


def defect(
    oracle: str, *ops: str, reason: str, witness: Witness
) -> Callable[[Predicate], Predicate]:
    """Register a predicate for the nodes on which an oracle may be silently wrong.

    An oracle that raises or crashes needs no entry, since it gives no answer anyway.
    """

    def register(applies: Predicate) -> Predicate:
        _DEFECTS.append(Defect(oracle, ops, reason, witness, applies))
        return applies

    return register


def threshold(*ops: str, reason: str) -> Callable[[Predicate], Predicate]:
    """Register a predicate for nodes that round a computed float which sits on a threshold.

    A target that matches the oracles on such a node passes. One that differs is undecided.
    """

    def register(applies: Predicate) -> Predicate:
        _THRESHOLDS.append(Threshold(ops, reason, applies))
        return applies

    return register


@functools.cache
def tables() -> tuple[Sequence[Defect], Sequence[Threshold]]:
    for module in pkgutil.iter_modules(defects.__path__):
        importlib.import_module(f"{defects.__name__}.{module.name}")
    return _DEFECTS, _THRESHOLDS


@functools.cache
def _entries(op: str) -> tuple[list[Defect], list[Threshold]]:
    known, thresholds = tables()
    return [d for d in known if op in d.ops], [t for t in thresholds if op in t.ops]


def known_defect(oracle: str, nodes: Iterable[NodeView]) -> str | None:
    """The reason why this oracle has no vote on a model with these nodes, if there is one."""
    for node in nodes:
        for entry in () if node.partial else _entries(node.op)[0]:
            if entry.oracle == oracle and entry.applies(node):
                return f"{node.op}: {entry.reason}"
    return None


def on_threshold(nodes: Iterable[NodeView]) -> str | None:
    entries = (
        (node, entry) for node in nodes if not node.partial for entry in _entries(node.op)[1]
    )
    return next((f"{n.op}: {entry.reason}" for n, entry in entries if entry.applies(n)), None)
