"""How far a result may be from the expected one.

A finding's repro.py compares with this very code, so it needs NumPy alone and runs from Python 3.9
on. A tolerance is plain data: `Tolerance(**json.loads(text))` reads a stored one.
"""

from __future__ import annotations

import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

TOLERANCES = {"float64": 1e-11, "float32": 1e-5, "float16": 4e-3, "bfloat16": 2.4e-2}
"""Relative errors. They are 3 or 4 steps of a 16-bit float, and tight enough for tanh in place of
erf (5e-4), or float32 in place of float64, to show."""

LAST_BIT = {"float64": 2.0**-52, "float32": 2.0**-23, "float16": 2.0**-10, "bfloat16": 2.0**-7}
_LEAST_NORMAL = {
    "float64": 2.0**-1022,
    "float32": 2.0**-126,
    "float16": 2.0**-14,
    "bfloat16": 2.0**-126,
}
_GREATEST = {name: (2 - LAST_BIT[name]) * (2 / least) for name, least in _LEAST_NORMAL.items()}

UNBOUNDED = sys.float_info.max
"""In place of infinity, which JSON lacks."""

ELEMENT_FLOOR = 0.1
_SCALE_FLOOR = 0.01

Rule = Literal["exact", "step", "relative", "element", "scale", "slope", "free"]


@dataclass(frozen=True)
class Tolerance:
    rule: Rule = "element"
    """For floats. Other dtypes are exact, unless the rule is "free".

    exact: no error. step: one step of the dtype. relative: errors are relative to each element.
    element: likewise, but an element counts as at least 0.1. scale: they are relative to the
    largest element. slope: likewise, but an expected NaN is not compared. free: any value will do.
    """
    errors: Mapping[str, float] = field(default_factory=dict)
    """Relative errors by dtype, in place of the usual ones. They lift "exact" and "step" too."""
    slack: Sequence[float] = ()
    """For each output, an absolute error that is allowed on top: the oracle's own."""
    ranges: Sequence[tuple[int, int, float, float]] = ()
    """(output, flat index, low, high): further values that are right for one element."""
    unjudged: Sequence[int] = ()
    """The outputs whose values no oracle vouches for."""

    def allowed(self, expected: np.ndarray) -> np.ndarray | float:
        """The absolute error that the rule allows each element."""
        name = expected.dtype.name
        if not is_float(expected) or (self.rule == "exact" and name not in self.errors):
            return 0.0
        values = doubles(expected)
        # A processor may flush subnormal numbers to zero, but it holds a float16 as a float32.
        flushed = (
            0 if name == "float16" else _LEAST_NORMAL[name] * (np.abs(values) < _LEAST_NORMAL[name])
        )
        if self.rule == "step" and name not in self.errors:
            return np.maximum(step(expected), flushed)
        error = self.errors.get(name, TOLERANCES[name])
        if self.rule in ("scale", "slope"):
            floor = _SCALE_FLOOR if self.rule == "scale" else ELEMENT_FLOOR
            # A mask made of the dtype's minimum says nothing of the other elements' errors.
            masked = values == -_GREATEST[name]
            if not masked.any():
                return error * max(scale(values), floor)
            return error * np.where(masked, -values, max(scale(values[~masked]), floor))
        sizes = np.where(np.isfinite(values), np.abs(values), 0)
        if self.rule == "relative":
            return np.maximum(error * np.maximum(sizes, _LEAST_NORMAL[name]), flushed)
        return error * np.maximum(sizes, ELEMENT_FLOOR)

    def wrong(self, actual: np.ndarray, expected: np.ndarray, output: int = 0) -> np.ndarray:
        """A mask of the elements that are too far off, for two arrays of one dtype and shape."""
        if self.rule == "free" or output in self.unjudged:
            return np.zeros(expected.shape, bool)
        if is_float(expected):
            slack = self.slack[output] if output < len(self.slack) else 0
            wrong = np.array(distance(actual, expected) > self.allowed(expected) + slack)
        else:
            wrong = np.array(actual != expected)
        if self.rule == "slope":
            wrong &= ~np.isnan(expected)
        if ranges := [item[1:] for item in self.ranges if item[0] == output]:
            places, low, high = (np.array(column) for column in zip(*ranges))  # noqa: B905
            values = np.clip(doubles(actual).ravel()[places], -UNBOUNDED, UNBOUNDED)
            anything = (low == -UNBOUNDED) & (high == UNBOUNDED)
            wrong.flat[places[anything | ((low <= values) & (values <= high))]] = False
        return wrong


def is_float(array: np.ndarray) -> bool:
    return array.dtype.name in TOLERANCES


def doubles(array: np.ndarray) -> np.ndarray:
    with np.errstate(invalid="ignore"):  # A signalling NaN.
        return array.astype(np.float64)


def scale(values: np.ndarray) -> float:
    """The greatest finite magnitude."""
    return float(np.max(np.abs(values), where=np.isfinite(values), initial=0))


def step(array: np.ndarray) -> np.ndarray:
    """The distance from each float to its neighbour away from zero."""
    name, sizes = array.dtype.name, np.abs(doubles(array))
    sizes = np.maximum(np.where(np.isfinite(sizes), sizes, 0), _LEAST_NORMAL[name])
    return np.asarray(np.ldexp(LAST_BIT[name], np.frexp(sizes)[1] - 1))


def distance(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """|a - b|: 0 between equal infinities or two NaNs, and infinite if only one is NaN."""
    a, b = doubles(a), doubles(b)
    with np.errstate(all="ignore"):
        gap = np.abs(a - b)
    same = (a == b) | (np.isnan(a) & np.isnan(b))
    return np.where(same, 0, np.where(np.isnan(gap), np.inf, gap))
