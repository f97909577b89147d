"""Runs the model in this folder on the target, and compares with the expected results.

    python repro.py

It needs only the target, NumPy and onnx. The exit status is 1 if the fault shows, and 0 if not.
"""

from __future__ import annotations

import faulthandler
import functools
import importlib
import itertools
import os
import re
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import onnx

SETTINGS: dict[str, Any] = {}

HERE = Path(__file__).resolve().parent


def stored(stem: str) -> list[np.ndarray]:
    paths = (HERE / "test_data_set_0" / f"{stem}_{index}.pb" for index in itertools.count())
    tensors = (onnx.load_tensor(str(path)) for path in itertools.takewhile(Path.exists, paths))
    return [onnx.numpy_helper.to_array(tensor).copy() for tensor in tensors]


def run_builtin_export(model: onnx.ModelProto, feeds: dict[str, np.ndarray]) -> list[np.ndarray]:
    import ml_dtypes
    import paddle.inference

    convfuzz = importlib.import_module("convfuzz")
    with tempfile.TemporaryDirectory() as folder:
        convfuzz.export(model, folder)
        weights = Path(folder, "model.pdiparams")
        config = paddle.inference.Config(f"{folder}/model.json", str(weights) * weights.exists())
        config.disable_onednn()
        config.delete_pass("common_subexpression_elimination_pass")
        # Paddle takes and gives bfloat16 as uint16.
        bits = [x.view(np.uint16) if x.dtype == ml_dtypes.bfloat16 else x for x in feeds.values()]
        results = paddle.inference.create_predictor(config).run(list(map(paddle.to_tensor, bits)))
    arrays = [result.numpy() for result in results]
    return [y.view(ml_dtypes.bfloat16) if y.dtype == np.uint16 else y for y in arrays]


def loaded() -> Any:
    """The target's `prepare`."""
    target = SETTINGS["target"]
    if target == "builtin":
        target = "convfuzz.targets.builtin:prepare_eager"
    if target == "x2paddle":
        target = f"x2paddle_adapter:prepare_{SETTINGS['mode']}"
    sys.path += [os.getcwd(), *SETTINGS["folders"]]
    module, _, path = target.partition(":")
    return functools.reduce(getattr, path.split("."), importlib.import_module(module))


def run(model: onnx.ModelProto, feeds: dict[str, np.ndarray]) -> list[np.ndarray]:
    if (SETTINGS["target"], SETTINGS["mode"]) == ("builtin", "export"):
        return run_builtin_export(model, feeds)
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
        used = y.dtype.name in SETTINGS["tolerances"] and index not in SETTINGS["fixed outputs"]
        cotangents.append((weights * used).astype(y.dtype).reshape(y.shape))
    found = loaded().gradients(model, feeds, cotangents, SETTINGS["variables"])
    differs = False
    for name, want in zip(SETTINGS["leaves"], stored("output")):  # noqa: B905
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


def matches(got: np.ndarray, want: np.ndarray) -> bool:
    if (got.dtype, got.shape) != (want.dtype, want.shape):
        return False
    if not SETTINGS["fixed values"]:
        return True
    if want.dtype.name not in SETTINGS["tolerances"]:
        return bool(np.array_equal(got, want))
    tolerance, got, want = (
        SETTINGS["tolerances"][want.dtype.name],
        got.astype(float),
        want.astype(float),
    )
    sizes = np.where(np.isfinite(want), np.abs(want), 0)
    scale = max(sizes.max(initial=0), 0.01) if SETTINGS["scaled"] else np.maximum(sizes, 0.1)
    with np.errstate(invalid="ignore"):
        close = (got == want) | (np.abs(got - want) <= tolerance * scale)
    return bool(np.all(close | (np.isnan(got) & np.isnan(want))))


def main() -> int:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    faulthandler.enable()
    faulthandler.dump_traceback_later(SETTINGS["timeout"], exit=True)
    model = onnx.load(str(HERE / "model.onnx"))
    weights = {tensor.name for tensor in model.graph.initializer}
    names = [info.name for info in model.graph.input if info.name not in weights]
    feeds = {name: array for name, array in zip(names, stored("input"))}  # noqa: B905, C416
    if SETTINGS["test"] == "invalid":
        return check_refusal(model, feeds)
    if SETTINGS["test"] == "gradients":
        return check_gradients(model, feeds)
    actual, expected = run(model, feeds), stored("output")
    for label, arrays in (("expected", expected), ("actual", actual)):
        for array in arrays:
            print(f"{label}: {array.dtype}{list(array.shape)} {array}")
    if len(actual) != len(expected) or not all(map(matches, actual, expected)):
        print("The fault shows: the results differ.")
        return 1
    if SETTINGS["unjudged"]:
        print(f"The spec fixes no values here, so judge these yourself: {SETTINGS['unjudged']}")
        return 2
    print("The fault does not show: the results match.")
    return 0


if __name__ == "__main__":
    sys.exit(main())
