"""Grows connected graphs from the same recipes that make one-node cases."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from convfuzz_strategies.blocks.draw import BlockDraw
from convfuzz_strategies.blocks.registry import blocks
from convfuzz_strategies.cases.seeded import Builder
from convfuzz_strategies.cases.subjects import opset_groups
from convfuzz_strategies.drawing.choices import Chooser, Rejected
from convfuzz_strategies.drawing.graph import SPECIAL_VALUES, Case, Fragment, GraphDraw, alone
from convfuzz_strategies.drawing.node import NodeDraw
from convfuzz_strategies.exclusions.table import excluded
from convfuzz_strategies.graphs.bodies import BODIES
from convfuzz_strategies.graphs.enclosing import Enclosed
from convfuzz_strategies.graphs.passing import may_pass, size_hangs_on_rounding
from convfuzz_strategies.registry import free_result, recipes
from convfuzz_strategies.traits.view import NodeView, Tensor

Evaluate = Callable[[Case], Sequence[np.ndarray] | None]
"""Computes a one-node case, or returns None if it cannot be trusted with it."""

Admit = Callable[[Sequence[NodeView]], bool]
"""Whether a graph of these nodes, of which the last is new, may be drawn."""

MAX_NODES = 30
NEUTRAL = "Identity"
"""Stands for any op, where a fault needs a neighbour but not a particular one."""

_SLOTS = 48
_NODES_OF_A_BLOCK = 10
_LENGTHS = {2: 6, 3: 8, 4: 8, 6: 8, 9: 5, 14: 2, 22: 1, 30: 1}
# A block is a graph already, and each further node may hide what a fusion got wrong.
_LENGTHS_WITH_A_BLOCK = {1: 28, 2: 6, 3: 3, 5: 2, 9: 1}
_TRIES_OF_THE_LEAD = 8
_MOST_ENCLOSED = 4

_COMMON = frozenset(
    "Add Mul Sub Div Relu Sigmoid Cast Transpose Reshape Concat Slice Gather Unsqueeze Squeeze "
    "Conv MatMul Gemm Pad Softmax ReduceMean ReduceSum BatchNormalization Split Clip".split()
)
_SELF_FUSED = frozenset({"Cast", "Transpose", "Reshape", "Slice", "Pad", "Concat", "Add", "Mul"})
# Pairs that converters fuse or cancel. Every op may also follow itself.
_FOLLOWERS = {
    op: followers.split()
    for ops, followers in {
        "Conv ConvTranspose": "BatchNormalization Add Mul Relu Clip",
        "MatMul Gemm": "Add Mul Div Relu Softmax",
        "BatchNormalization Add": "Relu Mul Add",
        "Pad": "Conv MaxPool AveragePool Slice",
        "Transpose": "MatMul Gemm Reshape Softmax",
        "Reshape Flatten Expand": "Reshape Transpose Gemm",
        "Unsqueeze": "Squeeze Concat Expand",
        "Squeeze": "Unsqueeze",
        "Split": "Concat",
        "Concat": "Split Slice Gather",
        "Shape": "Gather Slice Cast",
        "QuantizeLinear": "DequantizeLinear",
        "DequantizeLinear": "QuantizeLinear Conv MatMul",
        "Exp": "Log ReduceSum",
        "Log": "Exp",
        "Softmax": "Log ArgMax",
        "Sigmoid HardSigmoid": "Mul",
        "Relu": "Clip",
        "Mul Sub": "Add Div",
        "Pow": "ReduceMean Sqrt",
        "Sqrt": "Reciprocal Div",
        "Equal Less Greater": "Not Where Cast",
        "Not": "Where",
        "SpaceToDepth": "DepthToSpace",
    }.items()
    for op in ops.split()
}


def grown(
    lead: str,
    ops: Sequence[str],
    opsets: Sequence[int],
    dtypes: Sequence[str],
    evaluators: Sequence[Evaluate],
    admit: Admit = lambda nodes: True,
) -> Builder:
    """Graphs that start with `lead` and go on with `ops`. A lead with a body may enclose the start.

    Each node is computed as it is added, so that the next recipe sees real shapes and values, and
    a node whose results may not pass on is drawn again. The first of the `evaluators`
    that can compute the first node computes them all.
    """
    opsets = [opset for group in opset_groups(lead, opsets) for opset in group]
    lengths = _LENGTHS_WITH_A_BLOCK if lead in blocks() else _LENGTHS

    def build(chooser: Chooser) -> Case:
        if _is_random(lead):
            raise Rejected("no node can be judged that reads a random result")
        graph = GraphDraw(chooser, chooser.pick("opset", opsets), dtypes, True, (lead, *ops))
        available = _available(tuple(ops), graph.opset)
        growth = Growth(graph, evaluators, admit)
        length, place = MAX_NODES, 0
        if chooser.drawing:
            length = chooser.pick("length", list(lengths), list(lengths.values()))
            if lead in BODIES and set(available) - set(BODIES):
                place = chooser.pick("length before", range(4), (1, 4, 2, 1))
            chooser.forget("length")
        for slot in range(_SLOTS):
            prefix = f"n{slot}/"
            hopeless = chooser.drawing and slot >= _TRIES_OF_THE_LEAD and not growth.size
            if growth.size >= max(length, place + 1) or hopeless:
                break
            if chooser.drawing:
                # An op that cannot read its own results still gets a neighbour.
                stuck = slot > _SLOTS // 4 and len(graph.fragments) == 1
                wanted = [lead] if growth.size == place else [NEUTRAL] if stuck else available
                growth.add(chooser.pick(prefix + "op", *_candidates(graph, wanted)), prefix)
            else:
                growth.add_again(prefix)
        views = [view for fragment in graph.fragments for view in fragment.views]
        if len(views) < (2 if chooser.drawing else 1) or growth.size <= place:
            raise Rejected("no connected graph came of these choices")
        return growth.case()

    return build


@functools.lru_cache(maxsize=256)
def _available(ops: tuple[str, ...], opset: int) -> list[str]:
    return [op for op in ops if opset_groups(op, [opset]) and not _is_random(op)]


def _is_random(op: str) -> bool:
    free = recipes()[op].free if op in recipes() else None
    return free is not None and free.when is None


def _candidates(graph: GraphDraw, ops: Sequence[str]) -> tuple[Sequence[str], list[int]]:
    weights = [_weight(op) for op in ops]
    if not graph.fragments:
        return ops, weights
    last = graph.fragments[-1].view.op
    total, followers = sum(weights), _FOLLOWERS.get(last, [])
    for index, op in enumerate(ops):
        weights[index] += total // 2 // len(followers) if op in followers else 0
        weights[index] += total // (2 if op in _SELF_FUSED else 10) if op == last else 0
    return ops, weights


def by_commonness(ops: Sequence[str]) -> tuple[list[str], list[int]]:
    """The ops with their weights, the plainest first."""
    ordered = sorted(ops, key=lambda op: (op not in _COMMON, op))
    return ordered, list(map(_weight, ordered))


def _weight(op: str) -> int:
    return 12 if op == "Loop" else 8 if op in _COMMON or op in BODIES else 1


class Growth:
    def __init__(
        self, graph: GraphDraw, evaluators: Sequence[Evaluate], admit: Admit = lambda nodes: True
    ) -> None:
        self.size = 0
        """How many of the ops that were added have stayed."""
        self._graph, self._evaluators, self._admit = graph, evaluators, admit
        self._results: dict[str, str] = {}
        self._exposed: list[str] = []
        self._nodes = 0
        self._starts: dict[str, int] = {}
        """For each op that is in no body, the place of its first fragment."""

    def add_again(self, prefix: str) -> None:
        """Add what the given answers have in this slot, if anything."""
        chooser = self._graph.chooser
        if op := chooser.given.get(prefix + "op"):
            self.add(chooser.pick(prefix + "op", [op]), prefix)

    def add(self, op: str, prefix: str) -> None:
        graph = self._graph
        undo = graph.checkpoint()
        try:
            if op in blocks():
                self.add_block(op, prefix)
            elif self._encloses(op, prefix):
                self._enclose(op, prefix)
            else:
                self._add_node(op, prefix)
        except Rejected:
            undo()
            graph.chooser.forget(prefix)

    def _add_node(self, op: str, prefix: str) -> None:
        graph = self._graph
        fragment = recipes()[op].fragment(graph, prefix)
        added = [*fragment.feeders, fragment]
        nodes = sum(map(_node_count, added))
        if self._nodes + nodes > MAX_NODES or not self._fits(added):
            raise Rejected(op)
        arrays = self._computed(fragment)
        self._keep(prefix, added, nodes)
        graph.pool |= fragment.drawn
        for index, (name, array) in enumerate(zip(fragment.results, arrays, strict=True)):
            if not size_hangs_on_rounding(fragment.view):
                graph.pool[f"{prefix}out{index}"] = Tensor(name, array, "computed")
            self._results[f"{prefix}out{index}"] = name

    def _keep(self, prefix: str, fragments: Sequence[Fragment], nodes: int) -> None:
        self._starts[prefix] = len(self._graph.fragments)
        self._graph.fragments += fragments
        self._nodes += nodes
        self.size += 1

    def _encloses(self, op: str, prefix: str) -> bool:
        """Whether a body takes the latest nodes, rather than being its recipe's own."""
        if op not in BODIES or not self._starts or (op == "Scan" and self._graph.opset < 9):
            return False
        return self._graph.chooser.pick(prefix + "encloses", (False, True), (1, 6))

    def _enclose(self, op: str, prefix: str) -> None:
        """The results keep their labels, so their readers outlive the body when it is cut out."""
        graph, slots = self._graph, list(self._starts)[::-1][:_MOST_ENCLOSED]
        start = self._starts[graph.chooser.pick(prefix + "first", slots)]
        inner, pool = graph.fragments[start:], graph.pool
        made = {name for fragment in inner for name in fragment.results}
        read = {tensor.name for fragment in inner for tensor in fragment.reads}
        labels = [label for label, name in self._results.items() if name in made - read]
        if not set(labels) <= pool.keys() or made.intersection(self._exposed):
            raise Rejected("a result cannot leave the body")
        graph.pool = {label: tensor for label, tensor in pool.items() if tensor.name not in made}
        try:
            node = NodeDraw(graph, op, "sums", prefix)
            BODIES[op](node, Enclosed(inner, [pool[label] for label in labels], self._computed))
            fragment = replace(node.finished(), enclosed=[v for f in inner for v in f.views])
            before = [view for earlier in graph.fragments for view in earlier.views]
            if not self._admit([*before, fragment.view]):
                raise Rejected(op)
            arrays = self._computed(fragment)
        except Rejected:
            graph.pool = pool
            raise
        del graph.fragments[start:]
        self._starts = {slot: place for slot, place in self._starts.items() if place < start}
        self._results = {label: name for label, name in self._results.items() if name not in made}
        self._keep(prefix, [fragment], 1)
        for label, name, array in zip(labels, fragment.results, arrays, strict=True):
            graph.pool[label], self._results[label] = Tensor(name, array, "computed"), name

    def add_block(self, name: str, prefix: str) -> BlockDraw:
        """Raises `Rejected`. It counts as a few nodes, however many it has."""
        graph = self._graph
        if self._nodes + _NODES_OF_A_BLOCK > MAX_NODES or not opset_groups(name, [graph.opset]):
            raise Rejected(name)
        drawn = BlockDraw(graph, prefix, self._computed)
        made = blocks()[name].draw(drawn)
        if not self._fits(drawn.fragments):
            raise Rejected(name)
        self._keep(prefix, drawn.fragments, _NODES_OF_A_BLOCK)
        graph.pool |= drawn.tensors.own
        self._exposed += drawn.exposed
        for index, tensor in enumerate([made] if isinstance(made, Tensor) else made):
            graph.pool[f"{prefix}out{index}"] = tensor
            self._results[f"{prefix}out{index}"] = tensor.name
        return drawn

    def _fits(self, added: Sequence[Fragment]) -> bool:
        graph = self._graph
        if graph.chooser.drawing and graph.fragments:
            results = set(self._results.values())
            if not any(tensor.name in results for fragment in added for tensor in fragment.reads):
                return False
        views = [view for earlier in graph.fragments for view in earlier.views]
        for fragment in added:
            views.append(fragment.view)
            if free_result(fragment.view) or not self._admit(views):
                return False
        return True

    def _computed(self, fragment: Fragment) -> Sequence[np.ndarray]:
        if excluded(fragment.view):
            raise Rejected("the spec gives the node no result for these operands")
        case = alone(fragment)
        for evaluate in self._evaluators:
            if (arrays := evaluate(case)) is not None:
                if not may_pass(fragment.view, arrays, self._graph.passing == SPECIAL_VALUES):
                    break
                self._evaluators = [evaluate]
                return arrays
        raise Rejected("the node has no results that may pass on")

    def case(self) -> Case:
        return self._graph.case(list(dict.fromkeys([*self._outputs(), *self._exposed])))

    def _outputs(self) -> list[str]:
        """Every result that nothing reads, and some of those that something does."""
        read = {tensor.name for fragment in self._graph.fragments for tensor in fragment.reads}
        pick = self._graph.chooser.pick
        return [
            name
            for label, name in self._results.items()
            if name not in read or pick(f"{label}.returned", (False, True), (3, 1))
        ]


def _node_count(fragment: Fragment) -> int:
    return len(fragment.nodes) + sum(tensor.form == "constant" for tensor in fragment.reads)
