"""Comparisons, boolean and bitwise logic, and Where."""

from __future__ import annotations

import ml_dtypes
import numpy as np

from convfuzz_strategies.drawing.node import NodeDraw
from convfuzz_strategies.drawing.schemas import FLOATS
from convfuzz_strategies.registry import recipe


@recipe("Not", "IsNaN", "BitwiseNot", rounding="exact")
def unary(node: NodeDraw) -> None:
    node.input()


@recipe("And", "Or", "Xor", "BitwiseAnd", "BitwiseOr", "BitwiseXor", rounding="exact")
def binary(node: NodeDraw) -> None:
    node.input(broadcast=node.input().shape)


@recipe("Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual", rounding="exact")
def comparison(node: NodeDraw) -> None:
    first = node.input()
    # Values drawn apart are seldom close. Those near a computed float would decide nothing.
    if first.form != "computed" and node.flag("close", one_in=4):
        node.input(shape=first.shape, fix=lambda second: _close_to(first.array, second))
    else:
        node.input(broadcast=first.shape)


def _close_to(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """`second`, with a third of it equal to `first` and a third as near as the dtype allows."""
    if first.dtype.name in FLOATS:
        # Like the value profiles, this keeps clear of subnormals, which runtimes may flush to 0.
        least = ml_dtypes.finfo(first.dtype).smallest_normal
        neighbours = np.where(first == 0, least, np.nextafter(first, np.ones_like(first)))
    else:
        neighbours = first ^ np.ones_like(first)
    place = np.arange(first.size).reshape(first.shape) % 3
    return np.where(place == 0, first, np.where(place == 1, neighbours, second))


@recipe("Where", rounding="exact")
def where(node: NodeDraw) -> None:
    shape = node.input("X").shape
    shape = np.broadcast_shapes(shape, node.input("condition", broadcast=shape).shape)
    node.input("Y", broadcast=shape)


@recipe("IsInf", rounding="exact")
def is_inf(node: NodeDraw) -> None:
    # The attributes show only on infinities, which few value profiles have.
    infinite = node.flag("infinite")
    node.input(fix=_with_infinities if infinite else None)
    node.attr("detect_negative", [1, 0])
    node.attr("detect_positive", [1, 0])


def _with_infinities(values: np.ndarray) -> np.ndarray:
    return np.where(np.abs(values) > 1, values * np.inf, values)


@recipe("BitShift", rounding="exact")
def bit_shift(node: NodeDraw) -> None:
    data = node.input()
    node.attr("direction", ["LEFT", "RIGHT"])
    width = 8 * data.array.itemsize
    if node.version >= 28 and node.flag("unbounded", one_in=3):
        node.input(broadcast=data.shape)
    else:
        node.input(broadcast=data.shape, low=0, high=width - (node.version < 28))
