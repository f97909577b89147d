"""Which ops Paddle gives to oneDNN: a fixed list, in float32 and bfloat16.

An op stays off it under another name for the same kernel, or in float64.
"""

from __future__ import annotations

from collections.abc import Callable

import paddle
from paddle import Tensor, _C_ops, pir
from paddle.base.libpaddle.pir import create_shaped_type

from convfuzz.converter.serving import program
from convfuzz.converter.serving.program import CONVOLUTIONS, Op, is_float32, kind

ARITHMETIC = frozenset({"add", "multiply", "subtract"})
NEED_ELEMENTS = CONVOLUTIONS | frozenset(
    "batch_norm clip concat hardswish layer_norm matmul pool2d reshape scale slice split squeeze "
    "stack".split()
)
"""oneDNN's kernels for these raise or crash on an empty tensor."""
_OTHERS = "abs elu elu_ exp gelu leaky_relu mish relu round sigmoid softmax sqrt sum swish tanh"
ONEDNN = ARITHMETIC | NEED_ELEMENTS | frozenset(_OTHERS.split())
"""The ops that oneDNN is left to run in float32."""


def widened(x: Tensor) -> Tensor:
    return _C_ops.cast(x, paddle.float64)


def narrowed(x: Tensor) -> Tensor:
    return _C_ops.cast(x, paddle.float32)


def in_float64(op: Op, widen: Callable[[Tensor], Tensor] = widened) -> None:
    if kind(op) == "sum":  # It has its dtype as a setting too.
        keep = op.attrs()["keepdim"]
        return program.replace(
            op, lambda x, axes: narrowed(_C_ops.sum(widen(x), axes, paddle.float64, keep))
        )
    pir.set_insertion_point(op)
    for operand in op.operands():
        if is_float32(x := operand.source()):
            wide = widen(x)
            operand.set_source(wide)
        elif x.initialized() and kind(x.get_defining_op()) == "builtin.combine":
            parts = program.parts_of(x)
            if all(map(is_float32, parts)):
                parts = [widen(part) for part in parts]
                operand.set_source(_C_ops.builtin_combine(parts))
                wide = parts[0]
    for result in filter(is_float32, op.results()):
        result.set_type(create_shaped_type(wide.type(), result.shape))
        if not result.use_empty():
            program.follow(result, narrowed)
    return None
