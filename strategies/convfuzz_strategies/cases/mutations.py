"""Invalid cases: a valid one-node case with one rule of the spec broken.

Each rule yields only changes that the op's schema or its text forbids. What the spec merely leaves
undefined, such as a repeated axis of Slice, is no rule.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import onnx
from onnx import helper

from convfuzz_strategies.cases.concrete import known_tensors
from convfuzz_strategies.cases.forms import has_constant_node
from convfuzz_strategies.cases.seeded import Builder
from convfuzz_strategies.drawing.choices import Chooser, Rejected
from convfuzz_strategies.drawing.graph import Case, assembled
from convfuzz_strategies.drawing.schemas import FLOATS, PADDLE_DTYPES
from convfuzz_strategies.drawing.values import fitted
from convfuzz_strategies.traits.predicates import Trait
from convfuzz_strategies.traits.view import NodeView, Tensor

BROKEN_RULE = Trait("broken rule")
"""The trait that marks an invalid case, and names what is wrong with it."""


@dataclass(frozen=True, eq=False)
class Broken(Case):
    valid: Case | None = None
    """The case before its rule was broken."""


@dataclass(frozen=True)
class Change:
    operands: Mapping[int, np.ndarray] = field(default_factory=dict)
    attributes: Mapping[str, Any] = field(default_factory=dict)
    """None removes an attribute."""
    count: int | None = None
    """How many inputs the node is left with. Further ones repeat the first."""


Changes = Iterator[Change]

_FAR = 10**9
_BROADCASTING = frozenset({
    "Add", "And", "BitShift", "BitwiseAnd", "BitwiseOr", "BitwiseXor", "Div", "Equal", "Greater",
    "GreaterOrEqual", "Less", "LessOrEqual", "Max", "Mean", "Min", "Mod", "Mul", "Or", "Pow",
    "Sub", "Sum", "Where", "Xor",
})  # fmt: skip
_BROADCAST_TO_ANOTHER = {
    "PRelu": ("slope",),
    "Gemm": ("C",),
    "LayerNormalization": ("Scale", "B"),
    "RMSNormalization": ("scale",),
}
_RECURRENT = {"W": 2, "R": 2, "B": 1, "sequence_lens": 0}
# Operands with an axis whose size follows from another operand, or from an attribute.
_TIED_AXES: dict[str, dict[str, int]] = {
    "BatchNormalization": {"scale": 0, "B": 0},
    "Conv": {"W": 1, "B": 0},
    "ConvInteger": {"w": 1},
    "ConvTranspose": {"W": 0, "B": 0},
    "Det": {"X": -1},
    "GridSample": {"grid": 0},
    "GRU": _RECURRENT,
    "InstanceNormalization": {"scale": 0, "B": 0},
    "LSTM": _RECURRENT,
    "MatMul": {"A": -1},
    "MatMulInteger": {"A": -1},
    "NegativeLogLikelihoodLoss": {"target": 0, "weight": 0},
    "OneHot": {"values": 0},
    "Pad": {"pads": 0},
    "QLinearConv": {"w": 1, "B": 0},
    "QLinearMatMul": {"a": -1},
    "ReverseSequence": {"sequence_lens": 0},
    "RNN": _RECURRENT,
    "RoiAlign": {"batch_indices": 0, "rois": 1},
    "Scatter": {"updates": 0},
    "ScatterElements": {"updates": 0},
    "ScatterND": {"updates": 0},
    "Slice": {"ends": 0},
    "SoftmaxCrossEntropyLoss": {"labels": 0, "weights": 0},
    "Tile": {"repeats": 0},
}
_MIXED_OPERANDS = ("Loop", "Scan", "SequenceMap")


def _set(node: NodeView, name: str, values: Any) -> Change:
    """New values for an attribute or an input, whichever this version has."""
    if (index := node.schema.input_index(name)) is None:
        return Change(attributes={name: np.asarray(values).tolist()})
    return Change({index: np.asarray(values, node.get(name).dtype)})


def _with_last(values: Any, last: int) -> np.ndarray:
    array = np.array(values)
    array.flat[-1] = last
    return array


def _operands(node: NodeView) -> dict[int, Tensor]:
    return {index: tensor for index, tensor in enumerate(node.inputs) if tensor}


def _axis_out_of_range(node: NodeView) -> Changes:
    if 0 not in _operands(node):
        return
    if node.op in ("QuantizeLinear", "DequantizeLinear") and node.arrays[1].size <= 1:
        return  # The axis is ignored.
    rank = node.x.ndim + (node.op == "OneHot")
    rank += len(node.values("axes")) if node.op == "Unsqueeze" else 0
    # These cut the shape in two at the axis, so that one more position makes sense.
    cuts = node.op == "Flatten" or (node.op.endswith("max") and node.version < 11)
    for name in ("axis", "axes", "perm"):
        if node.values(name):
            for axis in (rank + cuts, -rank - 1):
                yield _set(node, name, _with_last(node.get(name), axis))


def _duplicate_axis(node: NodeView) -> Changes:
    if node.op == "Unsqueeze" and (axes := node.values("axes")):
        yield _set(node, "axes", [*axes, axes[0]])
        if node.version >= 11 and axes[0] >= 0:
            yield _set(node, "axes", [*axes, axes[0] - node.x.ndim - len(axes) - 1])
    if node.op == "Transpose" and len(perm := node.values("perm")) > 1:
        yield _set(node, "perm", _with_last(perm, perm[0]))


def _index_out_of_range(node: NodeView) -> Changes:
    if node.op in ("SequenceAt", "SequenceErase", "SequenceInsert") and node.values("position"):
        yield from (_set(node, "position", position) for position in (100, -100))
    if not node.op.startswith(("Gather", "Scatter")) or not node.values("indices"):
        return
    indices = node.get("indices")
    last = node.get("batch_dims", 0) + indices.shape[-1] - 1 if node.op.endswith("ND") else None
    size = node.x.shape[node.get("axis", last)]
    for index in (size, -size - 1, _FAR) if node.x.size else ():
        yield _set(node, "indices", _with_last(indices, index))


def _longer(array: np.ndarray, axis: int) -> np.ndarray:
    shape = list(array.shape)
    shape[axis] += 1
    return fitted(array, array.dtype.name, shape)


def _mismatched_shapes(node: NodeView) -> Changes:
    operands = _operands(node)
    tied = dict(_TIED_AXES.get(node.op, {}))
    if node.op == "Gemm":
        tied["A"] = 0 if node.get("transA") else 1
    for name, axis in tied.items():
        index = node.schema.input_index(name)
        if index is not None and index in operands and operands[index].rank > max(axis, 0):
            yield Change({index: _longer(operands[index].array, axis)})
    for index, tensor in reversed(operands.items()):
        others = [other.shape for i, other in operands.items() if i != index]
        for axis in range(-1, -tensor.rank - 1, -1):
            if node.op in _BROADCASTING:
                facing = [shape[axis] for shape in others if len(shape) >= -axis]
                clash = tensor.shape[axis] > 0 and any(
                    size not in (1, tensor.shape[axis] + 1) for size in facing
                )
            elif node.op == "Concat":
                clash = bool(others) and (axis - node.get("axis")) % tensor.rank != 0
            else:
                name = node.schema.input_slot(index).name
                clash = name in _BROADCAST_TO_ANOTHER.get(node.op, ()) and tensor.shape[axis] > 1
            if clash:
                yield Change({index: _longer(tensor.array, axis)})
        if node.op == "Concat" and others and tensor.rank < 9:
            yield Change({index: tensor.array[..., None]})


def _impossible_size(node: NodeView) -> Changes:
    if node.op == "Reshape" and node.x.size:
        yield _set(node, "shape", [node.x.size + 1])
        yield _set(node, "shape", [-1, -1])
    elif node.op == "Expand" and node.x.ndim and node.x.shape[-1] > 1:
        yield _set(node, "shape", [node.x.shape[-1] + 1])
    elif node.op == "Squeeze" and node.values("axes"):
        yield from (_set(node, "axes", [axis]) for axis, n in enumerate(node.x.shape) if n > 1)
    elif node.op == "Split" and (sizes := node.values("split")):
        yield _set(node, "split", _with_last(sizes, sizes[-1] + 1))
    elif node.op == "TopK":
        name = "k" if "k" in node.attributes else "K"
        yield _set(node, name, _with_last(node.get(name), node.x.shape[node.get("axis")] + 1))
    elif node.op == "Slice" and node.values("steps"):
        yield _set(node, "steps", _with_last(node.get("steps"), 0))
    elif node.op == "ConstantOfShape" and node.x.size:
        yield _set(node, "input", _with_last(node.x, -1))


def _cast(tensor: Tensor, dtype: str) -> np.ndarray:
    with np.errstate(invalid="ignore"):
        return fitted(tensor.array, dtype, tensor.shape)


def _sharing_a_type(node: NodeView, index: int) -> dict[int, Tensor]:
    slot = node.schema.input_slot
    return {i: t for i, t in _operands(node).items() if slot(i).variable == slot(index).variable}


def _mismatched_dtypes(node: NodeView) -> Changes:
    for index, tensor in _operands(node).items() if node.op not in _MIXED_OPERANDS else ():
        if index > min(_sharing_a_type(node, index)):
            allowed = [d for d in node.schema.input_slot(index).dtypes if d in PADDLE_DTYPES]
            for dtype in [dtype for dtype in allowed if dtype != tensor.dtype][:2]:
                yield Change({index: _cast(tensor, dtype)})


def _takes_indices(node: NodeView, index: int) -> bool:
    return set(node.schema.input_slot(index).dtypes) in ({"int64"}, {"int32", "int64"})


def _float_index(node: NodeView) -> Changes:
    for index, tensor in _operands(node).items():
        if _takes_indices(node, index):
            yield Change({index: _cast(tensor, "float32")})


def _forbidden_dtype(node: NodeView) -> Changes:
    for index in _operands(node):
        group, allowed = _sharing_a_type(node, index), node.schema.input_slot(index).dtypes
        if index == min(group):
            dtypes = [dtype for dtype in ("float32", "int32", "bool") if dtype not in allowed]
            for dtype in dtypes:
                if not (dtype in FLOATS and _takes_indices(node, index)):
                    yield Change({i: _cast(tensor, dtype) for i, tensor in group.items()})


def _too_few_inputs(node: NodeView) -> Changes:
    if least := onnx.defs.get_schema(node.op, node.opset).min_input:
        yield Change(count=least - 1)


def _too_many_inputs(node: NodeView) -> Changes:
    slots = node.schema.inputs
    if 0 in _operands(node) and len(node.inputs) == len(slots) and not slots[-1].variadic:
        yield Change(count=len(slots) + 1)


def _missing_attribute(node: NodeView) -> Changes:
    for name, attribute in sorted(node.schema.attributes.items()):
        if attribute.required and attribute.type != onnx.AttributeProto.GRAPH:
            yield Change(attributes={name: None})


# Each rule with its weight. Those that every op has would otherwise crowd out the rest.
RULES: dict[str, tuple[Callable[[NodeView], Changes], int]] = {
    "axis out of range": (_axis_out_of_range, 6),
    "duplicate axis": (_duplicate_axis, 6),
    "index out of range": (_index_out_of_range, 8),
    "mismatched shapes": (_mismatched_shapes, 8),
    "impossible size": (_impossible_size, 6),
    "mismatched dtypes": (_mismatched_dtypes, 3),
    "float index": (_float_index, 3),
    "forbidden dtype": (_forbidden_dtype, 2),
    "too few inputs": (_too_few_inputs, 1),
    "too many inputs": (_too_many_inputs, 1),
    "missing attribute": (_missing_attribute, 1),
}


def invalid(builder: Builder) -> Builder:
    """A pattern's builder breaks a rule by itself, and says so in the case's traits."""

    def build(chooser: Chooser) -> Case:
        case = builder(chooser)
        if BROKEN_RULE in case.traits:
            return case
        if case.pattern or len(case.nodes) != 1:
            raise Rejected("only a lone node can have a rule broken")
        changes = {rule: list(ways(case.nodes[0])) for rule, (ways, _) in RULES.items()}
        rules = [rule for rule in RULES if changes[rule]]
        rule = chooser.pick("rule", rules, [RULES[rule][1] for rule in rules])
        way = chooser.pick("rule.way", range(len(changes[rule])))
        return _changed(case, rule, changes[rule][way])

    return build


def _changed(case: Case, rule: str, change: Change) -> Broken:
    (view,) = case.nodes
    tensors = known_tensors(case.model, case.feeds)
    model = onnx.ModelProto.FromString(case.serialized)
    nodes = [node for node in model.graph.node if node.output[0] not in tensors]
    node = next((node for node in nodes if tuple(node.output) == view.outputs), None)
    if node is None:
        raise Rejected("the node is a constant")
    inputs = list(view.inputs)
    for index, array in change.operands.items():
        tensor = _operands(view)[index]
        # Under a name of its own, since the old tensor may be another operand too.
        name = tensor.name + "0"
        while name.encode() in case.serialized or name in tensors:
            name += "0"
        storable = tensor.form != "constant" or has_constant_node(array.dtype.name, case.opset)
        form = tensor.form if storable else "initializer"
        inputs[index] = tensors[name] = replace(tensor, name=name, array=array, form=form)
        node.input[index] = name
    if change.count is not None:
        inputs = [*inputs, *inputs[:1]][: change.count]
        node.input[:] = [*node.input, *node.input[:1]][: change.count]
    attributes = [a for a in node.attribute if a.name not in change.attributes]
    given = {name: value for name, value in change.attributes.items() if value is not None}
    attributes += [helper.make_attribute(name, value) for name, value in given.items()]
    del node.attribute[:]
    node.attribute.extend(attributes)
    outputs = [output.name for output in model.graph.output]
    read = dict.fromkeys([*(name for node in nodes for name in _reads(node)), *outputs])
    kept = {k: v for k, v in view.attributes.items() if k not in change.attributes}
    return Broken(
        *assembled(nodes, [tensors[name] for name in read if name in tensors], outputs, case.opset),
        nodes=(replace(view, attributes=kept | given, inputs=tuple(inputs)),),
        choices=case.choices,
        answers=case.answers,
        data=case.data,
        traits={BROKEN_RULE: rule},
        valid=case,
    )


def _reads(node: onnx.NodeProto) -> Iterator[str]:
    yield from node.input
    for graph in (attribute.g for attribute in node.attribute if attribute.HasField("g")):
        yield from (output.name for output in graph.output)
        yield from (name for inner in graph.node for name in _reads(inner))
