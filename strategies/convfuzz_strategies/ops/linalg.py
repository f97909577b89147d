"""Matrix products, plain, grouped and quantized, and determinants."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from convfuzz_strategies.drawing.node import NodeDraw
from convfuzz_strategies.registry import recipe
from convfuzz_strategies.traits.predicates import Facts
from convfuzz_strategies.traits.predicates import Predicate as P
from convfuzz_strategies.traits.view import NodeView, Tensor

Fix = Callable[[np.ndarray], np.ndarray]


def with_headroom(array: np.ndarray) -> np.ndarray:
    """Integers that leave room for some multiplying and adding."""
    if array.dtype.kind not in "iu":
        return array
    bound = max(np.iinfo(array.dtype).max // 256, 3)
    return np.clip(array, -bound if array.dtype.kind == "i" else 0, bound)


def without_overflow(result: Callable[..., Any], *earlier: Tensor) -> Fix:
    """Halves the last operand until `result`, of the magnitudes of all operands, fits the dtype."""

    def fix(array: np.ndarray) -> np.ndarray:
        while array.dtype.kind in "iu" and array.any():
            sizes = [np.abs(a.astype(np.float64)) for a in (*(t.array for t in earlier), array)]
            if np.max(result(*sizes), initial=0) < np.iinfo(array.dtype).max:
                break
            array = np.asarray(array // 2 + (array < 0))
        return array

    return fix


def _right_shape(node: NodeDraw, a: Tensor) -> list[int | None]:
    """The shape of an operand that `a` can be multiplied by."""
    kind = node.pick("in1.kind", ("matrix", "batches", "vector"), (4, 5 if a.rank > 2 else 2, 1))
    if kind == "vector":
        return [a.shape[-1]]
    batch = []
    if kind == "batches":
        ranks = (1, max(a.rank - 2, 2))
        batch = node.shape("in1.batch", broadcast=a.shape[:-2], ranks=ranks, max_size=3)
    return [*batch, a.shape[-1], None]


def _matmul_facts(node: NodeView) -> Facts:
    a, b = (array.shape[:-2] for array in node.arrays[:2])
    return {P.ARE.of("the batch axes", "broadcast"): bool(a and b) and a != b}


@recipe("MatMul", rounding="sums", facts=_matmul_facts)
def matmul(node: NodeDraw) -> None:
    a = node.input(ranks=(1, 9), fix=with_headroom)
    node.input(shape=_right_shape(node, a), fix=without_overflow(np.matmul, a))


@recipe("Gemm", rounding="sums")
def gemm(node: NodeDraw) -> None:
    a = node.input(ranks=(1, 9) if node.version >= 29 else (2, 2), fix=with_headroom)
    factors = [1.0, 2.0, -1.0, 0.0] + ([] if a.dtype.startswith("int") else [0.5, 0.1])
    alpha, beta = node.attr("alpha", factors), node.attr("beta", factors)
    flip_a = node.attr("transA", [0, 1]) and a.rank > 1
    flip_b = node.attr("transB", [0, 1])
    *leading, inner = a.array.swapaxes(-1, -2).shape if flip_a else a.shape

    def doubled_product(x: np.ndarray, y: np.ndarray) -> np.ndarray:
        """Twice the bound, so that half of the range is left for C."""
        x = x.swapaxes(-1, -2) if flip_a else x
        return 2 * max(abs(alpha), 1) * (x @ (y.T if flip_b else y))

    shape = [None, inner] if flip_b else [inner, None]
    b = node.input(shape=shape, fix=without_overflow(doubled_product, a))
    if node.version < 11 or node.pick("C.given", (False, True), (1, 3)):
        node.input(
            broadcast_to=[*leading, b.shape[0 if flip_b else 1]],
            finite=beta == 0 and node.version < 29,
            fix=with_headroom,
        )


def no_infinity(array: np.ndarray) -> np.ndarray:
    return np.where(np.isinf(array.astype(np.float64)), np.ones_like(array), array)


@recipe("Det", rounding="sums")
def det(node: NodeDraw) -> None:
    size = node.pick("size", (1, 2, 3, 4, 5, 7, 0), (3, 8, 8, 4, 2, 1, 1))
    batch = node.shape("batch", ranks=(0, 7), max_size=3) if node.flag("batched") else []
    node.input(shape=[*batch, size, size], finite=True)


@recipe("GroupedMatMul", rounding="sums")
def grouped_matmul(node: NodeDraw) -> None:
    tokens, inner = node.input(ranks=(2, 2), max_size=9).shape
    flip = node.attr("transB", [0, 1])
    groups = node.integer("groups", 1, 5)
    weights = node.input(shape=[groups, None, inner] if flip else [groups, inner, None])
    selections = node.pick("selections", (1, 2, 3, 0), (6, 6, 3, 1))
    node.input(shape=[tokens, selections], low=0, high=groups - 1)
    if node.optional("bias"):
        node.input(shape=[groups, weights.shape[1 if flip else 2]])


def _granularity(node: NodeDraw, name: str, x: Tensor, inner: int) -> list[int]:
    """The shape of the scale or zero point of an operand whose axis `inner` is summed over."""
    kinds = {"tensor": 16, "one element": 4}
    if x.rank > 1:
        # No oracle takes a vector for the rows, so it is rare.
        kinds |= {"keeps rank": 7} | ({"vector": 2 if inner == -1 else 12} if x.rank == 2 else {})
    kind = node.pick(f"{name}.per", list(kinds), list(kinds.values()))
    shape = list(x.shape)
    if kind == "keeps rank":
        shape[inner] = 1
    elif kind == "vector":
        del shape[inner]
    else:
        shape = [] if kind == "tensor" else [1]
    return shape


def _near_the_top(array: np.ndarray) -> np.ndarray:
    return array & 0x7F | 0x70 if array.dtype == np.int8 else array | 0xF0


@recipe("MatMulInteger", rounding="exact")
def matmul_integer(node: NodeDraw) -> None:
    long = node.flag("long rows", 10)
    # On long rows of large values, sums pass 2**24, so a product in float32 is no longer exact.
    fix = _near_the_top if long else None
    a = node.input(shape=[None, 1100] if long else None, ranks=(1, 9), fix=fix)
    b = node.input(shape=_right_shape(node, a), fix=fix)
    for name, operand, inner in (("a_zero_point", a, -1), ("b_zero_point", b, -2)):
        if node.optional(name):
            node.input(name, shape=_granularity(node, name, operand, inner))


@recipe("QLinearMatMul", rounding="exact")
def qlinear_matmul(node: NodeDraw) -> None:
    a = node.input(ranks=(1, 9))
    b = node.input("b", shape=_right_shape(node, a))
    dtype = node.dtype("a_scale")
    # Powers of two give exact ties. They also suit 16-bit scales, whose quotient is coarse.
    exact = node.pick("scales", ("powers of two", "any"), (1, 2) if dtype == "float32" else (6, 1))
    steps = np.array([1, 0.5, 2, 0.25] if exact == "powers of two" else [0.7, 0.31, 1.13, 0.057])
    for name, operand, other, inner in (("a", a, b, -1), ("b", b, a, -2)):
        # Beside a vector, the product lacks the axis along which the values would be laid out.
        shape = _granularity(node, name, operand, inner) if other.rank > 1 else []
        places = np.arange(np.prod(shape, dtype=int)) + node.integer(f"{name}_scale", 0, 3)
        node.param(f"{name}_scale", steps[places % 4].reshape(shape), dtype)
        node.input(f"{name}_zero_point", shape=shape)
    shape = [1] if node.flag("y.one element", 4) else []
    y_scale = steps[0] * node.pick("y_scale", (1, 2, 8, 64, 1024, 0.125))
    node.param("y_scale", np.full(shape, y_scale), dtype)
    node.input("y_zero_point", shape=shape)
