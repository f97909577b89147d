"""Integers that may be known only when an exported model runs: sizes, axes, pads and so on.

A `Dim` is a Python int when its value is known, which eagerly is always, and otherwise a `Sym`.
Both have the same arithmetic, so one lowering serves constants and run-time operands alike. A `Sym`
is only an expression: it costs the program no op until its value is asked for.
"""

from __future__ import annotations

import functools
import math
import operator
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias

from convfuzz.converter.sizes import forms
from convfuzz.converter.sizes.forms import INT64, Atom, Bounds, Form

BEYOND_ANY_SIZE = 2**62
SIZE: Bounds = (0, BEYOND_ANY_SIZE - 1)

_MOST_FACTORS = 16
_LARGEST_DIVISOR = 2**31
"""Of the quotients that are rearranged, which with a larger one might overflow."""


class Sym:
    """An int64 that is not known yet. Comparisons give 0 or 1."""

    __slots__ = ("form",)

    def __init__(self, form: Form) -> None:
        self.form = form

    def __add__(self, other: Dim) -> Dim:
        return dim_of(form_of(self).plus(form_of(other)))

    def __sub__(self, other: Dim) -> Dim:
        return dim_of(form_of(self).plus(form_of(other), -1))

    def __rsub__(self, other: Dim) -> Dim:
        return -self + other

    def __neg__(self) -> Dim:
        return self * -1

    def __mul__(self, other: Dim) -> Dim:
        return _product(self, other)

    def __floordiv__(self, other: Dim) -> Dim:
        return _quotient(self, other)

    def __rfloordiv__(self, other: Dim) -> Dim:
        return _quotient(other, self)

    def __mod__(self, other: Dim) -> Dim:
        return _remainder(self, other)

    def __rmod__(self, other: Dim) -> Dim:
        return _remainder(other, self)

    def __or__(self, other: Dim) -> Dim:
        return greatest(self, other)

    def __lt__(self, other: Dim) -> Dim:
        return _compared(">", operator.gt, other, self)

    def __le__(self, other: Dim) -> Dim:
        return _compared(">=", operator.ge, other, self)

    def __gt__(self, other: Dim) -> Dim:
        return _compared(">", operator.gt, self, other)

    def __ge__(self, other: Dim) -> Dim:
        return _compared(">=", operator.ge, self, other)

    def __eq__(self, other: Dim) -> Dim:  # type: ignore[override]
        return _compared("==", operator.eq, self, other)

    def __ne__(self, other: Dim) -> Dim:  # type: ignore[override]
        return _compared("!=", operator.ne, self, other)

    def __repr__(self) -> str:
        return "?"

    def __bool__(self) -> bool:
        raise TypeError("a lowering branched on a run-time integer; it should use pick")

    __radd__ = __add__
    __rmul__ = __and__ = __rand__ = __mul__
    __ror__ = __or__


Dim: TypeAlias = int | Sym


def unknown(source: Any, bounds: Bounds = INT64, given: bool = False) -> Sym:
    return Sym(forms.alone(Atom("", (), bounds, given, source)))


def form_of(dim: Dim) -> Form:
    return forms.current(dim.form) if isinstance(dim, Sym) else Form((), int(dim))


def dim_of(form: Form) -> Dim:
    return Sym(form) if form.terms else form.offset


def bounds_of(dim: Dim) -> Bounds:
    return forms.bounds(form_of(dim))


def same(a: Dim, b: Dim) -> bool:
    """Whether the two are known, now, to be equal."""
    return equals(a - b, 0)


def is_given(dim: Dim) -> bool:
    """Whether the sizes of the model's inputs settle it."""
    return all(atom.given for atom in form_of(dim).atoms)


def _applied(op: str, operands: Iterable[Dim], bounds: Bounds) -> Dim:
    return dim_of(forms.applied(op, tuple(map(form_of, operands)), bounds))


def _corners(op: Callable[[int, int], int], a: Dim, b: Dim) -> Bounds:
    values = [op(x, y) for x in bounds_of(a) for y in bounds_of(b)]
    return min(values), max(values)


def _product(a: Sym, b: Dim) -> Dim:
    if not isinstance(b, Sym):
        return dim_of(form_of(a).scaled(int(b)))
    (m, first), (n, second) = forms.factored(form_of(a)), forms.factored(form_of(b))
    if len(first + second) > _MOST_FACTORS:
        return _applied("*", (a, b), _corners(operator.mul, a, b))
    others = (atom for atom in second if atom not in first or atom.bounds != (0, 1))
    return dim_of(forms.multiplied(m * n, [*first, *others]))


def exact_quotient(a: Dim, b: Dim) -> Dim | None:
    """What `b` is multiplied by to give `a`, if that shows in their forms."""
    divisor, atoms = forms.factored(form_of(b))
    whole = form_of(a)
    by_term = [(factor, own) for own, factor in (*whole.terms, ((), whole.offset)) if factor]
    for terms in ([forms.factored(whole)], by_term) if divisor else ():
        if all(n % divisor == 0 and Counter(atoms) <= Counter(own) for n, own in terms):
            parts = ((n // divisor, Counter(own) - Counter(atoms)) for n, own in terms)
            return total(dim_of(forms.multiplied(n, rest.elements())) for n, rest in parts)
    return None


def _split(a: Dim, divisor: int) -> tuple[Dim, Form]:
    """`a` as a multiple of the divisor, and the terms that are none."""
    form = form_of(a)
    multiples = tuple((atoms, n // divisor) for atoms, n in form.terms if n % divisor == 0)
    whole = Form(multiples, form.offset // divisor)
    return dim_of(whole), form.plus(whole, -divisor)


def _quotient(a: Dim, b: Dim) -> Dim:
    if (exact := exact_quotient(a, b)) is not None:
        return exact
    if isinstance(b, Sym) or not 0 < b < _LARGEST_DIVISOR:
        if bounds_of(b)[0] > 0:
            return _applied("//", (a, b), _corners(operator.floordiv, a, b))
        signed = min(bounds_of(a)[0], bounds_of(b)[0]) < 0
        return _applied("//", (a, b), INT64 if signed else (0, max(bounds_of(a)[1], 1)))
    whole, rest = _split(a, b)
    common = math.gcd(b, *(factor for _, factor in rest.terms))
    a, b = _split(dim_of(rest), common)[0], b // common
    inner = Form(form_of(a).terms).atom
    first = dim_of(inner.operands[1]) if inner and inner.op == "//" else 0
    if inner and isinstance(first, int) and 0 < first * b < _LARGEST_DIVISOR:
        # A row of strides is one stride, unless n has become k * (n // k), which would never end.
        start = forms.current(inner.operands[0])
        if all(atom < inner for atom in start.atoms):
            return whole + (dim_of(start) + form_of(a).offset * first) // (first * b)
    return whole + _applied("//", (a, b), _corners(operator.floordiv, a, b))


def _remainder(a: Dim, b: Dim) -> Dim:
    if exact_quotient(a, b) is not None:
        return 0
    if not isinstance(b, Sym) and 0 < b < _LARGEST_DIVISOR:
        a = dim_of(_split(a, b)[1])
    if equals((a >= 0) & (a < b), 1):
        return a
    low, high = bounds_of(b)
    return _applied("%", (a, b), (0, high - 1) if low > 0 else INT64)


def _compared(op: str, relation: Callable[[int, int], bool], a: Dim, b: Dim) -> Dim:
    gap = form_of(a - b)
    low, high = forms.bounds(gap)
    answers = [int(relation(value, 0)) for value in (low, high, min(max(low, 0), high))]
    key = forms.primitive(gap)[1] if gap.terms and op in ("==", "!=") else gap
    flag = forms.applied(op, (form_of(a), form_of(b)), (min(answers), max(answers)), key)
    return settled(dim_of(flag))


def settled(dim: Dim) -> Dim:
    """A number, if what has been learnt leaves only one."""
    low, high = bounds_of(dim)
    return low if low == high else dim


def assume(condition: Dim) -> None:
    """From here on the condition holds, since the program does not go on otherwise."""
    for atom in forms.factored(form_of(condition))[1]:
        forms.learn_nonzero(forms.multiplied(1, [atom]))
        if atom.op == "==":
            forms.learn_equal(*atom.operands)
        elif atom.op in ("!=", ">", ">="):
            gap = forms.current(atom.operands[0].plus(atom.operands[1], -1))
            if atom.op == "!=":
                forms.learn_nonzero(gap)
            else:
                forms.learn_bounds(gap, int(atom.op == ">"))


def equals(dim: Dim, value: int) -> bool:
    """Whether `dim` is known, now, to be `value`."""
    return not isinstance(dim, Sym) and dim == value


def fixed(values: Iterable[Dim]) -> list[int] | None:
    """The values as Python ints if all are known now, else None."""
    values = list(values)
    ints = [int(value) for value in values if not isinstance(value, Sym)]
    return ints if len(ints) == len(values) else None


def pick(condition: Dim, then: Dim, otherwise: Dim) -> Dim:
    """`then if condition else otherwise`, for a condition that may be a Sym."""
    if not isinstance(condition, Sym):
        return then if condition else otherwise
    if same(then, otherwise):
        return then
    ends = (*bounds_of(then), *bounds_of(otherwise))
    return _applied("pick", (condition, then, otherwise), (min(ends), max(ends)))


def least(a: Dim, b: Dim) -> Dim:
    return _extreme(min, -1, a, b)


def greatest(a: Dim, b: Dim) -> Dim:
    return _extreme(max, 1, a, b)


def _extreme(choose: Callable[[int, int], int], sign: int, a: Dim, b: Dim) -> Dim:
    if not isinstance(a, Sym) and not isinstance(b, Sym):
        return choose(a, b)
    low, high = bounds_of(sign * (a - b))
    if low >= 0 or high <= 0:
        return a if low >= 0 else b
    pair = form_of(a), form_of(b)
    result = forms.applied(choose.__name__, pair, _corners(choose, a, b), frozenset(pair))
    for operand in pair:
        forms.learn_bounds(result.plus(operand, -1).scaled(sign), 0)
    return dim_of(result)


def broadcast_size(a: Dim, b: Dim) -> Dim:
    """Of two sizes that are equal unless one is 1.

    A size that has met another once, as a signal meets its mask, stays as it is after that.
    """
    if equals(a, 1) or equals(b, 1):
        return b if equals(a, 1) else a
    if not isinstance(a, Sym) or not isinstance(b, Sym):
        return b if isinstance(a, Sym) else a
    first, second = _met(form_of(a)), _met(form_of(b))
    if first >= second or second >= first:
        return a if first >= second else b
    known, met = forms.scope.get(), first | second
    if (_met, met) not in known:
        result = known[_met, met] = pick(a == 1, b, a)
        known[_met, form_of(result)] = met | _met(form_of(result))
    return known[_met, met]


def _met(size: Form) -> frozenset[Form]:
    """The sizes that this one is the broadcast of."""
    return frozenset(map(forms.current, forms.scope.get().get((_met, size), [size])))


def clamp(value: Dim, low: Dim, high: Dim) -> Dim:
    return least(greatest(value, low), high)


def ceil_div(a: Dim, b: Dim) -> Dim:
    small = isinstance(a, Sym) and not isinstance(b, Sym) and 0 < b < _LARGEST_DIVISOR
    return (a + b - 1) // b if small else -(-a // b)


def product(values: Iterable[Dim]) -> Dim:
    return functools.reduce(operator.mul, values, 1)


def total(values: Iterable[Dim]) -> Dim:
    return functools.reduce(operator.add, values, 0)


def at(values: Sequence[Dim], index: Dim) -> Dim:
    """`values[index]`, for an index that is not negative."""
    if not isinstance(index, Sym):
        return values[index]
    return total((index == position) * value for position, value in enumerate(values))
