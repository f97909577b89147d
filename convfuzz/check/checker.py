"""`convfuzz check`: the whole model first, and then whatever explains a mismatch."""

from __future__ import annotations

import time
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import onnx

from convfuzz.baseline.file import Baseline
from convfuzz.campaign.ledger import Ledger
from convfuzz.campaign.single import progress_of
from convfuzz.check.divergence import Divergence
from convfuzz.check.inputs import Feeds, Inputs
from convfuzz.check.pieces import Pieces, returning, tensor_results
from convfuzz.converter.frontend.graphs import nodes_of
from convfuzz.errors import UsageError
from convfuzz.oracles.client import Answer
from convfuzz.oracles.defect_table import REFERENCE, RUNTIME
from convfuzz.sandbox.process import MEMORY, CallError
from convfuzz.store.records import Checked, Plan, State, Summary
from convfuzz.store.store import Store
from convfuzz.triage.finding import Found
from convfuzz.verdicts.differences import layout_difference, relative_error
from convfuzz.verdicts.judge import Judge
from convfuzz.verdicts.tolerance import doubles, is_float
from convfuzz.verdicts.verdict import Arrays, Outcome
from convfuzz_strategies.concrete import case_of
from convfuzz_strategies.graph import Case
from convfuzz_strategies.schemas import opset_of

TIMEOUT = 300.0
"""The default for one run of a whole model."""

_MISSING_KERNEL = ("NotImplemented", "InvalidGraph", "")
_OUT_OF_MEMORY = ("MemoryError", "alloc", "too big", "overflow")


def op_names(model: onnx.ModelProto) -> tuple[str, ...]:
    return tuple(sorted({node.op_type for node in nodes_of(model)}))


def foreign_ops(model: onnx.ModelProto) -> list[str]:
    """The ops of custom domains that the model does not define itself."""
    local = {(function.domain, function.name) for function in model.functions}
    nodes = nodes_of(model)
    used = {(node.domain, node.op_type) for node in nodes if node.domain not in ("", "ai.onnx")}
    return sorted(map(".".join, used - local))


def check(
    store: Store, plan: Plan, model: onnx.ModelProto, inputs: Inputs, baseline: Baseline
) -> Summary:
    """Check a model, and store that as a campaign of one case."""
    with Judge(plan.target, MEMORY + 16 * model.ByteSize()) as judge:
        started = time.monotonic()
        checked, finding, warnings = _Check(judge, model, inputs).run()
        seconds, versions = time.monotonic() - started, judge.versions()
    campaign = store.create_campaign(plan)
    with store.claimed(campaign):
        ledger = Ledger(store, campaign, plan, baseline, lambda event: None)
        ledger.versions = versions
        if finding:
            ledger.record(finding)
        progress = progress_of(plan.names, opset_of(model), seconds, checked)
        store.save_progress(campaign, State.DONE, progress, versions, warnings)
    return store.summary(campaign)


class _Check:
    def __init__(self, judge: Judge, model: onnx.ModelProto, inputs: Inputs) -> None:
        self._judge, self._model, self._inputs = judge, model, inputs
        self._content = model.SerializeToString()

    def run(self) -> tuple[Checked, Found | None, list[str]]:
        feeds, answer = self._answered()
        shown = {name: f"{array.dtype}{list(array.shape)}" for name, array in feeds.items()}
        if isinstance(answer, CallError):
            return self._without_oracle(feeds, shown, answer), None, []
        whole = case_of(self._model, feeds)
        warnings = list(self._warnings(answer.results))
        verdict = self._judge.compared(whole, self._judge.run(self._content, feeds), answer)
        if verdict.outcome == Outcome.UNSUPPORTED:
            message = verdict.detail + self._unsupported_alone(whole, answer)
            return Checked(verdict.outcome, message, shown), None, warnings
        error, message = None, verdict.detail
        if verdict.actual is not None and not layout_difference(verdict.actual, answer.results):
            error = relative_error(verdict.actual, answer.results)
            message = f"the greatest error is {error:.2g} of its output's scale"
        checked = Checked(verdict.outcome, message, shown, error)
        if verdict.outcome == Outcome.PASS:
            return checked, None, warnings
        verdict = replace(verdict, oracles={answer.oracle: "answered"}, lone=True)
        why = Divergence(self._judge, whole, answer, verdict).explained()
        message = f"{message.strip()}; {why.message}"
        return (
            Checked(why.outcome, message, shown, error, why.drift, why.node),
            why.finding,
            warnings,
        )

    def _answered(self) -> tuple[Feeds, Answer | CallError]:
        """The first inputs that an oracle accepts. The slow reference is the last resort."""
        failures = []
        for feeds in self._inputs.attempts():
            answer = self._judge.oracles.ask(RUNTIME, self._content, feeds)
            lacks = isinstance(answer, CallError) and (
                answer.exception in _MISSING_KERNEL or answer.function == "_session"
            )
            if lacks and not foreign_ops(self._model):
                second = self._judge.oracles.ask(REFERENCE, self._content, feeds)
                answer = second if isinstance(second, Answer) else answer
            if isinstance(answer, Answer):
                return feeds, answer
            failures.append((feeds, answer))
            if lacks or any(word in str(answer) for word in _OUT_OF_MEMORY):
                break
        return failures[0]

    def _without_oracle(self, feeds: Feeds, shown: dict[str, str], failure: CallError) -> Checked:
        reason = " ".join(str(failure).split())[:400]
        if any(word in reason for word in _OUT_OF_MEMORY):
            limit = f"{MEMORY >> 30} GB beyond 16 times its own size"
            raise UsageError(f"the model asks for more memory than the limit of {limit}: {reason}")
        result = self._judge.run(self._content, feeds)
        if isinstance(result, CallError) and result.how == "unsupported":
            return Checked(Outcome.UNSUPPORTED, result.message, shown)
        if foreign := foreign_ops(self._model):
            return Checked(
                Outcome.UNDECIDED, f"no oracle knows the ops {', '.join(foreign)}", shown
            )
        if failure.how in ("timeout", "unsupported") or failure.exception == "NotImplemented":
            return Checked(Outcome.UNDECIDED, f"no oracle can run the model: {reason}", shown)
        names = self._inputs.guessed or self._inputs.generated
        if failure.function == "_session" or not names:
            raise UsageError(f"the model is not valid, or refuses its inputs: {reason}")
        flags = " ".join(f"--input {name}=FILE.npy" for name in names)
        raise UsageError(f"the model refuses generated inputs; give {flags}, or --dim ({reason})")

    def _warnings(self, expected: Arrays) -> Iterator[str]:
        for info, array in zip(self._model.graph.output, expected, strict=True):
            values = doubles(array) if is_float(array) else array
            if not array.size:
                problem = "empty"
            elif is_float(array) and np.isnan(values).all():
                problem = "all NaN"
            elif array.size > 1 and values.min() == values.max():
                problem = "constant"
            else:
                continue
            yield f"the expected output {info.name} is {problem}, so a wrong op may not show in it"

    def _unsupported_alone(self, whole: Case, answer: Answer) -> str:
        """A plugin may name only the first op that it lacks, so one node of each op is tried."""
        if ":" not in self._judge.target.implementation:
            return ""
        names = tensor_results(self._model)
        values = self._judge.oracles.ask(
            answer.oracle, returning(self._model, names, {}), whole.feeds
        )
        if isinstance(values, CallError):
            return ""
        pieces = Pieces(self._model, whole.feeds, dict(zip(names, values.results, strict=True)))
        samples = {pieces.nodes[index].op_type: index for index in pieces.testable}
        verdicts = {
            op: self._judge.verdict(pieces.case([i], constant=True), both=False)
            for op, i in samples.items()
        }
        missing = sorted(op for op, v in verdicts.items() if v.outcome == Outcome.UNSUPPORTED)
        return f"; unsupported ops: {', '.join(missing)}" if missing else ""
