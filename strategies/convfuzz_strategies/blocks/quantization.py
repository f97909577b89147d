"""Quantise and dequantise pairs."""

from __future__ import annotations

from onnx import TensorProto

from convfuzz_strategies.blocks.draw import BlockDraw
from convfuzz_strategies.blocks.registry import block
from convfuzz_strategies.traits.predicates import Predicate as P
from convfuzz_strategies.traits.view import Tensor


def _pair(b: BlockDraw, x: Tensor, name: str = "the") -> Tensor:
    """Scales are powers of two, so that no quotient is rounded."""
    dtype = b.pick(f"the type of {name} pair", ("uint8", "int8"))
    scale = b.number(f"{name} scale", 0.125, 2**-7, dtype="float32")
    zero = b.number(f"{name} zero point", 100 if dtype == "uint8" else 0, 3, dtype=dtype)
    quantised = b.op("QuantizeLinear", x, scale, zero)
    if b.flag(f"{name} pair", "unequal", (5, 1)):
        scale = b.number(f"{name} second scale", 0.25, 1, dtype="float32")
        zero = b.number(f"{name} second zero point", 5, 0, dtype=dtype)
    return b.op("DequantizeLinear", quantised, scale, zero)


def _weight(b: BlockDraw, shape: list[int], axis: int) -> Tensor:
    each = [shape[axis]] if b.opset >= 13 and b.flag("the scale", "for each channel") else []
    scale = b.weight("the weight's scale", each, fix=lambda array: 2.0 ** -(3 + (array > 0)))
    return b.op("DequantizeLinear", b.weight("the weight", shape, "int8"), scale, axis=axis)


@block("QuantizeLinear DequantizeLinear", since=10)
def quantised_pair(b: BlockDraw) -> Tensor:
    """QuantizeLinear and DequantizeLinear, around an op that only moves or clips"""
    x = _pair(b, b.input(("float32",), ranks=(2, 4)))
    op = b.pick("the op", (None, "Relu", "Transpose", "Neg"))
    return x if op is None else _pair(b, b.op(op, x), "the last")


@block("QuantizeLinear DequantizeLinear MatMul", since=10)
def quantised_linear(b: BlockDraw) -> Tensor:
    """a MatMul of dequantised operands"""
    x = _pair(b, b.input(("float32",), ranks=(2, 3)))
    y = b.op("MatMul", x, _weight(b, [x.shape[-1], b.size("width", 2, 1, 3)], 1))
    return _pair(b, y, "the last") if b.flag("the result", "quantised") else y


@block("QuantizeLinear DequantizeLinear Conv", since=10)
def quantised_conv(b: BlockDraw) -> Tensor:
    """a Conv of dequantised operands"""
    x = _pair(b, b.input(("float32",), ranks=(4, 4), min_size=(1, 1, 2), max_size=4))
    y = b.op("Conv", x, _weight(b, [b.size("maps", 2, 1), x.shape[1], 2, 2], 0))
    y = b.op("Relu", y) if b.flag("the Relu", "given") else y
    return _pair(b, y, "the last") if b.flag("the result", "quantised") else y


@block("DynamicQuantizeLinear MatMulInteger", since=11)
def dynamic_linear(b: BlockDraw) -> Tensor:
    """DynamicQuantizeLinear, MatMulInteger, and the scales multiplied back in"""
    x = b.input(("float32",), ranks=(2, 3))
    quantised, scale, zero = b.op_of(3, "DynamicQuantizeLinear", x)
    width = b.size("width", 2, 1, 3)
    weight = b.weight("the weight", [x.shape[-1], width], "int8")
    zeros = [] if b.holds(P.OMITTED.of("the zero point"), (6, 1)) else [zero]
    sums = b.op("Cast", b.op("MatMulInteger", quantised, weight, *zeros), to=TensorProto.FLOAT)
    shape = b.usual("the shape of the scale", [], [width], [x.shape[-2], 1])
    return b.op("Mul", sums, b.op("Mul", scale, b.weight("the weight's scale", shape, low=0.01)))
