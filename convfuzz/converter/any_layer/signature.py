"""The inputs of a layer, as `input_spec` describes them."""

from __future__ import annotations

import inspect
from collections.abc import Sequence

import onnx_ir as ir
import paddle
from paddle import Tensor
from paddle.static import InputSpec

from convfuzz.converter.layer import ConvertedModel
from convfuzz.converter.tensor import dtypes

_POSITIONAL = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)


def declared_inputs(
    layer: paddle.nn.Layer, input_spec: Sequence[InputSpec | Tensor] | None
) -> list[ir.Value]:
    """One without a name of its own takes that of its parameter in `forward`."""
    if not isinstance(input_spec, list | tuple) or not all(
        isinstance(spec, InputSpec | Tensor) for spec in input_spec
    ):
        raise ValueError(
            "to export a layer, give input_spec: a list with a paddle.static.InputSpec or an "
            "example tensor for each input"
        )
    signature = inspect.signature(getattr(layer.forward, "dygraph_function", layer.forward))
    try:
        signature.bind(*input_spec)
    except TypeError as error:
        raise ValueError(f"input_spec does not fit forward{signature}: {error}") from None
    names = [p.name for p in signature.parameters.values() if p.kind in _POSITIONAL]
    names = [*layer.input_names] if isinstance(layer, ConvertedModel) else names
    names += [f"input_{index}" for index in range(len(names), len(input_spec))]
    given = [spec.name if isinstance(spec, InputSpec) else None for spec in input_spec]
    return [
        _declared(spec, own if own and given.count(own) == 1 else name)
        for spec, own, name in zip(input_spec, given, names, strict=False)
    ]


def _declared(spec: InputSpec | Tensor, name: str) -> ir.Value:
    dtype = dtypes.to_onnx(paddle.pir.core.vartype_to_datatype.get(spec.dtype, spec.dtype))
    shape = ir.Shape([size if size >= 0 else None for size in spec.shape])
    return ir.Value(name=name, shape=shape, type=ir.TensorType(ir.DataType(dtype)))
