"""Runs a case on the target and the oracles, and reaches a verdict."""

from __future__ import annotations

import contextlib
import importlib.metadata
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Self

import numpy as np

from convfuzz.errors import BrokenError
from convfuzz.oracles.defect_table import REFERENCE, RUNTIME, on_threshold
from convfuzz.sandbox import wire
from convfuzz.sandbox.process import MEMORY, CallError, Sandbox
from convfuzz.targets.environments import interpreter_for
from convfuzz.targets.target import Target
from convfuzz.verdicts.consensus import Answer, Oracles, Poll, is_free
from convfuzz.verdicts.differences import difference
from convfuzz.verdicts.signatures import symptom_of
from convfuzz.verdicts.tolerance import Tolerance
from convfuzz.verdicts.verdict import Arrays, Difference, Kind, Outcome, Symptom, Verdict
from convfuzz_strategies.graph import Case
from convfuzz_strategies.registry import free_result


class Judge:
    """Owns one sandbox for the target and one for the oracles."""

    def __init__(
        self, target: Target, memory: int = MEMORY, sandbox: Sandbox | None = None
    ) -> None:
        self.target = target
        arguments = target.implementation, str(target.mode)
        self.sandbox = sandbox or Sandbox(
            "convfuzz.targets.service", arguments, interpreter_for(target), memory
        )
        self.oracles = Oracles(target, memory)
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

    @property
    def patience(self) -> float:
        """A time limit that the target should keep by far, for probing around a hang."""
        usual = 2.0 if self._slowest is None else max(0.3, 5 * self._slowest)
        return min(usual, self.target.timeout)

    def versions(self) -> dict[str, dict[str, str]]:
        """The versions of what the target and the oracles run on."""
        sandboxes = {"target": self.sandbox, "oracles": self.oracles.sandbox}
        found = {name: box.call("versions", timeout=60) for name, box in sandboxes.items()}
        found["fuzzer"] = {n: importlib.metadata.version(n) for n in ("convfuzz", "hypothesis")}
        return {name: item for name, item in found.items() if not isinstance(item, CallError)}

    def run(
        self, model: bytes, feeds: Mapping[str, np.ndarray], timeout: float | None = None
    ) -> Arrays | CallError:
        """The target's results."""
        packed = {name: wire.packed(array) for name, array in feeds.items()}
        started = time.monotonic()
        reply = self.sandbox.call("run", model, packed, timeout=timeout or self.target.timeout)
        if not isinstance(reply, CallError) or reply.how != "timeout":
            self._slowest = max(self._slowest or 0, time.monotonic() - started)
        return reply if isinstance(reply, CallError) else [wire.unpacked(item) for item in reply]

    @contextlib.contextmanager
    def after(self, earlier: Sequence[Case]) -> Iterator[None]:
        """Within this, the target has run these typed cases in a fresh runner, and no others."""
        if earlier:
            self.sandbox.refresh()
        for case in earlier:
            self.run(case.serialized, case.feeds)
        try:
            yield
        finally:
            if earlier:
                self.sandbox.refresh()

    def verdict(self, case: Case, *, both: bool = True, timeout: float | None = None) -> Verdict:
        """Without `both`, a target that matches onnxruntime passes without the reference."""
        poll = self.oracles.first_vote(case)
        if both or not poll.answers:
            self.oracles.consult(REFERENCE, case, poll)
        if not poll.settled:
            return _undecided(poll)
        actual = self.run(poll.answers[0].model, case.feeds, timeout)
        verdict = self.compared(case, actual, poll.answers[0])
        if verdict.outcome == Outcome.FAIL:
            self.oracles.consult(REFERENCE, case, poll)
            if not poll.settled:
                return _undecided(poll)
            verdict = self._weighed(case, verdict, poll.answers)
        lone = len(poll.answers) == 1 and REFERENCE in poll.notes and case.expected is None
        if verdict.outcome == Outcome.FAIL and lone and self._unconfirmed(case, verdict):
            reason = "one oracle answers in float64, and the two do not agree in float32"
            return Verdict(Outcome.UNDECIDED, reason, oracles=poll.notes)
        return replace(verdict, oracles=poll.notes, lone=lone)

    def against(
        self,
        case: Case,
        expected: Arrays,
        oracle: str = RUNTIME,
        tolerance: Tolerance | None = None,
    ) -> Verdict:
        """The verdict on a case with typed outputs, whose right results are already known."""
        answer = Answer(oracle, expected, case.serialized)
        verdict = self.compared(case, self.run(case.serialized, case.feeds), answer, tolerance)
        return (
            self._weighed(case, verdict, [answer]) if verdict.outcome == Outcome.FAIL else verdict
        )

    def compared(
        self,
        case: Case,
        actual: Arrays | CallError,
        answer: Answer,
        tolerance: Tolerance | None = None,
    ) -> Verdict:
        """The verdict by the tolerances alone."""
        tolerance = tolerance or self.oracles.tolerance(case)
        passed = Verdict(
            Outcome.PASS, model=answer.model, expected=answer.results, tolerance=tolerance
        )
        if isinstance(actual, CallError):
            if actual.how == "unsupported":
                return replace(passed, outcome=Outcome.UNSUPPORTED, detail=actual.message)
            names = [n for node in case.model.graph.node for n in (*node.input, *node.output) if n]
            symptom = symptom_of(actual, {node.op for node in case.nodes}, names)
            failed = replace(passed, outcome=Outcome.FAIL, symptom=symptom)
            return replace(failed, detail=str(actual), trace=actual.trace)
        found = _difference(case, actual, answer.results, tolerance)
        if found is None:
            return replace(passed, actual=actual)
        failed = replace(passed, outcome=Outcome.FAIL, symptom=Symptom(found.kind))
        return replace(failed, detail=found.message, actual=actual, difference=found)

    def _weighed(self, case: Case, failed: Verdict, answers: list[Answer]) -> Verdict:
        """The verdict on a failure, once rounding has had its chance to explain it."""
        actual, symptom = failed.actual, failed.symptom
        if actual is None or symptom is None or symptom.kind == Kind.DTYPE or is_free(case):
            return failed
        if symptom.kind == Kind.VALUE and (
            any(
                not difference(actual, other.results, self.oracles.tolerance(case))
                for other in answers[1:]
            )
            or self.oracles.only_rounding(case, actual, answers[0])
        ):
            return replace(failed, outcome=Outcome.PASS, symptom=None, difference=None, detail="")
        reason = on_threshold(case.nodes) if len(case.nodes) == 1 else None
        if reason is None and self.oracles.unsettled(case, actual, answers[0]):
            reason = "the results that differ hang on the last bits of a computed float"
        if reason is None:
            return failed
        return replace(
            failed, outcome=Outcome.UNDECIDED, symptom=None, difference=None, detail=reason
        )

    def _unconfirmed(self, case: Case, failed: Verdict) -> bool:
        """Whether a lone oracle's float64 values lack the backing that they need to fail a case."""
        if failed.actual is None or failed.symptom == Symptom(Kind.DTYPE):
            return False
        arrays = [*(failed.expected or ()), *(a for node in case.nodes for a in node.arrays)]
        doubles = any(array.dtype == np.float64 for array in arrays)
        return doubles and not self.oracles.agree_in_float32(case)


def _difference(
    case: Case, actual: Arrays, expected: Arrays, tolerance: Tolerance
) -> Difference | None:
    found = difference(actual, expected, tolerance)
    free = free_result(case.nodes[0]) if len(case.nodes) == 1 and not found else None
    problem = free and free.check(case.nodes[0], actual)
    return Difference(Kind.VALUE, broken_rule=problem) if problem else found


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
        difference=difference(runtime.results, reference.results),
    )
