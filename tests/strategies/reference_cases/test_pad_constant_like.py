"""The cases of Paddle's test of pad_constant_like."""

import numpy as np
import pytest

from convfuzz_strategies.patterns import pad_like
from idioms import assert_passes, both_forms, gradient, random, sketched


@both_forms
@pytest.mark.parametrize("encoding", pad_like.ENCODINGS)
@pytest.mark.parametrize(
    ("x_shape", "y_shape", "value", "after"),
    [
        ((16, 40), (3, 40), 0.1, (13, 0)),
        ((4, 3, 4, 5), (2, 3, 4, 5), 0.5, (2, 0, 0, 0)),
        ((4, 3, 4, 10), (2, 3, 2, 10), 0.5, (2, 0, 2, 0)),
    ],
)
def test_result_and_gradient(x_shape, y_shape, value, after, encoding, form, judges):
    arrays = random(x_shape, "float64", 1), random(y_shape, "float64", 2)
    sketch, (x, y) = sketched(pad_like.IDIOM, form, *arrays)
    expected = np.pad(y.array, [(0, n) for n in after], constant_values=value)
    case = sketch.case(pad_like.encoded(sketch, encoding, x, y, value), expected, {"Y": y}, {})

    model = assert_passes(judges, case)

    np.testing.assert_array_equal(pad_like.meaning(*arrays, value), expected)
    weights = random(x_shape, "float64", 3)
    corner = weights[tuple(slice(size) for size in y_shape)]
    np.testing.assert_array_equal(gradient(model, case.feeds, y.name, weights), corner)
