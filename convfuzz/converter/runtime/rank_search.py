"""Finds the ranks that the rest of a graph needs, where a rank hangs on a symbolic size.

The model is traced with the likeliest rank at each such node. When a node that depends on one
fails, or has another rank than the model declares, the trace starts again with other ranks.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, NoReturn, TypeVar

import onnx_ir as ir

from convfuzz.converter.errors import ModelError
from convfuzz.converter.runtime.static_values import Sizes, StaticValue
from convfuzz.converter.tensor import ranks

T = TypeVar("T")
Picks = dict[ir.Node, int]

_MOST_TRIES = 16
"""For one failing node. Each is a trace, and the combinations grow exponentially."""


class _Again(BaseException):
    """Passes the handlers that take an error for a fault of the model."""


@dataclass
class _Frame:
    node: ir.Node
    inherited: frozenset[ir.Node]
    """The choices that the node's operands depend on."""
    made: set[ir.Node] = field(default_factory=set)
    """Those that the node and its subgraphs add."""


class _Search:
    def __init__(self) -> None:
        self._counts: dict[ir.Node, int] = {}
        self._picks: Picks = {}
        self._failed: list[tuple[ir.Node, Picks]] = []
        self._hopeless: set[ir.Node] = set()
        """Nodes that fail whatever the ranks, as one in a branch that is never taken may."""
        self._depends: dict[ir.Value | None, frozenset[ir.Node]] = {}
        self._stack: list[_Frame] = []

    def choose(self, count: int) -> int:
        frame = self._stack[-1]
        frame.made.add(frame.node)
        self._counts[frame.node] = count
        return min(self._picks.get(frame.node, 0), count - 1)

    def watched(self, node: ir.Node, run: Callable[[], list[Any]]) -> list[Any]:
        outer = self._stack[-1].inherited if self._stack else frozenset()
        frame = _Frame(node, outer.union(*(self._depends.get(v, ()) for v in node.inputs)))
        self._stack.append(frame)
        try:
            results = run()
        except ModelError:
            self._retry(node, frame.inherited | frame.made)
            raise
        finally:
            self._stack.pop()
        if choices := frame.inherited | frame.made:
            self._depends.update(dict.fromkeys(node.outputs, choices))
            if self._stack:
                self._stack[-1].made |= choices
            if not _as_declared(node, results):
                self._retry(node, choices)
        return results

    def _retry(self, node: ir.Node, choices: frozenset[ir.Node]) -> None:
        if not choices or node in self._hopeless:
            return
        # The choice that was made last, nearest to the failure, is the first to change.
        current = {
            choice: self._picks.get(choice, 0) for choice in self._counts if choice in choices
        }
        self._failed.append((node, current))
        tries = sum(failing is node for failing, _ in self._failed)
        options = [dict.fromkeys([pick, *range(self._counts[c])]) for c, pick in current.items()]
        combinations = itertools.product(*options) if tries < _MOST_TRIES else iter(())
        for combination in itertools.islice(combinations, _MOST_TRIES**2):
            picks = self._picks | dict(zip(current, combination, strict=True))
            if not any(_agrees(picks, failed) for _, failed in self._failed):
                self._picks = picks
                raise _Again
        self._hopeless |= {n for n, failed in self._failed if not choices.isdisjoint(failed)}
        self._failed = [entry for entry in self._failed if entry[0] not in self._hopeless]
        self._picks |= dict.fromkeys(choices, 0)
        raise _Again


def _agrees(picks: Picks, part: Picks) -> bool:
    return all(picks.get(choice, 0) == pick for choice, pick in part.items())


def _as_declared(node: ir.Node, results: Sequence[Any]) -> bool:
    for value, result in zip(node.outputs, results, strict=False):
        tensor = result.array if isinstance(result, StaticValue) else result
        if isinstance(value.type, ir.TensorType) and value.shape is not None:
            has_shape = isinstance(tensor, Sizes) or hasattr(tensor, "ndim")
            if has_shape and len(tensor.shape) != len(value.shape):
                return False
    return True


_search: ContextVar[_Search | None] = ContextVar("search", default=None)


def with_needed_ranks(trace: Callable[[], T]) -> T:
    """The result of `trace`, which must start a new program each time that it is called."""
    search = _Search()
    tokens = _search.set(search), ranks.chooser.set(search.choose)
    try:
        while True:
            try:
                return trace()
            except _Again:
                continue
    finally:
        _search.reset(tokens[0])
        ranks.chooser.reset(tokens[1])


def watched(node: ir.Node, run: Callable[[], list[Any]]) -> list[Any]:
    """The results of `run`, which traces this node."""
    search = _search.get()
    return run() if search is None else search.watched(node, run)


def start_again() -> NoReturn:
    """Have `with_needed_ranks` call its function once more."""
    raise _Again
