"""A converted model as a Paddle layer."""

from __future__ import annotations

from typing import Any

import numpy as np
import onnx_ir as ir
import paddle
from paddle import Tensor

from convfuzz.converter.errors import ModelError, blaming_the_model
from convfuzz.converter.frontend.loading import ModelSource
from convfuzz.converter.frontend.preparation import Prepared, prepared, without_collections
from convfuzz.converter.tensor import dtypes
from convfuzz.converter.tensor.mode import eagerly


def convert(model: ModelSource) -> ConvertedModel:
    """Convert an ONNX model, given as a `ModelProto` or a path, to a `paddle.nn.Layer`.

    Raises `NotImplementedError`, listing all that is missing, for a model beyond the converter,
    and `ValueError` for one that is not valid.
    """
    with eagerly(), blaming_the_model(), without_collections():
        return ConvertedModel(prepared(model))


class ConvertedModel(paddle.nn.Layer):
    """Takes the graph's inputs in order. Returns its output, or a tuple if it has several.

    A sequence is a list of tensors, and an empty optional is None. Floating-point initializers
    are parameters, under their ONNX names.
    """

    def __init__(self, model: Prepared) -> None:
        super().__init__()
        self.prepared = model
        graph = model.plan.graph
        self.input_names = [value.name for value in graph.inputs]
        self.output_names = [value.name for value in graph.outputs]
        self._constants: dict[ir.Value, Tensor] = {}
        self._weight_names: dict[ir.Value, str] = {}
        for value in model.plan.captured:
            assert value.const_value is not None
            tensor = dtypes.tensor_of(value.const_value.numpy())
            if value in model.weights:
                self._add_weight(value, tensor)
            else:
                self._constants[value] = tensor

    def _add_weight(self, value: ir.Value, tensor: Tensor) -> None:
        name = value.name or "weight"
        # Sibling subgraphs may reuse a name, and a weight must not shadow a method.
        while name in self._parameters or hasattr(self, name):
            name += "_"
        statistic = any(n.op_type == "BatchNormalization" and i > 2 for n, i in value.uses())
        parameter = paddle.base.framework.EagerParamBase.from_tensor(
            tensor, trainable=not statistic
        )
        # `add_parameter` refuses dots, which most exporters' names have.
        self._parameters[name] = parameter
        self._weight_names[value] = name

    def stored_values(self) -> dict[ir.Value, Tensor]:
        """The current tensor of each weight and constant."""
        weights = {value: self._parameters[name] for value, name in self._weight_names.items()}
        return self._constants | weights

    def forward(self, *inputs: Any) -> Any:
        outputs = self.outputs(*inputs)
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def outputs(self, *inputs: Any) -> list[Any]:
        """Like calling the layer, but always a list with one item for each output."""
        declared = self.prepared.plan.graph.inputs
        if len(inputs) != len(declared):
            raise ModelError(
                f"the model takes the inputs {self.input_names}, but got {len(inputs)}"
            )
        tensors = [_checked(_tensors(x), info) for x, info in zip(inputs, declared, strict=True)]
        return self.prepared.plan.run(tensors, self.stored_values())


def _tensors(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_tensors(item) for item in value]
    if value is None or isinstance(value, Tensor):
        return value
    return dtypes.tensor_of(np.asarray(value))


def _checked(value: Any, declared: ir.Value) -> Any:
    if isinstance(declared.type, ir.TensorType):
        if not isinstance(value, Tensor):
            raise ModelError(f"input {declared.name!r} must be a tensor or an array")
        if declared.dtype and value.dtype != (wanted := dtypes.from_onnx(declared.dtype)):
            raise ModelError(
                f"input {declared.name!r} must be {dtypes.to_numpy(wanted)}, "
                f"but is {dtypes.to_numpy(value.dtype)}"
            )
    return value
