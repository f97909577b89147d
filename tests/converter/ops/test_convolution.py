"""Convolutions where Paddle's kernels differ from ONNX, or where no oracle can answer."""

import numpy as np
import pytest

from convfuzz.converter.errors import ModelError
from models import assert_gives, feeds_for, parsed, results


@pytest.mark.parametrize(
    ("op", "x", "w", "y"),
    [
        ('Conv<auto_pad="SAME_UPPER", dilations=[2]>', [1, 2, 3], [1, 10], [20, 31, 2]),
        ('Conv<auto_pad="SAME_LOWER", strides=[2]>', [1, 2, 3], [1, 10], [10, 32]),
        ("ConvTranspose<strides=[2], output_padding=[1]>", [1, 2], [3], [3, 0, 6, 0]),
        ("ConvTranspose<strides=[2], output_shape=[4]>", [1, 2], [3], [3, 0, 6, 0]),
        ("ConvTranspose<output_shape=[2]>", [1, 2], [1, 10], [12, 20]),
        ('ConvTranspose<auto_pad="SAME_UPPER">', [1, 2], [1, 10], [1, 12]),
    ],
)
def test_padding_of_a_length_known_only_at_run_time(op, x, w, y):
    graph = f"(float[1,1,n] x, float[1,1,{len(w)}] w) => (float[1,1,{len(y)}] y) {{y = {op}(x, w)}}"
    assert_gives(graph, {"x": [[x]], "w": w}, [y])


def test_conv_transpose_with_a_symbolic_number_of_channels():
    graph = "(float[1,c,1] x, float[2,1,1] w) => (float[1,1,1] y) {y = ConvTranspose(x, w)}"
    assert_gives(graph, {"x": [[[1], [2]]], "w": [1, 10]}, [[21]])


def test_without_input_channels_the_result_is_the_bias():
    graph = """(float[1,0,2] x, float[2,0,1] w, float[2] b) => (float[1,2,2] y)
        {y = Conv(x, w, b)}"""
    assert_gives(graph, {"x": [], "w": [], "b": [1, 2]}, [[1, 1, 2, 2]])


@pytest.mark.parametrize(("op", "y"), [("Conv", [21]), ("ConvTranspose", [1, 12, 20])])
def test_four_spatial_axes(op, y):
    graph = f"""(float[1,1,1,2,1,1] x, float[1,1,1,2,1,1] w) => (float[1,1,1,{len(y)},1,1] y)
        {{y = {op}(x, w)}}"""
    assert_gives(graph, {"x": [1, 2], "w": [1, 10]}, [y])


def test_integer_sums_are_exact_past_the_digits_of_float32():
    graph = "(uint8[1,301,1] x) => (int32[1,1,1] y) {y = ConvInteger(x, x)}"
    assert_gives(graph, {"x": [255] * 301}, [[301 * 255 * 255]])


def test_deform_conv_interpolates_along_three_axes():
    graph = """(float[1,1,2,2,2] x, float[1,1,1,1,1] w, float[1,3,1,1,1] offset)
        => (float[1,1,1,1,1] y) {y = DeformConv<strides=[2,2,2]>(x, w, offset)}"""
    inputs = {"x": range(8), "w": [1], "offset": [0.5, 0.25, 0.125]}
    assert_gives(graph, inputs, [[4 * 0.5 + 2 * 0.25 + 0.125]])


def test_an_empty_chunk_keeps_the_causal_state():
    graph = """(float[1,1,n] x, float[1,1,2] w, float[1,1,1] past)
        => (float[1,1,0] y, float[1,1,1] state) {y, state = CausalConvWithState(x, w, , past)}"""
    assert_gives(graph, {"x": [[[]]], "w": [1, 2], "past": [7]}, [[], [7]], opset=27)


@pytest.mark.parametrize(
    ("op", "cause"),
    [
        ("Conv<group=2>", "does not divide"),
        ("Conv<kernel_shape=[3]>", "kernel_shape"),
        ("Conv<strides=[0]>", "strides"),
        ("Conv<dilations=[3]>", "does not fit"),
        ('Conv<auto_pad="VALID", pads=[1,1]>', "together with auto_pad"),
        ("ConvTranspose<output_padding=[1]>", "output_padding"),
    ],
)
def test_an_invalid_node_is_refused(op, cause):
    model = parsed(f"(float[1,1,n] x) => (float[a,b,c] y) {{y = {op}(x, x)}}")
    with pytest.raises(ModelError, match=cause):
        results(model, feeds_for(model, {"x": np.ones((1, 1, 2))}), "eager")
