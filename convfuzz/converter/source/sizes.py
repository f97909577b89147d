"""The nodes that work out a shape, as Python's own arithmetic on `x.shape`."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
import onnx_ir as ir

from convfuzz.converter.runtime.step import Step
from convfuzz.converter.source import names
from convfuzz.converter.source.facts import Facts
from convfuzz.converter.source.program import Code, ShapeOf, joined

_OPERATORS = {"Add": "+", "Sub": "-", "Mul": "*", "Div": "//"}
_MOST_OPERATORS = 4
_MOST_SIZES = 12
_LARGEST = 1 << 16
"""With so few operators on sizes and on numbers below this, Python's integers stay in int64."""


@dataclass(frozen=True)
class Size:
    code: Code
    number: int | None = None
    operators: int = 0
    signed: bool = False
    """Whether it may be negative."""

    @property
    def is_compound(self) -> bool:
        return self.operators > 0 and len(self.code) > 1


@dataclass(frozen=True)
class Sizes:
    """An int64 vector, or a scalar."""

    items: tuple[Size, ...]
    scalar: bool = False

    @property
    def code(self) -> Code:
        listed = joined(item.code for item in self.items)
        return listed if self.scalar else ("[", *listed, "]")


class SizeArithmetic:
    def __init__(self, facts: Facts) -> None:
        self._facts = facts
        self.found: dict[ir.Value | None, Sizes] = {}

    def follow(self, step: Step) -> bool:
        """Whether the node's result is now in `found`, and so needs no statement."""
        result = self._result(step)
        if result is None or not 0 < len(result.items) <= _MOST_SIZES:
            return False
        self.found[step.node.outputs[0]] = result
        return True

    def variable(self, value: ir.Value) -> Code | None:
        """The code of a size that is better worked out once. Its readers then name a variable."""
        sizes = self.found[value]
        size, scopes = sizes.items[0], {names.scope_of(node) for node in value.consumers()}
        if len(sizes.items) > 1 or len(size.code) == 1 or len(scopes - {None}) < 2:
            return None
        self.found[value] = replace(sizes, items=(replace(size, code=(value,)),))
        value.meta[names.ROLE] = self._role(size.code)
        return size.code

    def _role(self, code: Code) -> str:
        match [part for part in code if isinstance(part, ShapeOf | ir.Value)]:
            case [ShapeOf(x) as shape]:
                axis = code[code.index(shape) + 1]
                image = {"[2]": "height", "[3]": "width"} if self._facts[x].rank == 4 else {}
                return ({"[0]": "batch_size"} | image).get(str(axis), "length")
        return "length"

    def count(self, index: ir.Value) -> None:
        """Take the value for the Python integer of a `for`."""
        self.found[index] = Sizes((Size((index,)),), scalar=True)

    def _sizes(self, value: ir.Value | None) -> Sizes | None:
        array = self._facts.constant(value)
        if array is None or array.dtype != np.int64 or array.ndim > 1 or array.size > _MOST_SIZES:
            return self.found.get(value)
        items = (Size((str(n),), n, signed=n < 0) for n in array.ravel().tolist())
        return Sizes(tuple(items), array.ndim == 0)

    def _numbers(self, step: Step, index: int, name: str) -> list[int | None] | None:
        """An input, or the attribute that it was in older versions. None if it is omitted."""
        if index >= len(step.node.inputs) or step.node.inputs[index] is None:
            return step.attributes.get(name)
        sizes = self._sizes(step.node.inputs[index])
        return [item.number for item in sizes.items] if sizes else [None]

    def _result(self, step: Step) -> Sizes | None:
        op, inputs = step.info.op, step.node.inputs
        if op == "Shape":
            return self._shape(step)
        if op == "Gather":
            return self._gathered(step)
        operands = [sizes for sizes in map(self._sizes, inputs) if sizes]
        if not any(value in self.found for value in inputs) or len(operands) < len(inputs):
            return None
        first, axes = operands[0], self._numbers(step, 1, "axes")
        if op == "Identity" or (op == "Cast" and step.attributes["to"] == ir.DataType.INT64):
            return first
        if op == "Unsqueeze" and first.scalar and axes in ([0], [-1]):
            return Sizes(first.items)
        if op == "Reshape" and axes in ([-1], [len(first.items)]):
            return Sizes(first.items)
        if op in _OPERATORS:
            return _combined(_OPERATORS[op], *operands)
        if first.scalar:
            return None
        if op == "Squeeze" and len(first.items) == 1 and axes in (None, [0], [-1]):
            return Sizes(first.items, scalar=True)
        if op == "Concat" and step.attributes["axis"] in (0, -1):
            items = tuple(item for sizes in operands for item in sizes.items)
            return None if any(sizes.scalar for sizes in operands) else Sizes(items)
        return self._sliced(step, first) if op == "Slice" else None

    def _shape(self, step: Step) -> Sizes | None:
        x = step.node.inputs[0]
        if x is None or x in self.found or (rank := self._facts[x].rank) is None:
            return None
        if self._facts.constant(x) is not None:
            return None
        axes = range(rank)[step.attributes.get("start") : step.attributes.get("end")]
        return Sizes(tuple(_size_of(x, axis) for axis in axes))

    def _gathered(self, step: Step) -> Sizes | None:
        data, indices = step.node.inputs[0], self._sizes(step.node.inputs[1])
        if data is None or indices is None or step.attributes["axis"] not in (0, -1):
            return None
        numbers = [item.number for item in indices.items if item.number is not None]
        if len(numbers) < len(indices.items):
            return None
        if (sizes := self.found.get(data)) and not sizes.scalar:
            if all(-len(sizes.items) <= number < len(sizes.items) for number in numbers):
                return Sizes(tuple(sizes.items[number] for number in numbers), indices.scalar)
            return None
        # One size of a tensor needs no rank.
        source = data.producer()
        if source is None or source.op_type != "Shape" or source.attributes:
            return None
        x = source.inputs[0]
        if x is None or x in self.found or self._facts.constant(x) is not None:
            return None
        return Sizes(tuple(_size_of(x, number) for number in numbers), indices.scalar)

    def _sliced(self, step: Step, data: Sizes) -> Sizes | None:
        names = ("starts", "ends", "axes", "steps")
        starts, ends, axes, steps = (self._numbers(step, i, n) for i, n in enumerate(names, 1))
        bounds = [*(starts or ()), *(ends or ())]
        plain = axes in (None, [0], [-1]) and steps in (None, [1])
        if not plain or len(bounds) != 2 or None in bounds:
            return None
        return Sizes(data.items[bounds[0] : bounds[1]])


def _size_of(x: ir.Value, axis: int) -> Size:
    return Size((ShapeOf(x), f"[{axis}]"))


def _combined(operator: str, left: Sizes, right: Sizes) -> Sizes | None:
    if len(left.items) != 1 or len(right.items) != 1:
        return None
    a, b = left.items[0], right.items[0]
    operators = a.operators + b.operators + 1
    if operators > _MOST_OPERATORS or any(abs(x.number or 0) >= _LARGEST for x in (a, b)):
        return None
    # ONNX divides toward zero, and Python downward.
    if operator == "//" and (a.signed or (b.number or 0) <= 0):
        return None
    code = joined(
        (("(", *x.code, ")") if x.is_compound else x.code for x in (a, b)), f" {operator} "
    )
    size = Size(code, None, operators, a.signed or b.signed or operator == "-")
    return Sizes((size,), left.scalar and right.scalar)
