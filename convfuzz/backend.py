"""The ONNX Backend API over the converter: NumPy in, NumPy out."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
import paddle
from onnx import helper
from onnx.backend import base

from convfuzz.converter.errors import ModelError, UnsupportedError, blaming_the_model
from convfuzz.converter.frontend.loading import ModelSource
from convfuzz.converter.frontend.preparation import prepared
from convfuzz.converter.layer import ConvertedModel, convert
from convfuzz.converter.registry import lowerings
from convfuzz.converter.tensor.dtypes import array_of
from convfuzz.converter.tensor.mode import eagerly
from convfuzz_schemas import opset_imports

__all__ = ["is_compatible", "prepare", "run_model", "run_node", "supports_device"]

lowerings()  # Loaded now, so that a test runner which forks for each model loads them once.


class _Prepared(base.BackendRep):
    def __init__(self, layer: ConvertedModel) -> None:
        self._layer = layer

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Inputs are a list in graph order, a dict by name, or one array.

        An input that has a default is fed only by name.
        """
        named = dict(inputs) if isinstance(inputs, Mapping) else {}
        if isinstance(inputs, np.ndarray | np.generic):
            inputs = [inputs]
        with eagerly(), paddle.no_grad():
            results = self._layer._results(() if named else tuple(inputs), named)
            return tuple(map(_arrays, results))


def _arrays(value: Any) -> Any:
    if isinstance(value, list):
        return [_arrays(item) for item in value]
    return None if value is None else array_of(value)


def supports_device(device: str) -> bool:
    return device.partition(":")[0] == "CPU"


def is_compatible(model: ModelSource, device: str = "CPU", **kwargs: Any) -> bool:
    """Whether the converter has all that the model needs. An invalid model raises `ValueError`."""
    try:
        with eagerly(), blaming_the_model():
            prepared(model)
    except UnsupportedError:
        return False
    return supports_device(device)


def prepare(model: ModelSource, device: str = "CPU", **kwargs: Any) -> base.BackendRep:
    if not supports_device(device):
        raise NotImplementedError(f"device {device} is not supported; use CPU")
    return _Prepared(convert(model, trainable=()))


def run_model(model: ModelSource, inputs: Any, device: str = "CPU", **kwargs: Any) -> Any:
    return prepare(model, device).run(inputs)


def run_node(
    node: onnx.NodeProto,
    inputs: Any,
    device: str = "CPU",
    outputs_info: Sequence[tuple[np.dtype, tuple[int, ...]]] | None = None,
    **kwargs: Any,
) -> Any:
    """Run one node, at `opset_version` or else the newest, on its non-omitted inputs in order.

    `outputs_info` has a dtype and a shape for each output. Results that differ are refused.
    """
    names, outputs = [*filter(None, node.input)], [*filter(None, node.output)]
    if not isinstance(inputs, Mapping) and len(inputs) != len(names):
        raise ModelError(f"the node takes the inputs {names}, but got {len(inputs)}")
    feeds = inputs if isinstance(inputs, Mapping) else dict(zip(names, inputs, strict=True))
    graph = helper.make_graph(
        [node],
        node.op_type,
        [onnx.ValueInfoProto(name=name) for name in dict.fromkeys(names)],
        [onnx.ValueInfoProto(name=name) for name in outputs],
    )
    opset = kwargs.get("opset_version", onnx.defs.onnx_opset_version())
    model = helper.make_model(graph, opset_imports=opset_imports([node], opset))
    results = run_model(model, feeds, device)
    if outputs_info is not None:
        _check_outputs(dict(zip(outputs, results, strict=True)), outputs_info)
    return results


def _check_outputs(results: Mapping[str, Any], infos: Sequence[tuple[Any, Any]]) -> None:
    if len(infos) != len(results):
        raise ModelError(f"outputs_info has {len(infos)} items for {len(results)} outputs")
    for (name, result), (dtype, shape) in zip(results.items(), infos, strict=True):
        if isinstance(result, np.ndarray) and (result.dtype, result.shape) != (dtype, (*shape,)):
            raise ModelError(
                f"output {name!r} is {result.dtype}{list(result.shape)}, "
                f"but outputs_info says {np.dtype(dtype)}{list(shape)}"
            )
