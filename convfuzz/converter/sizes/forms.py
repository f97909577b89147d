"""The normal form of a symbolic integer, and what is known of its value.

A form is a sum of multiples of products of atoms. An atom is an unknown, or an operation that does
not simplify. Products are not multiplied out: a sum that is a factor is an atom too. So no form
outgrows the steps that made it, and a quotient cancels factor by factor.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Hashable, Iterable, Iterator, MutableMapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

Bounds: TypeAlias = tuple[int, int]
"""The least and the greatest value that an integer can have."""

INT64: Bounds = (-(2**63), 2**63 - 1)

scope: ContextVar[MutableMapping[Hashable, Any]] = ContextVar("scope")
"""The atoms made so far, and the facts that hold at this point of the program."""


@contextmanager
def fresh_scope(known: MutableMapping[Hashable, Any] | None = None) -> Iterator[None]:
    token = scope.set({} if known is None else known)
    try:
        yield
    finally:
        scope.reset(token)


_serials = itertools.count()


@dataclass(frozen=True, eq=False)
class Atom:
    op: str
    """Empty for an unknown."""
    operands: tuple[Form, ...]
    bounds: Bounds
    given: bool
    """Whether the sizes of the model's inputs settle it, whatever they hold."""
    source: Any = None
    """Where the value of an unknown comes from."""
    serial: int = field(default_factory=_serials.__next__)
    """An atom's is greater than those of its operands."""

    def __lt__(self, other: Atom) -> bool:
        return self.serial < other.serial


Product: TypeAlias = tuple[Atom, ...]


class Form(NamedTuple):
    """Equal forms have equal values."""

    terms: tuple[tuple[Product, int], ...] = ()
    offset: int = 0

    def plus(self, other: Form, times: int = 1) -> Form:
        added = ((atoms, times * factor) for atoms, factor in other.terms)
        return summed([*self.terms, *added, ((), self.offset + times * other.offset)])

    def scaled(self, times: int) -> Form:
        return Form().plus(self, times)

    @property
    def atoms(self) -> list[Atom]:
        return [atom for atoms, _ in self.terms for atom in atoms]

    @property
    def atom(self) -> Atom | None:
        """The atom that the form is, if it is no more than one."""
        atoms = self.atoms
        return atoms[0] if len(atoms) == 1 and self == alone(atoms[0]) else None


def alone(atom: Atom) -> Form:
    return Form((((atom,), 1),))


def summed(terms: Iterable[tuple[Product, int]]) -> Form:
    factors: dict[Product, int] = {}
    for atoms, factor in terms:
        factors[atoms] = factors.get(atoms, 0) + factor
    offset = factors.pop((), 0)
    return Form(tuple(sorted(term for term in factors.items() if term[1])), offset)


def applied(op: str, operands: tuple[Form, ...], bounds: Bounds, key: Hashable = None) -> Form:
    """The atom for this operation. Those of one `key` have one value, whatever their operands."""
    if bounds[0] == bounds[1]:
        return Form((), bounds[0])
    known, key = scope.get(), (op, key or operands)
    if key not in known:
        given = all(atom.given for form in operands for atom in form.atoms)
        known[key] = Atom(op, operands, _within_int64(bounds), given)
    return current(alone(known[key]))


def _within_int64(bounds: Bounds) -> Bounds:
    low, high = (min(max(end, INT64[0]), INT64[1]) for end in bounds)
    return low, high


def primitive(form: Form) -> tuple[int, Form]:
    """A number and a form whose product it is. Multiples of one form give the same form."""
    content = math.gcd(form.offset, *(factor for _, factor in form.terms))
    content = -content if form.terms[0][1] < 0 else content
    terms = tuple((atoms, factor // content) for atoms, factor in form.terms)
    return content, Form(terms, form.offset // content)


def factored(form: Form) -> tuple[int, Product]:
    """A number and atoms whose product it is."""
    if not form.terms:
        return form.offset, ()
    content, rest = primitive(form)
    if len(rest.terms) == 1 and not rest.offset:
        return content, rest.terms[0][0]
    known = scope.get()
    if ("sum", rest) not in known:
        given = all(atom.given for atom in rest.atoms)
        known["sum", rest] = Atom("sum", (rest,), _within_int64(bounds(rest)), given)
    return content, (known["sum", rest],)


def multiplied(factor: int, atoms: Iterable[Atom]) -> Form:
    """The inverse of `factored`."""
    atoms = tuple(sorted(atoms))
    if len(atoms) == 1 and atoms[0].op == "sum":
        return atoms[0].operands[0].scaled(factor)
    return summed([(atoms, factor)])


def current(form: Form) -> Form:
    """The form without the atoms that have since been found equal to something else."""
    known = scope.get() if form.terms else {}
    if not any((current, atom) in known for atom in form.atoms):
        return form
    result = Form((), form.offset)
    for atoms, factor in form.terms:
        equal = (known.get((current, atom)) for atom in atoms)
        parts = [
            (1, (atom,)) if other is None else factored(current(other))
            for atom, other in zip(atoms, equal, strict=True)
        ]
        factor *= math.prod(number for number, _ in parts)
        result = result.plus(multiplied(factor, (atom for _, own in parts for atom in own)))
    return result


def bounds(form: Form) -> Bounds:
    """From those of the atoms, and from what has been learnt of the form itself."""
    if not form.terms:
        return form.offset, form.offset
    content, rest = primitive(Form(form.terms))
    ends = [[factor * end for end in _product_bounds(atoms)] for atoms, factor in rest.terms]
    low, high = _tightened(rest, (sum(map(min, ends)), sum(map(max, ends))))
    low, high = sorted((content * low, content * high))
    return low + form.offset, high + form.offset


def _product_bounds(atoms: Product) -> Bounds:
    low = high = 1
    for atom in atoms:
        own = _tightened(atom.operands[0] if atom.op == "sum" else alone(atom), atom.bounds)
        corners = [a * b for a in (low, high) for b in own]
        low, high = _within_int64((min(corners), max(corners)))
    return low, high


def _tightened(form: Form, ends: Bounds) -> Bounds:
    low, high = scope.get().get((bounds, form), ends)
    return max(low, ends[0]), min(high, ends[1])


def learn_bounds(form: Form, low: int | None = None, high: int | None = None) -> None:
    """From here on, the form lies between these, both included."""
    if not form.terms:
        return
    least, most = bounds(form)
    ends = (
        least if low is None else max(low, least),
        most if high is None else min(high, most),
    )
    # What contradicts itself is never reached, and must not spoil the code that is traced for it.
    if ends == (least, most) or ends[0] > ends[1]:
        return
    content, rest = primitive(Form(form.terms))
    first, last = (end - form.offset for end in (ends if content > 0 else ends[::-1]))
    first, last = -(-first // content), last // content
    if first <= last:
        scope.get()[bounds, rest] = first, last
    if len(rest.terms) == 1 and len(rest.atoms) > 1 and first > 0:
        for atom in rest.atoms:
            learn_nonzero(multiplied(1, [atom]))


def learn_nonzero(form: Form) -> None:
    low, high = bounds(form)
    learn_bounds(form, 1 if low == 0 else None, -1 if high == 0 else None)


def learn_equal(a: Form, b: Form) -> None:
    """From here on, one of the two stands for both, if the other is an atom."""
    gap = current(a).plus(current(b), -1)
    sides = [
        summed((atoms, sign * n) for atoms, n in (*gap.terms, ((), gap.offset)) if sign * n > 0)
        for sign in (1, -1)
    ]
    # An atom that is known to be a number stays, since the shapes of tensors were made with it.
    options = [
        (not atom.op, atom, other)
        for side, other in (sides, sides[::-1])
        if (atom := side.atom) and other.terms and atom not in other.atoms
    ]
    if options:
        _, atom, other = max(options)
        learn_bounds(other, *bounds(alone(atom)))
        scope.get()[current, atom] = other
    else:
        learn_bounds(gap, 0, 0)
