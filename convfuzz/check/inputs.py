"""Inputs for a user's model: read from files, or generated to suit the model."""

from __future__ import annotations

import collections
import math
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

from convfuzz.campaign.arguments import suggestion
from convfuzz.errors import UsageError
from convfuzz_strategies.concrete import fed_inputs

MOST_ELEMENTS = 1 << 28
"""In one generated input."""

Feeds = dict[str, np.ndarray]

# Sizes for symbolic axes, first and other. Images often need more than sequences do.
_ATTEMPTS = ((2, 16), (1, 64), (1, 224), (1, 1))
_TABLES = {
    ("GatherBlockQuantized", 1): 0,
    ("EmbedLayerNormalization", 8): 3,
    **{(f"{q}EmbedLayerNormalization", ids): 2 + 2 * ids for q in ("", "Q") for ids in (0, 1)},
}
"""For the ids that onnxruntime's ops take, the position of the table that they index."""
_KEEPING_VALUES = frozenset(
    "Cast Reshape Flatten Squeeze Unsqueeze Identity Transpose Expand Slice Tile".split()
)


def read_input(path: Path, info: onnx.ValueInfoProto) -> np.ndarray:
    """From a .npy file, or an ONNX tensor as in a finding's folder."""
    try:
        if path.suffix == ".pb":
            array = numpy_helper.to_array(onnx.load_tensor(path))
        else:
            array = np.load(path, mmap_mode="r", allow_pickle=False)
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror or error}") from error
    except Exception as error:  # NumPy and protobuf each have several.
        raise UsageError(f"{path} is not a NumPy .npy file of numbers, or is truncated") from error
    if not isinstance(array, np.ndarray):
        raise UsageError(f"{path} is an archive of arrays; save the one array with numpy.save")
    dtype, declared = _dtype(info), info.type.tensor_type
    if dtype.name == "bfloat16" and array.dtype == np.dtype("V2"):
        array = array.view(dtype)  # NumPy saves it as raw bytes.
    if array.dtype.name != dtype.name:
        raise UsageError(f"{path} holds {array.dtype.name}, but input {info.name} takes {dtype}")
    sizes = [_size(dim) for dim in declared.shape.dim]
    fits = len(sizes) == array.ndim and all(
        s in (None, n) for s, n in zip(sizes, array.shape, strict=True)
    )
    if declared.HasField("shape") and not fits:
        wanted = ", ".join(d.dim_param or str(_size(d) or "?") for d in declared.shape.dim)
        raise UsageError(
            f"{path} has shape {list(array.shape)}, but input {info.name} takes [{wanted}]"
        )
    return np.array(array, dtype, order="C")


def _dtype(info: onnx.ValueInfoProto) -> np.dtype:
    kind = info.type.tensor_type.elem_type
    if (
        kind in (onnx.TensorProto.UNDEFINED, onnx.TensorProto.STRING)
        or kind not in onnx.TensorProto.DataType.values()
    ):
        raise UsageError(
            f"input {info.name} is not a numeric tensor, which is all that check feeds"
        )
    return helper.tensor_dtype_to_np_dtype(kind)


def _size(dim: onnx.TensorShapeProto.Dimension) -> int | None:
    return dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else None


class Inputs:
    def __init__(
        self, model: onnx.ModelProto, dims: Mapping[str, str], files: Mapping[str, str], seed: int
    ) -> None:
        self._graph, self._seed = model.graph, seed
        self._infos = {info.name: info for info in fed_inputs(model)}
        symbols = {d.dim_param for i in self._infos.values() for d in i.type.tensor_type.shape.dim}
        _require_known(files, self._infos, "input")
        _require_known(dims, dict.fromkeys(sorted(symbols - {""})), "symbolic dimension")
        self._dims: dict[str, int] = {}
        for name, text in dims.items():
            if not re.fullmatch(r"[0-9]{1,12}", text):
                raise UsageError(f"--dim {name} must be a whole number, not {text!r}")
            self._dims[name] = int(text)
        self._given = {
            n: read_input(Path(f).expanduser(), self._infos[n]) for n, f in files.items()
        }
        for name, array in self._given.items():
            for dim, size in zip(
                self._infos[name].type.tensor_type.shape.dim, array.shape, strict=False
            ):
                if dim.dim_param and self._dims.setdefault(dim.dim_param, size) != size:
                    other = self._dims[dim.dim_param]
                    raise UsageError(
                        f"{dim.dim_param} is {size} in input {name}, but {other} elsewhere"
                    )
        self._readers = collections.defaultdict(list)
        for node in self._graph.node:
            for index, name in enumerate(node.input):
                self._readers[name].append((node, index))
        self.guessed: list[str] = []
        """The generated integer inputs whose meaning could not be told."""

    @property
    def generated(self) -> list[str]:
        return [name for name in self._infos if name not in self._given]

    def attempts(self) -> Iterator[Feeds]:
        """Different sets of inputs, until the model accepts one."""
        seen = set()
        for attempt, sizes in enumerate(_ATTEMPTS):
            shapes = self._shapes(*sizes)
            self.guessed = []
            random = np.random.default_rng(self._seed % 2**64)
            feeds = {
                name: self._given[name]
                if name in self._given
                else self._filled(name, shapes, random, attempt)
                for name in self._infos
            }
            key = repr(shapes), bool(self.guessed and attempt)
            if key not in seen:
                seen.add(key)
                yield feeds

    def _shapes(self, first: int, other: int) -> dict[str, list[int]]:
        dims, shapes = dict(self._dims), {n: list(a.shape) for n, a in self._given.items()}
        for name in self.generated:
            declared = self._infos[name].type.tensor_type
            _dtype(self._infos[name])
            if not declared.HasField("shape"):
                raise UsageError(
                    f"input {name} has no declared shape; give --input {name}=FILE.npy"
                )
            shape = shapes[name] = []
            for axis, dim in enumerate(declared.shape.dim):
                usual = other if axis else first
                size = dims.setdefault(dim.dim_param, usual) if dim.dim_param else _size(dim)
                shape.append(usual if size is None else size)
            if math.prod(shape) > MOST_ELEMENTS:
                raise UsageError(
                    f"input {name} of shape {shape} is past the limit of 2**28 elements"
                )
        return shapes

    def _filled(
        self, name: str, shapes: Mapping[str, list[int]], random: np.random.Generator, attempt: int
    ) -> np.ndarray:
        shape, dtype, word = shapes[name], _dtype(self._infos[name]), name.lower()
        if "mask" in word and (dtype.kind in "biu" or "att" in word):
            mask = np.ones(shape, dtype)
            if len(shape) > 1 and shape[-1] > 1:  # Rows after the first are padded, as in a batch.
                mask[1:, ..., -max(shape[-1] // 4, 1) :] = 0
            return mask
        if dtype.kind == "b":
            return np.asarray(random.random(shape) < 0.5)
        if dtype.kind not in "iu":
            return np.asarray(
                random.standard_normal(shape, np.float32 if dtype.itemsize < 8 else np.float64),
                dtype,
            )
        if (rows := self._table_rows(name)) is not None:
            rows = min(rows, np.iinfo(dtype).max)
            if "position" in word and shape:
                return np.broadcast_to(np.arange(shape[-1]) % rows, shape).astype(dtype)
            return np.asarray(random.integers(0, rows, shape), dtype)
        if (length := self._length(name, shapes)) is not None:
            return np.full(shape, length, dtype)
        if dtype.itemsize == 1:  # Pixels, or quantised values.
            return np.asarray(random.integers(0, 256, shape)).astype(dtype)
        self.guessed.append(name)
        return (
            np.ones(shape, dtype) if attempt else np.asarray(random.integers(1, 10, shape), dtype)
        )

    def _uses(self, name: str) -> Iterator[tuple[onnx.NodeProto, int]]:
        """The nodes that read these values, also after they have been cast or moved about."""
        waiting, seen = [name], {name}
        for current in waiting:
            for node, index in self._readers[current]:
                yield node, index
                if index == 0 and node.op_type in _KEEPING_VALUES and node.output[0] not in seen:
                    seen.add(node.output[0])
                    waiting.append(node.output[0])

    def _table_rows(self, name: str) -> int | None:
        """The size of the smallest table that the input indexes."""
        graph = self._graph
        shapes = {tensor.name: list(tensor.dims) for tensor in graph.initializer}
        for info in graph.input:
            shapes.setdefault(info.name, [_size(d) or 0 for d in info.type.tensor_type.shape.dim])
        for node in graph.node:
            if node.op_type == "Constant" and node.attribute:
                shapes[node.output[0]] = list(node.attribute[0].t.dims)
            elif (
                node.op_type in ("DequantizeLinear", "Cast", "Identity") and node.input[0] in shapes
            ):
                shapes[node.output[0]] = shapes[node.input[0]]
        sizes = []
        for node, index in self._uses(name):
            if node.op_type in ("Gather", "GatherElements") and index == 1:
                axis = next((a.i for a in node.attribute if a.name == "axis"), 0)
                table = shapes.get(node.input[0], [])
                sizes += [table[axis]] if -len(table) <= axis < len(table) else []
            elif (place := _TABLES.get((node.op_type, index))) is not None:
                sizes += shapes.get(node.input[place], [])[:1]
        return min(filter(None, sizes), default=None)

    def _length(self, name: str, shapes: Mapping[str, list[int]]) -> int | None:
        """For an input that holds the lengths of sequences, the length of those that are fed."""
        others = [shape for other, shape in shapes.items() if other != name and len(shape) > 1]
        for node, index in self._uses(name):
            if node.op_type in ("RNN", "GRU", "LSTM") and index == 4 and node.input[0] in shapes:
                return shapes[node.input[0]][
                    any(a.name == "layout" and a.i for a in node.attribute)
                ]
        named = re.search(r"len(gth)?s?($|[^a-z])", name.lower())
        return others[0][1] if named and others and len(shapes[name]) <= 1 else None


def _require_known(names: Mapping[str, object], known: Mapping[str, object], what: str) -> None:
    for name in names:
        if name not in known:
            listed = f"; it has {', '.join(known)}" if known else ""
            raise UsageError(f"the model has no {what} {name!r}{suggestion(name, known) or listed}")
