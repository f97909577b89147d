"""onnxruntime's fused and 8-bit matrix products."""

from __future__ import annotations

from convfuzz_strategies.drawing.node import NodeDraw
from convfuzz_strategies.drawing.schemas import FLOATS
from convfuzz_strategies.ops.ort_quantization import draw_grid, draw_scale
from convfuzz_strategies.registry import recipe
from convfuzz_strategies.traits.view import Tensor

_FACTORS = [1.0, 2.0, -1.0, 0.5, 0.1]
_ACTIVATIONS = {
    **dict.fromkeys(["Relu", "Tanh", "Sigmoid", "Softplus", "Softsign"], ()),
    **dict.fromkeys(["LeakyRelu", "Elu", "ThresholdedRelu"], ("alpha",)),
    **dict.fromkeys(["HardSigmoid", "ScaledTanh", "ParametricSoftplus"], ("alpha", "beta")),
    "Selu": ("alpha", "gamma"),
}


def _gemm_operands(node: NodeDraw, a: Tensor, dtype: str | None = None) -> list[int]:
    """Draws B and the transposes. Returns the shape of the product."""
    rows, inner = a.shape[::-1] if node.attr("transA", [0, 1]) else a.shape
    flip = node.attr("transB", [0, 1])
    b = node.input("B", shape=[None, inner] if flip else [inner, None], dtype=dtype)
    return [rows, b.shape[0 if flip else 1]]


def weight_dtype(node: NodeDraw, data: str) -> str | None:
    """onnxruntime takes no unsigned weights for signed data, so few such cases are drawn."""
    return "int8" if data == "int8" and not node.flag("any weights", 12) else None


@recipe("com.microsoft.FusedGemm", rounding="sums")
def fused_gemm(node: NodeDraw) -> None:
    shape = _gemm_operands(node, node.input(ranks=(2, 2), dtype=FLOATS))
    node.attr("alpha", _FACTORS)
    node.attr("beta", _FACTORS)
    if node.optional("C"):
        node.input("C", broadcast_to=shape)
    node.set("activation", name := node.pick("activation", list(_ACTIVATIONS)))
    for parameter in _ACTIVATIONS[name]:
        label = f"activation_{parameter}"
        node.set(label, node.pick(label, (1.0, 0.25, 1.5)))


@recipe("com.microsoft.FusedMatMul", rounding="sums")
def fused_matmul(node: NodeDraw) -> None:
    shape = list(node.input(ranks=(1, 6)).shape)
    node.attr("alpha", _FACTORS)
    batch_a, batch_b = (node.attr(f"transBatch{x}", [0, 1][: 1 + (len(shape) > 2)]) for x in "AB")
    if batch_a:
        shape.insert(-1, shape.pop(0))
    inner = shape[-2 if node.attr("transA", [0, 1]) and len(shape) > 1 else -1]
    batch = shape[:-2]
    if not (batch_a or batch_b) and node.flag("B.broadcasts"):
        batch = node.shape("B.batch", broadcast=batch, ranks=(0, 3), max_size=3)
    sizes = [*batch, None, inner] if node.attr("transB", [0, 1]) else [*batch, inner, None]
    if batch_b:
        sizes.insert(0, sizes.pop(-2))
    node.input(shape=sizes)


def draw_columns(node: NodeDraw, name: str, columns: int, unit: float = 1) -> None:
    """The scale and the zero point of weights, for all of them or for each column."""
    shape = [columns] if node.flag("per column") else []
    draw_scale(node, f"{name}_scale", shape, unit)
    if node.optional(f"{name}_zero_point"):
        node.input(f"{name}_zero_point", shape=shape)


@recipe("com.microsoft.MatMulIntegerToFloat", rounding="sums")
@recipe("com.microsoft.DynamicQuantizeMatMul", rounding="sums")
def matmul_to_float(node: NodeDraw) -> None:
    a = node.input(ranks=(1, 6), finite=True)
    batch = a.shape[:-2] if node.flag("B.batched", 4) else ()
    columns = node.input(
        shape=[*batch, a.shape[-1], None], dtype=weight_dtype(node, a.dtype)
    ).shape[-1]
    if node.has("a_scale"):
        draw_grid(node, "a")
    draw_columns(node, "b", columns, 1 / 16)
    if node.optional("bias"):
        node.input("bias", shape=[columns])


@recipe("com.microsoft.QGemm")
def qgemm(node: NodeDraw) -> None:
    a = node.input(ranks=(2, 2))
    shape = _gemm_operands(node, a, weight_dtype(node, a.dtype))
    node.attr("alpha", _FACTORS)
    draw_grid(node, "a")
    draw_columns(node, "b", shape[1])
    if node.optional("C"):
        node.input("C", broadcast_to=shape, low=-(2**30), high=2**30)
    if node.optional("y_scale"):
        draw_scale(node, "y_scale", [], node.pick("unit", (1, 16, 256)))
        node.input("y_zero_point", shape=[], dtype=a.dtype)
