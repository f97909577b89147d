"""The LSTM of onnxruntime's dynamic quantiser."""

from __future__ import annotations

import numpy as np

from convfuzz_strategies.drawing.node import NodeDraw
from convfuzz_strategies.ops.ort_quantization import draw_scale
from convfuzz_strategies.registry import recipe


@recipe("com.microsoft.DynamicQuantizeLSTM", rounding="sums")
def dynamic_quantize_lstm(node: NodeDraw) -> None:
    length, batch, features = node.input(
        ranks=(3, 3), min_size=1, max_size=6, longest=20, low=-5, high=5
    ).shape
    count = 1 + (node.attr("direction", ["forward", "reverse", "bidirectional"]) == "bidirectional")
    node.set("hidden_size", hidden := node.count("hidden", (1, 2, 3, 4, 5)))
    grid = [count, 4 * hidden] if node.flag("per column") else [count]
    for name, rows in (("W", features), ("R", hidden)):
        signed = node.input(name, shape=[count, rows, 4 * hidden]).dtype == "int8"
        draw_scale(node, f"{name}_scale", grid, 1 / 64)
        # The kernel takes one zero point for all columns.
        centre = 0 if signed else node.pick(f"{name}_zero_point", (0, 4, 128))
        node.param(f"{name}_zero_point", np.full(grid, centre))
    states = [count, batch, hidden]
    shapes = {"B": [count, 8 * hidden], "initial_h": states, "initial_c": states}
    for name, shape in (shapes | {"P": [count, 3 * hidden]}).items():
        if node.optional(name):
            node.input(name, shape=shape, low=-3, high=3)
    if node.flag("sequence_lens.given", 3):
        node.param("sequence_lens", [node.integer("sequence_lens", 1, length, length)] * batch)
    node.attr("input_forget", [0, 1])
    if node.flag("clip.given", 4):
        node.set("clip", node.pick("clip", (1.0, 0.5, 3.0)))
