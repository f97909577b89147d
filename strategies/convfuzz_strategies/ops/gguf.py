"""DequantizePacked: the block formats of GGUF."""

from __future__ import annotations

import math

import numpy as np

from convfuzz_strategies.drawing.node import NodeDraw
from convfuzz_strategies.drawing.schemas import onnx_type
from convfuzz_strategies.registry import recipe

# The elements and the bytes in a block.
_GGUF = {
    "q8_0": (32, 34),
    "q4_0": (32, 18),
    "q4_1": (32, 20),
    "q5_0": (32, 22),
    "q5_1": (32, 24),
    "q8_1": (32, 36),
    "q1_0": (128, 18),
    "q2_0": (64, 18),
    "q2_k": (256, 84),
    "q3_k": (256, 110),
    "q4_k": (256, 144),
    "q5_k": (256, 176),
    "q6_k": (256, 210),
    "q8_k": (256, 292),
    "iq1_s": (256, 50),
    "iq1_m": (256, 56),
    "iq2_xxs": (256, 66),
    "iq2_xs": (256, 74),
    "iq2_s": (256, 82),
    "iq3_xxs": (256, 98),
    "iq3_s": (256, 110),
    "iq4_nl": (32, 18),
    "iq4_xs": (256, 136),
    "tq1_0": (256, 54),
    "tq2_0": (256, 66),
    "mxfp4": (32, 17),
    "nvfp4": (64, 36),
}


@recipe("DequantizePacked")
def dequantize_packed(node: NodeDraw) -> None:
    name = node.pick("format", list(_GGUF))
    elements, size = _GGUF[name]
    shape = node.shape("shape", ranks=(1, 3), max_size=3)
    # Every bit of a block matters, and the profiles of ordinary data leave the high ones at 0.
    count = math.prod(shape) * size
    seed = node.integer("bytes", 0, 255)
    random = np.random.Generator(np.random.PCG64(seed))
    node.param("x", random.integers(0, 256, count) if seed else np.arange(count) % 4 + 60, "uint8")
    node.set("format", f"gguf:{name}")
    node.set("shape", [*shape[:-1], shape[-1] * elements])
    if node.optional("output_dtype"):
        node.set("output_dtype", onnx_type(node.dtype("y")))
