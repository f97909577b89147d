"""What each kind of test asks of a target."""

from __future__ import annotations

import onnx

from convfuzz.execution.judge import Judge
from convfuzz.records import Found, Test, Verdict
from convfuzz_strategies.cases import Builder
from convfuzz_strategies.concrete import case_of, fed_inputs
from convfuzz_strategies.graph import Case


def adapted(builder: Builder, test: Test) -> Builder:
    """The builder of the cases that a kind of test makes of valid ones."""
    return builder


def examine(
    judge: Judge, test: Test, case: Case, *, both: bool = True, timeout: float | None = None
) -> Verdict:
    return judge.verdict(case, both=both, timeout=timeout)


def stored_case(found: Found) -> Case:
    model = onnx.ModelProto.FromString(found.reproducer.model)
    names = [info.name for info in fed_inputs(model)]
    return case_of(model, dict(zip(names, found.reproducer.inputs, strict=True)))


def replay(judge: Judge, found: Found) -> Verdict:
    """Run a stored reproducer again, against the results that were stored with it."""
    return judge.against(stored_case(found), found.reproducer.expected)
