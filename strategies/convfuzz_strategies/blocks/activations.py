"""Activations in parts."""

from __future__ import annotations

import math

from convfuzz_strategies.blocks.draw import BlockDraw
from convfuzz_strategies.blocks.registry import block
from convfuzz_strategies.traits.predicates import Predicate as P
from convfuzz_strategies.traits.view import Tensor


def _halved(b: BlockDraw, x: Tensor, gate: Tensor) -> Tensor:
    """x * gate / 2, in each order that exporters multiply in."""
    order = b.pick("what is halved", ("the product", "x", "the gate"), (4, 2, 1))
    half = b.number("the half", 0.5)
    if order == "x":
        return b.op("Mul", b.op("Mul", x, half), gate)
    if order == "the gate":
        return b.op("Mul", x, b.op("Mul", gate, half))
    return b.op("Mul", b.op("Mul", x, gate), half)


@block("Erf Div Mul", since=9)
def gelu(b: BlockDraw) -> Tensor:
    """x * (1 + erf(x / sqrt 2)) / 2"""
    x = b.input(("float32",), ranks=(1, 4))
    if b.flag("the root", "multiplied", (4, 1)):
        scaled = b.op("Mul", x, b.number("the factor", math.sqrt(0.5), 0.5, 0.7))
    else:
        scaled = b.op("Div", x, b.number("the divisor", math.sqrt(2), 2, 1.4))
    return _halved(b, x, b.op("Add", b.op("Erf", scaled), b.number("the one", 1)))


@block("Tanh Pow Mul")
def tanh_gelu(b: BlockDraw) -> Tensor:
    """Gelu's approximation by tanh"""
    x = b.input(ranks=(1, 4))
    if b.flag("the cube", "a product"):
        cube = b.op("Mul", x, b.op("Mul", x, x))
    else:
        cube = b.op("Pow", x, b.number("the exponent", 3, 2, 1))
    inner = b.op("Add", x, b.op("Mul", cube, b.number("the cube's factor", 0.044715)))
    curve = b.op("Tanh", b.op("Mul", inner, b.number("the scale", math.sqrt(2 / math.pi))))
    return _halved(b, x, b.op("Add", curve, b.number("the one", 1)))


@block("Sigmoid Mul")
def swish(b: BlockDraw) -> Tensor:
    """x * sigmoid(x), and the quick Gelu"""
    x = b.input(ranks=(1, 4))
    gate = b.op("Mul", x, b.number("the slope", 1.702)) if b.flag("the slope", "given") else x
    return b.op("Mul", x, b.op(b.usual("the gate", "Sigmoid", "Tanh"), gate))


def _clipped(b: BlockDraw, x: Tensor) -> Tensor:
    bounds = {"min": (0, -1, 1), "max": (6, 3, 5)}
    numbers = {
        name: b.number(f"the {name}", *options, dtype=x.dtype) for name, options in bounds.items()
    }
    return b.op("Clip", x, **numbers)


@block("Clip Div Mul")
def hard_swish(b: BlockDraw) -> Tensor:
    """x * clip(x + 3, 0, 6) / 6"""
    x = b.input(("float32",), ranks=(1, 4))
    form = b.pick("what is divided", ("the product", "the gate", "nothing"), (5, 2, 1))
    if form == "nothing":
        return b.op("Mul", x, b.op("HardSigmoid", x, alpha=b.usual("alpha", 1 / 6, 0.2), beta=0.5))
    gate = _clipped(b, b.op("Add", x, b.number("the shift", 3)))
    if form == "the gate":
        return b.op("Mul", x, b.op("Div", gate, b.number("the divisor", 6)))
    return b.op("Div", b.op("Mul", x, gate), b.number("the divisor", 6))


@block("Softplus Tanh")
def mish(b: BlockDraw) -> Tensor:
    """x * tanh(softplus(x))"""
    x = b.input(("float32",), ranks=(1, 4))
    soft = b.op(b.usual("the inner op", "Softplus", "Softsign"), x)
    return b.op("Mul", x, b.op(b.usual("the outer op", "Tanh", "Sigmoid"), soft))


@block("Relu Clip")
def relu_clip(b: BlockDraw) -> Tensor:
    """Relu, then Clip"""
    return _clipped(b, b.op("Relu", b.input(("float32",), ranks=(1, 4))))


@block("Exp ReduceSum ReduceMax")
def softmax(b: BlockDraw) -> Tensor:
    """softmax, or its logarithm, from Exp and ReduceSum"""
    x = b.input(ranks=(1, 4))
    axis = b.axis("the axis", x)
    if b.flag("the maximum", "subtracted"):
        x = b.op("Sub", x, b.op("ReduceMax", x, axes=[axis]))
    powers = b.op("Exp", x)
    total = b.op("ReduceSum", powers, axes=[b.usual("the axis of the sum", axis, *range(x.rank))])
    if b.flag("the logarithm", "taken", (2, 1)):
        return b.op("Sub", x, b.op("Log", total))
    return b.op("Div", powers, total)


@block("Split Sigmoid Mul")
def gated_unit(b: BlockDraw) -> Tensor:
    """one half of a tensor, gated by the other"""
    x = b.input(shape=[None, 2 * b.size("half", 1, 2, 3)])
    x = (
        b.op("Concat", x, b.op("Neg", x), axis=0)
        if b.holds(P.ARE.of("the rows", "doubled"), (3, 1))
        else x
    )
    halves = b.op_of(2, "Split", x, axis=1, split=[x.shape[1] // 2] * 2)
    value, gate = halves[:: b.usual("the order of the halves", 1, -1)]
    opened = b.op("Sigmoid", gate)
    return b.op(
        "Mul", value, b.op("Mul", gate, opened) if b.flag("the gate", "a swish") else opened
    )
