from math import nan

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


def test_an_affine_grid_may_be_empty():
    graph = "(float[1,2,3] t, int64[4] s) => (float[1,0,2,2] y) {y = AffineGrid(t, s)}"
    assert_gives(graph, {"t": range(6), "s": [1, 1, 0, 2]}, [[]])


def test_a_grid_of_another_batch_is_refused():
    model = parsed("(float[2,1,1] x, float[n,1,1] g) => (float[2,1,1] y) {y = GridSample(x, g)}")
    with pytest.raises(ValueError, match="grid must have shape"):
        results(model, feeds_for(model, {"x": [1, 2], "g": [[[0]]]}), "eager")
