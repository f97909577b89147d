"""How one list of results differs from another: in count, dtype, shape, then values."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from convfuzz.verdicts.tolerance import TOLERANCES, Tolerance, distance, doubles, scale
from convfuzz.verdicts.verdict import Arrays, Difference, Kind

POINTWISE = Tolerance()


def layout_difference(
    actual: Sequence[np.ndarray], expected: Sequence[np.ndarray]
) -> Difference | None:
    if len(actual) != len(expected):
        return Difference(Kind.SHAPE, outputs=(len(actual), len(expected)))
    pairs = list(enumerate(zip(actual, expected, strict=True)))
    for output, (got, want) in pairs:
        if got.dtype != want.dtype:
            return Difference(Kind.DTYPE, output, dtypes=(got.dtype.name, want.dtype.name))
    for output, (got, want) in pairs:
        if got.shape != want.shape:
            return Difference(Kind.SHAPE, output, shapes=(got.shape, want.shape))
    return None


def worst_of(got: np.ndarray, want: np.ndarray, wrong: np.ndarray, output: int) -> Difference:
    """The difference at the element that is furthest off, of those in the mask."""
    worst = np.unravel_index(np.argmax(np.where(wrong, distance(got, want), -1)), wrong.shape)
    return Difference(
        Kind.VALUE,
        output,
        index=tuple(map(int, worst)),
        actual=str(got[worst]),
        expected=str(want[worst]),
        count=int(wrong.sum()),
        size=wrong.size,
        dtypes=(got.dtype.name, want.dtype.name),
    )


def difference(
    actual: Sequence[np.ndarray], expected: Sequence[np.ndarray], tolerance: Tolerance = POINTWISE
) -> Difference | None:
    if found := layout_difference(actual, expected):
        return found
    for output, (got, want) in enumerate(zip(actual, expected, strict=True)):
        if got.tobytes() != want.tobytes() and (wrong := tolerance.wrong(got, want, output)).any():
            return worst_of(got, want, wrong, output)
    return None


def relative_error(actual: Sequence[np.ndarray], expected: Sequence[np.ndarray]) -> float:
    """The greatest error in any output, as a share of that output's largest element."""
    errors = (
        float(np.max(distance(got, want), initial=0)) / (scale(doubles(want)) or 1)
        for got, want in zip(actual, expected, strict=True)
    )
    return max(errors, default=0.0)


_SAME_RESULTS = Tolerance("scale", {name: max(e, 1e-3) for name, e in TOLERANCES.items()})


def same_results(first: Arrays | None, second: Arrays | None) -> bool:
    """Up to what another processor might round otherwise."""
    return first is not None and second is not None and not difference(first, second, _SAME_RESULTS)
