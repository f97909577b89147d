from math import exp, inf, nan

import numpy as np
import pytest

from convfuzz.converter.errors import ModelError
from models import MODES, assert_gives, feeds_for, parsed, results

LOSS = "(float[2,2] x, int64[n] t) => (float y) { y = NegativeLogLikelihoodLoss %s (x, t) }"


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("dtype", ["float", "double"])
def test_softmax_keeps_small_probabilities_and_gives_a_masked_score_none(dtype, mode):
    model = parsed(f"({dtype}[16] x) => ({dtype}[16] y) {{ y = Softmax(x) }}")
    [y] = results(model, feeds_for(model, {"x": [0, -70] + [-inf] * 14}), mode)
    np.testing.assert_allclose(y, [1, exp(-70)] + [0] * 14, rtol=1e-5, atol=0)


@pytest.mark.parametrize("value", [nan, inf])
def test_softmax_of_a_long_row_that_is_not_finite(value):
    graph = "(float[41] x) => (float[41] y) { y = Softmax(x) }"
    assert_gives(graph, {"x": [1] * 20 + [value] + [2] * 20}, [[nan] * 41])


@pytest.mark.parametrize("mode", MODES)
def test_log_softmax_is_accurate_at_both_ends(mode):
    model = parsed("(float[4] x) => (float[4] y) { y = LogSoftmax(x) }")
    [y] = results(model, feeds_for(model, {"x": [0, -20, -100, -inf]}), mode)
    np.testing.assert_allclose(y, [-exp(-20), -20, -100, -inf], rtol=1e-5, atol=0)


@pytest.mark.parametrize("mode", MODES)
def test_the_only_unmasked_score_has_a_log_probability_of_exactly_0(mode):
    model = parsed("(double[16] x) => (double[16] y) { y = LogSoftmax(x) }")
    [y] = results(model, feeds_for(model, {"x": [3] + [-inf] * 15}), mode)
    assert y.tolist() == [0] + [-inf] * 15


@pytest.mark.parametrize(("opset", "y"), [(11, [0, 1, 0, 0]), (13, [0, 1, 1, 0])])
def test_versions_before_13_flatten(opset, y):
    graph = "(float[1,2,2] x) => (float[1,2,2] y) { y = Hardmax <axis = 1> (x) }"
    assert_gives(graph, {"x": [1, 4, 3, 4]}, [y], opset)


def test_an_ignored_sample_does_not_count_even_if_it_is_nan():
    assert_gives(LOSS % "<ignore_index = -100>", {"x": [nan, nan, 1, 2], "t": [-100, 1]}, [-2])


@pytest.mark.parametrize(
    ("target", "cause"), [([0, 2], "out of range"), ([-1, 0], "out of range"), ([0], "shape")]
)
def test_a_bad_target_is_refused(target, cause):
    model = parsed(LOSS % "")
    with pytest.raises(ModelError, match=cause):
        results(model, feeds_for(model, {"x": range(4), "t": target}), "eager")
