"""Hypothesis as a source of examples, without its shrinking, database or stop at a failure."""

from __future__ import annotations

from collections.abc import Callable

import hypothesis
from hypothesis import strategies as st


class _Enough(BaseException):
    """Hypothesis lets only a BaseException end a run at once."""


def keep_drawing(seed: int, limit: int, visit: Callable[[st.DataObject], bool]) -> None:
    """Call `visit` with up to `limit` fresh sources of draws, for as long as it returns True."""
    problems: list[Exception] = []

    @hypothesis.seed(seed)
    @hypothesis.settings(
        max_examples=limit,
        database=None,
        deadline=None,
        derandomize=False,
        phases=[hypothesis.Phase.generate],
        suppress_health_check=list(hypothesis.HealthCheck),
        verbosity=hypothesis.Verbosity.quiet,
    )
    @hypothesis.given(st.data())
    def run(data: st.DataObject) -> None:
        try:
            if visit(data):
                return
        except hypothesis.errors.UnsatisfiedAssumption:
            raise
        except Exception as error:  # Hypothesis would take it for a failing example, and retry.
            problems.append(error)
        raise _Enough

    try:
        run()
    except (_Enough, hypothesis.errors.Unsatisfiable, hypothesis.errors.Flaky):
        # To Hypothesis, an example that ends before its first draw is flaky.
        if problems:
            raise problems[0] from None
