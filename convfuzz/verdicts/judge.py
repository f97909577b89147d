"""Runs a case on the target and the oracles, and reaches a verdict."""

from __future__ import annotations

import collections
import contextlib
import functools
import importlib.metadata
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np

from convfuzz.errors import BrokenError
from convfuzz.oracles.client import Answer, Oracles, has_ranks
from convfuzz.oracles.defect_table import RUNTIME
from convfuzz.oracles.rewrites.readings import as_specified
from convfuzz.sandbox import wire
from convfuzz.sandbox.process import CALLS_PER_RUNNER, MEMORY, CallError, Sandbox
from convfuzz.targets.code import Code
from convfuzz.targets.environments import sandbox_for
from convfuzz.targets.target import Target
from convfuzz.targets.tracing import Line
from convfuzz.verdicts import calls
from convfuzz.verdicts.consensus import Poll, broken_rule
from convfuzz.verdicts.differences import difference
from convfuzz.verdicts.exclusions import left_open
from convfuzz.verdicts.rounding import second_look
from convfuzz.verdicts.signatures import symptom_of
from convfuzz.verdicts.tolerance import Tolerance
from convfuzz.verdicts.tolerances import tolerance_for
from convfuzz.verdicts.verdict import (
    Arrays,
    Difference,
    Kind,
    Outcome,
    Reproducer,
    Symptom,
    Verdict,
)
from convfuzz_strategies.drawing.graph import Case

Feeds = Mapping[str, np.ndarray]

_REMEMBERED = 1 << 16
"""Bytes. A larger case is left out of the history."""


class Judge:
    """Owns one sandbox for the target and one for the oracles."""

    def __init__(
        self,
        target: Target,
        memory: int = MEMORY,
        sandbox: Sandbox | None = None,
        oracles: Oracles | None = None,
    ) -> None:
        self.target, self.memory = target, memory
        self.sandbox = sandbox or sandbox_for(target, memory)
        self.oracles = oracles or Oracles(target.timeout, memory)
        self.traces, self._tracing = target.traces, False
        self.history = collections.deque[tuple[bytes, Sequence[Feeds]]](maxlen=CALLS_PER_RUNNER)
        """The models that the target's process has run, each with the inputs of its calls."""
        self._slowest: float | None = None

    def __enter__(self) -> Self:
        try:
            self.wait_until_ready()
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def wait_until_ready(self) -> None:
        parts = {
            f"the target {self.target.name}": self.sandbox,
            "the oracles": self.oracles.sandbox,
        }
        for name, sandbox in parts.items():
            try:
                sandbox.wait_until_ready()
            except BrokenError as error:
                raise BrokenError(f"cannot load {name}: {error}") from None

    def close(self) -> None:
        self.sandbox.close()
        self.oracles.sandbox.close()

    def refresh(self) -> None:
        """From here on, the target runs in a process that no case has touched."""
        self.sandbox.refresh()
        self.history.clear()

    @property
    def patience(self) -> float:
        """A time limit that the target should keep by far, for probing around a hang."""
        usual = 2.0 if self._slowest is None else max(0.3, 5 * self._slowest)
        return min(usual, self.target.timeout)

    @functools.cached_property
    def code(self) -> Code:
        if (inventory := self.about("inventory")) is None:
            raise BrokenError(f"the target {self.target.name} does not say which code it loaded")
        return Code(self.target, inventory)

    def versions(self) -> dict[str, dict[str, str]]:
        """The versions of what the target and the oracles run on."""
        oracles = self.oracles.sandbox.call("versions", timeout=60)
        found = {"target": self.code.versions}
        found |= {} if isinstance(oracles, CallError) else {"oracles": oracles}
        found["fuzzer"] = {n: importlib.metadata.version(n) for n in ("convfuzz", "hypothesis")}
        return found

    def run(self, model: bytes, feeds: Feeds, timeout: float | None = None) -> Arrays | CallError:
        """The target's results."""
        reply = self.run_all(model, [feeds], timeout)
        return reply if isinstance(reply, CallError) else reply[0]

    def run_all(
        self, model: bytes, inputs: Sequence[Feeds], timeout: float | None = None
    ) -> list[Arrays] | CallError:
        """The target's results for each call of one prepared model."""
        packed = [{name: wire.packed(array) for name, array in feeds.items()} for feeds in inputs]
        started = time.monotonic()
        reply = self.sandbox.call(
            "run", model, packed, self._tracing, timeout=timeout or self.target.timeout
        )
        if not isinstance(reply, CallError) or reply.how != "timeout":
            self._slowest = max(self._slowest or 0, time.monotonic() - started)
        if isinstance(reply, CallError) and reply.how in ("died", "timeout"):
            return reply
        if len(model) + sum(x.nbytes for feeds in inputs for x in feeds.values()) < _REMEMBERED:
            self.history.append((model, inputs))
        if isinstance(reply, CallError):
            return reply
        return [[wire.unpacked(item) for item in results] for results in reply]

    @contextlib.contextmanager
    def tracing(self, wanted: bool = True) -> Iterator[None]:
        """Within this, each run leaves the target's lines for `lines_run`."""
        self._tracing = wanted and self.traces
        try:
            yield
        finally:
            self._tracing = False

    def lines_run(self) -> tuple[set[Line], list[Line]]:
        """Those of the latest traced run, and the target's frames if it raised."""
        lines, frames = self.about("lines") or ([], [])
        return set(lines), frames

    def about(self, method: str, *arguments: object) -> Any:
        """What the service tells of the target's code. None if it cannot."""
        reply = Sandbox.call(self.sandbox, method, *arguments, timeout=self.target.timeout + 10)
        return None if isinstance(reply, CallError) else reply

    def poll(self, case: Case, both: bool = True) -> Poll:
        poll = Poll(self.oracles, case, self.target.tolerances)
        poll.consult(both)
        return poll

    def verdict(
        self,
        case: Case,
        *,
        both: bool = True,
        timeout: float | None = None,
        given: Arrays | CallError | None = None,
    ) -> Verdict:
        """Without `both`, a target that matches onnxruntime passes without the reference.

        `given` is the target's reply, if it has run the case already.
        """

        def judge(call: Case, number: int, run: calls.Run) -> Verdict:
            poll = self.poll(call, both)
            model = poll.answers[0].model if poll.answers else self.oracles.typed(call)
            if not model:
                return _undecided(poll)
            return self.weighed(call, poll, model, run(model) if given is None else given)

        return calls.judged(case, functools.partial(self.run_all, timeout=timeout), judge)

    def weighed(self, case: Case, poll: Poll, model: bytes, actual: Arrays | CallError) -> Verdict:
        """The verdict on what the target made of the case's typed model."""
        verdict = self._by_the_oracles(case, poll, model, actual)
        if verdict.outcome == Outcome.FAIL:
            verdict = self._by_the_spec(case, verdict, actual)
        return self.with_exclusions(case, verdict)

    def with_exclusions(self, case: Case, verdict: Verdict) -> Verdict:
        """No target fails by what the spec leaves open. Outputs that are not open still decide."""
        if verdict.symptom is None or not (found := left_open(self.oracles, case)):
            return verdict
        reason = f"the spec leaves the result open, since {found.reason}"
        undecided = Verdict(Outcome.UNDECIDED, reason, model=verdict.model, oracles=verdict.oracles)
        actual, expected, tolerance = verdict.actual, verdict.expected, verdict.tolerance
        if actual is None or expected is None or tolerance is None or len(actual) != len(expected):
            return verdict if found.only_values or actual is not None else undecided
        shapeless = () if found.only_values else found.outputs
        kept = [expected[place] if place in shapeless else y for place, y in enumerate(actual)]
        tolerance = replace(tolerance, unjudged=(*tolerance.unjudged, *found.outputs))
        if wrong := difference(kept, expected, tolerance):
            return _with(replace(verdict, tolerance=tolerance), wrong)
        if len(found.outputs) == len(expected):
            return undecided
        return _with(replace(verdict, tolerance=tolerance), None)

    def _by_the_spec(self, case: Case, failed: Verdict, actual: Arrays | CallError) -> Verdict:
        """Where onnxruntime reads a form against the spec, a target may follow either."""
        if (model := as_specified(case.model, case.feeds)) is case.model:
            return failed
        for output in model.graph.output:
            output.ClearField("type")
        other = replace(case, model=model)
        if (poll := self.poll(other)).settled:
            verdict = self._by_the_oracles(other, poll, failed.model, actual)
            return failed if verdict.symptom else replace(verdict, model=failed.model)
        if isinstance(actual, CallError) and actual.how != "raised":
            return failed
        reason = "onnxruntime reads the model against the spec, by which it has no result"
        return Verdict(Outcome.UNDECIDED, reason, model=failed.model, oracles=failed.oracles)

    def _by_the_oracles(
        self, case: Case, poll: Poll, model: bytes, actual: Arrays | CallError
    ) -> Verdict:
        if poll.settled:
            verdict = self.compared(case, actual, poll.answers[0], poll.tolerance)
            if verdict.outcome == Outcome.FAIL:
                poll.consult()
        if not poll.settled:
            return _without_answer(case, poll, model, actual)
        verdict = self._looked_at_again(case, verdict, poll.answers)
        if (
            verdict.difference
            and poll.lone
            and _is_float64(case, verdict)
            and poll.disagree_in_float32()
        ):
            reason = "one oracle answers in float64, and the two do not agree in float32"
            return Verdict(Outcome.UNDECIDED, reason, oracles=poll.notes)
        if verdict.outcome == Outcome.PASS and poll.tolerance.unjudged:
            verdict = replace(verdict, outcome=Outcome.UNDECIDED, detail=poll.reason)
        return replace(verdict, oracles=poll.notes, lone=poll.lone)

    def against(self, case: Case, stored: Reproducer) -> Verdict:
        """The verdict on a stored case. With no expected results, any answer passes."""
        earlier = (Reproducer(stored.model, c.inputs, c.expected) for c in stored.earlier_calls)
        each = [*earlier, stored]
        return calls.judged(
            case,
            self.run_all,
            lambda call, n, run: self.with_exclusions(
                call, self._against(call, run(call.serialized), each[n])
            ),
        )

    def _against(self, case: Case, actual: Arrays | CallError, stored: Reproducer) -> Verdict:
        if not stored.expected:
            if isinstance(actual, CallError):
                return failure(case, case.serialized, actual)
            return Verdict(Outcome.PASS, model=case.serialized, actual=actual)
        answer = Answer(RUNTIME, stored.expected, case.serialized)
        tolerance = stored.tolerance
        if tolerance and self.target.tolerances:  # The settings may have changed since.
            tolerance = replace(tolerance, errors={**tolerance.errors, **self.target.tolerances})
        verdict = self.compared(case, actual, answer, tolerance)
        # Those results have had their second look, with more knowledge of the case than is stored.
        judged = stored.tolerance and stored.actual and verdict.actual
        if judged and not difference(verdict.actual or [], stored.actual or [], Tolerance("exact")):
            return verdict
        return self._looked_at_again(case, verdict, [answer])

    def compared(
        self,
        case: Case,
        actual: Arrays | CallError,
        answer: Answer,
        tolerance: Tolerance | None = None,
    ) -> Verdict:
        """The verdict by the tolerance alone."""
        tolerance = tolerance or tolerance_for(case, self.target.tolerances)
        if isinstance(actual, CallError):
            verdict = failure(case, answer.model, actual)
        else:
            found = difference(actual, answer.results, tolerance) or broken_rule(case, actual)
            verdict = _with(Verdict(Outcome.PASS, model=answer.model, actual=actual), found)
        return replace(verdict, expected=answer.results, tolerance=tolerance)

    def _looked_at_again(self, case: Case, verdict: Verdict, answers: list[Answer]) -> Verdict:
        """The verdict, once rounding has had its chance to explain a difference."""
        if not verdict.difference or verdict.difference.broken_rule:
            return verdict
        assert verdict.actual is not None and verdict.tolerance is not None
        look = second_look(self.oracles, case, verdict.actual, answers, verdict.tolerance)
        verdict = _with(replace(verdict, tolerance=look.tolerance), look.difference)
        return (
            replace(verdict, outcome=Outcome.UNDECIDED, detail=look.doubt)
            if look.doubt
            else verdict
        )


def failure(case: Case, model: bytes, error: CallError) -> Verdict:
    """The verdict on a target that gave no results."""
    if error.how == "unsupported":
        return Verdict(Outcome.UNSUPPORTED, error.message, model=model)
    symptom = symptom_of(error, case)
    return Verdict(
        Outcome.FAIL, str(error), symptom, model, exception=error.exception, trace=error.trace
    )


def _with(verdict: Verdict, found: Difference | None) -> Verdict:
    if found is None:
        return replace(verdict, outcome=Outcome.PASS, symptom=None, detail="", difference=None)
    failed = replace(verdict, outcome=Outcome.FAIL, symptom=Symptom(found.kind))
    return replace(failed, detail=found.message, difference=found)


def _is_float64(case: Case, failed: Verdict) -> bool:
    arrays = [*(failed.expected or ()), *(array for node in case.nodes for array in node.arrays)]
    return failed.symptom != Symptom(Kind.DTYPE) and any(x.dtype == np.float64 for x in arrays)


def _without_answer(case: Case, poll: Poll, model: bytes, actual: Arrays | CallError) -> Verdict:
    """A crash, a hang or an error needs no oracle."""
    # The spec wants a rank for each output, so a target may refuse a model that lacks one.
    if isinstance(actual, CallError) and (actual.how != "raised" or has_ranks(model)):
        return replace(failure(case, model, actual), oracles=poll.notes)
    return _undecided(poll)


def _undecided(poll: Poll) -> Verdict:
    if not poll.dispute:
        return Verdict(Outcome.UNDECIDED, poll.reason, oracles=poll.notes)
    runtime, reference = poll.answers
    return Verdict(
        Outcome.UNDECIDED,
        poll.reason,
        model=runtime.model,
        expected=reference.results,
        actual=runtime.results,
        oracles=poll.notes,
        disputed=True,
        difference=poll.dispute,
        tolerance=poll.tolerance,
    )
