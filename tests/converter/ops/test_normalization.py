from math import inf

import numpy as np
import paddle
import pytest

import convfuzz
from convfuzz.converter.errors import ModelError
from models import assert_gives, feeds_for, parsed, results


def test_an_infinite_variance_leaves_the_bias():
    graph = """(float[1,16] x, float[16] b, float[16] v) => (float[1,16] y)
        { y = BatchNormalization(x, b, b, b, v) }"""
    assert_gives(graph, {"x": range(16), "b": [2] * 16, "v": [inf] * 16}, [[2] * 16])


def test_training_before_version_14_is_asked_for_by_the_outputs():
    graph = """(float[2,1] x, float[1] p) => (float[2,1] y, float[1] m, float[1] v)
        { y, m, v, a, b = BatchNormalization <epsilon = 0.0, momentum = 0.5> (x, p, p, p, p) }"""
    assert_gives(graph, {"x": [1, 5], "p": [1]}, [[0, 2], [2], [2.5]], opset=9)


@pytest.mark.parametrize(("shape", "epsilon", "y"), [("2", 0.0, 1), ("1,2", 3.0, 0.5)])
def test_layer_normalization_beyond_paddles_kernel(shape, epsilon, y):
    node = f"y = LayerNormalization <epsilon = {epsilon}> (x, s)"
    graph = f"(float[{shape}] x, float[2] s) => (float[{shape}] y) {{ {node} }}"
    assert_gives(graph, {"x": [1, 3], "s": [1, 1]}, [[-y, y]])


def test_group_normalization_far_from_zero():
    graph = """(float[1,2,1] x, float[2] s, float[2] b) => (float[1,2,1] y)
        { y = GroupNormalization <num_groups = 1, epsilon = 0.0> (x, s, b) }"""
    assert_gives(graph, {"x": [10000, 10001], "s": [1, 2], "b": [0, 1]}, [[-1, 3]])


@pytest.mark.parametrize(
    ("x", "y"), [([3e30, 4e30], [0.6, 0.8]), ([0, 1e-30], [0, 1]), ([0, 0], [0, 0])]
)
def test_lp_normalization_at_any_scale(x, y):
    assert_gives("(float[2] x) => (float[2] y) { y = LpNormalization(x) }", {"x": x}, [y])


def test_a_tiny_variance_is_not_zero():
    graph = "(float[2] x) => (float[2] y) { y = MeanVarianceNormalization <axes = [0]> (x) }"
    assert_gives(graph, {"x": [-9e-9, 9e-9]}, [[-0.9, 0.9]], opset=13)


def test_an_even_lrn_window_reaches_further_forward():
    graph = "(float[1,2] x) => (float[1,2] y) { y = LRN <size = 2, alpha = 2.0, beta = 1.0> (x) }"
    assert_gives(graph, {"x": [1, 2]}, [[1 / 6, 2 / 5]])


@pytest.mark.parametrize(
    "node",
    [
        "BatchNormalization(x, s, b, m, v)",
        "InstanceNormalization(x, s, b)",
        "GroupNormalization <num_groups = 1, stash_type = 11> (x, s, b)",
        "LayerNormalization(x, s, b)",
        "LayerNormalization(x, s)",
        "LayerNormalization <axis = 1> (x, s)",
        "LpNormalization(x)",
        "LRN <size = 2, alpha = 0.5> (x)",
        "Softmax(x)",
        "LogSoftmax(x)",
        "LogCumSumExp <axis = 1> (x)",
    ],
)
def test_gradients_match_finite_differences(node):
    stored = "<float[3] m = {1, 0, -1}, float[3] v = {1, 2, 3}>"
    graph = (
        f"(float[2,3,3] x, float[3] s, float[3] b) => (float[2,3,3] y) {stored} {{ y = {node} }}"
    )
    layer = convfuzz.convert(parsed(graph, 29))
    random = np.random.default_rng(0)
    weights, *arrays = (np.float32(random.normal(size=s)) for s in [(2, 3, 3), (2, 3, 3), 3, 3])
    steps = [np.float32(random.normal(size=array.shape)) for array in arrays]

    def loss(inputs):
        return (layer(*inputs) * paddle.to_tensor(weights)).sum()

    inputs = [paddle.to_tensor(array, stop_gradient=False) for array in arrays]
    loss(inputs).backward()
    slope = sum(
        (x.grad.numpy() * d).sum() for x, d in zip(inputs, steps, strict=True) if x.grad is not None
    )
    up, down = (
        float(loss([a + h * d for a, d in zip(arrays, steps, strict=True)])) for h in (2e-3, -2e-3)
    )
    assert slope == pytest.approx((up - down) / 4e-3, rel=5e-3, abs=2e-3)


@pytest.mark.parametrize(
    ("node", "cause"),
    [
        ("BatchNormalization(x, p, p, p, p)", "must have shape"),
        ("InstanceNormalization(x, p, p)", "must have shape"),
        ("GroupNormalization <num_groups = 3> (x, p, p)", "does not divide"),
        ("LayerNormalization(x, p)", "does not broadcast"),
        ("LpNormalization <p = 3> (x)", "1 or 2"),
        ("LRN <size = 0> (x)", "positive"),
    ],
)
def test_invalid_nodes_are_refused(node, cause):
    model = parsed(f"(float[1,c,d] x, float[n] p) => (float[1,c,d] y) {{ y = {node} }}")
    with pytest.raises(ModelError, match=cause):
        results(model, feeds_for(model, {"x": np.ones((1, 2, 1)), "p": [1, 2, 3]}), "eager")


def test_batch_normalization_of_constants_loads():
    graph = """() => (float[1,1,1,1] y) <float[1,1,1,1] x = {3}, float[1] one = {1}>
        { y = BatchNormalization<epsilon = 0.0>(x, one, one, one, one) }"""

    assert_gives(graph, {}, [[3]])
