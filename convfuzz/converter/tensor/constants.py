"""Constants that are exact both eagerly and in an export.

An export stores a Python scalar in `x * 0.1` as float32, cannot load an inline NaN, and rounds
inline integers past 2**53. So lowerings make every constant here, and what cannot be inlined
becomes a parameter.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import paddle
from paddle import Tensor, _C_ops

from convfuzz.converter.tensor import dtypes
from convfuzz.converter.tensor.dtypes import DType
from convfuzz.converter.tensor.mode import Trace, current_trace, tracing

_INLINE_DTYPES = (paddle.bool, paddle.int32, paddle.int64, paddle.float32, paddle.float64)


def _recorded(trace: Trace, array: np.ndarray) -> Tensor:
    # Equal numbers share one op, since Paddle Inference is slow to fold each as it loads.
    key = (array.dtype, array.shape, array.tobytes()) if array.size == 1 else id(array)
    tensor = trace.made.get(key)
    if tensor is not None and tuple(tensor.shape) == array.shape:
        return tensor
    dtype = dtypes.from_numpy(array.dtype)
    if array.size == 1 and dtype in _INLINE_DTYPES and _inlines_exactly(array.item()):
        tensor = _C_ops.full(list(array.shape), float(array.item()), dtype, paddle.CPUPlace())
    else:
        tensor = trace.store(array) if trace.store else _parameter(trace, array, dtype)
    # It must outlive a branch or a loop, and Paddle loads only the main block's parameters.
    op = tensor.get_defining_op()
    if op.get_parent_block().parent_op.name() != "builtin.module":
        op.move_before(paddle.static.default_main_program().global_block().front())
    trace.made[key], trace.values[id(tensor)] = tensor, (tensor, array)
    return tensor


def parameter(array: np.ndarray) -> Tensor:
    """A stored tensor even of one element, at the very start of the export."""
    trace = current_trace.get()
    assert trace is not None
    return at_the_start(_parameter(trace, array, dtypes.from_numpy(array.dtype)))


def at_the_start(x: Tensor) -> Tensor:
    """Moves an op without operands to where any other can read it."""
    op, first = x.get_defining_op(), paddle.static.default_main_program().global_block().front()
    if op.id() != first.id():
        op.move_before(first)
    return x


def _parameter(trace: Trace, array: np.ndarray, dtype: DType) -> Tensor:
    # Paddle loads parameters in the order of their names.
    name = f"convfuzz_constant_{len(trace.parameters):07}"
    trace.parameters[name] = dtypes.paddle_bits(array)

    def placeholder(*_: Any) -> Tensor:
        return _C_ops.empty(list(array.shape), dtype, paddle.CPUPlace())

    # Each call copies all parameters of the start-up program, so each gets a new one.
    previous = paddle.pir.core.switch_startup_program(paddle.static.Program())
    try:
        return paddle.pir.core.create_parameter(
            dtype, list(array.shape), name, initializer=placeholder, trainable=False
        )
    finally:
        paddle.pir.core.switch_startup_program(previous)


def _inlines_exactly(value: float) -> bool:
    negative_zero = value == 0 and math.copysign(1, value) < 0
    return abs(value) <= 2**53 and not negative_zero  # False for NaN and the infinities too.


def constant_array(array: np.ndarray) -> Tensor:
    trace = current_trace.get()
    return dtypes.tensor_of(array) if trace is None else _recorded(trace, array)


def constant(value: Any, dtype: DType = paddle.int64) -> Tensor:
    """A tensor that holds exactly this number, or these nested lists of numbers."""
    return constant_array(dtypes.to_array(value, dtype))


def like(x: Tensor, value: Tensor | float) -> Tensor:
    """A number or a tensor, as a tensor of the dtype of `x`."""
    if isinstance(value, bool | int | float):
        return constant(value, x.dtype)
    return dtypes.cast(value, x.dtype)


def stored(x: Any) -> np.ndarray | None:
    """The array behind `x`, if it is a constant of the export that is being built."""
    trace = current_trace.get()
    return None if trace is None else trace.values.get(id(x), (None, None))[1]


def known(x: Tensor) -> Any:
    """The values of `x` as a number or nested lists; None if only the exported model will know.

    For choosing a shape or a fast path. Results must still be computed from `x` by Paddle ops.
    """
    array = stored(x) if tracing() else dtypes.array_of(x)
    return None if array is None else dtypes.to_list(array)
