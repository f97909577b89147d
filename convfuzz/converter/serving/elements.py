"""Finds the tensors that are never empty, and refuses an empty batch where keeping it is dear.

The fast kernels for convolutions, products and norms need elements. Where a tensor may have none,
they run on a stand-in, which costs copies and some twenty ops each time that it is made. That is
paid wherever data decides a size, as for detections, and for a few ops in a row. Where the sizes of
the inputs alone would empty a long row of them, the export checks once that they do not.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator

import paddle
from paddle import Tensor, _C_ops, pir

from convfuzz.converter.serving import program
from convfuzz.converter.serving.program import CONVOLUTIONS, Key, Op, key, kind, tensors_read
from convfuzz.converter.tensor.dims import BROADCASTING, SHAPED_BY_THE_FIRST
from convfuzz.converter.tensor.dtypes import cast
from convfuzz.converter.tensor.mode import apart, nested
from convfuzz.converter.tensor.ranks import EMPTY_INPUT
from convfuzz.converter.tensor.symbols import refuse_unless

LONGEST_KEPT = 8
"""Of the rows of convolutions, products and norms that an empty input may pass through."""

_HEAVY = CONVOLUTIONS | frozenset(
    "batch_norm layer_norm linear_interp matmul pool2d softmax".split()
)
_AS_THEIR_OPERANDS = BROADCASTING | frozenset(
    "cumsum flatten pixel_shuffle reshape squeeze transpose unsqueeze".split()
)
"""Their results have elements if and only if all their operands have."""
_IF_THEIR_OPERANDS = _HEAVY | frozenset(
    "amax amin embedding gather gather_nd index_select max mean min pad prod sum".split()
)
_SIZED_BY_DATA = frozenset(
    """array_to_tensor bincount if masked_select multiclass_nms3 nms nonzero
    repeat_interleave_with_tensor_index unique unique_consecutive while""".split()
)


def filled_values(ops: Iterable[Op]) -> set[Key]:
    """Adds the checks, and returns the results that have elements whenever they are computed."""
    ops = list(ops)
    everything = list(program.walk(ops))
    filled: set[Key] = set()
    with apart():
        _fill(ops, set(), filled, _in_long_rows(everything), _sized_by_data(everything))
    return filled


def _fill(
    ops: list[Op], known: set[int], filled: set[Key], long: set[Key], measured: set[int]
) -> None:
    """`known` has the ids of the values that have elements at this point."""

    def has_elements(x: Tensor) -> bool:
        return x.id in known or min(x.shape, default=1) > 0

    for op in ops:
        for block in op.blocks():
            with nested():
                _fill(block.ops, set(known), filled, long, measured)
        for x in _deciding(op) if op.id() in long else ():
            # No detection is a signal, which has the shape of an image of one row.
            signal = kind(op) in CONVOLUTIONS and x.shape[2:-1] == [1]
            if not has_elements(x) and (signal or x.id not in measured) and 0 not in x.shape:
                pir.set_insertion_point(op)
                place = f"a tensor of shape {x.shape}".replace("-1", "?")
                refuse_unless(cast(_C_ops.numel(x), paddle.bool), place, EMPTY_INPUT)
                _learn(x, known)
        enough = any if kind(op) in ("concat", "where") else all
        deciding = tensors_read(op)[:-1] if kind(op) == "concat" else _deciding(op)
        if deciding and enough(map(has_elements, deciding)):
            known.add(op.result(0).id)
            filled.add(op.id())


def _learn(x: Tensor, known: set[int]) -> None:
    """That `x` has elements, and so have the values whose emptiness it would share."""
    pending = [x]
    while pending:
        if (y := pending.pop()).id not in known:
            known.add(y.id)
            pending += _needed(y.get_defining_op())


def _needed(op: Op) -> list[Tensor]:
    """Operands without whose elements the op's result would have none."""
    name = kind(op)
    if name in _AS_THEIR_OPERANDS or name in SHAPED_BY_THE_FIRST or name in ("gather", "gather_nd"):
        return _deciding(op)
    if name == "concat" and (axis := program.number(op.operand_source(1))) is not None:
        return [x for x in program.parts_of(op.operand_source(0)) if x.shape[int(axis)] > 0]
    return [op.operand_source(0)] if name == "slice" else []


def _deciding(op: Op) -> list[Tensor]:
    """Operands such that the op's result has elements if they all have. Else none."""
    name = kind(op)
    if name in _AS_THEIR_OPERANDS or name in _IF_THEIR_OPERANDS:
        return [x for x in tensors_read(op) if program.integers(x) is None]
    if name in SHAPED_BY_THE_FIRST:
        return tensors_read(op)[:1]
    if name == "slice":
        y, attributes = op.result(0), op.attrs()
        keeps = not attributes["decrease_axis"] and all(y.shape[a] > 0 for a in attributes["axes"])
    else:
        keeps = name == "tile" and min(program.integers(op.operand_source(1)) or [0]) > 0
    return [op.operand_source(0)] if keeps else []


def _in_long_rows(ops: list[Op]) -> set[Key]:
    """The heavy ops that one empty tensor would reach together with many others."""
    sources = {op.id(): [key(x) for x in _deciding(op) if -1 in x.shape] for op in ops}
    heavy = {op.id() for op in ops if kind(op) in _HEAVY}
    before: Counter[Key] = Counter()
    after: Counter[Key] = Counter()
    for own, others in sources.items():
        before[own] = (own in heavy) + max((before[other] for other in others), default=0)
    for own, others in reversed(sources.items()):
        for other in others:
            after[other] = max(after[other], after[own] + (own in heavy))
    return {own for own in heavy if before[own] + after[own] > LONGEST_KEPT}


def _sized_by_data(ops: list[Op]) -> set[int]:
    """The ids of the values whose sizes may hang on what a tensor holds."""
    measured: set[int] = set()
    holding: set[int] = set()
    """Those whose elements may."""
    for op in ops:
        name, read = kind(op), tensors_read(op)
        if name in SHAPED_BY_THE_FIRST:
            sized = read[0].id in measured
        else:
            # Sizes, bounds and counts are short lists of integers.
            settings = () if name in BROADCASTING or name == "gather" else _settings(read)
            sized = name in _SIZED_BY_DATA or any(x.id in holding for x in settings)
            sized |= any(x.id in measured for x in read)
        holds = name not in ("shape64", "numel") and any(x.id in holding for x in read)
        arguments = [x for block in op.blocks() for x in block.args()]
        for y in filter(program.is_tensor, (*op.results(), *arguments)):
            if sized and -1 in y.shape:
                measured.add(y.id)
            if sized or holds or name in program.VARYING:
                holding.add(y.id)
    return measured


def _settings(operands: list[Tensor]) -> Iterator[Tensor]:
    return (x for x in operands if x.ndim < 2 and -1 not in x.shape)
