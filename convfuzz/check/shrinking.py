"""Makes a finding of a failing node that no recipe drew."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable
from dataclasses import replace

from convfuzz.check.variations import Variations, can_vary
from convfuzz.oracles.defect_table import RUNTIME
from convfuzz.triage.finding import Finding, Found
from convfuzz.triage.knowledge import Knowledge
from convfuzz.triage.triage import Bench, Duplicate, OutOfTime, Triage, unshrunk
from convfuzz.verdicts.judge import Judge
from convfuzz.verdicts.verdict import Outcome, Test, Verdict
from convfuzz_strategies.cases import Builder, one_node
from convfuzz_strategies.graph import Case
from convfuzz_strategies.schemas import OLDEST_OPSET

SECONDS = 120


def shrunk_node(
    judge: Judge,
    case: Case,
    failed: Verdict,
    known: Iterable[Finding] = (),
    eased: Callable[[Verdict], Verdict] = lambda verdict: verdict,
) -> Found | Duplicate:
    """The node as it is, if it cannot be shrunk. `eased` may pass a case that the judge fails."""
    assert failed.symptom is not None

    def refused(verdict: Verdict) -> bool:
        return verdict.oracles.get(RUNTIME, "").startswith("gave no answer")

    def examine(smaller: Case, timeout: float | None) -> Verdict:
        verdict = eased(judge.verdict(smaller, both=False, timeout=timeout))
        # The reference answers many invalid models, so it cannot vouch for a variation alone.
        if refused(verdict) and not refused(failed):
            return replace(verdict, outcome=Outcome.UNDECIDED, symptom=None)
        return verdict

    def control(op: str) -> Builder | None:
        return one_node(op, [case.opset]) if case.opset >= OLDEST_OPSET else None

    if can_vary(case):
        knowledge, deadline = Knowledge(known, Test.VALUES), time.monotonic() + SECONDS
        bench = Bench(judge, Test.VALUES, examine, control, knowledge, [case.opset], deadline)
        builder = Variations(case)
        try:
            result = Triage(bench, failed.symptom).run(builder, builder.real())
            if isinstance(result, Found | Duplicate):
                return result
        except OutOfTime:
            pass
    return unshrunk(judge.target, Test.VALUES, case, failed)
