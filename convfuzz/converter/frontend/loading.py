"""Reads a model file, and says what is wrong with one that cannot be read. Needs no Paddle."""

from __future__ import annotations

import os
import warnings
from pathlib import Path

import onnx

from convfuzz.converter.errors import ModelError
from convfuzz.converter.frontend import limits
from convfuzz.converter.frontend.graphs import graphs

ModelSource = onnx.ModelProto | str | os.PathLike[str]

_NOT_MODELS = {
    b"version https://git-lfs": "is a Git LFS pointer, not the model; run `git lfs pull`",
    b"<!doctype html": "is an HTML page, not a model; download the raw file",
    b"<html": "is an HTML page, not a model; download the raw file",
    b"pk\x03\x04": "is a zip archive, not an ONNX model; unpack or export it first",
}


def load_model(source: ModelSource) -> onnx.ModelProto:
    """The model, with its external data read in."""
    if isinstance(source, onnx.ModelProto):
        limits.check_model(source)
        return source
    path = Path(source)
    if path.is_dir():
        raise ModelError(f"{path} is a folder; name the .onnx file in it")
    try:
        content = path.read_bytes()
    except OSError as error:
        raise ModelError(f"cannot read {path}: {error.strerror}") from error
    model = parsed_model(path, content)
    del content
    limits.check_model(model)
    try:
        onnx.load_external_data_for_model(model, str(path.parent))
    except (OSError, ValueError, onnx.checker.ValidationError) as error:
        raise ModelError(f"cannot read the external data of {path}: {error}") from error
    return model


def parsed_model(path: Path, content: bytes) -> onnx.ModelProto:
    if not content:
        raise ModelError(f"{path} is empty")
    start = content[:200].removeprefix(b"\xef\xbb\xbf").lstrip().lower()
    for prefix, problem in _NOT_MODELS.items():
        if start.startswith(prefix):
            raise ModelError(f"{path} {problem}")
    # The content decides the format, since people save text formats under any extension.
    for name in ("protobuf", "onnxtxt", "textproto", "json"):
        try:
            with warnings.catch_warnings(action="ignore"):
                data = content if name == "protobuf" else _text(content)
                model = onnx.load_model_from_string(data, name)
        except Exception:  # Each parser has error types of its own.
            continue
        if model.HasField("graph") and model.opset_import and _is_sound(model):
            return model
    raise ModelError(f"{path} is not an ONNX model, or is damaged or truncated")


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


def _text(content: bytes) -> str:
    return content.decode("utf-16" if content[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")
