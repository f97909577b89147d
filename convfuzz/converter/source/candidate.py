"""A node as the writers of plain Paddle code see it, and how they decline it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import onnx_ir as ir
from onnx_ir import DataType

from convfuzz.converter.runtime.step import Step
from convfuzz.converter.source.facts import Type
from convfuzz.converter.source.operands import Operands
from convfuzz.converter.source.program import (
    Code,
)

FLOATS = (DataType.FLOAT, DataType.DOUBLE)


class Declined(Exception):
    pass


def require(condition: object) -> None:
    if not condition:
        raise Declined


@dataclass
class Plain:
    code: Code
    absorbed: list[ir.Node] = field(default_factory=list)
    """Later nodes that the code stands for too. Its result is that of the last."""


class Candidate:
    def __init__(self, step: Step, operands: Operands) -> None:
        self.step, self.operands, self.facts = step, operands, operands.facts
        self.op, self.inputs, self.attributes = step.info.op, step.node.inputs, step.attributes

    def input(self, index: int) -> ir.Value | None:
        return self.inputs[index] if index < len(self.inputs) else None

    def type(self, index: int = 0) -> Type:
        return self.facts[self.input(index)]

    def tensor(self, index: int = 0) -> Code:
        return self.operands.tensor(self.input(index))

    def weight(self, value: ir.Value | None, shape: Sequence[int | None]) -> tuple[int, ...]:
        """The shape of a float32 tensor that one layer can own."""
        if value is None or value not in self.facts.arrays:
            raise Declined
        array = self.facts.arrays[value]
        require(array.dtype == np.float32 and array.size and array.ndim == len(shape))
        require(all(n in (None, size) for n, size in zip(shape, array.shape, strict=True)))
        require(len(value.uses()) == 1 and not value.is_graph_output())
        return array.shape
