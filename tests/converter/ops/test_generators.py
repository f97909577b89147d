"""Corners of the ops that make a regular pattern of numbers."""

import numpy as np
import pytest

from convfuzz.converter.errors import ModelError
from models import assert_gives, feeds_for, parsed, results

MOST, LEAST = 2**63 - 1, -(2**63)


def range_of(dtype, count):
    return f"({dtype} a, {dtype} b, {dtype} d) => ({dtype}[{count}] y) {{ y = Range(a, b, d) }}"


@pytest.mark.parametrize(
    ("dtype", "operands", "expected"),
    [
        ("int64", (LEAST, MOST, 2**62), [LEAST, -(2**62), 0, 2**62]),
        ("int64", (LEAST + 2, LEAST, -1), [LEAST + 2, LEAST + 1]),
        ("int64", (LEAST, 0, -1), []),
        ("int16", (-30000, 30000, 25000), [-30000, -5000, 20000]),
        ("float16", (2048, 2052, 1), [2048, 2048, 2050, 2052]),
    ],
)
def test_range_neither_overflows_nor_accumulates_error(dtype, operands, expected):
    inputs = dict(zip("abd", operands, strict=True))
    assert_gives(range_of(dtype, len(expected)), inputs, [expected], opset=27)


@pytest.mark.parametrize(
    ("operands", "cause"),
    [((0, 1, 0), "delta is 0"), ((0, np.inf, 1), "no end"), ((np.nan, 1, 1), "no end")],
)
def test_an_endless_range_is_refused(operands, cause):
    model = parsed(range_of("float", "n"))
    with pytest.raises(ModelError, match=cause):
        results(model, feeds_for(model, dict(zip("abd", operands, strict=True))), "eager")


def test_eye_like_takes_only_the_shape_of_its_input():
    graph = "(int16[m,n] x) => (bool[2,3] y) { y = EyeLike<k = 1, dtype = 9>(x) }"
    assert_gives(graph, {"x": np.ones((2, 3))}, [[0, 1, 0, 0, 0, 1]])
