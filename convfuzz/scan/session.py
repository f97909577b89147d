"""Judges the cases of autoscan tests, and stores them as one campaign."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Iterator, Sequence
from contextvars import ContextVar
from dataclasses import replace

import numpy as np

from convfuzz.campaign.fuzzing import digest
from convfuzz.campaign.ledger import Ledger
from convfuzz.campaign.options import Settings
from convfuzz.campaign.tally import Tally
from convfuzz.campaign.units import Fuzzed, Subject
from convfuzz.check.shrinking import shrunk_node
from convfuzz.store.records import Plan, Progress, State, Summary
from convfuzz.store.store import Store
from convfuzz.triage.finding import Found
from convfuzz.triage.knowledge import Knowledge
from convfuzz.triage.profiles import profile_of
from convfuzz.verdicts.judge import Judge
from convfuzz.verdicts.tolerance import doubles, is_float
from convfuzz.verdicts.verdict import Counts, Kind, Outcome, Symptom, Test, Verdict
from convfuzz_strategies.graph import Case
from convfuzz_strategies.schemas import OPSETS, PADDLE_DTYPES

_BOTH_ORACLES_EVERY = 8
_MOST_FRUITLESS = 3

current: ContextVar[Session | None] = ContextVar("session", default=None)


class Session:
    def __init__(
        self, store: Store, campaign: str, plan: Plan, judge: Judge, ledger: Ledger
    ) -> None:
        self._store, self._campaign, self.seed = store, campaign, plan.seed
        self._judge, self._ledger = judge, ledger
        self._tally, self._started = Tally(Progress()), time.monotonic()
        self._fruitless: dict[tuple[str, Symptom], int] = {}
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

        op, both = (
            case.model.graph.node[0].op_type,
            self._tally.outcomes.total % _BOTH_ORACLES_EVERY,
        )
        verdict = eased(self._judge.verdict(case, both=not both))
        counts = Counts.of(verdict.outcome)
        result = Fuzzed(counts, {(op, case.opset): counts}, [digest(case.serialized)])
        self._tally.add(Subject(op, Test.VALUES), result)
        if not counts.decided:
            self.reason = " ".join(verdict.detail.split())[:300]
        if verdict.symptom is None:
            return
        known, key = self._ledger.known_for(op), (op, verdict.symptom)
        if finding := Knowledge(known, Test.VALUES).explaining(profile_of(case), verdict.symptom):
            self._ledger.extend(finding.id, [op])
        elif self._fruitless.get(key, 0) < _MOST_FRUITLESS:
            before = len(self._ledger.findings)
            shrunk = shrunk_node(self._judge, case, verdict, known, eased)
            if isinstance(shrunk, Found):
                self._ledger.record(shrunk)
            else:
                self._ledger.extend(shrunk.id, [op], [] if shrunk.when is None else [shrunk.when])
            self._fruitless[key] = self._fruitless.get(key, 0) + (
                len(self._ledger.findings) == before
            )

    def finish(self, interrupted: bool = False) -> Summary:
        seconds, findings = time.monotonic() - self._started, len(self._ledger.findings)
        progress = self._tally.progress(seconds, findings, {}, 0)
        state = State.INTERRUPTED if interrupted else State.FAILED if self.problems else State.DONE
        notes = ["; ".join(self.problems)] if self.problems else []
        self._store.save_progress(self._campaign, state, progress, self._ledger.versions, notes)
        return self._store.summary(self._campaign)


@contextlib.contextmanager
def opened(settings: Settings, files: Sequence[str]) -> Iterator[Session]:
    """Within this block, every autoscan test adds its cases to one campaign."""
    target, baseline = settings.chosen_target(), settings.read_baseline()
    plan = Plan((), target, OPSETS, PADDLE_DTYPES, settings.chosen_seed())
    plan = replace(plan, model=files[0], scanned=tuple(files))
    with Store(settings.folder) as store, Judge(target) as judge:
        campaign = store.create_campaign(plan)
        ledger = Ledger(store, campaign, plan, baseline, lambda event: None)
        ledger.versions = judge.versions()
        session = Session(store, campaign, plan, judge, ledger)
        token = current.set(session)
        try:
            with store.claimed(campaign):
                yield session
        finally:
            current.reset(token)
