"""Gives a model's symbolic dimensions fixed sizes. Needs no Paddle."""

from __future__ import annotations

from collections.abc import Mapping

import onnx

from convfuzz.converter.errors import ModelError
from convfuzz.converter.frontend.graphs import graphs


def fix_sizes(model: onnx.ModelProto, sizes: Mapping[str, int]) -> None:
    """The names are those of the inputs' dimensions."""
    names = {dim.dim_param for info in model.graph.input for dim in info.type.tensor_type.shape.dim}
    for name in sorted(sizes.keys() - (names - {""})):
        known = ", ".join(sorted(names - {""})) or "none"
        raise ModelError(
            f"the model's inputs have no symbolic dimension {name!r}; they have {known}"
        )
    for graph in graphs(model.graph):
        for info in (*graph.input, *graph.output, *graph.value_info):
            for dim in info.type.tensor_type.shape.dim:
                if dim.dim_param in sizes:
                    dim.dim_value = sizes[dim.dim_param]
