"""The builtin converter as a target."""

from __future__ import annotations

import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnx

from convfuzz import backend
from convfuzz.converter.export import export
from convfuzz.converter.inference import predictor

Run = Callable[[dict[str, np.ndarray]], list[np.ndarray]]


def prepare_eager(model: onnx.ModelProto) -> Run:
    prepared = backend.prepare(model)
    return lambda feeds: list(prepared.run(feeds))


def prepare_export(model: onnx.ModelProto) -> Run:
    with tempfile.TemporaryDirectory() as folder:
        export(model, folder)
        run = predictor(Path(folder))
    weights = {tensor.name for tensor in model.graph.initializer}
    names = [info.name for info in model.graph.input if info.name not in weights]
    return lambda feeds: run([feeds[name] for name in names])
