"""Branches and loops: run by Python where their course is known, else built into the export."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import paddle
from paddle import Tensor, _C_ops
from paddle.base.libpaddle import pir

from convfuzz.converter.errors import ModelError, UnsupportedError
from convfuzz.converter.sizes.arithmetic import Dim, Sym, product
from convfuzz.converter.tensor import ragged, ranks, tensor_ops
from convfuzz.converter.tensor.constants import constant, known
from convfuzz.converter.tensor.dims import dims, int_of, ints_of
from convfuzz.converter.tensor.dtypes import cast, widened
from convfuzz.converter.tensor.mode import nested, tracing
from convfuzz.converter.tensor.symbols import require, scalar, symbol, unforeseeable, vector

UNROLLED = 8
"""An export writes out a loop of up to this many trips, which keeps shapes and positions fixed."""
_MOST_PEELED = 3


def truth(condition: Tensor) -> Dim:
    """A tensor of one bool, as 0 or 1."""
    return int_of(condition if known(condition) is not None else widened(condition))


def _discard(op: Any) -> None:
    op.get_parent_block().remove_op(op)


@contextmanager
def _discarded_on_error(op: Any) -> Iterator[None]:
    """An enclosing branch may survive the error, and must not hold a half-built op."""
    try:
        yield
    except Exception:
        _discard(op)
        raise


def _flattened(values: Sequence[Any], kinds: Sequence[ragged.ValueType]) -> list[Tensor]:
    return [x for v, kind in zip(values, kinds, strict=True) for x in ragged.flattened(v, kind)]


def _restored(tensors: Sequence[Tensor], kinds: Sequence[ragged.ValueType]) -> list[Any]:
    remaining = iter(tensors)
    return [ragged.restored(remaining, kind) for kind in kinds]


def _joined(kinds: Sequence[ragged.ValueType], values: Sequence[Any]) -> list[ragged.ValueType]:
    return [ragged.joined(k, ragged.kind_of(v)) for k, v in zip(kinds, values, strict=True)]


def _differ_in_rank(first: list[Any] | None, second: list[Any] | None) -> bool:
    pairs = zip(first or (), second or (), strict=False)
    return any(hasattr(a, "ndim") and hasattr(b, "ndim") and a.ndim != b.ndim for a, b in pairs)


def branch(
    condition: Dim,
    then: Callable[[], list[Any]],
    otherwise: Callable[[], list[Any]],
    passed_on: Callable[[list[Any]], list[Any]] = list,
) -> list[Any]:
    """`passed_on` chooses among a side's results, once both sides are traced."""
    if not isinstance(condition, Sym):
        return passed_on(then() if condition else otherwise())
    # Paddle Inference cannot load an If whose condition it has folded, as one of weights alone.
    always = cast(unforeseeable(), paddle.bool)
    op = pir.build_if_op(_C_ops.logical_and(scalar(condition, paddle.bool), always))
    blocks = op.true_block(), op.false_block()
    with _discarded_on_error(op.as_operation()):
        results: list[list[Any] | None] = []
        for block, function in zip(blocks, (then, otherwise), strict=True):
            with block, nested():
                try:
                    results.append(function())
                except ModelError as error:
                    # A valid model may guard a branch that cannot run on the declared shapes.
                    if results == [None]:
                        raise
                    require(symbol(constant(0)), str(error))
                    results.append(None)
        results = [None if values is None else passed_on(values) for values in results]
        if _differ_in_rank(*results):
            dropped = 1 - ranks.choose(2)
            with blocks[dropped], nested():
                require(symbol(constant(0)), f"{ranks.OTHER_RANK}; {ranks.ADVICE}")
            results[dropped] = None
        valid = [values for values in results if values is not None]
        kinds = _joined([ragged.kind_of(value) for value in valid[0]], valid[-1])
        for block, values in zip(blocks, results, strict=True):
            with block, nested():
                given = [ragged.placeholder(k) for k in kinds] if values is None else values
                pir.cf_yield(_flattened(given, kinds))
    op.update_output()
    return _restored(op.results(), kinds)


@dataclass(frozen=True)
class Trip:
    """What one trip through a loop's body gives."""

    state: list[Any]
    emitted: Sequence[Tensor] = ()
    proceed: Dim = 1


Body = Callable[[Dim, list[Any]], Trip]
"""Takes the number of the trip and the state."""

Blanks = Callable[[Sequence[Tensor] | None], Sequence[ragged.TensorType]]
"""The fixed kinds of what a loop would have emitted, had it run. Takes a traced trip's, if any."""


def loop(
    limit: Dim | None,
    proceed: Dim,
    state: list[Any],
    body: Body,
    blanks: Blanks = lambda _: (),
    unread: Collection[int] = (),
) -> tuple[list[Any], list[Tensor]]:
    """The last state, and the tensors that the trips emitted, stacked along a new first axis.

    The parts of the state that are `unread` afterwards may be given as None.
    """
    short = limit is not None and not isinstance(limit, Sym) and limit <= UNROLLED
    if (short or not tracing()) and (done := _unrolled(limit, proceed, state, body)):
        last, emitted = done
        if not emitted:
            return last, [_no_trips(kind) for kind in blanks(None)]
        return last, [stacked(column, 0) for column in zip(*emitted, strict=True)]

    def from_trip(start: int, proceed: Dim, state: list[Any]) -> list[Any]:
        """Trips after which the state has another rank come ahead of the loop, one by one."""
        left = None if limit is None else limit - start
        done = _traced(left, proceed, state, lambda index, xs: body(index + start, xs), blanks)
        if done:
            return [None if i in unread else x for i, x in enumerate(done[0])] + done[1]
        if start == _MOST_PEELED:
            raise UnsupportedError("an export must know each rank, but a loop keeps changing one")
        samples: list[Sequence[Tensor]] = []

        def with_a_trip() -> list[Any]:
            trip = body(start, state)
            samples.append(trip.emitted)
            later = from_trip(start + 1, trip.proceed, trip.state)
            return [*later[: len(state)], *map(_prepended, trip.emitted, later[len(state) :])]

        def without() -> list[Any]:
            last = [None if index in unread else x for index, x in enumerate(state)]
            return [*last, *map(_no_trips, blanks(samples[0] if samples else None))]

        return branch(proceed if left is None else proceed * (left > 0), with_a_trip, without)

    results = from_trip(0, proceed, state)
    return results[: len(state)], results[len(state) :]


def _prepended(first: Tensor, rows: Tensor) -> Tensor:
    # Without a row, `rows` need not have the other sizes.
    fitting = tensor_ops.reshape(widened(rows), [dims(rows)[0], *dims(first)])
    return concatenated([stacked([first], 0), cast(fitting, rows.dtype)], 0)


def _unrolled(
    limit: Dim | None, proceed: Dim, state: list[Any], body: Body
) -> tuple[list[Any], list[Sequence[Tensor]]] | None:
    """None if the course of the loop turns out not to be known."""
    emitted: list[Sequence[Tensor]] = []
    while limit is None or len(emitted) < limit:
        if isinstance(proceed, Sym):
            return None
        if not proceed:
            break
        trip = body(len(emitted), state)
        state, proceed = trip.state, trip.proceed
        emitted.append(trip.emitted)
    return state, emitted


def stacked(tensors: Sequence[Tensor], axis: int) -> Tensor:
    return concatenated(
        [cast(tensor_ops.unsqueeze(widened(x), axis), x.dtype) for x in tensors], axis
    )


def concatenated(tensors: Sequence[Tensor], axis: int) -> Tensor:
    first = tensors[0]
    for x in tensors:
        sizes = enumerate(zip(first.shape, x.shape, strict=False))
        clash = any(i != axis and a != b and -1 not in (a, b) for i, (a, b) in sizes)
        if clash or x.ndim != first.ndim or x.dtype != first.dtype:
            raise ModelError("the tensors to be joined differ in shape or dtype")
    return cast(tensor_ops.concat([widened(x) for x in tensors], axis), first.dtype)


def _no_trips(kind: ragged.TensorType) -> Tensor:
    return ragged.placeholder(ragged.TensorType(kind.dtype, (0, *kind.shape)))


def _traced(
    limit: Dim | None, proceed: Dim, state: list[Any], body: Body, blanks: Blanks
) -> tuple[list[Any], list[Tensor]] | None:
    """None if a trip changes a rank of the state."""

    def continues(index: Dim, proceed: Dim) -> Tensor:
        wanted = proceed if limit is None else proceed * (index < limit)
        return _C_ops.assign(scalar(wanted, paddle.bool))

    # The body is traced again for as long as its state outgrows the kinds that it was given.
    kinds = [ragged.kind_of(value) for value in state]
    while True:
        variables = [_C_ops.assign(scalar(0)), *_flattened(state, kinds)]
        built = pir.build_while_op(continues(0, proceed), variables)
        op = built.as_operation()
        with _discarded_on_error(op), built.body() as block, nested():
            first, *arguments = block.args()
            counter = symbol(first)
            trip = body(counter, _restored(arguments, kinds))
            needed = None if _differ_in_rank(state, trip.state) else _joined(kinds, trip.state)
            if needed == kinds:
                arrays = [_recorded(x, counter, op) for x in trip.emitted]
                following = counter + 1
                variables = [_C_ops.assign(scalar(following)), *_flattened(trip.state, kinds)]
                pir.cf_yield([continues(following, trip.proceed), *variables])
                break
        _discard(op)
        if needed is None:
            return None
        kinds = needed
    count, *results = op.results()
    columns = zip(arrays, trip.emitted, blanks(trip.emitted), strict=True)
    return _restored(results, kinds), [_collected(symbol(count), *column) for column in columns]


def _recorded(x: Tensor, index: Dim, loop_op: Any) -> list[Tensor]:
    """Tensor arrays, made ahead of the loop, to which each trip adds the flattened `x`."""
    arrays, wide = [], widened(x)
    for part in ragged.flattened(wide, ragged.kind_of(wide)):
        arrays.append(_C_ops.create_array(part.dtype))
        arrays[-1].get_defining_op().move_before(loop_op)
        _C_ops.array_write_(arrays[-1], tensor_ops.unsqueeze(part, 0), vector([index]))
    return arrays


def _collected(
    count: Dim, arrays: list[Tensor], sample: Tensor, blank: ragged.TensorType
) -> Tensor:
    def rows(array: Tensor, *shape: Dim) -> Tensor:
        return tensor_ops.shaped(_C_ops.array_to_tensor(array, 0, False)[0], [count, *shape])

    def joined() -> list[Tensor]:
        if len(arrays) == 1:
            return [cast(rows(arrays[0], *sample.shape), sample.dtype)]
        sizes = ints_of(tensor_ops.narrow(rows(arrays[1], sample.ndim), 0, 0, 1))
        shape = ragged.refined(sample.shape, sizes)
        flat = tensor_ops.narrow(rows(arrays[0], -1), 1, 0, product(shape))
        return [cast(tensor_ops.reshape(flat, [count, *shape]), sample.dtype)]

    return branch(count > 0, joined, lambda: [_no_trips(blank)])[0]
