"""Exclusions of arithmetic, activations, casts and generators."""

from __future__ import annotations

import numpy as np
from onnx import TensorProto, helper

from convfuzz_strategies.exclusions.table import (
    beyond,
    has_nan,
    is_float,
    is_integer,
    not_finite,
    open_values,
    undefined,
    wide,
)
from convfuzz_strategies.traits.view import NodeView

undefined(
    "Div Mod",
    "an integer divisor of 0",
    "the spec gives it no result",
    lambda n: is_integer(n) and not n.get("B").all(),
)
open_values(
    "Erf",
    "integers",
    "version 9 admits them, but does not say how the result is rounded",
    is_integer,
)


def _power(node: NodeView) -> np.ndarray:
    return np.asarray(wide(node) ** wide(node, "Y"))


def _power_overflows(node: NodeView) -> bool:
    # Just inside the limit of an int64, a float64 rounds up to it.
    margin = 1 - 2**-50 * (node.x.itemsize == 8)
    return is_integer(node) and beyond(_power(node) * margin, node.x.dtype)


open_values(
    "Pow",
    "a power of an integer that is not whole",
    "the spec does not say how it is rounded",
    lambda n: is_integer(n) and (_power(n) % 1 != 0).any(),
)
open_values(
    "Pow",
    "a power of an integer that its dtype cannot hold",
    "the spec gives it no result",
    _power_overflows,
)


def _unbounded_infinity(node: NodeView) -> bool:
    ends = {"min": -np.inf, "max": np.inf}
    return any(node.get(name) is None and end in wide(node) for name, end in ends.items())


open_values(
    "Clip",
    "an infinity on the side of an omitted bound, from version 11",
    "the text clips it to the greatest finite value, and the function body leaves it",
    _unbounded_infinity,
)
open_values(
    "Clip",
    "a bound that is NaN",
    "the spec does not say if it spreads or is ignored",
    has_nan("min", "max"),
)
open_values(
    "Clip",
    "min above max, before version 13",
    "the spec did not yet say which of them wins",
    lambda n: n.version < 13 and (wide(n, "min") > wide(n, "max")).any(),
)
undefined("Celu", "an alpha of 0", "the formula divides by it", lambda n: n.get("alpha") == 0)


def _shrunk_overflows(node: NodeView) -> bool:
    if not is_integer(node):
        return False
    lambd, bias, info = node.get("lambd"), int(node.get("bias")), np.iinfo(node.x.dtype)
    values = np.unique(node.x).tolist()
    moved = (x + bias if x < -lambd else x - bias for x in values if x < -lambd or x > lambd)
    return any(not info.min <= value <= info.max for value in moved)


open_values(
    "Shrink",
    "integers with a bias that is not whole",
    "the text adds it, the function body rounds it",
    lambda n: is_integer(n) and n.get("bias") % 1,
)
open_values(
    "Shrink",
    "an integer result that its dtype cannot hold",
    "the spec gives it no result",
    _shrunk_overflows,
)
undefined(
    "ParametricSoftplus ScaledTanh",
    "no alpha or no beta",
    "the schema gives them no default",
    lambda n: not {"alpha", "beta"} <= n.attributes.keys(),
)
open_values(
    "BitShift",
    "a shift by the dtype's width or more, before version 28",
    "it had no result yet",
    lambda n: n.version < 28 and (wide(n, "Y") >= 8 * n.x.itemsize).any(),
)


def _cast_overflows(node: NodeView) -> bool:
    to = node.get("to")
    target = np.dtype(helper.tensor_dtype_to_np_dtype(to)) if to else node.arrays[1].dtype
    return is_float(node) and target.kind in "iu" and beyond(wide(node), target)


open_values(
    "Cast CastLike",
    "a float that the integer dtype cannot hold, NaN included",
    "the spec calls it undefined",
    _cast_overflows,
)
open_values(
    "BitCast",
    "a byte other than 0 or 1 read as bool",
    "the spec gives it no truth value",
    lambda n: n.get("to") == TensorProto.BOOL and not np.isin(n.x, (0, 1)).all(),
)
undefined(
    "Range",
    "a delta of 0, and operands that are not finite",
    "the number of elements is undefined",
    lambda n: not n.get("delta").all() or not_finite("start", "limit", "delta")(n),
)
open_values(
    "Range",
    "a stash_type of 16 bits",
    "the spec does not say which steps are then rounded",
    lambda n: n.get("stash_type") in (TensorProto.FLOAT16, TensorProto.BFLOAT16),
)
open_values(
    "Dropout",
    "the mask before version 12",
    "the spec does not say what it holds in inference",
    lambda n: n.version < 12 and n.wants(1),
    outputs=(1,),
)
undefined(
    "RandomUniform RandomUniformLike",
    "low above high",
    "they bound no range",
    lambda n: n.get("low") > n.get("high"),
)
undefined(
    "RandomNormal RandomNormalLike",
    "a scale that is not positive",
    "no normal distribution has such a deviation",
    lambda n: n.get("scale") <= 0,
)
undefined(
    "Multinomial",
    "NaN, +inf, or a row without a finite value",
    "they give no probabilities",
    lambda n: not np.isfinite(wide(n).max(-1, initial=-np.inf)).all(),
)
undefined(
    "BlackmanWindow HammingWindow HannWindow",
    "a symmetric window of size 1",
    "its formula divides by zero",
    lambda n: not n.get("periodic") and n.values("size") == [1],
)
undefined(
    "MelWeightMatrix",
    "edges out of order, or past half the sample rate",
    "no bin has their frequency",
    lambda n: (
        not 0
        <= wide(n, "lower_edge_hertz")
        <= wide(n, "upper_edge_hertz")
        <= wide(n, "sample_rate") / 2
    ),
)
