"""Long float32 sums, where the order of the terms may matter more than the tolerance allows."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from convfuzz.oracles.defect_table import Leeway, Witness, threshold
from convfuzz_strategies.view import NodeView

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
    with np.errstate(all="ignore"):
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
    every = () if node.get("noop_with_empty_axes") else range(x.ndim)
    axes = sorted(axis % x.ndim for axis in node.values("axes") or every)
    moved = np.moveaxis(x, axes, range(len(axes)))
    terms = moved.reshape(-1, *moved.shape[len(axes) :])
    if len(terms) < _LONG:
        return Leeway()
    with np.errstate(all="ignore"):
        mask, step = _drift(terms)
    if node.get("keepdims", 1):
        mask, step = np.expand_dims(mask, axes), np.expand_dims(step, axes)
    return Leeway(mask, step / len(terms) if node.op == "ReduceMean" else step)
