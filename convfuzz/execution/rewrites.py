"""Variants of a model that the oracles run to gauge their own rounding."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from convfuzz.converter.graphs import copy_of, default_import, graphs, nodes_of

_FLOATS = (TensorProto.FLOAT16, TensorProto.BFLOAT16, TensorProto.FLOAT, TensorProto.DOUBLE)
_DTYPE_ATTRIBUTES = ("to", "dtype", "output_datatype", "output_dtype", "softmax_precision")
_LAST_RANDOM_OPSET = 21
"""onnxruntime has no RandomUniformLike past this, so later models get their noise from a table."""
_NOISE_PERIOD = 1021


@np.errstate(all="ignore")
def retyped(
    model: onnx.ModelProto, feeds: Mapping[str, np.ndarray], old: Collection[int], new: int
) -> tuple[onnx.ModelProto, dict[str, np.ndarray]]:
    """The case with floats of the `old` types as `new`, wherever the schema has a choice."""
    model, dtype = copy_of(model), helper.tensor_dtype_to_np_dtype(new)
    opset, nodes = default_import(model).version, list(nodes_of(model))
    pinned = {name for node in nodes for name in _pinned_inputs(node, opset)}

    def convert(tensor: TensorProto) -> None:
        if tensor.data_type in old:
            array = numpy_helper.to_array(tensor).astype(dtype)
            tensor.CopyFrom(numpy_helper.from_array(array, tensor.name))

    for graph in graphs(model.graph):
        del graph.value_info[:]
        for tensor in graph.initializer:
            if tensor.name not in pinned:
                convert(tensor)
        for info in (*graph.input, *graph.output):
            if info.type.tensor_type.elem_type in old and info.name not in pinned:
                info.type.tensor_type.elem_type = new
    for node in nodes:
        for attribute in node.attribute if pinned.isdisjoint(node.output) else ():
            if attribute.HasField("t"):
                convert(attribute.t)
            elif attribute.name in _DTYPE_ATTRIBUTES and attribute.i in old:
                attribute.i = new
    for output in model.graph.output:
        output.ClearField("type")
    kinds = [helper.tensor_dtype_to_np_dtype(kind) for kind in old]
    return model, {
        name: array.astype(dtype) if array.dtype in kinds and name not in pinned else array
        for name, array in feeds.items()
    }


def stash_exactly(model: onnx.ModelProto) -> None:
    """Let a float64 GroupNormalization round its input to `stash_type`, and nothing after that.

    Both oracles take the variance in that type as E[x²] - E[x]², which cancels.
    """
    if default_import(model).version < 21:
        return
    nodes = model.graph.node
    for index in reversed([i for i, n in enumerate(nodes) if n.op_type == "GroupNormalization"]):
        node = nodes[index]
        if not any(attribute.name == "stash_type" for attribute in node.attribute):
            node.attribute.append(helper.make_attribute("stash_type", TensorProto.FLOAT))
        stash = next(attribute for attribute in node.attribute if attribute.name == "stash_type")
        narrow, wide = f"convfuzz narrow {index}", f"convfuzz wide {index}"
        rounding = helper.make_node("Cast", node.input[:1], [narrow], to=stash.i)
        node.input[0], stash.i = wide, TensorProto.DOUBLE
        nodes.insert(index, helper.make_node("Cast", [narrow], [wide], to=TensorProto.DOUBLE))
        nodes.insert(index, rounding)


def _pinned_inputs(node: onnx.NodeProto, opset: int) -> list[str]:
    if not onnx.defs.has(node.op_type, opset):
        return list(node.input)
    slots = onnx.defs.get_schema(node.op_type, opset).inputs
    return [name for name, slot in zip(node.input, slots, strict=False) if len(slot.types) == 1]


def jittered(
    model: onnx.ModelProto,
    rounding: Mapping[str, str],
    exempt: Collection[str],
    sizes: Mapping[str, float],
    bounds: tuple[float, float],
    seed: int,
    spare_whole: bool,
) -> onnx.ModelProto:
    """The model, which has inferred types, with noise wherever an implementation may round.

    That is on the results of every op that is not exact, and on the data that an op sums. The
    noise is uniform within `bounds`, times the relative size that `sizes` gives for its dtype.
    `spare_whole` leaves whole numbers as they are, since real models count with floats.
    """
    graph = model.graph
    infos = (*graph.input, *graph.value_info, *graph.output)
    types = {info.name: info.type.tensor_type.elem_type for info in infos}
    types |= {tensor.name: tensor.data_type for tensor in graph.initializer}
    nodes: list[onnx.NodeProto] = []

    def add(op: str, *inputs: str, **attributes: Any) -> str:
        nodes.append(helper.make_node(op, inputs, [f"convfuzz jitter {len(nodes)}"], **attributes))
        return nodes[-1].output[0]

    def constant(value: Any, kind: int = TensorProto.INT64) -> str:
        array = np.asarray(value, helper.tensor_dtype_to_np_dtype(kind))
        return add("Constant", value=numpy_helper.from_array(array))

    def uniform(like: str, kind: int, low: float, high: float) -> str:
        if default_import(model).version <= _LAST_RANDOM_OPSET:
            return add("RandomUniformLike", like, low=low, high=high, seed=float(seed + len(nodes)))
        table = np.random.default_rng(seed + len(nodes)).uniform(low, high, _NOISE_PERIOD)
        places = add("Range", constant(0), add("Size", like), constant(1))
        flat = add("Gather", constant(table, kind), add("Mod", places, constant(_NOISE_PERIOD)))
        return add("Reshape", flat, add("Shape", like), allowzero=1)

    def noise(like: str, kind: int, size: float) -> str:
        drawn = uniform(like, kind, *(bound * size for bound in bounds))
        if not spare_whole:
            return drawn
        fractional = add("Greater", add("Ceil", like), add("Floor", like))
        return add("Mul", drawn, add("Cast", fractional, to=kind))

    def noisy(name: str, kind: int, absolute: float) -> str:
        size = sizes[helper.tensor_dtype_to_np_dtype(kind).name]
        half = kind in _FLOATS[:2]
        value = add("Cast", name, to=TensorProto.FLOAT) if half else name
        # exp(n) is 1 + n, which as a float32 attribute would be 1 for the noise of a float64.
        exact, wide = value, TensorProto.FLOAT if half else kind
        value = add("Mul", value, add("Exp", noise(exact, wide, size)))
        value = add("Add", value, noise(exact, wide, size * absolute)) if absolute else value
        return add("Cast", value, to=kind) if half else value

    for original in graph.node:
        node = onnx.NodeProto()
        node.CopyFrom(original)
        how = rounding.get(node.op_type, "sums")
        for index, name in enumerate(node.input if how == "sums" else ()):
            if types.get(name) in _FLOATS and name not in exempt:
                node.input[index] = noisy(name, types[name], 0)
        nodes.append(node)
        for index, name in enumerate(node.output if how != "exact" else ()):
            if types.get(name) in _FLOATS:
                node.output[index] = f"{name} before convfuzz jitter"
                noisy(node.output[index], types[name], 0.1 if how == "pointwise" else 0)
                nodes[-1].output[0] = name
    del graph.node[:], graph.value_info[:]
    graph.node.extend(nodes)
    return model
