"""Some of Paddle's kernels have a wrong gradient, and lowerings avoid them only when it matters."""

from __future__ import annotations

import paddle
from paddle import Tensor

from convfuzz.converter.tensor.mode import tracing


def wants_gradient(*operands: Tensor) -> bool:
    """Whether autograd is recording for one of these tensors."""
    recording = not tracing() and paddle.is_grad_enabled()
    return recording and not all(operand.stop_gradient for operand in operands)
