"""Models and arrays as text for people."""

from __future__ import annotations

import numpy as np
import onnx

_LONGEST_LINE = 400
_MOST_LINES = 80


def model_text(content: bytes) -> str:
    """In ONNX's text format, with large weights and long graphs cut short."""
    model = onnx.ModelProto.FromString(content)
    for tensor in model.graph.initializer:
        if len(tensor.raw_data) > 4096:
            tensor.raw_data = tensor.raw_data[:64]
            tensor.dims[:] = [64 // onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type).itemsize]
            tensor.name += " (first values)"
    lines = onnx.printer.to_text(model).splitlines()
    body = lines.index(">") + 1 if ">" in lines else 0
    lines[:body] = ["<" + " ".join(line.strip() for line in lines[1 : body - 1]) + ">"][:body]
    shown = [line if len(line) <= _LONGEST_LINE else line[:_LONGEST_LINE] + "..." for line in lines]
    return "\n".join(shown[:_MOST_LINES] + ["..."] * (len(shown) > _MOST_LINES))


def array_text(array: np.ndarray) -> str:
    values = array.astype(np.float32) if array.dtype.name == "bfloat16" else array
    text = np.array2string(values, 10_000, separator=", ", threshold=24, floatmode="unique")
    return f"{array.dtype}{list(array.shape)} {' '.join(text.split())[:_LONGEST_LINE]}"
