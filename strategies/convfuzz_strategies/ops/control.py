"""If, Loop and Scan."""

from __future__ import annotations

from collections.abc import Sequence

import onnx
from onnx import helper

from convfuzz_strategies.drawing.node import NodeDraw
from convfuzz_strategies.drawing.operands import MAX_RANK
from convfuzz_strategies.drawing.schemas import onnx_type
from convfuzz_strategies.ops.subgraphs import (
    Body,
    moderate,
    sequence_type,
    steering,
    takes,
    tensor_type,
    unpacked,
)
from convfuzz_strategies.registry import recipe
from convfuzz_strategies.traits.view import Tensor

_BOOL = tensor_type("bool", [])
_TRIPS = {1: 3, 2: 5, 3: 5, 0: 2, 5: 1, 11: 1}


def _trips(node: NodeDraw, label: str) -> int:
    return node.pick(label, list(_TRIPS), list(_TRIPS.values()))


def _other_dtype(node: NodeDraw, label: str, slot: str, first: str) -> str:
    dtypes = list(dict.fromkeys([first, *node.dtypes(slot)]))
    return node.pick(f"{label}.dtype", dtypes, [2 * len(dtypes)] + [1] * (len(dtypes) - 1))


def _declared(dtype: str, shape: Sequence[int], how: str) -> onnx.TypeProto:
    return tensor_type(dtype, {"sizes": shape, "rank": [None] * len(shape), "dtype": None}[how])


@recipe("If", rounding="sums")
def if_(node: NodeDraw) -> None:
    x = node.tensor("x", node.dtype("outputs"), fix=moderate)
    taken = not node.flag("else")
    node.param("cond", [taken] if node.flag("cond.vector", 5) else taken)
    kinds = {"tensor": 12}
    if node.version >= 11:
        kinds |= {"sizes differ": 4, "ranks differ": 1}
    if node.version >= 13 and takes(node, "SequenceConstruct", x.dtype):
        kinds |= {"sequence": 4} | ({"optional": 3} if node.version >= 16 else {})
    kind = node.pick("kind", list(kinds), list(kinds.values()))
    how = node.pick("declares", ("sizes", "rank", "dtype"))
    second = None
    if node.flag("second", 3):
        second = node.tensor("second", _other_dtype(node, "second", "outputs", x.dtype))
    lengths, body = {}, None
    for side in ("then", "else"):
        body = Body(node, sibling=body)
        value = body.changed(side, x.name, x.dtype, x.shape)
        if kind == "sequence":
            lengths[side] = node.integer(f"{side}.length", 0, 2, plain=1)
            if lengths[side]:
                value = body.add("SequenceConstruct", [value, x.name][: lengths[side]])
            else:
                value = body.add("SequenceEmpty", [], dtype=onnx_type(x.dtype))
            body.output(value, sequence_type(x.dtype))
        elif kind == "optional":
            lengths[side] = int(not node.flag(f"{side}.empty"))
            content = tensor_type(x.dtype, x.shape)
            value = body.add("Optional", [value][: lengths[side]], type=content)
            body.output(value, helper.make_optional_type_proto(content))
        elif kind != "tensor" and side == "else":
            wanted = {"shape": [None] * x.rank} if kind == "sizes differ" else {}
            other = node.tensor("other", x.dtype, **wanted)
            body.output(other.name, _declared(x.dtype, other.shape, how))
        else:
            body.output(value, _declared(x.dtype, x.shape, how))
        if second:
            body.output(second.name, _declared(second.dtype, second.shape, how))
        node.set(f"{side}_branch", body.graph)
    first, *others = node.outputs(1 + bool(second))
    length = lengths.get("then" if taken else "else", 0)
    if kind == "sequence":
        node.returns(*unpacked(node, first, length), *others)
    elif kind == "optional":
        node.returns(*_opened(node, first, bool(length)), *others)
    elif kind == "ranks differ":  # An output of the model must declare one rank.
        node.returns(node.add("Reshape", [first, node.constant([-1])]), *others)


def _opened(node: NodeDraw, optional: str, present: bool) -> list[str]:
    ops = ["OptionalHasElement", "OptionalGetElement"][: 1 + present]
    return [node.add(op, [optional]) for op in ops]


@recipe("Loop", rounding="sums")
def loop(node: NodeDraw) -> None:
    x = node.input("v_initial", ranks=(0, MAX_RANK - 1), fix=moderate)
    body = Body(node)
    index, condition = body.loop_inputs()
    trips = _ending(node, body, index, condition)
    how = node.pick("declares", ("sizes", "rank", "dtype"), (3, 1, 1)) if trips else "sizes"
    kind = _declared(x.dtype, x.shape, how)
    state = body.input(kind)
    value = body.changed("step", state, x.dtype, x.shape)

    seconds = {"none": 6, "swaps": 2, "counts": 2} | ({"grows": 2} if x.rank else {})
    if node.version >= 13 and takes(node, "SequenceConstruct", x.dtype):
        seconds |= {"sequence": 3} | ({"optional": 1} if node.version >= 16 else {})
    second = node.pick("second", list(seconds), list(seconds.values()))
    held = 0
    if second == "swaps":
        node.input(shape=x.shape, fix=moderate)
        body.output(body.input(kind), kind)
        body.output(value, kind)
    else:
        body.output(value, kind)
        held = _second_state(node, body, second, x, value, index) + trips

    scans = node.pick("scans", ([], ["value"], ["index"], ["state", "value"]), (4, 4, 1, 1))
    for name in scans:
        scanned = {"value": value, "index": index, "state": state}[name]
        body.output(scanned, tensor_type("int64", []) if name == "index" else kind)
    node.set("body", body.graph)
    results = node.outputs(1 + (second != "none") + len(scans))
    if second == "sequence":
        results[1:2] = unpacked(node, results[1], held)
    elif second == "optional":
        results[1:2] = _opened(node, results[1], held > 0)
    node.returns(*results)


def _ending(node: NodeDraw, body: Body, index: str, condition: str) -> int:
    """Gives the trip count, the condition and the body's condition. Returns the trips made."""
    ways = {"count": 12, "count alone": 6, "condition alone": 6, "both": 8, "false at first": 2}
    ways |= {"negative count": 1, "ignored condition": 1}
    way = node.pick("ending", list(ways), list(ways.values()))
    trips = 0 if way in ("false at first", "negative count") else _trips(node, "trips")
    limit, stop = {"false at first": 2, "negative count": -1}.get(way, trips), trips
    if way == "both":
        limit = node.pick("M", (trips + 1, trips, 2**63 - 1, max(trips - 1, 0)))
    if way != "condition alone":
        node.param("M", limit)
    if way not in ("count alone", "ignored condition"):
        node.param("cond", way != "false at first" and (stop > 0 or "count" in way))
    if way in ("condition alone", "both", "ignored condition"):
        last = steering(node, "last", 0 if way == "ignored condition" else stop - 1, "float32")
        condition = body.add("Less", [body.add("Cast", [index], to=onnx_type("float32")), last])
    body.output(condition, _BOOL)
    return max(min(trips, limit), 0)


def _second_state(node: NodeDraw, body: Body, way: str, x: Tensor, value: str, index: str) -> int:
    """Adds a state of this sort. Returns how many tensors a sequence or optional starts with."""
    held = 0
    if way == "counts":
        kind = tensor_type("int64", [])
        node.connect(None, steering(node, "count", 3))
        body.output(body.add("Add", [body.input(kind), index]), kind)
    elif way == "grows":
        axis = node.axis("grows.axis", x.rank, negative=False)
        shape = [None if other == axis else size for other, size in enumerate(x.shape)]
        node.input(shape=shape, max_size=2)
        kind = tensor_type(x.dtype, shape)
        body.output(body.add("Concat", [body.input(kind), value], axis=axis), kind)
    elif way == "sequence":
        if held := node.integer("sequence.length", 0, 1):
            node.connect(None, node.add("SequenceConstruct", [x]))
        else:
            node.connect(None, node.add("SequenceEmpty", [], dtype=onnx_type(x.dtype)))
        kind = sequence_type(x.dtype)
        front = [body.constant(0, "int64")] if node.flag("sequence.prepends", 4) else []
        body.output(body.add("SequenceInsert", [body.input(kind), value, *front]), kind)
    elif way == "optional":
        content = tensor_type(x.dtype, x.shape)
        node.connect(None, node.add("Optional", [], type=content))
        body.input(kind := helper.make_optional_type_proto(content))
        body.output(body.add("Optional", [value]), kind)
    return held


@recipe("Scan", rounding="sums")
def scan(node: NodeDraw) -> None:
    slot, batched = "initial_state_and_scan_inputs", node.version == 8
    # Empty tensors are valid, but the oracles seldom manage to scan them.
    least = 0 if node.flag("may be empty", 4) else 1
    x = node.tensor("x", node.dtype(slot), ranks=(1 + batched, 6), min_size=least, fix=moderate)
    inputs, shape = [x], list(x.shape)
    batch = [shape.pop(0)] if batched else []
    moved = node.optional("scan_input_axes")
    axes = [node.axis("scan_input_axes[0]", x.rank, node.version >= 11) if moved else 0]
    length = shape.pop(axes[0])
    if node.flag("second", 3):
        axes += [node.axis("scan_input_axes[1]", x.rank, node.version >= 11) if moved else 0]
        at = axes[1] % (len(shape) + 1)
        whole = [*batch, *shape[:at], length, *shape[at:]]
        inputs.append(node.tensor("second", x.dtype, shape=whole, fix=moderate))
    states = [
        node.tensor(f"state[{i}]", x.dtype, shape=batch + shape, fix=moderate)
        for i in range(node.pick("states", (1, 0, 2), (4, 1, 1)))
    ]
    short = False
    if node.optional("sequence_lens"):
        short = bool(states) and length > 1 and node.flag("short")
        lengths = [length - (short and row % 2 == 0) for row in range(batch[0])]
        node.param("sequence_lens", lengths)
    for tensor in (*states, *inputs):
        node.connect(slot, tensor)

    how = node.pick("declares", ("sizes", "rank", "dtype"), (9, 3, 1)) if least else "sizes"
    kind, body = _declared(x.dtype, shape, how), Body(node)
    names = [body.input(kind) for _ in (*states, *inputs)]
    value = names[0]
    for name in names[1:]:
        value = body.combined(value, name, x.dtype)
    value = body.changed("step", value, x.dtype, shape)
    scans = 0 if short else node.pick("scans", (1, 2, 0) if states else (1, 2))
    for name in [value, names[0]][: len(states)] + [value, names[-1]][:scans]:
        body.output(name, kind)

    node.set("body", body.graph)
    node.set("num_scan_inputs", len(inputs))
    if moved:
        node.set("scan_input_axes", axes)
    if scans and node.optional("scan_output_axes"):
        labels = [f"scan_output_axes[{i}]" for i in range(scans)]
        node.set("scan_output_axes", [node.axis(k, x.rank, node.version >= 11) for k in labels])
    counts = {"directions": len(inputs), "scan_input_directions": len(inputs)}
    for name, count in (counts | {"scan_output_directions": scans}).items():
        if count and node.optional(name):
            node.set(name, node.integers(name, count, 0, 1))
    node.outputs(len(states) + scans)
