"""How one list of results differs from another: in count, dtype, shape, then values."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from convfuzz.verdicts.verdict import Kind

TOLERANCES = {"float64": 1e-11, "float32": 1e-5, "float16": 4e-3, "bfloat16": 2.4e-2}
"""Relative errors. They are 3 or 4 steps of a 16-bit float, and tight enough for tanh in place of
erf (5e-4), or float32 in place of float64, to show."""

# Near zero, an error counts as relative to these.
_ELEMENT_FLOOR = 0.1
_SCALE_FLOOR = 0.01


@dataclass(frozen=True)
class Tolerance:
    scaled: bool = False
    """Whether errors are relative to the largest element, and not to each."""
    overrides: Mapping[str, float] = field(default_factory=dict)

    def allowed(self, expected: np.ndarray) -> np.ndarray | float:
        name, values = expected.dtype.name, doubles(expected)
        relative = self.overrides.get(name, TOLERANCES[name])
        if self.scaled:
            return relative * max(scale(values), _SCALE_FLOOR)
        sizes = np.where(np.isfinite(values), np.abs(values), 0)
        return relative * np.maximum(sizes, _ELEMENT_FLOOR)


POINTWISE = Tolerance()


@dataclass(frozen=True)
class Difference:
    kind: Kind
    message: str


def is_float(array: np.ndarray) -> bool:
    return array.dtype.name in TOLERANCES


def doubles(array: np.ndarray) -> np.ndarray:
    with np.errstate(invalid="ignore"):  # A signalling NaN.
        return array.astype(np.float64)


def scale(values: np.ndarray) -> float:
    """The greatest finite magnitude."""
    return float(np.max(np.abs(values), where=np.isfinite(values), initial=0))


def distance(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """|a - b|: 0 between equal infinities or two NaNs, and infinite if only one is NaN."""
    a, b = doubles(a), doubles(b)
    with np.errstate(all="ignore"):
        gap = np.abs(a - b)
    same = (a == b) | (np.isnan(a) & np.isnan(b))
    return np.where(same, 0, np.where(np.isnan(gap), np.inf, gap))


def wrong_elements(actual: np.ndarray, expected: np.ndarray, tolerance: Tolerance) -> np.ndarray:
    """A mask of the elements that differ, for two arrays of one dtype and shape."""
    if not is_float(expected):
        return np.asarray(actual != expected)
    return np.asarray(distance(actual, expected) > tolerance.allowed(expected))


def layout_difference(
    actual: Sequence[np.ndarray], expected: Sequence[np.ndarray]
) -> Difference | None:
    if len(actual) != len(expected):
        return Difference(Kind.SHAPE, f"{len(actual)} outputs, expected {len(expected)}")
    pairs = list(enumerate(zip(actual, expected, strict=True)))
    for index, (got, want) in pairs:
        if got.dtype != want.dtype:
            return Difference(Kind.DTYPE, f"output {index} is {got.dtype}, expected {want.dtype}")
    for index, (got, want) in pairs:
        if got.shape != want.shape:
            message = f"output {index} has shape {list(got.shape)}, expected {list(want.shape)}"
            return Difference(Kind.SHAPE, message)
    return None


def difference(
    actual: Sequence[np.ndarray], expected: Sequence[np.ndarray], tolerance: Tolerance = POINTWISE
) -> Difference | None:
    if found := layout_difference(actual, expected):
        return found
    for index, (got, want) in enumerate(zip(actual, expected, strict=True)):
        if got.tobytes() == want.tobytes():
            continue
        wrong = wrong_elements(got, want, tolerance)
        if wrong.any():
            gaps = np.where(wrong, distance(got, want), -1)
            worst = np.unravel_index(np.argmax(gaps), wrong.shape)
            place = f"at {[int(i) for i in worst]} it" if worst else "it"
            return Difference(
                Kind.VALUE,
                f"output {index} differs in {wrong.sum()} of {wrong.size} elements: "
                f"{place} is {got[worst]!s}, expected {want[worst]!s}",
            )
    return None


def relative_error(actual: Sequence[np.ndarray], expected: Sequence[np.ndarray]) -> float:
    """The greatest error in any output, as a share of that output's largest element."""
    errors = (
        float(np.max(distance(got, want), initial=0)) / (scale(doubles(want)) or 1)
        for got, want in zip(actual, expected, strict=True)
    )
    return max(errors, default=0.0)
