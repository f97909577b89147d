"""Keeps Paddle's own kernels from overwriting a value that is still to be read.

Such a kernel gets a oneDNN result under a new name but in the same memory. Paddle then takes it for
the only reader, and lets it work in place. It also lets a scatter overwrite its own updates.
"""

from __future__ import annotations

from collections.abc import Iterable

import paddle
from paddle import Tensor, _C_ops, pir

from convfuzz.converter.serving import program
from convfuzz.converter.serving.onednn.placement import ONEDNN
from convfuzz.converter.serving.program import Op, is_float32, kind
from convfuzz.converter.tensor.dtypes import WIDER

_ITS_DTYPES = (paddle.float32, paddle.bfloat16)
_SCATTERS = ("index_add", "put_along_axis", "scatter")


def keep_from_aliases(ops: Iterable[Op]) -> None:
    """Even a lone reader gets a copy, since Paddle first merges equal ops and folds constants."""
    ops = list(ops)
    constants = program.constant_ids(ops)
    for op in program.walk(ops):
        name = kind(op)
        if name in ONEDNN | {"cast", "full"} and program.is_tensor(op.result(0)):
            result = op.result(0)
            if (
                result.dtype not in WIDER
                and -1 not in result.shape[1:]  # Paddle works in place only on equal sizes.
                and (op.operand_source(0) if name == "cast" else result).dtype in _ITS_DTYPES
            ):
                for reader in result.all_used_ops():
                    if reader.id() not in constants and _may_overwrite(reader, result):
                        _copy_for(reader, result)
        elif name in _SCATTERS:
            target, *others = op.operands()
            for operand in others:
                if operand.source().dtype == target.source().dtype:
                    program.feed(operand, _C_ops.conj)


def _may_overwrite(op: Op, x: Tensor) -> bool:
    name = kind(op)
    if name in ONEDNN | {"cast"} and is_float32(x):
        return False
    # These are read as numbers.
    setting = kind(x.get_defining_op()) == "full" and name in ("uniform", "pad", "clip", "scale")
    return not setting and hasattr(_C_ops, f"{name}_")


def _copy_for(reader: Op, x: Tensor) -> None:
    pir.set_insertion_point(reader)
    for operand in reader.operands():
        if operand.source().is_same(x):
            # A copy that, unlike assign, is never made in place.
            operand.set_source(_C_ops.conj(x))
