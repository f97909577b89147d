"""The service that times an export and onnxruntime. Each call is meant for a fresh process."""

from __future__ import annotations

import os
import resource
import time
from collections.abc import Callable
from pathlib import Path

import onnx
import onnxruntime

from convfuzz.converter.export import export
from convfuzz.converter.inference import predictor
from convfuzz.sandbox import wire
from convfuzz.targets.detached import attach_weights

_MOST_RUNS, _ENOUGH_SECONDS = 20, 1.0


class Service:
    def __init__(self) -> None:
        # A sandbox turns off oneDNN's cache of kernels, which a served model has.
        os.environ.pop("ONEDNN_PRIMITIVE_CACHE_CAPACITY", None)

    def export(self, content: bytes, feeds: dict[str, wire.Packed], folder: str) -> list[str]:
        """Returns the names of the inputs that the export takes."""
        model = onnx.ModelProto.FromString(content)
        attach_weights(model, [feeds])
        export(model, folder)
        return list(feeds)

    def serve(self, folder: str, inputs: list[wire.Packed]) -> tuple[float, int, float]:
        """The seconds from loading to the first result, the peak memory, and a later run's time."""
        arrays, started = [wire.unpacked(item) for item in inputs], time.perf_counter()
        run = predictor(Path(folder))
        run(arrays)
        first, later = time.perf_counter() - started, _least_time(lambda: run(arrays))
        return first, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss << 10, later

    def runtime(self, content: bytes, feeds: dict[str, wire.Packed]) -> float:
        """A run's time on onnxruntime, with its optimiser on."""
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 4
        session = onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])
        inputs = {name: wire.unpacked(item) for name, item in feeds.items()}
        session.run(None, inputs)
        return _least_time(lambda: session.run(None, inputs))


def _least_time(run: Callable[[], object]) -> float:
    """Processor time, which other programs on the machine hardly change."""
    times: list[float] = []
    while len(times) < _MOST_RUNS and sum(times) < _ENOUGH_SECONDS:
        started = time.process_time()
        run()
        times.append(time.process_time() - started)
    return min(times)
