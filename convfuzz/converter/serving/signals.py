"""Keeps a signal in the shape of an image from one 1-d convolution to the next.

Paddle has no 1-d kernels. Each change of rank would undo oneDNN's layout and stop a fusion.
"""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np
from paddle import Tensor, _C_ops

from convfuzz.converter.serving import program
from convfuzz.converter.serving.program import Op, is_float32, kind
from convfuzz.converter.tensor.constants import parameter

_ELEMENTWISE = frozenset(
    "add divide elu gelu leaky_relu maximum multiply sigmoid subtract tanh".split()
)


def lift_signals(ops: Iterable[Op]) -> None:
    for op in program.walk(ops):
        name, operands = kind(op), op.operands_source()
        if name == "unsqueeze" and program.integers(operands[1]) == [2]:
            if (image := _image(operands[0])) is not None:
                op.result(0).replace_all_uses_with(image)
        elif name in _ELEMENTWISE and is_float32(y := op.result(0)):
            others = [x for x in operands if _image(x) is None]
            if len(others) < len(operands) and all(not x.ndim or _is_by_channel(x) for x in others):
                for operand in op.operands():
                    program.feed(operand, _lifted)
                batch, channels, length = y.shape
                program.with_shape(y, [batch, channels, 1, length])
                squeezed = program.follow(y, lambda z: _C_ops.squeeze(z, [2]), reshaped=True)
                program.with_shape(squeezed, [batch, channels, length])


def _is_by_channel(x: Tensor) -> bool:
    return x.ndim == 3 and x.shape[2] == 1 and program.stored(x) is not None


def _lifted(x: Tensor) -> Tensor:
    if _is_by_channel(x):
        return parameter(np.expand_dims(np.asarray(program.stored(x)), 2))
    return x if (image := _image(x)) is None else image


def _image(x: Tensor) -> Tensor | None:
    """The image of one row that the signal `x` was made from."""
    source = x.get_defining_op()
    if kind(source) != "squeeze" or program.integers(source.operand_source(1)) != [2]:
        return None
    image = source.operand_source(0)
    return image if image.ndim == 4 and x.ndim == 3 else None
