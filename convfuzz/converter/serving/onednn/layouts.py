"""Keeps oneDNN's layouts from the ops that cannot take them.

A matrix product would read one as the plain layout, and a slice raises within a block of channels.
"""

from __future__ import annotations

from collections.abc import Iterable

from paddle import _C_ops

from convfuzz.converter.serving import program
from convfuzz.converter.serving.onednn.placement import ARITHMETIC
from convfuzz.converter.serving.program import Key, Op, is_float32, key, kind

_GIVE_THE_PLAIN_LAYOUT = (
    "matmul",
    "numel",
    "reshape",
    "shape64",
    "trans_layout",
    "unfold",
    "unsqueeze_grad",
)
_BLOCK = 16
"""Of channels. With AVX2 it is 8."""


def keep_from_layouts(ops: Iterable[Op]) -> None:
    laid_out: set[Key] = set()
    for op in program.walk(ops):
        name = kind(op)
        operands = [o for o in op.operands() if o.source().initialized()]
        doubtful = [o for o in operands if key(o.source()) in laid_out]
        if name == "matmul" or (doubtful and _may_cut_a_block(op)):
            for operand in doubtful:
                if is_float32(operand.source()):
                    # Paddle undoes the layout for any kernel of its own.
                    program.feed(operand, _C_ops.conj)
        if (
            name in program.CONVOLUTIONS
            or (doubtful and name not in _GIVE_THE_PLAIN_LAYOUT)
            or (name in ARITHMETIC and _may_reorder_its_axes(op))
        ):
            laid_out.add(op.id())


def _may_cut_a_block(op: Op) -> bool:
    if kind(op) != "slice":
        return kind(op) in ("split", "split_with_num")
    x, axes = op.operand_source(0), op.attrs()["axes"]
    if x.ndim < 3 or {1, 1 - x.ndim}.isdisjoint(axes):
        return False
    starts = program.integers(op.operand_source(1))
    if axes != [1] or not starts or op.result(0).ndim != x.ndim:
        return True
    return any(n < 0 or n % _BLOCK for n in (starts[0], op.result(0).shape[1]))


def _may_reorder_its_axes(op: Op) -> bool:
    """If both operands are broadcast, oneDNN guesses an order of axes from one of them."""
    result = op.result(0)
    if result.ndim < 3 or not is_float32(result):
        return False
    shapes = [[1] * (result.ndim - x.ndim) + x.shape for x in op.operands_source()]
    if result.ndim == 3 and min(shape[-1] for shape in shapes) > 1:
        return False
    return all(
        any(own <= 1 and theirs != 1 for own, theirs in zip(shape, other, strict=True))
        for shape, other in (shapes, shapes[::-1])
    )
