"""Where an oracle is wrong, and where right results may differ since a value is on a threshold."""

from __future__ import annotations

import functools
import importlib
import pkgutil
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from convfuzz.oracles import defects
from convfuzz_strategies.drawing.graph import Case
from convfuzz_strategies.traits.view import NodeView

RUNTIME = "onnxruntime"
REFERENCE = "reference"

Predicate = Callable[[NodeView], bool]


@dataclass(frozen=True)
class Witness:
    """A one-node model, with right results that are not the oracle's."""

    opset: int
    graph: str
    """In ONNX's text format, from the signature on, with outputs of fixed shapes."""
    inputs: Mapping[str, Any] = field(default_factory=dict)
    expected: Sequence[Any] = ()
    """The values of each output; flat lists will do."""


@dataclass(frozen=True)
class Spoils:
    """The part of an answer that a defect makes wrong. Dtypes, shapes and the rest still count."""

    outputs: tuple[int, ...] = ()
    """The values of these."""
    past: str = ""
    """The digits of a float64 past those of this dtype."""


PAST_FLOAT32 = Spoils(past="float32")
VALUES = Spoils(outputs=(0,))


@dataclass(frozen=True)
class Defect:
    oracle: str
    ops: tuple[str, ...]
    reason: str
    witness: Witness
    applies: Predicate
    spoils: Spoils | None
    """None if it may spoil anything, shapes too."""


@dataclass(frozen=True, eq=False)
class Leeway:
    """How far right results may differ. Arrays are broadcast to each output."""

    elements: np.ndarray | bool = False
    """Those that sit on the threshold."""
    step: np.ndarray | float = 1
    outputs: tuple[int, ...] = (0,)
    sizes: int = 0
    """How far the size of an axis may differ."""

    def __bool__(self) -> bool:
        return bool(self.sizes or np.any(self.elements))


def span(x: np.ndarray, axes: Iterable[int]) -> np.ndarray:
    """How far apart two of the values along these axes can be, a padding of 0 included."""
    values, along = x.astype(np.float64), tuple(axes)
    gap = values.max(along, keepdims=True, initial=0) - values.min(along, keepdims=True, initial=0)
    return np.where(np.isnan(gap), np.inf, gap)


Measure = Callable[[NodeView], Leeway]


@dataclass(frozen=True)
class Threshold:
    ops: tuple[str, ...]
    reason: str
    witness: Witness
    leeway: Measure


_DEFECTS: list[Defect] = []
_THRESHOLDS: list[Threshold] = []


def defect(
    oracle: str, *ops: str, reason: str, witness: Witness, spoils: Spoils | None = None
) -> Callable[[Predicate], Predicate]:
    """Register a predicate for the nodes on which an oracle may be silently wrong.

    An oracle that raises or crashes needs no entry, since it gives no answer anyway.
    """

    def register(applies: Predicate) -> Predicate:
        _DEFECTS.append(Defect(oracle, ops, reason, witness, applies, spoils))
        return applies

    return register


def threshold(*ops: str, reason: str, witness: Witness) -> Callable[[Measure], Measure]:
    """Register a function that finds the results which hang on how a computed float is rounded.

    A target that matches the oracles passes. One that differs only within the leeway is undecided.
    """

    def register(leeway: Measure) -> Measure:
        _THRESHOLDS.append(Threshold(ops, reason, witness, leeway))
        return leeway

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


def _defects(oracle: str, nodes: Iterable[NodeView]) -> Iterator[tuple[NodeView, Defect]]:
    for node in nodes:
        for entry in () if node.partial else _entries(node.op)[0]:
            with np.errstate(all="ignore"):
                applies = entry.oracle == oracle and entry.applies(node)
            if applies:
                yield node, entry


def has_defects(oracle: str, op: str) -> bool:
    return any(entry.oracle == oracle for entry in _entries(op)[0])


def known_defect(oracle: str, nodes: Iterable[NodeView]) -> str | None:
    """The reason why this oracle has no full vote on a model with these nodes, if there is one."""
    return next((f"{node.op}: {entry.reason}" for node, entry in _defects(oracle, nodes)), None)


def spoiled(oracle: str, case: Case) -> Spoils | None:
    """What known defects spoil of an oracle's answer, if that is a part of it."""
    parts = [entry.spoils for _, entry in _defects(oracle, case.nodes)]
    if len(case.nodes) != 1 or not parts or None in parts:
        return None
    outputs = {output for part in parts if part for output in part.outputs}
    past = max(part.past for part in parts if part)
    return Spoils(_places(case, outputs, otherwise=range(len(case.model.graph.output))), past)


def _leeways(nodes: Iterable[NodeView]) -> Iterator[tuple[str, Leeway]]:
    for node in nodes:
        for entry in () if node.partial else _entries(node.op)[1]:
            with np.errstate(all="ignore"):
                leeway = entry.leeway(node)
            if leeway:
                yield f"{node.op}: {entry.reason}", leeway


def on_threshold(nodes: Iterable[NodeView]) -> str | None:
    return next((reason for reason, _ in _leeways(nodes)), None)


def leeways(case: Case) -> Iterator[tuple[str, Leeway]]:
    """Those of a case of one node, each with its reason, for the outputs of the model."""
    for reason, leeway in _leeways(case.nodes if len(case.nodes) == 1 else ()):
        yield reason, replace(leeway, outputs=_places(case, leeway.outputs, leeway.outputs))


def _places(case: Case, outputs: Collection[int], otherwise: Iterable[int]) -> tuple[int, ...]:
    """Where these outputs of a case's one node stand among the model's, which may omit some."""
    made, names = case.nodes[0].outputs, [output.name for output in case.model.graph.output]
    if outputs and not set(names) <= set(made):  # Further nodes unpack them.
        return tuple(otherwise)
    return tuple(
        place for place, name in enumerate(names) if outputs and made.index(name) in outputs
    )
