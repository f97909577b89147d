"""The node builder that recipes are written against."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NoReturn, TypeVar

import numpy as np
import onnx
from onnx import helper, numpy_helper

from convfuzz_schemas import domain_and_type
from convfuzz_strategies.drawing import schemas
from convfuzz_strategies.drawing.choices import Rejected
from convfuzz_strategies.drawing.graph import Fragment, GraphDraw
from convfuzz_strategies.drawing.operands import Wanted
from convfuzz_strategies.drawing.tensors import TensorDraw
from convfuzz_strategies.drawing.values import Rounding
from convfuzz_strategies.traits.view import NodeView, Tensor

T = TypeVar("T")


class NodeDraw:
    """Draws one node. The schema decides what exists, and what is an attribute or an input.

    Options are listed plainest first, since shrinking moves toward the first. A label names a
    decision, and stays the same in every version; the items of a list are labelled `name[i]`.
    """

    def __init__(self, graph: GraphDraw, op: str, rounding: Rounding, prefix: str) -> None:
        found = schemas.schema(op, graph.opset)
        if found is None:
            raise Rejected(f"{op} is not in opset {graph.opset}")
        self.op, self.opset, self.version, self.schema = op, graph.opset, found.version, found
        self._graph, self._prefix = graph, prefix
        self._tensors = TensorDraw(graph, prefix, rounding)
        self._inputs: dict[int, Tensor | str] = {}
        self._attributes: dict[str, Any] = {}
        self._node: onnx.NodeProto | None = None
        self._results: list[str] | None = None

    # Choices

    def pick(self, label: str, options: Sequence[T], weights: Sequence[int] | None = None) -> T:
        return self._graph.chooser.pick(self._prefix + label, options, weights)

    def flag(self, label: str, one_in: int = 2) -> bool:
        return self.pick(label, (False, True), (one_in - 1, 1))

    def shared_flag(self, label: str, one_in: int = 2) -> bool:
        """A flag that is drawn once for the node, however often it is asked for."""
        known = self._graph.chooser.answers.get(self._prefix + label)
        return self.flag(label, one_in) if known is None else known

    def integer(self, label: str, low: int, high: int, plain: int = 0) -> int:
        """An integer within the bounds, both included. It shrinks toward `plain`."""
        options = sorted(range(low, high + 1), key=lambda n: (n < plain, abs(n - plain)))
        return self.pick(label, options)

    def integers(self, label: str, count: int, low: int, high: int, plain: int = 0) -> list[int]:
        return [self.integer(f"{label}[{i}]", low, high, plain) for i in range(count)]

    def count(
        self, label: str, options: Sequence[int], weights: Sequence[int] | None = None
    ) -> int:
        """A number of operands, outputs or steps. In a large case it may be a dozen or more."""
        weights = weights or [1] * len(options)
        if not self.is_large:
            return self.pick(label, options, weights)
        more = range(max(options) + 1, 18)
        return self.pick(
            label,
            [*options, *more],
            [*(4 * w for w in weights), *[sum(weights) // 3 + 1] * len(more)],
        )

    @property
    def is_large(self) -> bool:
        return self._graph.room is not None

    def axis(self, label: str, rank: int, negative: bool = True) -> int:
        return self.integer(label, -rank if negative else 0, rank - 1)

    def axes(self, label: str, rank: int, count: int, negative: bool = True) -> list[int]:
        """Distinct axes in any order; all `rank` of them, none negative, are a permutation."""
        left, axes = list(range(rank)), []
        for i in range(count):
            options = left + [axis - rank for axis in reversed(left) if negative]
            axes.append(self.pick(f"{label}[{i}]", options, [1 + (a >= 0) for a in options]))
            left.remove(axes[-1] % rank)
        return axes

    def shape(self, label: str, **wanted: Any) -> list[int]:
        """A shape that belongs to no operand. Keywords are the fields of `Wanted`."""
        return Wanted(**wanted).draw_shape(self._graph.chooser, self._prefix + label)

    def array(self, label: str, dtype: str, **wanted: Any) -> np.ndarray:
        """Values that are no operand, such as those of a tensor attribute."""
        return self._tensors.array(self._prefix + label, dtype, Wanted(**wanted))

    def reject(self, reason: str) -> NoReturn:
        """Give up on a rare dead end. Build valid cases by construction wherever possible."""
        raise Rejected(reason)

    # The schema

    def has(self, name: str) -> bool:
        """Whether this version has an attribute or input of that name."""
        return name in self.schema.attributes or self.schema.input_index(name) is not None

    def optional(self, name: str) -> bool:
        """Whether to give an attribute or input: never if it is absent, always if required."""
        if name in self.schema.attributes:
            required = self.schema.attributes[name].required
        elif (index := self.schema.input_index(name)) is not None:
            required = not self.schema.inputs[index].optional
        else:
            return False
        if required:
            return self.pick(f"{name}.given", (True,))
        return self.pick(f"{name}.given", (False, True), (1, 4 if self._graph.as_exported else 1))

    def dtypes(self, name: str) -> list[str]:
        """The dtypes of this campaign that an input or output allows."""
        slot = self._slot(name)
        allowed = [dtype for dtype in slot.dtypes if dtype in self._graph.dtypes]
        # --dtypes narrows the data, and must not leave an op without indices or a condition.
        essential = len(slot.dtypes) <= 2 and slot not in self.schema.inputs[:1]
        return allowed or (list(slot.dtypes) if essential else [])

    def dtype(self, name: str, among: Sequence[str] | None = None) -> str:
        """The dtype of an input or output, drawn once for all that share its type variable."""
        return self._tensors.dtype(self._slot(name).variable, self._allowed(name, among))

    # Attributes

    def attr(self, name: str, options: Sequence[Any], default: Any = None) -> Any:
        """Omit an attribute or set it to one of the options. Returns the value in effect.

        `default` stands in where the schema has no default, or this version no such attribute.
        """
        if (attribute := self.schema.attributes.get(name)) is None:
            return default
        if attribute.required:
            value = self.pick(name, options)
        else:
            value = self.pick(name, [None, *options], [len(options) + 1] + [3] * len(options))
        if value is None:
            return default if attribute.default is None else attribute.default
        self.set(name, value)
        return value

    def set(self, name: str, value: Any) -> None:
        """Set an attribute. A tensor is given as an array, and a subgraph as a GraphProto."""
        self._attributes[name] = value

    # Inputs

    def input(
        self, name: str | None = None, *, dtype: str | Sequence[str] | None = None, **wanted: Any
    ) -> Tensor:
        """Draw the named input, or else the next one. Keywords are the fields of `Wanted`.

        In a grown graph it may be an earlier result, so derive other choices from the tensor that
        is returned. `dtype` narrows what the schema allows.
        """
        index = self._index(name)
        slot = self.schema.input_slot(index)
        allowed = self._allowed(slot.name, [dtype] if isinstance(dtype, str) else dtype)
        tensor = self._tensors.data(f"in{index}", slot.variable, allowed, Wanted(**wanted))
        self._inputs[index] = tensor
        return tensor

    def param(
        self, name: str, values: Any, dtype: str | None = None, forms: Sequence[str] | None = None
    ) -> None:
        """Give exactly these values, as the attribute or the input that this version has.

        `forms` narrows how an input is given, as for values that the checker refuses as constants.
        """
        if name in self.schema.attributes:
            self.set(name, np.asarray(values).tolist())
            return
        index = self._index(name)
        array = np.asarray(values, schemas.numpy_type(dtype or self.dtype(name)))
        self._inputs[index] = self._tensors.parameter(f"in{index}", array, forms)

    # Outputs, and further nodes for ops whose operands or results are not plain tensors

    def outputs(self, wanted: int | Sequence[bool] | None = None) -> list[str]:
        """Name the outputs: a count, a flag for each, or by default any subset that is allowed.

        Nodes added before this call come before the node, and later ones after it.
        """
        if wanted is None:
            slots = self.schema.outputs
            odds = (
                {True: (12, 1), False: (1, 12)}
                if self._graph.as_exported
                else {True: (2, 1), False: (1, 1)}
            )
            first = [i == 0 or not slot.optional for i, slot in enumerate(slots)]
            wanted = [
                self.pick(f"{slot.name}.wanted", (plain, not plain), odds[plain])
                if slot.optional
                else True
                for slot, plain in zip(slots, first, strict=True)
            ]
            wanted = wanted if any(wanted) else first
            while not wanted[-1]:
                wanted = wanted[:-1]
        flags = [True] * wanted if isinstance(wanted, int) else wanted
        names = [self.name("y") if flag else "" for flag in flags]
        domain, op_type = domain_and_type(self.op)
        self._node = onnx.NodeProto(op_type=op_type, domain=domain or None, output=names)
        self._tensors.nodes.append(self._node)
        return names

    def name(self, stem: str = "t") -> str:
        """A tensor name that nothing else in the model has, subgraphs included."""
        return self._graph.name(stem)

    def tensor(self, label: str, dtype: str, **wanted: Any) -> Tensor:
        """Draw a tensor that is not an input of the node: an added node or a subgraph reads it."""
        return self._tensors.data(label, f"tensor({dtype})", [dtype], Wanted(**wanted))

    def fixed(self, label: str, array: np.ndarray) -> Tensor:
        """As `tensor`, with exactly these values."""
        return self._tensors.fixed(label, array)

    def read(self, tensor: Tensor) -> None:
        """Let a subgraph read a tensor that another node drew or made."""
        self._tensors.reads.append(tensor)

    def constant(self, values: Any, dtype: str = "int64") -> Tensor:
        """An initializer for an added node or a subgraph."""
        return self._tensors.constant(np.asarray(values, schemas.numpy_type(dtype)))

    def add(self, op: str, inputs: Sequence[Tensor | str], **attributes: Any) -> str:
        """Add a node with one output, and return that output's name."""
        return self._tensors.add(op, inputs, **attributes)

    def along(self, op: str, x: Tensor | str, axes: list[int]) -> str:
        """Add a node that takes `axes` as an attribute or as an input, by its version."""
        return self._tensors.along(op, x, axes)

    def connect(self, name: str | None, value: Tensor | str) -> None:
        """Use a tensor or an added node's output as the named input, or else as the next one."""
        self._inputs[self._index(name)] = value

    def returns(self, *names: str) -> None:
        """Make these tensors the results, in place of the node's own outputs."""
        self._results = list(names)

    def finished(self) -> Fragment:
        if self._node is None:
            self.outputs()
        node = self._node
        assert node is not None
        inputs = [self._inputs.get(i, "") for i in range(max(self._inputs, default=-1) + 1)]
        node.input.extend(value if isinstance(value, str) else value.name for value in inputs)
        for name, value in self._attributes.items():
            kind = self.schema.attributes[name].type
            if kind == onnx.AttributeProto.TENSOR:
                value = numpy_helper.from_array(value)
            elif kind == onnx.AttributeProto.FLOAT:
                value = float(value)
            node.attribute.append(helper.make_attribute(name, value, attr_type=kind))
        view = NodeView(
            self.schema,
            self.opset,
            {a.name: schemas.attribute_value(a) for a in node.attribute},
            tuple(None if isinstance(value, str) else value for value in inputs),
            tuple(node.output),
            tuple(tensor for tensor in self._tensors.drawn if tensor not in inputs),
        )
        results = list(filter(None, node.output)) if self._results is None else self._results
        drawn = self._tensors
        return Fragment(drawn.nodes, drawn.reads, results, view, drawn.own, drawn.feeders)

    def _slot(self, name: str) -> schemas.Slot:
        return next(s for s in (*self.schema.inputs, *self.schema.outputs) if s.name == name)

    def _allowed(self, name: str, among: Sequence[str] | None) -> list[str]:
        return [dtype for dtype in self.dtypes(name) if among is None or dtype in among]

    def _index(self, name: str | None) -> int:
        following = max(self._inputs, default=-1) + 1
        if name is None:
            return following
        if (index := self.schema.input_index(name)) is None:
            raise KeyError(f"{self.op} {self.version} has no input {name!r}")
        return max(index, following) if self.schema.inputs[index].variadic else index
