"""The builtin converter as a target."""

from __future__ import annotations

import importlib.util
import itertools
import shutil
import sys
import tempfile
import weakref
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir
import paddle
from paddle import Tensor
from paddle.static import InputSpec

from convfuzz import backend
from convfuzz.converter.errors import UnsupportedError
from convfuzz.converter.export import export
from convfuzz.converter.frontend.graphs import defaults_of
from convfuzz.converter.frontend.passes.choose_weights import Trainable
from convfuzz.converter.inference import predictor
from convfuzz.converter.layer import convert
from convfuzz.converter.source.copying import read_ahead
from convfuzz.converter.source.facts import declared
from convfuzz.converter.source.writing import write_package
from convfuzz.converter.tensor.dtypes import array_of, from_onnx, tensor_of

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
    return _backward(layer.outputs(*inputs.values()), cotangents, leaves)


def _backward(
    outputs: Sequence[Tensor], cotangents: list[np.ndarray], leaves: Mapping[str, Tensor]
) -> dict[str, np.ndarray]:
    terms = [
        (y.astype("float64") * tensor_of(cotangent.astype(np.float64))).sum()
        for y, cotangent in zip(outputs, cotangents, strict=True)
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
    names = _fed(model)
    return lambda feeds: run([feeds[name] for name in names])


def _fed(model: onnx.ModelProto) -> list[str]:
    defaults = defaults_of(model)
    return [info.name for info in model.graph.input if info.name not in defaults]


class _Written:
    """A model's written package, imported from a folder that lasts as long as this does."""

    _numbers = itertools.count()

    def __init__(self, model: onnx.ModelProto, trainable: Trainable) -> None:
        folder, name = Path(tempfile.mkdtemp()), f"written_{next(self._numbers)}"
        weakref.finalize(self, _forget, folder, name)
        self.weights = write_package(model, folder, trainable)
        spec = importlib.util.spec_from_file_location(name, folder / "__init__.py")
        assert spec is not None and spec.loader is not None
        package = sys.modules[name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(package)
        self.layer, self._names = package.load(), _fed(model)
        self._count = len(model.graph.output)

    def outputs(self, tensors: Mapping[str, Tensor]) -> Sequence[Tensor]:
        try:
            results = self.layer(*(tensors[name] for name in self._names))
        except NotImplementedError as error:  # The package has an error class of its own.
            raise UnsupportedError(str(error)) from error
        return [results] if self._count == 1 else results

    def __call__(self, feeds: dict[str, np.ndarray]) -> list[np.ndarray]:
        with paddle.no_grad():
            results = self.outputs({name: tensor_of(feeds[name]) for name in self._names})
        return [array_of(result) for result in results]


def _forget(folder: Path, package: str) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    for module in ("", ".model", ".ops", ".lowerings", ".saving"):
        sys.modules.pop(package + module, None)


def prepare_source(model: onnx.ModelProto) -> Run:
    read_ahead()
    return _Written(model, None)


def _gradients_of_source(
    model: onnx.ModelProto,
    feeds: dict[str, np.ndarray],
    cotangents: list[np.ndarray],
    names: list[str],
) -> dict[str, np.ndarray]:
    stored = {tensor.name for tensor in model.graph.initializer} & {*names}
    written = _Written(model, stored)
    inputs = {name: tensor_of(feeds[name]) for name in _fed(model)}
    for name, tensor in inputs.items():
        tensor.stop_gradient = name not in names
    state = written.layer.state_dict()
    keys = {str(w.value.name): key for key, w in written.weights.items() if w.value.name in stored}
    leaves = {name: state[key] for name, key in keys.items()}
    leaves |= {name: x for name, x in inputs.items() if name in names}
    found = _backward(written.outputs(inputs), cotangents, leaves)
    transposed = {name for name, key in keys.items() if written.weights[key].transposed}
    return {name: slope.T if name in transposed else slope for name, slope in found.items()}


def _generated_source(model: onnx.ModelProto) -> dict[str, str]:
    with tempfile.TemporaryDirectory() as folder:
        write_package(model, Path(folder), None)
        return {"model.py": Path(folder, "model.py").read_text(encoding="utf-8")}


vars(prepare_source).update(gradients=_gradients_of_source, generated=_generated_source)


def prepare_source_export(model: onnx.ModelProto) -> Run:
    """Written source, exported as its owner would after editing it."""
    read_ahead()
    written, names = _Written(model, None), _fed(model)
    infos = {info.name: info for info in model.graph.input}
    with tempfile.TemporaryDirectory() as folder:
        export(written.layer, folder, [_spec(infos[name]) for name in names])
        run = predictor(Path(folder))
    return lambda feeds: run([feeds[name] for name in names])


def _spec(info: onnx.ValueInfoProto) -> InputSpec:
    kind = declared(ir.serde.deserialize_value_info_proto(info, None))
    if kind.dtype is None or kind.shape is None:
        raise UnsupportedError(f"an export needs a tensor of known rank as input {info.name!r}")
    return InputSpec([*kind.shape], from_onnx(kind.dtype))


vars(prepare_source_export).update(generated=_generated_source)
