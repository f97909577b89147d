"""Whether Paddle calls compute at once, or add ops to the program that is being exported."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable, Hashable, Iterable, Iterator, MutableMapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import paddle
from paddle import Tensor, pir
from paddle.base.framework import pir_chunk_id_guard

from convfuzz.converter.sizes import forms

BY_THE_USER = 1
"""The `chunk_id` of the ops in an export that no lowering made."""


@dataclass
class Trace:
    """What has been stored while a static program is built."""

    parameters: dict[str, np.ndarray] = field(default_factory=dict)
    scope: ChainMap[Hashable, Any] = field(default_factory=ChainMap)
    node: str = ""
    made: dict[Hashable, Tensor] = field(default_factory=dict)
    # The tensor is held so that its id is not reused.
    values: dict[int, tuple[Tensor, np.ndarray]] = field(default_factory=dict)
    store: Callable[[np.ndarray], Tensor] | None = None
    """Makes the constants that are not inline, in a program of `paddle.jit`, at its start."""
    training: bool = False
    """Whether Paddle will derive a backward pass from the program."""
    may_drop_nan: set[int | str] = field(default_factory=set)
    """The ids of the ops that need not keep a NaN."""
    regular: set[int] = field(default_factory=set)
    """The ids of the reshapes and products that have each dynamic size of their operands."""


current_trace: ContextVar[Trace | None] = ContextVar("trace", default=None)


@contextmanager
def switched(trace: Trace | None) -> Iterator[None]:
    """`paddle.enable_static` and its opposite do not nest, nor work within `paddle.jit`."""
    token = current_trace.set(trace)
    try:
        with (
            forms.fresh_scope(trace.scope if trace else None),
            paddle.base.framework._dygraph_guard(None) if trace else paddle.base.dygraph.guard(),
        ):
            yield
    finally:
        current_trace.reset(token)


@contextmanager
def eagerly() -> Iterator[None]:
    """Within this block, Paddle calls compute at once, even during a trace."""
    if paddle.in_dynamic_mode():
        yield
    else:
        with switched(None):
            yield


def place() -> Any:
    """Where a new tensor goes. A program is for the CPU."""
    return paddle.CPUPlace() if tracing() else paddle.base.framework._current_expected_place_()


def on_the_device_of(values: Iterable[Any]) -> AbstractContextManager[None]:
    """Within this block, new tensors go where the first eager tensor among `values` is."""
    x = next((x for x in values if isinstance(x, paddle.base.core.eager.Tensor)), None)
    if x is None or x.place._equals(place()):
        return nullcontext()
    return paddle.device.device_guard(x.place)


def tracing() -> bool:
    """Whether lowerings are building an export, where values and some sizes are unknown."""
    return current_trace.get() is not None


def exporting() -> bool:
    """Whether the trace is an export's, in which no weight changes any more."""
    return (trace := current_trace.get()) is not None and trace.store is None


def remembered() -> MutableMapping[Hashable, Any]:
    """What the export has worked out already, and the block that is being traced can read."""
    trace = current_trace.get()
    assert trace is not None
    return trace.scope


@contextmanager
def nested() -> Iterator[None]:
    """For tracing a branch or a loop's body, whose values do not exist outside it."""
    trace = current_trace.get()
    assert trace is not None
    trace.scope.maps.insert(0, {nested: _enclosing_op()})
    try:
        yield
    finally:
        del trace.scope.maps[0]


def by_the_user() -> AbstractContextManager[None]:
    return pir_chunk_id_guard(BY_THE_USER)


@contextmanager
def joined() -> Iterator[None]:
    """For lowerings among the ops of a user's layer, which may have opened a branch or a loop."""
    is_ours = remembered().get(nested) == _enclosing_op()
    with nullcontext() if is_ours else nested(), pir_chunk_id_guard(-1):
        yield


def _enclosing_op() -> int | None:
    op = pir.get_current_insertion_point().block().parent_op
    return None if op.name() == "builtin.module" else op.id()


@contextmanager
def apart() -> Iterator[None]:
    """For adding ops amid a finished program, where what was worked out may come only later."""
    trace = current_trace.get()
    assert trace is not None
    maps, made = trace.scope.maps, trace.made
    trace.scope.maps, trace.made = [{}], {}
    try:
        yield
    finally:
        trace.scope.maps, trace.made = maps, made


def dropping_nan(result: Tensor) -> Tensor:
    """Marks the result of a clip, which may then take a kernel that drops NaN."""
    if (trace := current_trace.get()) is not None:
        trace.may_drop_nan.add(result.get_defining_op().id())
    return result


def regular(result: Tensor) -> Tensor:
    """Marks a result that is empty whenever an operand is, and along the same sizes."""
    if (trace := current_trace.get()) is not None:
        trace.regular.add(result.get_defining_op().id())
    return result


def traced_node() -> str:
    trace = current_trace.get()
    return "" if trace is None else trace.node
