"""Makes it safe for Paddle to merge equal lists of tensors, such as the operands of two concats."""

from __future__ import annotations

from collections.abc import Hashable, Iterable

import paddle
from paddle import Tensor, _C_ops

from convfuzz.converter.serving import program
from convfuzz.converter.serving.program import Op, kind


def guard_lists(ops: Iterable[Op], outer: frozenset[Hashable] = frozenset()) -> None:
    """`outer` is how the lists of the enclosing blocks look."""
    seen = set(outer)
    for op in list(ops):
        if kind(op) == "builtin.combine" and (parts := program.tensors_read(op)):
            # If Paddle must undo a part's layout for one reader, it gives the next reader the
            # result of the first in place of the list.
            for operand in op.operands():
                if _is_cast_by_onednn(operand.source()):
                    program.feed(operand, _C_ops.assign)
            # It frees the parts of a list without regard to readers in inner blocks. But it never
            # merges what is written in place.
            looks = tuple((kind(x.get_defining_op()), x.dtype, x.ndim) for x in parts)
            if looks in outer:
                program.feed(op.operands()[-1], lambda x: _C_ops.assign_(_C_ops.assign(x)))
            seen.add(looks)
        for inner in op.blocks():
            guard_lists(inner.ops, frozenset(seen))


def _is_cast_by_onednn(x: Tensor) -> bool:
    """Its other results are float32, and those only its own kernels read as a list."""
    source = x.get_defining_op()
    floats = (paddle.float32, paddle.bfloat16)
    return kind(source) == "cast" and source.operand_source(0).dtype in floats
