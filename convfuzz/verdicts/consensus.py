"""Weighs the two oracles' answers, and settles what the right result of a case is."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from onnx import TensorProto

from convfuzz.oracles.client import Answer, Oracles
from convfuzz.oracles.defect_table import REFERENCE, RUNTIME, known_defect
from convfuzz.oracles.rewrites import retyping
from convfuzz.sandbox.process import CallError
from convfuzz.verdicts.differences import difference
from convfuzz.verdicts.rounding import second_look
from convfuzz.verdicts.tolerance import TOLERANCES, Tolerance
from convfuzz.verdicts.tolerances import tolerance_for
from convfuzz.verdicts.verdict import Arrays, Difference, Kind
from convfuzz_strategies.drawing.graph import Case
from convfuzz_strategies.registry import free_result


class Poll:
    """The oracles' answers to one case, so far."""

    def __init__(self, oracles: Oracles, case: Case, overrides: Mapping[str, float]) -> None:
        self._oracles, self._case, self._overrides = oracles, case, overrides
        self.tolerance = tolerance_for(case, overrides)
        self.answers: list[Answer] = []
        """Those that count. The first is the expected one."""
        self.notes: dict[str, str] = {}
        """What each oracle that was asked said."""
        self.dispute: Difference | None = None

    @property
    def settled(self) -> bool:
        return bool(self.answers) and not self.dispute

    @property
    def lone(self) -> bool:
        """Whether both were asked, and a single answer stands behind the expected result."""
        return len(self.answers) == 1 and REFERENCE in self.notes and self._case.expected is None

    @property
    def reason(self) -> str:
        if self.dispute:
            sides = f"for {RUNTIME} against the {REFERENCE}"
            return f"the oracles disagree: {sides}, {self.dispute.message}"
        return "; ".join(f"{oracle} {note}" for oracle, note in self.notes.items())

    def consult(self, both: bool = True) -> None:
        """Without `both`, the slower reference is asked only if onnxruntime's answer is lacking."""
        for oracle in (RUNTIME, REFERENCE):
            if oracle not in self.notes and (both or not self.answers):
                self._vote(oracle)
        for oracle in (RUNTIME, REFERENCE):
            if not self.answers and (answer := self._oracles.partial_answer(oracle, self._case)):
                self.answers.append(answer)
                self.notes[oracle] += ", and the rest of its answer counts"
                self.tolerance = _without_spoiled(self.tolerance, answer)

    def _vote(self, oracle: str) -> None:
        case = self._case
        if reason := known_defect(oracle, case.nodes):
            self.notes[oracle] = f"has a known defect ({reason})"
            return
        answer = self._oracles.answer(oracle, case)
        if isinstance(answer, CallError):
            self.notes[oracle] = f"gave no answer ({' '.join(str(answer).split())[:300]})"
            return
        if broken := broken_rule(case, answer.results):
            self.notes[oracle] = f"broke the spec ({broken.message})"
            return
        if case.expected is not None:
            # An oracle vouches that the nodes encode the idiom, and the idiom gives the result.
            if found := difference(answer.results, case.expected, self.tolerance):
                self.notes[oracle] = f"differs from the pattern's own result ({found.message})"
                return
            answer = replace(answer, results=list(case.expected))
        self.notes[oracle] = "answered"
        self.answers.append(answer)
        if len(self.answers) == 2:
            first = self.answers[0].results
            look = second_look(self._oracles, case, first, [answer], self.tolerance)
            self.dispute = look.difference

    def disagree_in_float32(self) -> bool:
        """Whether the oracles dispute a float64 case once it is made float32."""
        case = self._case
        model, feeds = retyping.retyped(
            case.model, case.feeds, [TensorProto.DOUBLE], TensorProto.FLOAT
        )
        narrow = Poll(self._oracles, Case(model, feeds, case.nodes), self._overrides)
        narrow.consult()
        return bool(narrow.dispute)


def broken_rule(case: Case, results: Arrays) -> Difference | None:
    """What is wrong with results that the spec does not fix to one value."""
    free = free_result(case.nodes[0]) if len(case.nodes) == 1 else None
    problem = free.check(case.nodes[0], results) if free else None
    return Difference(Kind.VALUE, broken_rule=problem) if problem else None


def _without_spoiled(tolerance: Tolerance, answer: Answer) -> Tolerance:
    assert answer.spoils is not None
    errors, rule = dict(tolerance.errors), tolerance.rule
    if accuracy := answer.spoils.past:
        errors["float64"] = max(errors.get("float64", 0), TOLERANCES[accuracy])
        rule = "element" if rule == "relative" else rule
    return replace(tolerance, rule=rule, errors=errors, unjudged=answer.spoils.outputs)
