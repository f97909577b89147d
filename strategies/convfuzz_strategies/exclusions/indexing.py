"""Exclusions of ops that index, cut or pad, of sequences, and of loops."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from convfuzz_strategies.drawing.values import limits
from convfuzz_strategies.exclusions.table import (
    any_value,
    beyond,
    has_nan,
    is_float,
    open_values,
    undefined,
    wide,
)
from convfuzz_strategies.traits.view import NodeView


def _extents(node: NodeView) -> np.ndarray:
    """The size that each index counts along."""
    if node.op.endswith("ND"):
        return np.array(node.x.shape[node.get("batch_dims", 0) :][: node.get("indices").shape[-1]])
    return np.array(node.x.shape[node.get("axis")])


def _out_of_range(node: NodeView) -> bool:
    indices, extents = node.get("indices"), _extents(node)
    return bool(((indices >= extents) | (indices < -extents)).any())


def _too_long(node: NodeView) -> bool:
    sizes = enumerate(zip(node.get("indices").shape, node.x.shape, strict=False))
    return any(a > b and axis != node.get("axis") % node.x.ndim for axis, (a, b) in sizes)


def _updates_twice(node: NodeView) -> bool:
    indices = node.get("indices")
    if node.get("reduction", "none") != "none" or not indices.size or not node.get("updates").size:
        return False
    indices = indices % _extents(node)
    if node.op == "ScatterND":
        tuples = indices.reshape(-1, indices.shape[-1])
        return len(np.unique(tuples, axis=0)) < len(tuples)
    return not np.diff(np.sort(indices, node.get("axis")), axis=node.get("axis")).all()


def _large_factors(node: NodeView) -> bool:
    sizes = np.abs(wide(node, "updates"))
    logs = np.log(sizes[np.isfinite(sizes) & (sizes > 4)])
    multiplies = node.get("reduction") == "mul" and is_float(node)
    return multiplies and logs.sum() > math.log(limits(node.x.dtype.name)[1])


undefined(
    "Gather GatherElements GatherND Scatter ScatterElements ScatterND",
    "an index out of range",
    "the spec makes it an error",
    _out_of_range,
)
undefined(
    "Gather Scatter",
    "a negative index before version 11",
    "the spec does not yet give it a meaning",
    lambda n: n.version < 11 and (n.get("indices") < 0).any(),
)
undefined(
    "GatherElements",
    "indices longer than the data on another axis",
    "they point at no element",
    _too_long,
)
open_values(
    "Scatter ScatterElements ScatterND",
    "two updates of one element without a reduction",
    "their order is left open",
    _updates_twice,
)
open_values(
    "ScatterElements ScatterND",
    "NaN under the reductions max and min",
    "the spec does not say whether it is kept",
    lambda n: n.get("reduction") in ("max", "min") and has_nan("", "updates")(n),
)
undefined(
    "ScatterElements ScatterND",
    "sums and products of booleans",
    "the spec does not define them",
    lambda n: n.get("reduction") in ("add", "mul", "mean") and n.x.dtype == bool,
)
open_values(
    "ScatterElements ScatterND",
    "products of many large factors",
    "whether they overflow depends on an order that is left open",
    _large_factors,
)


def _writes_past_the_end(node: NodeView) -> bool:
    axis = node.get("axis")
    end = max(node.values("write_indices"), default=0) + node.get("update").shape[axis]
    return bool(node.get("mode") == "linear" and end > node.x.shape[axis])


undefined(
    "TensorScatter",
    "a negative write index",
    "the spec gives it no meaning",
    any_value(lambda indices: indices < 0, "write_indices"),
)
undefined(
    "TensorScatter",
    "writing past the end in linear mode",
    "the spec forbids it",
    _writes_past_the_end,
)
undefined(
    "Compress",
    "a condition longer than the axis",
    "the spec allows only a shorter one",
    lambda n: (
        n.get("condition").size > (n.x.shape[n.get("axis")] if n.values("axis") else n.x.size)
    ),
)
open_values(
    "OneHot",
    "a negative index in version 9",
    "the spec requires indices that are not negative",
    lambda n: n.version < 11 and (wide(n) <= -1).any(),
)
open_values(
    "OneHot",
    "a float index that no int64 can hold",
    "the cast to int64 is undefined",
    lambda n: is_float(n) and beyond(wide(n), np.dtype(np.int64)),
)
undefined("OneHot", "scalar indices", "ONNX's checker refuses them", lambda n: n.x.ndim == 0)
undefined(
    "CenterCropPad Pad Slice",
    "a repeated axis",
    "the spec calls the behaviour undefined",
    lambda n: len({axis % n.x.ndim for axis in n.values("axes")}) < len(n.values("axes")),
)
undefined(
    "Slice",
    "fewer starts than axes of the data, with axes omitted, from version 10",
    "the spec then takes every axis, and gives the later ones no start",
    lambda n: n.version >= 10 and n.get("axes") is None and len(n.values("starts")) < n.x.ndim,
)


def _leaves_nothing(node: NodeView) -> bool:
    count, size = node.get("num_outputs"), node.x.shape[node.get("axis")]
    return bool(count and size and math.ceil(size / count) * (count - 1) >= size)


undefined(
    "Split",
    "a num_outputs that leaves nothing for the last part of an axis that is not empty",
    "the spec lets the last part be smaller, and does not say how to share out too few",
    _leaves_nothing,
)
undefined(
    "Squeeze",
    "an empty list of axes",
    "the spec does not say if it means no axis or every axis",
    lambda n: n.get("axes") is not None and not n.values("axes"),
)


def _pads(node: NodeView) -> Iterator[tuple[int, int, int]]:
    """For each axis: how many elements stay, how many go, and the most that a side gains."""
    pads = node.values("pads")
    axes = node.values("axes") or range(node.x.ndim)
    for axis, before, after in zip(axes, pads, pads[len(axes) :], strict=False):
        removed = -min(before, 0) - min(after, 0)
        yield node.x.shape[axis] - removed, removed, max(before, after, 0)


def _repeats_removed(node: NodeView) -> bool:
    mode = node.get("mode")
    cropped = ((left, added) for left, removed, added in _pads(node) if removed and added)
    return any(mode == "wrap" or (mode == "reflect" and added >= left) for left, added in cropped)


undefined(
    "Pad",
    "removing more elements than an axis has",
    "the spec does not say what else is removed",
    lambda n: any(left < 0 for left, _, _ in _pads(n)),
)
undefined(
    "Pad",
    "edge, reflect or wrap padding of an axis with no elements left",
    "there is nothing to repeat",
    lambda n: (
        n.get("mode") != "constant" and any(added and not left for left, _, added in _pads(n))
    ),
)
undefined(
    "Pad",
    "reflecting or wrapping onto elements that a negative pad removes",
    "the spec does not say whether removing or adding comes first",
    _repeats_removed,
)
undefined(
    "ReverseSequence",
    "a length below 0 or beyond the time axis",
    "there are no such elements to reverse",
    lambda n: any(not 0 <= k <= n.x.shape[n.get("time_axis")] for k in n.values("sequence_lens")),
)


def _repeats_an_ngram(node: NodeView) -> bool:
    pool, indexes = node.values("pool_int64s"), node.values("ngram_indexes")
    starts = node.values("ngram_counts")
    bounds = enumerate(zip(starts, [*starts[1:], len(pool)], strict=True), 1)
    grams = [tuple(pool[i : i + n]) for n, (start, end) in bounds for i in range(start, end, n)]
    return len(set(grams)) < len(grams) or len(set(indexes)) < len(indexes)


undefined(
    "TfIdfVectorizer",
    "strings",
    "Paddle has no string tensors",
    lambda n: n.values("pool_strings"),
)
undefined(
    "TfIdfVectorizer",
    "two n-grams that are equal or share an index",
    "the spec does not say how they combine",
    _repeats_an_ngram,
)
undefined(
    "SplitToSequence",
    "a part of length 0",
    "the spec wants lengths to be positive in one place, >= 0 in another",
    lambda n: 0 in n.values("split"),
)
undefined(
    "SplitToSequence",
    "bfloat16",
    "no op can take a tensor out of such a sequence",
    lambda n: n.x.dtype.name == "bfloat16",
)
undefined(
    "SequenceAt SequenceErase SequenceInsert",
    "a position out of range",
    "the spec calls it an error",
    None,
)
undefined("ConcatFromSequence", "an empty sequence", "nothing gives its result a shape", None)
undefined(
    "OptionalGetElement",
    "an empty optional",
    "the spec calls it an error, with undefined behaviour",
    None,
)


def _scans_nothing(node: NodeView) -> bool:
    body = node.get("body")
    scans = (output.type.tensor_type for output in body.output[len(body.input) - 1 :])
    never = min(node.values("M"), default=1) <= 0 or node.values("cond") == [False]
    return never and any(
        not kind.HasField("shape") or not all(dim.HasField("dim_value") for dim in kind.shape.dim)
        for kind in scans
    )


def _scans_past_the_length(node: NodeView) -> bool:
    states = len(node.inputs) - 1 - node.get("num_scan_inputs")
    lengths, scanned = node.values("sequence_lens"), node.inputs[-1]
    assert scanned is not None
    return len(node.outputs) > states and any(length < scanned.shape[1] for length in lengths)


undefined(
    "Loop",
    "neither a trip count nor a condition",
    "by the spec, such a loop never ends",
    lambda n: n.get("M") is None and n.get("cond") is None,
)
undefined(
    "Loop",
    "no trip, with a scan output of undeclared shape",
    "the spec gives that output no shape",
    _scans_nothing,
)
open_values(
    "Scan",
    "scan outputs past a sequence's length",
    "version 8 leaves their values undefined",
    lambda n: n.version == 8 and _scans_past_the_length(n),
)
