"""What builders need of the oracles while they draw: the results of nodes, and output types."""

from __future__ import annotations

import atexit
import functools
import os
import threading
from collections.abc import Callable, Sequence

import numpy as np
import onnx

from convfuzz.oracles.client import Answer, Oracles
from convfuzz.oracles.defect_table import REFERENCE, RUNTIME, known_defect, on_threshold
from convfuzz.verdicts.consensus import Poll
from convfuzz_strategies.drawing.graph import Case
from convfuzz_strategies.graphs.grower import Evaluate

_CORRECTLY_ROUNDED: dict[str, Callable[..., np.ndarray]] = {
    "Add": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "Div": np.divide,
    "Sqrt": np.sqrt,
    "Neg": np.negative,
    "Identity": np.array,
    "Transpose": lambda x, perm=None: x.transpose(perm).copy(),
}
"""IEEE 754 fixes every bit of their float32 results, so asking an oracle would only cost time."""


class Evaluation:
    """Keeps every result, since a case is built again for each step of shrinking."""

    def __init__(self, oracles: Oracles, lock: threading.Lock | None = None) -> None:
        self._oracles, self._lock = oracles, lock or threading.Lock()
        self._kept: dict[tuple[object, ...], Sequence[np.ndarray] | None] = {}
        self.evaluators: list[Evaluate] = [
            functools.partial(self._results, oracle) for oracle in (RUNTIME, REFERENCE)
        ]

    def _results(self, oracle: str, case: Case) -> Sequence[np.ndarray] | None:
        if known_defect(oracle, case.nodes) or on_threshold(case.nodes):
            return None
        if (results := _at_once(case)) is not None:
            return results
        key = oracle, case.serialized, *((x.shape, x.tobytes()) for x in case.feeds.values())
        if key not in self._kept:
            with self._lock:
                answer = self._oracles.ask(oracle, case.serialized, case.feeds)
            self._kept[key] = answer.results if isinstance(answer, Answer) else None
        return self._kept[key]

    def typed_model(self, case: Case) -> onnx.ModelProto | None:
        """The model as a target gets it; None if no oracle can run it."""
        with self._lock:
            poll = Poll(self._oracles, case.plain, {})
            poll.consult(both=False)
        return (
            onnx.ModelProto.FromString(case.written(poll.answers[0].model))
            if poll.answers
            else None
        )


def _at_once(case: Case) -> list[np.ndarray] | None:
    (node,) = case.nodes
    if node.op not in _CORRECTLY_ROUNDED or any(x.dtype != np.float32 for x in node.arrays):
        return None
    try:
        with np.errstate(all="ignore"):
            return [np.asarray(_CORRECTLY_ROUNDED[node.op](*node.arrays, **node.attributes))]
    except ValueError:  # A near miss may have shapes that do not broadcast.
        return None


def outside_campaign() -> Evaluation:
    """On oracles that start at the first call, and stay until this process ends."""
    return Evaluation(*_oracles_of(os.getpid()))


@functools.cache
def _oracles_of(process: int) -> tuple[Oracles, threading.Lock]:
    oracles = Oracles()
    atexit.register(oracles.sandbox.close)
    oracles.sandbox.wait_until_ready()
    return oracles, threading.Lock()
