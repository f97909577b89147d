"""`convfuzz check`: the whole model first, and then whatever explains a mismatch."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np
import onnx

from convfuzz.baseline.file import Baseline
from convfuzz.campaign.engine.session import Session
from convfuzz.campaign.engine.units import Batch, Subject
from convfuzz.check.divergence import Divergence
from convfuzz.check.expected import Expected
from convfuzz.check.inputs import Feeds, Inputs
from convfuzz.converter.frontend.graphs import nodes_of
from convfuzz.errors import UsageError
from convfuzz.oracles.client import Answer
from convfuzz.oracles.defect_table import REFERENCE, RUNTIME, has_defects, known_defect
from convfuzz.sandbox.process import MEMORY, CallError
from convfuzz.store.records import Checked, Plan, State, Summary
from convfuzz.store.store import Store
from convfuzz.verdicts.differences import layout_difference, relative_error
from convfuzz.verdicts.judge import Judge
from convfuzz.verdicts.tolerance import doubles, is_float
from convfuzz.verdicts.verdict import Arrays, Counts, Outcome, Test
from convfuzz_schemas import is_contrib, listed_name
from convfuzz_strategies.cases.concrete import case_of
from convfuzz_strategies.drawing.schemas import opset_of

TIMEOUT = 300.0
"""The default for one run of a whole model."""

_MISSING_KERNEL = ("NotImplemented", "InvalidGraph", "")
_OUT_OF_MEMORY = ("MemoryError", "alloc", "too big", "overflow")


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
    with Judge(plan.target, MEMORY + 16 * (model.ByteSize() + inputs.given_bytes)) as judge:
        started, checking = time.monotonic(), _Check(judge, model, inputs, tell)
        tell("Running the oracle")
        expected = checking.expected()
        session = Session(store, store.create_campaign(plan), baseline)
        with store.claimed(session.campaign):
            session.ledger.versions = judge.versions()
            session.recognise_stored()
            checked = expected if isinstance(expected, Checked) else checking.run(session, expected)
            counts = Counts.of(checked.outcome)
            cells = {(op, opset_of(model)): counts for op in plan.names}
            session.tally.add(Subject("", Test.VALUES), Batch(counts, cells, [0]))
            session.finish()
            session.save(State.DONE, time.monotonic() - started, checked=checked)
    return store.summary(session.campaign)


def expected_for(judge: Judge, model: onnx.ModelProto, inputs: Inputs) -> Expected | Checked:
    """The right results, or why there are none."""
    return _Check(judge, model, inputs).expected()


def _shown(feeds: Feeds) -> dict[str, str]:
    return {name: f"{array.dtype}{list(array.shape)}" for name, array in feeds.items()}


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

    def run(self, session: Session, expected: Expected) -> Checked:
        whole, answer, shown = expected.whole, expected.answer, _shown(expected.whole.feeds)
        self._tell(f"Running {self._judge.target.name}")
        session.notes += self._warnings(answer.results)
        verdict = self._judge.compared(whole, self._judge.run(self._content, whole.feeds), answer)
        if verdict.outcome == Outcome.UNSUPPORTED:
            return Checked(
                verdict.outcome, verdict.detail + self._unsupported_alone(expected), shown
            )
        error, message = None, verdict.detail.strip()
        if verdict.actual is not None and not layout_difference(verdict.actual, answer.results):
            error = relative_error(verdict.actual, answer.results)
            message = f"the greatest error is {error:.2g} of its output's scale"
        if expected.unsure and (verdict.outcome == Outcome.PASS or expected.overhanging):
            return Checked(
                Outcome.UNDECIDED, f"{message}; none can judge {expected.unsure[0]}", shown, error
            )
        if verdict.outcome == Outcome.PASS:
            return Checked(verdict.outcome, message, shown, error)
        verdict = replace(verdict, oracles={answer.oracle: "answered"}, lone=True)
        why = Divergence(session, self._judge, expected, verdict, self._tell).explained()
        return Checked(why.outcome, f"{message}; {why.message}", shown, error, why.drift, why.node)

    def expected(self) -> Expected | Checked:
        """For the first inputs that an oracle accepts, and that every window fits into."""
        failures, overhanging = [], []
        for feeds in self._inputs.attempts():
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
            failures.append((feeds, answer))
            if lacks or any(word in str(answer) for word in _OUT_OF_MEMORY):
                break
        if overhanging:
            return overhanging[0]
        feeds, failure = failures[0]
        return self._past_a_defect(feeds, failure) or self._without_oracle(
            feeds, _shown(feeds), failure
        )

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
