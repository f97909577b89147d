"""Values as code: a variable, a literal, or arithmetic on shapes."""

from __future__ import annotations

import re

import numpy as np
import onnx_ir as ir

from convfuzz.converter.runtime.step import Step
from convfuzz.converter.source.facts import Facts
from convfuzz.converter.source.program import Code, call, dtype_text, joined, literal
from convfuzz.converter.source.sizes import SizeArithmetic

_LONGEST_LITERAL = {"f": 4, "i": 12}
"""More floats than this are a table, while the pads of an image are eight integers."""
_CALIBRATED = re.compile(r"_(scale|zero_point)$")
_PYTHONS_OWN = (ir.DataType.BOOL, ir.DataType.INT64, ir.DataType.FLOAT)


class Operands:
    def __init__(self, facts: Facts) -> None:
        self.facts = facts
        self.sizes = SizeArithmetic(facts)

    def small(self, value: ir.Value | None) -> np.ndarray | None:
        """The contents of a constant that is written in the code, and not with the weights."""
        array = self.facts.constant(value)
        if value is None or array is None or (array.size == 0 and array.ndim > 1):
            return None
        # A quantiser's numbers differ from layer to layer, which one class could then not serve.
        if value.is_initializer() and _CALIBRATED.search(value.name or ""):
            return None
        return (
            array
            if array.size <= _LONGEST_LITERAL["i" if array.dtype.kind in "biu" else "f"]
            else None
        )

    def python(self, value: ir.Value | None) -> Code | None:
        """The value as a number or a list, if it is not a tensor in the code."""
        if (array := self.small(value)) is not None:
            return (literal(array),)
        return self.sizes.found[value].code if value in self.sizes.found else None

    def tensor(self, value: ir.Value | None) -> Code:
        if value is None:
            return ("None",)
        if (code := self.python(value)) is None:
            return (value,)
        return call("ops.constant", self._listed(value) or code, (dtype_text(self._dtype(value)),))

    def of_op(self, step: Step, index: int) -> Code:
        """An input of `ops.NAME`, which gives a bare literal the dtype of its peers."""
        inputs, variable = step.node.inputs, step.signature.input_type(index)
        value = inputs[index]
        if value is None or (code := self.python(value)) is None or self.facts[value].is_empty:
            return self.tensor(value)
        dtype = self._dtype(value)
        peers = [
            self.facts[other].dtype or dtype
            for position, other in enumerate(inputs)
            if other and variable and step.signature.input_type(position) == variable
            if self.python(other) is None
        ]
        if set(peers) == {dtype} or (not peers and dtype in _PYTHONS_OWN):
            return self._listed(value) or code
        return self.tensor(value)

    def _dtype(self, value: ir.Value) -> ir.DataType:
        return self.facts[value].dtype or ir.DataType.INT64

    def _listed(self, value: ir.Value) -> Code | None:
        sizes = self.sizes.found.get(value)
        if sizes is None or sizes.scalar or any(item.number is not None for item in sizes.items):
            return None
        return call("ops.sizes", joined(item.code for item in sizes.items))
