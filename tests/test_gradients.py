"""`--test gradients`: autograd against the oracles' finite differences."""

from pathlib import Path

import numpy as np
import pytest

from cli import TESTS
from convfuzz.execution.examinations import examine, replay
from convfuzz.execution.judge import Judge
from convfuzz.records import Kind, Outcome, Target, Test
from kinds import drawn, only_finding, repro, verdict_on

GRADIENTS = Test.GRADIENTS


@pytest.fixture
def plugin(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(TESTS))
    return lambda name: Judge(Target(name))


def test_a_wrong_gradient_is_one_minimal_finding_that_replays(tmp_path, judges, plugin):
    flags = "--opset", "16", "--test", "values,gradients,folding"
    finding, found = only_finding("LeakyRelu", "ignores_alpha", tmp_path, *flags)

    assert (finding["kind"], finding["nodes"]) == ("gradient", 1)
    assert finding["title"].startswith("LeakyRelu 16: wrong gradient when alpha is")
    assert [x.tolist() for x in found.reproducer.inputs] == [[-1]]
    with plugin("kind_targets:ignores_alpha") as judge:
        assert replay(judge, found).symptom.kind == Kind.GRADIENT
    assert replay(judges["eager"], found).outcome == Outcome.PASS
    folder = Path(finding["path"])
    faulty, right = repro(folder), repro(folder, ("kind_targets:ignores_alpha", "builtin"))
    assert (faulty.returncode, right.returncode) == (1, 0), right.stderr
    assert "the gradients differ" in faulty.stdout


def test_a_missing_gradient_of_a_weight_counts_as_zero(plugin):
    graph = "(double[2] x) => (double[2] y) <double[2] w = {3, 4}> {y = Add(x, w)}"
    with plugin("kind_targets:forgets_the_second_operand") as judge:
        verdict = verdict_on(judge, GRADIENTS, graph, x=[1, 2])

    assert verdict.symptom.kind == Kind.GRADIENT
    assert "'w' differs in 2 of 2" in verdict.detail


def test_a_target_without_the_hook_or_an_export_is_unsupported(plugin, judges):
    graph = "(float[1] x) => (float[1] y) {y = Relu(x)}"
    with plugin("targets:honest") as judge:
        verdicts = [verdict_on(j, GRADIENTS, graph, x=[1]) for j in (judge, judges["export"])]

    assert [verdict.outcome for verdict in verdicts] == [Outcome.UNSUPPORTED] * 2


@pytest.mark.parametrize(
    ("node", "x"),
    [("Relu(x)", [0, 0]), ("ReduceMax(x)", [2, 2]), ("Sqrt(x)", [0, 0]), ("Log(x)", [-1, 1])],
)
def test_kinks_ties_and_singularities_are_undecided(judges, node, x):
    graph = f"(float[2] x) => (float[n] y) {{y = {node}}}"

    assert verdict_on(judges["eager"], GRADIENTS, graph, x=x).outcome == Outcome.UNDECIDED


def test_only_the_element_on_a_kink_is_left_out(judges):
    graph = "(float[3] x) => (float[3] y) {y = Relu(x)}"
    verdict = verdict_on(judges["eager"], GRADIENTS, graph, x=[2, 0, -2])

    assert verdict.outcome == Outcome.PASS
    np.testing.assert_allclose(verdict.expected[0], [1, np.nan, 0], atol=1e-6)


@pytest.mark.parametrize("op", ["Equal", "ArgMax", "Floor", "RandomNormalLike", "BitShift"])
def test_no_case_is_drawn_for_an_op_without_gradients(op):
    assert drawn(op, GRADIENTS, 5) == []


@pytest.mark.parametrize("op", ["Gemm", "Where", "Softmax", "Concat", "Loop", "LSTM"])
def test_the_converter_has_right_gradients(judges, op):
    verdicts = [examine(judges["eager"], GRADIENTS, case) for case in drawn(op, GRADIENTS, 6)]

    assert [verdict.detail for verdict in verdicts if verdict.symptom] == []
    assert sum(verdict.outcome == Outcome.PASS for verdict in verdicts) >= 3
