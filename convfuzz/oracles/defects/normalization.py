"""Where the oracles are silently wrong on normalizations."""

from __future__ import annotations

import math

import numpy as np
from onnx import helper

from convfuzz.oracles.defect_table import (
    PAST_FLOAT32,
    REFERENCE,
    RUNTIME,
    Leeway,
    Spoils,
    Witness,
    defect,
    threshold,
)
from convfuzz_strategies.traits.view import NodeView

_BITS = {"bfloat16": 8, "float16": 11, "float32": 24, "float64": 53}
_CANCELS = 40
"""A mean of so many standard deviations has last bits as large as float32's tolerance."""


def _narrower_stash(node: NodeView, array: np.ndarray) -> bool:
    stash = node.get("stash_type")
    if stash is None:
        return False
    return _BITS.get(helper.tensor_dtype_to_np_dtype(stash).name, 0) < _BITS[array.dtype.name]


@defect(
    RUNTIME,
    "LayerNormalization",
    reason="stash_type is ignored, so the input is not rounded to it",
    witness=Witness(
        21,
        "(double[1,2] x, double[2] s) => (double[1,2] y) { y = LayerNormalization(x, s) }",
        {"x": [2**30, 2**30 + 1], "s": [1, 1]},
        [[0, 0]],
    ),
)
def ignores_stash_type(node: NodeView) -> bool:
    return _narrower_stash(node, node.x)


@defect(
    RUNTIME,
    "LayerNormalization",
    "onnxruntime.LayerNormalization",
    "com.microsoft.SkipLayerNormalization",
    reason="the Mean of a row with an infinity is NaN",
    spoils=Spoils(outputs=(1,)),
    witness=Witness(
        21,
        "(float[3] x, float[3] s) => (float[3] y, float[1] m) { y, m = LayerNormalization(x, s) }",
        {"x": [1, math.inf, 2], "s": [1, 1, 1]},
        [[math.nan] * 3, [math.inf]],
    ),
)
def infinite_mean(node: NodeView) -> bool:
    terms = (node.get(name, 0) for name in ("skip", "bias"))
    return node.wants(1) and any(np.isinf(x).any() for x in (node.x, *terms))


@defect(
    RUNTIME,
    "BatchNormalization",
    reason="training writes the running statistics over its inputs, which may still be read",
    witness=Witness(
        21,
        """(float16[2,1] x, float16[1] s, float16[1] m, float16[1] v)
        => (float16[2,1] y, float16[1] a, float16[1] b)
        { y, a, b = BatchNormalization <training_mode = 1, momentum = 0.5> (x, s, m, m, v) }""",
        {"x": [3, 5], "s": [1], "m": [0], "v": [3]},
        [[-1, 1], [2], [2]],
    ),
)
def overwrites_statistics(node: NodeView) -> bool:
    if not node.get("training_mode"):
        return False
    names = [tensor.name for tensor in node.inputs if tensor]
    # Other nodes may read a computed tensor too.
    return any(t and (names.count(t.name) > 1 or t.form == "computed") for t in node.inputs[3:])


@threshold(
    "BatchNormalization",
    "InstanceNormalization",
    reason="the values hardly vary, so a scaled value and the scaled mean cancel",
    witness=Witness(
        21,
        "(float[1,1,1] x, float[1] s, float[1] b) => (float[1,1,1] y)"
        "{ y = InstanceNormalization(x, s, b) }",
        {"x": [2], "s": [3], "b": [0.1]},
        [0.09985],
    ),
)
def mean_cancels(node: NodeView) -> Leeway:
    by_batch = node.op == "BatchNormalization"
    own_statistics = not by_batch or node.get("training_mode")
    if not (own_statistics and node.x.size and node.x.dtype == np.float32):
        return Leeway()
    x = node.x.astype(np.float64).reshape(*(*node.x.shape, 1)[:2], -1)
    axes, scale = (0, 2) if by_batch else (2,), node.arrays[1].reshape(-1, 1)
    with np.errstate(all="ignore"):
        spread = np.sqrt(x.var(axes, keepdims=True) + node.get("epsilon"))
        ratio = np.broadcast_to(np.abs(x.mean(axes, keepdims=True)) / spread, x.shape)
        last_bits = np.nan_to_num(2.0**-22 * ratio * np.abs(scale), posinf=0)
    return Leeway((ratio > _CANCELS).reshape(node.x.shape), last_bits.reshape(node.x.shape))


@defect(
    RUNTIME,
    "MeanVarianceNormalization",
    "onnxruntime.MeanVarianceNormalization",
    reason="1e-9 is not added to the standard deviation",
    witness=Witness(
        13,
        "(float[2] x) => (float[2] y) { y = MeanVarianceNormalization <axes = [0]> (x) }",
        {"x": [1, 1]},
        [[0, 0]],
    ),
)
def no_epsilon(node: NodeView) -> bool:
    if node.version >= 29 or not node.x.size or not node.get("normalize_variance", 1):
        return False
    axes = (0, 2, 3) if node.get("across_channels") == 0 else tuple(node.values("axes"))
    with np.errstate(all="ignore"):
        deviations = node.x.astype(np.float64).std(axes or None)
    return bool(np.any(deviations < 1e-3))


@defect(
    RUNTIME,
    "LRN",
    reason="the sum of squares slides along the channels, and stays NaN once it has left one",
    witness=Witness(
        21,
        "(float[1,2,1,1] x) => (float[1,2,1,1] y) { y = LRN <size = 1> (x) }",
        {"x": [math.nan, 0]},
        [[math.nan, 0]],
    ),
)
def sliding_sum(node: NodeView) -> bool:
    return not np.isfinite(node.x).all()


@defect(
    REFERENCE,
    "LRN",
    reason="alpha / size is rounded to float32, even for a float64 input",
    spoils=PAST_FLOAT32,
    witness=Witness(
        21,
        "(double[1,1] x) => (double[1,1] y) { y = LRN <size = 3, alpha = 1.0, beta = 1.0> (x) }",
        {"x": [3]},
        [[0.75]],
    ),
)
def alpha_in_float32(node: NodeView) -> bool:
    share = float(node.get("alpha")) / node.get("size")
    return node.x.dtype == np.float64 and float(np.float32(share)) != share
