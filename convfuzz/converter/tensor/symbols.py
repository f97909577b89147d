"""Integers that may be known only when an exported model runs: sizes, axes, pads and so on.

A `Dim` is a Python int when its value is known, which eagerly is always, and otherwise a `Sym`.
Both have the same arithmetic, so one lowering serves constants and run-time operands alike.

That arithmetic is simplified as it is traced. A model with dynamic shapes asks for the same few
sizes thousands of times, and Paddle Inference loads a program in time and memory that grow with the
square of its length.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import paddle
from paddle import Tensor, _C_ops
from paddle.base.libpaddle import pir

from convfuzz.converter.errors import ModelError, UnsupportedError
from convfuzz.converter.tensor.constants import constant
from convfuzz.converter.tensor.dtypes import DType, cast
from convfuzz.converter.tensor.mode import remembered, traced_node
from convfuzz.converter.tensor.ranks import ADVICE

Bounds: TypeAlias = tuple[int, int]
"""The least and the greatest value that an integer can have."""

Kernel: TypeAlias = Callable[[Tensor, Tensor], Tensor]

_INT64: Bounds = (-(2**63), 2**63 - 1)


@dataclass(frozen=True, eq=False)
class _Unknown:
    bounds: Bounds


class LinearSum(NamedTuple):
    """A sum of multiples of unknowns, and a number. Equal forms have equal values."""

    terms: frozenset[tuple[_Unknown, int]]
    offset: int

    def plus(self, other: LinearSum, times: int) -> LinearSum:
        factors = dict(self.terms)
        for unknown, factor in other.terms:
            factors[unknown] = factors.get(unknown, 0) + times * factor
        terms = frozenset(term for term in factors.items() if term[1])
        return LinearSum(terms, self.offset + times * other.offset)

    @property
    def bounds(self) -> Bounds:
        ends = [[factor * end for end in unknown.bounds] for unknown, factor in self.terms]
        return self.offset + sum(map(min, ends)), self.offset + sum(map(max, ends))


class Sym:
    """An int64 scalar in a static program. Comparisons give 0 or 1."""

    __slots__ = ("covers", "flag", "form", "tensor")

    def __init__(
        self, tensor: Tensor, bounds: Bounds = _INT64, form: LinearSum | None = None
    ) -> None:
        self.tensor = cast(tensor, paddle.int64)
        self.flag = tensor if tensor.dtype == paddle.bool else None
        self.form = form or LinearSum(frozenset({(_Unknown(bounds), 1)}), 0)
        self.covers = frozenset({self.form})
        """The sizes that this one is the broadcast of."""
        remembered()[self.form] = self

    def __add__(self, other: Dim) -> Dim:
        return _linear(_C_ops.add, self, other, self.form.plus(form_of(other), 1))

    def __sub__(self, other: Dim) -> Dim:
        return _linear(_C_ops.subtract, self, other, self.form.plus(form_of(other), -1))

    def __rsub__(self, other: Dim) -> Dim:
        return _linear(_C_ops.subtract, other, self, form_of(other).plus(self.form, -1))

    def __mul__(self, other: Dim) -> Dim:
        if not isinstance(other, Sym):
            return _linear(_C_ops.multiply, self, other, form_of(0).plus(self.form, int(other)))
        return _opaque(_C_ops.multiply, self, other, _corners(operator.mul, self, other))

    def __floordiv__(self, other: Dim) -> Dim:
        return _quotient(self, other)

    def __rfloordiv__(self, other: Dim) -> Dim:
        return _quotient(other, self)

    def __mod__(self, other: Dim) -> Dim:
        return _remainder(self, other)

    def __rmod__(self, other: Dim) -> Dim:
        return _remainder(other, self)

    def __neg__(self) -> Dim:
        return 0 - self

    def __or__(self, other: Dim) -> Dim:
        return greatest(self, other)

    def __lt__(self, other: Dim) -> Dim:
        return _compared(_C_ops.less_than, operator.lt, self, other)

    def __le__(self, other: Dim) -> Dim:
        return _compared(_C_ops.less_equal, operator.le, self, other)

    def __gt__(self, other: Dim) -> Dim:
        return _compared(_C_ops.greater_than, operator.gt, self, other)

    def __ge__(self, other: Dim) -> Dim:
        return _compared(_C_ops.greater_equal, operator.ge, self, other)

    def __eq__(self, other: Dim) -> Dim:  # type: ignore[override]
        return _compared(_C_ops.equal, operator.eq, self, other)

    def __ne__(self, other: Dim) -> Dim:  # type: ignore[override]
        return _compared(_C_ops.not_equal, operator.ne, self, other)

    def __repr__(self) -> str:
        return "?"

    def __bool__(self) -> bool:
        raise TypeError("a lowering branched on a run-time integer; it should use symbols.pick")

    __radd__ = __add__
    __rmul__ = __and__ = __rand__ = __mul__
    __ror__ = __or__


Dim: TypeAlias = int | Sym


def form_of(dim: Dim) -> LinearSum:
    return dim.form if isinstance(dim, Sym) else LinearSum(frozenset(), int(dim))


def bounds_of(dim: Dim) -> Bounds:
    return form_of(dim).bounds


def _gap(a: Dim, b: Dim) -> Bounds:
    return form_of(a).plus(form_of(b), -1).bounds


def _corners(op: Callable[[int, int], int], a: Dim, b: Dim) -> Bounds:
    values = [op(x, y) for x in bounds_of(a) for y in bounds_of(b)]
    return min(values), max(values)


def _linear(kernel: Kernel, a: Dim, b: Dim, form: LinearSum) -> Dim:
    if not form.terms:
        return form.offset
    known = remembered()
    return known[form] if form in known else Sym(kernel(scalar(a), scalar(b)), form=form)


def _opaque(kernel: Kernel, a: Dim, b: Dim, bounds: Bounds) -> Dim:
    """A result that is an unknown of its own."""
    if bounds[0] == bounds[1]:
        return bounds[0]
    known, key = remembered(), (kernel, form_of(a), form_of(b))
    if key not in known:
        known[key] = Sym(kernel(scalar(a), scalar(b)), bounds)
    return known[key]


def _quotient(a: Dim, b: Dim) -> Dim:
    if equals(b, 1):
        return a
    if bounds_of(b)[0] <= 0:
        return _opaque(_C_ops.floor_divide, a, b, _INT64)
    terms, offset = form_of(a)
    if not isinstance(b, Sym) and all(factor % b == 0 for _, factor in terms):
        parts = frozenset((unknown, factor // b) for unknown, factor in terms)
        return _linear(_C_ops.floor_divide, a, b, LinearSum(parts, offset // b))
    return _opaque(_C_ops.floor_divide, a, b, _corners(operator.floordiv, a, b))


def _remainder(a: Dim, b: Dim) -> Dim:
    low, high = bounds_of(b)
    return _opaque(_C_ops.remainder, a, b, (0, high - 1) if low > 0 else _INT64)


def _compared(kernel: Kernel, relation: Callable[[int, int], bool], a: Dim, b: Dim) -> Dim:
    low, high = _gap(a, b)
    answers = [int(relation(gap, 0)) for gap in (low, high, min(max(low, 0), high))]
    return _opaque(kernel, a, b, (min(answers), max(answers)))


def equals(dim: Dim, value: int) -> bool:
    """Whether `dim` is known, now, to be `value`."""
    return not isinstance(dim, Sym) and dim == value


def fixed(values: Iterable[Dim]) -> list[int] | None:
    """The values as Python ints if all are known now, else None."""
    values = list(values)
    ints = [int(value) for value in values if not isinstance(value, Sym)]
    return ints if len(ints) == len(values) else None


def static(dim: Dim, what: str) -> int:
    """`dim` as a Python int, for what no static program can vary, such as a rank."""
    if isinstance(dim, Sym):
        raise UnsupportedError(f"an export must know {what}; {ADVICE}")
    return dim


def scalar(dim: Dim, dtype: DType = paddle.int64) -> Tensor:
    if not isinstance(dim, Sym):
        return constant(dim, dtype)
    return dim.flag if dtype == paddle.bool and dim.flag is not None else cast(dim.tensor, dtype)


def vector(values: Sequence[Dim]) -> Tensor:
    if (ints := fixed(values)) is not None:
        return constant(ints)
    return _C_ops.stack([scalar(value) for value in values], 0)


def int_array(values: Sequence[Dim]) -> list[int] | Tensor:
    """The values in the form that Paddle takes for shapes, starts and repeats."""
    ints = fixed(values)
    return vector(values) if ints is None else ints


def require(condition: Dim, problem: str) -> None:
    """Fail unless the condition holds: now if it is known, else when the exported model runs."""
    if not isinstance(condition, Sym):
        if not condition:
            raise ModelError(problem)
    elif (key := (require, condition.form)) not in remembered():
        remembered()[key] = True
        # Only this op's error quotes a text. The assert keeps it from being pruned.
        quotient = _C_ops.divide(unforeseeable(), scalar(condition, paddle.float32))
        counts, _ = _C_ops.check_numerics(quotient, traced_node(), problem, 0, -1, "")
        pir.build_assert_op(constant([True], paddle.bool), [counts], -1)


def unforeseeable() -> Tensor:
    """A float32 between 1 and 2. What is computed from it is not folded as an export loads."""
    known = remembered()
    if unforeseeable not in known:
        known[unforeseeable] = _C_ops.uniform([], paddle.float32, 1.0, 2.0, 1, paddle.CPUPlace())
    return known[unforeseeable]


def pick(condition: Dim, then: Dim, otherwise: Dim) -> Dim:
    """`then if condition else otherwise`, for a condition that may be a Sym."""
    if not isinstance(condition, Sym):
        return then if condition else otherwise
    if form_of(then) == form_of(otherwise):
        return then
    known, key = remembered(), (pick, condition.form, form_of(then), form_of(otherwise))
    if key not in known:
        ends = (*bounds_of(then), *bounds_of(otherwise))
        chosen = _C_ops.where(scalar(condition, paddle.bool), scalar(then), scalar(otherwise))
        known[key] = Sym(chosen, (min(ends), max(ends)))
    return known[key]


def least(a: Dim, b: Dim) -> Dim:
    if not isinstance(a, Sym) and not isinstance(b, Sym):
        return min(a, b)
    low, high = _gap(a, b)
    return a if high <= 0 else b if low >= 0 else _opaque(_C_ops.minimum, a, b, _corners(min, a, b))


def greatest(a: Dim, b: Dim) -> Dim:
    if not isinstance(a, Sym) and not isinstance(b, Sym):
        return max(a, b)
    low, high = _gap(a, b)
    return b if high <= 0 else a if low >= 0 else _opaque(_C_ops.maximum, a, b, _corners(max, a, b))


def clamp(value: Dim, low: Dim, high: Dim) -> Dim:
    return least(greatest(value, low), high)


def ceil_div(a: Dim, b: Dim) -> Dim:
    return -(-a // b)


def product(values: Iterable[Dim]) -> Dim:
    return functools.reduce(operator.mul, values, 1)


def total(values: Iterable[Dim]) -> Dim:
    return functools.reduce(operator.add, values, 0)


def at(values: Sequence[Dim], index: Dim) -> Dim:
    """`values[index]`, for an index that is not negative."""
    if not isinstance(index, Sym):
        return values[index]
    return total((index == position) * value for position, value in enumerate(values))
