"""A model in other float types, which the oracles run to gauge their own rounding."""

from __future__ import annotations

from collections.abc import Collection, Mapping

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from convfuzz.converter.frontend.graphs import copy_of, default_import, graphs, nodes_of
from convfuzz_schemas import onnx_schema, op_name

_DTYPE_ATTRIBUTES = ("to", "dtype", "output_datatype", "output_dtype", "softmax_precision")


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
    if (schema := onnx_schema(op_name(node, opset), opset)) is None:
        return list(node.input)
    slots = schema.inputs
    return [name for name, slot in zip(node.input, slots, strict=False) if len(slot.types) == 1]
