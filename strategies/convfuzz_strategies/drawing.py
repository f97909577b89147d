"""Hypothesis as a source of examples, without its shrinking, database or stop at a failure."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Callable
from typing import TypeVar

import hypothesis
import hypothesis.configuration
from hypothesis import strategies as st

T = TypeVar("T")


class _Enough(BaseException):
    """Hypothesis lets only a BaseException end a run at once."""


def keep_drawing(seed: int, limit: int, visit: Callable[[st.DataObject], bool]) -> None:
    """Call `visit` with up to `limit` fresh sources of draws, for as long as it returns True."""
    # Even without a database, Hypothesis would keep a cache in the current folder.
    cache = os.path.join(tempfile.gettempdir(), f"convfuzz-hypothesis-{os.getuid()}")
    hypothesis.configuration.set_hypothesis_home_dir(cache)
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


def examples(strategy: st.SearchStrategy[T], seed: int, count: int) -> list[T]:
    found: list[T] = []

    def keep(data: st.DataObject) -> bool:
        found.append(data.draw(strategy))
        return True

    keep_drawing(seed, count, keep)
    return found
