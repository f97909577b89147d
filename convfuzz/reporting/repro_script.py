"""Runs the model in this folder on the target, and compares with the expected results.

    python repro.py

It needs only the target, NumPy and onnx. The exit status is 1 if the fault shows, and 0 if not.
"""

from __future__ import annotations

import contextlib
import faulthandler
import functools
import importlib.machinery
import itertools
import os
import re
import sys
from pathlib import Path
from typing import Any

import numpy as np
import onnx

SETTINGS: dict[str, Any] = {}

HERE = Path(__file__).resolve().parent


def numbered(folder: Path, name: str) -> list[Path]:
    paths = (folder / name.format(number) for number in itertools.count())
    return list(itertools.takewhile(Path.exists, paths))


def stored(data: Path, stem: str) -> list[np.ndarray]:
    tensors = (onnx.load_tensor(str(path)) for path in numbered(data, stem + "_{}.pb"))
    return [onnx.numpy_helper.to_array(tensor).copy() for tensor in tensors]


def case_in(folder: Path) -> tuple[onnx.ModelProto, list[dict[str, np.ndarray]]]:
    """A model, and the inputs of each call."""
    model = onnx.load(str(folder / "model.onnx"))
    weights = {tensor.name for tensor in model.graph.initializer}
    names = [info.name for info in model.graph.input if info.name not in weights]
    sets = numbered(folder, "test_data_set_{}")
    return model, [dict(zip(names, stored(data, "input"))) for data in sets] or [{}]  # noqa: B905


class LastResort:
    """Finds what the interpreter has not installed, even in editable form."""

    def __init__(self, folders: list[str]) -> None:
        self.folders = folders

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        return None if path else importlib.machinery.PathFinder.find_spec(name, self.folders)


def search_as_convfuzz_does() -> None:
    """In another environment than the campaign's, what is installed there comes first."""
    later = []
    if sys.prefix != SETTINGS["environment"]:
        inherited = [os.path.abspath(p) for p in os.getenv("PYTHONPATH", "").split(":") if p]
        later = [os.getcwd(), *inherited]
        sys.path[1:] = [folder for folder in sys.path[1:] if folder not in inherited]
    elif ":" in SETTINGS["target"]:
        sys.path.insert(1, os.getcwd())
    sys.meta_path.append(LastResort(later + SETTINGS["folders"]))


@functools.cache
def loaded() -> Any:
    """The target's `prepare`."""
    target = SETTINGS["target"]
    if target == "builtin":
        target = f"convfuzz.targets.builtin:prepare_{SETTINGS['mode']}".replace("-", "_")
    if target == "x2paddle":
        target = f"x2paddle_adapter:prepare_{SETTINGS['mode']}"
    search_as_convfuzz_does()
    name, _, path = target.partition(":")
    module = importlib.import_module(name)
    print(f"The target is in {sys.modules.get(SETTINGS['target'], module).__file__}")
    return functools.reduce(getattr, path.split("."), module)


def run(model: onnx.ModelProto, feeds: dict[str, np.ndarray]) -> list[np.ndarray]:
    return [np.asarray(y) for y in loaded()(model)(feeds)]


def check_refusal(model: onnx.ModelProto, feeds: dict[str, np.ndarray]) -> int:
    loaded()  # A target that cannot be imported has refused nothing.
    try:
        results = run(model, feeds)
    except NotImplementedError as error:
        print(f"The target calls the model unsupported, which decides nothing: {error}")
        return 2
    except Exception as error:
        print(f"{type(error).__name__}: {error}")
        if not re.search(SETTINGS["refusal"], str(error)):
            print("The fault shows: the refusal names no node.")
            return 1
        print("The fault does not show: the target refuses the invalid model.")
        return 0
    for array in results:
        print(f"actual: {array.dtype}{list(array.shape)} {array}")
    print("The fault shows: the target answers an invalid model.")
    return 1


def check_gradients(model: onnx.ModelProto, feeds: dict[str, np.ndarray]) -> int:
    """The stored outputs are gradients here, with NaN for the elements that are not compared."""
    cotangents = []
    for index, y in enumerate(run(model, feeds)):
        weights = (16 + (16 + 37 * np.arange(y.size) + 11 * index) % 61) / 32
        used = "float" in y.dtype.name and index not in SETTINGS["fixed outputs"]
        weights *= np.isfinite(y.astype(float)).ravel()
        cotangents.append((weights * used).astype(y.dtype).reshape(y.shape))
    found = loaded().gradients(model, feeds, cotangents, SETTINGS["variables"])
    differs = False
    for name, want in zip(SETTINGS["leaves"], stored(HERE / "test_data_set_0", "output")):  # noqa: B905
        got = found.get(name)
        if name not in SETTINGS["variables"] or got is NotImplemented:
            continue
        got = np.zeros(want.shape) if got is None else np.asarray(got).astype(float)
        print(f"expected gradient of {name}: {want}\nactual gradient of {name}: {got}")
        known = ~np.isnan(want)
        allowed = SETTINGS["gradient tolerance"] * np.abs(want[known]).max(initial=0.1)
        differs |= got.shape != want.shape or not np.all(np.abs(got - want)[known] <= allowed)
    print(f"The fault {'shows: the gradients differ' if differs else 'does not show'}.")
    return int(differs)


def matches(actual: list[np.ndarray], expected: list[np.ndarray]) -> bool:
    """By the tolerance that convfuzz held the results to."""
    layouts = [[(y.dtype, y.shape) for y in results] for results in (actual, expected)]
    tolerance = importlib.import_module("tolerance").Tolerance(**SETTINGS["tolerance"])
    pairs = enumerate(zip(actual, expected))  # noqa: B905
    return layouts[0] == layouts[1] and not any(
        tolerance.wrong(*pair, i).any() for i, pair in pairs
    )


def check_values(model: onnx.ModelProto, calls: list[dict[str, np.ndarray]]) -> int:
    for folder in numbered(HERE, "before_{}"):
        with contextlib.suppress(Exception):
            other, inputs = case_in(folder)
            list(map(loaded()(other), inputs))
    prepared, held = loaded()(model), []
    for number, feeds in enumerate(calls):
        held += [(x, x.tobytes()) for x in feeds.values()]
        results = prepared(dict(feeds))
        if any(np.asarray(array).tobytes() != content for array, content in held):
            print("The fault shows: a call changed an input, or a result of an earlier call.")
            return 1
        held += [(y, np.asarray(y).tobytes()) for y in results]
        actual = [np.asarray(y) for y in results]
        expected = stored(HERE / f"test_data_set_{number}", "output")
        for label, arrays in (("expected", expected), ("actual", actual)):
            for array in arrays:
                print(f"{label}: {array.dtype}{list(array.shape)} {array}")
        if expected and not matches(actual, expected):
            print("The fault shows: the results differ.")
            return 1
    if SETTINGS["unjudged"]:
        print(f"The spec fixes no values here, so judge these yourself: {SETTINGS['unjudged']}")
        return 2
    print("The fault does not show: the results match.")
    return 0


def main() -> int:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    faulthandler.enable()
    model, calls = case_in(HERE)
    for _ in range(SETTINGS["runs"]):
        faulthandler.dump_traceback_later(SETTINGS["timeout"], exit=True)
        if SETTINGS["test"] == "invalid":
            status = check_refusal(model, calls[-1])
        elif SETTINGS["test"] == "gradients":
            status = check_gradients(model, calls[-1])
        else:
            status = check_values(model, calls)
        if status:
            return status
    return 0


if __name__ == "__main__":
    sys.exit(main())
