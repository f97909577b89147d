"""Reads a model file, and says what is wrong with one that cannot be read. Needs no Paddle."""

from __future__ import annotations

import contextlib
import io
import os
import re
import warnings
from pathlib import Path

import onnx
from onnx.serialization import registry

from convfuzz.converter.errors import ModelError
from convfuzz.converter.frontend import external_data, limits
from convfuzz.converter.frontend.graphs import graphs
from convfuzz.files import decoded

ModelSource = onnx.ModelProto | str | os.PathLike[str]

_NOT_MODELS = (
    (rb"\Z", "is empty"),
    (rb"\W*version https://git-lfs", "is a Git LFS pointer, not the model; run `git lfs pull`"),
    (rb"\W*<(!doctype )?html", "is an HTML page, not a model; download the raw file"),
    (rb"PK\x03\x04", "is a zip archive, not an ONNX model; unpack or export it first"),
    (
        rb"\W{,200}i\0*r\0*(_\0*)?v",  # ir_version, in any text format and encoding
        "is text that is damaged, or is not in the format that its extension names: "
        ".txt for ONNX's text format, .textproto for protobuf's, or .json",
    ),
    (rb"", "is not an ONNX model, or is damaged or truncated"),
)


def load_model(source: ModelSource) -> onnx.ModelProto:
    """The model, with its external data read in."""
    if isinstance(source, onnx.ModelProto):
        limits.check_model(source)
        external_data.require_loaded(source)
        return source
    path = Path(source)
    model = parsed_model(path)
    limits.check_model(model)
    external_data.load_external_data(model, path)
    return model


def parsed_model(path: Path) -> onnx.ModelProto:
    """The model in the format that its extension names, without its external data."""
    if path.is_dir():
        raise ModelError(f"{path} is a folder; name the .onnx file in it")
    try:
        content = path.read_bytes()
    except OSError as error:
        raise ModelError(f"cannot read {path}: {error.strerror}") from error
    suffix = path.suffix.lower()
    form = "onnxtxt" if suffix == ".txt" else registry.get_format_from_file_extension(suffix)
    # Each parser has error types of its own.
    with contextlib.suppress(Exception), warnings.catch_warnings(action="ignore"):
        data = content if form in (None, "protobuf") else decoded(content).encode()
        model = onnx.load(io.BytesIO(data), form, load_external_data=False)
        if model.HasField("graph") and model.opset_import and _is_sound(model):
            return model
    problems = (problem for start, problem in _NOT_MODELS if re.match(start, content, re.I))
    raise ModelError(f"{path} {next(problems)}")


def _is_sound(model: onnx.ModelProto) -> bool:
    """Protobuf hands over a name that is not UTF-8 as bytes, and any number as a version."""
    texts = [opset.domain for opset in model.opset_import]
    for graph in graphs(model.graph):
        infos = (*graph.input, *graph.output)
        texts += [value.name for value in (*infos, *graph.initializer)]
        texts += [dim.dim_param for info in infos for dim in info.type.tensor_type.shape.dim]
        for node in graph.node:
            texts += [node.op_type, node.domain, node.name, *node.input, *node.output]
            texts += [attribute.name for attribute in node.attribute]
    versions = all(0 <= opset.version < 2**31 for opset in model.opset_import)
    return versions and all(isinstance(text, str) for text in texts)
