from math import inf

import numpy as np
import pytest

from models import assert_gives, feeds_for, parsed, results


def roi_align(count, dtype="float"):
    return (
        f"({dtype}[2,1,1,2] x, {dtype}[n,4] r, int64[n] b) => ({dtype}[{count},1,1,1] y)"
        " {y = RoiAlign(x, r, b)}"
    )


@pytest.mark.parametrize("dtype", ["float", "double"])
def test_rois_keep_their_order_and_one_without_area_is_zero(dtype):
    rois = [[0, 0, 2, 1], [1, 0, 1, 1], [0, 0, 2, 1]]
    assert_gives(roi_align(3, dtype), {"x": [1, 3, 5, 7], "r": rois, "b": [1, 0, 0]}, [[6, 0, 2]])


def test_there_may_be_no_rois():
    assert_gives(roi_align(0), {"x": range(4), "r": np.zeros((0, 4)), "b": []}, [[]])


@pytest.mark.parametrize(
    ("end", "image", "cause"), [(1, 2, "out of range"), (1, -1, "out of range"), (inf, 0, "finite")]
)
def test_invalid_rois_are_refused(end, image, cause):
    model = parsed(roi_align(1))
    feeds = feeds_for(model, {"x": range(4), "r": [[0, 0, end, 1]], "b": [image]})
    with pytest.raises(ValueError, match=cause):
        results(model, feeds, "eager")


def test_a_bin_outside_the_image_is_zero():
    graph = (
        "(double[1,1,1,2] x, double[1,5] r) => (double[1,1,1,2] y)"
        " {y = MaxRoiPool <pooled_shape = [1, 2]> (x, r)}"
    )
    assert_gives(graph, {"x": [-2, -1], "r": [0, 0, 0, 3, 0]}, [[-1, 0]], opset=22)


@pytest.mark.parametrize("classes", [1, 2])
@pytest.mark.parametrize(("least", "boxes"), [(0, [1, 0]), (5, [])])
def test_an_overlap_equal_to_the_threshold_is_kept(classes, least, boxes):
    graph = (
        f"(float[1,3,4] b, float[1,{classes},3] s, float t) => (int64[{classes * len(boxes)},3] y)"
        " <int64 m = {9}, float i = {0.5}> {y = NonMaxSuppression(b, s, m, i, t)}"
    )
    inputs = {"b": [0, 0, 1, 1, 1, 2, 0, 0, 0, 0, 1, 2], "s": [2, 3, 1] * classes, "t": least}
    assert_gives(graph, inputs, [[[0, c, box] for c in range(classes) for box in boxes]])
