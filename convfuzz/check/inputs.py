"""Inputs for a user's model: read from files, or made up to suit the model."""

from __future__ import annotations

import contextlib
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

from convfuzz.campaign.options.arguments import suggestion
from convfuzz.check.shapes import ATTEMPTS, Shape, Shapes, Unknown, declared_shape, fits, is_name
from convfuzz.converter.frontend.input_roles import InputRoles, declared_size, is_mask
from convfuzz.errors import UsageError
from convfuzz.store.dashboard import DeclaredInput
from convfuzz_strategies.cases.concrete import fed_inputs

MOST_ELEMENTS = 1 << 28
"""In one made-up input."""

Feeds = dict[str, np.ndarray]

_SIZE = re.compile(r"[0-9]{1,12}")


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
        error = UsageError(f"{path} is an archive of arrays, not one array")
        raise error.with_hint(f"give it as --input {path}")
    return _fitting(array, path, info)


def _fitting(array: np.ndarray, path: Path, info: onnx.ValueInfoProto) -> np.ndarray:
    dtype = _dtype(info)
    if dtype.name == "bfloat16" and array.dtype == np.dtype("V2"):
        array = array.view(dtype)  # NumPy saves it as raw bytes.
    if array.dtype.name != dtype.name:
        raise UsageError(f"{path} holds {array.dtype.name}, but input {info.name} takes {dtype}")
    if not fits(array.shape, info):
        raise UsageError(
            f"{path} has shape {list(array.shape)}, "
            f"but input {info.name} takes {declared_shape(info)}"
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


def declared_inputs(model: onnx.ModelProto) -> list[DeclaredInput]:
    return list(map(_declared, fed_inputs(model)))


def _declared(info: onnx.ValueInfoProto) -> DeclaredInput:
    dtype, tensor = _dtype(info).name, info.type.tensor_type
    if not tensor.HasField("shape"):
        return DeclaredInput(info.name, f"{dtype}[...]", fixed=False)
    fixed = None not in map(declared_size, tensor.shape.dim)
    return DeclaredInput(info.name, dtype + declared_shape(info), fixed)


def _typed_shape(text: str, info: onnx.ValueInfoProto) -> Shape:
    """Such as 1x3x48x192, or [1, 3, 48, 192]."""
    sizes = re.split(r"\s*[x\u00d7,]\s*|\s+", text.strip("[]() ,"), flags=re.IGNORECASE)
    if not all(map(_SIZE.fullmatch, sizes)):
        raise UsageError(f"cannot read {text!r} as the shape of {info.name}; write 1x3x48x192")
    if not fits(shape := tuple(map(int, sizes)), info):
        raise UsageError(f"input {info.name} takes {declared_shape(info)}, not {list(shape)}")
    return shape


@dataclass(frozen=True)
class Attempt:
    feeds: Feeds
    sizes: Mapping[Unknown, int]
    """Those that were guessed."""
    integers: tuple[str, ...]
    """The made-up integer inputs whose meaning could not be told."""


class Inputs:
    def __init__(
        self,
        model: onnx.ModelProto,
        dims: Mapping[str, str],
        files: Mapping[str, str],
        seed: int,
        sets: Sequence[str] = (),
        weights: Feeds | None = None,
        shapes: Mapping[str, str] = {},
    ) -> None:
        """`files` have one input each and `sets` several. `weights` are fed as they are."""
        self._seed = seed
        self._infos = {info.name: info for info in fed_inputs(model)}
        _require_known({**files, **shapes}, self._infos, "input")
        self._given: Feeds = {}
        for path in (Path(text).expanduser() for text in sets):
            arrays = read_inputs(path, list(self._infos))
            _require_known(arrays, self._infos, "input")
            self._given |= {n: _fitting(x, path, self._infos[n]) for n, x in arrays.items()}
        for name, text in files.items():
            self._given[name] = read_input(Path(text).expanduser(), self._infos[name])
        self.partly_given = 0 < len(self._given) < len(self._infos) - len(weights or {})
        self._given |= weights or {}
        known = {name: _typed_shape(text, self._infos[name]) for name, text in shapes.items()}
        for name, array in self._given.items():
            if known.setdefault(name, array.shape) != array.shape:
                raise UsageError(
                    f"input {name} is given with shape {list(array.shape)}, not {shapes[name]}"
                )
        self._shapes = Shapes(model.graph, self._infos, known, self._typed_dims(dims, known))
        self._roles, self._shaped = InputRoles(model.graph), set(known)

    def _typed_dims(self, dims: Mapping[str, str], known: Mapping[str, Shape]) -> dict[str, int]:
        axes = {name: info.type.tensor_type.shape.dim for name, info in self._infos.items()}
        symbols = {dim.dim_param for declared in axes.values() for dim in declared}
        _require_known(dims, dict.fromkeys(sorted(symbols - {""})), "symbolic dimension")
        for name, text in dims.items():
            if not _SIZE.fullmatch(text):
                raise UsageError(f"the size {name} must be a whole number, not {text!r}")
        sizes = {name: int(text) for name, text in dims.items()}
        for name, shape in known.items():
            for dim, size in zip(axes[name], shape, strict=False):
                if (other := sizes.get(dim.dim_param, size)) != size and is_name(dim.dim_param):
                    raise UsageError(
                        f"{dim.dim_param} is {size} in input {name}, but {other} elsewhere"
                    )
        return sizes

    @property
    def made_up(self) -> list[str]:
        return [name for name in self._infos if name not in self._given]

    @property
    def given_bytes(self) -> int:
        return sum(array.nbytes for array in self._given.values())

    def is_batch(self, size: Unknown) -> bool:
        firsts = (dim for i in self._infos.values() for dim in i.type.tensor_type.shape.dim[:1])
        return size.axis == 0 or any(Unknown(dim.dim_param) == size for dim in firsts)

    def attempts(self) -> Iterator[Attempt]:
        """Different sets of inputs, until the model accepts one."""
        seen = set()
        for number, usual in enumerate(ATTEMPTS):
            attempt = self.with_sizes(self._shapes.guesses(usual), ones=number > 0)
            key = *attempt.sizes.values(), bool(attempt.integers and number)
            if key not in seen:
                seen.add(key)
                yield attempt

    def with_sizes(self, sizes: Mapping[Unknown, int], ones: bool = False) -> Attempt:
        """With `ones`, that is the value of integers whose meaning cannot be told."""
        shapes, random = self._shapes.with_sizes(sizes), np.random.default_rng(self._seed % 2**64)
        feeds, integers = dict(self._given), []
        for name in self.made_up:
            shape, dtype = shapes[name], _dtype(self._infos[name])
            declared = self._infos[name].type.tensor_type
            if name not in self._shaped and not declared.HasField("shape"):
                error = UsageError(
                    f"input {name} has no declared shape, so it needs a file or sizes"
                )
                raise error.with_hint(f"give --input {name}=FILE.npy, or --shape {name}=SIZES")
            if math.prod(size or 1 for size in shape) > MOST_ELEMENTS:
                raise UsageError(
                    f"input {name} of shape {list(shape)} is past the limit of 2**28 elements"
                )
            if (array := self._filled(name, shapes, random)) is None:
                integers.append(name)
                array = np.asarray(random.integers(1, 2 if ones else 10, shape), dtype)
            feeds[name] = array
        return Attempt({name: feeds[name] for name in self._infos}, sizes, tuple(integers))

    def _filled(
        self, name: str, shapes: Mapping[str, Shape], random: np.random.Generator
    ) -> np.ndarray | None:
        """None for integers whose meaning cannot be told."""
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
        if "position" in word and shape:
            return np.broadcast_to(np.arange(shape[-1]), shape).astype(dtype)
        if source := self._roles.length_of(name):
            return np.full(shape, shapes[source[0]][source[1]], dtype)
        if dtype.itemsize == 1:  # Pixels, or quantised values.
            return np.asarray(random.integers(0, 256, shape)).astype(dtype)
        return None


def _require_known(names: Mapping[str, object], known: Mapping[str, object], what: str) -> None:
    for name in names:
        if name not in known:
            listed = f"; it has {', '.join(known)}" if known else ""
            raise UsageError(f"the model has no {what} {name!r}{suggestion(name, known) or listed}")
