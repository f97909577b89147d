"""The If, the Loop and the Scan around enclosed nodes, in the forms that exporters write."""

from __future__ import annotations

from collections.abc import Callable, Mapping

import numpy as np
import onnx

from convfuzz_strategies.drawing.node import NodeDraw
from convfuzz_strategies.drawing.operands import MAX_RANK
from convfuzz_strategies.drawing.schemas import onnx_type
from convfuzz_strategies.graphs.enclosing import Arrays, Enclosed
from convfuzz_strategies.ops.subgraphs import Body, sequence_type, takes, tensor_type
from convfuzz_strategies.traits.view import Tensor


def _way(node: NodeDraw, label: str, weights: Mapping[str, int]) -> str:
    """One of the ways that have a weight."""
    ways = [way for way, weight in weights.items() if weight]
    return node.pick(label, ways, [weights[way] for way in ways])


def _kind(how: str, dtype: str, shape: tuple[int, ...]) -> onnx.TypeProto:
    return tensor_type(dtype, {"sizes": shape, "rank": [None] * len(shape), "dtype": None}[how])


def _if(node: NodeDraw, enclosed: Enclosed) -> None:
    side = node.pick("side", ("then", "else"))
    condition = (side == "then") != node.flag("skipped", 6)
    node.param("cond", [condition] if node.flag("cond.vector", 4) else condition)
    how = node.pick("declares", ("rank", "sizes", "dtype"))
    body, other = Body(node), Body(node)
    enclosed.write(node, body, {})
    for index, result in enumerate(enclosed.results):
        kind = _kind(how, result.dtype, result.shape)
        body.output(result.name, kind)
        other.output(node.fixed(f"other[{index}]", np.ones_like(result.array)).name, kind)
    node.set("then_branch", (body if side == "then" else other).graph)
    node.set("else_branch", (other if side == "then" else body).graph)
    node.outputs(len(enclosed.results))


class _Iteration:
    """What a Loop and a Scan share: states, rows of an operand, and ways to hand results out."""

    def __init__(self, node: NodeDraw, enclosed: Enclosed) -> None:
        self.node, self.enclosed, self.body = node, enclosed, Body(node)
        self.is_loop = node.op == "Loop"
        self.trips = node.pick("trips", (1, 2, 3, 5, 0), (2, 8, 8, 1, self.is_loop))
        self.names: dict[str, str] = {}
        """What the enclosed nodes read in place of outer tensors."""
        self.changes: list[Arrays] = [{} for _ in range(max(self.trips, 1))]
        self.initial: list[Tensor | str] = []
        self.carried: list[tuple[str, onnx.TypeProto]] = []
        self._scanned: list[tuple[str, onnx.TypeProto]] = []
        self._returned: list[tuple[bool, int, Callable[[str], str]]] = []
        self._fed_back: int | None = None

    def state(self, initial: Tensor | str, kind: onnx.TypeProto) -> str:
        """Its next value goes into `carried`, in the same order."""
        self.initial.append(initial)
        return self.body.input(kind)

    def rows(self, x: Tensor) -> list[np.ndarray]:
        """The operand's values on each further trip, and one to spare. Its rows stay whole."""
        axis = next((axis for axis, size in enumerate(x.shape) if size > 1), None)
        rows = [
            np.roll(x.array, trip, axis) if axis is not None else _halved(x.array, trip)
            for trip in range(1, len(self.changes) + 1)
        ]
        for change, row in zip(self.changes[1:], rows, strict=False):
            change[x.name] = row
        return rows

    def stacked(self, x: Tensor, rows: list[np.ndarray]) -> str:
        first = self.node.along("Unsqueeze", x, [0])
        rest = [self.node.fixed("rows", np.stack(rows))] if rows else []
        return self.node.add("Concat", [first, *rest], axis=0)

    def feedback(self) -> int | None:
        """The place of a result that can be the operand of the next trip."""
        x, results = self.enclosed.operand, enumerate(self.enclosed.results)
        return next((i for i, y in results if x and (y.dtype, y.shape) == (x.dtype, x.shape)), None)

    def feed_back(self, x: Tensor) -> None:
        self._fed_back = self.feedback()
        assert self._fed_back is not None
        kind = _kind("rank", x.dtype, x.shape)
        self.names[x.name] = self.state(x, kind)
        self._returned.append((True, len(self.carried), str))
        self.carried.append((self.enclosed.results[self._fed_back].name, kind))

    def fill(self) -> None:
        """Compute each trip, write the nodes, and draw how each result leaves the body."""
        enclosed, trips = self.enclosed, list[list[np.ndarray]]()
        for change in self.changes:
            if trips and self._fed_back is not None and enclosed.operand:
                change[enclosed.operand.name] = trips[-1][self._fed_back]
            trips.append(enclosed.trip(change))
        enclosed.write(self.node, self.body, self.names)
        fed_back, self._returned = self._returned, []
        for index, result in enumerate(enclosed.results):
            steady = all(trip[index].shape == result.shape for trip in trips)
            if index == self._fed_back and steady:
                self._returned += fed_back
            else:
                self._hand_out(f"result[{index}]", result, steady)

    def _hand_out(self, label: str, y: Tensor, steady: bool) -> None:
        node, body, loops = self.node, self.body, self.is_loop and self.trips > 0
        adds = steady and y.dtype in ("float32", "float64")
        lists = loops and node.opset >= 13 and takes(node, "SequenceConstruct", y.dtype)
        weights = {
            "stacked": 8 * (steady and y.rank < MAX_RANK),
            "last": 4 * (steady or loops),
            "summed": 2 * adds,
            "listed": 3 * lists,
            "last, after a placeholder": loops,
            "summed from a scalar": 2 * (adds and loops),
        }
        way = _way(node, label, weights)
        how = node.pick(f"{label}.declares", ("sizes", "rank")) if steady and self.trips else ""
        kind = _kind(how or ("sizes" if steady else "rank"), y.dtype, y.shape)
        if way == "stacked":
            self._returned.append((False, len(self._scanned), str))
            self._scanned.append((y.name, kind))
            return
        if way == "listed":
            kind = sequence_type(y.dtype)
            empty = node.add("SequenceEmpty", [], dtype=onnx_type(y.dtype))
            value = body.add("SequenceInsert", [self.state(empty, kind), y.name])
            joins = steady and y.rank > 0
            self._returned.append((True, len(self.carried), lambda s: _unlisted(node, s, joins)))
        else:
            shape = y.shape
            if way in ("last, after a placeholder", "summed from a scalar"):
                shape, kind = () if y.rank else (1,), tensor_type(y.dtype)
            state = self.state(node.fixed(f"{label}.initial", np.ones(shape, y.array.dtype)), kind)
            value = body.add("Add", [state, y.name]) if way.startswith("summed") else y.name
            self._returned.append((True, len(self.carried), str))
        self.carried.append((value, kind))

    def finish(self, slot: str, scanned: list[str]) -> None:
        node = self.node
        for value in (*self.initial, *scanned):
            node.connect(slot, value)
        for name, kind in (*self.carried, *self._scanned):
            self.body.output(name, kind)
        node.set("body", self.body.graph)
        outputs, count = node.outputs(len(self.carried) + len(self._scanned)), len(self.carried)
        node.returns(*(f(outputs[at if state else count + at]) for state, at, f in self._returned))


def _halved(array: np.ndarray, times: int) -> np.ndarray:
    return array if array.dtype.kind in "biu" else np.asarray(array / 2**times, array.dtype)


def _unlisted(node: NodeDraw, sequence: str, joins: bool) -> str:
    if joins:
        return node.add("ConcatFromSequence", [sequence], axis=0)
    return node.add("SequenceAt", [sequence, node.constant(-1)])


def _loop(node: NodeDraw, enclosed: Enclosed) -> None:
    loop = _Iteration(node, enclosed)
    body, x, index = loop.body, enclosed.operand, enclosed.index
    shape = [1] * node.flag("vector counter", 5)
    counter = body.input(tensor_type("int64", shape))
    _end(loop, counter, body.input(tensor_type("bool", shape)), shape)
    stacks = x is not None and x.rank < MAX_RANK and takes(node, "Gather", x.dtype)
    lists = x is not None and not shape and takes(node, "SequenceConstruct", x.dtype)
    weights = {
        "nothing": 2,
        "state": 8 * (loop.feedback() is not None),
        "row": 5 * stacks,
        "slice": 2 * (stacks and node.opset >= 10),
        "item": 3 * lists,
        "index": 12 * (index is not None and index.rank >= len(shape)),
    }
    way = _way(node, "changes", weights)
    if index and way == "index":
        for trip, change in enumerate(loop.changes):
            change[index.name] = np.asarray(index.array + trip, index.dtype)
        if index.array.max(initial=0) > 2**30:
            node.reject("the index would overflow")
        if index.dtype != "int64":
            counter = body.add("Cast", [counter], to=onnx_type(index.dtype))
        bare = index.shape == tuple(shape) and not index.array.any()
        loop.names[index.name] = counter if bare else body.add("Add", [index.name, counter])
    elif x and way == "state":
        loop.feed_back(x)
    elif x and way == "item":
        items = [node.fixed(f"rows[{i}]", row) for i, row in enumerate(loop.rows(x))]
        sequence = node.add("SequenceConstruct", [x, *items])
        loop.names[x.name] = body.add("SequenceAt", [sequence, counter])
    elif x and way != "nothing":
        rows = loop.stacked(x, loop.rows(x))
        if way == "row":
            row = body.add("Gather", [rows, counter])
        else:
            start = counter if shape else body.along("Unsqueeze", counter, [0])
            end = body.add("Add", [start, body.constant([1], "int64")])
            row = body.add("Slice", [rows, start, end, body.constant([0], "int64")])
        loop.names[x.name] = body.along("Squeeze", row, [0]) if shape or way == "slice" else row
    loop.fill()
    loop.finish("v_initial", [])


def _end(loop: _Iteration, counter: str, condition: str, shape: list[int]) -> None:
    """Gives the Loop a trip count or a condition, and its body the condition to go on."""
    node, body, trips = loop.node, loop.body, loop.trips
    weights = {"count": 6, "count alone": 2, "counter": 3, "state": 5, "break": 2 * (trips > 0)}
    way = _way(node, "ending", weights)
    if way in ("count", "count alone", "break") or node.flag("M.given"):
        node.param("M", np.full(shape, trips + (not way.startswith("count"))))
    if way not in ("count alone", "break"):
        node.param("cond", np.full(shape, way == "count" or trips > 0))
    if way == "counter":
        made = body.add("Cast", [counter], to=onnx_type("float32"))
        condition = body.add("Less", [made, node.fixed("last", np.array(trips - 1, "f")).name])
    elif way in ("state", "break"):
        kind = tensor_type("float32", shape)
        left = loop.state(node.fixed("left", np.full(shape, trips - 0.5, "f")), kind)
        left = body.add("Sub", [left, body.constant(1, "float32")])
        loop.carried.append((left, kind))
        condition = body.add("Greater", [left, body.constant(0, "float32")])
    body.output(condition, tensor_type("bool", shape))


def _scan(node: NodeDraw, enclosed: Enclosed) -> None:
    scan, x = _Iteration(node, enclosed), enclosed.operand
    weights = {
        "nothing": 1,
        "row": 8 * (x is not None and x.rank < MAX_RANK and x.array.size > 0),
        "state": 6 * (scan.feedback() is not None),
    }
    way, row = _way(node, "changes", weights), node.name("b")
    if x and way == "row":
        scanned, kind = scan.stacked(x, scan.rows(x)[:-1]), _kind("rank", x.dtype, x.shape)
        scan.names[x.name] = row
    else:
        scanned = node.fixed("steps", np.arange(scan.trips, dtype="f")).name
        kind = tensor_type("float32", [])
    if x and way == "state":
        scan.feed_back(x)
    scan.fill()
    scan.body.graph.input.add(name=row, type=kind)  # It comes after the states.
    node.set("num_scan_inputs", 1)
    scan.finish("initial_state_and_scan_inputs", [scanned])


BODIES: dict[str, Callable[[NodeDraw, Enclosed], None]] = {"If": _if, "Loop": _loop, "Scan": _scan}
