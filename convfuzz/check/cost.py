"""What it costs to serve a model's export, beside onnxruntime."""

from __future__ import annotations

import contextlib
import tempfile

from convfuzz.sandbox import wire
from convfuzz.sandbox.process import CallError, Sandbox
from convfuzz.store.records import Cost
from convfuzz.targets.target import Mode, Target
from convfuzz_strategies.drawing.graph import Case


def has_cost(target: Target) -> bool:
    """Another converter is one call, in which converting cannot be told from loading."""
    return (target.implementation, target.mode, target.python) == ("builtin", Mode.EXPORT, None)


def measured(whole: Case, timeout: float, memory: int) -> Cost | CallError:
    model, packed = whole.serialized, {name: wire.packed(x) for name, x in whole.feeds.items()}
    sandbox = Sandbox("convfuzz.check.timing_service", (), None, memory)
    with tempfile.TemporaryDirectory() as folder, contextlib.closing(sandbox):
        names = sandbox.call("export", model, packed, folder, timeout=timeout)
        if isinstance(names, CallError):
            return names
        sandbox.refresh()  # Or the memory of converting would count.
        served = sandbox.call("serve", folder, [packed[name] for name in names], timeout=timeout)
        if isinstance(served, CallError):
            return served
        sandbox.refresh()
        theirs = sandbox.call("runtime", model, packed, timeout=timeout)
    first, peak, later = served
    return Cost(first, peak, later, None if isinstance(theirs, CallError) else theirs)
