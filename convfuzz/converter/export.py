"""Saves a model as a static program that stock Paddle Inference runs."""

from __future__ import annotations

import errno
import json
import os
import struct
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
import paddle
from paddle import Tensor, _C_ops
from paddle.base.framework import convert_to_proto_type
from paddle.base.proto.framework_pb2 import VarType
from paddle.static import InputSpec

from convfuzz.converter.any_layer.signature import declared_inputs
from convfuzz.converter.any_layer.tracing import tracer_of
from convfuzz.converter.errors import UnsupportedError, blaming_the_model
from convfuzz.converter.frontend.loading import ModelSource
from convfuzz.converter.frontend.preparation import prepared, without_collections
from convfuzz.converter.layer import ConvertedModel
from convfuzz.converter.old_exports import exported_earlier
from convfuzz.converter.overwriting import OF_AN_EXPORT, replacing_own_files
from convfuzz.converter.run_script import is_the_users_own, run_script
from convfuzz.converter.runtime.rank_search import with_needed_ranks
from convfuzz.converter.runtime.static_values import StaticValue
from convfuzz.converter.runtime.tracing import traced_into
from convfuzz.converter.serving.passes import for_an_export
from convfuzz.converter.tensor import dtypes
from convfuzz.converter.tensor.constants import constant
from convfuzz.converter.tensor.dims import run_time_shape
from convfuzz.converter.tensor.symbols import refuse_unless

NAMES_FORMAT = 1
_MOST_NAMED = 4


@dataclass(frozen=True)
class _Traceable:
    inputs: Sequence[ir.Value]
    run: Callable[[list[Tensor]], Sequence[tuple[str, Any]]]
    """Gives each output with its name."""
    graph: onnx.GraphProto
    """Shows what the inputs are used for."""


@without_collections()
def export(
    model: ModelSource | paddle.nn.Layer,
    directory: str | os.PathLike[str],
    input_spec: Sequence[InputSpec | Tensor] | None = None,
) -> None:
    """Write model.json, names.json, run.py and, if there are weights, model.pdiparams.

    `model` is a `ModelProto`, a path, or any `paddle.nn.Layer`, which is saved in eval mode with
    its current weights. A layer that is not from `convert` needs `input_spec`: an `InputSpec` or
    an example tensor for each input.

    The files replace an earlier export in `directory` all at once, and its other files stay. If
    one would replace a file that is edited or is not an export's, it raises `FileExistsError`.
    """
    if not isinstance(model, paddle.nn.Layer):
        if input_spec is not None:
            raise ValueError("input_spec is for a layer; an ONNX model declares its own inputs")
    elif input_spec is not None or not isinstance(model, ConvertedModel):
        return _export(_of_layer(model, input_spec), Path(directory))
    with blaming_the_model():
        return _export(_of_model(model), Path(directory))


def _of_model(model: ModelSource | ConvertedModel) -> _Traceable:
    if isinstance(model, ConvertedModel):
        source = model.prepared
        arrays = {value: dtypes.viewed(x) for value, x in model.stored_values().items()}
    else:
        source = prepared(model)
        arrays = {v: v.const_value.numpy() for v in source.plan.captured if v.const_value}
    stored = {value: StaticValue(array, value in source.weights) for value, array in arrays.items()}
    names = [value.name or "" for value in source.plan.graph.outputs]
    return _Traceable(
        source.plan.graph.inputs,
        lambda inputs: [*zip(names, source.plan.run(inputs, stored), strict=True)],
        source.model.graph,
    )


def _of_layer(
    layer: paddle.nn.Layer, input_spec: Sequence[InputSpec | Tensor] | None
) -> _Traceable:
    declared = declared_inputs(layer, input_spec)
    return _Traceable(declared, tracer_of(layer), onnx.GraphProto())


def _export(model: _Traceable, directory: Path) -> None:
    given = [value.name or "" for value in model.inputs]

    def traced() -> tuple[Any, Any, list[str], list[str]]:
        program = paddle.static.Program()
        with traced_into(program) as trace:
            inputs = [*map(_feed, model.inputs, _distinct(given))]
            _require_declared_sizes(given, inputs)
            outputs = model.run(inputs)
            names = [*given, *(name for name, _ in outputs)]
            saved = _distinct(names)
            for index, (name, result) in enumerate(outputs):
                _fetch(result, name, saved[len(given) + index], index)
        return program, trace, names, saved

    program, trace, names, saved = with_needed_ranks(traced)
    with traced_into(program, trace):
        used = for_an_export(program.global_block(), trace)

    pairs = [{"onnx": name, "paddle": own} for name, own in zip(names, saved, strict=True)]
    mapping = {
        "format": NAMES_FORMAT,
        "inputs": pairs[: len(given)],
        "outputs": pairs[len(given) :],
    }
    with replacing_own_files(
        directory, OF_AN_EXPORT, ["model.pdiparams"], exported_earlier
    ) as folder:
        _save_program(program, folder / "model.json")
        _save_parameters([trace.parameters[name] for name in used], folder / "model.pdiparams")
        text = json.dumps(mapping, indent=2, ensure_ascii=False)
        (folder / "names.json").write_text(text + "\n", encoding="utf-8")
        if not is_the_users_own(directory / "run.py"):
            script = run_script(model.inputs, names[len(given) :], model.graph)
            (folder / "run.py").write_text(script, encoding="ascii")


def _distinct(names: Sequence[str]) -> list[str]:
    """The names, with a suffix on repeats: Paddle keeps inputs and outputs in one namespace."""
    taken, seen, result = set(names), set(), []
    for name in names:
        if name in seen:
            while name in taken:
                name += "_"
        taken.add(name)
        seen.add(name)
        result.append(name)
    return result


def _feed(value: ir.Value, name: str) -> Tensor:
    if not isinstance(value.type, ir.TensorType):
        raise UnsupportedError(f"Paddle Inference takes only tensors, which input {name!r} is not")
    if value.shape is None:
        raise UnsupportedError(f"an export must know the rank of input {name!r}; declare its shape")
    shape = [size if isinstance(size, int) and size >= 0 else -1 for size in value.shape]
    return _C_ops.data(name, shape, dtypes.from_onnx(value.type.dtype), paddle.base.core.Place())


def _require_declared_sizes(names: Sequence[str], inputs: Sequence[Tensor]) -> None:
    """A predictor checks no input, and the program has the declared sizes built in.

    Inputs of one shape are checked together, since a decoder has dozens.
    """
    alike: dict[tuple[int, ...], list[tuple[str, Tensor]]] = {}
    for name, x in zip(names, inputs, strict=True):
        if max(x.shape, default=-1) >= 0:
            alike.setdefault(tuple(x.shape), []).append((name, x))
    for shape, members in alike.items():
        found = _C_ops.concat([run_time_shape(x) for _, x in members], 0)
        declared = constant([*shape] * len(members))
        fits = _C_ops.logical_or(found == declared, declared < constant(0))
        place = "input " + " or ".join(repr(name) for name, _ in members[:_MOST_NAMED])
        place += " or one like them" * (len(members) > _MOST_NAMED)
        problem = f"its shape must be {[*shape]}".replace("-1", "?")
        refuse_unless(_C_ops.all(fits, [], False), place, problem)


def _fetch(result: Any, shown: str, name: str, index: int) -> None:
    if not isinstance(result, paddle.pir.Value) or not result.is_dense_tensor_type():
        raise UnsupportedError(
            f"Paddle Inference returns only tensors, which output {shown!r} is not"
        )
    # Without the copy, an output that is an input, a parameter or another output does not load.
    # Paddle merges equal outputs and then misses one, but it merges no op that works in place.
    _C_ops.fetch(_C_ops.assign_(_C_ops.assign(result)), name, index).persistable = True


def _save_program(program: Any, path: Path) -> None:
    paddle.core.serialize_pir_program(program, str(path), True, False, True)
    # Paddle reports no failed write. One more byte meets the same limit, and names it.
    with path.open("ab") as file:
        file.write(b"\n")
    try:
        json.loads(path.read_bytes())
    except ValueError:
        raise OSError(errno.EIO, f"Paddle wrote only a part of {path.name}") from None


def _save_parameters(arrays: Sequence[np.ndarray], path: Path) -> None:
    """The file that Paddle's save_combine writes, with three copies and no word of a failed write.

    Each tensor has two versions and a count of LoD levels, all 0, then its description and data.
    """
    if not arrays:
        return
    with path.open("wb") as file:
        for array in arrays:
            dtype = convert_to_proto_type(array.dtype)
            description = VarType.TensorDesc(data_type=int(dtype), dims=array.shape)
            file.write(struct.pack("<IQIi", 0, 0, 0, description.ByteSize()))
            file.write(description.SerializeToString())
            file.write(array.reshape(-1).data)
