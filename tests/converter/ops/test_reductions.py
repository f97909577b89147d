from math import inf, log, nan

import numpy as np
import paddle
import pytest

import convfuzz
from convfuzz.converter.errors import ModelError
from models import assert_gives, feeds_for, parsed, results

LEAST = float(np.finfo(np.float32).min)


@pytest.mark.parametrize(
    ("op", "dtype", "identity"),
    [
        ("ReduceMax", "float", -inf),
        ("ReduceMax", "int8", -128),
        ("ReduceMin", "bool", True),
        ("ReduceProd", "int32", 1),
        ("ReduceLogSumExp", "float", -inf),
    ],
)
def test_an_axis_that_is_empty_at_run_time_gives_the_identity(op, dtype, identity):
    graph = f"({dtype}[2,n] x, int64[1] a) => ({dtype}[2] y) {{ y = {op} <keepdims = 0> (x, a) }}"
    assert_gives(graph, {"x": np.zeros((2, 0)), "a": [-1]}, [[identity] * 2])


def test_axes_known_only_at_run_time():
    graph = "(int32[2,2,2] x, int64[2] a) => (int32[2] y) { y = ReduceSum <keepdims = 0> (x, a) }"
    assert_gives(graph, {"x": range(8), "a": [-1, 0]}, [[10, 18]])


def test_no_axes_still_squares():
    graph = "(float[2] x) => (float[2] y) { y = ReduceSumSquare <noop_with_empty_axes = 1> (x) }"
    assert_gives(graph, {"x": [2, -3]}, [[4, 9]])


def test_an_integer_mean_rounds_toward_zero():
    graph = "(int32[2,2] x) => (int32[2,1] y) { y = ReduceMean <axes = [1]> (x) }"
    assert_gives(graph, {"x": [-3, -4, 3, 4]}, [[-3, 3]], opset=13)


def test_the_norm_of_infinity_is_infinite():
    graph = "(float[16,1] x) => (float[16,1] y) { y = ReduceL2 <axes = [1]> (x) }"
    assert_gives(graph, {"x": [-inf] * 16}, [[inf] * 16], opset=13)


def test_log_sum_exp_of_infinities():
    graph = "(float[3,2] x) => (float[3,1] y) { y = ReduceLogSumExp <axes = [1]> (x) }"
    assert_gives(graph, {"x": [-inf, -inf, inf, inf, -inf, 3]}, [[-inf, inf, 3]], opset=13)


@pytest.mark.parametrize(
    ("x", "last", "index"),
    [
        ([-inf, LEAST], 0, 1),
        ([1e-20, 2e-20], 0, 1),
        ([1, 1], 0, 0),
        ([1, 1], 1, 1),
        ([nan, 1], 0, 0),
    ],
)
def test_arg_max(x, last, index):
    graph = f"(float[2] x) => (int64[1] y) {{ y = ArgMax <select_last_index = {last}> (x) }}"
    assert_gives(graph, {"x": x}, [[index]])


@pytest.mark.parametrize(("x", "y"), [([5], [0]), ([5, 6, 7], [0, 5, 11])])
def test_exclusive_cum_sum(x, y):
    kind = f"int32[1,{len(x)}]"
    graph = f"({kind} x) => ({kind} y) <int64 a = {{1}}> {{ y = CumSum <exclusive = 1> (x, a) }}"
    assert_gives(graph, {"x": x}, [y])


def test_log_cum_sum_exp_of_values_that_are_not_finite():
    graph = "(float[7] x) => (float[7] y) { y = LogCumSumExp(x) }"
    x, y = [-inf, 0, 0, inf, inf, nan, 1], [-inf, 0, log(2), inf, inf, nan, nan]
    assert_gives(graph, {"x": x}, [y], opset=29)


@pytest.mark.parametrize(
    ("node", "axes", "cause"),
    [
        ("ReduceSum(x, a)", [2], "out of range"),
        ("ReduceMax(x, a)", [0, -2], "twice"),
        ("CumSum(x, a)", [-3], "out of range"),
    ],
)
def test_bad_axes_are_refused(node, axes, cause):
    model = parsed(f"(float[2,2] x, int64[k] a) => (float[m,n] y) {{ y = {node} }}")
    with pytest.raises(ModelError, match=cause):
        results(model, feeds_for(model, {"x": range(4), "a": axes}), "eager")


def test_arg_max_of_nothing_is_refused():
    model = parsed("(float[n] x) => (int64[1] y) { y = ArgMax(x) }")
    with pytest.raises(ModelError, match="empty"):
        results(model, feeds_for(model, {"x": []}), "eager")


@pytest.mark.parametrize("reverse", [0, 1])
def test_the_gradient_of_a_long_running_product(reverse):
    """Paddle's own takes minutes at this length."""
    graph = f"""(double[n] x) => (double[n] y) <int64 a = {{0}}>
    {{ y = CumProd <reverse = {reverse}> (x, a) }}"""
    x = paddle.to_tensor(np.r_[2, np.ones(4095), 0, 5][:: -1 if reverse else 1].copy())
    x.stop_gradient = False

    y = convfuzz.convert(parsed(graph, 26))(x)
    y.sum().backward()

    slopes = x.grad.numpy()[:: -1 if reverse else 1]
    assert slopes.tolist() == [4096, *range(2 * 4095, 0, -2), 12, 0]
