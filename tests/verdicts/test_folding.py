"""`--test folding`: one answer, whichever operands are constants."""

from pathlib import Path

import onnx_ir as ir
import pytest

from cli import TESTS
from convfuzz.converter.frontend.passes.fold_constants import fold_constants
from convfuzz.targets.target import Target
from convfuzz.verdicts.judge import Judge
from convfuzz.verdicts.kinds import KINDS
from convfuzz.verdicts.verdict import Outcome, Test
from convfuzz_strategies.cases.forms import forms
from convfuzz_strategies.drawing.schemas import PADDLE_DTYPES
from kinds import drawn, only_finding, repro, verdict_on
from models import MODES, parsed

FOLDING = Test.FOLDING


def test_a_fault_in_folding_is_one_minimal_finding_that_replays(tmp_path, judges):
    flags = "--opset", "13", "--dtypes", "float32"
    finding, found = only_finding("Softsign", "folds_matrices_by_column", tmp_path, *flags)

    assert (finding["kind"], found.trigger.test) == ("value", FOLDING)
    assert finding["ops"] == ["Constant", "Identity", "Softsign"]
    assert (found.reproducer.inputs, found.reproducer.expected[0].shape) == ([], (2, 2))
    assert "pass through Identity. As inputs, the result is right" in found.detail
    assert (
        KINDS[found.trigger.test].replay(judges["eager"], found.reproducer).outcome == Outcome.PASS
    )
    folder = Path(finding["path"])
    honest = "kind_targets:folds_matrices_by_column", "targets:honest"
    faulty, right = repro(folder), repro(folder, honest)
    assert (faulty.returncode, right.returncode) == (1, 0), right.stderr
    assert "the results differ" in faulty.stdout


def test_a_fault_in_every_form_neither_passes_nor_is_a_fault_of_folding(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(TESTS))
    with Judge(Target("targets:wrong_relu")) as judge:
        verdict = verdict_on(judge, FOLDING, "(float[1] x) => (float[1] y) {y = Relu(x)}", x=[-1])

    assert verdict.outcome == Outcome.UNDECIDED
    assert "no form is right" in verdict.detail


def test_cases_cover_every_dtype_empty_operands_and_mixed_forms():
    cases = drawn("Concat", FOLDING, 120)

    assert {case.nodes[0].x.dtype.name for case in cases} == set(PADDLE_DTYPES)
    assert sum(any(x.size == 0 for x in case.feeds.values()) for case in cases) > 10
    pair = next(case for case in cases if len(case.feeds) == 2 and case.opset >= 13)
    assert [len(form.feeds) for _, form in forms(pair)] == [2, 0, 0, 1, 1, 1, 0]


@pytest.mark.parametrize("mode", MODES)
def test_the_converter_gives_one_answer(judges, mode):
    cases = [case for op in ("Concat", "Reshape", "Add") for case in drawn(op, FOLDING, 5)]
    verdicts = [KINDS[FOLDING].examine(judges[mode], case) for case in cases]

    assert [verdict.detail for verdict in verdicts if verdict.symptom] == []
    assert sum(verdict.outcome == Outcome.PASS for verdict in verdicts) >= 12


@pytest.mark.parametrize(
    ("node", "left"),
    [
        ("Concat<axis = 0>(a, a)", 0),
        ("Concat<axis = 1>(a, a)", 1),
        ("Concat<axis = 0>(a, narrow)", 1),
        ("Gather(a, a)", 1),
    ],
)
def test_the_pass_leaves_an_invalid_node_as_it_was(node, left):
    constants = "<int64[2] a = {1, 2}, int32[2] narrow = {3, 4}>"
    proto = parsed(f"() => (int64[n] y) {constants} {{y = {node}}}")
    model = ir.from_proto(proto)

    fold_constants(model.graph, 21, ())

    after = [(n.op_type, n.input, n.attribute) for n in ir.to_proto(model).graph.node]
    assert after == [(n.op_type, n.input, n.attribute) for n in proto.graph.node][:left]
