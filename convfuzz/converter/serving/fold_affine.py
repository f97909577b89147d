"""Folds the batch norms, factors and terms that follow a convolution into its filter and bias."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np
from paddle import _C_ops, pir

from convfuzz.converter.serving import program
from convfuzz.converter.serving.program import Op, is_float32, kind
from convfuzz.converter.tensor.constants import parameter

Affine = tuple[np.ndarray, np.ndarray]
"""A factor and a term, for each channel or for all."""

_MODERATE = 1e12


def fold_affine(ops: Iterable[Op]) -> None:
    for op in [op for op in program.walk(ops) if kind(op) == "conv2d" and is_float32(op.result(0))]:
        weight, y, steps = program.stored(op.operand_source(1)), op.result(0), 0
        factor, term = np.ones(y.shape[1]), np.zeros(y.shape[1])
        shuffle = None
        while len(readers := y.all_used_ops()) == 1:
            if kind(readers[0]) == "pixel_shuffle" and shuffle is None:
                shuffle, y = readers[0], readers[0].result(0)
                continue
            others = [program.stored(x) for x in readers[0].operands_source() if not x.is_same(y)]
            if not (step := _affine(readers[0], others, y.shape[1])):
                break
            if weight is None and (step[0] != 1).any():
                break
            # A shuffle makes one channel of several neighbours.
            by, plus = (np.repeat(values, len(factor) // len(values)) for values in step)
            factor, term = factor * by, term * by + plus
            y, steps = readers[0].result(0), steps + 1
        if not steps:
            continue
        pir.set_insertion_point(op)
        if weight is not None and (factor != 1).any():
            scaled = weight * factor.astype(np.float32).reshape(-1, 1, 1, 1)
            op.operand(1).set_source(parameter(scaled))
        bias = parameter(term.astype(np.float32).reshape(1, -1, 1, 1))
        pir.set_insertion_point_after(op)
        folded = program.with_shape(_C_ops.add(op.result(0), bias), op.result(0).shape)
        if shuffle is not None:
            folded = _C_ops.pixel_shuffle(folded, shuffle.attrs()["upscale_factor"], "NCHW")
        y.replace_all_uses_with(program.with_shape(folded, y.shape))


def _affine(op: Op, others: list[np.ndarray | None], channels: int) -> Affine | None:
    """What an op does to its one operand that is not stored. Far values might overflow earlier."""
    arrays = [array.astype(np.float64) for array in others if array is not None]
    if not arrays or len(arrays) < len(others):
        return None
    with np.errstate(all="ignore"):
        if kind(op) == "batch_norm":
            mean, variance, scale, bias = arrays
            factor = scale / np.sqrt(variance + op.attrs()["epsilon"])
            term = bias - mean * factor
        elif kind(op) in ("add", "multiply") and _is_by_channel(arrays[0].shape, channels):
            values = arrays[0].ravel()
            factor, term = (np.ones(1), values) if kind(op) == "add" else (values, np.zeros(1))
        else:
            return None
        moderate = (abs(np.log(abs(factor))) < np.log(_MODERATE)).all()
    return (factor, term) if moderate and (abs(term) < _MODERATE).all() else None


def _is_by_channel(shape: tuple[int, ...], channels: int) -> bool:
    return (*[1] * (4 - len(shape)), *shape) in ((1, channels, 1, 1), (1, 1, 1, 1))
