"""Collects drawn tensors and nodes, and assembles them into a case."""

from __future__ import annotations

import collections
import functools
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import onnx
from onnx import helper, numpy_helper

from convfuzz_schemas import opset_imports
from convfuzz_strategies.drawing.choices import Answers, Choice, Chooser
from convfuzz_strategies.drawing.schemas import ir_version, onnx_type, opset_of
from convfuzz_strategies.traits.predicates import Trait, Value
from convfuzz_strategies.traits.view import NodeView, Tensor
from convfuzz_strategies.usage import names
from convfuzz_strategies.usage.plain import plain_model
from convfuzz_strategies.usage.sizes import LARGE, LARGE_ODDS, Room

SEEDS = range(1 << 16)
CALLS = "calls"
SPECIAL_VALUES, EMPTY_TENSORS = "special values", "empty tensors"
_PASSING = (None, SPECIAL_VALUES, EMPTY_TENSORS)


@dataclass(frozen=True, eq=False)
class Case:
    """A model and its inputs. A drawn model's outputs have no type until an oracle has run it."""

    model: onnx.ModelProto
    feeds: dict[str, np.ndarray]
    nodes: tuple[NodeView, ...]
    """The nodes under test, without those that only make or unpack their operands."""
    choices: Sequence[Choice] = ()
    answers: Answers = field(default_factory=dict)
    data: dict[str, np.ndarray] = field(default_factory=dict)
    """The values of each filled tensor, under the label that would replace them."""
    pattern: str = ""
    """The name of the idiom, if the nodes are one."""
    expected: Sequence[np.ndarray] | None = None
    """A pattern's results, computed from what the idiom means."""
    traits: Mapping[Trait, Value] = field(default_factory=dict)
    """Traits that its builder knows, and that cannot be read from its nodes."""
    earlier: tuple[Case, ...] = ()
    """The calls of the same prepared model that come before this one, in order."""

    @functools.cached_property
    def serialized(self) -> bytes:
        return self.model.SerializeToString()

    @property
    def opset(self) -> int:
        return opset_of(self.model)

    @property
    def plain(self) -> Case:
        """This call of the model without functions, dead nodes and unusual Constants."""
        return self._plainer or self

    @functools.cached_property
    def _plainer(self) -> Case | None:
        model = plain_model(self.model)
        return None if model is self.model else replace(self, model=model, earlier=())

    def written(self, typed: bytes) -> bytes:
        """The model as it was written, with the output types that its plain form was given."""
        if self.plain is self:
            return typed
        model = onnx.ModelProto.FromString(self.serialized)
        del model.graph.output[:]
        model.graph.output.extend(onnx.ModelProto.FromString(typed).graph.output)
        return model.SerializeToString()


@dataclass(frozen=True)
class Fragment:
    """What one recipe drew."""

    nodes: list[onnx.NodeProto]
    reads: list[Tensor]
    results: list[str]
    view: NodeView
    drawn: dict[str, Tensor] = field(default_factory=dict)
    """The data that it drew anew, by label."""
    feeders: Sequence[Fragment] = ()
    """Those that must come before it, since it reads its operands through them."""
    enclosed: Sequence[NodeView] = ()
    """The nodes under test in its subgraphs."""

    @property
    def views(self) -> tuple[NodeView, ...]:
        return (*self.enclosed, self.view)


class GraphDraw:
    def __init__(
        self,
        chooser: Chooser,
        opset: int,
        dtypes: Sequence[str],
        grown: bool,
        ops: Collection[str] = (),
    ) -> None:
        self.chooser, self.opset, self.dtypes = chooser, opset, dtypes
        self.grown = grown
        """Whether nodes feed each other, so that values must stay moderate."""
        self.ops = ops
        """Those that a graph grows from."""
        self.passing = chooser.pick("passing", _PASSING, (11, 7, 2)) if ops else None
        """What may pass between its nodes, besides moderate numbers."""
        self.fragments: list[Fragment] = []
        self.pool: dict[str, Tensor] = {}
        """The tensors that a further node may read, by a label that survives reduction."""
        self.data: dict[str, np.ndarray] = {}
        self.seed = chooser.pick("seed", SEEDS)
        self.room = Room() if not grown and chooser.pick(LARGE, (False, True), LARGE_ODDS) else None
        """Only a large case has any."""
        self.as_exported = self.seed % 5 == 1 or self.room is not None
        """Whether to lean toward what exporters write: float32, stored weights, nothing omitted."""
        self.style = chooser.pick("names", names.STYLES, names.WEIGHTS)
        self.called_again = chooser.answers.get(CALLS, 1) > 1
        """Whether to lean toward operands whose values and sizes another call can change."""
        self._counts: collections.Counter[str] = collections.Counter()

    def name(self, stem: str) -> str:
        """A new tensor name. Stems are letters only."""
        self._counts[stem] += 1
        plain = f"{stem}{self._counts[stem] - 1}"
        return names.styled(self.style, plain, self._counts.total() - 1)

    def checkpoint(self) -> Callable[[], None]:
        """A function that undoes what is drawn from now on, so a rebuilt case has equal names."""
        counts, data = self._counts.copy(), self.data.copy()

        def undo() -> None:
            self._counts, self.data = counts, data

        return undo

    def case(self, outputs: Sequence[str]) -> Case:
        tensors = (tensor for fragment in self.fragments for tensor in fragment.reads)
        nodes = [node for fragment in self.fragments for node in fragment.nodes]
        model, feeds = assembled(nodes, tensors, outputs, self.opset)
        views = tuple(view for fragment in self.fragments for view in fragment.views)
        return Case(model, feeds, views, self.chooser.choices, self.chooser.answers, self.data)


def alone(fragment: Fragment) -> Case:
    """The fragment as a case of its own, with what other fragments compute for it as inputs."""
    made = {name for node in fragment.nodes for name in node.output}
    tensors = [
        replace(t, form="input") if t.form == "computed" and t.name not in made else t
        for t in fragment.reads
    ]
    return Case(
        *assembled(fragment.nodes, tensors, fragment.results, fragment.view.opset), (fragment.view,)
    )


def assembled(
    nodes: Iterable[onnx.NodeProto], tensors: Iterable[Tensor], outputs: Iterable[str], opset: int
) -> tuple[onnx.ModelProto, dict[str, np.ndarray]]:
    model = onnx.ModelProto(ir_version=ir_version(opset))
    graph, feeds = model.graph, {}
    graph.name = "case"
    for name, tensor in {tensor.name: tensor for tensor in tensors}.items():
        if tensor.form == "input":
            feeds[name] = tensor.array
        if tensor.form in ("input", "listed"):
            _declare(graph.input.add(name=name), tensor, len(graph.input) - 1)
        if tensor.form in ("initializer", "listed"):
            graph.initializer.append(numpy_helper.from_array(tensor.array, name))
        if tensor.form == "constant":
            value = numpy_helper.from_array(tensor.array)
            graph.node.append(helper.make_node("Constant", [], [name], value=value))
    graph.node.extend(nodes)
    model.opset_import.extend(opset_imports(graph.node, opset))
    for name in outputs:
        graph.output.add(name=name)
    return model, feeds


def _declare(info: onnx.ValueInfoProto, tensor: Tensor, place: int) -> None:
    declared = info.type.tensor_type
    declared.elem_type = onnx_type(tensor.dtype)
    declared.shape.SetInParent()
    for axis, size in enumerate(tensor.shape):
        if axis in tensor.symbolic:
            declared.shape.dim.add(dim_param=f"n{place}_{axis}")
        else:
            declared.shape.dim.add(dim_value=size)
