"""Writes out sparse initializers and sparse Constants in full."""

from __future__ import annotations

import itertools
from collections.abc import Iterator

import numpy as np
import onnx
from onnx import numpy_helper

from convfuzz.converter.errors import ModelError
from convfuzz.converter.frontend import limits
from convfuzz.converter.frontend.graphs import copy_of, graphs


def densified(model: onnx.ModelProto) -> onnx.ModelProto:
    if not any(_sparse(model)) and not any(graph.sparse_initializer for graph in _graphs(model)):
        return model
    dense = copy_of(model)
    for graph in _graphs(dense):
        graph.initializer.extend(map(_dense, graph.sparse_initializer))
        del graph.sparse_initializer[:]
    for attribute in _sparse(dense):
        # A function's attribute keeps its name, since references use it.
        attribute.name = "value" if attribute.name == "sparse_value" else attribute.name
        attribute.type = onnx.AttributeProto.TENSOR
        if not attribute.ref_attr_name:
            attribute.t.CopyFrom(_dense(attribute.sparse_tensor))
            attribute.ClearField("sparse_tensor")
    return dense


def _graphs(model: onnx.ModelProto) -> Iterator[onnx.GraphProto]:
    held = (a for function in model.functions for node in function.node for a in node.attribute)
    for graph in (model.graph, *(a.g for a in held if a.HasField("g"))):
        yield from graphs(graph)


def _sparse(model: onnx.ModelProto) -> Iterator[onnx.AttributeProto]:
    """The sparse attributes of Constants, and those by which functions pass one on."""
    nodes = (node for scope in (*_graphs(model), *model.functions) for node in scope.node)
    defaults = (a for function in model.functions for a in function.attribute_proto)
    attributes = itertools.chain((a for node in nodes for a in node.attribute), defaults)
    return (a for a in attributes if a.type == onnx.AttributeProto.SPARSE_TENSOR)


def _dense(sparse: onnx.SparseTensorProto) -> onnx.TensorProto:
    limits.check_size(sparse.dims)
    try:
        values, indices = map(numpy_helper.to_array, (sparse.values, sparse.indices))
        array = np.zeros(tuple(sparse.dims), values.dtype)
        # Indices are either flat, or a row of coordinates for each value.
        if indices.ndim == 1:
            array.reshape(-1)[indices] = values
        else:
            array[tuple(indices.T)] = values
    except (IndexError, TypeError, ValueError) as error:
        raise ModelError(
            f"the sparse tensor {sparse.values.name!r} is not valid: {error}"
        ) from error
    return numpy_helper.from_array(array, sparse.values.name)
