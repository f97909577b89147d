"""A model with noise wherever an implementation may round."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from convfuzz.converter.frontend.graphs import default_import, graphs

_HALVES = (TensorProto.FLOAT16, TensorProto.BFLOAT16)
_FLOATS = (*_HALVES, TensorProto.FLOAT, TensorProto.DOUBLE)
_LAST_RANDOM_OPSET = 21
"""onnxruntime has no RandomUniformLike past this, so later models get their noise from a table."""
_NOISE_PERIOD = 1021
_FOURIER = ("DFT", "STFT")
"""Some of their results are zero for any real input, up to errors that follow the largest one."""
_RECURRENT = ("RNN", "GRU", "LSTM")
"""Their tanh may move in steps of the last bit of 1 even near 0, which later steps magnify."""


@dataclass(frozen=True)
class Jitter:
    rounding: Mapping[str, str]
    """By op. Noise goes on the results of each that is not exact, and on the data that one sums."""
    exempt: Collection[str]
    sizes: Mapping[str, float]
    """The relative size of the noise, by dtype."""
    bounds: tuple[float, float]
    """The noise is uniform within these multiples of its size."""
    seed: int
    spare_whole: bool
    """Whether whole numbers stay as they are, since real models count with floats."""
    keeps_signs: bool = False


def add_jitter(model: onnx.ModelProto, jitter: Jitter) -> None:
    """The model must have inferred types."""
    scopes = list(graphs(model.graph))
    types: dict[str, int] = {}
    for graph in scopes:
        infos = (*graph.input, *graph.value_info, *graph.output)
        types |= {info.name: info.type.tensor_type.elem_type for info in infos}
        types |= {tensor.name: tensor.data_type for tensor in graph.initializer}
    floats = {name: kind for name, kind in types.items() if kind in _FLOATS}
    writer = _Writer(jitter, default_import(model).version, floats)
    for graph in reversed(scopes):  # Inner ones first, since a node is copied with its subgraphs.
        writer.rewrite(graph)


class _Writer:
    def __init__(self, jitter: Jitter, opset: int, floats: Mapping[str, int]) -> None:
        self._jitter, self._opset, self._floats = jitter, opset, floats
        self._random = np.random.default_rng(jitter.seed)
        self._numbers = itertools.count()
        self._nodes: list[onnx.NodeProto] = []

    def rewrite(self, graph: onnx.GraphProto) -> None:
        self._nodes = []
        for original in graph.node:
            node = onnx.NodeProto()
            node.CopyFrom(original)
            how = self._jitter.rounding.get(node.op_type, "sums")
            for index, name in enumerate(node.input if how == "sums" else ()):
                if name in self._floats and name not in self._jitter.exempt:
                    node.input[index] = self._noisy(name, self._floats[name])
            if how == "sums" and node.op_type in _RECURRENT and original.input[2] in self._floats:
                self._unsettle_gates(node, self._floats[original.input[2]])
            self._nodes.append(node)
            for index, name in enumerate(node.output if how != "exact" else ()):
                if name in self._floats:
                    node.output[index] = f"{name} before convfuzz jitter"
                    absolute = 0.1 if how == "pointwise" and not self._jitter.keeps_signs else 0
                    scaled = node.op_type in _FOURIER
                    self._noisy(node.output[index], self._floats[name], absolute, scaled)
                    self._nodes[-1].output[0] = name
        del graph.node[:], graph.value_info[:]
        graph.node.extend(self._nodes)

    def _unsettle_gates(self, node: onnx.NodeProto, kind: int) -> None:
        """Add absolute noise to the bias, which reaches every activation at every step."""
        add, wide = self._add, TensorProto.FLOAT if kind in _HALVES else kind
        size = self._jitter.sizes[helper.tensor_dtype_to_np_dtype(wide).name]
        # B may be omitted. It has the shape of R's first column, twice over.
        column = add("Gather", add("Cast", node.input[2], to=wide), self._constant(0), axis=2)
        like = add("Concat", column, column, axis=1)
        bias = self._uniform(like, wide, *(bound * size for bound in self._jitter.bounds))
        node.input.extend([""] * (4 - len(node.input)))
        if node.input[3]:
            bias = add("Add", bias, add("Cast", node.input[3], to=wide))
        node.input[3] = add("Cast", bias, to=kind)

    def _noisy(self, name: str, kind: int, absolute: float = 0, scaled: bool = False) -> str:
        add, size = self._add, self._jitter.sizes[helper.tensor_dtype_to_np_dtype(kind).name]
        half = kind in _HALVES
        exact = add("Cast", name, to=TensorProto.FLOAT) if half else name
        wide = TensorProto.FLOAT if half else kind
        # exp(n) is 1 + n, which as a float32 attribute would be 1 for the noise of a float64.
        value = add("Mul", exact, add("Exp", self._noise(exact, wide, size)))
        if absolute or scaled:
            sizes = add("Abs", exact)
            reach = self._largest(sizes, wide) if scaled else self._constant(absolute, wide)
            noise, floor = (add("Mul", self._noise(exact, wide, size), reach) for _ in range(2))
            # What is zero up to such noise may be exactly zero, which NonZero or a Cast would tell.
            kept = add("Cast", add("Not", add("Less", sizes, floor)), to=wide)
            value = add("Mul", add("Add", value, noise), kept)
        return add("Cast", value, to=kind) if half else value

    def _largest(self, sizes: str, kind: int) -> str:
        finite = self._add("Less", sizes, self._constant(np.inf, kind))
        return self._add("ReduceMax", self._add("Where", finite, sizes, self._constant(0, kind)))

    def _noise(self, like: str, kind: int, size: float) -> str:
        add, drawn = self._add, self._uniform(like, kind, *(b * size for b in self._jitter.bounds))
        if not self._jitter.spare_whole:
            return drawn
        fractional = add("Greater", add("Ceil", like), add("Floor", like))
        return add("Mul", drawn, add("Cast", fractional, to=kind))

    def _uniform(self, like: str, kind: int, low: float, high: float) -> str:
        add, constant = self._add, self._constant
        if self._opset <= _LAST_RANDOM_OPSET:
            # Under seeds that are close, onnxruntime begins with almost the same number.
            seed = float(self._random.integers(2**24))
            return add("RandomUniformLike", like, low=low, high=high, seed=seed)
        table = constant(self._random.uniform(low, high, _NOISE_PERIOD), kind)
        places = add("Range", constant(0), add("Size", like), constant(1))
        flat = add("Gather", table, add("Mod", places, constant(_NOISE_PERIOD)))
        return add("Reshape", flat, add("Shape", like), allowzero=1)

    def _constant(self, value: Any, kind: int = TensorProto.INT64) -> str:
        array = np.asarray(value, helper.tensor_dtype_to_np_dtype(kind))
        return self._add("Constant", value=numpy_helper.from_array(array))

    def _add(self, op: str, *inputs: str, **attributes: Any) -> str:
        name = f"convfuzz jitter {next(self._numbers)}"
        self._nodes.append(helper.make_node(op, inputs, [name], **attributes))
        return name
