"""The nodes that a `paddle.nn` layer computes exactly, with weights of its own."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import onnx_ir as ir
from onnx_ir import DataType

from convfuzz.converter.frontend.passes.choose_weights import trains
from convfuzz.converter.runtime.train_mode import follows_the_layer
from convfuzz.converter.source import names
from convfuzz.converter.source.candidate import FLOATS, Candidate, Plain, require
from convfuzz.converter.source.program import (
    Argument,
    Code,
    Member,
    Weight,
    call,
    literal,
)

_MAX_EPSILON = float(np.float32(0.001))


def _layer(
    node: Candidate,
    kind: str,
    constructor: str,
    arguments: list[Argument],
    weight: Weight,
    bias: ir.Value | None,
    **statistics: ir.Value | None,
) -> Code:
    require(node.type().dtype in (None, DataType.FLOAT) and not node.type().is_empty)
    require(not node.facts[node.step.node.outputs[0]].is_empty)
    others = {"bias": bias, **statistics}
    weights = {"weight": weight} | {key: Weight(v) for key, v in others.items() if v}
    arguments = [*arguments, _attr("weight_attr", weight.value), _attr("bias_attr", bias)]
    name = names.of_layer([w.value for w in weights.values()], kind)
    return call(Member(name, constructor, arguments, weights), node.tensor())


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


def _convolution(node: Candidate) -> Code:
    get, rank = node.attributes.get, (node.type(1).rank or 0) - 2
    require(1 <= rank <= 3 and node.type().rank in (None, rank + 2))
    first, second, *kernel = node.weight(node.input(1), [None] * (rank + 2))
    groups, transposed = get("group", 1), node.op == "ConvTranspose"
    channels, maps = (first, second * groups) if transposed else (second * groups, first)
    if node.input(2):
        node.weight(node.input(2), [maps])
    strides, dilations = get("strides") or [1] * rank, get("dilations") or [1] * rank
    pads = get("pads") or [0] * 2 * rank
    require(get("auto_pad") == "NOTSET" or (get("auto_pad") == "VALID" and not any(pads)))
    require(len(strides) == len(dilations) == rank and len(pads) == 2 * rank)
    require(min(*strides, *dilations, groups) > 0 and min(pads) >= 0 and first % groups == 0)
    require(get("kernel_shape") in (None, kernel))
    require(not get("output_shape") and not any(get("output_padding") or ()))
    if pads[:rank] == pads[rank:]:
        padding = pads[:rank]
    else:
        require(rank > 1 and not transposed)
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
    return _layer(node, kind, constructor, arguments, _given(node.input(1)), node.input(2))


def _batch_normalization(node: Candidate) -> Code:
    get, rank = node.attributes.get, node.type().rank or 0
    _, scale, bias, mean, variance = node.inputs
    require(2 <= rank <= 5 and get("spatial", 1) and not get("training_mode"))
    require(len(node.step.node.outputs) == 1 and 0 <= get("epsilon", 0) <= _MAX_EPSILON)
    (channels,) = node.weight(scale, [None])
    for value in (bias, mean, variance):
        node.weight(value, [channels])
    # The kernel has no gradient for the statistics, nor for only one of the scale and the bias.
    variances = node.facts.constant(variance)
    require(node.facts.constant(mean) is not None and node.type().dtype)
    require(variances is not None and np.isfinite(variances).all())
    require((node.facts.constant(scale) is None) == (node.facts.constant(bias) is None))
    arguments = [
        _argument("num_features", channels),
        _argument("momentum", get("momentum"), 0.9),
        _argument("epsilon", get("epsilon"), 1e-5),
    ]
    constructor = f"nn.BatchNorm{max(rank - 2, 1)}D"
    return _layer(
        node, "bn", constructor, arguments, _given(scale), bias, _mean=mean, _variance=variance
    )


def _layer_normalization(node: Candidate) -> Code:
    get, x = node.attributes.get, node.type()
    (size,) = node.weight(node.input(1), [None])
    if node.input(2):
        node.weight(node.input(2), [size])
    require(x.shape and len(x.shape) > 1 and get("axis") in (-1, len(x.shape) - 1))
    # The scale may broadcast to the input, and in a fused node the input to the scale.
    require(x.shape and (x.shape[-1] == size or (size > 1 and not get("fused"))))
    require(get("stash_type") == DataType.FLOAT and 0 <= get("epsilon", 0) <= _MAX_EPSILON)
    require(len(node.step.node.outputs) == 1)
    arguments = [_argument("features", size), _argument("epsilon", get("epsilon"), 1e-5)]
    return _layer(node, "norm", "nn.LayerNorm", arguments, _given(node.input(1)), node.input(2))


def _linear(node: Candidate, bias: ir.Value | None, transposed: bool = False) -> Code:
    rows, columns = node.weight(node.input(1), [None, None])[:: -1 if transposed else 1]
    if bias:
        node.weight(bias, [columns])
    arguments = [_argument("in_features", rows), _argument("out_features", columns)]
    return _layer(node, "linear", "nn.Linear", arguments, _given(node.input(1), transposed), bias)


def _gemm(node: Candidate) -> Code:
    get = node.attributes.get
    require(get("alpha") == get("beta") == 1 and not get("transA"))
    return _linear(node, node.input(2), bool(get("transB")))


def _matmul_and_bias(node: Candidate) -> Plain:
    product = node.step.node.outputs[0]
    require(len(product.uses()) == 1 and not product.is_graph_output())
    ((add, index),) = product.uses()
    require(node.facts.steps[add].info.op == "Add" and add.graph is node.step.node.graph)
    return Plain(_linear(node, add.inputs[1 - index]), [add])


def _embedding(node: Candidate) -> Code:
    table = node.input(0)
    rows, columns = node.weight(table, [None, None])
    require(node.attributes["axis"] == 0 and node.operands.python(node.input(1)) is None)
    require(node.facts.constant(table) is None)
    weight = _given(table)
    arguments = [_argument("num_embeddings", rows), _argument("embedding_dim", columns)]
    name = names.of_layer([weight.value], "embedding")
    return call(Member(name, "ops.Embedding", arguments, {"weight": weight}), node.tensor(1))


def _dropout(node: Candidate) -> Code:
    outputs = node.step.node.outputs
    require(follows_the_layer(node.step.node) and node.type().dtype in FLOATS)
    require(not any(mask.uses() or mask.is_graph_output() for mask in outputs[1:]))
    given = node.facts.constant(node.input(1))
    require(node.input(1) is None or (given is not None and given.size == 1))
    ratio = node.attributes.get("ratio", 0.5) if given is None else float(given.item())
    require(0 <= ratio < 1)
    return call(Member("dropout", "nn.Dropout", [_argument("p", ratio)]), node.tensor())


LAYERS: dict[str, list[Callable[[Candidate], Code | Plain]]] = {
    "Conv": [_convolution],
    "ConvTranspose": [_convolution],
    "BatchNormalization": [_batch_normalization],
    "LayerNormalization": [_layer_normalization],
    "Gemm": [_gemm],
    "MatMul": [_matmul_and_bias, lambda node: _linear(node, None)],
    "Gather": [_embedding],
    "Dropout": [_dropout],
}
