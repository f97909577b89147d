"""Weights that travel beside their model, since a protobuf message holds no more than 2 GB."""

from __future__ import annotations

import onnx
from onnx import numpy_helper

from convfuzz.sandbox import wire

DETACHED = "convfuzz: an initializer"
"""The doc string of an input that stands for such a weight."""


def attach_weights(model: onnx.ModelProto, calls: list[dict[str, wire.Packed]]) -> None:
    """Move them from the inputs of the calls back into the model."""
    inputs = model.graph.input
    for index in reversed([i for i, info in enumerate(inputs) if info.doc_string == DETACHED]):
        name = inputs.pop(index).name
        packed, *_ = [feeds.pop(name) for feeds in calls]
        model.graph.initializer.add().CopyFrom(numpy_helper.from_array(wire.unpacked(packed), name))
