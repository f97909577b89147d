from math import nan

import numpy as np
import paddle
import pytest

import convfuzz
from models import assert_gives, feeds_for, parsed, results


def by_scale(attributes, old, new, dtype="float"):
    signature = f"({dtype}[{old}] x, float[1] s) => ({dtype}[{new}] y)"
    return f'{signature} {{y = Resize {attributes} (x, "", s)}}'


@pytest.mark.parametrize(
    ("rounding", "expected"), [("round_prefer_floor", [1, 3]), ("round_prefer_ceil", [2, 4])]
)
def test_a_tie_follows_nearest_mode(rounding, expected):
    graph = by_scale(f'<nearest_mode = "{rounding}">', 4, 2)
    assert_gives(graph, {"x": [1, 2, 3, 4], "s": [0.5]}, [expected])


def test_the_error_of_a_float32_scale_costs_no_element():
    assert_gives(by_scale("", 10, 7), {"x": range(10), "s": [0.7]}, [[0, 2, 3, 4, 6, 7, 9]])


def test_booleans_are_copied():
    assert_gives(by_scale("", 2, 4, "bool"), {"x": [1, 0], "s": [2]}, [[1, 1, 0, 0]])


def test_a_cubic_overshoot_saturates():
    graph = by_scale('<mode = "cubic">', 2, 4, "uint8")
    assert_gives(graph, {"x": [0, 255], "s": [2]}, [[0, 58, 197, 255]])


def test_a_nan_stays_in_its_image_when_sizes_come_at_run_time():
    graph = (
        '(float[2,1] x, int64[2] s) => (float[2,2] y) {y = Resize <mode = "linear"> (x, "", "", s)}'
    )
    assert_gives(graph, {"x": [1, nan], "s": [2, 2]}, [[1, 1, nan, nan]])


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_each_result_passes_on_a_gradient_of_one(mode):
    x = paddle.to_tensor([1.0, 2.0, 4.0], stop_gradient=False)
    layer = convfuzz.convert(parsed(by_scale(f'<mode = "{mode}">', 3, 6)))
    layer(x, np.float32([2])).sum().backward()
    assert x.grad.sum().item() == pytest.approx(6)


@pytest.mark.parametrize(
    ("attributes", "scale", "cause"),
    [
        ("", 0, "positive"),
        ("", nan, "positive"),
        ('<mode = "area">', 2, "mode must be"),
        ('<coordinate_transformation_mode = "tf_crop_and_resize">', 2, "needs a roi"),
    ],
)
def test_refusals(attributes, scale, cause):
    model = parsed(by_scale(attributes, 1, "n"))
    with pytest.raises(ValueError, match=cause):
        results(model, feeds_for(model, {"x": [1], "s": [scale]}), "eager")


@pytest.mark.parametrize(
    ("transform", "expected"),
    [("pytorch_half_pixel", [1, 5]), ("half_pixel", [2.5, 6.5]), ("asymmetric", [1, 5])],
)
def test_a_row_is_resized_to_one_pixel(transform, expected):
    graph = f"""(float[1,1,2,4] x, int64[4] s) => (float[a,b,c,d] y) {{
        y = Resize <mode="linear", coordinate_transformation_mode="{transform}"> (x, "", "", s)}}"""
    inputs = {"x": np.arange(1, 9).reshape(1, 1, 2, 4), "s": [1, 1, 2, 1]}
    assert_gives(graph, inputs, [np.reshape(expected, (1, 1, 2, 1))])
