"""The invalid test: a target must refuse a model that the spec forbids and an oracle refuses."""

from __future__ import annotations

import re
from dataclasses import replace

import onnx
from onnx import helper

from convfuzz.converter.frontend.graphs import copy_of
from convfuzz.oracles.client import Answer
from convfuzz.oracles.defect_table import REFERENCE, RUNTIME
from convfuzz.sandbox.process import CallError
from convfuzz.targets.target import Mode, Target
from convfuzz.verdicts.judge import Judge, failure
from convfuzz.verdicts.verdict import Kind, Outcome, Reproducer, Symptom, Verdict
from convfuzz_strategies.cases.mutations import BROKEN_RULE, Broken
from convfuzz_strategies.drawing.graph import Case

_ACCEPTS, _CHECKER = "accepts it", "ONNX's checker"
_NO_KERNEL = re.compile(r"not.?implemented|find an implementation|no implementation", re.IGNORECASE)


def examine(judge: Judge, case: Case, both: bool, timeout: float | None) -> Verdict:
    valid = case.valid if isinstance(case, Broken) else None
    notes: dict[str, str] = {}
    control: Answer | None = None
    for oracle in (RUNTIME, REFERENCE):
        # An oracle that cannot run the valid case would refuse the broken one for any reason.
        answered = judge.oracles.ask(oracle, valid.serialized, valid.feeds) if valid else None
        if isinstance(answered, CallError):
            notes[oracle] = f"cannot run the valid case ({_brief(answered)})"
            continue
        control = answered
        reply = judge.oracles.ask(oracle, _unchecked(case.model), case.feeds)
        if isinstance(reply, Answer):
            notes[oracle] = _ACCEPTS
        elif reply.how != "raised" or _NO_KERNEL.search(str(reply)):
            notes[oracle] = f"gave no answer ({_brief(reply)})"
        else:
            notes[oracle] = f"refuses it ({_brief(reply)})"
            break
    else:
        # The reference checks next to nothing, so ONNX's checker stands in for a silent runtime.
        stands_in = notes[RUNTIME] != _ACCEPTS and control is not None
        if not stands_in or not (objection := judge.oracles.objection(_declared(case, control))):
            reason = "; ".join(f"{oracle} {note}" for oracle, note in notes.items())
            return Verdict(Outcome.UNDECIDED, reason, oracles=notes)
        notes[oracle := _CHECKER] = f"refuses it ({' '.join(objection.split())[:300]})"
    verdict = refusal(judge, case, _declared(case, control), timeout)
    if verdict.symptom == Symptom(Kind.ACCEPTED_INVALID):
        detail = f"{verdict.detail} ({case.traits[BROKEN_RULE]}), but {oracle} {notes[oracle]}"
        verdict = replace(verdict, detail=detail)
    elif verdict.outcome == Outcome.PASS and valid and control:
        answer = judge.run(control.model, valid.feeds, timeout)
        if isinstance(answer, CallError):
            outcome = Outcome.UNSUPPORTED if answer.how == "unsupported" else Outcome.UNDECIDED
            verdict = Verdict(outcome, f"the target fails on the valid case too: {answer}")
    return replace(verdict, oracles=notes)


def replay(judge: Judge, case: Case, stored: Reproducer) -> Verdict:
    return refusal(judge, case, case.serialized)


def script_settings(case: Case, target: Target) -> dict[str, object]:
    return {"refusal": refusal_pattern(target)}


def refusal(judge: Judge, case: Case, model: bytes, timeout: float | None = None) -> Verdict:
    """The verdict on a model that is known to be invalid. Nothing is expected of it."""
    reply = judge.run(model, case.feeds, timeout)
    if not isinstance(reply, CallError):
        detail, symptom = "the target answers an invalid model", Symptom(Kind.ACCEPTED_INVALID)
        return Verdict(Outcome.FAIL, detail, symptom, model, actual=reply)
    if reply.how != "raised":
        return failure(case, model, reply)
    if not re.search(refusal_pattern(judge.target), str(reply)):
        failed = failure(case, model, reply)
        return replace(failed, detail=f"the refusal names no node: {failed.detail}")
    return Verdict(Outcome.PASS, model=model)


def refusal_pattern(target: Target) -> str:
    """Our converter names the node, but a running export's errors are Paddle Inference's."""
    ours = (target.implementation, target.mode) == ("builtin", Mode.EAGER)
    return r"\w+ \d+ node ['\"]" if ours else ""


def _brief(error: CallError) -> str:
    return " ".join(str(error).split())[:300]


def _unchecked(model: onnx.ModelProto) -> bytes:
    """With empty output types, the oracle itself meets the model, and not ONNX's checker."""
    model = copy_of(model)
    for output in model.graph.output:
        output.type.Clear()
        output.type.SetInParent()
    return model.SerializeToString()


def _declared(case: Case, control: Answer | None) -> bytes:
    """The model with typed outputs. Their sizes are open, so that these give nothing away."""
    model = copy_of(case.model)
    results = control.results if control else case.expected or list(case.feeds.values())[:1]
    for index, output in enumerate(model.graph.output):
        if results and not output.HasField("type"):
            result = results[min(index, len(results) - 1)]
            sizes = [f"out{index}_{axis}" for axis in range(result.ndim)]
            dtype = helper.np_dtype_to_tensor_dtype(result.dtype)
            output.type.CopyFrom(helper.make_tensor_type_proto(dtype, sizes))
    return model.SerializeToString()
