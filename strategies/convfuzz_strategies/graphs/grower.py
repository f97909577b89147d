"""Grows connected graphs from the same recipes that make one-node cases."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

import numpy as np

from convfuzz_strategies.blocks.draw import BlockDraw
from convfuzz_strategies.blocks.registry import blocks
from convfuzz_strategies.cases.seeded import Builder
from convfuzz_strategies.cases.subjects import opset_groups
from convfuzz_strategies.drawing.choices import Chooser, Rejected
from convfuzz_strategies.drawing.graph import Case, Fragment, GraphDraw, alone
from convfuzz_strategies.drawing.operands import MAX_RANK
from convfuzz_strategies.drawing.schemas import FLOATS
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
_LARGEST_VALUE = 1e4
_MOST_ELEMENTS = 4000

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
    """Graphs that start with `lead` and go on with `ops`.

    Each node is computed as it is added, so that the next recipe sees real shapes and values, and
    a node whose results are not finite and moderate is drawn again. The first of the `evaluators`
    that can compute the first node computes them all.
    """
    opsets = [opset for group in opset_groups(lead, opsets) for opset in group]
    lengths = _LENGTHS_WITH_A_BLOCK if lead in blocks() else _LENGTHS

    def build(chooser: Chooser) -> Case:
        if _is_random(lead):
            raise Rejected("no node can be judged that reads a random result")
        graph = GraphDraw(chooser, chooser.pick("opset", opsets), dtypes, grown=True)
        available = _available(tuple(ops), graph.opset)
        growth = Growth(graph, evaluators, admit)
        length = MAX_NODES
        if chooser.drawing:
            length = chooser.pick("length", list(lengths), list(lengths.values()))
            chooser.forget("length")
        for slot in range(_SLOTS):
            prefix = f"n{slot}/"
            hopeless = chooser.drawing and slot >= _TRIES_OF_THE_LEAD and not growth.size
            if growth.size >= length or hopeless:
                break
            if chooser.drawing:
                # An op that cannot read its own results still gets a neighbour.
                stuck = slot > _SLOTS // 4 and len(graph.fragments) == 1
                options, weights = _candidates(graph, lead, [NEUTRAL] if stuck else available)
                growth.add(chooser.pick(prefix + "op", options, weights), prefix)
            else:
                growth.add_again(prefix)
        if len(graph.fragments) < (2 if chooser.drawing else 1):
            raise Rejected("no connected graph came of these choices")
        return growth.case()

    return build


@functools.lru_cache(maxsize=256)
def _available(ops: tuple[str, ...], opset: int) -> list[str]:
    return [op for op in ops if opset_groups(op, [opset]) and not _is_random(op)]


def _is_random(op: str) -> bool:
    free = recipes()[op].free if op in recipes() else None
    return free is not None and free.when is None


def _candidates(graph: GraphDraw, lead: str, ops: Sequence[str]) -> tuple[Sequence[str], list[int]]:
    if not graph.fragments:
        return [lead], [1]
    last = graph.fragments[-1].view.op
    weights = [8 if op in _COMMON else 1 for op in ops]
    total, followers = sum(weights), _FOLLOWERS.get(last, [])
    for index, op in enumerate(ops):
        weights[index] += total // 2 // len(followers) if op in followers else 0
        weights[index] += total // (2 if op in _SELF_FUSED else 10) if op == last else 0
    return ops, weights


def by_commonness(ops: Sequence[str]) -> tuple[list[str], list[int]]:
    """The ops with their weights, the plainest first."""
    ordered = sorted(ops, key=lambda op: (op not in _COMMON, op))
    return ordered, [8 if op in _COMMON else 1 for op in ordered]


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
                return
            fragment = recipes()[op].fragment(graph, prefix)
            nodes = len(fragment.nodes) + sum(
                tensor.form == "constant" for tensor in fragment.reads
            )
            if self._nodes + nodes > MAX_NODES or not self._fits(fragment):
                raise Rejected(op)
            arrays = self._computed(fragment)
        except Rejected:
            undo()
            graph.chooser.forget(prefix)
            return
        self._nodes += nodes
        self.size += 1
        graph.fragments.append(fragment)
        graph.pool |= fragment.drawn
        for index, (name, array) in enumerate(zip(fragment.results, arrays, strict=True)):
            if not size_hangs_on_rounding(fragment.view):
                graph.pool[f"{prefix}out{index}"] = Tensor(name, array, "computed")
            self._results[f"{prefix}out{index}"] = name

    def add_block(self, name: str, prefix: str) -> BlockDraw:
        """Raises `Rejected`. It counts as a few nodes, however many it has."""
        graph = self._graph
        if self._nodes + _NODES_OF_A_BLOCK > MAX_NODES or not opset_groups(name, [graph.opset]):
            raise Rejected(name)
        drawn = BlockDraw(graph, prefix, self._computed)
        made = blocks()[name].draw(drawn)
        views = [fragment.view for fragment in (*graph.fragments, *drawn.fragments)]
        ends = range(len(graph.fragments) + 1, len(views) + 1)
        joined = drawn.first.form == "computed" or not (graph.chooser.drawing and graph.fragments)
        if not joined or not all(self._admit(views[:end]) for end in ends):
            raise Rejected(name)
        self._nodes += _NODES_OF_A_BLOCK
        self.size += 1
        graph.fragments += drawn.fragments
        graph.pool |= drawn.tensors.own
        self._exposed += drawn.exposed
        for index, tensor in enumerate([made] if isinstance(made, Tensor) else made):
            graph.pool[f"{prefix}out{index}"] = tensor
            self._results[f"{prefix}out{index}"] = tensor.name
        return drawn

    def _fits(self, fragment: Fragment) -> bool:
        graph = self._graph
        if graph.chooser.drawing and graph.fragments:
            results = set(self._results.values())
            if not any(tensor.name in results for tensor in fragment.reads):
                return False
        views = [*(earlier.view for earlier in graph.fragments), fragment.view]
        return free_result(fragment.view) is None and self._admit(views)

    def _computed(self, fragment: Fragment) -> Sequence[np.ndarray]:
        case = alone(fragment)
        for evaluate in self._evaluators:
            if (arrays := evaluate(case)) is not None:
                if not all(map(_moderate, arrays)):
                    break
                self._evaluators = [evaluate]
                return arrays
        raise Rejected("the node has no finite, moderate results")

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


def size_hangs_on_rounding(node: NodeView) -> bool:
    """Then a right converter may find another size, which a further node would refuse."""
    x = node.inputs[0] if node.op == "Unique" else None
    if x is None or x.form != "computed" or x.dtype not in FLOATS:
        return False
    values = np.sort(x.array.astype(np.float64), axis=None)
    close = np.diff(values) <= (1e-5 if x.array.itemsize > 2 else 2e-2) * np.abs(values[1:])
    return bool((close & (values[1:] % 1 != 0)).any())


def _moderate(array: np.ndarray) -> bool:
    if array.size > _MOST_ELEMENTS or array.ndim > MAX_RANK:
        return False
    if array.dtype.name not in FLOATS:
        return True
    sizes = np.abs(array.astype(np.float64))
    # A target may flush a subnormal result to 0, so what a later node makes of one is open.
    least = np.finfo(np.float64 if array.dtype == np.float64 else np.float32).smallest_normal
    return bool(np.all((sizes <= _LARGEST_VALUE) & ((sizes >= least) | (sizes == 0))))
