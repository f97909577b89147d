import numpy as np
import pytest

from convfuzz_strategies.cases.concrete import case_of
from convfuzz_strategies.registry import free_result
from models import MODES, assert_gives, feeds_for, parsed, results


@pytest.mark.parametrize("mode", MODES)
def test_only_nodes_with_one_seed_draw_the_same_numbers(mode):
    nodes = [f"RandomNormal <shape = [8]{seed}> ()" for seed in ("", ", seed = 0.0")]
    model = parsed("() => (a, b, c, d) {{ a = {0} b = {0} c = {1} d = {1} }}".format(*nodes))
    a, b, c, d = results(model, {}, mode)
    assert not np.array_equal(a, b)
    assert np.array_equal(c, d)


def test_a_class_without_a_chance_is_never_drawn():
    graph = "(double[1, 3] x) => (int32[1, 50] y) { y = Multinomial <sample_size = 50> (x) }"
    assert_gives(graph, {"x": [-np.inf, -1e300, -np.inf]}, [[1] * 50], 22)


def test_dropout_ignores_the_ratio_outside_training():
    graph = "(float[2] x, float r, bool t) => (float[2] y, bool[2] m) { y, m = Dropout(x, r, t) }"
    assert_gives(graph, {"x": [1, np.nan], "r": 0.99, "t": False}, [[1, np.nan], [True, True]])


@pytest.mark.parametrize(
    ("node", "inputs", "faulty"),
    [
        ("RandomUniformLike <high = 2.0> (x)", 0, lambda u: u),
        ("RandomNormalLike <scale = 0.25> (x)", 0, lambda u: u - 0.5),
        ("Bernoulli(x)", 0.3, lambda u: u > 0.3),
        ("Multinomial <sample_size = 4096> (x)", 0, lambda u: (u * 2048).astype(int)),
        ("Dropout(x, r, t)", 1, lambda u: u > 0.25),
        ("Dropout(x, r, t)", 1, lambda u: (u < 0.25) / 0.75),
    ],
)
def test_the_checks_notice_a_wrong_distribution(node, inputs, faulty):
    model = parsed(f"(float[1, 4096] x, float r, bool t) => (y) {{ y = {node} }}")
    (view,) = case_of(model, feeds_for(model, {"x": [inputs] * 4096, "r": 0.25, "t": True})).nodes
    wrong = faulty(np.random.default_rng(0).random((1, 4096)))
    assert free_result(view).check(view, [wrong if "Multi" in node else wrong.astype("f")])


def test_a_ratio_of_one_is_refused():
    model = parsed("(float x, float r, bool t) => (y) { y = Dropout(x, r, t) }")
    with pytest.raises(ValueError, match="outside"):
        results(model, feeds_for(model, {"x": 1, "r": 1, "t": True}), "eager")


def test_a_normal_tensor_of_rank_seven_is_exported():
    graph = "() => (float[1,1,1,1,1,1,2] y) {y = RandomNormal<shape=[1,1,1,1,1,1,2], scale=0.0>()}"

    assert_gives(graph, {}, [[0, 0]])
