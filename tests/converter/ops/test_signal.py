import pytest

from models import assert_gives, feeds_for, parsed, results


def test_axis_length_and_parts_may_come_at_run_time():
    graph = "(float[2,1,p] x, int64 n, int64 a) => (float[4,1,2] y) {y = DFT(x, n, a)}"
    assert_gives(graph, {"x": [[[1]], [[2]]], "n": 4, "a": -3}, [[3, 0, 1, -2, -1, 0, 1, 2]])


def test_a_one_sided_inverse_ignores_imaginary_parts_at_its_ends():
    graph = "(float[1,2,2] x) => (float[1,2,1] y) {y = DFT <inverse = 1, onesided = 1> (x)}"
    assert_gives(graph, {"x": [4, 9, 2, 9]}, [[3, 1]])


def test_a_transform_reads_the_view_that_a_slice_gives():
    graph = """(float[1,2,3] x) => (float[1,2,2] y) <int64[1] a = {1}, int64[1] b = {3},
        int64[1] axis = {2}> {pairs = Slice(x, a, b, axis)  y = DFT <inverse = 1> (pairs)}"""
    assert_gives(graph, {"x": [9, 1, 2, 9, 3, 6]}, [[2, 4, -1, -2]])


def test_an_stft_keeps_a_bin_that_would_cancel_in_float32():
    model = parsed("(float[1,4,1] x, int64 n) => (float[1,1,3,2] y) {y = STFT(x, n)}")
    (y,) = results(model, feeds_for(model, {"x": [1, -1, 2**-30, 0], "n": 1}), "eager")
    assert y[0, 0, 0, 0] == 2**-30


def test_the_peak_of_an_integer_blackman_window_is_one():
    graph = "(int64 n) => (int32[4] y) {y = BlackmanWindow <output_datatype = 6> (n)}"
    assert_gives(graph, {"n": 4}, [[0, 0, 1, 0]])


@pytest.mark.parametrize(("opset", "edge"), [(28, 4 / 46), (29, 0.08)])
def test_hamming_coefficients_follow_the_version(opset, edge):
    assert_gives("(int64 n) => (float[2] y) {y = HammingWindow(n)}", {"n": 2}, [[edge, 1]], opset)


@pytest.mark.parametrize(
    ("call", "value", "cause"),
    [
        ("DFT(x, n)", 0, "at least 1"),
        ('DFT(x, "", n)', -1, "last axis"),
        ("DFT <inverse = 1, onesided = 1> (x, n)", 2, "must be complex"),
        ("STFT(x, n)", 0, "frame_step"),
        ('STFT(x, n, "", n)', 3, "length of the signal"),
    ],
)
def test_refusals(call, value, cause):
    shape = "a,b,c" if call.startswith("DFT") else "a,b,c,d"
    model = parsed(f"(float[1,2,p] x, int64 n) => (float[{shape}] y) {{y = {call}}}")
    with pytest.raises(ValueError, match=cause):
        results(model, feeds_for(model, {"x": [[[1], [2]]], "n": value}), "eager")
