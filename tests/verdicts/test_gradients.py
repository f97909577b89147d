"""`--test gradients`: autograd against the oracles' finite differences."""

from pathlib import Path

import numpy as np
import pytest

from cli import TESTS
from convfuzz.targets.target import Target
from convfuzz.verdicts.judge import Judge
from convfuzz.verdicts.kinds import KINDS
from convfuzz.verdicts.verdict import Kind, Outcome, Test
from kinds import drawn, only_finding, repro, verdict_on

GRADIENTS = Test.GRADIENTS


@pytest.fixture(scope="module")
def faulty_judge():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", str(TESTS))
        with Judge(Target("kind_targets:ignores_alpha")) as judge:
            yield judge


def test_a_wrong_gradient_is_one_minimal_finding_that_replays(tmp_path, judges, faulty_judge):
    flags = "--opset", "16", "--dtypes", "float32", "--test", "values,gradients,folding"
    finding, found = only_finding("LeakyRelu", "ignores_alpha", tmp_path, *flags)

    assert (finding["kind"], finding["nodes"]) == ("gradient", 1)
    assert finding["title"] == "LeakyRelu 16: wrong gradient, since it ignores alpha"
    assert [x.tolist() for x in found.reproducer.inputs] == [[-1]]
    assert (
        KINDS[found.trigger.test].replay(faulty_judge, found.reproducer).symptom.kind
        == Kind.GRADIENT
    )
    assert (
        KINDS[found.trigger.test].replay(judges["eager"], found.reproducer).outcome == Outcome.PASS
    )
    folder = Path(finding["path"])
    faulty, right = repro(folder), repro(folder, (":ignores_alpha", ":heeds_alpha"))
    assert (faulty.returncode, right.returncode) == (1, 0), right.stderr
    assert "the gradients differ" in faulty.stdout


def test_a_missing_gradient_of_a_weight_counts_as_zero(faulty_judge):
    graph = "(double[2] x) => (double[2] y) <double[2] w = {3, 4}> {y = Add(x, w)}"
    verdict = verdict_on(faulty_judge, GRADIENTS, graph, x=[1, 2])

    assert verdict.symptom.kind == Kind.GRADIENT
    assert "'w' differs in 2 of 2" in verdict.detail


def test_a_target_without_the_hook_or_an_export_is_unsupported(monkeypatch, judges):
    monkeypatch.setenv("PYTHONPATH", str(TESTS))
    graph = "(float[1] x) => (float[1] y) {y = Relu(x)}"
    with Judge(Target("targets:honest")) as judge:
        verdicts = [verdict_on(j, GRADIENTS, graph, x=[1]) for j in (judge, judges["export"])]

    assert [verdict.outcome for verdict in verdicts] == [Outcome.UNSUPPORTED] * 2


@pytest.mark.parametrize(
    ("node", "x"),
    [("Relu(x)", [0, 0]), ("ReduceMax(x)", [2, 2]), ("Sqrt(x)", [0, 0]), ("Log(x)", [-1, 0])],
)
def test_kinks_ties_and_singularities_are_undecided(judges, node, x):
    graph = f"(float[2] x) => (float[n] y) {{y = {node}}}"

    assert verdict_on(judges["eager"], GRADIENTS, graph, x=x).outcome == Outcome.UNDECIDED


def test_the_finite_elements_of_a_result_are_judged(judges, faulty_judge):
    graph = "(float[2] x) => (float[2] y) {y = LeakyRelu <alpha = 2.0> (x)}"

    assert verdict_on(judges["eager"], GRADIENTS, graph, x=[np.inf, -1]).outcome == Outcome.PASS
    assert verdict_on(faulty_judge, GRADIENTS, graph, x=[np.inf, -1]).symptom.kind == Kind.GRADIENT


@pytest.mark.parametrize(
    ("graph", "x"),
    [
        ("(float[0] x) => (float[0] y) {y = Relu(x)}", []),
        ("(double[2] x) => (double[2] y) {y = Erf(x)}", [0.5, -1]),
    ],
    ids=["empty", "an oracle with only float32's digits"],
)
def test_what_is_left_to_judge_is_decided(judges, graph, x):
    assert verdict_on(judges["eager"], GRADIENTS, graph, x=x).outcome == Outcome.PASS


def test_only_the_element_on_a_kink_is_left_out(judges):
    graph = "(float[3] x) => (float[3] y) {y = Relu(x)}"
    verdict = verdict_on(judges["eager"], GRADIENTS, graph, x=[2, 0, -2])

    assert verdict.outcome == Outcome.PASS
    np.testing.assert_allclose(verdict.expected[0], [1, np.nan, 0], atol=1e-6)


@pytest.mark.parametrize("op", ["Equal", "ArgMax", "Floor", "RandomNormalLike", "SequenceLength"])
def test_no_case_is_drawn_for_an_op_without_gradients(op):
    assert drawn(op, GRADIENTS, 5) == []


@pytest.mark.parametrize("op", ["Gemm", "Where", "Softmax", "Concat", "Loop"])
def test_the_converter_has_right_gradients(judges, op):
    verdicts = [KINDS[GRADIENTS].examine(judges["eager"], case) for case in drawn(op, GRADIENTS, 6)]

    assert [verdict.detail for verdict in verdicts if verdict.symptom] == []
    assert sum(verdict.outcome == Outcome.PASS for verdict in verdicts) >= 3


def ramp(*shape):
    return np.arange(1, np.prod(shape) + 1).reshape(shape) / 4


AROUND_PADDLES_KERNELS = {
    "(float[4] x) => (float[1] y) {y = ReduceProd(x)}": {"x": [2, 0, 3, 4]},
    "(float[2,2,2] x) => (float[2] y) {y = Det(x)}": {"x": [1, 2, 2, 4, 1, 2, 3, 4]},
    "(float[1] x, int64[1] n) => (float[1] y) {y = Pow(x, n)}": {"x": [0], "n": [1]},
    """(float[3,4,2,1,3] x) => (float[3,1,3] y) <int64[2] axes = {1, 2}>
    {y = ReduceMax<keepdims = 0>(x, axes)}""": {"x": ramp(3, 4, 2, 1, 3)},
    "(float[1] x) => (float[1] y) {y = Shrink<lambd = 0.0>(x)}": {"x": [0]},
    "(double[2,2,2,1,3] x, double[2,2,3,2] w) => (double[2,2,2,1,2] y) {y = MatMul(x, w)}": {
        "x": ramp(2, 2, 2, 1, 3),
        "w": ramp(2, 2, 3, 2),
    },
    """(float[1,1,2] x) => (float[1,1,3] y) <int64[1,1,2] i = {1, 1}>
    {y = MaxUnpool<kernel_shape = [2], strides = [1]>(x, i)}""": {"x": [1, 2]},
    """(float[1,1,2] x, float[1] b) => (float[1,1,2] y) <float[1] m = {1}> {
    s = Constant<value = float[1] {2}>() y = BatchNormalization(x, s, b, m, m)}""": {
        "x": [1, 2],
        "b": [3],
    },
    """(float[1,1,3,3] x) => (float[1,1,1,1] y) <float[1,4] r = {1, 1, 1.2, 1.2}, int64[1] i = {0}>
    {y = RoiAlign<sampling_ratio = 2>(x, r, i)}""": {"x": ramp(3, 3)},
}


@pytest.mark.parametrize("graph", AROUND_PADDLES_KERNELS)
def test_gradients_that_paddles_own_kernels_get_wrong(judges, graph):
    verdict = verdict_on(judges["eager"], GRADIENTS, graph, **AROUND_PADDLES_KERNELS[graph])

    assert verdict.outcome == Outcome.PASS, verdict.detail


def test_a_remainder_with_teeth_finer_than_the_step_is_no_finding(judges):
    graph = "(float[1] x, float[1] m) => (float[1] y) {y = Mod<fmod = 1>(x, m)}"

    verdict = verdict_on(judges["eager"], GRADIENTS, graph, x=[1], m=[-4.5919973e-10])

    assert verdict.outcome == Outcome.UNDECIDED


def test_a_narrow_stash_type_does_not_flatten_the_slopes(judges):
    graph = """(float[1,1,2] x, float[1] s, float[1] b) => (float[1,1,2] y)
    {y = GroupNormalization<stash_type = 10, num_groups = 1, epsilon = 0.001>(x, s, b)}"""

    verdict = verdict_on(judges["eager"], GRADIENTS, graph, x=[1, 2], s=[2], b=[3])

    assert verdict.outcome == Outcome.PASS, verdict.detail


def test_the_hook_in_the_manual_works(tmp_path, monkeypatch):
    page = (TESTS.parents[1] / "docs/test-kinds.md").read_text("utf-8")
    (tmp_path / "mine.py").write_text(page.split("```python")[1].split("```")[0])
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    graph = "(float[2] x) => (float[2] y) <float[2] w = {3, 4}> {y = Mul(x, w)}"
    with Judge(Target("mine:prepare")) as judge:
        verdict = verdict_on(judge, GRADIENTS, graph, x=[1, 2])

    assert verdict.outcome == Outcome.PASS, verdict.detail
    assert not np.isnan(verdict.expected).any()
