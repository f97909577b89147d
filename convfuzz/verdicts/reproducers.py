"""From a judged case to what is stored of it, and back."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import onnx

from convfuzz.verdicts.calls import judged_call
from convfuzz.verdicts.verdict import Call, Reproducer, Verdict
from convfuzz_strategies.cases.concrete import case_of, fed_inputs
from convfuzz_strategies.drawing.graph import Case


def reproducer_of(case: Case, verdict: Verdict) -> Reproducer:
    """It has no expected results if no oracle gave any."""
    # The folding test's model is the form that failed, in which some inputs are constants.
    fed = fed_inputs(onnx.ModelProto.FromString(verdict.model))
    inputs = [judged_call(case, verdict).feeds[info.name] for info in fed]
    return Reproducer(
        verdict.model,
        inputs,
        verdict.expected or [],
        verdict.actual,
        verdict.earlier_calls,
        tolerance=verdict.tolerance,
    )


def ran(model: bytes, calls: Sequence[Mapping[str, np.ndarray]]) -> Reproducer:
    """An item of a judge's history."""
    fed = fed_inputs(onnx.ModelProto.FromString(model))
    *earlier, last = ([feeds[info.name] for info in fed] for feeds in calls)
    return Reproducer(model, last, [], earlier_calls=tuple(Call(x, []) for x in earlier))


def stored_case(reproducer: Reproducer) -> Case:
    model = onnx.ModelProto.FromString(reproducer.model)
    names = [info.name for info in fed_inputs(model)]
    calls: list[Case] = []
    for inputs in (*(call.inputs for call in reproducer.earlier_calls), reproducer.inputs):
        case = case_of(model, dict(zip(names, inputs, strict=True)))
        calls.append(replace(case, earlier=tuple(calls)))
    return calls[-1]


def digest_of(reproducer: Reproducer) -> str:
    arrays = (repr(array.shape).encode() + array.tobytes() for array in reproducer.inputs)
    return hashlib.sha256(b"\0".join([reproducer.model, *arrays])).hexdigest()[:16]


def size_of(reproducer: Reproducer) -> int:
    """About as many as the numbers that it takes to write it down."""
    calls = (*reproducer.earlier_calls, Call(reproducer.inputs, reproducer.expected))
    elements = sum(array.size for call in calls for array in (*call.inputs, *call.expected))
    return elements + len(reproducer.model) // 8 + sum(map(size_of, reproducer.before))
