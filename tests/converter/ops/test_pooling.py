"""Pooling where Paddle's kernels differ from ONNX, or where no oracle can answer."""

import numpy as np
import pytest

from convfuzz.converter.errors import ModelError
from models import assert_gives, feeds_for, parsed, results

LEAST = float(np.finfo(np.float32).min)


@pytest.mark.parametrize(
    ("op", "x", "y"),
    [
        ("AveragePool<kernel_shape=[1], strides=[2], ceil_mode=1>", [1, 2], [1]),
        ("MaxPool<kernel_shape=[1], pads=[0,1], ceil_mode=1>", [1, 2], [1, 2]),
        ("AveragePool<kernel_shape=[2], pads=[0,1], count_include_pad=1>", [2, 4], [3, 2]),
        (
            "AveragePool<kernel_shape=[3], strides=[2], ceil_mode=1, count_include_pad=1>",
            [1, 2, 3, 4],
            [2, 3.5],
        ),
        ("MaxPool<kernel_shape=[2]>", [-np.inf, -np.inf, LEAST], [-np.inf, LEAST]),
        ("MaxPool<kernel_shape=[3]>", [5, np.nan, 1], [5]),
        ('MaxPool<kernel_shape=[2], dilations=[3], auto_pad="SAME_LOWER">', [1, 2, 3], [2, 3, 1]),
        ("LpPool<kernel_shape=[2]>", [3e30, 4e30, 0, 0], [5e30, 4e30, 0]),
    ],
)
def test_windows_along_one_axis(op, x, y):
    graph = f"(float[1,1,n] x) => (float[1,1,{len(y)}] y) {{y = {op}(x)}}"
    assert_gives(graph, {"x": [[x]]}, [y], opset=22)


def test_indices_never_name_the_padding():
    graph = """(float[1,1,1] x) => (float[1,1,2] y, int64[1,1,2] i)
        {y, i = MaxPool<kernel_shape=[2], pads=[1,1]>(x)}"""
    assert_gives(graph, {"x": [-np.inf]}, [[-np.inf] * 2, [0, 0]])


def test_column_major_indices_on_four_axes():
    graph = """(int8[1,2,2,1,1,3] x) => (int8[1,2,1,1,1,1] y, int64[1,2,1,1,1,1] i)
        {y, i = MaxPool<kernel_shape=[2,1,1,3], storage_order=1>(x)}"""
    assert_gives(graph, {"x": [0, 9, 0, 0, 0, 0, 0, 0, 0, 8, 0, 0]}, [[9, 8], [2, 7]])


UNPOOL = """(float[1,1,2] x, int64[1,1,2] i) => (float[1,1,3] y)
    {y = MaxUnpool<kernel_shape=[2]>(x, i)}"""


def test_a_maximum_that_two_windows_share_is_unpooled_once():
    assert_gives(UNPOOL, {"x": [5, 5], "i": [1, 1]}, [[0, 5, 0]])


@pytest.mark.parametrize("index", [-1, 3])
def test_an_index_out_of_range_is_refused(index):
    model = parsed(UNPOOL)
    with pytest.raises(ModelError, match="out of range"):
        results(model, feeds_for(model, {"x": [5, 5], "i": [0, index]}), "eager")


@pytest.mark.parametrize(
    ("op", "cause"),
    [
        ("MaxPool<kernel_shape=[3]>", "does not fit"),
        ("AveragePool<kernel_shape=[1], pads=[-1,0]>", "pads"),
        ("GlobalLpPool<p=0>", "must be positive"),
    ],
)
def test_an_invalid_node_is_refused(op, cause):
    model = parsed(f"(float[1,1,n] x) => (float[a,b,c] y) {{y = {op}(x)}}")
    with pytest.raises(ModelError, match=cause):
        results(model, feeds_for(model, {"x": [[[1, 2]]]}), "eager")
