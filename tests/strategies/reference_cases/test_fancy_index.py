"""The cases of MindSpore's test of fancy indexing and item()."""

import math

import numpy as np
import pytest

from convfuzz_strategies.patterns import subscripts
from convfuzz_strategies.patterns.indexing import IDIOM
from idioms import assert_passes, assert_refused, both_forms, sketched

SMALL, LARGE = (3, 4, 5), (3, 4, 5, 6, 7, 8)
SINGLE = np.array([0.75], np.float32)
CUBE = np.random.default_rng(0).integers(3, size=SMALL).astype(np.float32)


def counting(shape):
    return np.arange(math.prod(shape), dtype=np.float32).reshape(shape)


def case_of(encode, array, index, form, expected=None, rank=0):
    sketch, (x,) = sketched(IDIOM, form, array)
    return sketch.case(encode(sketch, x, index), expected, {"X": x}, {}, rank)


@both_forms
@pytest.mark.parametrize(
    ("shape", "index", "result_shape"),
    [
        (SMALL, np.s_[[0, 2, 1],], (3, 4, 5)),
        (SMALL, np.s_[[True, True, False],], (2, 4, 5)),
        (SMALL, np.s_[[1, 2, True, False],], (4, 4, 5)),
        (LARGE, np.s_[1, [2, 1, 3], 1:3:1, ..., 4], (3, 2, 6, 7)),
        (LARGE, np.s_[1, (2, 1, 3), 1:3:1, ..., 4], (3, 2, 6, 7)),
        (LARGE, np.s_[1, [2, 1, 3], (3, 2, 1), 1:3:1, ..., 4], (3, 2, 7)),
        (LARGE, np.s_[1, [2, 1, 3], True, (3, 2, 1), 1:3:1, ..., True, 4], (3, 2, 7)),
    ],
)
def test_subscript(shape, index, result_shape, form, judges):
    array = counting(shape)

    assert array[index].shape == result_shape
    assert_passes(judges, case_of(subscripts.subscript, array, index, form, array[index]))


@both_forms
def test_false_does_not_broadcast_with_lists_of_three(form):
    index = np.s_[1, [2, 1, 3], True, (3, 2, 1), 1:3:1, ..., False, 4]

    assert_refused(case_of(subscripts.subscript, counting(LARGE), index, form, rank=3), "Add")


@both_forms
@pytest.mark.parametrize(
    ("array", "index", "place"),
    [
        (SINGLE, None, 0),
        (SINGLE, 0, 0),
        (SINGLE, (0,), 0),
        # Three values cannot tell every element from its neighbours, so each runs on a count too.
        *((array, 0, (0, 0, 0)) for array in (CUBE, counting(SMALL))),
        *((array, 30, (1, 2, 0)) for array in (CUBE, counting(SMALL))),
        *((array, (1, 2, 3), (1, 2, 3)) for array in (CUBE, counting(SMALL))),
    ],
)
def test_item(array, index, place, form, judges):
    assert_passes(judges, case_of(subscripts.item, array, index, form, array[place]))


@both_forms
@pytest.mark.parametrize(
    ("array", "index", "op"),
    [
        (CUBE, None, "Reshape"),
        (SINGLE, 1.0, "Gather"),
        (CUBE, 1.0, "Gather"),
        (SINGLE, 30, "Gather"),
        (CUBE, 60, "Gather"),
        (SINGLE, (1, 2), "GatherND"),
        (CUBE, (1, 2), "Reshape"),
        (CUBE, (3, 4, 4), "GatherND"),
        (CUBE, (1, 2, 3, 4), "GatherND"),
    ],
)
def test_item_is_refused(array, index, op, form):
    assert_refused(case_of(subscripts.item, array, index, form), op)
