"""The service that runs the two oracles. ONNX's checker runs here too, since it can crash."""

from __future__ import annotations

from typing import Any

import numpy as np
import onnx
import onnx.parser
import onnxruntime
from onnx import helper, shape_inference
from onnx.reference import ReferenceEvaluator
from onnx.reference.ops import load_op
from onnxruntime.capi.onnxruntime_pybind11_state import NotImplemented as NoKernel

from convfuzz.converter.frontend.graphs import copy_of, default_import
from convfuzz.oracles.rewrites import contrib
from convfuzz.oracles.rewrites.jitter import Jitter, add_jitter
from convfuzz.oracles.rewrites.readings import as_run
from convfuzz.oracles.rewrites.signedness import with_unsigned_factors
from convfuzz.oracles.rewrites.structure import inlined, with_made_outputs
from convfuzz.oracles.rewrites.upgrades import relabelled, upgraded
from convfuzz.sandbox import wire

_RUNTIME_OPSET = 28
_RUNTIME_IR = 14
_REFERENCE_OPSET = 21
"""The reference is silently wrong at many older opsets, so those are upgraded to this one."""

_WARM_UP = '<ir_version: 7, opset_import: ["": 13]> g (float[1] x) => (float[1] y) {y = Relu(x)}'


class InvalidModel(Exception):
    pass


class Service:
    def __init__(self) -> None:
        onnxruntime.set_default_logger_severity(4)
        np.seterr(all="ignore")
        load_op("", "Identity", _REFERENCE_OPSET)  # Builds its table of ops before any fork.
        self._options = onnxruntime.SessionOptions()
        self._options.intra_op_num_threads = self._options.inter_op_num_threads = 1
        self._options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        self._options.log_severity_level = 4
        self._kept: dict[tuple[str, bytes], Any] = {}
        # The first session registers every kernel, which each runner would otherwise do again.
        self._session(onnx.parser.parse_model(_WARM_UP))

    def answer(
        self,
        oracle: str,
        content: bytes,
        feeds: dict[str, wire.Packed],
        jitter: dict[str, Any] | None = None,
    ) -> tuple[list[wire.Packed], bytes]:
        """The oracle's results, and the model with any untyped outputs declared."""
        inputs = {name: wire.unpacked(item) for name, item in feeds.items()}
        model = as_run(written := onnx.ModelProto.FromString(content), inputs)
        untyped = not all(output.HasField("type") for output in model.graph.output)
        if jitter:
            model = inlined(model)
        inferred = _inferred(model, strict=untyped) if untyped or jitter else model
        if jitter:
            add_jitter(model := inferred, Jitter(**jitter))
        arrays = _arrays(self._loaded(oracle, model, inferred, inputs).run(None, inputs))
        declared = _declared(written, inferred, arrays) if untyped and not jitter else b""
        return [wire.packed(array) for array in arrays], declared

    def again(
        self, oracle: str, content: bytes, feeds: dict[str, wire.Packed]
    ) -> list[wire.Packed]:
        """The results of a model with typed outputs that is run many times, and so stays loaded."""
        inputs = {name: wire.unpacked(item) for name, item in feeds.items()}
        if (oracle, content) not in self._kept:
            model = as_run(onnx.ModelProto.FromString(content), inputs)
            self._kept = {(oracle, content): self._loaded(oracle, model, model, inputs)}
        results = self._kept[oracle, content].run(None, inputs)
        return [wire.packed(array) for array in _arrays(results)]

    def typed(self, content: bytes) -> bytes:
        """The model with the dtypes and ranks that shape inference gives its outputs."""
        model = onnx.ModelProto.FromString(content)
        guesses = _inferred(model, strict=True).graph.output
        for index, (output, guess) in enumerate(zip(model.graph.output, guesses, strict=True)):
            known = guess.type.tensor_type
            if not known.elem_type:
                raise NotImplementedError("an output is not a tensor")
            sizes = [f"out{index}_{axis}" for axis in range(len(known.shape.dim))]
            shape = sizes if known.HasField("shape") else None
            output.type.CopyFrom(helper.make_tensor_type_proto(known.elem_type, shape))
        return model.SerializeToString()

    def objection(self, content: bytes) -> str:
        if contrib.contrib_nodes(onnx.ModelProto.FromString(content)):
            return ""  # The checker knows none of them.
        try:
            onnx.checker.check_model(content, full_check=True)
        except (shape_inference.InferenceError, onnx.checker.ValidationError) as error:
            return str(error)
        return ""

    def narrowed(self, content: bytes, wide: list[wire.Packed]) -> tuple[list[wire.Packed], bytes]:
        """As `answer`, for results that were computed in a wider type than the model's."""
        model = onnx.ModelProto.FromString(content)
        inferred = _inferred(model, strict=True)
        kinds = [output.type.tensor_type.elem_type for output in inferred.graph.output]
        arrays = [
            wire.unpacked(item).astype(helper.tensor_dtype_to_np_dtype(kind))
            for item, kind in zip(wide, kinds, strict=True)
        ]
        return [wire.packed(array) for array in arrays], _declared(model, inferred, arrays)

    def _loaded(
        self,
        oracle: str,
        model: onnx.ModelProto,
        inferred: onnx.ModelProto,
        inputs: dict[str, np.ndarray],
    ) -> onnxruntime.InferenceSession | ReferenceEvaluator:
        if oracle == "reference":
            if contrib.contrib_nodes(model):
                raise NotImplementedError("the reference has none of onnxruntime's own ops")
            inferred = with_made_outputs(inlined(inferred))
            old = default_import(model).version < _REFERENCE_OPSET
            return ReferenceEvaluator(upgraded(inferred, _REFERENCE_OPSET) if old else inferred)
        if any(array.dtype.name == "bfloat16" for array in inputs.values()):
            raise NotImplementedError("onnxruntime takes no bfloat16 arrays")
        if contrib.contrib_nodes(model):
            model = contrib.for_the_runtime(model)
        model = with_made_outputs(with_unsigned_factors(model))
        opset = default_import(model).version
        if opset > _RUNTIME_OPSET:
            model = relabelled(model, _RUNTIME_OPSET) or model
        try:
            return self._session(model)
        except NoKernel:
            # It lacks the newest versions of some ops, though these only add dtypes.
            older = relabelled(model, _REFERENCE_OPSET) if opset > _REFERENCE_OPSET else None
            if older is None:
                raise
            return self._session(older)

    def _session(self, model: onnx.ModelProto) -> onnxruntime.InferenceSession:
        if model.ir_version > _RUNTIME_IR:
            model = copy_of(model)
            model.ir_version = _RUNTIME_IR
        content, providers = model.SerializeToString(), ["CPUExecutionProvider"]
        return onnxruntime.InferenceSession(
            content, self._options, providers, enable_fallback=False
        )

    def versions(self) -> dict[str, str]:
        return {"onnx": onnx.__version__, "onnxruntime": onnxruntime.__version__}


def _arrays(results: Any) -> list[np.ndarray]:
    if not all(isinstance(result, np.ndarray | np.generic) for result in results):
        raise NotImplementedError("an output is not a tensor")
    return [np.asarray(result) for result in results]


def _inferred(model: onnx.ModelProto, strict: bool) -> onnx.ModelProto:
    try:
        inferred = contrib.inferred(model, strict)
    except (shape_inference.InferenceError, onnx.checker.ValidationError) as error:
        raise InvalidModel(error) from error
    return inferred


def _declared(model: onnx.ModelProto, inferred: onnx.ModelProto, results: list[Any]) -> bytes:
    """The model as an exporter would write it: each output has a dtype, a rank and known sizes."""
    outputs = zip(model.graph.output, inferred.graph.output, results, strict=True)
    for index, (output, guess, result) in enumerate(outputs):
        known = guess.type.tensor_type
        dtype = helper.np_dtype_to_tensor_dtype(result.dtype)
        if known.elem_type not in (0, dtype):
            wanted = helper.tensor_dtype_to_np_dtype(known.elem_type)
            raise TypeError(f"its output {index} is {result.dtype}, but the spec says {wanted}")
        if known.HasField("shape") and len(known.shape.dim) != result.ndim:
            raise TypeError(f"its output {index} has another rank than the spec says")
        sizes = [dim.dim_value if dim.HasField("dim_value") else None for dim in known.shape.dim]
        sizes += [None] * (result.ndim - len(sizes))
        # Shape inference has faults of its own, so a size is declared only where the two agree.
        shape = [
            size if size == actual else f"out{index}_{axis}"
            for axis, (size, actual) in enumerate(zip(sizes, result.shape, strict=True))
        ]
        output.type.CopyFrom(helper.make_tensor_type_proto(dtype, shape))
    content = model.SerializeToString()
    try:
        known_ops = contrib.with_stand_ins(model)
        onnx.checker.check_model(content if known_ops is model else known_ops)
    except onnx.checker.ValidationError as error:
        raise InvalidModel(error) from error
    return content
