"""In a traced program, keeps Paddle Inference's default passes from the ops that they get wrong."""

from __future__ import annotations

from typing import Any

import paddle
from paddle import _C_ops, pir

_FUSING = frozenset(
    f"pd_op.{name}" for name in "add subtract multiply divide matmul transpose softplus".split()
)
_FUSED = frozenset(
    f"pd_op.{name}"
    for name in "abs sqrt tanh sigmoid relu relu6 leaky_relu gelu hardswish hardsigmoid swish mish "
    "clip scale reshape unsqueeze squeeze transpose add matmul".split()
)


def guard_onednn(block: Any) -> None:
    """The passes fuse ops of any dtype, though only oneDNN's float32 kernels then do both parts."""
    for op in list(block.ops):
        for inner in op.blocks():
            guard_onednn(inner)
        if op.name() not in _FUSING or (result := op.result(0)).dtype == paddle.float32:
            continue
        readers = result.all_used_ops()
        if len(readers) == 1 and readers[0].name() in _FUSED:
            pir.set_insertion_point(readers[0])
            copy = _C_ops.assign(result)
            for operand in readers[0].operands():
                if operand.source().is_same(result):
                    operand.set_source(copy)
