"""From a judged case to what is stored of it, and back."""

from __future__ import annotations

import onnx

from convfuzz.verdicts.verdict import Reproducer, Verdict
from convfuzz_strategies.concrete import case_of, fed_inputs
from convfuzz_strategies.graph import Case


def reproducer_of(case: Case, verdict: Verdict) -> Reproducer:
    """It has no expected results if no oracle gave any."""
    # The folding test's model is the form that failed, in which some inputs are constants.
    fed = fed_inputs(onnx.ModelProto.FromString(verdict.model))
    inputs = [case.feeds[info.name] for info in fed]
    return Reproducer(
        verdict.model, inputs, verdict.expected or [], verdict.actual, tolerance=verdict.tolerance
    )


def stored_case(reproducer: Reproducer) -> Case:
    model = onnx.ModelProto.FromString(reproducer.model)
    names = [info.name for info in fed_inputs(model)]
    return case_of(model, dict(zip(names, reproducer.inputs, strict=True)))
