"""Constants that are exact both eagerly and in an export.

An export stores a Python scalar in `x * 0.1` as float32, cannot load an inline NaN, and rounds
inline integers past 2**53. So lowerings make every constant here, and what cannot be inlined
becomes a parameter.
"""

from __future__ import annotations

import math
import sys
from collections import ChainMap
from collections.abc import Hashable, Iterator, MutableMapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import paddle
from paddle import Tensor, _C_ops

from convfuzz.converter.tensor import dtypes
from convfuzz.converter.tensor.dtypes import DType

_INLINE_DTYPES = (paddle.bool, paddle.int32, paddle.int64, paddle.float32, paddle.float64)


@dataclass
class Trace:
    """What has been stored while a static program is built."""

    parameters: dict[str, np.ndarray] = field(default_factory=dict)
    scope: ChainMap[Hashable, Any] = field(default_factory=ChainMap)
    node: str = ""
    _made: dict[Hashable, Tensor] = field(default_factory=dict)
    # The tensor is held so that its id is not reused.
    _values: dict[int, tuple[Tensor, np.ndarray]] = field(default_factory=dict)

    def constant(self, array: np.ndarray) -> Tensor:
        # Equal numbers share one op, since Paddle Inference is slow to fold each as it loads.
        key = (array.dtype, array.shape, array.tobytes()) if array.size == 1 else id(array)
        tensor = self._made.get(key)
        if tensor is not None and tuple(tensor.shape) == array.shape:
            return tensor
        dtype = dtypes.from_numpy(array.dtype)
        if array.size == 1 and dtype in _INLINE_DTYPES and _inlines_exactly(array.item()):
            tensor = _C_ops.full(list(array.shape), float(array.item()), dtype, paddle.CPUPlace())
        else:
            tensor = self._parameter(array, dtype)
        # It must outlive a branch or a loop, and Paddle loads only the main block's parameters.
        op = tensor.get_defining_op()
        if op.get_parent_block().parent_op.name() != "builtin.module":
            op.move_before(paddle.static.default_main_program().global_block().front())
        self._made[key], self._values[id(tensor)] = tensor, (tensor, array)
        return tensor

    def value(self, tensor: Tensor) -> np.ndarray | None:
        return self._values.get(id(tensor), (None, None))[1]

    def _parameter(self, array: np.ndarray, dtype: DType) -> Tensor:
        # Paddle loads parameters in the order of their names.
        name = f"convfuzz_constant_{len(self.parameters):07}"
        self.parameters[name] = dtypes.paddle_bits(array)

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


_trace: ContextVar[Trace | None] = ContextVar("trace", default=None)


@contextmanager
def _mode(trace: Trace | None) -> Iterator[None]:
    was_eager, token = paddle.in_dynamic_mode(), _trace.set(trace)
    (paddle.disable_static if trace is None else paddle.enable_static)()
    try:
        yield
    finally:
        (paddle.disable_static if was_eager else paddle.enable_static)()
        _trace.reset(token)


@contextmanager
def _without_call_stacks() -> Iterator[None]:
    """Paddle formats the Python stack for each op it adds, which is a third of a trace's time."""
    previous = vars(sys).get("tracebacklimit")
    sys.tracebacklimit = 0
    try:
        yield
    finally:
        if previous is None:
            del sys.tracebacklimit
        else:
            sys.tracebacklimit = previous


@contextmanager
def traced_into(program: Any) -> Iterator[Trace]:
    """Within this block, Paddle calls add ops to the static `program`."""
    trace = Trace()
    with (
        _mode(trace),
        _without_call_stacks(),
        paddle.static.program_guard(program, paddle.static.Program()),
    ):
        yield trace


@contextmanager
def eagerly() -> Iterator[None]:
    """Within this block, Paddle calls compute at once, even during a trace."""
    if paddle.in_dynamic_mode():
        yield
    else:
        with _mode(None):
            yield


def tracing() -> bool:
    """Whether lowerings are building an export, where values and some sizes are unknown."""
    return _trace.get() is not None


def remembered() -> MutableMapping[Hashable, Any]:
    """What the export has worked out already, and the block that is being traced can read."""
    trace = _trace.get()
    assert trace is not None
    return trace.scope


@contextmanager
def nested() -> Iterator[None]:
    """For tracing a branch or a loop's body, whose values do not exist outside it."""
    trace = _trace.get()
    assert trace is not None
    trace.scope = trace.scope.new_child()
    try:
        yield
    finally:
        trace.scope = trace.scope.parents


@contextmanager
def lowering(node: str) -> Iterator[None]:
    """Within this block, `traced_node` gives these words for the node."""
    trace = _trace.get()
    assert trace is not None
    outer, trace.node = trace.node, node
    try:
        yield
    finally:
        trace.node = outer


def traced_node() -> str:
    trace = _trace.get()
    return "" if trace is None else trace.node


def constant_array(array: np.ndarray) -> Tensor:
    trace = _trace.get()
    return dtypes.tensor_of(array) if trace is None else trace.constant(array)


def constant(value: Any, dtype: DType = paddle.int64) -> Tensor:
    """A tensor that holds exactly this number, or these nested lists of numbers."""
    return constant_array(np.array(value, dtypes.to_numpy(dtype)))


def like(x: Tensor, value: Tensor | float) -> Tensor:
    """A number or a tensor, as a tensor of the dtype of `x`."""
    if isinstance(value, bool | int | float):
        return constant(value, x.dtype)
    return dtypes.cast(value, x.dtype)


def stored(x: Any) -> np.ndarray | None:
    """The array behind `x`, if it is a constant of the export that is being built."""
    trace = _trace.get()
    return None if trace is None else trace.value(x)


def known(x: Tensor) -> Any:
    """The values of `x` as a number or nested lists; None if only the exported model will know.

    For choosing a shape or a fast path. Results must still be computed from `x` by Paddle ops.
    """
    array = stored(x) if tracing() else dtypes.array_of(x)
    return None if array is None else array.tolist()
