"""Elementwise arithmetic, where Paddle's own kernels would be wrong or would crash."""

from math import inf, nan

import numpy as np
import pytest

from convfuzz.converter.errors import ModelError
from models import MODES, assert_gives, feeds_for, parsed, results

LEAST = -(2**63)


def binary(op, dtype, count, other=None):
    operands = f"{dtype}[{count}] a, {other or dtype}[{count}] b"
    return f"({operands}) => ({dtype}[{count}] y) {{ y = {op} (a, b) }}"


@pytest.mark.parametrize(
    ("op", "dtype", "a", "b", "expected"),
    [
        ("Add", "uint8", [200, 1], [100, 2], [44, 3]),
        ("Div", "int64", [-11, 11, 2**62 + 1], [3, -3, 1], [-3, -3, 2**62 + 1]),
        ("Div", "int64", [LEAST, 5], [-1, -1], [LEAST, -5]),
        ("Mod", "int64", [LEAST, -7, 7], [-1, 3, -3], [0, 2, -2]),
        ("Mod <fmod = 1>", "int64", [LEAST, -7, 7], [-1, 3, -3], [0, -1, 1]),
        ("Mod <fmod = 1>", "double", [-7.5, -1, inf, 1], [2, inf, 2, 0], [-1.5, -1, nan, nan]),
        ("Mod", "double", [-7.5, -1, 1], [2, inf, inf], [0.5, inf, 1]),
        ("Pow", "int64", [3, -2, -1, 0], [39, 63, 2**60 + 1, 0], [3**39, LEAST, -1, 1]),
        ("Pow", "int32", [2, -1, 1, 0], [-1, -3, -4, 64], [0, -1, 1, 0]),
        ("Pow", "double", [1024], [0.1], [2]),
        ("Max", "float", [nan, 1], [1, nan], [nan, nan]),
    ],
)
def test_binary(op, dtype, a, b, expected):
    assert_gives(binary(op, dtype, len(a)), {"a": a, "b": b}, [expected], opset=28)


def test_a_float_exponent_is_not_cast_to_the_integer_base():
    assert_gives(binary("Pow", "int32", 2, "float"), {"a": [9, 4], "b": [0.5, 1.5]}, [[3, 8]])


def test_a_constant_exponent_still_broadcasts():
    graph = "(float x) => (float[1] y) <float[1] n = {2}> { y = Pow(x, n) }"
    assert_gives(graph, {"x": 3}, [[9]])


def test_the_square_root_of_infinity():
    x = [inf, 4] * 8
    assert_gives("(float[16] x) => (float[16] y) { y = Sqrt(x) }", {"x": x}, [[inf, 2] * 8])


@pytest.mark.parametrize(
    ("node", "a", "expected"),
    [("Neg(a)", [0, -0.0], [-inf, inf]), ("Mod(a, b)", [0, 4], [-inf, -inf])],
)
def test_the_sign_of_zero(node, a, expected):
    graph = f"(float[2] a) => (float[2] y) <float b = {{-2}}> {{ t = {node} y = Reciprocal(t) }}"
    assert_gives(graph, {"a": a}, [expected], opset=28)


@pytest.mark.parametrize(
    ("low", "high", "expected"),
    [(0.1, 6, [0.1, 6, nan]), (2, 1, [1, 1, nan]), (0, 1e300, [0, 1e300, nan])],
)
def test_clip_with_constant_bounds(low, high, expected):
    bounds = f"<double low = {{{low}}}, double high = {{{high}}}>"
    graph = f"(double[3] x) => (double[3] y) {bounds} {{ y = Clip(x, low, high) }}"
    assert_gives(graph, {"x": [-1, inf, nan]}, [expected])


@pytest.mark.parametrize("mode", MODES)
def test_an_empty_run_time_size_broadcasts(mode):
    model = parsed("(float[n,1] a, float[m] b) => (float[n,m] y) { y = Sub(a, b) }")
    feeds = {"a": np.ones((2, 1), np.float32), "b": np.ones(0, np.float32)}
    assert results(model, feeds, mode)[0].shape == (2, 0)


@pytest.mark.parametrize(
    ("node", "dtype", "b", "opset", "cause"),
    [
        ("Add(a, b)", "float", [1, 2, 3], 21, "do not broadcast"),
        ("Div(a, b)", "int32", [1, 0], 21, "division by zero"),
        ("Mod(a, b)", "float", [1, 2], 21, "need fmod=1"),
        ("Mod <fmod = 2> (a, b)", "int32", [1, 2], 21, "0 or 1"),
        ("Sum(a, b)", "float", [1], 7, "one shape"),
        ("Clip(a, b)", "float", [1, 2], 21, "must be a scalar"),
    ],
)
def test_refusals(node, dtype, b, opset, cause):
    model = parsed(f"({dtype}[n] a, {dtype}[m] b) => ({dtype}[k] y) {{ y = {node} }}", opset)
    with pytest.raises(ModelError, match=cause):
        results(model, feeds_for(model, {"a": [1, 2], "b": b}), "eager")


def test_the_greatest_float64_to_the_power_of_one():
    greatest = 1.7976931348623157e308
    graph = "(double[1] x, double[1] n) => (double[1] y) { y = Pow(x, n) }"

    assert_gives(graph, {"x": [greatest], "n": [1]}, [[greatest]])


def test_a_constant_negative_zero_keeps_its_sign():
    graph = "(float[1] x) => (float[1] y) <float[1] zero = {-0.0}> { y = Div(x, zero) }"

    assert_gives(graph, {"x": [1]}, [[float("-inf")]])


def test_the_exp_of_minus_infinity_is_exactly_zero():
    graph = "(double[1] x) => (double[1] y) { t = Exp(x)  y = Log(t) }"

    assert_gives(graph, {"x": [float("-inf")]}, [[float("-inf")]])
