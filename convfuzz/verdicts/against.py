"""Sets a verdict against that of an older converter, so that only what got worse is new."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from convfuzz.verdicts.differences import same_results
from convfuzz.verdicts.verdict import Kind, Outcome, Symptom, Verdict


def weighed(verdict: Verdict, older: Callable[[], Verdict]) -> Verdict:
    if verdict.outcome not in (Outcome.FAIL, Outcome.UNSUPPORTED):
        return verdict
    before = older()
    if verdict.outcome == Outcome.UNSUPPORTED:
        if before.outcome != Outcome.PASS:
            return verdict
        detail = verdict.detail or "NotImplementedError"
        return replace(
            before,
            outcome=Outcome.FAIL,
            symptom=Symptom(Kind.UNSUPPORTED),
            detail=detail,
            actual=None,
        )
    inherited = before.symptom == verdict.symptom
    if inherited and verdict.actual is not None and not same_results(verdict.actual, before.actual):
        # Results that differ from run to run, as uninitialised memory does, cannot be compared.
        inherited = not all(same_results(older().actual, before.actual) for _ in range(2))
    return replace(verdict, inherited=inherited)
