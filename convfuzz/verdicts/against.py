"""Whether a case got worse than it is on an older converter. Nothing else decides that."""

from __future__ import annotations

import enum
import math
import time
from collections.abc import Callable

import numpy as np

from convfuzz.verdicts.differences import POINTWISE, same_results
from convfuzz.verdicts.tolerance import distance, doubles, is_float
from convfuzz.verdicts.verdict import Kind, Outcome, Verdict

_FATAL = (Kind.CRASH, Kind.TIMEOUT)
_CONFIRMATIONS = 5
_MOST_RUNS = 400
_MOST_SECONDS = 30.0
_BY_CHANCE = 1e-3
"""A rate of failure is clearly higher if two equal converters would differ so no more often."""


class Rung(enum.IntEnum):
    """The ladder of outcomes, from the bottom."""

    WRONG_VALUES = enum.auto()
    WRONG_FORM = enum.auto()
    """The right values, in a wrong dtype or shape."""
    ERROR = enum.auto()
    REFUSED = enum.auto()
    RIGHT = enum.auto()


def rung(verdict: Verdict) -> Rung:
    if verdict.outcome == Outcome.UNSUPPORTED or verdict.kind == Kind.UNSUPPORTED:
        return Rung.REFUSED
    if verdict.kind is None:
        return Rung.RIGHT
    if not verdict.kind.silent:
        return Rung.ERROR
    errors = _errors(verdict) if verdict.kind in (Kind.SHAPE, Kind.DTYPE) else [None]
    right = all(error is not None and not error.any() for error in errors)
    return Rung.WRONG_FORM if right else Rung.WRONG_VALUES


def _errors(verdict: Verdict) -> list[np.ndarray | None]:
    """For each output, how far its wrong elements are off. None if it has other elements."""
    tolerance, errors = verdict.tolerance or POINTWISE, list[np.ndarray | None]()
    pairs = zip(verdict.actual or (), verdict.expected or (), strict=False)
    for output, (got, want) in enumerate(pairs):
        if got.size != want.size or tolerance.rule == "free":
            errors.append(None)
            continue
        got = got.reshape(want.shape)
        if got.dtype == want.dtype or is_float(want):
            wrong = tolerance.wrong(got, want, output)
        else:
            wrong = doubles(got) != doubles(want)
        # Integers that differ may be one double.
        errors.append(np.where(wrong, np.maximum(distance(got, want), math.ulp(0)), 0))
    return errors


def is_worse(now: Verdict, before: Verdict) -> bool:
    """Of two verdicts on one case, each from a single run."""
    if now.kind in _FATAL:
        return before.kind not in _FATAL
    if rung(now) != rung(before):
        return rung(now) < rung(before)
    if rung(now) > Rung.WRONG_FORM or len(now.earlier_calls) > len(before.earlier_calls):
        return False
    if now.actual is None or before.actual is None or not now.expected:
        return now.kind != before.kind
    if len(now.actual) < min(len(before.actual), len(now.expected)):
        return True
    results = zip(now.actual, before.actual, now.expected, strict=False)
    outputs = zip(_errors(now), _errors(before), results, strict=False)
    return any(_grew(*output) for output in outputs)


def _grew(
    now: np.ndarray | None, before: np.ndarray | None, results: tuple[np.ndarray, ...]
) -> bool:
    result, older, want = results
    if now is not None and not now.any():
        return False
    if now is not None and before is not None:
        return bool(((now > 0) & (before == 0)).any() or now.max() / 2 > before.max())
    if same_results([result], [older]):
        return False
    if want.size in (result.size, older.size):
        return True
    # A fix of another fault also changes a result of the wrong size, so a change alone is no loss.
    had = _among(want, older)
    was_padded_or_cut = had.all() or _among(older, want).all()
    return bool(was_padded_or_cut and (had & ~_among(want, result)).any())


def _among(values: np.ndarray, others: np.ndarray) -> np.ndarray:
    """For each value, whether one of the others equals it up to rounding."""
    if not others.size:
        return np.zeros(values.size, bool)
    wanted, found = doubles(values).ravel(), np.sort(doubles(others), axis=None)
    above = np.searchsorted(found, wanted)
    nearest = found[np.stack([above - 1, above]).clip(0, found.size - 1)]
    return np.isclose(nearest, wanted, rtol=1e-4, equal_nan=True).any(axis=0)


def stays_worse(
    now: Verdict, before: Verdict, newer: Callable[[], Verdict], older: Callable[[], Verdict]
) -> bool:
    """Run both sides again. Unless both repeat themselves, their rates of failure decide."""

    def is_as_bad(verdict: Verdict) -> bool:
        return verdict.kind in _FATAL if now.kind in _FATAL else rung(verdict) <= rung(now)

    deadline, steady, ours, theirs = time.monotonic() + _MOST_SECONDS, True, 0, 0
    for runs in range(1, _MOST_RUNS + 1):
        again, before_again = newer(), older()
        ours, theirs = ours + is_as_bad(again), theirs + is_as_bad(before_again)
        steady &= _repeats(now, again) and _repeats(before, before_again)
        late = time.monotonic() > deadline or now.kind == Kind.TIMEOUT
        if steady and (runs == _CONFIRMATIONS or late):
            return True
        failures = ours + theirs
        if sum(math.comb(failures, n) for n in range(theirs + 1)) < _BY_CHANCE * 2**failures:
            return True
        if not steady and (late or ours <= theirs >= _CONFIRMATIONS):
            break
    return ours == runs and not theirs


def _repeats(first: Verdict, again: Verdict) -> bool:
    if (rung(first), first.kind) != (rung(again), again.kind):
        return False
    wrong = rung(first) == Rung.WRONG_VALUES and first.actual is not None
    return not wrong or same_results(first.actual, again.actual)
