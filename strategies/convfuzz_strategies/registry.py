"""The recipe of each op, and what the comparator needs to know of the op."""

from __future__ import annotations

import functools
import importlib
import pkgutil
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from convfuzz_strategies import ops
from convfuzz_strategies.drawing.graph import Fragment, GraphDraw
from convfuzz_strategies.drawing.node import NodeDraw
from convfuzz_strategies.drawing.values import Rounding
from convfuzz_strategies.traits.predicates import Facts
from convfuzz_strategies.traits.view import NodeView

Draw = Callable[[NodeDraw], None]
Know = Callable[[NodeView], Facts]


@dataclass(frozen=True)
class FreeResult:
    """For results that the spec does not fix to one value: random numbers, or an unsorted top k.

    Count, dtype and shape are still compared with the oracles'.
    """

    check: Callable[[NodeView, Sequence[np.ndarray]], str | None]
    """Says what is wrong with the results, or returns None."""
    when: Callable[[NodeView], bool] | None = None
    """None if that holds for every node of the op."""


@dataclass(frozen=True)
class Recipe:
    op: str
    family: str
    draw: Draw
    rounding: Rounding
    free: FreeResult | None
    facts: Know | None

    def fragment(self, graph: GraphDraw, prefix: str) -> Fragment:
        node = NodeDraw(graph, self.op, self.rounding, prefix)
        self.draw(node)
        return node.finished()


_RECIPES: dict[str, Recipe] = {}


def recipe(
    *names: str,
    rounding: Rounding = "pointwise",
    free: FreeResult | None = None,
    facts: Know | None = None,
) -> Callable[[Draw], Draw]:
    """Register a function as the recipe of every version of these ops.

    `rounding` says how float results come about. "exact": they are copied, chosen or otherwise
    free of rounding error. "pointwise": each is a short formula. "sums": each depends on many
    elements, in an order that the spec leaves open, so tolerances follow the tensor's scale.

    What a recipe never draws is listed, with the reason, in exclusions/.

    `facts` says what is true of a node and means something for this op alone, as a person would
    give it for the cause of a fault. The node has all that its schema requires, but may be invalid.
    """

    def register(draw: Draw) -> Draw:
        family = draw.__module__.rpartition(".")[2]
        for op in names:
            if op in _RECIPES:
                raise ValueError(f"{op} has two recipes")
            _RECIPES[op] = Recipe(op, family, draw, rounding, free, facts)
        return draw

    return register


@functools.cache
def recipes() -> Mapping[str, Recipe]:
    for module in pkgutil.iter_modules(ops.__path__):
        importlib.import_module(f"{ops.__name__}.{module.name}")
    return dict(sorted(_RECIPES.items()))


def rounding_of(op: str) -> Rounding:
    return recipes()[op].rounding if op in recipes() else "sums"


def free_result(node: NodeView) -> FreeResult | None:
    free = recipes()[node.op].free if node.op in recipes() else None
    return free if free and (free.when is None or free.when(node)) else None


def facts_of(node: NodeView) -> Facts:
    facts = recipes()[node.op].facts if node.op in recipes() else None
    return facts(node) if facts and node.is_complete else {}
