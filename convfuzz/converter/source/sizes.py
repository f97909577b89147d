"""The nodes that work out a shape, as Python's own arithmetic on `x.shape`."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from convfuzz.converter.runtime.shape_arithmetic import followed
from convfuzz.converter.runtime.static_values import Sizes, StaticValue
from convfuzz.converter.runtime.step import Step
from convfuzz.converter.sizes import forms
from convfuzz.converter.sizes.arithmetic import SIZE, Dim, Sym, bounds_of, form_of, unknown
from convfuzz.converter.sizes.forms import Atom, Form
from convfuzz.converter.source import names
from convfuzz.converter.source.facts import Facts
from convfuzz.converter.source.program import Code, ShapeOf, joined

_MOST_OPERATORS = 4
_MOST_SIZES = 12
_LARGEST = 1 << 16
"""With so few operators on sizes and on numbers below this, Python's integers stay in int64."""


@dataclass(frozen=True)
class WrittenSize:
    code: Code
    number: int | None


@dataclass(frozen=True)
class WrittenSizes:
    """An int64 vector, or a scalar."""

    items: tuple[WrittenSize, ...]
    scalar: bool

    @property
    def code(self) -> Code:
        listed = joined(item.code for item in self.items)
        return listed if self.scalar else ("[", *listed, "]")


class SizeArithmetic:
    """Follows sizes as an export does. The source of each unknown is the code that reads it."""

    def __init__(self, facts: Facts) -> None:
        self._facts = facts
        self._known: dict[ir.Value | None, Sizes] = {}
        self.found: dict[ir.Value | None, WrittenSizes] = {}

    def follow(self, step: Step) -> bool:
        """Whether the node's result is now in `found`, and so needs no statement."""
        with forms.fresh_scope():
            result = self._result(step)
            return result is not None and self._keep(step.node.outputs[0], result)

    def count(self, index: ir.Value) -> None:
        """Take the value for the Python integer of a `for`."""
        with forms.fresh_scope():
            self._keep(index, Sizes([unknown((index,), SIZE)], ()))

    def variable(self, value: ir.Value) -> Code | None:
        """The code of a size that is better worked out once. Its readers then name a variable."""
        sizes, scopes = self._known[value], {names.scope_of(node) for node in value.consumers()}
        code = self.found[value].items[0].code
        if (
            len(sizes.values) > 1
            or len(code) == 1
            or isinstance(sizes.values[0], int)
            or len(scopes - {None}) < 2
        ):
            return None
        with forms.fresh_scope():
            named = unknown((value,), bounds_of(sizes.values[0]))
            self._keep(value, Sizes([named], sizes.shape))
        value.meta[names.ROLE] = self._role(code)
        return code

    def _role(self, code: Code) -> str:
        match [part for part in code if isinstance(part, ShapeOf | ir.Value)]:
            case [ShapeOf(x) as shape]:
                axis = code[code.index(shape) + 1]
                image = {"[2]": "height", "[3]": "width"} if self._facts[x].rank == 4 else {}
                return ({"[0]": "batch_size"} | image).get(str(axis), "length")
        return "length"

    def _keep(self, value: ir.Value, sizes: Sizes) -> bool:
        if len(sizes.shape) > 1 or not 0 < len(sizes.values) <= _MOST_SIZES:
            return False
        if not all(_is_short(size.form) for size in sizes.values if isinstance(size, Sym)):
            return False
        items = (
            WrittenSize(_code(form_of(n)), n if isinstance(n, int) else None) for n in sizes.values
        )
        self._known[value], self.found[value] = sizes, WrittenSizes(tuple(items), not sizes.shape)
        return True

    def _operand(self, value: ir.Value | None) -> Sizes | StaticValue | None:
        array = self._facts.constant(value)
        return self._known.get(value) if array is None else StaticValue(array)

    def _is_a_tensor(self, value: ir.Value | None) -> bool:
        return value is not None and self._operand(value) is None

    def _result(self, step: Step) -> Sizes | None:
        inputs = step.node.inputs
        if any(map(self._is_a_tensor, inputs)):
            return {"Shape": self._shape, "Gather": self._gathered}.get(step.info.op, _nothing)(
                step
            )
        if len(step.node.outputs) > 1 or not any(value in self._known for value in inputs):
            return None
        result = next(iter(followed(step, [*map(self._operand, inputs)]) or ()), None)
        if isinstance(result, StaticValue):
            array = result.array
            return Sizes(array.ravel().tolist(), array.shape) if array.dtype == np.int64 else None
        return result

    def _shape(self, step: Step) -> Sizes | None:
        x = step.node.inputs[0]
        if x is None or (rank := self._facts[x].rank) is None:
            return None
        axes = range(rank)[step.attributes.get("start") : step.attributes.get("end")]
        return Sizes([_size_of(x, axis) for axis in axes], (len(axes),))

    def _gathered(self, step: Step) -> Sizes | None:
        """One size of a tensor needs no rank."""
        data, axes = step.node.inputs[0], self._facts.constant(step.node.inputs[1])
        source = data.producer() if data else None
        if axes is None or source is None or source.op_type != "Shape" or source.attributes:
            return None
        x = source.inputs[0]
        if x is None or not self._is_a_tensor(x) or step.attributes["axis"] not in (0, -1):
            return None
        return Sizes([_size_of(x, axis) for axis in axes.ravel().tolist()], axes.shape)


def _nothing(_: Step) -> None:
    return None


def _size_of(x: ir.Value, axis: int) -> Dim:
    return unknown((ShapeOf(x), f"[{axis}]"), SIZE)


def _is_short(form: Form) -> bool:
    """A longer size is a variable, which the code computes by ops."""
    inner, operators = [form], 0
    for part in inner:
        numbers = [part.offset, *(factor for _, factor in part.terms)]
        if any(abs(number) >= _LARGEST for number in numbers):
            return False
        for atom in part.atoms:
            if atom.op not in ("", "//", "sum"):
                return False
            inner += atom.operands
        factors = sum(abs(factor) != 1 for _, factor in part.terms)
        operators += len(part.atoms) + factors + bool(part.offset) - 1 if part.terms else 1
    return operators <= _MOST_OPERATORS


def _code(form: Form) -> Code:
    """With the positive terms first."""
    terms = [*form.terms, ((), form.offset)] if form.offset or not form.terms else form.terms
    code: Code = ()
    for atoms, factor in sorted(terms, key=lambda term: term[1] < 0):
        # Python would take the sign of a first term, or an earlier factor, into a quotient.
        bare = len(atoms) == 1 and (factor > 0 or bool(code))
        parts = [_atom_code(atom, bare) for atom in atoms]
        parts += [(str(abs(factor)),)] * (abs(factor) != 1 or not atoms)
        sign = (" - " if factor < 0 else " + ") if code else "-" * (factor < 0)
        code += (*filter(None, [sign]), *joined(parts, " * "))
    return code


def _atom_code(atom: Atom, bare: bool) -> Code:
    if not atom.op:
        return atom.source
    if atom.op == "sum":
        return ("(", *_code(atom.operands[0]), ")")
    code = joined(map(_operand_code, atom.operands), " // ")
    return code if bare else ("(", *code, ")")


def _operand_code(form: Form) -> Code:
    simple = not form.terms or (form.atom is not None and not form.atom.op)
    return _code(form) if simple else ("(", *_code(form), ")")
