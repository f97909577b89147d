"""The nodes that a Paddle layer or a public function computes exactly, and how each is written.

Each entry declines whatever its lowering has to work around. The lowering then writes the node.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx_ir as ir
from onnx_ir import DataType

from convfuzz.converter.frontend.passes.choose_weights import trains
from convfuzz.converter.runtime.step import Step
from convfuzz.converter.runtime.train_mode import follows_the_layer
from convfuzz.converter.source import names
from convfuzz.converter.source.facts import Type
from convfuzz.converter.source.operands import Operands
from convfuzz.converter.source.program import (
    Argument,
    Code,
    Member,
    Weight,
    call,
    dtype_text,
    joined,
    literal,
)

_FLOATS = (DataType.FLOAT, DataType.DOUBLE)
_NUMBERS = (*_FLOATS, DataType.INT32, DataType.INT64)
_MAX_EPSILON = float(np.float32(0.001))
_MAX_RANK = 6

_OPERATORS = {"Add": "+", "Sum": "+", "Sub": "-", "Mul": "*", "Div": "/"}
_COMPARISONS = {"Less": "<", "LessOrEqual": "<=", "Greater": ">", "GreaterOrEqual": ">="}
_FUNCTIONS = {"Sigmoid": "F.sigmoid", "Softsign": "F.softsign"} | {
    op: f"paddle.{op.lower()}"
    for op in "Abs Ceil Cos Floor Log Reciprocal Sin Tan Tanh Erf".split()
}


class _Declined(Exception):
    pass


def _require(condition: object) -> None:
    if not condition:
        raise _Declined


@dataclass
class Plain:
    code: Code
    absorbed: list[ir.Node] = field(default_factory=list)
    """Later nodes that the code stands for too. Its result is that of the last."""


class _Node:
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
            raise _Declined
        array = self.facts.arrays[value]
        _require(array.dtype == np.float32 and array.size and array.ndim == len(shape))
        _require(all(n in (None, size) for n, size in zip(shape, array.shape, strict=True)))
        _require(len(value.uses()) == 1 and not value.is_graph_output())
        return array.shape

    def layer(
        self,
        kind: str,
        constructor: str,
        arguments: list[Argument],
        weight: Weight,
        bias: ir.Value | None,
        **statistics: ir.Value | None,
    ) -> Code:
        _require(self.type().dtype in (None, DataType.FLOAT) and not self.type().is_empty)
        _require(not self.facts[self.step.node.outputs[0]].is_empty)
        others = {"bias": bias, **statistics}
        weights = {"weight": weight} | {key: Weight(v) for key, v in others.items() if v}
        arguments = [*arguments, _attr("weight_attr", weight.value), _attr("bias_attr", bias)]
        name = names.of_layer([w.value for w in weights.values()], kind)
        return call(Member(name, constructor, arguments, weights), self.tensor())


def _attr(name: str, value: ir.Value | None) -> Argument:
    frozen = "paddle.ParamAttr(trainable=False)"
    return Argument(name, "False" if value is None else "None" if trains(value) else frozen, "None")


def _argument(name: str, value: Any, default: Any = None) -> Argument:
    """A list of one number for every axis is that number."""
    if isinstance(value, list | tuple) and len(set(value)) == 1:
        value = value[0]
    return Argument(name, literal(value), None if default is None else literal(default))


def _given(weight: ir.Value | None, transposed: bool = False) -> Weight:
    assert weight is not None
    return Weight(weight, transposed)


def _convolution(node: _Node) -> Code:
    get, rank = node.attributes.get, (node.type(1).rank or 0) - 2
    _require(1 <= rank <= 3 and node.type().rank in (None, rank + 2))
    first, second, *kernel = node.weight(node.input(1), [None] * (rank + 2))
    groups, transposed = get("group", 1), node.op == "ConvTranspose"
    channels, maps = (first, second * groups) if transposed else (second * groups, first)
    if node.input(2):
        node.weight(node.input(2), [maps])
    strides, dilations = get("strides") or [1] * rank, get("dilations") or [1] * rank
    pads = get("pads") or [0] * 2 * rank
    _require(get("auto_pad") == "NOTSET" or (get("auto_pad") == "VALID" and not any(pads)))
    _require(len(strides) == len(dilations) == rank and len(pads) == 2 * rank)
    _require(min(*strides, *dilations, groups) > 0 and min(pads) >= 0 and first % groups == 0)
    _require(get("kernel_shape") in (None, kernel))
    _require(not get("output_shape") and not any(get("output_padding") or ()))
    if pads[:rank] == pads[rank:]:
        padding = pads[:rank]
    else:
        _require(rank > 1 and not transposed)
        padding = [pads[axis + side] for axis in range(rank) for side in (0, rank)]
    arguments = [
        _argument("in_channels", channels),
        _argument("out_channels", maps),
        _argument("kernel_size", kernel),
        _argument("stride", strides, 1),
        _argument("padding", padding, 0),
        _argument("dilation", dilations, 1),
        _argument("groups", groups, 1),
    ]
    constructor = f"nn.Conv{rank}D{'Transpose' * transposed}"
    kind = "deconv" if transposed else "conv"
    return node.layer(kind, constructor, arguments, _given(node.input(1)), node.input(2))


def _batch_normalization(node: _Node) -> Code:
    get, rank = node.attributes.get, node.type().rank or 0
    _, scale, bias, mean, variance = node.inputs
    _require(2 <= rank <= 5 and get("spatial", 1) and not get("training_mode"))
    _require(len(node.step.node.outputs) == 1 and 0 <= get("epsilon", 0) <= _MAX_EPSILON)
    (channels,) = node.weight(scale, [None])
    for value in (bias, mean, variance):
        node.weight(value, [channels])
    # The kernel has no gradient for the statistics, nor for only one of the scale and the bias.
    variances = node.facts.constant(variance)
    _require(node.facts.constant(mean) is not None and node.type().dtype)
    _require(variances is not None and np.isfinite(variances).all())
    _require((node.facts.constant(scale) is None) == (node.facts.constant(bias) is None))
    arguments = [
        _argument("num_features", channels),
        _argument("momentum", get("momentum"), 0.9),
        _argument("epsilon", get("epsilon"), 1e-5),
    ]
    constructor = f"nn.BatchNorm{max(rank - 2, 1)}D"
    return node.layer(
        "bn", constructor, arguments, _given(scale), bias, _mean=mean, _variance=variance
    )


def _layer_normalization(node: _Node) -> Code:
    get, x = node.attributes.get, node.type()
    (size,) = node.weight(node.input(1), [None])
    if node.input(2):
        node.weight(node.input(2), [size])
    _require(x.shape and len(x.shape) > 1 and get("axis") in (-1, len(x.shape) - 1))
    # The scale may broadcast to the input, and in a fused node the input to the scale.
    _require(x.shape and (x.shape[-1] == size or (size > 1 and not get("fused"))))
    _require(get("stash_type") == DataType.FLOAT and 0 <= get("epsilon", 0) <= _MAX_EPSILON)
    _require(len(node.step.node.outputs) == 1)
    arguments = [_argument("features", size), _argument("epsilon", get("epsilon"), 1e-5)]
    return node.layer("norm", "nn.LayerNorm", arguments, _given(node.input(1)), node.input(2))


def _linear(node: _Node, bias: ir.Value | None, transposed: bool = False) -> Code:
    rows, columns = node.weight(node.input(1), [None, None])[:: -1 if transposed else 1]
    if bias:
        node.weight(bias, [columns])
    arguments = [_argument("in_features", rows), _argument("out_features", columns)]
    return node.layer("linear", "nn.Linear", arguments, _given(node.input(1), transposed), bias)


def _gemm(node: _Node) -> Code:
    get = node.attributes.get
    _require(get("alpha") == get("beta") == 1 and not get("transA"))
    return _linear(node, node.input(2), bool(get("transB")))


def _matmul_and_bias(node: _Node) -> Plain:
    product = node.step.node.outputs[0]
    _require(len(product.uses()) == 1 and not product.is_graph_output())
    ((add, index),) = product.uses()
    _require(node.facts.steps[add].info.op == "Add" and add.graph is node.step.node.graph)
    return Plain(_linear(node, add.inputs[1 - index]), [add])


def _matmul(node: _Node) -> Code:
    a, b = node.type(0), node.type(1)
    _require(a.dtype in _FLOATS and a.dtype == b.dtype and not (a.is_empty or b.is_empty))
    _require(a.rank and b.rank and min(a.rank, b.rank) > 1 and b.rank in (2, a.rank))
    return joined([node.tensor(0), node.tensor(1)], " @ ")


def _embedding(node: _Node) -> Code:
    table = node.input(0)
    rows, columns = node.weight(table, [None, None])
    _require(node.attributes["axis"] == 0 and node.operands.python(node.input(1)) is None)
    _require(node.facts.constant(table) is None)
    weight = _given(table)
    arguments = [_argument("num_embeddings", rows), _argument("embedding_dim", columns)]
    name = names.of_layer([weight.value], "embedding")
    return call(Member(name, "ops.Embedding", arguments, {"weight": weight}), node.tensor(1))


def _dropout(node: _Node) -> Code:
    outputs = node.step.node.outputs
    _require(follows_the_layer(node.step.node) and node.type().dtype in _FLOATS)
    _require(not any(mask.uses() or mask.is_graph_output() for mask in outputs[1:]))
    given = node.facts.constant(node.input(1))
    _require(node.input(1) is None or (given is not None and given.size == 1))
    ratio = node.attributes.get("ratio", 0.5) if given is None else float(given.item())
    _require(0 <= ratio < 1)
    return call(Member("dropout", "nn.Dropout", [_argument("p", ratio)]), node.tensor())


def _operator(node: _Node) -> Code:
    _require(len(node.inputs) == 2)
    kinds = {node.type(0).dtype, node.type(1).dtype} - {None}
    _require(len(kinds) == 1 and kinds <= {*(_FLOATS if node.op == "Div" else _NUMBERS)})
    symbol = (_OPERATORS | _COMPARISONS)[node.op]
    codes = [node.tensor(0), node.tensor(1)]
    literals = [i for i in (0, 1) if node.operands.python(node.input(i)) is not None]
    for index in literals:
        # Paddle takes a Python number as a float32, and multiplies -0.0 by one to 0.0.
        number = node.operands.small(node.input(index))
        _require(len(literals) == 1 and kinds == {DataType.FLOAT} and node.op != "Mul")
        _require(number is not None and number.ndim == 0 and np.isfinite(number))
        codes[index] = (literal(number),)
    return joined(codes, f" {symbol} ")


def _function(node: _Node) -> Code:
    _require(node.type().dtype in _FLOATS)
    return call(_FUNCTIONS[node.op], node.tensor())


def _gelu(node: _Node) -> Code:
    tanh = node.attributes["approximate"] == "tanh"
    _require(node.attributes.get("fused") or (tanh and node.type().dtype in _FLOATS))
    return call("F.gelu", node.tensor(), *[("approximate=True",)] * tanh)


def _method(node: _Node, name: str, argument: str) -> Code:
    _require(node.type().dtype in _NUMBERS and node.operands.python(node.input(0)) is None)
    return (*node.tensor(), f".{name}({argument})")


def _transpose(node: _Node) -> Code:
    order = node.attributes.get("perm") or []
    _require(1 < len(order) <= _MAX_RANK and sorted(order) == list(range(len(order))))
    return _method(node, "transpose", literal(order))


def _reshape(node: _Node) -> Code:
    # Paddle reads a 0 in the shape as ONNX does only if the input is not empty.
    shape = node.operands.small(node.input(1))
    _require(node.type().is_fixed and not node.type().is_empty)
    _require(
        node.facts[node.step.node.outputs[0]].is_fixed and not node.attributes.get("allowzero")
    )
    _require(shape is not None and shape.ndim == 1 and 0 < shape.size <= _MAX_RANK)
    return _method(node, "reshape", literal(shape))


def _identity(node: _Node) -> Code:
    return node.tensor()


def _cast(node: _Node) -> Code:
    if node.attributes["to"] == node.type().dtype:
        return node.tensor()
    _require(node.attributes["to"] in _NUMBERS)
    return _method(node, "astype", dtype_text(DataType(node.attributes["to"])))


def _concat(node: _Node) -> Code:
    kinds = [node.facts[value] for value in node.inputs]
    _require(kinds[0].dtype in _FLOATS and len(kinds) > 1)
    _require(not any(kind.is_empty for kind in kinds))
    _require(all(node.operands.python(value) is None for value in node.inputs))
    parts = joined(map(node.operands.tensor, node.inputs))
    return call("paddle.concat", ("[", *parts, "]"), (f"axis={literal(node.attributes['axis'])}",))


_WRITERS: dict[str, Sequence[Callable[[_Node], Code | Plain]]] = {
    "Conv": [_convolution],
    "ConvTranspose": [_convolution],
    "BatchNormalization": [_batch_normalization],
    "LayerNormalization": [_layer_normalization],
    "Gemm": [_gemm],
    "MatMul": [_matmul_and_bias, lambda node: _linear(node, None), _matmul],
    "Gather": [_embedding],
    "Dropout": [_dropout],
    "Gelu": [_gelu],
    "Transpose": [_transpose],
    "Reshape": [_reshape],
    "Identity": [_identity],
    "Cast": [_cast],
    "Concat": [_concat],
    **{op: [_operator] for op in _OPERATORS | _COMPARISONS},
    **{op: [_function] for op in _FUNCTIONS},
}


def plain(step: Step, operands: Operands) -> Plain | None:
    for writer in _WRITERS.get(step.info.op, ()):
        try:
            written = writer(_Node(step, operands))
        except _Declined:
            continue
        return written if isinstance(written, Plain) else Plain(written)
    return None
