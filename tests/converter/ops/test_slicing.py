"""Corners of the ops that cut, join, pad, repeat or rearrange a tensor."""

import numpy as np
import paddle
import pytest

import convfuzz
from convfuzz.converter.errors import ModelError
from models import assert_gives, feeds_for, parsed, results

MOST, LEAST = 2**63 - 1, -(2**63)


@pytest.mark.parametrize(
    ("start", "end", "step", "expected"),
    [(MOST, LEAST, -2, [4, 2]), (-1, LEAST, LEAST, [4]), (LEAST, MOST, MOST, [1]), (9, 9, 1, [])],
)
def test_slice_by_extreme_run_time_operands(start, end, step, expected):
    graph = f"""(float[1,n] x, int64[1] s, int64[1] e, int64[1] a, int64[1] t)
        => (float[1,{len(expected)}] y) {{ y = Slice(x, s, e, a, t) }}"""
    inputs = {"x": [[1, 2, 3, 4]], "s": [start], "e": [end], "a": [-1], "t": [step]}
    assert_gives(graph, inputs, [expected])


def test_strided_slice_of_an_empty_batch_keeps_its_shape():
    graph = """(float[n,4] x) => (float[0,2] y)
        <int64[1] s = {0}, int64[1] e = {4}, int64[1] a = {1}, int64[1] t = {2}>
        { y = Slice(x, s, e, a, t) }"""
    assert_gives(graph, {"x": np.zeros((0, 4))}, [[]])


@pytest.mark.parametrize(
    ("mode", "pads", "expected"),
    [
        ("reflect", [5, 0], [2, 1, 2, 3, 2, 1, 2, 3]),
        ("wrap", [0, 4], [1, 2, 3, 1, 2, 3, 1]),
        ("edge", [-1, 2], [2, 3, 3, 3]),
        ("constant", [2, -1], [0, 0, 1, 2]),
        ("constant", [-4, 3], [0, 0]),
    ],
)
def test_pad_by_more_than_the_axis_or_by_negative_amounts(mode, pads, expected):
    graph = f"""(float[3] x, int64[2] pads) => (float[{len(expected)}] y)
        {{ y = Pad<mode = "{mode}">(x, pads) }}"""
    assert_gives(graph, {"x": [1, 2, 3], "pads": pads}, [expected])


def test_pad_value_is_exact_past_float64():
    graph = """(int64[1] x) => (int64[2] y) <int64[2] pads = {1, 0}, int64 v = {9007199254740993}>
        { y = Pad(x, pads, v) }"""
    assert_gives(graph, {"x": [7]}, [[2**53 + 1, 7]])


def test_pad_value_of_zero_has_a_gradient():
    graph = "(float[1] x, float v) => (float[4] y) <int64[2] p = {1, 2}> { y = Pad(x, p, v) }"
    value = paddle.to_tensor(0.0, stop_gradient=False)
    convfuzz.convert(parsed(graph))(paddle.ones([1]), value).sum().backward()
    assert value.grad.item() == 3


def test_tile_beyond_the_rank_of_paddles_kernel():
    graph = """(float[2,1,1,1,1,1,1,1,1] x) => (float[4,1,1,1,1,1,1,1,2] y)
        <int64[9] r = {2,1,1,1,1,1,1,1,2}> { y = Tile(x, r) }"""
    assert_gives(graph, {"x": [1, 2]}, [[1, 1, 2, 2, 1, 1, 2, 2]])


def test_trilu_with_a_diagonal_past_int32():
    graph = "(float[1,2] x) => (float[1,2] y) <int64 k = {4294967296}> { y = Trilu(x, k) }"
    assert_gives(graph, {"x": [1, np.nan]}, [[0, 0]])


@pytest.mark.parametrize(
    ("node", "operand", "cause"),
    [
        ("y = Slice(x, p, p, p, p)", [0], "step is 0"),
        ("y = Slice(x, p, p, p)", [0, -2], "twice"),
        ("y, z = Split(x, p)", [1, 2], "cannot split"),
        ("y, z = Split(x, p)", [3, -1], "would have sizes"),
        ("y = Pad(x, p)", [1, 1], "2 pads for 2 axes"),
        ("y = Pad(x, p)", [-2, 0, -1, 0], "remove more"),
        ('y = Pad<mode = "edge">(x, p)', [-2, 0, 1, 0], "no elements"),
        ("y = Tile(x, p)", [1, -1], "negative"),
        ("y = CenterCropPad(x, p)", [1, -1], "negative"),
        ("y = ReverseSequence(x, p)", [1, 3, 1], "length 3 is out of range"),
    ],
)
def test_invalid_operands_are_refused(node, operand, cause):
    model = parsed(f"(float[2,3] x, int64[n] p) => (float[a,b] y) {{ {node} }}")
    with pytest.raises(ModelError, match=cause):
        results(model, feeds_for(model, {"x": range(6), "p": operand}), "eager")
