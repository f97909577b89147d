"""A case as triggers and excuses see it: its scope, its traits, its opsets and its dtype."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from convfuzz.converter.frontend.graphs import copy_of
from convfuzz.oracles.client import Answer, Oracles
from convfuzz.oracles.defect_table import REFERENCE, RUNTIME
from convfuzz_schemas import op_name
from convfuzz_strategies.concrete import known_tensors, view_of
from convfuzz_strategies.graph import Case
from convfuzz_strategies.grower import MAX_NODES
from convfuzz_strategies.predicates import Traits
from convfuzz_strategies.schemas import DTYPES, OPSETS, versions
from convfuzz_strategies.traits import DTYPE, graph_traits, node_traits
from convfuzz_strategies.view import NodeView, Tensor

_MOST_DESCRIBED_NODES = 4


@dataclass(frozen=True)
class Profile:
    scope: str
    """An op or an idiom, or the ops of a graph joined by "+"."""
    traits: Traits
    opsets: tuple[int, ...] = ()
    """Its own, and all others in which its ops have the same schema versions."""
    dtype: str | None = None


def is_graph(nodes: Sequence[NodeView]) -> bool:
    """Whether there are several nodes, or one with a parameter computed from a shape."""
    operands = (tensor for node in nodes for tensor in node.inputs if tensor)
    return len(nodes) != 1 or any(t.parameter and t.form == "computed" for t in operands)


_PROFILES: weakref.WeakKeyDictionary[Case, Profile] = weakref.WeakKeyDictionary()


def profile_of(case: Case) -> Profile:
    """It costs as much as drawing the case, and triage asks for it again and again."""
    if case not in _PROFILES:
        place, traits = bare_profile(case), dict(case.traits)
        if not case.pattern:
            traits |= _of_graph(case.nodes) if "+" in place.scope else node_traits(case.nodes[0])
        dtype = traits.get(DTYPE)
        _PROFILES[case] = replace(
            place, traits=traits, dtype=str(dtype) if dtype in DTYPES else place.dtype
        )
    return _PROFILES[case]


def bare_profile(case: Case) -> Profile:
    """Without traits, and so at next to no cost."""
    opset, nodes = case.opset, case.nodes
    opsets = _alike(frozenset(node.op for node in nodes), opset)
    return Profile(case.pattern or _scope(case), {}, opsets, _dtype(nodes[0]) if nodes else None)


def node_profile(node: NodeView) -> Profile:
    opsets = _alike(frozenset([node.op]), node.opset)
    return Profile(node.op, node_traits(node), opsets, _dtype(node))


def _scope(case: Case) -> str:
    if not is_graph(case.nodes):
        return case.nodes[0].op
    ops = sorted(node.op for node in case.nodes)
    if len(ops) < 2:  # The rest computes a parameter, or is of an unknown domain.
        last = [op_name(node, case.opset) for node in case.model.graph.node[-1:]]
        ops = [*(ops or last or ["no node"]), "Shape" if ops else "more"]
    return "+".join(ops if len(ops) <= MAX_NODES else [*dict.fromkeys(ops), "more"])


def _dtype(node: NodeView) -> str | None:
    data = (t for t in (*node.inputs, *node.extras) if t and not t.parameter)
    return next((tensor.dtype for tensor in data if tensor.dtype in DTYPES), None)


@functools.lru_cache(maxsize=1 << 14)
def _alike(ops: frozenset[str], opset: int) -> tuple[int, ...]:
    groups = [group for op in ops for group in versions(op, OPSETS).values() if opset in group]
    return tuple(sorted(set.intersection(*map(set, groups)))) if groups else (opset,)


def _of_graph(nodes: Sequence[NodeView]) -> Traits:
    """Its links; and in a small graph, by which an excuse is narrowed, each node's own traits."""
    traits = graph_traits(nodes)
    ordered = sorted(nodes, key=lambda node: node.op) if len(nodes) <= _MOST_DESCRIBED_NODES else []
    for index, node in enumerate(ordered):
        name = node.op + "'" * sum(other.op == node.op for other in ordered[:index])
        for trait, value in node_traits(node).items():
            traits[trait._replace(subject=f"{name}.{trait.subject}")] = value
    return traits


def parts_of(oracles: Oracles, case: Case) -> Iterator[Profile]:
    """Each node of a case of several, with an oracle's values for what other nodes compute."""
    if not case.pattern and not is_graph(case.nodes):
        return
    if not any(node.partial for node in case.nodes):
        yield from map(node_profile, case.nodes)
        return
    model, tensors = copy_of(case.model), known_tensors(case.model, case.feeds)
    computed = [name for node in model.graph.node for name in node.output if name not in tensors]
    del model.graph.output[:]
    for name in computed:
        model.graph.output.add(name=name).type.SetInParent()
    answers = (oracles.ask(o, model.SerializeToString(), case.feeds) for o in (RUNTIME, REFERENCE))
    if answer := next((item for item in answers if isinstance(item, Answer)), None):
        for name, array in zip(computed, answer.results, strict=True):
            tensors[name] = Tensor(name, array, "computed")
        views = (view_of(node, case.opset, tensors) for node in model.graph.node)
        yield from map(node_profile, filter(None, views))
