"""The ONNX Backend API over the converter: NumPy in, NumPy out."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
import paddle
from onnx import helper
from onnx.backend import base

from convfuzz.converter.errors import ModelError
from convfuzz.converter.frontend.loading import ModelSource
from convfuzz.converter.layer import ConvertedModel, convert
from convfuzz.converter.registry import lowerings
from convfuzz.converter.tensor.dtypes import array_of
from convfuzz.converter.tensor.mode import eagerly

__all__ = ["prepare", "run_model", "run_node", "supports_device"]

lowerings()  # Loaded now, so that a test runner which forks for each model loads them once.


class _Prepared(base.BackendRep):
    def __init__(self, layer: ConvertedModel) -> None:
        self._layer = layer

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Inputs are a list in graph order, a dict by name, or one array."""
        names = self._layer.input_names
        if isinstance(inputs, Mapping):
            if set(inputs) != set(names):
                raise ModelError(f"the model takes the inputs {names}, but got {list(inputs)}")
            inputs = [inputs[name] for name in names]
        elif isinstance(inputs, np.ndarray):
            inputs = [inputs]
        with eagerly(), paddle.no_grad():
            return tuple(_arrays(output) for output in self._layer.outputs(*inputs))


def _arrays(value: Any) -> Any:
    if isinstance(value, list):
        return [_arrays(item) for item in value]
    return None if value is None else array_of(value)


def supports_device(device: str) -> bool:
    return device.partition(":")[0] == "CPU"


def prepare(model: ModelSource, device: str = "CPU", **kwargs: Any) -> base.BackendRep:
    if not supports_device(device):
        raise NotImplementedError(f"device {device} is not supported; use CPU")
    return _Prepared(convert(model))


def run_model(model: ModelSource, inputs: Any, device: str = "CPU", **kwargs: Any) -> Any:
    return prepare(model, device).run(inputs)


def run_node(node: onnx.NodeProto, inputs: Any, device: str = "CPU", **kwargs: Any) -> Any:
    """Run one node, at `opset_version` or else the newest, on its non-omitted inputs in order."""
    feeds = dict(zip(filter(None, node.input), inputs, strict=True))
    graph = helper.make_graph(
        [node],
        node.op_type,
        [onnx.ValueInfoProto(name=name) for name in feeds],
        [onnx.ValueInfoProto(name=name) for name in node.output if name],
    )
    opset = helper.make_opsetid("", kwargs.get("opset_version", onnx.defs.onnx_opset_version()))
    return run_model(helper.make_model(graph, opset_imports=[opset]), feeds, device)
