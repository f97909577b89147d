"""A case as triggers see it: its scope, its traits, its opsets and its dtype."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from convfuzz.oracles.client import Oracles
from convfuzz_schemas import op_name
from convfuzz_strategies.drawing.graph import Case
from convfuzz_strategies.drawing.schemas import DTYPES, OPSETS, versions
from convfuzz_strategies.graphs.grower import MAX_NODES
from convfuzz_strategies.traits.nodes import DTYPE, graph_traits, node_traits
from convfuzz_strategies.traits.predicates import Traits, Value
from convfuzz_strategies.traits.usage import usage_traits
from convfuzz_strategies.traits.view import NodeView


@dataclass(frozen=True)
class Profile:
    ops: tuple[str, ...]
    """An op or an idiom, or the ops of a graph."""
    traits: Traits
    opsets: tuple[int, ...] = ()
    """Its own, and all others in which its ops have the same schema versions."""
    dtype: str | None = None

    @property
    def graph(self) -> bool:
        return len(self.ops) > 1

    @property
    def scope(self) -> str:
        return "+".join(self.ops)

    @functools.cached_property
    def by_key(self) -> dict[str, Value]:
        return {trait.key: value for trait, value in self.traits.items()}

    def having(self, traits: Traits) -> Profile:
        dtype = str(traits[DTYPE]) if traits.get(DTYPE) in DTYPES else self.dtype
        return replace(self, traits=traits, dtype=dtype)


def is_graph(nodes: Sequence[NodeView]) -> bool:
    """Whether there are several nodes, or one with a parameter computed from a shape."""
    operands = (tensor for node in nodes for tensor in node.inputs if tensor)
    return len(nodes) != 1 or any(t.parameter and t.form == "computed" for t in operands)


_PROFILES: weakref.WeakKeyDictionary[Case, Profile] = weakref.WeakKeyDictionary()


def profile_of(case: Case) -> Profile:
    """It costs as much as drawing the case, and triage asks for it again and again."""
    if case not in _PROFILES:
        bare, traits = bare_profile(case), dict(case.traits)
        if not case.pattern:
            traits |= graph_traits(case.nodes) if bare.graph else node_traits(case.nodes[0])
        _PROFILES[case] = bare.having(traits | usage_traits(case))
    return _PROFILES[case]


def bare_profile(case: Case) -> Profile:
    """Without traits, and so at next to no cost."""
    nodes, ops = case.nodes, (case.pattern,) if case.pattern else _ops(case)
    opsets = _alike(frozenset(node.op for node in nodes), case.opset)
    return Profile(ops, {}, opsets, _dtype(nodes[0]) if nodes else None)


def node_profile(node: NodeView) -> Profile:
    opsets = _alike(frozenset([node.op]), node.opset)
    return Profile((node.op,), node_traits(node), opsets, _dtype(node))


def _ops(case: Case) -> tuple[str, ...]:
    ops = sorted(node.op for node in case.nodes)
    if is_graph(case.nodes) and len(ops) < 2:
        # The rest computes a parameter, or is of an unknown domain.
        last = [op_name(node, case.opset) for node in case.model.graph.node[-1:]]
        ops = [*(ops or last or ["no node"]), "Shape" if ops else "more"]
    return tuple(ops if len(ops) <= MAX_NODES else [*dict.fromkeys(ops), "more"])


def _dtype(node: NodeView) -> str | None:
    data = (t for t in (*node.inputs, *node.extras) if t and not t.parameter)
    return next((tensor.dtype for tensor in data if tensor.dtype in DTYPES), None)


@functools.lru_cache(maxsize=1 << 14)
def _alike(ops: frozenset[str], opset: int) -> tuple[int, ...]:
    groups = [group for op in ops for group in versions(op, OPSETS).values() if opset in group]
    return tuple(sorted(set.intersection(*map(set, groups)))) if groups else (opset,)


def profiles_of(oracles: Oracles, case: Case) -> Iterator[Profile]:
    """Its own; then each node's if it has several, with an oracle's values as operands."""
    yield profile_of(case)
    if case.pattern or is_graph(case.nodes):
        usage = usage_traits(case)
        views: Sequence[NodeView] = case.nodes
        if any(node.partial for node in views):
            views = oracles.whole_views(case.plain, case.plain.model.graph.node)
        yield from (replace(node, traits=node.traits | usage) for node in map(node_profile, views))
