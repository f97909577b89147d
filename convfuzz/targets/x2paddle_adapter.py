"""X2Paddle as a target. It needs only X2Paddle's environment, so a finding's folder gets a copy."""

from __future__ import annotations

import contextlib
import functools
import inspect
import io
import logging
import os
import re
import sys
import tempfile
import types
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnx
import paddle
import paddle.inference
from x2paddle.convert import onnx2paddle
from x2paddle.core.program import PaddleGraph
from x2paddle.op_mapper.onnx2paddle import onnx_op_mapper

Feeds = dict[str, np.ndarray]
Run = Callable[[Feeds], list[np.ndarray]]

_MAPPERS = {
    int(name[5:]): mapper
    for name, mapper in vars(onnx_op_mapper).items()
    if re.fullmatch(r"OpSet\d+", name)
}
_REMOVED_OPS = {"Dropout"}  # Its decoder takes these out before any op is mapped.
# Distinct, rising, and exact in float16.
_NUMBERS = np.arange(0x4D01, 0x7C00, 2, dtype=np.uint16).view(np.float16).astype(np.float64)

sys.dont_write_bytecode = True
logging.disable(logging.INFO)

_reused_folder = functools.cache(tempfile.TemporaryDirectory)


def _emptied_folder() -> Path:
    """Making and removing a folder for each model would take a quarter of its conversion time."""
    folder = Path(_reused_folder().name)
    for file in folder.iterdir():
        file.unlink()
    return folder


def _layer(model: onnx.ModelProto) -> Any:
    """The generated Python code. The static export, which that does not need, is skipped."""
    export, PaddleGraph.dygraph2static = PaddleGraph.dygraph2static, lambda *_: None
    try:
        with _converted(model, _emptied_folder(), "x2paddle_code.py") as path:
            code: dict[str, Any] = {"__name__": "x2paddle_code"}
            exec(compile(path.read_bytes(), path.name, "exec"), code)
            layer = code["ONNXModel"]()
            layer.set_dict(paddle.load(str(path.with_name("model.pdparams"))))
            layer.eval()
    finally:
        PaddleGraph.dygraph2static = export
    return layer


def prepare_eager(model: onnx.ModelProto) -> Run:
    layer = _layer(model)

    def run(feeds: Feeds) -> list[np.ndarray]:
        with _excusing_newer_opsets(model), paddle.no_grad():
            results = layer(*_tensors(feeds, list(inspect.signature(layer.forward).parameters)))
            return _arrays(results if isinstance(results, (list, tuple)) else [results])

    return run


def gradients(
    model: onnx.ModelProto, feeds: Feeds, cotangents: list[np.ndarray], names: list[str]
) -> dict[str, Any]:
    layer = _layer(model)
    arguments = list(inspect.signature(layer.forward).parameters)
    inputs = _tensors(feeds, arguments)
    leaves = {}
    for name, tensor in zip(_fed(feeds, arguments), inputs):  # noqa: B905
        if name in names:
            tensor.stop_gradient, leaves[name] = False, tensor
    with _excusing_newer_opsets(model):
        results = layer(*inputs)
        outputs = results if isinstance(results, (list, tuple)) else [results]
        terms = [
            (y.astype("float64") * paddle.to_tensor(weights.astype(np.float64))).sum()
            for y, weights in zip(outputs, cotangents)  # noqa: B905
            if weights.any() and isinstance(y, paddle.Tensor) and not y.stop_gradient
        ]
        if terms:
            sum(terms[1:], terms[0]).backward()
    found = {name: _gradient(tensor) for name, tensor in leaves.items()}
    return found | _weight_gradients(model, layer, [name for name in names if name not in feeds])


def generated(model: onnx.ModelProto) -> dict[str, str]:
    with contextlib.suppress(Exception):  # The code is written before it can fail.
        _layer(model)
    code = Path(_reused_folder().name, "x2paddle_code.py")
    return {code.name: code.read_text(encoding="utf-8")} if code.exists() else {}


vars(prepare_eager).update(gradients=gradients, generated=generated)


def _gradient(tensor: Any) -> np.ndarray:
    return np.zeros(tensor.shape) if tensor.grad is None else tensor.grad.astype("float64").numpy()


def _weight_gradients(model: onnx.ModelProto, layer: Any, names: list[str]) -> dict[str, Any]:
    """X2Paddle renames and rearranges weights, so a model with numbered ones shows where to."""
    numbered = onnx.ModelProto.FromString(model.SerializeToString())
    weights = [tensor for tensor in numbered.graph.initializer if tensor.name in names]
    ends = np.cumsum([0, *(np.prod(tensor.dims, dtype=int) for tensor in weights)])
    if not 0 < ends[-1] <= len(_NUMBERS):
        return dict.fromkeys(names, NotImplemented)
    for index, tensor in enumerate(weights):
        like = onnx.numpy_helper.to_array(tensor)
        numbers = _NUMBERS[ends[index] : ends[index + 1]].astype(like.dtype).reshape(like.shape)
        tensor.CopyFrom(onnx.numpy_helper.from_array(numbers, tensor.name))
    traced = dict(_layer(numbered).named_parameters())
    total, untraced = np.zeros(ends[-1]), False
    for name, parameter in layer.named_parameters():
        numbers = traced[name].astype("float64").numpy().ravel()
        ours = np.isin(numbers, _NUMBERS[: ends[-1]])
        # What is computed from the weights cannot be traced back to them.
        untraced |= not np.array_equal(
            numbers[~ours], parameter.astype("float64").numpy().ravel()[~ours], equal_nan=True
        )
        places = np.searchsorted(_NUMBERS, numbers[ours])
        np.add.at(total, places, _gradient(parameter).ravel()[ours])
    if untraced:
        return dict.fromkeys(names, NotImplemented)
    parts = np.split(total, ends[1:-1])
    return {t.name: parts[index].reshape(tuple(t.dims)) for index, t in enumerate(weights)}


def prepare_export(model: onnx.ModelProto) -> Run:
    """Runs the saved inference model, under Paddle Inference's default Config."""
    with (
        tempfile.TemporaryDirectory() as folder,
        _converted(model, Path(folder), "inference_model/model.json") as path,
    ):
        weights = path.with_suffix(".pdiparams")
        config = paddle.inference.Config(str(path), str(weights) if weights.exists() else "")
        config.disable_glog_info()
        predictor = paddle.inference.create_predictor(config)

    def run(feeds: Feeds) -> list[np.ndarray]:
        with _excusing_newer_opsets(model):
            return _arrays(predictor.run(_tensors(feeds, predictor.get_input_names())))

    return run


vars(prepare_export).update(generated=generated)


@contextlib.contextmanager
def _converted(model: onnx.ModelProto, folder: Path, product: str) -> Iterator[Path]:
    """Convert into an empty folder, and yield the file that is wanted of it."""
    if missing := _unmapped(model):
        raise NotImplementedError(f"X2Paddle does not map {', '.join(missing)}")
    if sum(len(tensor.raw_data) for tensor in model.graph.initializer) >= 2**31:
        raise NotImplementedError("X2Paddle takes no model over 2 GB")
    search_path = list(sys.path)
    with contextlib.ExitStack() as stack:
        stack.enter_context(_excusing_newer_opsets(model))
        # Paddle refuses a parameter name that an earlier model in this process has used.
        stack.enter_context(paddle.utils.unique_name.guard())
        printed = stack.enter_context(contextlib.redirect_stdout(io.StringIO()))
        stack.enter_context(contextlib.redirect_stderr(printed))
        (folder / "model.onnx").write_bytes(model.SerializeToString())
        try:
            with contextlib.suppress(SystemExit):
                onnx2paddle(str(folder / "model.onnx"), str(folder), disable_feedback=True)
        finally:
            sys.path[:] = search_path
            sys.modules.pop("x2paddle_code", None)
            paddle.disable_static()
        if not (folder / product).exists():
            raise RuntimeError(
                f"X2Paddle ended without an error, but wrote no {Path(product).name}"
            )
        yield folder / product


def _opset(model: onnx.ModelProto) -> int:
    return next((o.version for o in model.opset_import if o.domain in ("", "ai.onnx")), 1)


def _unmapped(model: onnx.ModelProto) -> list[str]:
    opset = max((n for n in _MAPPERS if n <= _opset(model)), default=min(_MAPPERS))
    mapper = _MAPPERS[opset](types.SimpleNamespace(graph=None), None)
    tables = {*mapper.directly_map_ops, *mapper.elementwise_ops, *_REMOVED_OPS}
    ops = {node.op_type for node in model.graph.node}
    return sorted(op for op in ops if op not in tables and not hasattr(mapper, op))


@contextlib.contextmanager
def _excusing_newer_opsets(model: onnx.ModelProto) -> Iterator[None]:
    """X2Paddle tries opsets that it does not claim. There, only a wrong answer is a fault."""
    try:
        yield
    except Exception as error:
        if _opset(model) <= max(_MAPPERS):
            raise
        reason = (
            f"X2Paddle supports opsets up to {max(_MAPPERS)}, and raised {type(error).__name__}"
        )
        raise NotImplementedError(reason) from error


def _fed(feeds: Feeds, names: Sequence[str]) -> list[str]:
    """X2Paddle renames inputs, lists them in its own order, and drops the unused ones."""

    def letters(name: str) -> str:
        return re.sub(r"\W", "_", name.removeprefix("x2paddle_"))

    by_letters = {letters(name): name for name in feeds}
    known = all(letters(name) in by_letters for name in names)
    return [by_letters[letters(name)] for name in names] if known else list(feeds)


def _tensors(feeds: Feeds, names: Sequence[str]) -> list[Any]:
    if any(array.dtype.kind == "u" and array.itemsize > 1 for array in feeds.values()):
        raise NotImplementedError("Paddle has no uint16, uint32 or uint64")
    arrays = [feeds[name] for name in _fed(feeds, names)]
    # Paddle takes and gives bfloat16 as uint16.
    return [
        paddle.to_tensor(x.view(np.uint16) if x.dtype.name == "bfloat16" else x) for x in arrays
    ]


def _arrays(results: Sequence[Any]) -> list[np.ndarray]:
    arrays = [y.numpy() if isinstance(y, paddle.Tensor) else np.asarray(y) for y in results]
    if any(array.dtype == np.uint16 for array in arrays):
        import ml_dtypes

        return [y.view(ml_dtypes.bfloat16) if y.dtype == np.uint16 else y for y in arrays]
    return arrays
