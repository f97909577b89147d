"""Explains why a whole model's results differ: a wrong node, drift, rounding, or several nodes."""

from __future__ import annotations

import time
from dataclasses import dataclass

import numpy as np
import onnx

from convfuzz.check import shrinking
from convfuzz.check.pieces import Pieces, returning, tensor_results
from convfuzz.converter.frontend.graphs import copy_of
from convfuzz.oracles.client import Answer
from convfuzz.sandbox.process import CallError
from convfuzz.triage.finding import Found
from convfuzz.triage.triage import found, graph_trigger, unshrunk
from convfuzz.verdicts.differences import difference
from convfuzz.verdicts.judge import Judge
from convfuzz.verdicts.rounding import second_look
from convfuzz.verdicts.tolerance import Tolerance, distance
from convfuzz.verdicts.verdict import Kind, Outcome, Test, Verdict
from convfuzz_strategies.graph import Case
from convfuzz_strategies.registry import free_result
from convfuzz_strategies.schemas import schema

_QUANTISING = frozenset({"QuantizeLinear", "DynamicQuantizeLinear", "QLinearConv", "QLinearMatMul"})
_ROUNDING = _QUANTISING | {"Round", "Floor", "Ceil", "Cast"}
_MOST_NAMED_NODES = 30


@dataclass(frozen=True)
class Explanation:
    outcome: Outcome
    message: str
    node: str | None = None
    finding: Found | None = None
    drift: bool = False


def described(node: onnx.NodeProto) -> str:
    return f"{node.op_type} node {node.name or next(filter(None, node.output), '')!r}"


class Divergence:
    def __init__(self, judge: Judge, whole: Case, answer: Answer, failed: Verdict) -> None:
        self._judge, self._whole, self._answer, self._failed = judge, whole, answer, failed

    def explained(self) -> Explanation:
        names = tensor_results(self._whole.model)
        exposed = returning(self._whole.model, names, {})
        values = self._judge.oracles.ask(self._answer.oracle, exposed, self._whole.feeds)
        if isinstance(values, CallError):
            verdict = self._judge.verdict(self._whole, both=False)
            return self._by_whole(verdict, f"the oracle cannot show each node's results ({values})")
        pieces = Pieces(
            self._whole.model, self._whole.feeds, dict(zip(names, values.results, strict=True))
        )
        unverified = []
        for index in pieces.testable:
            case = pieces.case([index])
            verdict = self._judge.verdict(case, both=False)
            if verdict.outcome == Outcome.UNSUPPORTED:
                case = pieces.case([index], constant=True)
                verdict = self._judge.verdict(case, both=False)
            if verdict.outcome == Outcome.FAIL:
                node = described(pieces.nodes[index])
                message = f"the first node that diverges is {node}"
                finding = shrinking.shrunk_node(self._judge, case, verdict)
                assert isinstance(finding, Found)
                return Explanation(Outcome.FAIL, message, node, finding)
            # A node that differs only on a threshold is undecided too, but has been judged.
            if verdict.actual is None or verdict.disputed:
                unverified.append(f"{described(pieces.nodes[index])} ({verdict.detail})")
        return self._with_right_nodes(pieces, unverified)

    def _by_whole(self, verdict: Verdict, remark: str) -> Explanation:
        if verdict.outcome != Outcome.FAIL:
            return Explanation(verdict.outcome, verdict.detail or "that is rounding error")
        finding = unshrunk(self._judge.target, Test.VALUES, self._whole, verdict)
        return Explanation(Outcome.FAIL, remark, finding=finding)

    def _with_right_nodes(self, pieces: Pieces, unverified: list[str]) -> Explanation:
        judge, failed = self._judge, self._failed
        right = "every node is right on the oracle's inputs"
        if failed.actual is not None and failed.symptom and failed.symptom.kind != Kind.DTYPE:
            if any(free_result(node) for node in self._whole.nodes) and not self._repeatable():
                return Explanation(Outcome.UNDECIDED, f"{right}, but the model is random")
            quantised = any(node.op_type in _QUANTISING for node in pieces.nodes)
            rounds = failed.symptom.kind == Kind.VALUE and not quantised and not unverified
            assert failed.tolerance is not None
            look = second_look(
                judge.oracles, self._whole, failed.actual, [self._answer], failed.tolerance
            )
            if rounds and not look.difference and not look.doubt:
                return Explanation(
                    Outcome.PASS, f"the oracle's own rounding errs as much, and {right}"
                )
            start, one_step = self._first_difference(pieces)
            node = None if start is None else described(pieces.nodes[start])
            if unverified:
                reason = f"no node is wrong, but none can judge {unverified[0]}"
                return Explanation(Outcome.UNDECIDED, reason, node)
            if one_step and failed.symptom.kind == Kind.VALUE:
                moved = "a value on a rounding threshold moves by one quantisation step"
                message = f"that is drift: it starts at {node}, where {moved}, and {right}"
                return Explanation(Outcome.PASS, message, node, drift=True)
            tipping = rounds and self._steps(pieces, start)
            if tipping and look.doubt:
                reason = f"{right}, but at {node} a computed value sits on a threshold"
                return Explanation(Outcome.UNDECIDED, reason, node)
        return self._of_several(pieces, right)

    def _repeatable(self) -> bool:
        """Whether the results stay the same under other random numbers."""
        model = copy_of(self._whole.model)
        for index, node in enumerate(model.graph.node):
            found_schema = schema(node.op_type, self._whole.opset)
            if found_schema and "seed" in found_schema.attributes:
                kept = [attribute for attribute in node.attribute if attribute.name != "seed"]
                integer = found_schema.attributes["seed"].type == onnx.AttributeProto.INT
                seed = onnx.helper.make_attribute("seed", index + (7919 if integer else 7919.0))
                del node.attribute[:]
                node.attribute.extend([*kept, seed])
        again = self._judge.oracles.ask(
            self._answer.oracle, model.SerializeToString(), self._whole.feeds
        )
        return isinstance(again, Answer) and not difference(again.results, self._answer.results)

    def _first_difference(self, pieces: Pieces) -> tuple[int | None, bool]:
        """The first node that differs in the whole model, and whether by one quantisation step."""
        model = returning(self._whole.model, pieces.values, pieces.values)
        results = self._judge.run(model, self._whole.feeds)
        if isinstance(results, CallError) or len(results) != len(pieces.values):
            return None, False
        actual = dict(zip(pieces.values, results, strict=True))
        tolerance = Tolerance("scale", self._judge.target.tolerances)
        for index in pieces.testable:
            node = pieces.nodes[index]
            pairs = [(actual[name], pieces.values[name]) for name in node.output if name in actual]
            wrong = [(got, want) for got, want in pairs if difference([got], [want], tolerance)]
            if wrong and not node.op_type.startswith(("Random", "Bernoulli", "Multinomial")):
                small = all(
                    got.shape == want.shape
                    and got.dtype == want.dtype
                    and distance(got, want).max() <= 1
                    for got, want in wrong
                )
                one_step = small and self._steps(pieces, index) and node.op_type in _ROUNDING
                # The step must come of inputs that differ in their last bits, not of the node.
                nudged = any(
                    not np.array_equal(actual[name], pieces.values[name])
                    for name in node.input
                    if name in actual
                )
                return index, one_step and (nudged or node.op_type in _QUANTISING)
        return None, False

    def _steps(self, pieces: Pieces, index: int | None) -> bool:
        """Whether a node is a step function: its results are whole numbers."""
        if index is None:
            return False
        node = pieces.nodes[index]
        results = [pieces.values[name] for name in node.output if name in pieces.values]
        return node.op_type in _ROUNDING or any(array.dtype.kind in "biu" for array in results)

    def _of_several(self, pieces: Pieces, right: str) -> Explanation:
        """The fewest nodes that fail together."""
        kept, verdict, case = list(pieces.testable), self._failed, self._whole
        deadline, step = time.monotonic() + shrinking.SECONDS, len(kept)
        while step > 1 and time.monotonic() < deadline:
            step = (step + 1) // 2
            for start in reversed(range(0, len(kept), step)):
                fewer = kept[:start] + kept[start + step :]
                if fewer and time.monotonic() < deadline:
                    smaller = pieces.case(fewer)
                    attempt = self._judge.verdict(smaller, both=False)
                    if attempt.symptom == self._failed.symptom:
                        kept, verdict, case = fewer, attempt, smaller
        assert verdict.symptom is not None
        if len(kept) > _MOST_NAMED_NODES or len(case.nodes) < 2:
            finding = unshrunk(self._judge.target, Test.VALUES, case, verdict)
        else:
            trigger = graph_trigger(case, Test.VALUES, verdict.symptom)
            finding = found(self._judge.target, case, verdict, trigger)
        node = described(pieces.nodes[kept[-1]])
        message = f"{right}, but {len(kept)} of them fail together, ending in {node}"
        return Explanation(Outcome.FAIL, message, node, finding)
