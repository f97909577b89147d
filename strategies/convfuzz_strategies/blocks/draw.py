"""The builder that blocks are written against. It makes the near misses that every block gets."""

from __future__ import annotations

import collections
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np
from onnx import helper

from convfuzz_strategies.cases.concrete import view_of
from convfuzz_strategies.drawing import schemas
from convfuzz_strategies.drawing.choices import Rejected
from convfuzz_strategies.drawing.graph import Fragment, GraphDraw
from convfuzz_strategies.drawing.operands import Wanted
from convfuzz_strategies.drawing.tensors import TensorDraw
from convfuzz_strategies.traits.predicates import Predicate as P
from convfuzz_strategies.traits.predicates import Trait
from convfuzz_strategies.traits.view import Tensor

T = TypeVar("T")
Compute = Callable[[Fragment], Sequence[np.ndarray]]

_COMMUTING = ("Add", "Mul")
_RARELY = (40, 1)


class BlockDraw:
    """Each node is computed as it is added, so that a block can read shapes from its results."""

    def __init__(self, graph: GraphDraw, prefix: str, compute: Compute) -> None:
        self.opset = graph.opset
        self.fragments: list[Fragment] = []
        self.facts: dict[Trait, str | bool] = {}
        """The choices that were made, as traits."""
        self.exposed: list[str] = []
        """The inner values that the model returns too."""
        self.tensors = TensorDraw(graph, prefix, "sums")
        self._graph, self._prefix, self._compute = graph, prefix, compute
        self._counts = collections.Counter[str]()
        self._dtype, self._read = "float32", set[str]()
        self._seeking = graph.seed % 2 == 1
        """Whether to lean toward a near miss, until one is drawn."""
        self._form = self.pick(
            "form of constants", ("initializer", "constant", "listed"), (8, 4, 1)
        )

    def pick(self, name: str, options: Sequence[T], weights: Sequence[int] | None = None) -> T:
        """A choice among the ways in which exporters write the block. It becomes a trait."""
        value = self._graph.chooser.pick(self._prefix + name, options, weights)
        self.facts[Trait(name)] = str(value)
        return value

    def flag(self, subject: str, state: str, odds: tuple[int, int] = (1, 1)) -> bool:
        """Whether the subject is so, as in ("the mask", "given"). It becomes a trait."""
        return self.holds(P.IS.of(subject, state), odds)

    def holds(self, trait: Trait, odds: tuple[int, int] = (1, 1)) -> bool:
        true = self._graph.chooser.pick(self._prefix + trait.key, (False, True), odds)
        self.facts[trait] = true
        return true

    def usual(self, name: str, usual: T, *others: T) -> T:
        """What the block has here; or now and then something else, which is a near miss."""
        options = [usual, *(other for other in others if other != usual)]
        # One change tells the most, and a block with few places for it would seldom get any.
        weights = [(1 if self._seeking else 4) * len(options), *[1] * (len(options) - 1)]
        value = self._graph.chooser.pick(self._prefix + name, range(len(options)), weights)
        self.facts[P.IS.of(name, "unusual")] = value > 0
        self._seeking &= not value
        return options[value]

    def size(self, name: str, *options: int) -> int:
        return self._graph.chooser.pick(f"{self._prefix}{name}.size", options)

    def axis(self, name: str, x: Tensor, usual: int = -1) -> int:
        """The usual axis, counted from either end, or another."""
        usual %= x.rank
        axis = self.usual(name, usual, *range(x.rank))
        forward = self._graph.chooser.pick(f"{self._prefix}{name}.positive", (False, True), (2, 1))
        return axis if forward or self.opset < 11 else axis - x.rank

    # Operands

    def input(
        self, dtypes: Sequence[str] = ("float32", "float64", "float16"), **wanted: Any
    ) -> Tensor:
        """The block's first operand, which in a grown graph is an earlier result."""
        allowed = [dtype for dtype in dtypes if dtype in self._graph.dtypes]
        wanted = {"min_size": 1, "max_size": 8, **wanted}
        self.first = self.tensors.data("in0", "T", allowed, Wanted(**wanted))
        self.fragments += self.tensors.feeders
        self._dtype = self.first.dtype
        return self.first

    def data(self, name: str, shape: Sequence[int], dtype: str = "", **wanted: Any) -> Tensor:
        """A further run-time operand."""
        array = self.tensors.array(
            self._prefix + name, dtype or self._dtype, Wanted(shape, **wanted)
        )
        return Tensor(self._graph.name("x"), array, "input")

    def weight(self, name: str, shape: Sequence[int], dtype: str = "", **wanted: Any) -> Tensor:
        return self._stored(name, self.data(name, shape, dtype, **wanted).array)

    def number(self, name: str, usual: float, *others: float, dtype: str = "") -> Tensor:
        """A constant of the formula. Exporters write it as a scalar or with an axis of 1."""
        value = self.usual(name, usual, *(others or (usual * 2, usual + 0.5)))
        rank = 0 if dtype else self.usual(f"the rank of {name}", 0, 1)
        return self._stored(
            name, np.full([1] * rank, value, schemas.numpy_type(dtype or self._dtype))
        )

    def ints(self, values: Any) -> Tensor:
        return Tensor(
            self._graph.name("c"),
            np.array(values, np.int64),
            self._form_of("int64"),
            parameter=True,
        )

    def _stored(self, name: str, array: np.ndarray) -> Tensor:
        fed = self.flag(f"{name}", "a run-time input", _RARELY)
        return Tensor(
            self._graph.name("w"), array, "input" if fed else self._form_of(array.dtype.name)
        )

    def _form_of(self, dtype: str) -> Any:
        constant = schemas.schema("Constant", self.opset)
        possible = self._form != "constant" or (constant and dtype in constant.outputs[0].dtypes)
        return self._form if possible else "initializer"

    # Nodes

    def op(self, op: str, *inputs: Tensor | None, **settings: Any) -> Tensor:
        return self.op_of(1, op, *inputs, **settings)[0]

    def op_of(self, count: int, op: str, *inputs: Tensor | None, **settings: Any) -> list[Tensor]:
        """A node with so many outputs. A setting is an attribute or an input, by the version."""
        if (schema := schemas.schema(op, self.opset)) is None:
            raise Rejected(f"{op} is not in opset {self.opset}")
        self._counts[op] += 1
        role = op if self._counts[op] == 1 else f"{op} {self._counts[op]}"
        operands, attributes = dict(enumerate(self._varied(op, role, list(inputs)))), {}
        for name, value in settings.items():
            if name in schema.attributes:
                attributes[name] = value.array.item() if isinstance(value, Tensor) else value
            elif (index := schema.input_index(name)) is not None:
                operands[index] = value if isinstance(value, Tensor) else self.ints(value)
        given = [operands.get(index) for index in range(max(operands) + 1)]
        names = [self._graph.name("t") for _ in range(count)]
        node = helper.make_node(op, [x.name if x else "" for x in given], names, **attributes)
        reads = [x for x in given if x]
        view = view_of(node, self.opset, {x.name: x for x in reads})
        assert view is not None
        self.fragments.append(Fragment([node], reads, names, view))
        for x in reads:
            inner = x.form == "computed" and x is not self.first and x.name not in self._read
            if inner and self.flag(f"an operand of {role}", "also an output", _RARELY):
                self.exposed.append(x.name)
            self._read.add(x.name)
        arrays = self._compute(self.fragments[-1])
        return [Tensor(name, array, "computed") for name, array in zip(names, arrays, strict=True)]

    def _varied(self, op: str, role: str, inputs: list[Tensor | None]) -> list[Tensor | None]:
        """In another order, or with another tensor where the block's input is read again."""
        again = self.first in inputs and self.first.name in self._read
        if again and self.flag(f"the input of {role}", "another tensor", (20, 1)):
            other = self.data(f"{role}.other", self.first.shape)
            inputs[inputs.index(self.first)] = replace(other, symbolic=self.first.symbolic)
        if op in (*_COMMUTING, "Sub", "Div"):
            odds = (4, 1) if op in _COMMUTING else _RARELY
            return inputs[::-1] if self.flag(f"the order of {role}", "swapped", odds) else inputs
        return inputs
