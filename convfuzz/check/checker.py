"""`convfuzz check`: the whole model first, and then whatever explains a mismatch."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import onnx

from convfuzz.baseline.file import Baseline
from convfuzz.campaign.engine.units import Batch, Subject
from convfuzz.check.cost import has_cost, measured
from convfuzz.check.divergence import Divergence
from convfuzz.check.expected import Expected
from convfuzz.check.given import Given, opened
from convfuzz.check.inputs import Attempt, Feeds, Inputs
from convfuzz.check.nans import has_new_nans, is_all_nan
from convfuzz.check.refusals import refused
from convfuzz.converter.frontend.graphs import nodes_of
from convfuzz.errors import UsageError
from convfuzz.oracles.client import Answer
from convfuzz.oracles.defect_table import REFERENCE, RUNTIME, has_defects, known_defect
from convfuzz.reporting import words
from convfuzz.sandbox.process import MEMORY, CallError
from convfuzz.store.records import Checked, Plan, State, Summary
from convfuzz.store.store import Store
from convfuzz.verdicts.differences import layout_difference, relative_error
from convfuzz.verdicts.judge import Judge
from convfuzz.verdicts.tolerance import Tolerance, doubles, is_float, scale
from convfuzz.verdicts.verdict import Counts, Outcome, Test
from convfuzz_schemas import is_contrib, listed_name
from convfuzz_strategies.cases.concrete import case_of
from convfuzz_strategies.drawing.schemas import opset_of

TIMEOUT = 300.0
"""The default for one run of a whole model."""

_MISSING_KERNEL = ("NotImplemented", "InvalidGraph", "")
_OUT_OF_MEMORY = ("MemoryError", "alloc", "too big", "overflow")
_TINY = 1e-4
"""The tolerance has a floor, which lets an error of a thousandth pass in outputs below this."""


def op_names(model: onnx.ModelProto) -> tuple[str, ...]:
    return tuple(sorted({listed_name(node, opset_of(model)) for node in nodes_of(model)}))


def foreign_ops(model: onnx.ModelProto) -> list[str]:
    """The ops of custom domains that the model does not define itself."""
    local = {(function.domain, function.name) for function in model.functions}
    nodes = nodes_of(model)
    used = {(node.domain, node.op_type) for node in nodes if node.domain not in ("", "ai.onnx")}
    return sorted(op for op in map(".".join, used - local) if not is_contrib(op))


def check(
    store: Store,
    plan: Plan,
    model: onnx.ModelProto,
    inputs: Inputs,
    baseline: Baseline,
    tell: Callable[[str], None] = lambda step: None,
) -> Summary:
    """Check a model, and store that as a campaign of one case. `tell` hears of each step."""
    memory = MEMORY + 16 * (model.ByteSize() + inputs.given_bytes)
    with Judge(plan.target, memory) as judge:
        checking = _Check(judge, model, inputs, tell)
        tell("Running the oracle")
        expected = checking.expected()
        with opened(store, plan, baseline, judge) as given:
            session = given.session
            checked = expected if isinstance(expected, Checked) else checking.run(given, expected)
            if (
                isinstance(expected, Expected)
                and checked.error is not None
                and has_cost(plan.target)
            ):
                tell("Timing the export beside onnxruntime")
                judge.refresh()  # Its process still holds the model.
                cost = measured(expected.whole, plan.target.timeout, memory)
                if isinstance(cost, CallError):
                    session.notes.append(f"the export could not be timed ({cost})")
                else:
                    checked = replace(checked, cost=cost)
            checked = replace(checked, made_up=tuple(inputs.made_up))
            if inputs.partly_given:
                names = words.names(inputs.made_up)
                session.notes.append(f"these inputs were not given, and so are made up: {names}")
            counts = Counts.of(checked.outcome)
            cells = {(op, opset_of(model)): counts for op in plan.names}
            session.tally.add(Subject("", Test.VALUES), Batch(counts, cells, [0]))
            return given.finish(State.DONE, checked)


def expected_for(judge: Judge, model: onnx.ModelProto, inputs: Inputs) -> Expected | Checked:
    """The right results, or why there are none."""
    return _Check(judge, model, inputs).expected()


def _shown(feeds: Feeds) -> dict[str, str]:
    return {name: f"{array.dtype}{list(array.shape)}" for name, array in feeds.items()}


def _weakness(expected: np.ndarray, tolerance: Tolerance) -> str | None:
    """Why an output might stay within the tolerance whatever the nodes before it do."""
    if not expected.size:
        return "empty"
    values, allowed = doubles(expected), np.max(tolerance.allowed(expected))
    if np.isnan(values).all():
        return "all NaN"
    if expected.size > 1 and expected.min() == expected.max():
        return "constant"
    if not is_float(expected) or not np.isfinite(values).all():
        return None
    if scale(values) < min(_TINY, 1000 * allowed):
        return f"within {scale(values):.1g} of zero"
    return "nearly constant" if expected.size > 1 and np.ptp(values) < 10 * allowed else None


class _Check:
    def __init__(
        self,
        judge: Judge,
        model: onnx.ModelProto,
        inputs: Inputs,
        tell: Callable[[str], None] = lambda step: None,
    ) -> None:
        self._tell = tell
        self._judge, self._model, self._inputs = judge, model, inputs
        self._content = model.SerializeToString()

    def run(self, given: Given, expected: Expected) -> Checked:
        whole, answer, shown = expected.whole, expected.answer, _shown(expected.whole.feeds)
        self._tell(f"Running {self._judge.target.name}")
        verdict = self._judge.compared(whole, self._judge.run(self._content, whole.feeds), answer)
        assert verdict.tolerance is not None
        outputs = list(zip(self._model.graph.output, answer.results, strict=True))
        weak = {o.name: why for o, x in outputs if (why := _weakness(x, verdict.tolerance))}
        given.session.notes += [
            f"the expected output {names} is {why}, so a wrong op may not show in it"
            for names, why in words.alike(weak)
        ]
        if verdict.outcome == Outcome.UNSUPPORTED:
            verdict = given.if_worse(whole, verdict) or verdict
        if verdict.outcome == Outcome.UNSUPPORTED:
            return Checked(
                verdict.outcome, verdict.detail + self._unsupported_alone(expected), shown
            )
        error, message = None, verdict.detail.strip()
        if verdict.actual is not None and not layout_difference(verdict.actual, answer.results):
            error = relative_error(verdict.actual, answer.results)
            message = f"the greatest error is {error:.2g} of its output's scale"
            if has_new_nans(verdict):
                extent = "is all" if is_all_nan(verdict) else "has"
                message = f"a result {extent} NaN where the oracle's has numbers"
        if expected.unsure and (verdict.outcome == Outcome.PASS or expected.overhanging):
            return Checked(
                Outcome.UNDECIDED, f"{message}; none can judge {expected.unsure[0]}", shown, error
            )
        if verdict.outcome == Outcome.PASS:
            checked = Checked(verdict.outcome, message, shown, error)
        else:
            verdict = replace(verdict, oracles={answer.oracle: "answered"}, lone=True)
            cause = Divergence(given, self._judge, expected, verdict, self._tell).explained()
            message = f"{message}; {cause.message}"
            checked = Checked(cause.outcome, message, shown, error, cause.drift, cause.node)
        if checked.outcome == Outcome.PASS and all(info.name in weak for info, _ in outputs):
            reasons = " or ".join(dict.fromkeys(weak.values()))
            message += f"; that proves little, as every output is {reasons}: give other inputs"
            return replace(checked, message=message, proves_little=True)
        return checked

    def expected(self) -> Expected | Checked:
        """For the first inputs that an oracle accepts, and that every window fits into."""
        failures, overhanging = [], []
        for attempt in self._inputs.attempts():
            feeds = attempt.feeds
            answer = self._judge.oracles.ask(RUNTIME, self._content, feeds)
            lacks = isinstance(answer, CallError) and (
                answer.exception in _MISSING_KERNEL or answer.function == "_session"
            )
            if lacks and not foreign_ops(self._model):  # The slow reference is the last resort.
                second = self._judge.oracles.ask(REFERENCE, self._content, feeds)
                answer = second if isinstance(second, Answer) else answer
            if isinstance(answer, Answer):
                expected = Expected(self._judge, case_of(self._model, feeds), answer)
                if not expected.overhanging:
                    return expected
                overhanging.append(expected)
                continue
            failures.append((attempt, answer))
            if lacks or any(word in str(answer) for word in _OUT_OF_MEMORY):
                break
        if overhanging:
            return overhanging[0]
        attempt, failure = failures[0]
        return self._past_a_defect(attempt.feeds, failure) or self._without_oracle(attempt, failure)

    def _past_a_defect(self, feeds: Feeds, failure: CallError) -> Expected | None:
        """A wrong shape from a known defect of onnxruntime makes it refuse a later node."""
        suspect = any(has_defects(RUNTIME, op) for op in op_names(self._model))
        if not suspect or failure.how != "raised" or any(w in str(failure) for w in _OUT_OF_MEMORY):
            return None
        answer = self._judge.oracles.ask(REFERENCE, self._content, feeds)
        if isinstance(answer, CallError):
            return None
        expected = Expected(self._judge, case_of(self._model, feeds), answer)
        pieces = expected.pieces()
        explained = not isinstance(pieces, CallError) and known_defect(
            RUNTIME, pieces.views(*pieces.testable)
        )
        return expected if explained else None

    def _without_oracle(self, attempt: Attempt, failure: CallError) -> Checked:
        feeds, shown = attempt.feeds, _shown(attempt.feeds)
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
        if failure.function == "_session" or not self._inputs.made_up:
            raise UsageError(f"the model is not valid, or refuses its inputs: {reason}")
        raise refused(self._inputs, attempt, reason, self._refusal)

    def _refusal(self, feeds: Feeds) -> str:
        self._tell("The model refuses the inputs. Looking for the size at fault")
        answer = self._judge.oracles.ask(RUNTIME, self._content, feeds)
        return str(answer) if isinstance(answer, CallError) else ""

    def _unsupported_alone(self, expected: Expected) -> str:
        """A plugin may name only the first op that it lacks, so one node of each op is tried."""
        if ":" not in self._judge.target.implementation:
            return ""
        if isinstance(pieces := expected.pieces(), CallError):
            return ""
        samples = {pieces.op(index): index for index in pieces.testable}
        verdicts = {
            op: self._judge.verdict(pieces.case([i], constant=True), both=False)
            for op, i in samples.items()
        }
        missing = sorted(op for op, v in verdicts.items() if v.outcome == Outcome.UNSUPPORTED)
        return f"; unsupported ops: {', '.join(missing)}" if missing else ""
