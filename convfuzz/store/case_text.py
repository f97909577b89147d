"""A case as plain data that a person can read, for TOML and JSON.

ONNX's text format does not say how a tensor is stored. A converter may read raw bytes and typed
fields by different code, so a model that would not read back exactly is kept as base64.
"""

from __future__ import annotations

import base64
import contextlib
import re
import zlib

import numpy as np
import onnx
import pydantic
from google.protobuf.message import DecodeError
from onnx import helper, numpy_helper

from convfuzz.converter.frontend.graphs import nodes_of
from convfuzz.verdicts.tolerance import TOLERANCES, Tolerance
from convfuzz.verdicts.verdict import Arrays, Call, Reproducer
from convfuzz_strategies.cases.concrete import fed_inputs
from convfuzz_strategies.usage.storage import stored_tensors

UNREADABLE = (ValueError, TypeError, OverflowError, DecodeError, onnx.parser.ParseError, zlib.error)
"""What `CaseText.reproducer` raises."""

_MOST_WRITTEN_OUT = 256
_MOST_BYTES = 1 << 26
_ARRAY = re.compile(r"\s*(\w+)\[([\d, ]*)\]\s*(zlib )?(.*)", re.DOTALL)
_DTYPES = {
    dtype.name: dtype
    for dtype in map(helper.tensor_dtype_to_np_dtype, helper.get_all_tensor_dtypes())
}


class _ArrayTable(pydantic.BaseModel, extra="forbid"):
    """An array in a baseline of format 1."""

    dtype: str
    shape: list[pydantic.NonNegativeInt]
    values: list[bool | int | float]


class CaseText(pydantic.BaseModel, extra="forbid"):
    model: str | None = None
    model_base64: str | None = None
    before: list[CaseText] = []
    earlier_calls: list[CaseText] = []
    inputs: list[str | _ArrayTable] = []
    expected: list[str | _ArrayTable] = []
    tolerance: Tolerance | None = None

    @staticmethod
    def of(case: Reproducer) -> CaseText:
        """Its tolerance is left out unless a second look, or an oracle's defect, has widened it."""
        text = exact_text(onnx.ModelProto.FromString(case.model))
        held = case.tolerance or Tolerance()
        coarse = held.errors.get("float64", 0) >= TOLERANCES["float32"]
        wide = held.slack or held.ranges or held.unjudged or coarse
        return CaseText(
            model=text,
            model_base64=None if text else base64.b64encode(case.model).decode(),
            before=list(map(CaseText.of, case.before)),
            earlier_calls=[
                CaseText(inputs=[*_texts(call.inputs)], expected=[*_texts(call.expected)])
                for call in case.earlier_calls
            ],
            inputs=[*_texts(case.inputs)],
            expected=[*_texts(case.expected)],
            tolerance=case.tolerance if wide else None,
        )

    def reproducer(self) -> Reproducer:
        if self.model is not None:
            model = from_text(self.model)
        elif self.model_base64 is not None:
            model = onnx.ModelProto.FromString(base64.b64decode(self.model_base64))
        else:
            raise ValueError("it has no model to replay")
        *earlier, last = (
            Call(list(map(_array, call.inputs)), list(map(_array, call.expected)))
            for call in (*self.earlier_calls, self)
        )
        count = len(fed_inputs(model))
        if wrong := [len(c.inputs) for c in (*earlier, last) if len(c.inputs) != count]:
            raise ValueError(f"its model takes {count} inputs, but {wrong[0]} are given")
        before = tuple(other.reproducer() for other in self.before)
        content = model.SerializeToString()
        return Reproducer(
            content, last.inputs, last.expected, None, tuple(earlier), before, self.tolerance
        )


def _texts(arrays: Arrays) -> list[str]:
    """Such as "float32[2] 1 0.5"."""
    texts = []
    for array in arrays:
        head = f"{array.dtype.name}[{','.join(map(str, array.shape))}]"
        text = ""
        if array.size <= _MOST_WRITTEN_OUT:
            values = array.astype(np.uint8) if array.dtype == bool else array
            text = " ".join([head, *(str(value).removesuffix(".0") for value in values.flat)])
        with contextlib.suppress(*UNREADABLE):
            if _array(text).tobytes() == array.tobytes():
                texts.append(text)
                continue
        texts.append(f"{head} zlib {base64.b64encode(zlib.compress(array.tobytes())).decode()}")
    return texts


def _array(stored: str | _ArrayTable) -> np.ndarray:
    if isinstance(stored, _ArrayTable):
        return np.array(stored.values, _dtype(stored.dtype)).reshape(stored.shape)
    if not (match := _ARRAY.fullmatch(stored)):
        raise ValueError(f'{stored[:40]!r} is not an array such as "float32[2] 1 0.5"')
    dtype, shape = _dtype(match[1]), [int(size) for size in re.findall(r"\d+", match[2])]
    if match[3]:
        content = zlib.decompressobj().decompress(base64.b64decode(match[4]), _MOST_BYTES)
        return np.frombuffer(content, dtype).reshape(shape).copy()
    number = int if dtype.kind in "biu" else float
    return np.array([number(word) for word in match[4].split()], dtype).reshape(shape)


def _dtype(name: str) -> np.dtype:
    if name not in _DTYPES or name == "object":
        raise ValueError(f"unknown dtype {name!r}")
    return _DTYPES[name]


def from_text(text: str) -> onnx.ModelProto:
    """Its tensors are raw bytes, as those of most exporters are."""
    model = onnx.parser.parse_model(text)
    for tensor in stored_tensors(model):
        tensor.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(tensor), tensor.name))
    return model


def exact_text(model: onnx.ModelProto) -> str | None:
    """None if it would not read back exactly, as with some floats, names and typed fields."""
    printed = onnx.printer.to_text(model)
    text = re.sub(
        r"\A<\s*(.*?)\s*>", lambda head: f"<{' '.join(head[1].split())}>", printed, flags=re.S
    )
    with contextlib.suppress(onnx.parser.ParseError, ValueError):
        back = from_text(text)
        if onnx.printer.to_text(back) == printed and _unprinted(back) == _unprinted(model):
            return text if "'''" not in text and text.replace("\n", "").isprintable() else None
    return None


def _unprinted(model: onnx.ModelProto) -> list[object]:
    floats = (np.array([a.f, *a.floats]).tobytes() for n in nodes_of(model) for a in n.attribute)
    names = (node.name for node in nodes_of(model))
    return [*floats, *names, *(tensor.raw_data for tensor in stored_tensors(model))]
