"""Long float32 sums, where the order of the terms may matter more than the tolerance allows."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from convfuzz.oracles.defect_table import Leeway, Witness, threshold
from convfuzz.oracles.defects.reductions import reduced_axes
from convfuzz_strategies.traits.view import NodeView

_LONG = 128
"""Fewer terms cannot round by float32's tolerance, unless they cancel."""
_NOTICEABLE = 5e-6
_REASON = "a long sum that is added up term by term rounds the same way each time"
_STALLING = [2**24] + [1] * 400


def _drift(terms: Iterable[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Where the plainest way to add these is noticeably off, and twice its error."""
    plain, exact = np.zeros((), np.float32), np.zeros(())
    for term in terms:
        plain, exact = plain + term, exact + term.astype(np.float64)
    error = np.nan_to_num(np.abs(plain - exact), posinf=0)
    return error > _NOTICEABLE * np.abs(exact).max(initial=0), 2 * error


@threshold(
    "MatMul",
    "Gemm",
    reason=_REASON,
    witness=Witness(
        21,
        "(float[401] a, float[401] b) => (float y) { y = MatMul(a, b) }",
        {"a": _STALLING, "b": [1] * 401},
        [2**24],
    ),
)
def long_product(node: NodeView) -> Leeway:
    a, b = node.arrays[:2]
    if node.op == "Gemm":
        a, b = a.T if node.get("transA") else a, b.T if node.get("transB") else b
    if a.dtype != np.float32 or a.shape[-1] < _LONG:
        return Leeway()
    rows = b if b.ndim > 1 else b[:, None]
    mask, step = _drift(a[..., [k]] @ rows[..., [k], :] for k in range(a.shape[-1]))
    if b.ndim == 1:
        mask, step = mask[..., 0], step[..., 0]
    return Leeway(mask, step * abs(node.get("alpha", 1)))


@threshold(
    "ReduceSum",
    "ReduceMean",
    reason=_REASON,
    witness=Witness(
        21, "(float[401] x) => (float[1] y) { y = ReduceSum(x) }", {"x": _STALLING}, [[2**24]]
    ),
)
def long_reduction(node: NodeView) -> Leeway:
    x = node.x
    if x.dtype != np.float32 or x.size < _LONG:
        return Leeway()
    given = reduced_axes(node)
    axes = sorted(axis % x.ndim for axis in (range(x.ndim) if given is None else given))
    moved = np.moveaxis(x, axes, range(len(axes)))
    terms = moved.reshape(-1, *moved.shape[len(axes) :])
    if len(terms) < _LONG:
        return Leeway()
    mask, step = _drift(terms)
    if node.get("keepdims", 1):
        mask, step = np.expand_dims(mask, axes), np.expand_dims(step, axes)
    return Leeway(mask, step / len(terms) if node.op == "ReduceMean" else step)


@threshold(
    "onnxruntime.MeanVarianceNormalization",
    reason=_REASON,
    witness=Witness(
        7,
        "(float[1,1,1,802] x) => (float[1,1,1,802] y) { y = MeanVarianceNormalization(x) }",
        {"x": [2**12, -(2**12), *[1, -1] * 400]},
        [[20.024984, -20.024984, *[0.004888912, -0.004888912] * 400]],
    ),
)
def long_variance(node: NodeView) -> Leeway:
    """onnxruntime is the only oracle here, and has no float64 kernel to show its own error."""
    x, axes = node.x, (0, 1, 2, 3) if node.get("across_channels") else (0, 2, 3)
    if x.dtype != np.float32 or x.size < _LONG or not node.get("normalize_variance", 1):
        return Leeway()
    centred = x - x.mean(axes, np.float64, keepdims=True).astype(np.float32)
    terms = np.moveaxis(centred**2, 1, -1).reshape(-1, 1 if 1 in axes else x.shape[1])
    squares = terms.sum(0, np.float64).reshape(-1, 1, 1)
    share = _drift(terms)[1].reshape(-1, 1, 1) / squares
    step = np.nan_to_num(share * np.abs(centred) / np.sqrt(squares / len(terms)), posinf=0)
    return Leeway(np.broadcast_to(share > _NOTICEABLE, x.shape), step)
