"""The values test: a target must give the results that the oracles give."""

from __future__ import annotations

from convfuzz.verdicts.judge import Judge
from convfuzz.verdicts.verdict import Reproducer, Verdict
from convfuzz_strategies.drawing.graph import Case


def examine(judge: Judge, case: Case, both: bool, timeout: float | None) -> Verdict:
    return judge.verdict(case, both=both, timeout=timeout)


def replay(judge: Judge, case: Case, stored: Reproducer) -> Verdict:
    return judge.against(case, stored)


def output_names(case: Case) -> list[str]:
    return [output.name for output in case.model.graph.output]
