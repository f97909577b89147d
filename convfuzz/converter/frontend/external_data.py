"""Tensors whose data lies in other files: which files a model may read, and reading them."""

from __future__ import annotations

import math
from collections.abc import Iterator
from pathlib import Path

import onnx
import onnx_ir as ir
from google.protobuf.message import Message
from onnx.external_data_helper import load_external_data_for_tensor, uses_external_data

from convfuzz.converter.errors import ModelError

_REPOSITORIES = ("models--", "datasets--", "spaces--")


def all_tensors(model: onnx.ModelProto) -> Iterator[onnx.TensorProto]:
    """Every message is visited, since tensors also sit in attributes, functions and subgraphs."""
    messages: list[Message] = [model]
    while messages:
        message = messages.pop()
        if isinstance(message, onnx.TensorProto):
            yield message
        elif not isinstance(message, onnx.ValueInfoProto):
            for field, value in message.ListFields():
                if field.message_type is not None:
                    messages += [value] if isinstance(value, Message) else value


def require_loaded(model: onnx.ModelProto) -> None:
    """onnx would look for the data in the current folder, where it may be another model's."""
    if any(map(uses_external_data, all_tensors(model))):
        raise ModelError("the model's external data is not loaded; pass the path of the model")


def load_external_data(model: onnx.ModelProto, path: Path) -> None:
    """Read in the data of the model that was parsed from `path`."""
    files: dict[str, Path] = {}
    try:
        for tensor in filter(uses_external_data, all_tensors(model)):
            entries = {entry.key: entry.value for entry in tensor.external_data}
            location = entries.get("location", "")
            if location not in files:
                files[location] = _permitted_file(location, path)
            # onnx refuses every link, so it is given the file that the link leads to.
            tensor.external_data.add(key="location", value=files[location].name)
            if "length" not in entries:  # onnx would read on to the end of the file.
                bits = math.prod(tensor.dims) * ir.DataType(tensor.data_type).bitwidth
                tensor.external_data.add(key="length", value=str(-(-bits // 8)))
            load_external_data_for_tensor(tensor, str(files[location].parent))
    except (OSError, RuntimeError, TypeError, ValueError, onnx.checker.ValidationError) as error:
        raise ModelError(f"cannot read the external data of {path}: {error}") from error


def _permitted_file(location: str, model: Path) -> Path:
    """The files that onnxruntime would read, and no others."""
    folders = [model.parent.resolve(), model.resolve().parent]
    if not location or Path(location).is_absolute() or ".." in Path(location).parts:
        raise ValueError(f"{location!r} is not a file within the model's folder")
    found = [folder / location for folder in folders if (folder / location).exists()]
    if not found:
        raise ValueError(f"{location!r} is missing; put it beside the model")
    file = found[0].resolve()
    if not any(map(file.is_relative_to, [*folders, *_blob_folders(model)])):
        raise ValueError(f"{location!r} is a link to {file}, which is outside the model's folder")
    return file


def _blob_folders(model: Path) -> list[Path]:
    """In the Hugging Face cache, a snapshot links to blobs of its repository or of all."""
    for folder in model.parent.resolve().parents:
        if folder.name == "snapshots" and folder.parent.name.startswith(_REPOSITORIES):
            blobs = [folder.parent / "blobs", folder.parent.parent / "blobs"]
            if any(map(model.resolve().is_relative_to, blobs)):
                return blobs
    return []
