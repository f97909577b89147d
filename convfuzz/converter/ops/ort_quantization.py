"""onnxruntime's elementwise QLinear ops: each dequantises, computes in float32 and quantises."""

from __future__ import annotations

from paddle import Tensor, _C_ops

from convfuzz.converter.errors import ModelError
from convfuzz.converter.ops.activations import leaky_relu
from convfuzz.converter.ops.quantization import dequantize_linear, quantize_linear
from convfuzz.converter.ops.softmax import softmax
from convfuzz.converter.registry import Node, lowers
from convfuzz.converter.tensor import dtypes, tensor_ops
from convfuzz.converter.tensor.dims import checked_axis, dims, require_shape
from convfuzz.converter.tensor.dtypes import DType
from convfuzz.converter.tensor.elementwise import combined

lowers("com.microsoft.QuantizeLinear", versions=(1, 1), widen=False)(quantize_linear)
lowers("com.microsoft.DequantizeLinear", versions=(1, 1), widen=False)(dequantize_linear)


def single(x: Tensor | None) -> Tensor | None:
    """A scale or zero point for a whole tensor, which may be written as a vector of one."""
    return None if x is None else tensor_ops.reshape(x, [])


def dequantized(x: Tensor, scale: Tensor, zero_point: Tensor | None) -> Tensor:
    return tensor_ops.shaped(dequantize_linear(x, single(scale), single(zero_point)), dims(x))


def quantized(x: Tensor, scale: Tensor, zero_point: Tensor | None, dtype: DType) -> Tensor:
    y = quantize_linear(x, single(scale), single(zero_point), output_dtype=dtypes.to_onnx(dtype))
    return tensor_ops.shaped(y, dims(x))


@lowers("com.microsoft.QLinearAdd", versions=(1, 1), widen=False)
@lowers("com.microsoft.QLinearMul", versions=(1, 1), widen=False)
def qlinear_binary(
    a: Tensor,
    a_scale: Tensor,
    a_zero_point: Tensor | None,
    b: Tensor,
    b_scale: Tensor,
    b_zero_point: Tensor | None,
    y_scale: Tensor,
    y_zero_point: Tensor | None = None,
    *,
    node: Node,
) -> Tensor:
    kernel = _C_ops.add if node.op.endswith("Add") else _C_ops.multiply
    operands = dequantized(a, a_scale, a_zero_point), dequantized(b, b_scale, b_zero_point)
    return quantized(combined(kernel, *operands), y_scale, y_zero_point, a.dtype)


@lowers("com.microsoft.QLinearSigmoid", versions=(1, 1), widen=False)
def qlinear_sigmoid(
    x: Tensor,
    x_scale: Tensor,
    x_zero_point: Tensor | None,
    y_scale: Tensor,
    y_zero_point: Tensor | None = None,
) -> Tensor:
    y = _C_ops.sigmoid(dequantized(x, x_scale, x_zero_point))
    return quantized(y, y_scale, y_zero_point, x.dtype)


@lowers("com.microsoft.QLinearLeakyRelu", versions=(1, 1), widen=False)
def qlinear_leaky_relu(
    x: Tensor,
    x_scale: Tensor,
    x_zero_point: Tensor | None,
    y_scale: Tensor,
    y_zero_point: Tensor | None = None,
    *,
    alpha: float,
) -> Tensor:
    y = leaky_relu(dequantized(x, x_scale, x_zero_point), alpha=alpha)
    return quantized(y, y_scale, y_zero_point, x.dtype)


@lowers("com.microsoft.QLinearSoftmax", versions=(1, 1), widen=False)
def qlinear_softmax(
    x: Tensor,
    x_scale: Tensor,
    x_zero_point: Tensor | None,
    y_scale: Tensor,
    y_zero_point: Tensor,
    *,
    axis: int,
    opset: int,
) -> Tensor:
    node = Node("Softmax", 13 if opset >= 13 else 11, (True,))
    y = softmax(dequantized(x, x_scale, x_zero_point), axis=axis, node=node)
    return quantized(y, y_scale, y_zero_point, x.dtype)


@lowers("com.microsoft.QLinearWhere", versions=(1, 1), widen=False)
def qlinear_where(
    condition: Tensor,
    x: Tensor,
    x_scale: Tensor,
    x_zero_point: Tensor,
    y: Tensor,
    y_scale: Tensor,
    y_zero_point: Tensor,
    z_scale: Tensor,
    z_zero_point: Tensor,
) -> Tensor:
    branches = dequantized(x, x_scale, x_zero_point), dequantized(y, y_scale, y_zero_point)
    return quantized(tensor_ops.where(condition, *branches), z_scale, z_zero_point, x.dtype)


@lowers("com.microsoft.QLinearConcat", versions=(1, 1), widen=False)
def qlinear_concat(y_scale: Tensor, y_zero_point: Tensor, *operands: Tensor, axis: int) -> Tensor:
    if len(operands) % 3:
        raise ModelError("each tensor needs a scale and a zero point")
    parts = [dequantized(*operands[i : i + 3]) for i in range(0, len(operands), 3)]
    axis, shape = checked_axis(axis, parts[0].ndim), dims(parts[0])
    for part in parts[1:]:
        require_shape("each tensor", part, [*shape[:axis], None, *shape[axis + 1 :]])
    return quantized(tensor_ops.concat(parts, axis), y_scale, y_zero_point, y_zero_point.dtype)
