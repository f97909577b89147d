"""Finds the Gelus that need no care for infinities, so that Paddle can fuse them into a product.

In a transformer, a Gelu goes through a product, sums and factors into a layer norm. That makes the
row NaN whether the Gelu gave NaN or an infinity, and overflows long before the Gelu does.
"""

from __future__ import annotations

from collections.abc import Iterable

from paddle import Tensor

from convfuzz.converter.serving import program
from convfuzz.converter.serving.program import Key, Op, key, kind


def bare_gelus(ops: Iterable[Op]) -> set[Key]:
    """Takes the cap against overflow off each, and returns their results."""
    ops = list(program.walk(ops))
    normed: set[Key] = set()
    """The values of which one element that is not finite only ever makes its row NaN."""
    bare: set[Key] = set()
    for op in reversed(ops):
        if kind(op) in ("add", "matmul", "multiply"):
            y = op.result(0)
            if all(_makes_rows_nan(reader, y, normed) for reader in program.readers(y)):
                normed.add(key(y))
        elif kind(op) == "gelu":
            y = _capped(op)
            if all(_multiplies_rows(reader, y, normed) for reader in program.readers(y)):
                y.replace_all_uses_with(op.result(0))
                bare.add(key(op.result(0)))
    return bare


def _makes_rows_nan(reader: Op, x: Tensor, normed: set[Key]) -> bool:
    if kind(reader) == "layer_norm":
        first, *others = reader.operands_source()
        return first.is_same(x) and not any(other.is_same(x) for other in others)
    return kind(reader) in ("add", "multiply") and key(reader.result(0)) in normed


def _multiplies_rows(reader: Op, x: Tensor, normed: set[Key]) -> bool:
    if kind(reader) != "matmul" or key(reader.result(0)) not in normed:
        return False
    right = reader.operand_source(1)
    return right.ndim > 1 and not right.is_same(x) and not reader.attrs()["transpose_x"]


def _capped(gelu: Op) -> Tensor:
    """The result of `minimum(gelu(x), maximum(x, 1))`, or else the Gelu's own."""
    readers = gelu.result(0).all_used_ops()
    if [*map(kind, readers)] == ["minimum"]:
        cap = readers[0].operand_source(1).get_defining_op()
        of_x = kind(cap) == "maximum" and cap.operand_source(0).is_same(gelu.operand_source(0))
        if of_x and program.number(cap.operand_source(1)) == 1:
            return readers[0].result(0)
    return gelu.result(0)
