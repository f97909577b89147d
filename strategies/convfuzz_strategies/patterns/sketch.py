"""The builder that patterns are written against."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias, TypeVar

import numpy as np
import onnx
from onnx import helper

from convfuzz_strategies.cases.concrete import view_of
from convfuzz_strategies.cases.mutations import BROKEN_RULE
from convfuzz_strategies.drawing.choices import Chooser
from convfuzz_strategies.drawing.graph import Case, GraphDraw, assembled
from convfuzz_strategies.drawing.operands import Wanted
from convfuzz_strategies.drawing.schemas import OPSETS, Schema, Slot, numpy_type, onnx_type, schema
from convfuzz_strategies.drawing.tensors import TensorDraw
from convfuzz_strategies.traits.nodes import node_traits
from convfuzz_strategies.traits.predicates import Facts, Traits, stated
from convfuzz_strategies.traits.predicates import Predicate as P
from convfuzz_strategies.traits.view import NodeView, Tensor

T = TypeVar("T")
Value: TypeAlias = Tensor | str

PREFIX = "n0/"


@dataclass(frozen=True)
class Idiom:
    name: str
    ops: tuple[str, ...]
    """The ops that move its data."""
    oldest_opset: int

    def versions(self, opsets: Iterable[int]) -> dict[int, list[int]]:
        """As `schemas.versions`: a version starts at each opset that changes one of its ops."""
        found: dict[int, list[int]] = {}
        for opset in opsets:
            if self.oldest_opset <= opset <= OPSETS[-1]:
                changes = (s.version for op in self.ops if (s := schema(op, opset)))
                found.setdefault(max(self.oldest_opset, *changes), []).append(opset)
        return found


class Sketch:
    """Draws the operands and nodes of one case of an idiom. Options are listed plainest first."""

    def __init__(
        self,
        idiom: Idiom,
        chooser: Chooser,
        opsets: Sequence[int],
        dtypes: Sequence[str],
        invalid: bool = False,
    ) -> None:
        self.opset = chooser.pick("opset", opsets)
        self._idiom, self._chooser, self._invalid = idiom, chooser, invalid
        self._graph = GraphDraw(chooser, self.opset, dtypes, grown=False)
        self._tensors = TensorDraw(self._graph, PREFIX, "exact")
        self._tested: list[onnx.NodeProto] = []
        self._parameters: list[Tensor] = []
        self._constants: dict[str, Tensor] = {}
        self._rule: str | None = None

    # Choices

    def pick(self, label: str, options: Sequence[T], weights: Sequence[int] | None = None) -> T:
        return self._chooser.pick(PREFIX + label, options, weights)

    def weighted(self, label: str, weights: Mapping[T, int]) -> T:
        return self.pick(label, list(weights), list(weights.values()))

    def rule(self, *rules: str) -> str | None:
        """The rule that the case must break; None if it is to be valid."""
        self._rule = self.pick("rule", rules) if self._invalid else None
        return self._rule

    def dtype(self, *ops: str) -> str:
        """A dtype of this campaign that all these ops can give."""
        slots = [found.outputs[0] for op in ops if (found := schema(op, self.opset))]
        allowed = [d for d in self._graph.dtypes if all(d in slot.dtypes for slot in slots)]
        return self._tensors.dtype("T", allowed)

    def shape(self, label: str, **wanted: Any) -> list[int]:
        return Wanted(**wanted).draw_shape(self._chooser, PREFIX + label)

    # Operands

    def data(self, label: str, dtype: str, **wanted: Any) -> Tensor:
        """Keywords are the fields of `Wanted`."""
        chooser, before = self._chooser, sum(array.size for array in self._graph.data.values())

        def continued(array: np.ndarray) -> np.ndarray:
            """Ramps go on from each other: a value that two shared could hide their mix-up."""
            ramp = chooser.answers.get(f"{PREFIX}{label}.values") == "ramp"
            if not ramp or dtype == "bool" or f"{PREFIX}{label}.data" in chooser.given:
                return array
            return (before + np.arange(array.size)) % 100 + 1

        return self._tensors.data(label, "T", [dtype], Wanted(**wanted, fix=continued))

    def parameter(self, label: str, values: Any, dtype: str = "int64") -> Tensor:
        """These values, as an initializer, a run-time input or a Constant."""
        array = np.asarray(values, numpy_type(dtype))
        self._parameters.append(self._tensors.parameter(label, array, None))
        return self._parameters[-1]

    def constant(self, values: Any, dtype: str = "int64") -> Tensor:
        """An initializer that belongs to the encoding. Equal ones are shared."""
        if (key := repr((values, dtype))) not in self._constants:
            self._constants[key] = self._tensors.constant(np.asarray(values, numpy_type(dtype)))
        return self._constants[key]

    # Nodes

    def name(self) -> str:
        """A tensor name that nothing else in the model has."""
        return self._graph.name("t")

    def compute(self, op: str, inputs: Sequence[Value], **attributes: Any) -> str:
        """Add a node that works out indices or sizes, and return its output's name."""
        if op == "Unsqueeze" and self.opset >= 13:
            inputs = [*inputs, self.constant(attributes.pop("axes"))]
        return self._tensors.add(op, inputs, **attributes)

    def move(self, op: str, inputs: Sequence[Value], **attributes: Any) -> str:
        """As `compute`, for a node under test: one that the data goes through."""
        output = self.compute(op, inputs, **attributes)
        self._tested.append(self._tensors.nodes[-1])
        return output

    def case(
        self,
        result: str,
        expected: np.ndarray | None,
        operands: Mapping[str, Tensor],
        facts: Facts,
        rank: int = 0,
    ) -> Case:
        """`operands` are the data, by the names that traits use, and `facts` the idiom's traits.

        An invalid case has no `expected`. No oracle can type its result, which has `rank` axes.
        """
        reads = self._tensors.reads
        model, feeds = assembled(self._tensors.nodes, reads, [result], self.opset)
        if expected is None:
            dtype = onnx_type(next(iter(operands.values())).dtype)
            sizes = [f"out0_{axis}" for axis in range(rank)]
            model.graph.output[0].type.CopyFrom(helper.make_tensor_type_proto(dtype, sizes))
        known = {tensor.name: tensor for tensor in reads}
        views = (view_of(node, self.opset, known) for node in self._tested)
        return replace(
            Case(model, feeds, tuple(filter(None, views))),
            choices=self._chooser.choices,
            answers=self._chooser.answers,
            data=self._graph.data,
            pattern=self._idiom.name,
            expected=None if expected is None else [np.array(expected, order="C")],
            traits=self._traits(operands, facts),
        )

    def _traits(self, operands: Mapping[str, Tensor], facts: Facts) -> Traits:
        own = {
            BROKEN_RULE: self._rule or False,
            **facts,
            P.IS.of("a parameter", "a run-time input"): any(
                t.form == "input" for t in self._parameters
            ),
        }
        return idiom_traits(self._idiom, self.opset, operands, self._parameters, own)


def idiom_traits(
    idiom: Idiom,
    opset: int,
    operands: Mapping[str, Tensor],
    parameters: Sequence[Tensor],
    facts: Facts,
) -> Traits:
    """The idiom's own facts, then those that it would have if it were one op."""
    *inputs, output = (Slot(name, "T", (), False, False, True) for name in (*operands, "y"))
    (version,) = idiom.versions([opset])
    whole = Schema(idiom.name, version, tuple(inputs), (output,), {})
    view = NodeView(whole, opset, {}, tuple(operands.values()), ("y0",), tuple(parameters))
    return stated(facts) | node_traits(view)
