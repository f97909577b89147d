"""Parts of a model as models of their own, fed with the values that the oracle computed."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np
import onnx
from onnx import helper

from convfuzz.converter.frontend.graphs import copy_of
from convfuzz_schemas import listed_name
from convfuzz_strategies.cases.concrete import known_tensors, view_of
from convfuzz_strategies.drawing.graph import Case, assembled
from convfuzz_strategies.drawing.schemas import opset_of
from convfuzz_strategies.graphs.walking import reads
from convfuzz_strategies.traits.view import NodeView, Tensor

_NOT_TENSORS = frozenset(
    "SequenceConstruct SequenceEmpty SequenceErase SequenceInsert SequenceMap SplitToSequence "
    "Optional".split()
)


def described(node: onnx.NodeProto) -> str:
    return f"{node.op_type} node {node.name or next(filter(None, node.output), '')!r}"


def own_name(name: str) -> str:
    """That of a node's own result, where its readers are given another."""
    return f"{name} (own)"


def tensor_results(model: onnx.ModelProto) -> list[str]:
    """The names of all that the main graph computes, except sequences and optionals."""
    other: set[str] = set()
    names: list[str] = []
    for node in model.graph.node:
        passes_on = node.op_type in ("Identity", "Loop", "If", "OptionalGetElement")
        subgraphs = (attribute.g for attribute in node.attribute if attribute.HasField("g"))
        kinds = {o.type.WhichOneof("value") for graph in subgraphs for o in graph.output}
        inherited = passes_on and not other.isdisjoint(reads(node))
        if node.op_type in _NOT_TENSORS or inherited or kinds - {"tensor_type", None}:
            other.update(node.output)
        elif node.op_type != "Constant":
            names += filter(None, node.output)
    return names


def returning(
    model: onnx.ModelProto,
    names: Iterable[str],
    values: Mapping[str, np.ndarray],
    given: Mapping[str, np.ndarray] = {},
) -> bytes:
    """The model with these outputs: typed if their values are known, and else left unchecked.

    What is `given` becomes an input, in place of the result of that name.
    """
    model = copy_of(model)
    del model.graph.output[:], model.graph.value_info[:]
    for node in model.graph.node if given else ():
        node.output[:] = [own_name(name) if name in given else name for name in node.output]
    for name, array in given.items():
        dtype = helper.np_dtype_to_tensor_dtype(array.dtype)
        model.graph.input.append(helper.make_tensor_value_info(name, dtype, array.shape))
    for name in names:
        output = model.graph.output.add(name=name)
        output.type.SetInParent()
        if name in values:
            dtype = helper.np_dtype_to_tensor_dtype(values[name].dtype)
            output.type.CopyFrom(helper.make_tensor_type_proto(dtype, [None] * values[name].ndim))
    return model.SerializeToString()


class Pieces:
    def __init__(
        self,
        model: onnx.ModelProto,
        feeds: Mapping[str, np.ndarray],
        values: Mapping[str, np.ndarray],
    ) -> None:
        self._model, self._opset, self.values = model, opset_of(model), values
        self.nodes = list(model.graph.node)
        self._tensors = known_tensors(model, feeds)
        self._tensors |= {name: Tensor(name, array) for name, array in values.items()}
        self._producers = {name: i for i, node in enumerate(self.nodes) for name in node.output}
        self.testable = [i for i, n in enumerate(self.nodes) if any(o in values for o in n.output)]

    def op(self, index: int) -> str:
        return listed_name(self.nodes[index], self._opset)

    def array(self, name: str) -> np.ndarray:
        return self._tensors[name].array

    def views(self, *indices: int) -> list[NodeView]:
        views = (view_of(self.nodes[index], self._opset, self._tensors) for index in indices)
        return list(filter(None, views))

    def typed(self, case: Case) -> Case:
        """With its outputs declared, a case is run without ONNX's strict inference."""
        outputs = [output.name for output in case.model.graph.output]
        model = onnx.ModelProto.FromString(returning(case.model, outputs, self.values))
        return Case(model, case.feeds, case.nodes)

    def case(self, indices: Sequence[int], constant: bool = False) -> Case:
        """These nodes, with untyped outputs. With `constant`, small integer inputs are built in."""
        chosen = list(indices)
        for index in chosen:  # What is not a tensor cannot be fed, so it is made again.
            missing = {
                self._producers[n] for n in reads(self.nodes[index]) if n not in self._tensors
            }
            chosen += missing - set(chosen)
        nodes = [self.nodes[index] for index in sorted(chosen)]
        made = {name for node in nodes for name in node.output}
        read = dict.fromkeys(name for node in nodes for name in reads(node))
        tensors = {name: self._tensors[name] for name in read if name in self._tensors}
        for name, tensor in tensors.items():
            if name in made:
                tensors[name] = replace(tensor, form="computed")
            elif constant and tensor.array.dtype.kind in "iu" and tensor.array.size <= 32:
                tensors[name] = replace(tensor, form="initializer", symbolic=())
        final = {output.name for output in self._model.graph.output}
        results = [name for node in nodes for name in node.output if name in self.values]
        outputs = [name for name in results if name not in read or name in final]
        model, feeds = assembled(nodes, tensors.values(), outputs, self._opset)
        model.opset_import.extend(
            o for o in self._model.opset_import if o.domain not in ("", "ai.onnx")
        )
        called = {(node.domain, node.op_type) for node in nodes}
        if any((function.domain, function.name) in called for function in self._model.functions):
            model.functions.extend(self._model.functions)
            model.ir_version = self._model.ir_version
        views = (view_of(self.nodes[index], self._opset, tensors) for index in indices)
        return Case(model, feeds, tuple(filter(None, views)))
