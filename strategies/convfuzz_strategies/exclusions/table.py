"""The table of exclusions, and the one function that says which of them a node falls under."""

from __future__ import annotations

import functools
import importlib
import pkgutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from convfuzz_strategies import exclusions
from convfuzz_strategies.drawing.schemas import FLOATS
from convfuzz_strategies.traits.view import NodeView

Holds = Callable[[NodeView], object]


@dataclass(frozen=True)
class Exclusion:
    ops: tuple[str, ...]
    what: str
    why: str
    holds: Holds | None
    """None if a node does not show it, as with what is in a sequence. The oracles refuse those."""
    only_values: bool
    """Whether a target must still answer, with the right dtypes and shapes."""
    outputs: tuple[int, ...] = ()
    """The outputs that it leaves open, if not all."""

    def opens(self, node: NodeView) -> list[str]:
        places = self.outputs or range(len(node.outputs))
        return [node.outputs[place] for place in places if node.wants(place)]


_TABLE: list[Exclusion] = []


def open_values(
    ops: str, what: str, why: str, holds: Holds | None, outputs: tuple[int, ...] = ()
) -> None:
    """Register a kind of node whose results have a dtype and a shape, but no defined values."""
    _TABLE.append(Exclusion(_names(ops), what, why, holds, True, outputs))


def undefined(ops: str, what: str, why: str, holds: Holds | None) -> None:
    """Register a kind of node on which a target may do anything, and raise too."""
    _TABLE.append(Exclusion(_names(ops), what, why, holds, False))


def _names(ops: str) -> tuple[str, ...]:
    return tuple(ops.replace("ms.", "com.microsoft.").split())


@functools.cache
def table() -> Sequence[Exclusion]:
    for module in pkgutil.iter_modules(exclusions.__path__):
        importlib.import_module(f"{exclusions.__name__}.{module.name}")
    return _TABLE


@functools.cache
def exclusions_of(op: str) -> list[Exclusion]:
    """Those after which anything may happen come first, since the rest assume a valid node."""
    return sorted((entry for entry in table() if op in entry.ops), key=lambda e: e.only_values)


def excluded(node: NodeView) -> Exclusion | None:
    """The first that the node falls under. None for a node that lacks an operand's value."""
    with np.errstate(all="ignore"):
        entries = () if node.partial else exclusions_of(node.op)
        return next((entry for entry in entries if entry.holds and entry.holds(node)), None)


# What the entries ask of operands. Without names, that is the first.


def wide(node: NodeView, name: str = "") -> np.ndarray:
    """An operand or an attribute in float64. It is empty if it is omitted."""
    return np.asarray(node.get(name, []) if name else node.x).astype(np.float64)


def any_value(test: Callable[[np.ndarray], np.ndarray], *names: str) -> Holds:
    return lambda node: any(test(wide(node, name)).any() for name in names or [""])


def has_nan(*names: str) -> Holds:
    return any_value(np.isnan, *names)


def has_infinity(*names: str) -> Holds:
    return any_value(np.isinf, *names)


def not_finite(*names: str) -> Holds:
    return any_value(lambda values: ~np.isfinite(values), *names)


def is_float(node: NodeView) -> bool:
    return node.x.dtype.name in FLOATS


def is_integer(node: NodeView) -> bool:
    return node.x.dtype.kind in "iu"


def beyond(values: np.ndarray, dtype: np.dtype) -> bool:
    """Whether an integer dtype cannot hold one of these, once its fraction is cut off."""
    info = np.iinfo(dtype)
    return not ((np.trunc(values) >= info.min) & (values < float(info.max + 1))).all()
