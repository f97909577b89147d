"""The public strategies and `assert_converts`, as a user's own tests use them."""

import random
import subprocess
import sys
import unittest

import hypothesis
import numpy as np
import onnx
import pytest
from hypothesis import Phase, given, settings
from hypothesis.database import InMemoryExampleDatabase
from hypothesis.errors import InvalidArgument
from hypothesis.vendor.pretty import pretty

import targets
from cli import TESTS, environment
from convfuzz.testing import assert_converts
from convfuzz_strategies import ModelCase, graph_cases, op_cases, opset_ranges
from convfuzz_strategies.drawing.choices import hashed
from convfuzz_strategies.traits.nodes import NAMING, node_traits
from convfuzz_strategies.traits.usage import usage_traits
from models import parsed

RELU = ModelCase(
    parsed("(float[2] x) => (float[2] y) { y = Relu(x) }"), {"x": np.array([-1, 2], np.float32)}
)

FINDING = settings(deadline=None, database=None, phases=[Phase.generate, Phase.shrink])


def run(strategy, check, examples=25, seed=1):
    phases = [Phase.generate, Phase.shrink]
    configured = settings(deadline=None, max_examples=examples, phases=phases, database=None)
    hypothesis.seed(seed)(configured(given(strategy)(lambda case: check(case) and None)))()


def examples(strategy, count=25):
    found = []
    run(strategy, found.append, count)
    return found


def swaps_pads(model):
    for node in model.graph.node:
        for pads in (a.ints for a in node.attribute if a.name == "pads"):
            pads[:] = [*pads[len(pads) // 2 :], *pads[: len(pads) // 2]]
    return targets.honest(model)


@pytest.mark.parametrize("op", ["Conv", "Reshape", "Loop", "PadLike", None])
def test_cases_are_valid_models_with_their_inputs(op):
    cases = examples(op_cases(op) if op else graph_cases(max_nodes=4))

    assert len({case.model.SerializeToString() for case in cases}) > 12
    for case in cases:
        onnx.checker.check_model(case.model, full_check=True)
        stored = {tensor.name for tensor in case.model.graph.initializer}
        assert list(case.inputs) == [i.name for i in case.model.graph.input if i.name not in stored]


def test_no_node_of_a_graph_reads_a_subnormal_result():
    cases = examples(graph_cases(["Softmax", "Exp", "Mul"], dtypes="float32", min_nodes=3), 150)

    tensors = (t for case in cases for node in case.drawn.nodes for t in node.inputs)
    sizes = np.concatenate([abs(t.array).ravel() for t in tensors if t.form == "computed"])
    assert np.finfo(np.float32).smallest_normal <= sizes[sizes > 0].min() < 1e-20


def test_opsets_and_dtypes_narrow_the_cases():
    ranges = examples(opset_ranges("Upsample"))
    cases = examples(op_cases("Add", opsets=[11, 14], dtypes=[np.int32, "float64"]))

    assert set(ranges) == {range(a, b + 1) for a in (7, 8, 9) for b in range(a, 10)}
    assert {case.model.opset_import[0].version for case in cases} == {11, 14}
    assert {x.dtype.name for case in cases for x in case.inputs.values()} == {"int32", "float64"}


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: op_cases("conv"), "did you mean 'Conv'"),
        (lambda: op_cases("Gelu", opsets=range(7, 13)), "lack Gelu"),
        (lambda: op_cases("Add", opsets=3), "opset 3 is not"),
        (lambda: op_cases("Add", dtypes=["complex64"]), "unknown dtype"),
        (lambda: graph_cases([]), "ops is empty"),
        (lambda: graph_cases(min_nodes=5, max_nodes=3), "must ascend"),
    ],
)
def test_a_wrong_argument_is_refused_at_once(make, words):
    with pytest.raises(InvalidArgument, match=words):
        make()


def test_a_conv_fault_shrinks_to_a_handful_of_elements_and_is_replayed_first():
    seen = []

    @settings(
        deadline=None,
        max_examples=500,
        phases=[Phase.reuse, Phase.generate, Phase.shrink],
        database=InMemoryExampleDatabase(),
        derandomize=False,
        report_multiple_bugs=False,
    )
    @hypothesis.seed(1)
    @given(op_cases("Conv", opsets=11, dtypes="float32"))
    def test(case):
        seen.append(case)
        assert_converts(swaps_pads, case)

    with pytest.raises(AssertionError, match=r"= Conv <.*pads"):
        test()
    smallest = seen[-1]
    seen.clear()
    with pytest.raises(AssertionError):
        test()

    assert sum(array.size for array in smallest.drawn.nodes[0].arrays) <= 8
    assert str(seen[0]) == str(smallest)
    assert pretty(smallest) == "<ModelCase of Conv>"


@pytest.mark.slow
def test_a_fault_that_needs_two_channels_shrinks_to_two_channels():
    def two_maps(case):
        return case.drawn.nodes[0].get("W").shape[0] > 1

    cases = op_cases("Conv", opsets=opset_ranges("Conv"), dtypes="float32")
    smallest = hypothesis.find(cases, two_maps, random=random.Random(3), settings=FINDING)

    assert sum(array.size for array in smallest.drawn.nodes[0].arrays) <= 6
    assert "= Conv " in pretty(smallest)


def test_a_failure_shows_the_model_once_and_none_of_our_frames():
    def raising(model):
        raise KeyError("alpha")

    with pytest.raises(AssertionError) as drawn:
        run(op_cases("Relu"), lambda case: assert_converts(raising, case))
    with pytest.raises(AssertionError) as own:
        assert_converts(raising, RELU)

    for error in (drawn.value, own.value):
        text = "\n".join([str(error), *getattr(error, "__notes__", [])])
        assert text.count("= Relu") == text.count('File "') == 1


def test_plain_cases_have_no_odd_storage_or_usage():
    cases = examples(op_cases("Gemm", plain=True), 40)
    cases += examples(graph_cases(["Add", "Relu"], plain=True, max_nodes=3), 20)

    assert not any(usage_traits(case.drawn) for case in cases)
    traits = [node_traits(node) for case in cases for node in case.drawn.nodes]
    assert {each[NAMING] for each in traits} == {"plain"}
    assert not any("listed" in trait.key for each in traits for trait in each)


def test_a_graph_shrinks_to_the_nodes_that_fail():
    seen = []

    def check(case):
        seen.append(case)
        assert_converts(targets.wrong_relu, case)

    with pytest.raises(AssertionError):
        run(graph_cases(["Add", "Relu", "Transpose"], opsets=13, min_nodes=1), check)
    # Hypothesis cannot always delete the node that makes the Relu's input.
    assert [node.op for node in seen[-1].drawn.nodes] in (["Relu"], ["Add", "Relu"])
    assert max(len(case.drawn.nodes) for case in seen) > 2


def test_an_exception_is_a_failure_and_an_unsupported_case_is_no_pass():
    assert_converts(targets.honest, RELU)
    with pytest.raises(AssertionError, match="ZeroDivisionError"):
        assert_converts(lambda model: 1 / 0, RELU)
    with pytest.raises(unittest.SkipTest, match="unsupported"):
        assert_converts(targets.unsupporting, RELU)
    with pytest.raises((hypothesis.errors.FailedHealthCheck, hypothesis.errors.Unsatisfiable)):
        run(op_cases("Relu"), lambda case: assert_converts(targets.unsupporting, case))


def test_a_named_target_runs_under_its_own_interpreter(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(TESTS))

    with pytest.raises(AssertionError, match="expected"):
        assert_converts("targets:wrong_relu", RELU, python=sys.executable)


def test_campaigns_load_no_hypothesis_and_the_strategies_leave_its_settings_alone(tmp_path):
    script = """
import sys
import convfuzz.campaign.engine.builders
assert "hypothesis" not in sys.modules
from hypothesis import given, settings
from convfuzz_strategies import op_cases
state = lambda: repr(settings())  # It shows the folder of the database.
before = state()
settings(max_examples=5, deadline=None)(given(op_cases("Add"))(lambda case: None))()
assert state() == before and not {"paddle", "onnxruntime"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=environment(), check=True)


def test_a_seed_gives_the_same_answers_everywhere():
    source = hashed(b"1 0")

    assert [source(1000, None) for _ in range(3)] == [200, 988, 216]
