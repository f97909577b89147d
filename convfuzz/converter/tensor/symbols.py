"""Symbolic integers in a Paddle program: reading them from tensors, computing them, checking them.

Each is computed once, where it is first needed. A model with dynamic shapes asks for the same few
sizes thousands of times, and Paddle Inference loads a program in time and memory that grow with the
square of its length.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence

import paddle
from paddle import Tensor, _C_ops
from paddle.base.libpaddle import pir

from convfuzz.converter.errors import ModelError, UnsupportedError
from convfuzz.converter.sizes.arithmetic import Dim, Sym, assume, fixed, form_of, settled, unknown
from convfuzz.converter.sizes.forms import INT64, Atom, Bounds, Form
from convfuzz.converter.tensor.constants import constant
from convfuzz.converter.tensor.dtypes import DType, cast
from convfuzz.converter.tensor.mode import remembered, traced_node
from convfuzz.converter.tensor.ranks import ADVICE

_KERNELS = {
    "*": _C_ops.multiply,
    "//": _C_ops.floor_divide,
    "%": _C_ops.remainder,
    "min": _C_ops.minimum,
    "max": _C_ops.maximum,
    ">": _C_ops.greater_than,
    ">=": _C_ops.greater_equal,
    "==": _C_ops.equal,
    "!=": _C_ops.not_equal,
}


def symbol(x: Tensor, bounds: Bounds = INT64, given: bool = False) -> Sym:
    """The value of a scalar in a static program, cast to an integer."""
    return unknown(cast(x, paddle.int64), bounds, given)


def static(dim: Dim, what: str) -> int:
    """`dim` as a Python int, for what no static program can vary, such as a rank."""
    if isinstance(dim, Sym):
        raise UnsupportedError(f"an export must know {what}; {ADVICE}")
    return dim


def scalar(dim: Dim, dtype: DType = paddle.int64) -> Tensor:
    if not isinstance(dim, Sym):
        return constant(dim, dtype)
    form = form_of(dim)
    for atom in _missing_atoms(form):
        remembered()[atom] = _atom_value(atom)
    x = _value(form, dtype)
    if dtype == paddle.int64:
        remembered()[elements_of, x.id] = [dim]
    return x


def vector(values: Sequence[Dim]) -> Tensor:
    if (ints := fixed(values)) is not None:
        return constant(ints)
    known, key = remembered(), (vector, *map(form_of, values))
    if key not in known:
        known[key] = _C_ops.stack([scalar(value) for value in values], 0)
        known[elements_of, known[key].id] = list(values)
    return known[key]


def elements_of(x: Tensor) -> list[Dim] | None:
    """What `scalar` or `vector` made `x` of, if one did."""
    return remembered().get((elements_of, x.id))


def int_array(values: Sequence[Dim]) -> list[int] | Tensor:
    """The values in the form that Paddle takes for shapes, starts and repeats."""
    ints = fixed(values)
    return vector(values) if ints is None else ints


def _missing_atoms(form: Form) -> list[Atom]:
    """Those that the program has not computed yet, each after its operands."""
    found, pending = set(), form.atoms
    while pending:
        if (atom := pending.pop()) not in found and atom not in remembered():
            found.add(atom)
            pending += (inner for operand in atom.operands for inner in operand.atoms)
    return sorted(found)


def _atom_value(atom: Atom) -> Tensor:
    if not atom.op:
        return atom.source
    if atom.op == "sum":
        return _value(atom.operands[0])
    if atom.op == "pick":
        condition, *options = atom.operands
        return _C_ops.where(_value(condition, paddle.bool), *map(_value, options))
    return _KERNELS[atom.op](*map(_value, atom.operands))


def _value(form: Form, dtype: DType = paddle.int64) -> Tensor:
    known = remembered()
    if (form, dtype) not in known:
        known[form, dtype] = cast(known[form.atom] if form.atom else _sum(form, dtype), dtype)
    return known[form, dtype]


def _sum(form: Form, dtype: DType) -> Tensor:
    if dtype != paddle.int64:
        return _value(form)
    if not form.terms:
        return constant((form.offset + 2**63) % 2**64 - 2**63)
    *others, (atoms, factor) = form.terms
    if form.offset:
        return _C_ops.add(_value(Form(form.terms)), _value(Form((), form.offset)))
    if others:
        terms = (_value(Form((term,))) for term in form.terms)
        return functools.reduce(_C_ops.add, terms)
    first, last = (atoms, None) if factor != 1 else (atoms[:-1], atoms[-1:])
    rest = Form(((last, 1),)) if last else Form((), factor)
    return _C_ops.multiply(_value(Form(((first, 1),))), _value(rest))


def require(condition: Dim, problem: str) -> None:
    """Fail unless the condition holds: now if it is known, else when the exported model runs.

    What follows may rely on it, and it is not checked again.
    """
    if isinstance(condition, Sym) and isinstance(condition := settled(condition), Sym):
        refuse_unless(scalar(condition, paddle.bool), traced_node(), problem)
        assume(condition)
    elif not condition:
        raise ModelError(problem)


def refuse_unless(condition: Tensor, place: str, problem: str) -> None:
    """Make the running program fail unless this scalar is true."""
    known = remembered()
    if refuse_unless not in known:
        known[refuse_unless] = _C_ops.divide(unforeseeable(), constant(0, paddle.float64))
    # Only this op's error quotes a text. The assert keeps it from being pruned.
    tested = _C_ops.where(condition, unforeseeable(), known[refuse_unless])
    counts, _ = _C_ops.check_numerics(tested, place, problem, 0, -1, "")
    pir.build_assert_op(constant([True], paddle.bool), [counts], -1)


def unforeseeable() -> Tensor:
    """A float64 between 1 and 2. What is computed from it is not folded as an export loads."""
    known = remembered()
    if unforeseeable not in known:
        known[unforeseeable] = _C_ops.uniform([], paddle.float64, 1.0, 2.0, 1, paddle.CPUPlace())
    return known[unforeseeable]
