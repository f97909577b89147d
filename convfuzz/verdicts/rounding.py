"""Whether rounding explains values that are past the tolerance."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from convfuzz.verdicts.tolerance import Tolerance, distance, doubles, is_float, scale
from convfuzz.verdicts.verdict import Arrays

MANY_TIMES = 16
"""A result is wrong only if its error is this many times the oracle's own."""

_HOPELESS = 0.25
"""An allowance above this share of the tensor's scale would let any result pass."""


def _spread(want: np.ndarray, others: Sequence[np.ndarray]) -> np.ndarray:
    """How far each element moves among other runs. If its shape does, all move without bound."""
    spread = np.zeros(want.shape)
    for other in others:
        spread = np.maximum(spread, distance(other, want) if other.shape == want.shape else np.inf)
    return spread


def within_own_error(
    actual: Arrays,
    expected: Arrays,
    precise: Arrays | None,
    reruns: Sequence[Arrays],
    tolerance: Tolerance,
) -> bool:
    """Whether every error is comparable with the oracle's own.

    That is measured against `precise`, the oracle's results in float64, and against `reruns`, its
    results when rounding errors are made to fall differently.
    """
    for index, (got, want) in enumerate(zip(actual, expected, strict=True)):
        wrong = tolerance.wrong(got, want)
        if not wrong.any():
            continue
        if not is_float(want):
            return False
        others = [results[index] for results in reruns]
        if precise is not None and precise[index].shape == want.shape:
            with np.errstate(all="ignore"):
                wrong &= tolerance.wrong(got, precise[index].astype(want.dtype))
            others.append(precise[index])
        own = _spread(want, others)
        own = np.where(np.isfinite(own), np.minimum(own, 1e300), 0)
        error = MANY_TIMES * (own.max() if tolerance.rule == "scale" else own)
        error = np.minimum(error, _HOPELESS * scale(doubles(want)))
        if (wrong & (distance(got, want) > tolerance.allowed(want) + error)).any():
            return False
    return True


def unsettled(actual: Arrays, expected: Arrays, reruns: Sequence[Arrays]) -> bool:
    """Whether the results that differ also move when the oracle errs within the tolerance.

    They do when a computed float sits on the threshold of a step function, or a division or a
    root magnifies its last bits.
    """
    for index, (got, want) in enumerate(zip(actual, expected, strict=True)):
        others = [results[index] for results in reruns]
        if got.shape != want.shape:
            if all(other.shape == want.shape for other in others):
                return False
            continue
        spread, wrong = _spread(want, others), Tolerance("scale").wrong(got, want)
        if not wrong.any():
            continue
        # A few reruns cannot flip every tie, so any element may move as far as one did.
        if (wrong & (distance(got, want) > 2 * spread.max())).any() and not spread[wrong].all():
            return False
        if is_float(want) and (wrong & (distance(got, want) > 4 * spread.max())).any():
            return False
    return True
