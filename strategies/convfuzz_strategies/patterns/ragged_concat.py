"""RaggedConcat: batches of sequences of varying length, joined sequence by sequence."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import onnx
from onnx import helper

from convfuzz_strategies.drawing.graph import Case
from convfuzz_strategies.drawing.schemas import onnx_type, schema
from convfuzz_strategies.patterns.sketch import Idiom, Sketch, Value
from convfuzz_strategies.traits.predicates import Facts, Trait
from convfuzz_strategies.traits.predicates import Predicate as P
from convfuzz_strategies.traits.view import Tensor

_SEQUENCE_OPS = ("SplitToSequence", "Concat", "ConcatFromSequence")
ENCODINGS = {
    "Slice": ("Slice", "Concat"),
    "SequenceAt": (*_SEQUENCE_OPS, "SequenceAt", "SequenceConstruct"),
    "SequenceMap": (*_SEQUENCE_OPS, "SequenceMap"),
}
IDIOM = Idiom("RaggedConcat", tuple(sorted(set().union(*ENCODINGS.values()))), oldest_opset=11)

_MISMATCH = "joined sequences differ in shape"
_OVERRUN = "offsets run past the data"


@dataclass(frozen=True)
class Batch:
    data: Tensor
    """The rows of all its sequences, one after another."""
    offsets: Sequence[Sequence[int]]
    """For each level, the outer first: the row at which each sequence starts, then the end."""


def meaning(batches: Sequence[Batch], level: int, axis: int) -> np.ndarray:
    sequences = (np.split(batch.data.array, batch.offsets[level][1:-1]) for batch in batches)
    return np.concatenate([np.concatenate(parts, axis) for parts in zip(*sequences, strict=True)])


def encoded(
    sketch: Sketch,
    encoding: str,
    batches: Sequence[Batch],
    level: int,
    axis: int,
    nested: bool = False,
) -> str:
    """With `nested`, the model's outer offsets count inner sequences rather than rows."""
    count = len(batches[0].offsets[level]) - 1
    given = [
        (batch.data, _offsets(sketch, f"offsets[{i}]", batch, level, nested))
        for i, batch in enumerate(batches)
    ]
    if encoding == "Slice":
        pieces = [_sliced(sketch, data, offsets, count) for data, offsets in given]
        joined = [sketch.move("Concat", parts, axis=axis) for parts in zip(*pieces, strict=True)]
        return sketch.move("Concat", joined, axis=0)
    sequences = [_split(sketch, data, offsets, count) for data, offsets in given]
    if encoding == "SequenceMap":
        whole = sketch.move("SequenceMap", sequences, body=_joining(sketch, batches, axis))
    else:
        joined = []
        for place in range(count):
            parts = [sketch.move("SequenceAt", [s, sketch.constant(place)]) for s in sequences]
            joined.append(sketch.move("Concat", parts, axis=axis))
        whole = sketch.move("SequenceConstruct", joined)
    return sketch.move("ConcatFromSequence", [whole], axis=0)


def _offsets(sketch: Sketch, label: str, batch: Batch, level: int, nested: bool) -> Value:
    """The row offsets of one level. The model is given every level, even one that it ignores."""
    levels = list(batch.offsets)
    if nested:
        outer, inner = levels
        levels[0] = [*map(inner.index, outer[:-1]), len(inner) - 1]
    tensors = [sketch.parameter(f"{label}[{i}]", offsets) for i, offsets in enumerate(levels)]
    return sketch.compute("Gather", tensors[::-1]) if nested and level == 0 else tensors[level]


def _sliced(sketch: Sketch, data: Tensor, offsets: Value, count: int) -> list[str]:
    bounds = [sketch.compute("Gather", [offsets, sketch.constant([i])]) for i in range(count + 1)]
    rows = sketch.constant([0])
    return [sketch.move("Slice", [data, *pair, rows]) for pair in itertools.pairwise(bounds)]


def _split(sketch: Sketch, data: Tensor, offsets: Value, count: int) -> str:
    ends, starts = (
        sketch.compute("Slice", [offsets, sketch.constant([i]), sketch.constant([count + i])])
        for i in (1, 0)
    )
    return sketch.move("SplitToSequence", [data, sketch.compute("Sub", [ends, starts])])


def _joining(sketch: Sketch, batches: Sequence[Batch], axis: int) -> onnx.GraphProto:
    data = batches[0].data
    *parts, joined = (
        helper.make_tensor_value_info(sketch.name(), onnx_type(data.dtype), [None] * data.rank)
        for _ in range(len(batches) + 1)
    )
    node = helper.make_node("Concat", [part.name for part in parts], [joined.name], axis=axis)
    return helper.make_graph([node], "join", parts, [joined])


def draw(sketch: Sketch) -> Case:
    rule = sketch.rule(_MISMATCH, _OVERRUN)
    encodings = [name for name in ENCODINGS if schema(name, sketch.opset)]
    # Slice clamps its bounds, so offsets past the data leave that encoding valid.
    encoding = sketch.pick("encoding", encodings[1:] if rule == _OVERRUN else encodings)
    dtype = sketch.dtype(*ENCODINGS[encoding])
    width = sketch.weighted("batches", {2: 3, 3: 1} if rule == _MISMATCH else {1: 1, 2: 8, 3: 3})
    count = sketch.weighted("sequences", {1: 2, 2: 5, 3: 4, 4: 2})
    levels = sketch.pick("levels", (1, 2))
    level = sketch.pick("level", range(levels))
    nested = levels == 2 and sketch.pick("nested", (False, True))
    # Runtimes skip an empty operand of Concat unchecked, so an invalid case has none.
    least = 1 if rule else 0
    rank = sketch.pick("rank", range(2 if rule == _MISMATCH else 1, 5))
    row = sketch.shape("row", shape=[None] * (rank - 1), min_size=least, max_size=4)
    axes = [*range(rank), *range(-1, -rank - 1, -1)]
    axis = sketch.pick("axis", axes, [(2 + 2 * rank if a == 0 else 2 + (a > 0)) for a in axes])
    sizes = {n: weight for n, weight in {1: 4, 2: 4, 3: 2, 0: 2}.items() if n >= least}

    batches: list[Batch] = []
    shared: list[int] = []
    for i in range(width):
        if axis % rank == 0 or i == 0:
            shared = [sketch.weighted(f"length[{i}][{n}]", sizes) for n in range(count)]
        lengths, shape = list(shared), [sum(shared), *row]
        if axis % rank and i:
            shape[axis] = sketch.weighted(f"width[{i}]", sizes)
        if rule and i == width - 1:
            _break(sketch, rule, lengths, shape, axis % rank)
        offsets = _levels(sketch, f"cut[{i}]", lengths, levels, level)
        batches.append(Batch(sketch.data(f"x[{i}]", dtype, shape=shape), offsets))

    spans = [np.diff(batch.offsets[level]).tolist() for batch in batches]
    facts: Facts = {
        Trait("encoding"): encoding,
        P.EMPTY.of("a sequence"): any(0 in lengths for lengths in spans),
        P.IS.of("there", "more than one batch"): width > 1,
        P.HAS.of("a batch", "several sequences"): count > 1,
        P.HAS.of("a batch", "sequences of unequal length"): any(len(set(s)) > 1 for s in spans),
        P.HAS.of("a sequence", "several rows"): max(map(max, spans)) > 1,
        P.HAS.of("a sequence", "a partner of another length"): any(s != spans[0] for s in spans),
        P.SEVERAL_ELEMENTS.of("a row"): any(size > 1 for size in row),
        P.IS.of("axis", "negative"): axis < 0,
        P.IS.of("axis", "the first"): "no" if axis % rank else "yes",
        Trait("level"): "the only one" if levels == 1 else ("outer", "inner")[level],
        P.IS.of("the outer level", "counted in sequences"): nested,
    }
    result = encoded(sketch, encoding, batches, level, axis, nested)
    operands = {f"X[{i}]": batch.data for i, batch in enumerate(batches)}
    expected = None if rule else meaning(batches, level, axis)
    case = sketch.case(result, expected, operands, facts, rank)
    # The size of one batch mixes up facts that those above tell apart.
    return replace(
        case, traits={k: v for k, v in case.traits.items() if not k.subject.startswith("X[")}
    )


def _break(sketch: Sketch, rule: str, lengths: list[int], shape: list[int], axis: int) -> None:
    grown = None
    if rule == _MISMATCH:
        grown = sketch.pick("unequal axis", [other for other in range(len(shape)) if other != axis])
        shape[grown] += 1
    if not grown:
        lengths[-1] += 1


def _levels(
    sketch: Sketch, label: str, lengths: Sequence[int], levels: int, level: int
) -> list[list[int]]:
    """The offsets of every level, given the lengths at the one that is joined."""
    offsets = [0, *itertools.accumulate(lengths)]
    if levels == 1:
        return [offsets]
    if level == 1:
        cuts = [
            o for n, o in enumerate(offsets[1:-1]) if sketch.pick(f"{label}[{n}]", (False, True))
        ]
        return [[0, *cuts, offsets[-1]], offsets]
    inner = [0]
    for n, (start, end) in enumerate(itertools.pairwise(offsets)):
        cut = sketch.pick(f"{label}[{n}]", [None, *range(end - start + 1)])
        inner += [end] if cut is None else [start + cut, end]
    return [offsets, inner]
