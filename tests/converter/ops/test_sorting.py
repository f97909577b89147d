from math import nan

import numpy as np
import pytest

from convfuzz.converter.errors import ModelError
from convfuzz_strategies.cases.concrete import case_of
from convfuzz_strategies.registry import free_result
from models import assert_gives, feeds_for, parsed, results

UNIQUE = "int64[a] i, int64[b] v, int64[a] c"


@pytest.mark.parametrize("largest", [0, 1])
def test_top_k_breaks_ties_by_the_lower_index(largest):
    node = f"v, i = TopK <largest = {largest}> (x, k)"
    graph = f"(float[8] x, int64[1] k) => (float[n] v, int64[n] i) {{ {node} }}"
    assert_gives(graph, {"x": [1] * 8, "k": [3]}, [[1, 1, 1], [0, 1, 2]])


@pytest.mark.parametrize("k", [-1, 3])
def test_k_out_of_range_is_refused(k):
    model = parsed("(float[2] x, int64[1] k) => (float[n] v, int64[n] i) { v, i = TopK(x, k) }")
    with pytest.raises(ModelError, match=f"k is {k}"):
        results(model, feeds_for(model, {"x": [1, 2], "k": [k]}), "eager")


@pytest.mark.parametrize(
    ("values", "indices", "right"),
    [
        ([5, 2], [1, 0], True),
        ([2, 5], [0, 1], True),
        ([5, 2], [1, 2], False),
        ([2, 5], [1, 0], False),
    ],
)
def test_an_unsorted_top_k_is_free_in_its_order_alone(values, indices, right):
    node = "v, i = TopK <sorted = 0> (x, k)"
    model = parsed(f"(float[3] x, int64[1] k) => (float[2] v, int64[2] i) {{ {node} }}")
    [view] = case_of(model, feeds_for(model, {"x": [2, 5, 2], "k": [2]})).nodes
    problem = free_result(view).check(view, [np.float32(values), np.int64(indices)])
    assert (problem is None) == right


def test_unique_with_nan_and_close_values():
    graph = f"(float[5] x) => (float[a] y, {UNIQUE}) {{ y, i, v, c = Unique(x) }}"
    expected = [[0, 1e-20, 1, nan], [4, 3, 1, 0], [3, 2, 3, 1, 0], [1, 1, 1, 2]]
    assert_gives(graph, {"x": [nan, 1, nan, 1e-20, 0]}, expected)


def test_unique_rows_of_a_constant():
    node = "y, i, v, c = Unique <axis = 0, sorted = 0> (x)"
    graph = f"() => (double[a,2] y, {UNIQUE}) <double[3,2] x = {{2, 1, 1, 3, 2, 1}}> {{ {node} }}"
    assert_gives(graph, {}, [[[2, 1], [1, 3]], [0, 1], [0, 1, 0], [2, 1]])


@pytest.mark.parametrize(("shape", "unique"), [((3, 0), (3, 0)), ((0, 3), (0, 1))])
def test_unique_of_an_input_that_is_empty_at_run_time(shape, unique):
    graph = "(float[m,n] x) => (float[m,a] y) { y = Unique <axis = 1> (x) }"
    assert_gives(graph, {"x": np.zeros(shape)}, [np.zeros(unique)])
