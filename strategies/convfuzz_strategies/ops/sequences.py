"""Sequences and optionals, between nodes that keep a model's inputs and outputs plain tensors."""

from __future__ import annotations

from typing import Any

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


def _first(node: NodeDraw, slot: str, **wanted: Any) -> Tensor:
    """The first tensor of a sequence."""
    dtypes = [dtype for dtype in node.dtypes(slot) if takes(node, "SequenceConstruct", dtype)]
    return node.tensor("x", node.dtype(slot, dtypes), **wanted)


def _sequence(
    node: NodeDraw, x: Tensor, least: int, shape: list[int | None] | None = None
) -> tuple[str, int]:
    """A sequence of tensors like `x`, and its length. They have `shape`, if that is given."""
    length = node.count("length", [n for n in (1, 2, 3, 4, 0) if n >= least])
    if node.opset >= 13 and node.flag("looped", 4):
        return _looped(node, x, length), length
    if length == 0:
        return node.add("SequenceEmpty", [], dtype=onnx_type(x.dtype)), 0
    if shape is None:
        varies = node.pick("varies", ("nothing", "sizes", "ranks"), (20, 20, 1))
        if varies != "ranks":
            shape = [size if varies == "nothing" else None for size in x.shape]
    others = [node.tensor(f"x[{i}]", x.dtype, shape=shape, max_size=4) for i in range(1, length)]
    return node.add("SequenceConstruct", [x, *others]), length


def _looped(node: NodeDraw, x: Tensor, length: int) -> str:
    """A sequence that a Loop builds, so that its length may be known only at run time."""
    body, kind = Body(node), sequence_type(x.dtype)
    index, condition = body.loop_inputs()
    body.output(condition, tensor_type("bool", []))
    step = body.add("Cast", [index], to=onnx_type(x.dtype))
    value = body.combined(step, x.name, x.dtype)
    body.output(body.add("SequenceInsert", [body.input(kind), value]), kind)
    empty = node.add("SequenceEmpty", [], dtype=onnx_type(x.dtype))
    operands = [steering(node, "trips", length), node.constant(True, "bool").name, empty]
    return node.add("Loop", operands, body=body.graph)


@recipe("SequenceEmpty", rounding="exact")
def sequence_empty(node: NodeDraw) -> None:
    dtype = "float32"
    if node.optional("dtype"):
        node.set("dtype", onnx_type(dtype := node.dtype("output")))
    (sequence,) = node.outputs()
    if filled := node.flag("filled"):
        sequence = node.add("SequenceInsert", [sequence, node.tensor("x", dtype)])
    node.returns(*unpacked(node, sequence, filled))


@recipe("SequenceConstruct", rounding="exact")
def sequence_construct(node: NodeDraw) -> None:
    length = node.count("length", (1, 2, 3, 4))
    for _ in range(length):
        node.input()
    node.returns(*unpacked(node, node.outputs()[0], length))


@recipe("SequenceLength", rounding="exact")
def sequence_length(node: NodeDraw) -> None:
    node.connect(None, _sequence(node, _first(node, "input_sequence"), 0)[0])


@recipe("SequenceAt", rounding="exact")
def sequence_at(node: NodeDraw) -> None:
    sequence, length = _sequence(node, _first(node, "input_sequence"), 1)
    node.connect(None, sequence)
    node.param("position", node.integer("position", -length, length - 1))


@recipe("SequenceInsert", rounding="exact")
def sequence_insert(node: NodeDraw) -> None:
    x = _first(node, "input_sequence")
    sequence, length = _sequence(node, x, 0)
    node.connect(None, sequence)
    node.input("tensor", dtype=x.dtype, shape=[None] * x.rank if node.flag("resized") else x.shape)
    if node.pick("position.given", (False, True), (1, 3)):
        node.param("position", node.integer("position", -length, length))
    node.returns(*unpacked(node, node.outputs()[0], length + 1))


@recipe("SequenceErase", rounding="exact")
def sequence_erase(node: NodeDraw) -> None:
    sequence, length = _sequence(node, _first(node, "input_sequence"), 1)
    node.connect(None, sequence)
    if node.pick("position.given", (False, True), (1, 3)):
        node.param("position", node.integer("position", -length, length - 1))
    node.returns(*unpacked(node, node.outputs()[0], length - 1))


@recipe("SplitToSequence", rounding="exact")
def split_to_sequence(node: NodeDraw) -> None:
    dtypes = [dtype for dtype in node.dtypes("input") if takes(node, "SequenceAt", dtype)]
    x = node.input(dtype=dtypes, ranks=(1, MAX_RANK), max_size=9, longest=40)
    axis = 0
    if node.optional("axis"):
        node.set("axis", axis := node.axis("axis", x.rank))
    keeps = node.attr("keepdims", [1, 0])
    count = size = x.shape[axis]
    split = node.pick("split", (None, "scalar", "lengths") if size else (None, "scalar"))
    if split == "scalar":
        step = node.integer("split.step", 1, size + 1)
        # onnxruntime then drops the axis, so the rank would hang on a computed value.
        unbinds = step == 1 and not keeps
        node.param("split", step, forms=("initializer", "input", "constant") if unbinds else None)
        count = -(-size // step)
    elif split == "lengths":
        lengths: list[int] = []
        while left := size - sum(lengths):
            lengths.append(left + 1 - node.integer(f"split[{len(lengths)}]", 1, left))
        node.param("split", lengths)
        count = len(lengths)
    node.returns(*unpacked(node, node.outputs()[0], count))


@recipe("ConcatFromSequence", rounding="exact")
def concat_from_sequence(node: NodeDraw) -> None:
    stacks = node.attr("new_axis", [0, 1])
    x = _first(node, "input_sequence", ranks=(1 - stacks, MAX_RANK - stacks))
    node.set("axis", axis := node.axis("axis", x.rank + stacks))
    shape: list[int | None] = list(x.shape)
    if not stacks:
        shape[axis] = None
    node.connect(None, _sequence(node, x, 1, shape)[0])


@recipe("SequenceMap", rounding="sums")
def sequence_map(node: NodeDraw) -> None:
    x = _first(node, "input_sequence", fix=moderate)
    extra = node.pick("extra", (None, "tensor", "sequence"))
    uniform = extra is not None or not node.flag("ragged")
    sequence, length = _sequence(node, x, 0, list(x.shape) if uniform else [None] * x.rank)
    node.connect(None, sequence)
    body, kind = Body(node), tensor_type(x.dtype, x.shape if uniform else [None] * x.rank)
    value = element = body.input(kind)
    if extra:
        other = node.tensor("extra", x.dtype, shape=x.shape, fix=moderate)
        if extra == "tensor":
            node.connect(None, other)
        else:
            node.connect(None, _looped(node, other, length))
        value = body.combined(value, body.input(kind), x.dtype)
    body.output(body.changed("step", value, x.dtype, x.shape) if uniform else value, kind)
    if shapes := node.flag("shapes", 3):
        body.output(body.add("Shape", [element]), tensor_type("int64", [x.rank]))
    node.set("body", body.graph)
    outputs = node.outputs(1 + shapes)
    node.returns(*(name for output in outputs for name in unpacked(node, output, length)))


def _content(node: NodeDraw, slot: str) -> tuple[Tensor | str, int | None, Any]:
    """What an optional may hold: itself, its length if it is a sequence, and its type."""
    if node.flag("sequence", 3):
        x = _first(node, slot)
        return *_sequence(node, x, 0), sequence_type(x.dtype)
    x = node.tensor("x", node.dtype(slot))
    return x, None, tensor_type(x.dtype, x.shape)


def _tensors(node: NodeDraw, content: str, length: int | None) -> list[str]:
    return [content] if length is None else unpacked(node, content, length)


@recipe("Optional", rounding="exact")
def optional(node: NodeDraw) -> None:
    content, length, kind = _content(node, "input")
    if present := not node.flag("empty", 3):
        node.connect(None, content)
    if not present or node.optional("type"):
        node.set("type", kind)
    (result,) = node.outputs()
    results = [node.add("OptionalHasElement", [result])]
    if present and not node.flag("unread", 4):
        results += _tensors(node, node.add("OptionalGetElement", [result]), length)
    node.returns(*results)


@recipe("OptionalHasElement", rounding="exact")
def optional_has_element(node: NodeDraw) -> None:
    ways = ["present", "empty"] + (["plain", "omitted"] if node.version >= 18 else [])
    if (way := node.pick("operand", ways)) != "omitted":
        content, _, kind = _content(node, "input")
        if way != "plain":
            content = node.add("Optional", [content] if way == "present" else [], type=kind)
        node.connect(None, content)
    elif node.flag("empty name"):
        node.connect(None, "")


@recipe("OptionalGetElement", rounding="exact")
def optional_get_element(node: NodeDraw) -> None:
    content, length, _ = _content(node, "input")
    plain = node.version >= 18 and node.flag("plain", 3)
    node.connect(None, content if plain else node.add("Optional", [content]))
    node.returns(*_tensors(node, node.outputs()[0], length))
