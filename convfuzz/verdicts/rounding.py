"""The second look at results that are past the tolerance: how much of that rounding explains.

Each step widens the tolerance, so that the one in a verdict tells just what was accepted.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from convfuzz.oracles.client import Answer, Noise, Oracles
from convfuzz.oracles.defect_table import Leeway, leeways
from convfuzz.verdicts.differences import difference
from convfuzz.verdicts.tolerance import (
    LAST_BIT,
    TOLERANCES,
    UNBOUNDED,
    Tolerance,
    distance,
    doubles,
    is_float,
    scale,
)
from convfuzz.verdicts.tolerances import as_coarse_as_inner_types
from convfuzz.verdicts.verdict import Arrays, Difference, Kind
from convfuzz_strategies.drawing.graph import Case

_MANY_TIMES = {"float64": 16, "float32": 16, "float16": 4, "bfloat16": 2.5}
"""A result is wrong if its error is this many times the oracle's own. A 16-bit float has too few
digits for a wide margin: 16 steps of a bfloat16 are an eighth of it."""

_HOPELESS = 0.25
"""An allowance above this share of the tensor's scale would let any result pass."""

# One node's inputs are exact, so only its own last bits may tip it over a threshold.
_NOISE_IN_A_NODE = LAST_BIT | {name: 4 * LAST_BIT[name] for name in ("float64", "float32")}
_NOISE_IN_A_GRAPH = TOLERANCES | {name: 2 * LAST_BIT[name] for name in ("float16", "bfloat16")}
_FIRST_RERUNS = ((1, 1), (-1, -1), *[(-1, 1)] * 6)
_MOST_RERUNS = 48
_UNSETTLED = "the results that differ hang on the last bits of a computed float"


@dataclass(frozen=True)
class Look:
    tolerance: Tolerance
    difference: Difference | None = None
    """What nothing explains."""
    doubt: str = ""
    """Why the results are not known to be right, though no difference is left."""


def second_look(
    oracles: Oracles, case: Case, actual: Arrays, answers: Sequence[Answer], tolerance: Tolerance
) -> Look:
    """The first answer is the expected one, and any other agrees with it."""
    answer, expected = answers[0], answers[0].results
    found = difference(actual, expected, tolerance)
    if found is None or found.outputs or found.kind == Kind.DTYPE or tolerance.rule == "free":
        return Look(tolerance, found)
    if found.kind == Kind.VALUE:
        if any(not difference(actual, other.results, tolerance) for other in answers[1:]):
            return Look(tolerance)
        tolerance = _with_own_error(oracles, case, actual, answer, tolerance)
        for other in answers[1:]:
            tolerance = _accepting(tolerance, expected, other.results)
        if not difference(actual, expected, tolerance):
            return Look(tolerance)
    for reason, leeway in leeways(case):
        if found.kind == Kind.SHAPE and _sizes_within(actual, expected, leeway.sizes):
            return Look(tolerance, doubt=reason)
        tolerance = _with_leeway(tolerance, expected, leeway)
        if not difference(actual, expected, tolerance):
            return Look(tolerance, doubt=reason)
    if tolerance.rule == "scale":
        return _with_unsettled(oracles, case, actual, answer, tolerance)
    return Look(tolerance, difference(actual, expected, tolerance))


def _with_ranges(
    tolerance: Tolerance, output: int, mask: np.ndarray, centre: np.ndarray, radius: np.ndarray
) -> Tolerance:
    """Accepts what is within `radius` of `centre` at the elements in the mask."""
    places = np.flatnonzero(mask)
    centre, radius = (np.broadcast_to(x, mask.shape).ravel()[places] for x in (centre, radius))
    with np.errstate(all="ignore"):
        low, high = (
            np.where(radius == np.inf, sign * np.inf, centre + sign * radius) for sign in (-1, 1)
        )
    rows = zip(places.tolist(), *np.clip([low, high], -UNBOUNDED, UNBOUNDED).tolist(), strict=True)
    added = [(output, index, low, high) for index, low, high in rows if low <= high]
    return replace(tolerance, ranges=(*tolerance.ranges, *added))


def _accepting(tolerance: Tolerance, expected: Arrays, others: Arrays) -> Tolerance:
    """Accepts other right results too, each element to the same accuracy."""
    for output, (want, other) in enumerate(zip(expected, others, strict=True)):
        if other.shape == want.shape and is_float(want):
            with np.errstate(all="ignore"):
                other = other.astype(want.dtype)
            radius = np.asarray(tolerance.allowed(other))
            mask = tolerance.wrong(other, want, output)
            tolerance = _with_ranges(tolerance, output, mask, doubles(other), radius)
    return tolerance


def _spread(want: np.ndarray, others: Sequence[np.ndarray]) -> np.ndarray:
    """How far each element moves among other runs. If its shape does, all move without bound."""
    spread = np.zeros(want.shape)
    for other in others:
        spread = np.maximum(spread, distance(other, want) if other.shape == want.shape else np.inf)
    return np.asarray(spread)


def _with_own_error(
    oracles: Oracles, case: Case, actual: Arrays, answer: Answer, tolerance: Tolerance
) -> Tolerance:
    """Allows errors that are comparable with the oracle's own.

    Those are measured against its results in float64, and against its results when rounding errors
    are made to fall differently.
    """
    expected = answer.results
    if tolerance.rule in ("exact", "step") or not any(map(is_float, expected)):
        return tolerance
    runs = []
    if len(case.nodes) == 1 and (precise := oracles.in_float64(case, answer.oracle)):
        tolerance = _accepting(tolerance, expected, precise)
        runs.append(precise)
    widened = _within_spread(tolerance, actual, expected, runs)
    if tolerance.rule != "scale" or not difference(actual, expected, widened):
        return widened
    noise = Noise(as_coarse_as_inner_types(case, LAST_BIT), spare_whole=len(case.nodes) > 1)
    reruns = (oracles.with_noise(case, answer.oracle, noise, (-1, 1), seed) for seed in range(3))
    return _within_spread(tolerance, actual, expected, [*runs, *filter(None, reruns)])


def comparable(
    errors: np.ndarray, own: np.ndarray, allowed: np.ndarray | float, margin: float
) -> bool:
    """Whether errors are within `margin` times the oracle's own, beyond what is allowed anyway.

    Rounding moves a few elements far, or all a little. So the share of elements that are off and
    the mean square are weighed as well as the greatest error.
    """
    errors, own = np.maximum(errors - allowed, 0), margin * own
    with np.errstate(over="ignore"):
        return bool(
            np.max(errors, initial=0) <= np.max(own, initial=0)
            and np.sum(errors**2) <= np.sum(own**2)
            and np.count_nonzero(errors) <= margin * np.count_nonzero(own > allowed)
        )


def _within_spread(
    tolerance: Tolerance, actual: Arrays, expected: Arrays, runs: Sequence[Arrays]
) -> Tolerance:
    slack = [0.0] * len(expected)
    for output, want in enumerate(expected):
        if not is_float(want):
            continue
        own = _spread(want, [results[output] for results in runs])
        own = np.where(np.isfinite(own), np.minimum(own, 1e300), 0)
        margin, allowed = _MANY_TIMES[want.dtype.name], tolerance.allowed(want)
        error = np.minimum(margin * own, _HOPELESS * scale(doubles(want)))
        if tolerance.rule == "scale":
            # An element that is too far for any slack is left to the later steps.
            most, errors = float(np.max(error, initial=0)), distance(actual[output], want)
            errors = np.where(errors > most + allowed, 0, errors)
            slack[output] = most if comparable(errors, own, allowed, margin) else 0.0
        else:
            mask = np.asarray(error > allowed / 2)
            tolerance = _with_ranges(tolerance, output, mask, doubles(want), error + allowed)
    return replace(tolerance, slack=tuple(slack)) if any(slack) else tolerance


def _sizes_within(actual: Arrays, expected: Arrays, steps: int) -> bool:
    return all(
        got.ndim == want.ndim and (np.abs(np.subtract(got.shape, want.shape)) <= steps).all()
        for got, want in zip(actual, expected, strict=True)
    )


def _with_leeway(tolerance: Tolerance, expected: Arrays, leeway: Leeway) -> Tolerance:
    for output in leeway.outputs:
        if output >= len(expected):
            continue
        want = expected[output]
        try:
            mask = np.broadcast_to(leeway.elements, want.shape)
        except ValueError:  # A size is on a threshold too, and the oracle took the other one.
            mask = np.ones(want.shape, bool)
            leeway = replace(leeway, step=float(np.max(leeway.step)))
        radius = np.asarray(leeway.step + tolerance.allowed(want))
        tolerance = _with_ranges(tolerance, output, mask, doubles(want), radius)
    return tolerance


def _with_unsettled(
    oracles: Oracles, case: Case, actual: Arrays, answer: Answer, tolerance: Tolerance
) -> Look:
    """Allows each element to move as it does when the oracle's nodes err within the tolerance.

    It moves far if a computed float sits on the threshold of a step function, or if a division or a
    root magnifies its last bits.
    """
    expected, runs = answer.results, list[Arrays]()
    sizes = _NOISE_IN_A_NODE if len(case.nodes) == 1 else _NOISE_IN_A_GRAPH
    noise, bounds = Noise(as_coarse_as_inner_types(case, sizes)), _FIRST_RERUNS
    for first in range(0, _MOST_RERUNS, len(_FIRST_RERUNS)):
        for seed, bound in enumerate(bounds, first):
            runs += filter(None, [oracles.with_noise(case, answer.oracle, noise, bound, seed)])
        bounds, widened, near = ((-1, 1),) * len(bounds), tolerance, True
        kept = list(actual)
        for output, (got, want) in enumerate(zip(actual, expected, strict=True)):
            others = [results[output] for results in runs]
            if got.shape != want.shape:
                moves = any(other.shape != want.shape for other in others)
                kept[output], near = want if moves else got, near and moves
                continue
            spread, allowed = _spread(want, others), tolerance.allowed(want)
            whole = not (np.nan_to_num(doubles(want), posinf=0, neginf=0) % 1).any()
            with np.errstate(over="ignore"):
                radius = (1.5 if whole else 2) * spread + allowed
            mask = np.asarray(spread > allowed / 2)
            widened = _with_ranges(widened, output, mask, doubles(want), radius)
            # A few reruns cannot flip every tie. More are worth it if some element moved this far.
            left = distance(got, want)[widened.wrong(got, want, output)]
            near &= bool((left <= 2 * np.max(radius, initial=0)).all() and runs)
        if not (found := difference(kept, expected, widened)):
            return Look(widened, doubt=_UNSETTLED)
        if not near:
            break
    return Look(widened, found)
