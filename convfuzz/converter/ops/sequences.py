"""Sequences and optionals. `ragged` says how they are held."""

from __future__ import annotations

from typing import Any, TypeAlias

import paddle
from paddle import Tensor, _C_ops

from convfuzz.converter.errors import ModelError
from convfuzz.converter.registry import Node, lowers
from convfuzz.converter.sizes.arithmetic import Dim, Sym, ceil_div, equals, pick, product, total
from convfuzz.converter.tensor import control_flow, ranks, tensor_ops
from convfuzz.converter.tensor.constants import constant
from convfuzz.converter.tensor.dims import Int, checked_axis, dims, int_of, ints_of
from convfuzz.converter.tensor.dtypes import cast, widened
from convfuzz.converter.tensor.ragged import Maybe, Ragged, TensorType
from convfuzz.converter.tensor.subgraph import Subgraph
from convfuzz.converter.tensor.symbols import require, scalar, symbol, vector

Tensors: TypeAlias = list[Tensor] | Ragged


@lowers("SequenceEmpty", versions=(11, 11), widen=False)
def sequence_empty() -> Tensors:
    return []


@lowers("SequenceConstruct", versions=(11, 11), widen=False)
def sequence_construct(*tensors: Tensor) -> Tensors:
    return list(tensors)


@lowers("SequenceLength", versions=(11, 11), widen=False)
def sequence_length(sequence: Tensors) -> Tensor:
    return scalar(_length(sequence))


@lowers("SequenceAt", versions=(11, 11), widen=False)
def sequence_at(sequence: Tensors, position: Int) -> Tensor:
    return _at(sequence, _checked(position, sequence))


@lowers("SequenceInsert", versions=(11, 11), widen=False)
def sequence_insert(sequence: Tensors, tensor: Tensor, position: Int | None = None) -> Tensors:
    place = _length(sequence) if position is None else _checked(position, sequence, past_end=1)
    if isinstance(sequence, list):
        if sequence and sequence[0].dtype != tensor.dtype:
            raise ModelError("the tensor and the sequence differ in dtype")
        if not sequence:
            return [tensor]
        if not isinstance(place, Sym):
            return [*sequence[:place], tensor, *sequence[place:]]
    return Ragged.of(sequence).spliced(place, place, [tensor])


@lowers("SequenceErase", versions=(11, 11), widen=False)
def sequence_erase(sequence: Tensors, position: Int | None = None) -> Tensors:
    place = _checked(-1 if position is None else position, sequence)
    if isinstance(sequence, list) and not isinstance(place, Sym):
        return sequence[:place] + sequence[place + 1 :]
    return Ragged.of(sequence).spliced(place, place + 1, [])


def _length(sequence: Tensors) -> Dim:
    if not isinstance(sequence, list | Ragged):
        raise ModelError("the input is not a sequence")
    return len(sequence) if isinstance(sequence, list) else sequence.length


def _checked(position: Dim, sequence: Tensors, past_end: int = 0) -> Dim:
    """The position counted from the front."""
    length = _length(sequence)
    if equals(length + past_end, 0):
        raise ModelError("the sequence is empty")
    inside = (position >= -length) * (position < length + past_end)
    require(inside, f"position {position} is out of range for a sequence of {length}")
    return pick(position < 0, position + length, position)


def _at(sequence: Tensors, place: Dim) -> Tensor:
    if isinstance(sequence, list) and not isinstance(place, Sym):
        return sequence[place]
    return Ragged.of(sequence).at(place)


@lowers("SplitToSequence", versions=(11, 24), widen=False)
def split_to_sequence(
    x: Tensor, split: Tensor | None = None, *, axis: int, keepdims: int
) -> Tensors:
    axis, shape = checked_axis(axis, x.ndim), dims(x)
    squeezed = not keepdims and _is_by_one(split)
    lengths = _lengths(shape[axis], split)
    if not isinstance(lengths, list):
        return _ragged_split(x, axis, lengths, squeezed)
    wide, parts = widened(x), []
    start: Dim = 0
    for length in lengths:
        part = tensor_ops.narrow(wide, axis, start, length)
        parts.append(
            tensor_ops.reshape(part, shape[:axis] + shape[axis + 1 :]) if squeezed else part
        )
        start += length
    return [cast(part, x.dtype) for part in parts]


def _is_by_one(split: Tensor | None) -> bool:
    """The spec ignores `keepdims` beside any split, but onnxruntime obeys it beside a 1."""
    if split is None or split.ndim:
        return split is None
    if not isinstance(by_one := int_of(split) == 1, Sym):
        return bool(by_one)
    chosen = 1 - ranks.choose(2)
    require(by_one == chosen, f"{ranks.OTHER_RANK}; {ranks.ADVICE}")
    return bool(chosen)


def _lengths(size: Dim, split: Tensor | None) -> list[Dim] | Tensor:
    """The lengths of the parts: a list if their number is known."""
    if split is not None and split.ndim:
        if split.ndim > 1:
            raise ModelError(f"split has rank {split.ndim}")
        if split.shape[0] == -1:
            require(_sum(cast(split, paddle.int64)) == size, "the lengths miss the size")
            return cast(split, paddle.int64)
        lengths = ints_of(split)
        valid = product(length >= 0 for length in lengths) * (total(lengths) == size)
        require(valid, f"an axis of size {size} does not split into {lengths}")
        return lengths
    step = 1 if split is None else int_of(split)
    require(step > 0, f"split must be positive, but is {step}")
    if not isinstance(size, Sym) and not isinstance(step, Sym):
        return [min(step, size - start) for start in range(0, size, step)]
    starts = tensor_ops.arange(ceil_div(size, step)) * scalar(step)
    return _C_ops.minimum(scalar(size) - starts, scalar(step))


def _sum(values: Tensor) -> Dim:
    return symbol(
        _C_ops.sum(tensor_ops.concat([constant([0]), values], 0), [0], paddle.int64, False)
    )


def _interleaving(lengths: Tensor, before: Dim, size: Dim) -> Tensor:
    """For each row of a tensor [before * size, after], its place once the parts are laid apart."""
    # The leading 0 spares Paddle an empty search, and numbers the parts from 1.
    lengths = tensor_ops.concat([constant([0]), lengths], 0)
    ends, columns = _C_ops.cumsum(lengths, 0, False, False, False), tensor_ops.arange(size)
    part = tensor_ops.shaped(_C_ops.searchsorted(ends, columns, False, True), [size])
    length = tensor_ops.take(lengths, part, 0)
    start = tensor_ops.take(ends, part, 0) - length
    places = start * scalar(before - 1) + columns
    places = (
        tensor_ops.unsqueeze(places, 0)
        + tensor_ops.unsqueeze(tensor_ops.arange(before), 1) * length
    )
    return tensor_ops.reshape(places, [before * size])


def _ragged_split(x: Tensor, axis: int, lengths: Tensor, squeezed: bool) -> Ragged:
    shape, count = dims(x), dims(lengths)[0]
    before, size, after = product(shape[:axis]), shape[axis], product(shape[axis + 1 :])
    rows = tensor_ops.reshape(widened(x), [before * size, after])
    if not equals(before, 1):
        order = _C_ops.argsort(_interleaving(lengths, before, size), 0, False, False)[1]
        rows = tensor_ops.take(rows, order, 0)
    columns = [tensor_ops.expand(vector([other]), [count]) for other in shape]
    sizes = list(x.shape)
    columns[axis : axis + 1], sizes[axis : axis + 1] = ([], []) if squeezed else ([lengths], [-1])
    columns.insert(0, lengths * scalar(before * after))
    table = tensor_ops.concat([tensor_ops.reshape(column, [count, 1]) for column in columns], 1)
    values = tensor_ops.reshape(rows, [product(shape)])
    return Ragged(values, table, TensorType(x.dtype, tuple(sizes)))


@lowers("ConcatFromSequence", versions=(11, 11), widen=False)
def concat_from_sequence(sequence: Tensors, *, axis: int, new_axis: int) -> Tensor:
    require(_length(sequence) > 0, "the sequence is empty")
    if isinstance(sequence, list):
        axis = checked_axis(axis, sequence[0].ndim + bool(new_axis))
        return (control_flow.stacked if new_axis else control_flow.concatenated)(sequence, axis)
    shape = sequence.shape_at(0)
    axis = checked_axis(axis, len(shape) + bool(new_axis))
    for other, size in enumerate(shape):
        if isinstance(size, Sym) and (new_axis or other != axis):
            gaps = _sum(_C_ops.abs(sequence.column(1 + other) - scalar(size)))
            require(gaps == 0, "the tensors differ in shape")
    if new_axis:
        whole = tensor_ops.move_axis(
            tensor_ops.reshape(sequence.values, [sequence.length, *shape]), 0, axis
        )
        return cast(whole, sequence.element.dtype)
    lengths = sequence.column(1 + axis)
    before, size, after = product(shape[:axis]), _sum(lengths), product(shape[axis + 1 :])
    rows = tensor_ops.reshape(sequence.values, [before * size, after])
    if not equals(before, 1):
        rows = tensor_ops.take(rows, _interleaving(lengths, before, size), 0)
    shape[axis] = size
    return cast(tensor_ops.reshape(rows, shape), sequence.element.dtype)


@lowers("SequenceMap", versions=(17, 17), widen=False)
def sequence_map(*inputs: Any, body: Subgraph, node: Node) -> tuple[Tensors, ...]:
    body.check_arity(len(inputs), len(node.wanted))
    lengths = [_length(inputs[0])] + [_length(x) for x in inputs if isinstance(x, list | Ragged)]
    for length in lengths[2:]:
        require(length == lengths[0], "the sequences differ in length")

    def trip(index: Dim, outputs: list[Any]) -> control_flow.Trip:
        results = body(*(_at(x, index) if isinstance(x, list | Ragged) else x for x in inputs))
        return control_flow.Trip(list(map(sequence_insert, outputs, results)))

    outputs: list[Any] = [[] for _ in node.wanted]
    count = next((length for length in lengths if not isinstance(length, Sym)), None)
    if count is None:
        return tuple(control_flow.loop(lengths[0], 1, outputs, trip)[0])
    for index in range(count):  # Written out, since the tensors of a list may differ in rank.
        outputs = trip(index, outputs).state
    return tuple(outputs)


@lowers("Optional", versions=(15, 28), widen=False)
def optional(content: Any = None) -> Any:
    return content


@lowers("OptionalHasElement", versions=(15, 28), widen=False)
def optional_has_element(value: Any = None) -> Tensor:
    return value.present if isinstance(value, Maybe) else constant(value is not None, paddle.bool)


@lowers("OptionalGetElement", versions=(15, 28), widen=False)
def optional_get_element(value: Any = None) -> Any:
    require(control_flow.truth(optional_has_element(value)), "the optional is empty")
    return value.content if isinstance(value, Maybe) else value
