"""The service that runs a target."""

from __future__ import annotations

import contextlib
import functools
import importlib
import platform
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
import onnx.parser

from convfuzz.sandbox import wire
from convfuzz.targets import search_path, tracing
from convfuzz.targets.detached import attach_weights
from convfuzz.targets.inventory import files_of, inventory

_ADAPTERS = {"builtin": "builtin", "x2paddle": "x2paddle_adapter"}
_CODE = {"builtin": "convfuzz.converter", "x2paddle": "x2paddle"}
_WARM_UP = '<ir_version: 7, opset_import: ["": 13]> g (float[1] x) => (float[1] y) {y = Relu(x)}'


class Search(NamedTuple):
    """Where a target's modules are looked for, apart from what is installed."""

    first: Sequence[str] = ()
    early: Sequence[str] = ()
    last: Sequence[str] = ()
    is_named: bool = False
    """Whether the user chose the interpreter."""


class InputChanged(Exception):
    pass


class ResultChanged(Exception):
    pass


class Service:
    def __init__(
        self,
        name: str | Callable[..., Any],
        mode: str = "eager",
        packages: Sequence[str] = (),
        given: Sequence[Any] = (),
    ) -> None:
        search = Search(*given)
        with contextlib.suppress(ImportError):  # Or each runner would load it for a bfloat16.
            importlib.import_module("ml_dtypes")
        self._prepare: Any = name
        self._inventory: dict[str, Any] = {"parts": []}
        if isinstance(name, str):
            self._prepare = _loaded(name, mode, search)
            entry = _CODE.get(name, name.partition(":")[0])
            self._inventory = inventory(entry, [*sys.path, *search.last])
        own = [Path(part["place"]) for part in self._inventory["parts"]]
        self.own_paths = tuple(f"{place}/" for place in own)
        for older in map(Path, search.first):
            for place in own:
                if (older / place.name).exists() and str(place.parent) not in search.first:
                    raise ImportError(f"it loads today's {place} by its path; use --against-python")
        if missing := self.missing(packages):
            raise ImportError(f"there is no package {missing[0]} to trace")
        places = [p for name in packages for p in tracing.places_of(name)] if packages else own
        files = (str(file) for place in places for file in files_of(place).values())
        self._tracer = tracing.Tracer([file for file in files if file.endswith(".py")])

    def inventory(self) -> dict[str, Any]:
        """Its own code and its libraries, as they were when it was loaded."""
        return self._inventory | {"version": platform.python_version()}

    def missing(self, packages: Sequence[str]) -> list[str]:
        return [name for name in packages if name != "none" and not tracing.places_of(name)]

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

    def statements(self) -> dict[str, tuple[list[int], list[int]]]:
        """Of all the traced files, whether they were entered or not."""
        return {file: lines for file in self._tracer.files if (lines := tracing.statements(file))}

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


def _loaded(name: str, mode: str, search: Search) -> Any:
    """The target's `prepare`."""
    first, early, last, is_named = search
    search_path.arrange(first, early, [] if name == "builtin" else last)
    has_older = any(Path(folder, "convfuzz").exists() for folder in first)
    if name != "x2paddle" and (is_named or has_older):
        has_one = search_path.use_other_convfuzz()
        if name == "builtin" and not has_one:
            raise ImportError("this interpreter has no convfuzz")
    if name in _ADAPTERS:
        adapter = importlib.import_module(f"{__package__}.{_ADAPTERS[name]}")
        prepare = getattr(adapter, f"prepare_{mode}".replace("-", "_"))
        # Whatever loads on first use is loaded once, here, and not again by every runner.
        prepare(onnx.parser.parse_model(_WARM_UP))({"x": np.ones(1, np.float32)})
        return prepare
    module, _, path = name.partition(":")
    prepare = functools.reduce(getattr, path.split("."), importlib.import_module(module))
    if not callable(prepare):
        raise TypeError(f"{name} is not callable")
    return prepare


def _array(result: Any) -> np.ndarray:
    array = np.asarray(result)
    if array.dtype.kind in "OSU":
        raise TypeError(f"the target returned {type(result).__name__} in place of a numeric array")
    return array.astype(array.dtype.newbyteorder("=")) if array.dtype.byteorder == ">" else array
