"""Keeps Paddle's own kernels from overwriting a oneDNN result that others still read.

Such a kernel gets the result under a new name but in the same memory. Paddle then takes it for the
only reader, and lets it work in place.
"""

from __future__ import annotations

from collections.abc import Iterable

import paddle
from paddle import Tensor, _C_ops, pir

from convfuzz.converter.serving import program
from convfuzz.converter.serving.program import ONEDNN, Op, is_float32, kind


def keep_from_aliases(ops: Iterable[Op]) -> None:
    for op in program.walk(ops):
        if kind(op) in ONEDNN | {"cast", "full"} and is_float32(result := op.result(0)):
            readers = [r for r in result.all_used_ops() if kind(r) not in ("shape64", "numel")]
            block = op.get_parent_block()
            if len(readers) > 1 or any(r.get_parent_block() != block for r in readers):
                for reader in filter(_may_overwrite, readers):
                    _copy_for(reader, result)


def _may_overwrite(op: Op) -> bool:
    if kind(op) == "cast":
        return op.result(0).dtype in (paddle.float32, paddle.int32)
    return kind(op) not in ONEDNN and hasattr(_C_ops, f"{kind(op)}_")


def _copy_for(reader: Op, x: Tensor) -> None:
    pir.set_insertion_point(reader)
    for operand in reader.operands():
        if operand.source().is_same(x):
            operand.set_source(
                _C_ops.conj(x)
            )  # A copy that, unlike assign, is never made in place.
