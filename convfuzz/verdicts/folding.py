"""The folding test: a model must give one answer, whichever of its operands are constants."""

from __future__ import annotations

from dataclasses import replace

from convfuzz.verdicts.judge import Judge
from convfuzz.verdicts.verdict import Kind, Outcome, Verdict
from convfuzz_strategies.cases.forms import forms
from convfuzz_strategies.drawing.graph import Case


def examine(judge: Judge, case: Case, both: bool, timeout: float | None) -> Verdict:
    """Each form is judged by the oracles. A failure's model is the first form that fails."""
    passed: dict[str, Verdict] = {}
    failed: dict[str, Verdict] = {}
    others: list[Verdict] = []
    for words, form in forms(case):
        verdict = judge.verdict(form, both=both and form is case, timeout=timeout)
        if verdict.outcome == Outcome.UNDECIDED and form is case:
            return verdict
        if verdict.symptom and verdict.symptom.kind in (Kind.CRASH, Kind.TIMEOUT):
            return verdict
        if verdict.outcome == Outcome.PASS:
            passed[words] = verdict
        elif verdict.outcome == Outcome.FAIL:
            failed[words] = verdict
        else:
            others.append(verdict)
        if passed and failed:
            (wrong, verdict), right = next(iter(failed.items())), next(iter(passed))
            detail = f"{verdict.detail}\nThe operands are {wrong}. As {right}, the result is right."
            return replace(verdict, detail=detail)
    if failed:
        detail = next(iter(failed.values())).detail
        return Verdict(Outcome.UNDECIDED, f"no form is right, as the values test shows: {detail}")
    # One form alone has been compared with no other.
    return next(iter(passed.values())) if len(passed) > 1 else replace(others[0], disputed=False)
