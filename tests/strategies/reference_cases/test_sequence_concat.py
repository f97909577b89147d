"""The cases of Paddle's test of sequence_concat."""

import numpy as np
import pytest

from convfuzz_strategies.patterns import ragged_concat
from idioms import assert_passes, both_forms, gradient, random, sketched

EVEN = [[0, 2, 4], [0, 1, 2, 3, 4]]

# The two shapes, the second batch's offsets, the level and the axis; then the result's rows, as
# positions in the two batches laid end to end along that axis, and where the first batch went.
CASES = {
    "along axis 1": ((4, 6, 3), (4, 8, 3), EVEN, 1, 1, [0, 1, 2, 3], np.s_[:, :6]),
    "unequal offsets": (
        *((4, 6, 3), (5, 6, 3), [[0, 3, 5], [0, 1, 2, 3, 5]], 1, 0),
        *([0, 4, 1, 5, 2, 6, 3, 7, 8], [0, 2, 4, 6]),
    ),
    "outer level": (
        *((4, 3, 4), (5, 3, 4), [[0, 3, 5], [0, 1, 3, 4, 5]], 0, 0),
        *([0, 1, 4, 5, 6, 2, 3, 7, 8], [0, 1, 5, 6]),
    ),
}


@both_forms
@pytest.mark.parametrize("encoding", ragged_concat.ENCODINGS)
@pytest.mark.parametrize("name", CASES)
def test_result_and_gradient(name, encoding, form, judges):
    first_shape, second_shape, offsets, level, axis, rows, of_first = CASES[name]
    arrays = random(first_shape, "float32", 1), random(second_shape, "float32", 2)
    sketch, (first, second) = sketched(ragged_concat.IDIOM, form, *arrays)
    batches = [ragged_concat.Batch(first, EVEN), ragged_concat.Batch(second, offsets)]
    expected = np.concatenate(arrays, axis)[rows]
    result = ragged_concat.encoded(sketch, encoding, batches, level, axis)
    case = sketch.case(result, expected, {"X": first}, {})

    model = assert_passes(judges, case)

    np.testing.assert_array_equal(ragged_concat.meaning(batches, level, axis), expected)
    weights = random(expected.shape, "float32", 3)
    found = gradient(model, case.feeds, first.name, weights)
    np.testing.assert_array_equal(found, weights[of_first])
