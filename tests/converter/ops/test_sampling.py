from math import nan

import numpy as np
import pytest

from models import assert_gives, feeds_for, parsed, results


def along_a_line(attributes, dtype="float"):
    return (
        f"({dtype}[1,1,4] x, float[1,3,1] g) => ({dtype}[1,1,3] y)"
        f" {{y = GridSample {attributes} (x, g)}}"
    )


def test_a_tie_goes_to_the_even_index():
    graph = along_a_line('<mode = "nearest">', "bool")
    assert_gives(graph, {"x": [1, 0, 1, 0], "g": [-0.5, 0, 0.5]}, [[1, 1, 1]])


def test_zero_padding_ignores_a_nan_at_the_edge():
    assert_gives(along_a_line(""), {"x": [nan, 2, 4, nan], "g": [-3, 0, 1e30]}, [[0, 3, 0]])


@pytest.mark.parametrize(("aligned", "expected"), [(0, [3.5, 2.5, 1.5]), (1, [3.25, 2.5, 1.75])])
def test_far_locations_are_reflected_again(aligned, expected):
    graph = along_a_line(f'<padding_mode = "reflection", align_corners = {aligned}>')
    assert_gives(graph, {"x": [1, 2, 3, 4], "g": [-3.5, 2, 7.5]}, [expected])


IMAGES = "(float[n,1,h,w] x, float[n,a,b,c] g) => (float[n,1,a,b] y) {y = GridSample(x, g)}"


def test_a_location_that_is_nan_or_far_away_reads_nothing():
    inputs = {"x": [[[[1, 3]]]], "g": [[[[nan, 0], [0, 0], [1e30, 0]]]]}
    assert_gives(IMAGES, inputs, [[[[[nan, 2, 0]]]]])


@pytest.mark.parametrize(("batch", "points"), [(0, 2), (1, 0)])
def test_a_result_may_turn_out_empty(batch, points):
    inputs = {"x": np.ones((batch, 1, 2, 2)), "g": np.ones((batch, points, 1, 2))}
    assert_gives(IMAGES, inputs, [np.ones((batch, 1, points, 1))])


def test_an_affine_grid_may_be_empty():
    graph = "(float[1,2,3] t, int64[4] s) => (float[1,0,2,2] y) {y = AffineGrid(t, s)}"
    assert_gives(graph, {"t": range(6), "s": [1, 1, 0, 2]}, [[]])


def test_a_grid_of_another_batch_is_refused():
    model = parsed("(float[2,1,1] x, float[n,1,1] g) => (float[2,1,1] y) {y = GridSample(x, g)}")
    with pytest.raises(ValueError, match="grid must have shape"):
        results(model, feeds_for(model, {"x": [1, 2], "g": [[[0]]]}), "eager")
