"""What each kind of test asks of a target."""

from __future__ import annotations

import onnx

from convfuzz.execution import folding, gradients, refusals
from convfuzz.execution.judge import Judge
from convfuzz.records import Found, Test, Verdict
from convfuzz_strategies.cases import Builder
from convfuzz_strategies.concrete import case_of, fed_inputs
from convfuzz_strategies.derivatives import differentiable
from convfuzz_strategies.forms import foldable
from convfuzz_strategies.graph import Case
from convfuzz_strategies.mutations import invalid

_ADAPTERS = {Test.GRADIENTS: differentiable, Test.INVALID: invalid, Test.FOLDING: foldable}


def adapted(builder: Builder, test: Test) -> Builder:
    """The builder of the cases that a kind of test makes of valid ones."""
    return _ADAPTERS[test](builder) if test in _ADAPTERS else builder


def examine(
    judge: Judge, test: Test, case: Case, *, both: bool = True, timeout: float | None = None
) -> Verdict:
    if test == Test.GRADIENTS:
        return gradients.examine(judge, case, both, timeout)
    if test == Test.INVALID:
        return refusals.examine(judge, case, timeout)
    if test == Test.FOLDING:
        return folding.examine(judge, case, both, timeout)
    return judge.verdict(case, both=both, timeout=timeout)


def stored_case(found: Found) -> Case:
    model = onnx.ModelProto.FromString(found.reproducer.model)
    names = [info.name for info in fed_inputs(model)]
    return case_of(model, dict(zip(names, found.reproducer.inputs, strict=True)))


def replay(judge: Judge, found: Found) -> Verdict:
    """Run a stored reproducer again, against the results that were stored with it."""
    case, test = stored_case(found), found.finding.trigger.test
    if test == Test.GRADIENTS:
        return gradients.replay(judge, case, found.reproducer.expected)
    if test == Test.INVALID:
        return refusals.refusal(judge, case, case.serialized)
    return judge.against(case, found.reproducer.expected)
