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
from convfuzz.converter.layer import convert
from convfuzz.converter.tensor.dtypes import array_of, tensor_of

Run = Callable[[dict[str, np.ndarray]], list[np.ndarray]]


def prepare_eager(model: onnx.ModelProto) -> Run:
    prepared = backend.prepare(model)
    return lambda feeds: list(prepared.run(feeds))


def gradients(
    model: onnx.ModelProto,
    feeds: dict[str, np.ndarray],
    cotangents: list[np.ndarray],
    names: list[str],
) -> dict[str, np.ndarray]:
    layer = convert(model, trainable={t.name for t in model.graph.initializer} & {*names})
    inputs = {name: tensor_of(feeds[name]) for name in layer.input_names}
    for name, tensor in inputs.items():
        tensor.stop_gradient = name not in names
    graph = layer.prepared.plan.graph
    weights = {v.name or "": x for v, x in layer.stored_values().items() if v.graph is graph}
    leaves = {name: x for name, x in (weights | inputs).items() if name in names}
    terms = [
        (y.astype("float64") * tensor_of(cotangent.astype(np.float64))).sum()
        for y, cotangent in zip(layer.outputs(*inputs.values()), cotangents, strict=True)
        if cotangent.any() and not y.stop_gradient
    ]
    if terms:
        sum(terms[1:], terms[0]).backward()
    return {name: array_of(x.grad) for name, x in leaves.items() if x.grad is not None}


prepare_eager.gradients = gradients  # type: ignore[attr-defined]


def prepare_export(model: onnx.ModelProto) -> Run:
    with tempfile.TemporaryDirectory() as folder:
        export(model, folder)
        run = predictor(Path(folder))
    weights = {tensor.name for tensor in model.graph.initializer}
    names = [info.name for info in model.graph.input if info.name not in weights]
    return lambda feeds: run([feeds[name] for name in names])
