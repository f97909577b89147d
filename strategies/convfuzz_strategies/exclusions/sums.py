"""Exclusions of ops that combine or order many elements."""

from __future__ import annotations

import math
import re

import numpy as np

from convfuzz_strategies.drawing.values import limits
from convfuzz_strategies.exclusions.table import (
    any_value,
    has_infinity,
    has_nan,
    is_float,
    is_integer,
    not_finite,
    open_values,
    undefined,
    wide,
)
from convfuzz_strategies.traits.view import NodeView


def _axes(node: NodeView) -> tuple[int, ...]:
    """Those that are reduced, or accumulated along."""
    axes = node.values("axes") or node.values("axis")
    return tuple(axes or (() if node.get("noop_with_empty_axes") else range(node.x.ndim)))


def _over_nothing(node: NodeView) -> bool:
    return any(node.x.shape[axis] == 0 for axis in _axes(node))


def _past_limit(node: NodeView, sizes: np.ndarray) -> bool:
    return bool((np.asarray(sizes) > limits(node.x.dtype.name)[1]).any())


def _sum_overflows(node: NodeView) -> bool:
    if not is_integer(node):
        return False
    sizes = np.abs(wide(node)) ** (2 if node.op in ("ReduceL2", "ReduceSumSquare") else 1)
    if node.op.endswith("Prod"):
        return _past_limit(node, np.maximum(sizes, 1).prod(_axes(node)))
    return _past_limit(node, sizes.sum(_axes(node)))


def _product_leaves_range(node: NodeView) -> bool:
    logs = np.nan_to_num(np.log(np.abs(wide(node))), posinf=0, neginf=0)
    worst = (np.maximum(side, 0).sum(_axes(node)).max(initial=0) for side in (logs, -logs))
    return is_float(node) and max(worst) > math.log(limits(node.x.dtype.name)[1])


open_values(
    "CumProd CumSum ReduceL1 ReduceL2 ReduceLogSum ReduceMean ReduceProd ReduceSum ReduceSumSquare",
    "integer results that overflow",
    "the spec does not say if they wrap or saturate",
    _sum_overflows,
)
open_values(
    "CumProd ReduceProd",
    "float products that overflow or underflow on the way",
    "the spec leaves the order open",
    _product_leaves_range,
)
undefined("ReduceMean", "the mean of no elements", "the spec calls it undefined", _over_nothing)
open_values(
    "ReduceLogSum",
    "integers whose sum is not positive",
    "no integer is its logarithm",
    lambda n: is_integer(n) and (wide(n).sum(_axes(n)) <= 0).any(),
)
open_values(
    "ReduceLogSumExp",
    "integers",
    "the spec defines no Exp for them, and version 28 withdrew them",
    is_integer,
)
open_values(
    "ArgMax ArgMin Hardmax ReduceMax ReduceMin TopK",
    "NaN",
    "the spec does not say where it stands in the order of numbers",
    has_nan(),
)
undefined("ArgMax ArgMin", "an empty axis", "it has no index to give", _over_nothing)
undefined(
    "ArgMax ArgMin",
    "an empty input to version 11",
    "that version forbids it",
    lambda n: n.version == 11 and not n.x.size,
)
undefined(
    "TopK",
    "k of 0",
    "the spec asks for a positive k",
    lambda n: (n.values("K") or n.values("k")) == [0],
)
undefined("Unique", "NaN", "the spec does not say if two of them are the same value", has_nan())
open_values(
    "LogSoftmax Softmax SoftmaxCrossEntropyLoss",
    "a score of +inf",
    "the spec's formula gives the others probability 0, its function body NaN",
    any_value(np.isposinf),
)
_LOSSES = "NegativeLogLikelihoodLoss SoftmaxCrossEntropyLoss"
undefined(_LOSSES, "no classes", "no target is in range", lambda n: n.x.shape[1] == 0)
undefined(
    _LOSSES,
    "the mean of no samples",
    "the spec calls a mean of no elements undefined",
    lambda n: n.get("reduction") == "mean" and not n.x.size,
)


def _product_overflows(node: NodeView) -> bool:
    if not is_integer(node):
        return False
    sizes = [np.abs(array.astype(np.float64)) for array in node.arrays]
    if node.op == "Einsum":
        return _past_limit(node, np.einsum(node.get("equation").replace(" ", ""), *sizes))
    flips = (node.get(name) for name in ("transA", "transB"))
    a, b = (
        x.swapaxes(-1, -2) if f and x.ndim > 1 else x for x, f in zip(sizes, flips, strict=False)
    )
    return _past_limit(node, abs(node.get("alpha", 1)) * (a @ b))


def _terms(node: NodeView) -> list[str]:
    return str(node.get("equation")).replace(" ", "").partition("->")[0].split(",")


def _letter_broadcasts(node: NodeView) -> bool:
    sizes = set()
    for term, array in zip(_terms(node), node.arrays, strict=False):
        before, _, after = term.partition("...")
        sizes |= {*zip(before, array.shape, strict=False)}
        sizes |= {*zip(after[::-1], array.shape[::-1], strict=False)}
    return len(sizes) > len({letter for letter, _ in sizes})


def _order_matters(node: NodeView) -> bool:
    values = np.concatenate([array.astype(np.float64).ravel() for array in node.arrays])
    beside_empty = not node.x.size and np.isnan(values).any()
    return len(node.arrays) > 1 and bool(np.isinf(values).any() or beside_empty)


open_values(
    "Einsum Gemm MatMul",
    "integer sums that overflow",
    "the spec does not say that they wrap around",
    _product_overflows,
)
open_values(
    "Einsum",
    "infinities among several operands, and NaN beside an empty one",
    "the result depends on whether sums or products come first, which is open",
    _order_matters,
)
undefined(
    "Einsum",
    "a letter that stands for size 1 and another size",
    "only the ellipsis broadcasts",
    _letter_broadcasts,
)
undefined(
    "Einsum",
    "an explicit output without the ellipsis of the operands",
    "the spec does not say whether those axes are summed or the equation is invalid",
    lambda n: re.fullmatch(r".*\.\.\..*->[^.]*", n.get("equation")),
)
open_values(
    "Gemm",
    "a fractional alpha or beta with integers",
    "the spec does not say how or when to round",
    lambda n: is_integer(n) and (n.get("alpha") % 1 or n.get("beta") % 1),
)
open_values(
    "Gemm",
    "NaN or infinity in C when beta is 0, before version 29",
    "the formula gives NaN, but the BLAS routine that the spec cites does not read C",
    lambda n: n.version < 29 and n.get("beta") == 0 and not_finite("C")(n),
)
undefined("ms.FusedGemm", "integers", "the activations are defined for floats", is_integer)
open_values(
    "ms.MatMulBnb4 ms.MatMulNBits",
    "NaN and infinities",
    "a kernel may scale the sum of a block, or each of its weights",
    not_finite("", "scales", "absmax"),
)
open_values(
    "Det", "NaN and infinities", "the result depends on the method and its pivots", not_finite()
)


def _no_statistics(node: NodeView) -> bool:
    if node.op == "BatchNormalization":
        return bool(node.get("training_mode")) and not node.x.size
    return any(node.outputs[1:3]) and 0 in node.x.shape[node.get("axis", -1) :]


undefined(
    "BatchNormalization LayerNormalization SimplifiedLayerNormalization ms.SkipLayerNormalization "
    "ms.SkipSimplifiedLayerNormalization onnxruntime.LayerNormalization",
    "statistics of no elements",
    "the spec calls their mean undefined",
    _no_statistics,
)
open_values(
    "BatchNormalization InstanceNormalization",
    "an infinite scale",
    "the spec's formula is over real numbers, and its equal forms then differ",
    has_infinity("scale"),
    outputs=(0,),
)
undefined(
    "BatchNormalization",
    "training before version 14",
    "the spec gives no formula for the variances that it returns",
    lambda n: n.version < 14 and any(n.outputs[1:]),
)
open_values(
    "BatchNormalization",
    "a negative variance",
    "it is no variance",
    # Trained models have variances a hair below 0, which epsilon makes up for.
    lambda n: any((wide(n, name) <= -n.get("epsilon")).any() for name in ("var", "input_var")),
)
open_values(
    "ms.EmbedLayerNormalization ms.QEmbedLayerNormalization",
    "a mask with a 0 before a 1",
    "the spec takes the first 0 and the number of 1s for the same",
    any_value(lambda mask: np.diff(mask) > 0, "mask"),
    outputs=(1,),
)


def _transform_length(node: NodeView) -> int:
    if given := node.values("dft_length") or node.values("frame_length"):
        return int(given[0])
    if node.op == "STFT":
        return len(node.values("window")) or node.x.shape[1]
    return int(node.x.shape[(node.values("axis") or [-2])[0]])


open_values(
    "DFT STFT",
    "NaN and infinities",
    "which results they reach depends on the algorithm",
    not_finite("", "window"),
)
undefined(
    "DFT STFT",
    "a transform of length 0",
    "the spec divides by the length",
    lambda n: _transform_length(n) == 0,
)
undefined(
    "STFT",
    "a frame longer than the signal",
    "the spec does not pad the signal",
    lambda n: _transform_length(n) > n.x.shape[1],
)
