"""Judges the cases of autoscan tests, and stores them as one campaign."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from contextvars import ContextVar
from dataclasses import replace

import numpy as np

from convfuzz.campaign.options.settings import Settings
from convfuzz.check import given
from convfuzz.store.records import Plan, State, Summary
from convfuzz.store.store import Store
from convfuzz.verdicts.judge import Judge
from convfuzz.verdicts.tolerance import doubles, is_float
from convfuzz.verdicts.verdict import Kind, Outcome, Symptom, Verdict
from convfuzz_strategies.drawing.graph import Case
from convfuzz_strategies.drawing.schemas import OPSETS, PADDLE_DTYPES

_BOTH_ORACLES_EVERY = 8

current: ContextVar[Scan | None] = ContextVar("scan", default=None)


class Scan:
    def __init__(self, cases: given.Given, judge: Judge) -> None:
        self._cases, self._judge, self.seed = cases, judge, cases.session.plan.seed
        self._tally = cases.session.tally
        self.problems: list[str] = []
        """Why a test tested too little."""
        self.reason = ""
        """Why the latest case that was not decided was not."""

    @property
    def decided(self) -> int:
        return self._tally.outcomes.decided

    def judge(self, case: Case, delta: float, rtol: float) -> None:
        def eased(verdict: Verdict) -> Verdict:
            """A test may allow more error than the usual tolerances do."""
            if verdict.symptom != Symptom(Kind.VALUE) or not verdict.actual or not verdict.expected:
                return verdict
            close = all(
                np.allclose(doubles(got), doubles(want), rtol, delta, equal_nan=True)
                if is_float(want)
                else np.array_equal(got, want)
                for got, want in zip(verdict.actual, verdict.expected, strict=True)
            )
            return replace(verdict, outcome=Outcome.PASS, symptom=None) if close else verdict

        both = self._tally.outcomes.total % _BOTH_ORACLES_EVERY == 0
        verdict = eased(self._judge.verdict(case, both=both))
        self._cases.add(case, verdict, eased)
        if verdict.outcome not in (Outcome.PASS, Outcome.FAIL):
            self.reason = " ".join(verdict.detail.split())[:300]

    def finish(self, interrupted: bool = False) -> Summary:
        state = State.INTERRUPTED if interrupted else State.FAILED if self.problems else State.DONE
        self._cases.session.notes += ["; ".join(self.problems)] * bool(self.problems)
        return self._cases.finish(state)


@contextlib.contextmanager
def opened(settings: Settings, files: Sequence[str]) -> Iterator[Scan]:
    """Within this block, every autoscan test adds its cases to one campaign."""
    target, baseline = settings.chosen_target(), settings.read_baseline()
    plan = Plan((), target, OPSETS, PADDLE_DTYPES, settings.chosen_seed())
    plan = replace(plan, model=files[0], scanned=tuple(files), against=settings.older_than(target))
    with (
        Store(settings.folder) as store,
        Judge(target) as judge,
        given.opened(store, plan, baseline, judge) as cases,
    ):
        token = current.set(scan := Scan(cases, judge))
        try:
            yield scan
        finally:
            current.reset(token)
