"""Tells a model's weights from the numbers that belong to its formulas, by how each is used."""

from __future__ import annotations

import enum
import re
from collections.abc import Collection, Iterator
from typing import Literal, TypeAlias

import numpy as np
import onnx_ir as ir
from onnx.defs import OpSchema

from convfuzz.converter.errors import ModelError
from convfuzz.converter.frontend.schemas import node_signature

Trainable: TypeAlias = Literal["all"] | Collection[str] | None
"""The names of the values to train, every float, or None to decide by use."""

FROM_NODE = "convfuzz.from_node"
"""Marks an initializer that the model had as a Constant node."""
_TRAINS = "convfuzz.trains"

_MOVES = frozenset(
    "Cast CastLike Expand Flatten Identity Reshape Slice Split Squeeze Tile Transpose "
    "Unsqueeze".split()
)
_PRODUCTS = frozenset({"Conv", "ConvTranspose", "Einsum", "Gemm", "MatMul"})
_SUMS_AND_SCALINGS = frozenset({"Add", "Mul", "Sum"})
_FORMULAS = frozenset(
    "Div Equal Greater GreaterOrEqual Less LessOrEqual Loop Max Min Mod Range Scan Shape Size "
    "Sub".split()
)
# A lone number that is added or multiplied just before one of these is an epsilon or a factor.
_GUARDED = frozenset("Clip Erf Log Pow Reciprocal Softmax Sqrt Tanh".split())
# Operands, by the names that the schemas give them.
_WEIGHTS = re.compile(r"[WRBP]|slope|gamma|beta|[Ss]cale|(\w+_)?(weights?|bias|embedding)")
_SETTINGS = re.compile(
    r"min|max|ratio|roi|rois|scales|depth|values|constant_value|window|initial_[hc]|past\w*"
    r"|\w*(mask|_scales?|zero_points?|_cache|_threshold|_hertz)"
)
_NO_GRADIENT = OpSchema.DifferentiationCategory.NonDifferentiable
_MASKING = 9984
"""Masks add -10000 or less, which is this in bfloat16."""


class _Use(enum.Enum):
    WEIGHT = enum.auto()
    OTHER = enum.auto()
    SETTING = enum.auto()
    """An exponent, a bound or a statistic. Training it breaks the model, whatever else it is."""


def trains(value: ir.Value) -> bool:
    return value.meta.get(_TRAINS, False)


def choose_weights(graph: ir.Graph, opset: int, trainable: Trainable) -> None:
    """Mark the values that train. A Constant node among them becomes an initializer."""
    if trainable is not None and not trainable:
        return
    floats = dict(_floats(graph))
    if trainable is None:
        uses = _Uses(graph, opset)
        chosen = [value for value, tensor in floats.items() if uses.is_weight(value, tensor)]
    elif trainable == "all":
        chosen = [value for value in floats if not is_statistic(value)]
    else:
        if unknown := sorted(set(trainable) - {value.name for value in floats}):
            raise ModelError(
                f"cannot train {unknown}: the model has no floating-point initializer or "
                "Constant node of such a name"
            )
        chosen = [value for value in floats if value.name in trainable]
    for value in chosen:
        _stored(value, floats[value]).meta[_TRAINS] = True
    # Running statistics are not trained, but change in train mode, and so must be saved too.
    for value in floats.keys() - chosen:
        if is_statistic(value):
            _stored(value, floats[value])


def is_statistic(value: ir.Value) -> bool:
    return any(
        is_statistic(node.outputs[0])
        if node.op_type in ("Cast", "Identity")
        else node.op_type == "BatchNormalization" and index > 2
        for node, index in value.uses()
    )


def _floats(graph: ir.Graph) -> Iterator[tuple[ir.Value, ir.TensorProtocol]]:
    for scope in (graph, *graph.subgraphs()):
        constants = [node.outputs[0] for node in scope if node.op_type == "Constant"]
        for value in (*scope.initializers.values(), *constants):
            tensor = ir.convenience.get_const_tensor(value)
            if (
                tensor is not None
                and tensor.dtype.is_floating_point()
                and tensor.dtype.itemsize > 1
            ):
                yield value, tensor


def _stored(value: ir.Value, tensor: ir.TensorProtocol) -> ir.Value:
    if (node := value.producer()) is None:
        return value
    owner = node.graph
    assert owner is not None
    kind, shape = ir.TensorType(tensor.dtype), ir.Shape(tensor.shape.numpy())
    initializer = ir.Value(name=value.name, type=kind, shape=shape, const_value=tensor)
    initializer.meta[FROM_NODE] = True
    value.replace_all_uses_with(initializer, replace_graph_outputs=True)
    owner.remove(node, safe=True)
    owner.register_initializer(initializer)
    return initializer


class _Uses:
    def __init__(self, graph: ir.Graph, opset: int) -> None:
        self._opset = opset
        self._constant_nodes: set[ir.Node | None] = set()
        for node in ir.traversal.RecursiveGraphIterator(graph):
            if all(v is None or v.is_initializer() or self._is_constant(v) for v in node.inputs):
                self._constant_nodes.add(node)

    def _is_constant(self, value: ir.Value) -> bool:
        return value.producer() in self._constant_nodes

    def is_weight(self, value: ir.Value, tensor: ir.TensorProtocol) -> bool:
        if tensor.size == 0 or tensor.shape.rank() == 0:
            return False
        found, pending, seen = set(), [value], {value}
        while pending:
            for node, index in pending.pop().uses():
                use = self._use(node, index, tensor)
                # A weight may be transposed, cast or normalised before it meets an input.
                moved = node.op_type in _MOVES and index == 0
                computed = node in self._constant_nodes and tensor.size > 1
                if use is _Use.SETTING or not (moved or computed):
                    found.add(use)
                    continue
                pending += [output for output in node.outputs if output not in seen]
                seen.update(node.outputs)
                if any(output.is_graph_output() for output in node.outputs) and tensor.size > 1:
                    found.add(_Use.WEIGHT)
        return _Use.WEIGHT in found and _Use.SETTING not in found

    def _use(self, node: ir.Node, index: int, tensor: ir.TensorProtocol) -> _Use:
        op = node.op_type
        found = node_signature(node, self._opset)
        assert found is not None
        formal = found.schema.inputs[min(index, len(found.schema.inputs) - 1)]
        if op in _PRODUCTS or (op, index) == ("Gather", 0):
            return _Use.WEIGHT
        if (
            (op, index) == ("Pow", 1)
            or (op == "BatchNormalization" and index > 2)
            or (_SETTINGS.fullmatch(formal.name) and index > 0)
        ):
            return _Use.SETTING
        if op in _SUMS_AND_SCALINGS:
            is_weight = not (_is_in_formula(node) if tensor.size == 1 else _is_mask(tensor))
        elif op in _FORMULAS or formal.differentiation_category == _NO_GRADIENT:
            is_weight = False
        else:
            # Elsewhere, one number repeated is padding, a fill or a state to start from.
            is_weight = bool(_WEIGHTS.fullmatch(formal.name)) or _is_varied(tensor)
        return _Use.WEIGHT if is_weight else _Use.OTHER


def _is_in_formula(node: ir.Node) -> bool:
    """Whether a sum or a product with a lone number is something else than a learnt affine map."""
    sources = {source.op_type for source in node.predecessors()}
    if node.op_type == "Add" and sources & _PRODUCTS:
        return False  # The bias of a single unit.
    readers = node.outputs[0].uses()
    return bool(sources & {"Erf", "Tanh", "Sub"}) or any(
        reader.op_type in _GUARDED or (reader.op_type, index) == ("Div", 1)
        for reader, index in readers
    )


def _is_mask(tensor: ir.TensorProtocol) -> bool:
    return bool((np.abs(tensor.numpy().astype(np.float64)) >= _MASKING).any())


def _is_varied(tensor: ir.TensorProtocol) -> bool:
    array = tensor.numpy()
    return bool((array != array.flat[0]).any()) and not _is_mask(tensor)
