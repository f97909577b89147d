"""Activation functions, and the gated units made of them."""

from __future__ import annotations

from typing import Any

from convfuzz_strategies.drawing.node import NodeDraw
from convfuzz_strategies.drawing.schemas import FLOATS
from convfuzz_strategies.drawing.values import limits
from convfuzz_strategies.registry import recipe

_GELU = {"approximate": ["none", "tanh"]}
_SWISH = {"alpha": [1.0, 1.702, 0.5, 0.0, -1.0]}

# The first option of each attribute is its default. Thresholds are exact in every float dtype,
# since the spec does not say in which one they are compared.
_ATTRIBUTES: dict[str, dict[str, list[Any]]] = {
    "LeakyRelu": {"alpha": [0.01, 0.1, 0.0, 1.0, 2.5, -0.5]},
    "Elu": {"alpha": [1.0, 0.1, 2.0, 0.0, -0.5]},
    "Selu": {
        "alpha": [1.67326319217681884765625, 2.0, 0.5, 0.0, -1.0],
        "gamma": [1.05070102214813232421875, 3.0, 1.0, 0.5, -1.0],
    },
    "Celu": {"alpha": [1.0, 2.0, 0.3, -1.5]},
    "Gelu": _GELU,
    "GeGLU": _GELU,
    "HardSigmoid": {"alpha": [0.2, 1 / 6, 1.0, 0.0, -0.5], "beta": [0.5, 0.6, 0.0, 1.5, -0.25]},
    "Swish": _SWISH,
    "SwiGLU": _SWISH,
    "ThresholdedRelu": {"alpha": [1.0, 2.0, 0.5, 0.0, -1.0]},
}


def _attributes(node: NodeDraw) -> None:
    for name, options in _ATTRIBUTES.get(node.op, {}).items():
        node.attr(name, options)


@recipe("Relu", "ThresholdedRelu", rounding="exact")
@recipe("Celu")
@recipe("LeakyRelu", "Elu", "Selu", "Gelu", "Sigmoid", "HardSigmoid", "HardSwish", "Swish", "Mish")
@recipe("Softplus", "Softsign")
def activation(node: NodeDraw) -> None:
    node.input()
    _attributes(node)


@recipe("GeGLU", "SwiGLU")
def gated(node: NodeDraw) -> None:
    node.input(shape=node.input().shape)
    _attributes(node)


@recipe("PRelu")
def prelu(node: NodeDraw) -> None:
    data = node.input()
    if data.rank >= 2 and node.flag("by_channel", one_in=3):
        node.input(shape=[data.shape[1]] + [1] * (data.rank - 2))
    else:
        node.input(broadcast_to=data.shape)


@recipe("Shrink")
def shrink(node: NodeDraw) -> None:
    data = node.input()
    lambd = node.attr("lambd", [0.5, 1.5, 1.0, 0.0, -1.0])
    biases = [0.0, 1.0, 3.0, -2.0, 1.5, 0.1]
    if data.dtype not in FLOATS:
        least, greatest = limits(data.dtype)
        values = set(data.array.ravel().tolist())
        moved = [(x, 1 if x < -lambd else -1) for x in values if x < -lambd or x > lambd]
        biases = [
            bias
            for bias in filter(float.is_integer, biases)
            if all(least <= x + sign * int(bias) <= greatest for x, sign in moved)
        ]
    node.attr("bias", biases)
