"""A case as triggers and excuses see it: its scope, its traits, its opsets and its dtype."""

from __future__ import annotations

import functools
import hashlib
import weakref
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import onnx

from convfuzz.converter.frontend.graphs import copy_of
from convfuzz.oracles.client import Answer, Oracles
from convfuzz.oracles.defect_table import REFERENCE, RUNTIME
from convfuzz.verdicts.reproducers import reproducer_of
from convfuzz.verdicts.verdict import Call, Reproducer, Verdict
from convfuzz_schemas import op_name
from convfuzz_strategies.cases.concrete import known_tensors, view_of
from convfuzz_strategies.drawing.graph import Case
from convfuzz_strategies.drawing.schemas import DTYPES, OPSETS, versions
from convfuzz_strategies.graphs.grower import MAX_NODES
from convfuzz_strategies.traits.nodes import DTYPE, graph_traits, node_traits
from convfuzz_strategies.traits.predicates import Traits
from convfuzz_strategies.traits.usage import usage_traits
from convfuzz_strategies.traits.view import NodeView, Tensor

_MOST_DESCRIBED_NODES = 4
_MEMORABLE = 120
_LARGE = 100_000


@dataclass(frozen=True)
class Profile:
    scope: str
    """An op or an idiom, or the ops of a graph joined by "+"."""
    traits: Traits
    opsets: tuple[int, ...] = ()
    """Its own, and all others in which its ops have the same schema versions."""
    dtype: str | None = None
    model: str = ""
    """The digest of a stored model, or of a user's own. A drawn one has none."""

    @property
    def marks(self) -> set[object]:
        """Its schema versions and its dtype."""
        return {self.opsets, self.dtype}

    def having(self, traits: Traits, scope: str | None = None) -> Profile:
        dtype = str(traits[DTYPE]) if traits.get(DTYPE) in DTYPES else self.dtype
        return replace(self, scope=scope or self.scope, traits=traits, dtype=dtype)


@dataclass(frozen=True, eq=False)
class Sample:
    """A judged case, as evidence of where a fault lies."""

    profile: Profile
    reproducer: Reproducer | None = None
    """Only if it may be worth keeping."""
    subject: str = ""
    """The op or the idiom of which it is a case."""
    drawn: bool = True
    """If not, it is a near copy of a shrunk case."""
    vacuous: bool = False
    """Whether its results have no element to be wrong about."""


def sample_of(case: Case, verdict: Verdict, drawn: bool = True, whole: bool = True) -> Sample:
    profile = profile_of(case)
    whole &= verdict.symptom is not None or is_memorable(case, verdict)
    reproducer = reproducer_of(case, verdict) if whole else None
    vacuous = bool(verdict.expected) and not any(array.size for array in verdict.expected or ())
    return Sample(
        profile, reproducer, "" if "+" in profile.scope else profile.scope, drawn, vacuous
    )


def is_memorable(case: Case, passed: Verdict) -> bool:
    """Whether a passing case is small, has something to be wrong about, and passes by far."""
    tolerance, results = passed.tolerance, sum(array.size for array in passed.expected or ())
    if not tolerance or tolerance.slack or tolerance.ranges or tolerance.rule == "free":
        return False
    numbers = results + sum(array.size for array in case.feeds.values()) + len(passed.model) // 8
    return bool(results) and numbers <= _MEMORABLE and not case.earlier


def model_digest(model: bytes) -> str:
    """Of its text, which is the same however its tensors are stored."""
    if len(model) > _LARGE:
        return _digest([model])
    return _digest([onnx.printer.to_text(onnx.ModelProto.FromString(model)).encode()])


def digest_of(reproducer: Reproducer) -> str:
    arrays = (repr(array.shape).encode() + array.tobytes() for array in reproducer.inputs)
    return _digest([model_digest(reproducer.model).encode(), *arrays])


def size_of(reproducer: Reproducer) -> int:
    """About as many as the numbers that it takes to write it down."""
    calls = (*reproducer.earlier_calls, Call(reproducer.inputs, reproducer.expected))
    elements = sum(array.size for call in calls for array in (*call.inputs, *call.expected))
    return elements + len(reproducer.model) // 8 + sum(map(size_of, reproducer.before))


def _digest(parts: Iterable[bytes]) -> str:
    return hashlib.sha256(b"\0".join(parts)).hexdigest()[:16]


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
        _PROFILES[case] = place.having(traits | usage_traits(case))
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


def profiles_of(oracles: Oracles, case: Case) -> Iterator[Profile]:
    """Its own; then each node's if it has several, with an oracle's values as operands."""
    yield profile_of(case)
    if case.pattern or is_graph(case.nodes):
        usage = usage_traits(case)
        nodes = map(node_profile, _whole_views(oracles, case))
        yield from (replace(node, traits=node.traits | usage) for node in nodes)


def _whole_views(oracles: Oracles, case: Case) -> Iterator[NodeView]:
    if not any(node.partial for node in case.nodes):
        yield from case.nodes
        return
    model, tensors = copy_of(case.plain.model), known_tensors(case.model, case.feeds)
    computed = [name for node in model.graph.node for name in node.output if name not in tensors]
    del model.graph.output[:]
    for name in computed:
        model.graph.output.add(name=name).type.SetInParent()
    answers = (oracles.ask(o, model.SerializeToString(), case.feeds) for o in (RUNTIME, REFERENCE))
    if answer := next((item for item in answers if isinstance(item, Answer)), None):
        for name, array in zip(computed, answer.results, strict=True):
            tensors[name] = Tensor(name, array, "computed")
        views = (view_of(node, case.opset, tensors) for node in model.graph.node)
        yield from filter(None, views)
