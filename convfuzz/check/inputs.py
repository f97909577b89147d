"""Inputs for a user's model: read from files, or generated to suit the model."""

from __future__ import annotations

import contextlib
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

from convfuzz.campaign.options.arguments import suggestion
from convfuzz.converter.frontend.input_roles import SIZES, InputRoles, declared_size, is_mask
from convfuzz.errors import UsageError
from convfuzz_strategies.cases.concrete import fed_inputs

MOST_ELEMENTS = 1 << 28
"""In one generated input."""

Feeds = dict[str, np.ndarray]


def read_inputs(path: Path, names: Sequence[str]) -> Feeds:
    """From an .npz archive, or a folder of input_N.pb files. Tensors without names go in order."""
    if not path.is_dir():
        with _reading(path, "an .npz archive"), np.load(path, allow_pickle=False) as archive:
            arrays = dict(archive)
        return {_named(key, "arr_", names): array for key, array in arrays.items()}
    feeds = {}
    for file in path.glob("input_*.pb"):
        with _reading(file, "an ONNX tensor"):
            tensor = onnx.load_tensor(file)
            array = _inline(tensor)
        feeds[tensor.name if tensor.name in names else _named(file.stem, "input_", names)] = array
    if not feeds:
        raise UsageError(f"{path} has no input_0.pb; name a test_data_set folder")
    return feeds


def _named(key: str, prefix: str, names: Sequence[str]) -> str:
    by_place = {f"{prefix}{place}": name for place, name in enumerate(names)}
    return key if key in names else by_place.get(key, key)


def _inline(tensor: onnx.TensorProto) -> np.ndarray:
    """onnx would read external data from the current folder."""
    tensor.ClearField("data_location")
    return numpy_helper.to_array(tensor)


@contextlib.contextmanager
def _reading(path: Path, what: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror or error}") from error
    except Exception as error:  # NumPy and protobuf each have several.
        raise UsageError(f"{path} is not {what} of numbers, or is truncated") from error


def read_input(path: Path, info: onnx.ValueInfoProto) -> np.ndarray:
    """From a .npy file, or an ONNX tensor as in a finding's folder."""
    with _reading(path, "a NumPy .npy file"):
        if path.suffix == ".pb":
            array = _inline(onnx.load_tensor(path))
        else:
            array = np.load(path, mmap_mode="r", allow_pickle=False)
    if not isinstance(array, np.ndarray):
        raise UsageError(f"{path} is an archive of arrays; give it as --input {path}")
    return _fitting(array, path, info)


def _fitting(array: np.ndarray, path: Path, info: onnx.ValueInfoProto) -> np.ndarray:
    dtype, declared = _dtype(info), info.type.tensor_type
    if dtype.name == "bfloat16" and array.dtype == np.dtype("V2"):
        array = array.view(dtype)  # NumPy saves it as raw bytes.
    if array.dtype.name != dtype.name:
        raise UsageError(f"{path} holds {array.dtype.name}, but input {info.name} takes {dtype}")
    sizes = [declared_size(dim) for dim in declared.shape.dim]
    fits = len(sizes) == array.ndim and all(
        s in (None, n) for s, n in zip(sizes, array.shape, strict=True)
    )
    if declared.HasField("shape") and not fits:
        wanted = ", ".join(d.dim_param or str(declared_size(d) or "?") for d in declared.shape.dim)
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


class Inputs:
    def __init__(
        self,
        model: onnx.ModelProto,
        dims: Mapping[str, str],
        files: Mapping[str, str],
        seed: int,
        sets: Sequence[str] = (),
        weights: Feeds | None = None,
    ) -> None:
        """`files` have one input each and `sets` several. `weights` are fed as they are."""
        self._seed = seed
        self._infos = {info.name: info for info in fed_inputs(model)}
        symbols = {d.dim_param for i in self._infos.values() for d in i.type.tensor_type.shape.dim}
        _require_known(files, self._infos, "input")
        _require_known(dims, dict.fromkeys(sorted(symbols - {""})), "symbolic dimension")
        self._dims: dict[str, int] = {}
        for name, text in dims.items():
            if not re.fullmatch(r"[0-9]{1,12}", text):
                raise UsageError(f"--dim {name} must be a whole number, not {text!r}")
            self._dims[name] = int(text)
        self._given = dict(weights or {})
        for path in (Path(text).expanduser() for text in sets):
            arrays = read_inputs(path, list(self._infos))
            _require_known(arrays, self._infos, "input")
            self._given |= {n: _fitting(x, path, self._infos[n]) for n, x in arrays.items()}
        for name, text in files.items():
            self._given[name] = read_input(Path(text).expanduser(), self._infos[name])
        for name, array in self._given.items():
            for dim, size in zip(
                self._infos[name].type.tensor_type.shape.dim, array.shape, strict=False
            ):
                if dim.dim_param and self._dims.setdefault(dim.dim_param, size) != size:
                    other = self._dims[dim.dim_param]
                    raise UsageError(
                        f"{dim.dim_param} is {size} in input {name}, but {other} elsewhere"
                    )
        self._roles = InputRoles(model.graph)
        self.guessed: list[str] = []
        """The generated integer inputs whose meaning could not be told."""

    @property
    def generated(self) -> list[str]:
        return [name for name in self._infos if name not in self._given]

    @property
    def given_bytes(self) -> int:
        return sum(array.nbytes for array in self._given.values())

    def attempts(self) -> Iterator[Feeds]:
        """Different sets of inputs, until the model accepts one."""
        seen = set()
        for attempt, sizes in enumerate(SIZES):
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
                size = (
                    dims.setdefault(dim.dim_param, usual) if dim.dim_param else declared_size(dim)
                )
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
        if is_mask(name, dtype):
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
        if (rows := self._roles.table_rows(name)) is not None:
            rows = min(rows, np.iinfo(dtype).max)
            if "position" in word and shape:
                return np.broadcast_to(np.arange(shape[-1]) % rows, shape).astype(dtype)
            return np.asarray(random.integers(0, rows, shape), dtype)
        if source := self._roles.length_of(name):
            return np.full(shape, shapes[source[0]][source[1]], dtype)
        if dtype.itemsize == 1:  # Pixels, or quantised values.
            return np.asarray(random.integers(0, 256, shape)).astype(dtype)
        self.guessed.append(name)
        return (
            np.ones(shape, dtype) if attempt else np.asarray(random.integers(1, 10, shape), dtype)
        )


def _require_known(names: Mapping[str, object], known: Mapping[str, object], what: str) -> None:
    for name in names:
        if name not in known:
            listed = f"; it has {', '.join(known)}" if known else ""
            raise UsageError(f"the model has no {what} {name!r}{suggestion(name, known) or listed}")
