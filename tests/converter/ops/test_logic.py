"""Comparisons, shifts and Where."""

from math import inf, nan

import pytest

from convfuzz.converter.errors import ModelError
from models import assert_gives, feeds_for, parsed, results


def test_floats_that_are_merely_close_are_not_equal():
    graph = "(double[5] a, double[5] b) => (bool[5] y) { y = Equal(a, b) }"
    inputs = {"a": [1, 0, inf, nan, -0.0], "b": [1 + 2**-52, 1e-30, inf, nan, 0]}
    assert_gives(graph, inputs, [[False, False, True, False, True]])


@pytest.mark.parametrize(
    ("direction", "expected"), [("LEFT", [-128, 0, 0, -16]), ("RIGHT", [0, -1, -1, -4])]
)
def test_shifts_of_a_narrow_signed_dtype(direction, expected):
    node = f'y = BitShift <direction = "{direction}"> (x, n)'
    graph = f"(int8[4] x, int8[4] n) => (int8[4] y) {{ {node} }}"
    assert_gives(graph, {"x": [1, -8, -8, -8], "n": [7, 8, -1, 1]}, [expected], opset=28)


@pytest.mark.parametrize("negative", [0, 1])
@pytest.mark.parametrize("positive", [0, 1])
def test_is_inf(negative, positive):
    node = f"y = IsInf <detect_negative = {negative}, detect_positive = {positive}> (x)"
    graph = f"(float[4] x) => (bool[4] y) {{ {node} }}"
    assert_gives(graph, {"x": [-inf, inf, nan, 1]}, [[negative, positive, 0, 0]])


def test_where_ignores_what_it_does_not_choose():
    graph = "(bool[2,1] c, float[2] a, float b) => (float[2,2] y) { y = Where(c, a, b) }"
    assert_gives(graph, {"c": [1, 0], "a": [nan, inf], "b": 1}, [[nan, inf, 1, 1]])


@pytest.mark.parametrize(
    ("node", "cause"),
    [('BitShift <direction = "UP"> (a, a)', "'LEFT' or 'RIGHT'"), ("BitwiseOr(a, b)", "broadcast")],
)
def test_refusals(node, cause):
    model = parsed(f"(uint8[n] a, uint8[m] b) => (uint8[k] y) {{ y = {node} }}")
    with pytest.raises(ModelError, match=cause):
        results(model, feeds_for(model, {"a": [1, 2], "b": [1, 2, 3]}), "eager")
