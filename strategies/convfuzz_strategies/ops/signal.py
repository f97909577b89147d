"""Fourier transforms, windows and the mel filter bank."""

from __future__ import annotations

import numpy as np
from onnx import helper

from convfuzz_strategies.drawing.node import NodeDraw
from convfuzz_strategies.drawing.schemas import numpy_type
from convfuzz_strategies.registry import recipe


@recipe("DFT", rounding="sums")
def dft(node: NodeDraw) -> None:
    inverse, onesided = node.attr("inverse", [0, 1]), node.attr("onesided", [0, 1])
    parts = 1 + inverse if onesided else node.pick("parts", [1, 2])
    rank = node.pick("rank", [3, 4, 2, 5, 7, 9], [20, 10, 4, 3, 1, 1])
    x = node.input(shape=[*[None] * (rank - 1), parts], finite=True)
    axis = 1 if node.version == 17 else -2
    if (axis == rank - 1) or node.optional("axis"):
        axis = node.integer("axis", 0, rank - 2) - rank * node.flag("axis.negative", one_in=3)
        node.param("axis", axis, "int64")
    size = x.shape[axis]
    natural = 2 * (size - 1) if inverse and onesided else size
    if natural < 1 or node.optional("dft_length"):
        node.param("dft_length", node.integer("dft_length", 1, 2 * size + 2, plain=natural))


@recipe("STFT", rounding="sums")
def stft(node: NodeDraw) -> None:
    parts = 1 if node.attr("onesided", [1, 0]) else node.pick("parts", [1, 2])
    least = 8 if node.flag("long") else 1
    size = node.input(shape=[None, None, parts], min_size=(0, least), finite=True).shape[1]
    node.param("frame_step", node.integer("frame_step", 1, 5))
    length = node.integer("frame_length", 1, min(size, 16))
    if node.optional("window"):
        node.input("window", shape=[length], finite=True)
    if node.pick("frame_length.given", (False, True), (1, 2)):
        node.param("frame_length", length)


def _output_datatype(node: NodeDraw) -> None:
    if "float32" not in node.dtypes("output") or node.optional("output_datatype"):
        dtype = np.dtype(numpy_type(node.dtype("output")))
        node.set("output_datatype", helper.np_dtype_to_tensor_dtype(dtype))


@recipe("HannWindow", "HammingWindow", "BlackmanWindow")
def window(node: NodeDraw) -> None:
    periodic = node.attr("periodic", [1, 0])
    node.param("size", node.pick("size", [*range(2 - periodic, 18), 32, 400]))
    _output_datatype(node)
    # No pair of these gives a value below -1, which an unsigned dtype could not hold.
    node.attr("alpha", [0.54, 0.5, 25 / 46, 2.25])
    node.attr("beta", [0.46, 0.5, 21 / 46, -0.125])


@recipe("MelWeightMatrix")
def mel_weight_matrix(node: NodeDraw) -> None:
    node.param("num_mel_bins", node.pick("num_mel_bins", [1, 2, 3, 5, 8, 20, 0], [3] * 6 + [1]))
    node.param("dft_length", node.pick("dft_length", [8, 16, 1, 2, 7, 15, 32, 33, 64, 400]))
    rate = node.pick("sample_rate", [8192, 16000, 22050, 44100, 100])
    node.param("sample_rate", rate)
    node.param("lower_edge_hertz", rate * node.pick("lower", [0, 0.005, 0.03, 0.11], [3, 1, 1, 1]))
    node.param("upper_edge_hertz", rate * node.pick("upper", [0.5, 0.475, 0.3, 0.15], [3, 1, 1, 1]))
    _output_datatype(node)
