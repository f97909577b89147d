"""Products with what surrounds them."""

from __future__ import annotations

from convfuzz_strategies.blocks.draw import BlockDraw
from convfuzz_strategies.blocks.registry import block
from convfuzz_strategies.traits.view import Tensor


def activated(b: BlockDraw, x: Tensor) -> Tensor:
    name = b.pick("the activation", (None, "Relu", "Sigmoid", "Tanh", "LeakyRelu"), (3, 4, 1, 1, 1))
    return (
        x
        if name is None
        else b.op(name, x, alpha=b.usual("alpha", 0.01, 0.3) if name == "LeakyRelu" else 0)
    )


@block("MatMul Add")
def linear(b: BlockDraw) -> Tensor:
    """MatMul, a bias and an activation"""
    x = b.input(ranks=(2, 4))
    width = b.size("width", 2, 1, 3)
    y = b.op("MatMul", x, b.weight("the weight", [x.shape[-1], width]))
    shape = b.usual(
        "the shape of the bias", [width], [1, width], [x.shape[-2], 1], [1], [1, 1, 1, width]
    )
    return activated(b, b.op(b.usual("the sum", "Add", "Sub"), y, b.weight("the bias", shape)))


@block("MatMul Transpose")
def transposed_product(b: BlockDraw) -> Tensor:
    """a MatMul of a transposed operand, then a scale"""
    x = b.input(ranks=(2, 4))
    *batch, row, column = range(x.rank)
    order = b.usual(
        "the permutation", [*batch, column, row], [*range(x.rank)][::-1], [*range(1, x.rank), 0]
    )
    turned = b.op("Transpose", x, perm=order)
    if b.flag("the transposed one", "second"):
        y = b.op("MatMul", b.data("other", [2, turned.shape[-2]]), turned)
    else:
        y = b.op("MatMul", turned, b.data("other", [turned.shape[-1], 2]))
    scaling = b.pick("the scaling", (None, "Mul", "Div"))
    return y if scaling is None else b.op(scaling, y, b.number("the scale", 0.5))


@block("Gemm BatchNormalization")
def gemm_norm(b: BlockDraw) -> Tensor:
    """Gemm, then BatchNormalization"""
    x = b.input(("float32",), ranks=(2, 2))
    width, turned = b.size("width", 2, 1, 3), b.flag("the weight", "transposed")
    weight = b.weight("the weight", [x.shape[1], width][:: -1 if turned else 1])
    factors = {name: b.usual(name, 1.0, 0.5) for name in ("alpha", "beta")}
    y = b.op("Gemm", x, weight, b.weight("the bias", [width]), transB=int(turned), **factors)
    return activated(b, normalised(b, y))


def normalised(b: BlockDraw, x: Tensor) -> Tensor:
    names = ("the norm's scale", "the norm's bias", "the mean")
    weights = [b.weight(name, x.shape[1:2]) for name in names]
    variance = b.weight("the variance", x.shape[1:2], low=0.1)
    return b.op("BatchNormalization", x, *weights, variance, epsilon=b.usual("epsilon", 1e-5, 0.5))


@block("MatMul Sigmoid Mul")
def gated_feed_forward(b: BlockDraw) -> Tensor:
    """two products of one input, one of which gates the other"""
    x = b.input(ranks=(2, 3), max_size=4)
    shape = [x.shape[-1], b.size("width", 2, 3)]
    first = b.weight("the gate's weight", shape)
    second = first if b.flag("the weight", "shared", (6, 1)) else b.weight("the weight", shape)
    gate = b.op("MatMul", x, first)
    return b.op("Mul", b.op("Mul", gate, b.op("Sigmoid", gate)), b.op("MatMul", x, second))
