"""The service that runs a target."""

from __future__ import annotations

import contextlib
import functools
import importlib
import importlib.metadata
import os
import platform
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx.parser

from convfuzz.sandbox import wire
from convfuzz.targets import tracing
from convfuzz.targets.detached import attach_weights

_ADAPTERS = {"builtin": "builtin", "x2paddle": "x2paddle_adapter"}
_CODE = {"builtin": "convfuzz", "x2paddle": "x2paddle"}
_WARM_UP = '<ir_version: 7, opset_import: ["": 13]> g (float[1] x) => (float[1] y) {y = Relu(x)}'
_PACKAGES = ("onnx", "numpy", "paddlepaddle", "x2paddle")


class InputChanged(Exception):
    pass


class ResultChanged(Exception):
    pass


class Service:
    def __init__(
        self, name: str | Callable[..., Any], mode: str = "eager", packages: Sequence[str] = ()
    ) -> None:
        self._tracer = tracing.Tracer(packages)
        with contextlib.suppress(
            ImportError
        ):  # Or each runner would load it for its first bfloat16.
            importlib.import_module("ml_dtypes")
        self._found = {"python": platform.python_version()}
        if not isinstance(name, str):
            self._prepare: Any = name
            return
        if name in _ADAPTERS:
            adapter = importlib.import_module(f"{__package__}.{_ADAPTERS[name]}")
            self._prepare = getattr(adapter, f"prepare_{mode}")
            self._found |= tracing.provenance(str(sys.modules[_CODE[name]].__file__))
            # Whatever loads on first use is loaded once, here, and not again by every runner.
            self._prepare(onnx.parser.parse_model(_WARM_UP))({"x": np.ones(1, np.float32)})
            return
        sys.path.insert(0, os.getcwd())
        module, _, path = name.partition(":")
        self._prepare = functools.reduce(getattr, path.split("."), importlib.import_module(module))
        if file := getattr(sys.modules[module.partition(".")[0]], "__file__", None):
            # For repro.py, which may be run from any folder.
            self._found["folder"] = str(Path(file).parents[Path(file).stem == "__init__"])
            self._found |= tracing.provenance(file)
        if not callable(self._prepare):
            raise TypeError(f"{name} is not callable")

    def run(
        self, model: bytes, calls: list[dict[str, wire.Packed]], traced: bool = False
    ) -> list[list[wire.Packed]]:
        """Prepare the model once, and give the results of each call."""
        with self._tracer.tracing() if traced else contextlib.nullcontext():
            return self._results(model, calls)

    def lines(self) -> tuple[list[tracing.Line], list[tracing.Line]]:
        """Those of the latest traced run, and the frames of its error. They are given once."""
        found = list(self._tracer.lines), self._tracer.frames
        self._tracer.lines, self._tracer.frames = set(), []
        return found

    functions = staticmethod(tracing.functions)
    source_around = staticmethod(tracing.source_around)
    statements = staticmethod(tracing.statements)

    def generated(self, model: bytes) -> dict[str, str]:
        """What the target makes of a model, by file name, if it has the hook."""
        hook: Any = getattr(self._prepare, "generated", lambda model: {})
        return {
            str(name): str(text) for name, text in hook(onnx.ModelProto.FromString(model)).items()
        }

    def _results(
        self, model: bytes, calls: list[dict[str, wire.Packed]]
    ) -> list[list[wire.Packed]]:
        parsed = onnx.ModelProto.FromString(model)
        attach_weights(parsed, calls)
        prepared = self._prepare(parsed)
        replies: list[list[wire.Packed]] = []
        held: list[tuple[int, Any, wire.Packed]] = []
        for feeds in calls:
            inputs = {name: wire.unpacked(item) for name, item in feeds.items()}
            results = prepared(dict(inputs))
            if not isinstance(results, (list, tuple)):
                raise TypeError(
                    f"the target must return a list of arrays, not {type(results).__name__}"
                )
            for name, array in inputs.items():
                if wire.packed(array) != feeds[name]:
                    raise InputChanged(f"the call changed its input {name!r}")
            for index, result, returned in held:
                if wire.packed(_array(result)) != returned:
                    raise ResultChanged(f"the call changed output {index} of an earlier call")
            replies.append([wire.packed(_array(result)) for result in results])
            held += [(index, result, replies[-1][index]) for index, result in enumerate(results)]
        return replies

    def gradients(
        self,
        model: bytes,
        feeds: dict[str, wire.Packed],
        cotangents: list[wire.Packed],
        names: list[str],
    ) -> dict[str, wire.Packed | None]:
        """A missing gradient is zero. One that is NotImplemented comes back as None."""
        if (hook := getattr(self._prepare, "gradients", None)) is None:
            raise NotImplementedError("the target has no `gradients` hook")
        inputs = {name: wire.unpacked(item) for name, item in feeds.items()}
        weights = [wire.unpacked(item) for item in cotangents]
        found = hook(onnx.ModelProto.FromString(model), inputs, weights, list(names))
        if not isinstance(found, Mapping):
            raise TypeError(f"the gradients hook must return a dict, not {type(found).__name__}")
        return {
            name: None if found[name] is NotImplemented else wire.packed(_array(found[name]))
            for name in names
            if found.get(name) is not None
        }

    def versions(self) -> dict[str, str]:
        found = dict(self._found)
        for package in _PACKAGES:
            if package.replace("paddlepaddle", "paddle") in sys.modules:
                try:
                    found[package] = importlib.metadata.version(package)
                except importlib.metadata.PackageNotFoundError:
                    found[package] = "not installed"
        return found

    def lowerings(self) -> dict[str, list[tuple[int, int]]]:
        """The schema versions that the builtin converter covers, as ranges for each op."""
        from convfuzz.converter.registry import lowerings

        return {op: sorted(entry.versions for entry in found) for op, found in lowerings().items()}


def _array(result: Any) -> np.ndarray:
    array = np.asarray(result)
    if array.dtype.kind in "OSU":
        raise TypeError(f"the target returned {type(result).__name__} in place of a numeric array")
    return array.astype(array.dtype.newbyteorder("=")) if array.dtype.byteorder == ">" else array
