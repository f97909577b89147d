"""If, Loop and Scan."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import paddle
from paddle import Tensor

from convfuzz.converter.errors import ModelError
from convfuzz.converter.registry import Node, lowers
from convfuzz.converter.sizes.arithmetic import Dim
from convfuzz.converter.tensor import control_flow, dtypes, tensor_ops
from convfuzz.converter.tensor.constants import constant
from convfuzz.converter.tensor.dims import Int, checked_axis, dims, int_of
from convfuzz.converter.tensor.dtypes import cast, widened
from convfuzz.converter.tensor.ragged import TensorType
from convfuzz.converter.tensor.subgraph import Declared, Subgraph
from convfuzz.converter.tensor.symbols import require, scalar


@lowers("If", versions=(1, 25), widen=False)
def if_(
    condition: Tensor, *, then_branch: Subgraph, else_branch: Subgraph, node: Node
) -> tuple[Any, ...]:
    for branch in (then_branch, else_branch):
        branch.check_arity(0, len(node.wanted))
    return tuple(control_flow.branch(control_flow.truth(condition), then_branch, else_branch))


@lowers("Loop", versions=(1, 25), widen=False)
def loop(
    limit: Int | None = None,
    condition: Tensor | None = None,
    *initial: Any,
    body: Subgraph,
    node: Node,
) -> tuple[Any, ...]:
    count = len(initial)
    body.check_arity(2 + count, 1 + max(len(node.wanted), count))

    def trip(index: Dim, state: list[Any]) -> control_flow.Trip:
        proceed, *results = body(scalar(index), always := constant(True, paddle.bool), *state)
        if limit is None and condition is None and proceed is always:
            raise ModelError("without a trip count or a condition, the loop would never end")
        # As in onnxruntime, the body's condition counts even if the node has none.
        return control_flow.Trip(results[:count], results[count:], control_flow.truth(proceed))

    proceed = 1 if condition is None else control_flow.truth(condition)
    blanks = _blanks(body, 1 + count, lambda: trip(0, list(initial)).emitted)
    unread = [index for index in range(count) if not node.wants(index)]
    state, emitted = control_flow.loop(limit, proceed, list(initial), trip, blanks, unread)
    return (*state, *emitted)


def _blanks(
    body: Subgraph, first: int, trial: Callable[[], Sequence[Tensor]]
) -> control_flow.Blanks:
    """The scan outputs of a loop that makes no trip have the types that its body declares.

    Where it declares too little, a trial trip tells the rest. A size that stays unknown is 0.
    """
    outputs = body.outputs[first:]

    def blanks(samples: Sequence[Tensor] | None) -> list[TensorType]:
        declared = all(v.dtype and v.shape is not None and None not in v.shape for v in outputs)
        # On a state that it was never meant to see, an inner loop might not end.
        if samples is None and not declared and not body.has_loop:
            try:
                samples = trial()
            except ModelError:
                samples = None
        return [_blank(v, samples[i] if samples else None) for i, v in enumerate(outputs)]

    return blanks


def _blank(value: Declared, sample: Tensor | None) -> TensorType:
    sizes = [size if isinstance(size, int) else 0 for size in value.shape or ()]
    if sample is None:
        if not value.dtype:
            raise ModelError(f"the loop makes no trip, and declares no type for {value.name!r}")
        return TensorType(dtypes.from_onnx(value.dtype), tuple(sizes))
    sizes = sizes if len(sizes) == sample.ndim else [0] * sample.ndim
    pairs = zip(sample.shape, sizes, strict=True)
    return TensorType(sample.dtype, tuple(size if seen == -1 else seen for seen, size in pairs))


@lowers("Scan", versions=(9, 25), widen=False)
def scan(
    *operands: Tensor,
    body: Subgraph,
    node: Node,
    num_scan_inputs: int,
    scan_input_axes: list[int] | None = None,
    scan_input_directions: list[int] | None = None,
    scan_output_axes: list[int] | None = None,
    scan_output_directions: list[int] | None = None,
) -> tuple[Tensor, ...]:
    count = _state_count(operands, num_scan_inputs, body, node)
    inputs = [
        _moved(x, checked_axis(axis, x.ndim), 0)
        for x, axis in zip(operands[count:], _flags(scan_input_axes, num_scan_inputs), strict=True)
    ]
    backward = _flags(scan_input_directions, num_scan_inputs)
    state, emitted = _scanned(body, operands[:count], inputs, backward, _shared_size(inputs, 0))
    axes = _flags(scan_output_axes, len(emitted))
    prepended = _flags(scan_output_directions, len(emitted))
    outputs = [
        _moved(_reversed(y) if reverse else y, 0, checked_axis(axis, y.ndim))
        for y, axis, reverse in zip(emitted, axes, prepended, strict=True)
    ]
    return (*state, *outputs)


@lowers("Scan", versions=(8, 8), widen=False)
def batched_scan(
    lengths: Tensor | None,
    *operands: Tensor,
    body: Subgraph,
    node: Node,
    num_scan_inputs: int,
    directions: list[int] | None = None,
) -> tuple[Tensor, ...]:
    count = _state_count(operands, num_scan_inputs, body, node)
    backward = _flags(directions, num_scan_inputs)
    longest = _shared_size(operands[count:], 1)
    batch = _shared_size(operands if lengths is None else [*operands, lengths], 0)

    def results(rows: list[Tensor], length: Dim) -> list[Tensor]:
        require((length >= 0) * (length <= longest), "a sequence length is out of range")
        state, emitted = _scanned(body, rows[:count], rows[count:], backward, length)
        return state + [y if lengths is None else _padded(y, longest) for y in emitted]

    def trip(index: Dim, _: list[Any]) -> control_flow.Trip:
        length = longest if lengths is None else int_of(row(lengths, index))
        return control_flow.Trip([], results([row(x, index) for x in operands], length))

    def blanks(samples: Sequence[Tensor] | None) -> list[TensorType]:
        samples = samples or results([_blank_row(x) for x in operands], longest)
        return [TensorType(y.dtype, tuple(max(size, 0) for size in y.shape)) for y in samples]

    return tuple(control_flow.loop(batch, 1, [], trip, blanks)[1])


def _scanned(
    body: Subgraph,
    initial: Sequence[Tensor],
    inputs: Sequence[Tensor],
    backward: Sequence[int],
    length: Dim,
) -> tuple[list[Tensor], list[Tensor]]:
    """Scan the first `length` rows of the inputs."""
    count, wide = len(initial), [widened(x) for x in inputs]

    def trip(index: Dim, state: list[Any]) -> control_flow.Trip:
        rows = [
            cast(row(rows, length - 1 - index if reverse else index), x.dtype)
            for x, rows, reverse in zip(inputs, wide, backward, strict=True)
        ]
        results = body(*state, *rows)
        return control_flow.Trip(results[:count], results[count:])

    blanks = _blanks(body, count, lambda: body(*initial, *map(_blank_row, inputs))[count:])
    return control_flow.loop(length, 1, list(initial), trip, blanks)


def _state_count(operands: Sequence[Tensor], scanned: int, body: Subgraph, node: Node) -> int:
    if not 1 <= scanned <= len(operands):
        raise ModelError(f"num_scan_inputs is {scanned}, with {len(operands)} operands")
    count = len(operands) - scanned
    body.check_arity(len(operands), max(len(node.wanted), count))
    return count


def _flags(values: list[int] | None, count: int) -> list[int]:
    if values and len(values) != count:
        raise ModelError(f"expected {count} axes or directions, but got {values}")
    return values or [0] * count


def _shared_size(tensors: Sequence[Tensor], axis: int) -> Dim:
    first, *others = (dims(x)[checked_axis(axis, x.ndim)] for x in tensors)
    for size in others:
        require(size == first, "the scanned inputs differ in length or batch size")
    return first


def row(x: Tensor, index: Dim) -> Tensor:
    return cast(
        tensor_ops.reshape(tensor_ops.narrow(widened(x), 0, index, 1), dims(x)[1:]), x.dtype
    )


def _blank_row(x: Tensor) -> Tensor:
    return cast(tensor_ops.full(dims(x)[1:], 0, dtypes.WIDER.get(x.dtype, x.dtype)), x.dtype)


def _moved(x: Tensor, source: int, destination: int) -> Tensor:
    if source == destination:
        return x
    return cast(tensor_ops.move_axis(widened(x), source, destination), x.dtype)


def _reversed(x: Tensor) -> Tensor:
    length = dims(x)[0]
    return cast(
        tensor_ops.take(widened(x), scalar(length - 1) - tensor_ops.arange(length), 0), x.dtype
    )


def _padded(x: Tensor, length: Dim) -> Tensor:
    """The spec leaves the padding undefined. It is 0."""
    given, *rest = dims(x)
    wide = widened(x)
    whole = tensor_ops.concat([wide, tensor_ops.full([length - given, *rest], 0, wide.dtype)], 0)
    return cast(tensor_ops.shaped(whole, [length, *rest]), x.dtype)
