"""A reproducer's model in ONNX's text format, which does not say how a tensor is stored.

A converter may read raw bytes and typed fields by different code, so the storage is part of a case.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

import numpy as np
import onnx
from onnx import numpy_helper

from convfuzz.converter.frontend.graphs import graphs, nodes_of


def from_text(text: str) -> onnx.ModelProto:
    """Its tensors are raw bytes, as those of recipes and exporters are."""
    model = onnx.parser.parse_model(text)
    for tensor in _tensors(model):
        tensor.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(tensor), tensor.name))
    return model


def exact_text(model: onnx.ModelProto) -> str | None:
    """None if it would not read back exactly, as with some floats, names and typed fields."""
    text = onnx.printer.to_text(model)
    with contextlib.suppress(onnx.parser.ParseError, ValueError):
        back = from_text(text)
        if onnx.printer.to_text(back) == text and _numbers(back) == _numbers(model):
            return text
    return None


def _attributes(model: onnx.ModelProto) -> Iterator[onnx.AttributeProto]:
    return (attribute for node in nodes_of(model) for attribute in node.attribute)


def _tensors(model: onnx.ModelProto) -> Iterator[onnx.TensorProto]:
    yield from (tensor for graph in graphs(model.graph) for tensor in graph.initializer)
    yield from (attribute.t for attribute in _attributes(model) if attribute.HasField("t"))


def _numbers(model: onnx.ModelProto) -> list[bytes]:
    floats = (np.array([a.f, *a.floats]).tobytes() for a in _attributes(model))
    return [*floats, *(tensor.raw_data for tensor in _tensors(model))]
