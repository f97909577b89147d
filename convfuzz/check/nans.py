"""NaN where the oracle has numbers. Rounding may cause it, but leaves nothing to compare."""

from __future__ import annotations

import numpy as np

from convfuzz.check.pieces import Pieces, returning
from convfuzz.sandbox.process import CallError
from convfuzz.verdicts.judge import Judge
from convfuzz.verdicts.tolerance import is_float
from convfuzz.verdicts.verdict import Verdict
from convfuzz_strategies.drawing.graph import Case


def _new_nans(got: np.ndarray, want: np.ndarray) -> bool:
    if not (is_float(got) and is_float(want) and got.shape == want.shape):
        return False
    return bool((np.isnan(got) & ~np.isnan(want)).any())


def has_new_nans(verdict: Verdict) -> bool:
    return any(map(_new_nans, verdict.actual or (), verdict.expected or ()))


def is_all_nan(verdict: Verdict) -> bool:
    """Whether some result is NaN throughout, and the oracle's is not."""
    pairs = zip(verdict.actual or (), verdict.expected or (), strict=False)
    return any(_new_nans(got, want) and np.isnan(got).all() for got, want in pairs)


def first_nan(judge: Judge, whole: Case, pieces: Pieces) -> int | None:
    """The first node with a new NaN. None if asking for each node's results makes it go."""
    names = [name for name, array in pieces.values.items() if is_float(array)]
    results = judge.run(returning(whole.model, names, pieces.values), whole.feeds)
    if isinstance(results, CallError):
        return None
    spoilt = {n for n, got in zip(names, results, strict=False) if _new_nans(got, pieces.values[n])}
    return next(
        (i for i, node in enumerate(pieces.nodes) if spoilt.intersection(node.output)), None
    )
