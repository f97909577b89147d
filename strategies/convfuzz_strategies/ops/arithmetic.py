"""Elementwise arithmetic, rounding, and the elementary functions."""

from __future__ import annotations

import math

import numpy as np

from convfuzz_strategies.drawing.node import NodeDraw
from convfuzz_strategies.drawing.schemas import FLOATS
from convfuzz_strategies.drawing.values import limits
from convfuzz_strategies.registry import recipe
from convfuzz_strategies.traits.predicates import Facts
from convfuzz_strategies.traits.predicates import Predicate as P
from convfuzz_strategies.traits.view import NodeView, Tensor

_DOMAINS: dict[str, dict[str, float]] = {
    "Sqrt": {"low": 0},
    "Log": {"low": 0},
    "Log1p": {"low": -1},
    "Asin": {"low": -1, "high": 1},
    "Acos": {"low": -1, "high": 1},
    "Acosh": {"low": 1},
    "Atanh": {"low": -1, "high": 1},
}


@recipe("Neg", "Abs", "Sign", "Floor", "Ceil", "Round", rounding="exact")
@recipe("Reciprocal", "Exp", "Expm1", "Sin", "Cos", "Tan", "Atan", "Sinh", "Cosh", "Tanh", "Asinh")
def unary(node: NodeDraw) -> None:
    node.input()


@recipe(*_DOMAINS)
def partial_function(node: NodeDraw) -> None:
    # Unbounded values would make most results NaN, which says little.
    domain = {} if node.flag("unbounded", one_in=3) else _DOMAINS[node.op]
    node.input(low=domain.get("low"), high=domain.get("high"))


@recipe("Erf")
def erf(node: NodeDraw) -> None:
    node.input(dtype=list(FLOATS))


@recipe("Add", "Sub", "Mul")
def binary(node: NodeDraw) -> None:
    node.input(broadcast=node.input().shape)


def _divisor(node: NodeDraw, dividend: Tensor) -> None:
    fix = None if dividend.dtype in FLOATS else lambda b: np.where(b == 0, 2, b)
    node.input(broadcast=dividend.shape, fix=fix)


def _division_facts(node: NodeView) -> Facts:
    a, b = (np.sign(array.astype(np.float64).ravel()) for array in node.arrays[:2])
    return {
        P.ARE.of("the operands", "of opposite signs"): any(s in a and -s in b for s in (1, -1)),
    }


@recipe("Div", facts=_division_facts)
def div(node: NodeDraw) -> None:
    _divisor(node, node.input())


@recipe("Mod", facts=_division_facts)
def mod(node: NodeDraw) -> None:
    dividend = node.input()
    if dividend.dtype in FLOATS and node.version < 28:
        node.set("fmod", 1)
    else:
        node.attr("fmod", [0, 1])
    _divisor(node, dividend)


@recipe("Pow")
def pow_(node: NodeDraw) -> None:
    base = node.input()
    mixed = node.version >= 12 and node.flag("mixed")
    dtype = node.dtype("Y", None if mixed else [base.dtype])
    if base.dtype not in FLOATS:
        _exponent_of_integer(node, base, dtype)
    elif node.flag("common", one_in=3):
        # Converters and runtimes have paths of their own for these.
        options = [2, 3, 1, 0, -1, -2, 0.5, -0.5, 1.5, 0.1]
        options = [n for n in options if n >= limits(dtype)[0] and (dtype in FLOATS or n % 1 == 0)]
        shape = [1] * node.pick("exponent.rank", (0, 1, 2), (6, 2, 1))
        node.param("Y", np.full(shape, node.pick("exponent", options)), dtype)
    else:
        node.input(broadcast=base.shape)


def _exponent_of_integer(node: NodeDraw, base: Tensor, dtype: str) -> None:
    sizes = base.array.ravel().tolist()
    largest = max(map(abs, sizes), default=0)
    most = max(n for n in range(64) if n <= 1 or largest**n <= limits(base.dtype)[1])
    squares = all(n >= 0 and math.isqrt(n) ** 2 == n for n in sizes)
    step = 0.5 if squares and dtype in FLOATS else 1

    def mended(exponents: np.ndarray) -> np.ndarray:
        values = [abs(n) if math.isfinite(n) else 2 for n in exponents.ravel().tolist()]
        return np.array([n % (most + step) // step * step for n in values])

    node.input(broadcast=base.shape, fix=mended)


@recipe("Max", "Min", rounding="exact")
@recipe("Sum", "Mean", rounding="sums")
def variadic(node: NodeDraw) -> None:
    shape = node.input().shape
    for _ in range(node.count("count", (2, 1, 3, 4), (5, 2, 3, 1)) - 1):
        operand = node.input(broadcast=shape) if node.version >= 8 else node.input(shape=shape)
        shape = np.broadcast_shapes(shape, operand.shape)


def _clip_facts(node: NodeView) -> Facts:
    bounds = zip(node.values("min"), node.values("max"), strict=False)
    return {P.IS.of("min", "above max"): any(low > high for low, high in bounds)}


@recipe("Clip", rounding="exact", facts=_clip_facts)
def clip(node: NodeDraw) -> None:
    data = node.input()
    if node.version < 11:
        greatest = limits("float32")[1]
        low = node.attr("min", [0.0, -1.0, -0.5, 0.1, 2.0, -greatest])
        node.attr("max", [n for n in (6.0, 1.0, 0.5, 0.1, -2.0, greatest) if n >= low])
        return
    low = _bound(node, data, "min", -math.inf)
    _bound(node, data, "max", low if node.version < 13 else -math.inf)


def _bound(node: NodeDraw, data: Tensor, name: str, least: float) -> float:
    """Draw a bound of Clip that is not under `least`, and return the value in effect."""
    end, relu6 = (-math.inf, 0) if name == "min" else (math.inf, 6)
    needed = data.dtype in FLOATS and bool((data.array == end).any())
    if not needed and not node.pick(f"{name}.given", (False, True), (1, 3)):
        return end
    if relu6 >= least and not node.flag(f"{name}.drawn"):
        node.param(name, relu6)
        return relu6

    def mended(bound: np.ndarray) -> np.ndarray:
        return bound if bound.item() >= least else np.array(max(least, 1))

    return node.input(name, shape=[], fix=mended).array.item()
