"""Explains why a whole model's results differ: wrong nodes, drift, rounding, or several nodes."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import onnx

from convfuzz.check.drift import at_a_comparison, comparisons, drift, rounding_nodes
from convfuzz.check.expected import Expected
from convfuzz.check.given import SECONDS, Given
from convfuzz.check.nans import first_nan, has_new_nans, is_all_nan
from convfuzz.check.pieces import Pieces, described
from convfuzz.converter.frontend.graphs import copy_of
from convfuzz.oracles.client import Answer
from convfuzz.reporting import words
from convfuzz.sandbox.process import CallError
from convfuzz.verdicts.differences import difference
from convfuzz.verdicts.judge import Judge
from convfuzz.verdicts.rounding import second_look
from convfuzz.verdicts.verdict import Kind, Outcome, Symptom, Verdict
from convfuzz_strategies.drawing.graph import Case
from convfuzz_strategies.drawing.schemas import schema
from convfuzz_strategies.exclusions.table import excluded
from convfuzz_strategies.registry import free_result

_RIGHT = "every node is right on the oracle's inputs"


@dataclass(frozen=True)
class Explanation:
    outcome: Outcome
    message: str
    node: str | None = None
    drift: bool = False


class Divergence:
    """It gives the session a finding for each fault that it comes upon."""

    def __init__(
        self,
        given: Given,
        judge: Judge,
        expected: Expected,
        failed: Verdict,
        tell: Callable[[str], None],
    ) -> None:
        self._tell = tell
        self._given, self._judge, self._expected, self._failed = given, judge, expected, failed
        self._whole, self._unsure = expected.whole, list(expected.unsure)

    def explained(self) -> Explanation:
        if isinstance(pieces := self._expected.pieces(), CallError):
            verdict = self._verdict(self._whole)
            if is_all_nan(self._failed):
                verdict = self._failed
            if verdict.outcome != Outcome.FAIL:
                return Explanation(verdict.outcome, verdict.detail or "that is rounding error")
            self._given.report(self._whole, verdict)
            return Explanation(
                Outcome.FAIL, f"the oracle cannot show each node's results ({pieces})"
            )
        nan = first_nan(self._judge, self._whole, pieces) if has_new_nans(self._failed) else None
        why = self._of_nodes(pieces, nan)
        if nan is None:
            return why
        node = described(pieces.nodes[nan])
        message = f"the first NaN is in {node}; {why.message}"
        return replace(why, message=message, node=why.node or node)

    def _of_nodes(self, pieces: Pieces, nan: int | None) -> Explanation:
        wrong = self._wrong_nodes(pieces)
        is_open = nan is not None and any(map(excluded, pieces.views(nan)))
        if not wrong and is_all_nan(self._failed) and not is_open:
            nodes = [index for index in pieces.testable if nan is None or index <= nan]
            several = self._of_several(pieces, nodes, self._whole, self._failed, self._with_nans)
            return replace(several, message=f"{_RIGHT}, but {several.message}")
        if not wrong and not self._expected.mended:
            return self._with_right_nodes(pieces)
        rest = None if self._given.has_new else self._of_the_rest(pieces, wrong)
        if not wrong:
            reason = f"{_RIGHT}, and the oracle has a known defect in one of them"
            return rest or Explanation(Outcome.UNDECIDED, reason)
        node = described(pieces.nodes[min(wrong)])
        more = f", and {len(wrong) - 1} more do" * (len(wrong) > 1) + (
            f"; {rest.message}" if rest else ""
        )
        return Explanation(Outcome.FAIL, f"the first node that diverges is {node}{more}", node)

    def _wrong_nodes(self, pieces: Pieces) -> dict[int, Kind]:
        """A known fault excuses nothing after it, so only a new one may end the search early."""
        wrong, deadline = {}, time.monotonic() + SECONDS
        for index in pieces.testable:
            if time.monotonic() > deadline and self._given.has_new:
                break
            self._tell(f"The results differ. Checking node {index + 1} of {len(pieces.nodes)}")
            case = pieces.case([index])
            verdict = self._verdict(case)
            if verdict.outcome == Outcome.UNSUPPORTED:
                case = pieces.case([index], constant=True)
                verdict = self._verdict(case)
            if verdict.outcome == Outcome.UNDECIDED and verdict.actual is None:
                # onnxruntime takes some operands of a rank that the spec forbids, if it is unknown.
                verdict = self._verdict(case := pieces.typed(case))
            if verdict.symptom:
                wrong[index] = verdict.symptom.kind
                self._given.add(case, verdict, counted=True)
            # A node that differs only on a threshold is undecided too, but has been judged.
            elif verdict.actual is None or verdict.disputed:
                self._unsure.append(f"{described(pieces.nodes[index])} ({verdict.detail})")
        return wrong

    def _of_the_rest(self, pieces: Pieces, wrong: dict[int, Kind]) -> Explanation | None:
        """A fault of several nodes, beside those that the target or the oracle gets wrong alone."""
        assert self._failed.symptom is not None
        if not self._failed.symptom.kind.silent and {*wrong.values()} <= {Kind.VALUE}:
            return self._of_several(pieces, pieces.testable, self._whole, self._failed)
        rest = [i for i in pieces.testable if i not in wrong and i not in self._expected.mended]
        if not rest:
            return None
        case = pieces.case(rest)
        verdict = self._verdict(case)
        if verdict.symptom is None or (self._unsure and verdict.symptom.kind.silent):
            return None
        return self._of_several(pieces, rest, case, verdict)

    def _with_right_nodes(self, pieces: Pieces) -> Explanation:
        # From here on, the outputs that the spec leaves open do not count.
        failed = self._failed = self._judge.with_exclusions(self._whole, self._failed)
        if failed.outcome == Outcome.UNDECIDED:
            return Explanation(failed.outcome, f"no node is wrong, and {failed.detail}")
        if failed.actual is not None and failed.symptom != Symptom(Kind.DTYPE):
            if any(free_result(node) for node in self._whole.nodes) and not self._repeatable():
                return Explanation(Outcome.UNDECIDED, f"{_RIGHT}, but the model is random")
            if self._unsure:
                return Explanation(
                    Outcome.UNDECIDED, f"no node is wrong, but none can judge {self._unsure[0]}"
                )
            if failed.outcome == Outcome.PASS and failed.tolerance:
                outputs = self._whole.model.graph.output
                names = words.names(outputs[place].name for place in failed.tolerance.unjudged)
                return Explanation(Outcome.PASS, f"that is in {names}, which the spec leaves open")
            for explain in (self._at_a_comparison, self._between_roundings, self._as_rounding):
                if why := explain(pieces):
                    return why
        several = self._of_several(pieces, pieces.testable, self._whole, failed)
        return replace(several, message=f"{_RIGHT}, but {several.message}")

    def _at_a_comparison(self, pieces: Pieces) -> Explanation | None:
        self._tell("Looking for comparisons that rounding decides")
        moved = at_a_comparison(self._judge, self._expected, pieces, self._failed)
        if not (moved and moved.explains):
            return None
        node = described(pieces.nodes[moved.start])
        message = (
            f"that is drift: it starts at {node}, which rounding decides; "
            f"the results match once the oracle goes on from the target's operands, and {_RIGHT}"
        )
        return Explanation(Outcome.PASS, message, node, drift=True)

    def _between_roundings(self, pieces: Pieces) -> Explanation | None:
        """Without the nodes that round or compare, no flipped step can hide another fault."""
        rounding = {*rounding_nodes(pieces), *comparisons(pieces)}
        rest = [index for index in pieces.testable if index not in rounding]
        if not rounding or not rest:
            return None
        self._tell("Checking the nodes between those that round")
        verdict = self._verdict(case := pieces.case(rest))
        if verdict.symptom != self._failed.symptom:
            return None
        several = self._of_several(pieces, rest, case, verdict)
        return replace(several, message=f"{_RIGHT}, but {several.message}")

    def _as_rounding(self, pieces: Pieces) -> Explanation | None:
        judge, failed, answer = self._judge, self._failed, self._expected.answer
        assert failed.symptom and failed.actual is not None and failed.tolerance
        self._tell("Measuring how far the oracle's own rounding moves the results")
        in_values = failed.symptom.kind == Kind.VALUE
        moved = drift(judge, self._expected, pieces, failed) if in_values else None
        node = described(pieces.nodes[moved.start]) if moved else None
        if moved and moved.explains:
            step = "a value on a rounding threshold moves by one quantisation step"
            message = f"that is drift: it starts at {node}, where {step}, and {_RIGHT}"
            return Explanation(Outcome.PASS, message, node, drift=True)
        look = second_look(judge.oracles, self._whole, failed.actual, [answer], failed.tolerance)
        if look.difference:
            return None
        # The second look's margin is for last bits, and too wide for whole steps.
        if doubt := look.doubt or (moved and f"drift from {node} explains only a part of that"):
            return Explanation(Outcome.UNDECIDED, f"{_RIGHT}, but {doubt}")
        return Explanation(Outcome.PASS, f"the oracle's own rounding errs as much, and {_RIGHT}")

    def _verdict(self, case: Case) -> Verdict:
        verdict = self._judge.verdict(case, both=False)
        refused = verdict.outcome == Outcome.UNSUPPORTED and self._failed.kind == Kind.UNSUPPORTED
        return (self._given.if_worse(case, verdict) if refused else None) or verdict

    def _with_nans(self, case: Case) -> Verdict:
        """It fails only if it has a new NaN, and then whether or not rounding explains that."""
        if answers := self._judge.poll(case, both=False).answers:
            actual = self._judge.run(answers[0].model, case.feeds)
            if has_new_nans(verdict := self._judge.compared(case, actual, answers[0])):
                return replace(verdict, oracles={answers[0].oracle: "answered"}, lone=True)
        return Verdict(Outcome.UNDECIDED)

    def _repeatable(self) -> bool:
        """Whether the results stay the same under other random numbers."""
        model, answer = copy_of(self._whole.model), self._expected.answer
        for index, node in enumerate(model.graph.node):
            found_schema = schema(node.op_type, self._whole.opset)
            if found_schema and "seed" in found_schema.attributes:
                kept = [attribute for attribute in node.attribute if attribute.name != "seed"]
                integer = found_schema.attributes["seed"].type == onnx.AttributeProto.INT
                seed = onnx.helper.make_attribute("seed", index + (7919 if integer else 7919.0))
                del node.attribute[:]
                node.attribute.extend([*kept, seed])
        again = self._judge.oracles.ask(answer.oracle, model.SerializeToString(), self._whole.feeds)
        return isinstance(again, Answer) and not difference(again.results, answer.results)

    def _of_several(
        self,
        pieces: Pieces,
        nodes: Sequence[int],
        case: Case,
        verdict: Verdict,
        judged: Callable[[Case], Verdict] | None = None,
    ) -> Explanation:
        """The fewest of these nodes that fail together."""
        kept, deadline, step = list(nodes), time.monotonic() + SECONDS, len(nodes)
        while step > 1 and time.monotonic() < deadline:
            step = (step + 1) // 2
            for start in reversed(range(0, len(kept), step)):
                fewer = kept[:start] + kept[start + step :]
                if fewer and time.monotonic() < deadline:
                    self._tell(f"Narrowing down {len(kept)} nodes that fail together")
                    smaller = pieces.case(fewer)
                    attempt = (judged or self._verdict)(smaller)
                    if attempt.symptom == verdict.symptom:
                        kept, verdict, case = fewer, attempt, smaller
        self._given.report(case, verdict)
        node = described(pieces.nodes[kept[-1]]) if kept else None
        return Explanation(Outcome.FAIL, f"{len(kept)} nodes fail together, ending in {node}", node)
