"""What each kind of test asks of a target."""

from __future__ import annotations

import onnx

from convfuzz.verdicts import folding, gradients, invalid
from convfuzz.verdicts.judge import Judge
from convfuzz.verdicts.verdict import Reproducer, Test, Verdict
from convfuzz_strategies import mutations
from convfuzz_strategies.cases import Builder
from convfuzz_strategies.concrete import case_of, fed_inputs
from convfuzz_strategies.derivatives import differentiable
from convfuzz_strategies.forms import foldable
from convfuzz_strategies.graph import Case

_ADAPTERS = {
    Test.GRADIENTS: differentiable,
    Test.INVALID: mutations.invalid,
    Test.FOLDING: foldable,
}


def adapted(builder: Builder, test: Test) -> Builder:
    """The builder of the cases that a kind of test makes of valid ones."""
    return _ADAPTERS[test](builder) if test in _ADAPTERS else builder


def examine(
    judge: Judge, test: Test, case: Case, *, both: bool = True, timeout: float | None = None
) -> Verdict:
    if test == Test.GRADIENTS:
        return gradients.examine(judge, case, both, timeout)
    if test == Test.INVALID:
        return invalid.examine(judge, case, timeout)
    if test == Test.FOLDING:
        return folding.examine(judge, case, both, timeout)
    return judge.verdict(case, both=both, timeout=timeout)


def stored_case(reproducer: Reproducer) -> Case:
    model = onnx.ModelProto.FromString(reproducer.model)
    names = [info.name for info in fed_inputs(model)]
    return case_of(model, dict(zip(names, reproducer.inputs, strict=True)))


def replay(judge: Judge, test: Test, reproducer: Reproducer) -> Verdict:
    """Run a stored reproducer again, against the results that were stored with it."""
    case = stored_case(reproducer)
    if test == Test.GRADIENTS:
        return gradients.replay(judge, case, reproducer.expected)
    if test == Test.INVALID:
        return invalid.refusal(judge, case, case.serialized)
    return judge.against(case, reproducer.expected)
