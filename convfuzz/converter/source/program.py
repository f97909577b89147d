"""A model as statements and layers, before its variables and classes have names."""

from __future__ import annotations

import enum
import functools
import math
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np
import onnx_ir as ir


@dataclass(frozen=True)
class Argument:
    """Of a layer's constructor. One with a default is always given by name."""

    name: str
    text: str
    default: str | None = None
    by_name: bool = False


@dataclass(frozen=True)
class Weight:
    value: ir.Value
    transposed: bool = False


@dataclass(eq=False)
class Member:
    """An attribute of a class: a Paddle layer, a class of the model's own, or a tensor."""

    name: str
    constructor: str = ""
    arguments: list[Argument] = field(default_factory=list)
    weights: dict[str, Weight] = field(default_factory=dict)
    """By their keys in its state_dict. That of a tensor is empty."""
    block: Block | None = None
    index: int | None = None
    """Its place in a list of layers, which `name` is then the name of."""
    from_scope: bool = False
    """Whether its name is the one that it had in the exporter's framework."""


@dataclass(frozen=True)
class ShapeOf:
    value: ir.Value


Part: TypeAlias = "str | ir.Value | ShapeOf | Member"
Code: TypeAlias = tuple[Part, ...]
"""An expression. Its strings are the writer's own, or literals."""


class Construct(enum.Enum):
    ASSIGN = enum.auto()
    """Its bodies, if any, are functions that the code names."""
    IF = enum.auto()
    LOOP = enum.auto()
    SCAN = enum.auto()


@dataclass(eq=False)
class Block:
    inputs: list[ir.Value]
    statements: list[Statement]
    results: list[Code]
    name: str = ""
    """Of a function, or of the scope around a sublayer."""

    @property
    def reads(self) -> Counter[ir.Value]:
        found = Counter[ir.Value]()
        for statement in self.statements:
            found.update(statement.reads)
        found.update(values_in(*self.results))
        return found


@dataclass(eq=False)
class Statement:
    outputs: list[ir.Value]
    code: Code
    name: str
    """For its result, if that gets no better one."""
    scope: tuple[str, ...] | None = None
    formal_names: list[str] = field(default_factory=list)
    """What the schema calls its results, if it has several."""
    kind: Construct = Construct.ASSIGN
    bodies: list[Block] = field(default_factory=list)
    condition: Code = ()
    """For a loop's first trip. Its `code` is then the trip count, which may be empty."""
    state: list[Code] = field(default_factory=list)
    scanned: list[Code] = field(default_factory=list)
    blanks: list[str] = field(default_factory=list)
    """The further arguments with which each of a loop's lists is stacked."""

    @property
    def codes(self) -> list[Code]:
        return [self.code, self.condition, *self.state, *self.scanned]

    @property
    def member(self) -> Member | None:
        return self.code[0] if self.code and isinstance(self.code[0], Member) else None

    @functools.cached_property
    def reads(self) -> Counter[ir.Value]:
        """How often each value is read, by it and by all that is inside it."""
        if self.member and self.member.block:
            block = self.member.block
            return block.reads - Counter(values_in(*block.results))
        found = Counter(values_in(*self.codes))
        for body in self.bodies:
            found.update(body.reads)
        return found


def values_in(*codes: Code) -> Iterator[ir.Value]:
    for code in codes:
        for part in code:
            if isinstance(part, ir.Value | ShapeOf):
                yield part.value if isinstance(part, ShapeOf) else part


def needs(statement: Statement) -> list[ir.Value]:
    """The values from before it that its code names."""
    inner = (value for body in statement.bodies for value in free_in(body))
    return list(dict.fromkeys([*values_in(*statement.codes), *inner]))


def free_in(block: Block) -> list[ir.Value]:
    made = {*block.inputs, *(value for s in block.statements for value in s.outputs)}
    read = [*(value for s in block.statements for value in needs(s)), *values_in(*block.results)]
    return [value for value in dict.fromkeys(read) if value not in made]


def within(statements: Iterable[Statement]) -> Iterator[Statement]:
    """The statements and those of their bodies, which are all in one method."""
    for statement in statements:
        yield statement
        for body in statement.bodies:
            yield from within(body.statements)


def joined(codes: Iterable[Code], separator: str = ", ") -> Code:
    return tuple(part for code in codes for part in (separator, *code))[1:]


def call(callee: Part, *arguments: Code) -> Code:
    return (callee, "(", *joined(arguments), ")")


def dtype_text(dtype: np.dtype | ir.DataType) -> str:
    return f"paddle.{(dtype.numpy() if isinstance(dtype, ir.DataType) else dtype).name}"


def literal(value: Any, single: bool = True) -> str:
    """Numbers, text and lists of them. With `single`, a float has the digits of a float32."""
    if isinstance(value, np.ndarray):
        return literal(value.tolist(), value.dtype != np.float64)
    if isinstance(value, list | tuple):
        return f"[{', '.join(literal(item, single) for item in value)}]"
    if not isinstance(value, float):
        assert value is None or isinstance(value, int | str)
        return ascii(value)
    if not math.isfinite(value):
        return "math.nan" if math.isnan(value) else "-math.inf" if value < 0 else "math.inf"
    short = float(str(np.float32(value))) if single else value
    return repr(short if single and np.float32(short) == np.float32(value) else value)
