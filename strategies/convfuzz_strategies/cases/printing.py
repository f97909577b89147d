"""Models and arrays as text for people."""

from __future__ import annotations

import math

import numpy as np
import onnx
from onnx import numpy_helper

from convfuzz_strategies.usage.storage import stored_tensors

_LONGEST_LINE = 400
_MOST_LINES = 80
_MOST_VALUES = 64


def model_text(content: bytes) -> str:
    """In ONNX's text format, with large weights and long graphs cut short."""
    model = onnx.ModelProto.FromString(content)
    for tensor in stored_tensors(model):
        if math.prod(tensor.dims) > _MOST_VALUES:
            name = f"{tensor.name} (first of {'x'.join(map(str, tensor.dims))} values)".lstrip()
            tensor.CopyFrom(
                numpy_helper.from_array(numpy_helper.to_array(tensor).ravel()[:4], name)
            )
    lines = onnx.printer.to_text(model).splitlines()
    body = lines.index(">") + 1 if ">" in lines else 0
    lines[:body] = ["<" + " ".join(line.strip() for line in lines[1 : body - 1]) + ">"][:body]
    shown = [line if len(line) <= _LONGEST_LINE else line[:_LONGEST_LINE] + "..." for line in lines]
    return "\n".join(shown[:_MOST_LINES] + ["..."] * (len(shown) > _MOST_LINES))


def array_text(array: np.ndarray) -> str:
    values = array.astype(np.float32) if array.dtype.name == "bfloat16" else array
    text = np.array2string(values, 10_000, separator=", ", threshold=24, floatmode="unique")
    return f"{array.dtype}{list(array.shape)} {' '.join(text.split())[:_LONGEST_LINE]}"
