"""onnxruntime's fused and 8-bit matrix products."""

from __future__ import annotations

import paddle
from paddle import Tensor, _C_ops

from convfuzz.converter.errors import ModelError
from convfuzz.converter.ops.linalg import gemm, matmul_integer
from convfuzz.converter.ops.ort_activations import activated, biased
from convfuzz.converter.ops.ort_quantization import quantized, single
from convfuzz.converter.ops.quantization import dynamic_quantize_linear
from convfuzz.converter.registry import Node, lowers
from convfuzz.converter.tensor import tensor_ops
from convfuzz.converter.tensor.constants import like
from convfuzz.converter.tensor.dims import dims, require_broadcast, require_shape
from convfuzz.converter.tensor.dtypes import cast, widened
from convfuzz.converter.tensor.products import matmul, scaled


@lowers("com.microsoft.FusedGemm", versions=(1, 1))
def fused_gemm(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    alpha: float,
    beta: float,
    transA: int,
    transB: int,
    activation: str = "",
    activation_alpha: float | None = None,
    activation_beta: float | None = None,
    activation_gamma: float | None = None,
) -> Tensor:
    node = Node("Gemm", 13, (True,))
    y = gemm(a, b, c, alpha=alpha, beta=beta, transA=transA, transB=transB, node=node)
    parameters = activation_alpha, activation_beta, activation_gamma
    return activated(y, activation, [value for value in parameters if value is not None])


@lowers("com.microsoft.FusedMatMul", versions=(1, 1))
def fused_matmul(
    a: Tensor,
    b: Tensor,
    *,
    alpha: float,
    transA: int,
    transB: int,
    transBatchA: int,
    transBatchB: int,
) -> Tensor:
    if (transBatchA or transBatchB) and not 2 < a.ndim == b.ndim:
        raise ModelError("transBatchA and transBatchB need operands of one rank, above 2")
    a = tensor_ops.move_axis(a, 0, -2) if transBatchA else a
    b = tensor_ops.move_axis(b, 0, -2) if transBatchB else b
    return scaled(matmul(a, b, bool(transA), bool(transB)), alpha)


def _times(sums: Tensor, factors: Tensor) -> Tensor:
    """Integer sums as float32, scaled as a whole, by row or by column."""
    shape = dims(sums)
    if list(factors.shape) == [1]:
        factors = tensor_ops.reshape(factors, [])
    require_broadcast("a scale", factors, shape)
    return tensor_ops.shaped(_C_ops.multiply(cast(sums, paddle.float32), factors), shape)


@lowers("com.microsoft.MatMulIntegerToFloat", versions=(1, 1))
def matmul_integer_to_float(
    a: Tensor,
    b: Tensor,
    a_scale: Tensor,
    b_scale: Tensor,
    a_zero_point: Tensor | None = None,
    b_zero_point: Tensor | None = None,
    bias: Tensor | None = None,
) -> Tensor:
    sums = matmul_integer(a, b, a_zero_point, b_zero_point)
    return biased(_times(sums, _C_ops.multiply(a_scale, b_scale)), bias)


@lowers("com.microsoft.DynamicQuantizeMatMul", versions=(1, 1))
def dynamic_quantize_matmul(
    a: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero_point: Tensor | None = None,
    bias: Tensor | None = None,
) -> Tensor:
    codes, scale, zero_point = dynamic_quantize_linear(a)
    codes = tensor_ops.shaped(codes, dims(a))
    return matmul_integer_to_float(codes, b, scale, b_scale, zero_point, b_zero_point, bias)


@lowers("com.microsoft.QGemm", versions=(1, 1), widen=False)
def qgemm(
    a: Tensor,
    a_scale: Tensor,
    a_zero_point: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero_point: Tensor,
    c: Tensor | None = None,
    y_scale: Tensor | None = None,
    y_zero_point: Tensor | None = None,
    *,
    alpha: float,
    transA: int,
    transB: int,
) -> Tensor:
    if (y_scale is None) != (y_zero_point is None):
        raise ModelError("y_scale and y_zero_point must be given together")
    require_shape("A", a, [None, None])
    require_shape("B", b, [None, None])
    a = tensor_ops.transpose(widened(a), [1, 0]) if transA else a
    b = tensor_ops.transpose(widened(b), [1, 0]) if transB else b
    sums = matmul_integer(a, b, single(a_zero_point), b_zero_point)
    if c is not None:
        require_broadcast("C", c, dims(sums))
        sums = tensor_ops.shaped(_C_ops.add(sums, c), dims(sums))
    factors = _C_ops.multiply(scaled(single(a_scale), alpha), b_scale)
    if y_zero_point is None:
        return _times(sums, factors)
    steps = _times(sums, _C_ops.divide(factors, single(y_scale)))
    return quantized(steps, like(steps, 1), y_zero_point, y_zero_point.dtype)
