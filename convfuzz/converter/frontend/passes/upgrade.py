"""Brings a model from before opset 7, where broadcasting had other rules, up to date."""

from __future__ import annotations

import onnx
from onnx import helper, version_converter

from convfuzz.converter.errors import UnsupportedError
from convfuzz.converter.frontend.graphs import copy_of, default_import, nodes_of
from convfuzz_schemas import is_contrib, op_name

OLDEST_OPSET = 7
_ASIDE = "convfuzz.aside"


def upgraded(model: onnx.ModelProto) -> onnx.ModelProto:
    opset = default_import(model).version
    if opset >= OLDEST_OPSET:
        return model
    model = _with_listed_initializers(model)
    # The version converter stops at a withdrawn op, but passes over those of other domains.
    model.opset_import.add(domain=_ASIDE, version=1)
    for node in nodes_of(model):
        if not node.domain and is_contrib(op_name(node, opset)):
            node.domain = _ASIDE
    try:
        model = version_converter.convert_version(model, OLDEST_OPSET)
    except (RuntimeError, version_converter.ConvertError) as error:
        raise UnsupportedError(f"cannot upgrade the model from opset {opset}: {error}") from error
    for node in nodes_of(model):
        if node.domain == _ASIDE:
            node.domain = ""
    return model


def _with_listed_initializers(model: onnx.ModelProto) -> onnx.ModelProto:
    """A copy that lists its initializers as inputs, which the version converter insists on."""
    copy = copy_of(model)
    listed = {info.name for info in copy.graph.input}
    copy.graph.input.extend(
        helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims)
        for tensor in copy.graph.initializer
        if tensor.name not in listed
    )
    return copy
