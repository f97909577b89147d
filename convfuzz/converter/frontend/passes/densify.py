"""Writes out sparse initializers and sparse Constants in full."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import onnx
from onnx import helper, numpy_helper

from convfuzz.converter.errors import ModelError
from convfuzz.converter.frontend import limits
from convfuzz.converter.frontend.graphs import copy_of, graphs


def densified(model: onnx.ModelProto) -> onnx.ModelProto:
    if not any(graph.sparse_initializer or any(_sparse(graph)) for graph in graphs(model.graph)):
        return model
    dense = copy_of(model)
    for graph in graphs(dense.graph):
        graph.initializer.extend(map(_dense, graph.sparse_initializer))
        del graph.sparse_initializer[:]
        for attribute in _sparse(graph):
            attribute.CopyFrom(helper.make_attribute("value", _dense(attribute.sparse_tensor)))
    return dense


def _sparse(graph: onnx.GraphProto) -> Iterator[onnx.AttributeProto]:
    constants = (node for node in graph.node if node.op_type == "Constant")
    return (a for node in constants for a in node.attribute if a.name == "sparse_value")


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
