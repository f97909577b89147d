"""Draws the operands of one node: their source, dtype, values, and form in the model."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper

from convfuzz_strategies.drawing import computed, strided, values
from convfuzz_strategies.drawing.choices import Rejected
from convfuzz_strategies.drawing.graph import EMPTY_TENSORS, SPECIAL_VALUES, Fragment, GraphDraw
from convfuzz_strategies.drawing.operands import Wanted
from convfuzz_strategies.drawing.schemas import FLOATS, has_axes_input, schema
from convfuzz_strategies.traits.view import Tensor
from convfuzz_strategies.usage import names

_DTYPE_WEIGHTS = {"float32": 10, "float64": 3, "int64": 4, "int32": 3, "float16": 2, "bfloat16": 1}
_MOST_ELEMENTS = 200_000
_FIRST_FORMS = {"input": 27, "initializer": 2, "constant": 2, "listed": 1}
_DATA_FORMS = {"input": 10, "initializer": 7, "constant": 2, "listed": 1}
_BUILT_IN = ("initializer", "constant", "listed")
_PARAMETER_FORMS = {"initializer": 9, "input": 7, "constant": 3, "listed": 1}


class TensorDraw:
    def __init__(self, graph: GraphDraw, prefix: str, rounding: values.Rounding) -> None:
        self._graph, self._chooser, self._prefix = graph, graph.chooser, prefix
        self._rounding = rounding
        self._bound: dict[str, str] = {}
        self.own: dict[str, Tensor] = {}
        """The data that this node drew anew, by label."""
        self._operands: dict[str, Tensor] = {}
        self.nodes: list[onnx.NodeProto] = []
        self.reads: list[Tensor] = []
        self.drawn: list[Tensor] = []
        """The data among `reads`."""
        self.feeders: list[Fragment] = []

    def dtype(self, variable: str, allowed: Sequence[str]) -> str:
        if variable not in self._bound:
            table = _DTYPE_WEIGHTS | ({"float32": 200} if self._graph.as_exported else {})
            weights = [table.get(dtype, 2) for dtype in allowed]
            self._bound[variable] = self._chooser.pick(self._dtype_label(), allowed, weights)
        if self._bound[variable] not in allowed:
            raise Rejected(f"{variable} is already {self._bound[variable]}")
        return self._bound[variable]

    def _dtype_label(self) -> str:
        return f"{self._prefix}dtype{len(self._bound) or ''}"

    def data(self, name: str, variable: str, allowed: Sequence[str], wanted: Wanted) -> Tensor:
        label = self._prefix + name
        tensor = self._reused(label, variable, allowed, wanted)
        if tensor is None:
            dtype = self.dtype(variable, allowed)
            array = self.array(label, dtype, wanted)
            form = self._form(label, dtype, _DATA_FORMS if self.drawn else _FIRST_FORMS)
            symbolic = self._symbolic(label, array.ndim) if form == "input" else ()
            tensor = self.own[label] = Tensor(self._graph.name("x"), array, form, symbolic)
            if feeder := strided.feeder(self._graph, label, tensor):
                self.feeders.append(feeder)
                self.own[label] = feeder.reads[0]
                tensor = Tensor(feeder.results[0], array, "computed")
        self.reads.append(tensor)
        if tensor not in self.drawn:
            self._operands[label] = tensor
        self.drawn.append(tensor)
        return tensor

    def parameter(self, name: str, array: np.ndarray, among: Sequence[str] | None) -> Tensor:
        graph, label = self._graph, self._prefix + name
        ways = computed.ways(array, graph.opset) if graph.grown else {}
        forms = _PARAMETER_FORMS | ({"computed": 8} if ways else {})
        if graph.called_again:
            forms["input"] *= 4
        form = self._form(label, array.dtype.name, {f: forms[f] for f in among or forms})
        if form == "computed":
            way = self._chooser.pick(f"{label}.computed", list(ways), list(ways.values()))
            results = [t for t in reversed(graph.pool.values()) if t.form == "computed"]
            measured = next((t for t in (*self.drawn, *results) if t.rank), None)
            made = computed.computed(self, way, array, measured)
            tensor = Tensor(made, array, form, parameter=True, origin=computed.ORIGINS[way])
        else:
            tensor = Tensor(graph.name("p"), array, form, parameter=True)
        self.reads.append(tensor)
        return tensor

    def fixed(self, name: str, array: np.ndarray) -> Tensor:
        form = self._form(self._prefix + name, array.dtype.name, _DATA_FORMS)
        self.reads.append(Tensor(self._graph.name("x"), array, form))
        return self.reads[-1]

    def fed(self, array: np.ndarray, symbolic: bool = False) -> Tensor:
        axes = tuple(range(array.ndim)) if symbolic else ()
        self.reads.append(Tensor(self._graph.name("x"), array, "input", axes))
        return self.reads[-1]

    def constant(self, array: np.ndarray) -> Tensor:
        self.reads.append(Tensor(self._graph.name("c"), array, "initializer", parameter=True))
        return self.reads[-1]

    def add(self, op: str, inputs: Sequence[Tensor | str], **attributes: Any) -> str:
        names = [value if isinstance(value, str) else value.name for value in inputs]
        self.nodes.append(helper.make_node(op, names, [self._graph.name("t")], **attributes))
        return self.nodes[-1].output[0]

    def along(self, op: str, x: Tensor | str, axes: list[int], **attributes: Any) -> str:
        if has_axes_input(op, self._graph.opset):
            return self.add(op, [x, self.constant(np.array(axes, np.int64))], **attributes)
        return self.add(op, [x], axes=axes, **attributes)

    def _reused(
        self, label: str, variable: str, allowed: Sequence[str], wanted: Wanted
    ) -> Tensor | None:
        """An earlier tensor that serves as this operand, if one is drawn."""
        dtypes = [d for d in allowed if self._bound.get(variable, d) == d]
        # What this node reads already goes by its operand's label, so that a repeat stays one
        # when the node is cut out of the graph.
        known = {k: t for k, t in self._graph.pool.items() if t not in self.drawn} | self._operands
        if self._graph.passing != EMPTY_TENSORS:
            known = {key: tensor for key, tensor in known.items() if tensor.array.size}
        sources = [key for key, t in known.items() if t.dtype in dtypes and wanted.accepts(t.array)]
        joins = any(known[key].form == "computed" for key in sources)
        # Most nodes that cannot join the graph by their first operand never will.
        hopeless = self._graph.fragments and not self.drawn and not joins and dtypes != ["bool"]
        if hopeless and self._chooser.drawing and len(self._graph.pool) % 4:
            raise Rejected("nothing in the graph suits the first operand")
        if not sources:
            return None
        weights = [1 + 3 * (known[key].form == "computed") for key in sources]
        if not self._graph.grown:
            fresh = 24 * len(sources)
        elif any(tensor.form == "computed" for tensor in self.drawn):
            fresh = sum(weights)
        else:
            fresh, weights[-1] = 0, sum(weights) + weights[-1]
        source = self._chooser.pick(f"{label}.source", [None, *sources], [fresh, *weights])
        if source is None:
            return None
        tensor = known[source]
        # With these, the node keeps its operand when the source is cut out of the graph.
        if variable not in self._bound:
            self._chooser.imply(self._dtype_label(), tensor.dtype)
            self._bound[variable] = tensor.dtype
        self._chooser.imply(f"{label}.rank", tensor.rank)
        self._chooser.imply(f"{label}.data", tensor.array)
        for axis, size in enumerate(tensor.shape):
            self._chooser.imply(f"{label}.size[{axis}]", size)
        if 0 in tensor.shape:
            self._chooser.imply(f"{label}.empty", tensor.shape.index(0))
        return tensor

    def array(self, label: str, dtype: str, wanted: Wanted) -> np.ndarray:
        graph = self._graph
        empty = graph.passing == EMPTY_TENSORS and not graph.fragments and not self.drawn
        shape = wanted.draw_shape(self._chooser, label, graph.room, often_empty=empty)
        if math.prod(shape) > _MOST_ELEMENTS:
            raise Rejected("an operand that follows a long one is too large")
        without: frozenset[str] = frozenset()
        if graph.passing == SPECIAL_VALUES:
            without = values.EXTREME - (set() if dtype in FLOATS else {"limits"})
        elif graph.grown:
            without = values.NON_FINITE | values.EXTREME
        elif self._rounding == "sums" and dtype in FLOATS:
            # Whether a partial sum overflows depends on the order, which the spec leaves open.
            without = frozenset({"limits"})
        profiles = values.profiles(dtype, without, graph.passing == SPECIAL_VALUES)
        profile = self._chooser.pick(f"{label}.values", *profiles)
        key = f"{label}.data"
        if (given := self._chooser.given.get(key)) is not None:
            array = values.fitted(given, dtype, shape)
            self._chooser.imply(key, given)
        else:
            array = values.filled(profile, dtype, shape, self._graph.seed, len(self._graph.data))
        array = self._graph.data[key] = wanted.mended(array)
        return array

    def _form(self, label: str, dtype: str, weights: dict[str, int]) -> str:
        constant = schema("Constant", self._graph.opset)
        has_constant = constant is not None and dtype in constant.outputs[0].dtypes
        forms = [form for form in weights if has_constant or form != "constant"]
        if self._graph.as_exported and 0 < len(self.drawn) < 4 and "initializer" in weights:
            weights = weights | {"initializer": 10 * weights["input"]}
        elif self._graph.style in names.COLLIDING and "initializer" in weights:
            # Weights whose names collide overwrite each other.
            weights = weights | {"initializer": 2 * weights["input"]}
        elif self._graph.called_again and not self.drawn and "initializer" in weights:
            # A call that writes into a stored operand spoils the next.
            weights = weights | {"initializer": 3 * weights["initializer"]}
        if self.drawn and all(tensor.form in _BUILT_IN for tensor in self.reads):
            weights = weights | {"input": 2}  # A node of constants alone is folded, by other code.
        return self._chooser.pick(f"{label}.form", forms, [weights[form] for form in forms])

    def _symbolic(self, label: str, rank: int) -> tuple[int, ...]:
        if rank == 0:
            return ()
        weights = (40, 2, 1, 1) if self.drawn else (20, 3, 1, 3)
        if self._graph.called_again:
            # A size can change only if it is symbolic in every operand that has it.
            weights = (1, 2, 1, 12) if any(t.symbolic for t in self.drawn) else (5, 3, 1, 6)
        which = self._chooser.pick(f"{label}.symbolic", (None, "first", "last", "all"), weights)
        return {None: (), "first": (0,), "last": (rank - 1,), "all": tuple(range(rank))}[which]
