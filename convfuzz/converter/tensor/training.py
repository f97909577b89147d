"""Some of Paddle's kernels have a wrong gradient, and lowerings avoid them only when it matters."""

from __future__ import annotations

import paddle
from paddle import Tensor

from convfuzz.converter.tensor.mode import current_trace


def wants_gradient(*operands: Tensor) -> bool:
    """Whether autograd is recording for one of these tensors."""
    trace = current_trace.get()
    recording = paddle.is_grad_enabled() if trace is None else trace.training
    return recording and not all(operand.stop_gradient for operand in operands)
