"""Activations at the values where Paddle's own kernels part from the spec."""

from math import exp, inf, log, nan

import numpy as np
import paddle
import pytest

import convfuzz
from convfuzz.converter.errors import ModelError
from models import MODES, assert_gives, feeds_for, parsed, results


def unary(op, dtype, count):
    return f"({dtype}[{count}] x) => ({dtype}[{count}] y) {{ y = {op} (x) }}"


@pytest.mark.parametrize(
    ("op", "dtype", "x", "expected"),
    [
        ("Relu", "float", [nan, -inf, inf], [nan, 0, inf]),
        ("Relu", "int64", [-3, 2**62 + 1], [0, 2**62 + 1]),
        ("LeakyRelu <alpha = 0.0>", "float", [-inf, -1, inf], [nan, 0, inf]),
        ("Gelu", "float", [3e38, 0], [3e38, 0]),
        ("HardSwish", "float", [3e38, 1.5], [3e38, 1.125]),
        ("Softplus", "double", [20.5, 1000], [20.5 + exp(-20.5), 1000]),
        ("ThresholdedRelu", "float", [nan, -inf, 1, 2], [0, 0, 0, 2]),
        ("Shrink <bias = 1.0>", "int64", [-(2**62), 0, 5], [1 - 2**62, 0, 4]),
    ],
)
def test_unary(op, dtype, x, expected):
    assert_gives(unary(op, dtype, len(x)), {"x": x}, [expected])


@pytest.mark.parametrize(("op", "factor"), [("Softplus", 1), ("Mish", 19)])
def test_a_negative_input_keeps_its_digits(op, factor):
    graph = f"(float[1] x) => (float[1] y) {{ s = {op}(x)  a = Abs(s)  y = Log(a) }}"

    assert_gives(graph, {"x": [-19]}, [[log(factor) - 19]])


def test_a_slope_does_not_touch_zero():
    graph = "(float[1,2] x, float[2] slope) => (float[1,2] y) { y = PRelu(x, slope) }"
    assert_gives(graph, {"x": [0, -2], "slope": [inf, 0.5]}, [[0, -1]])


def test_a_slope_follows_the_last_axis_and_not_the_channels():
    graph = "(float[1,2,2] x) => (float[1,2,2] y) <float[2] s = {2, 3}> { y = PRelu(x, s) }"
    assert_gives(graph, {"x": [-1] * 4}, [[-2, -3, -2, -3]])


@pytest.mark.parametrize("mode", MODES)
def test_a_gate_is_accurate_in_its_negative_tail(mode):
    graph = '(float a, float b) => (float y) { y = GeGLU <approximate = "tanh"> (a, b) }'
    model = parsed(graph, 29)
    (y,) = results(model, feeds_for(model, {"a": -4, "b": -2}), mode)
    assert y == pytest.approx(1.404919e-4, rel=1e-5)


@pytest.mark.parametrize("op", ["GeGLU", 'GeGLU <approximate = "tanh">', "SwiGLU"])
def test_the_least_normal_gate_is_not_flushed(op):
    graph = f"(float[2] a, float[2] b) => (float[2] y) {{ y = {op} (a, b) }}"
    inputs = {"a": [2.0**-126, 2.0**127], "b": [2.0**127, 2.0**-126]}
    assert_gives(graph, inputs, [[1, 2]], opset=29)


def test_a_subnormal_share_of_a_gate_is_not_flushed():
    graph = "(float[2] a, float[2] b) => (float[2] y) { y = SwiGLU(a, b) }"
    gates = np.array([-88.0, -95.0])
    assert_gives(graph, {"a": gates, "b": [2.0**127] * 2}, [gates * np.exp(gates) * 2.0**127], 28)


@pytest.mark.parametrize(
    "op",
    [
        *("Relu", "LeakyRelu", "Elu", "Celu", "Gelu", "Sigmoid", "HardSigmoid", "HardSwish"),
        *("Swish", "Mish", "Softplus", "Softsign", "Shrink", "ThresholdedRelu"),
        *("Selu <gamma = -1.0>", "Elu <alpha = -0.5>", "Celu <alpha = -1.5>"),
    ],
)
def test_gradients_match_differences(op):
    layer = convfuzz.convert(parsed(unary(op, "double", 7), 28))
    points = np.array([-900, -30, -1.2, 0.3, 2, 30, 2000])
    x = paddle.to_tensor(points, stop_gradient=False)

    (gradient,) = paddle.grad(layer(x).sum(), x)

    above, below = (layer(paddle.to_tensor(points + step)).numpy() for step in (1e-5, -1e-5))
    np.testing.assert_allclose(gradient.numpy(), (above - below) / 2e-5, rtol=1e-5, atol=1e-7)


@pytest.mark.parametrize(
    ("node", "cause"),
    [
        ("PRelu(a, b)", "does not broadcast"),
        ("SwiGLU(a, b)", "one shape"),
        ('Gelu <approximate = "erf"> (a)', "'none' or 'tanh'"),
        ("Celu <alpha = 0.0> (a)", "must not be 0"),
    ],
)
def test_refusals(node, cause):
    model = parsed(f"(float[n] a, float[m] b) => (float[k] y) {{ y = {node} }}", 28)
    with pytest.raises(ModelError, match=cause):
        results(model, feeds_for(model, {"a": [1], "b": [1, 2]}), "eager")
