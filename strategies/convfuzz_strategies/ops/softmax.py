"""Softmax, its relatives, and the losses that are built on it."""

from __future__ import annotations

import numpy as np

from convfuzz_strategies.drawing.node import NodeDraw
from convfuzz_strategies.drawing.operands import MAX_RANK
from convfuzz_strategies.ops.reductions import draw_axis, without_nan
from convfuzz_strategies.registry import recipe
from convfuzz_strategies.traits.view import Tensor


def _below_infinity(array: np.ndarray) -> np.ndarray:
    array[array == np.inf] = -np.inf
    return array


def _axis(node: NodeDraw, data: Tensor) -> None:
    draw_axis(node, data, -1 if node.version >= 13 else 1, negative=node.version >= 11)


@recipe("Softmax", "LogSoftmax", rounding="sums")
def softmax(node: NodeDraw) -> None:
    _axis(node, node.input(ranks=(1, MAX_RANK), fix=_below_infinity))


@recipe("Hardmax", rounding="exact")
def hardmax(node: NodeDraw) -> None:
    _axis(node, node.input(ranks=(1, MAX_RANK), fix=without_nan))


@recipe("NegativeLogLikelihoodLoss", rounding="sums")
@recipe("SoftmaxCrossEntropyLoss", rounding="sums")
def loss(node: NodeDraw) -> None:
    fix = _below_infinity if node.op == "SoftmaxCrossEntropyLoss" else None
    batch, classes, *rest = node.input(ranks=(2, MAX_RANK), min_size=(0, 1, 0), fix=fix).shape
    ignored = None
    if node.optional("ignore_index"):
        ignored = node.pick(
            "ignore_index", list(dict.fromkeys([0, classes - 1, -1, -100, classes]))
        )
        node.set("ignore_index", ignored)

    def labels(array: np.ndarray) -> np.ndarray:
        if ignored is None:
            return array % classes
        stray = (array < 0) | (array >= classes)
        return np.where((array == ignored) | (stray & (array % 3 == 0)), ignored, array % classes)

    node.input(shape=[batch, *rest], fix=labels)
    if node.optional("weight" if node.has("weight") else "weights"):
        node.input(shape=[classes], fix=None if node.flag("signed", one_in=4) else np.abs)
    if 0 in (batch, *rest):
        node.set("reduction", node.pick("reduction", ["sum", "none"]))
    else:
        node.attr("reduction", ["mean", "sum", "none"])
