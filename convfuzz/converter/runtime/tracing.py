"""Records the Paddle calls of the lowerings as a static program."""

from __future__ import annotations

import functools
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import paddle

from convfuzz.converter.tensor.mode import Trace, current_trace, switched

_one_at_a_time = threading.RLock()
"""Paddle's current program belongs to the process, and so does `sys.tracebacklimit`."""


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


@functools.cache
def _spend_the_warning() -> None:
    """Paddle logs once that a program takes no `out`, for a call that merely passes None."""
    program, stderr = paddle.static.Program(), os.dup(2)
    with open(os.devnull, "wb") as nowhere, paddle.static.program_guard(program, program.clone()):
        try:
            os.dup2(nowhere.fileno(), 2)
            paddle._C_ops.abs(paddle.full([1], 0), out=None)
        finally:
            os.dup2(stderr, 2)
            os.close(stderr)


@contextmanager
def traced_into(program: Any, earlier: Trace | None = None) -> Iterator[Trace]:
    """Within this block, Paddle calls add ops to the static `program`."""
    trace = earlier or Trace()
    with (
        _one_at_a_time,
        switched(trace),
        _without_call_stacks(),
        paddle.static.program_guard(program, paddle.static.Program()),
    ):
        _spend_the_warning()
        yield trace


@contextmanager
def lowering(node: str) -> Iterator[None]:
    """Within this block, `traced_node` gives these words for the node."""
    trace = current_trace.get()
    assert trace is not None
    outer, trace.node = trace.node, node
    try:
        yield
    finally:
        trace.node = outer
