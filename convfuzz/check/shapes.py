"""The shapes of made-up inputs: what the user said of their sizes, and guesses at the rest."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import onnx

from convfuzz.converter.frontend.input_roles import declared_size

Shape = tuple[int, ...]

_KEEPING_SHAPES = frozenset("Cast Identity Add Sub Mul Div QuantizeLinear DequantizeLinear".split())
_IMAGE_NAME = re.compile(r"pixel|image|height|width", re.IGNORECASE)


@dataclass(frozen=True)
class Usual:
    """The sizes of one attempt."""

    batch: int
    length: int
    side: int
    """Of an image."""


ATTEMPTS = (
    Usual(2, 16, 224),
    Usual(1, 64, 224),
    Usual(1, 224, 256),
    Usual(1, 512, 512),
    Usual(1, 1, 48),
)


@dataclass(frozen=True)
class Unknown:
    """A size that the model leaves open: all axes of one name, or one axis that has none."""

    name: str
    """The symbol's, or else the input's."""
    axis: int | None = None

    def __str__(self) -> str:
        return self.name if self.axis is None else f"axis {self.axis} of {self.name}"

    @property
    def flag(self) -> str:
        return f"--dim {self.name}=N" if self.axis is None else f"--shape {self.name}=SIZES"


def is_name(symbol: str) -> bool:
    """Paddle2ONNX calls every free axis "?", and other exporters call them "None"."""
    return symbol != "None" and any(map(str.isalpha, symbol))


def declared_shape(info: onnx.ValueInfoProto) -> str:
    dims = info.type.tensor_type.shape.dim
    sizes = (d.dim_param or ("?" if declared_size(d) is None else str(d.dim_value)) for d in dims)
    return f"[{', '.join(sizes)}]"


def fits(shape: Sequence[int], info: onnx.ValueInfoProto) -> bool:
    """Equal names of axes do not prove equal sizes, so only numbers are compared."""
    declared = info.type.tensor_type
    sizes = [declared_size(dim) for dim in declared.shape.dim]
    return not declared.HasField("shape") or (
        len(sizes) == len(shape) and all(s in (None, n) for s, n in zip(sizes, shape, strict=True))
    )


class Shapes:
    def __init__(
        self,
        graph: onnx.GraphProto,
        infos: Mapping[str, onnx.ValueInfoProto],
        known: Mapping[str, Shape],
        dims: Mapping[str, int],
    ) -> None:
        self._known, self._named = dict(known), dict(dims)
        self._open = {name: info for name, info in infos.items() if name not in known}
        for name, shape in known.items():
            for dim, size in zip(infos[name].type.tensor_type.shape.dim, shape, strict=False):
                if is_name(dim.dim_param):
                    self._named.setdefault(dim.dim_param, size)
        self._channels = {name: _convolved_channels(graph, name) for name in self._open}

    def guesses(self, usual: Usual) -> dict[Unknown, int]:
        found: dict[Unknown, int] = {}
        for name, info in self._open.items():
            for axis, size in enumerate(self._sizes(info)):
                if isinstance(size, Unknown):
                    found.setdefault(size, self._guess(name, axis, usual))
        return found | self._totals(found)

    def with_sizes(self, guesses: Mapping[Unknown, int]) -> dict[str, Shape]:
        return self._known | {
            name: tuple(guesses[s] if isinstance(s, Unknown) else s for s in self._sizes(info))
            for name, info in self._open.items()
        }

    def _sizes(self, info: onnx.ValueInfoProto) -> list[int | Unknown]:
        sizes: list[int | Unknown] = []
        for axis, dim in enumerate(info.type.tensor_type.shape.dim):
            size = self._named.get(dim.dim_param, declared_size(dim))
            unknown = Unknown(dim.dim_param) if is_name(dim.dim_param) else Unknown(info.name, axis)
            sizes.append(unknown if size is None else size)
        return sizes

    def _guess(self, name: str, axis: int, usual: Usual) -> int:
        dims, channels = self._open[name].type.tensor_type.shape.dim, self._channels[name]
        if axis == 0:
            return usual.batch
        if axis == 1 and channels:
            return channels
        colours = [i for i in (1, 3) if len(dims) == 4 and dims[i].dim_value in (1, 3, 4)]
        named = _IMAGE_NAME.search(" ".join([name, *(dim.dim_param for dim in dims)]))
        if len(dims) == 4 and (channels or named or colours == [3]):
            return 3 if axis == 1 and not colours else usual.side
        return usual.length

    def _totals(self, guesses: Mapping[Unknown, int]) -> dict[Unknown, int]:
        """A decoder's mask covers its cache and the new tokens."""
        sizes = self._named | {u.name: size for u, size in guesses.items() if u.axis is None}
        totals = [name for name in sizes if re.search(r"total_seq|past.*\+", name)]
        lengths = [name for name in sizes if "sequence" in name and name not in totals]
        past = [sizes[name] for name in lengths if "past" in name]
        new = [sizes[name] for name in lengths if "past" not in name]
        if not past or not new:
            return {}
        return {Unknown(name): past[0] + new[0] for name in totals if Unknown(name) in guesses}


def _convolved_channels(graph: onnx.GraphProto, name: str) -> int | None:
    """The channels that a convolution expects, if the input reaches one in its own shape."""
    weights = {tensor.name: tensor.dims for tensor in graph.initializer}
    reached = {name}
    for node in graph.node:
        if node.op_type == "Constant" and node.attribute:
            weights[node.output[0]] = node.attribute[0].t.dims
        elif node.op_type in _KEEPING_SHAPES and node.input:
            if not reached.isdisjoint(node.input):
                reached.update(node.output)
            elif node.input[0] in weights:
                weights |= dict.fromkeys(node.output, weights[node.input[0]])
        elif node.op_type == "Conv" and len(node.input) > 1 and node.input[0] in reached:
            groups = next((a.i for a in node.attribute if a.name == "group"), 1)
            return next((size * groups for size in weights.get(node.input[1], [])[1:2]), None)
    return None
