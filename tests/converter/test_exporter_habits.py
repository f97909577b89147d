"""What onnxruntime takes from real exporters, beyond the letter of the spec."""

import numpy as np
import onnx
import pytest

import convfuzz
from models import MODES, assert_gives, parsed, results


@pytest.mark.parametrize("mode", MODES)
def test_a_function_keeps_the_meaning_of_its_own_opset(mode):
    model = onnx.parser.parse_model("""<ir_version: 8, opset_import: ["": 18, "my": 1]>
        g (float[1,2,2] x) => (float[1,2,2] old, float[1,2,2] new) {
            old = my.Soft(x)  new = Softmax<axis=1>(x) }
        <domain: "my", opset_import: ["": 11]>
        Soft (a) => (b) { b = Softmax<axis=1>(a) }""")

    old, new = results(model, {"x": np.zeros((1, 2, 2), np.float32)}, mode)

    assert (old.ravel().tolist(), new.ravel().tolist()) == ([0.25] * 4, [0.5] * 4)


def test_an_stft_takes_a_signal_of_rank_2():
    graph = """(float[1,4] x) => (float[1,2,2,2] y) <int64 two = {2}> {
        y = STFT(x, two, "", two) }"""

    assert_gives(graph, {"x": [1, 2, 4, 7]}, [[3, 0, -1, 0, 11, 0, -3, 0]])


@pytest.mark.parametrize("limit", ["n", '""'])
def test_a_loop_without_a_condition_obeys_that_of_its_body(limit):
    graph = f"""(int64 n, int64 last) => (int64[t] y) {{ y = Loop({limit}, "") <body = b
        (int64 i, bool c) => (bool on, int64 j) {{ on = Less(i, last)  j = Identity(i) }}> }}"""

    assert_gives(graph, {"n": 20, "last": 2}, [[0, 1, 2]])


def test_a_loop_gives_its_counters_in_the_rank_that_its_body_declares():
    graph = """(int64 n) => (int64[t,1] y, bool[t,1] z) { y, z = Loop(n, "") <body = b
        (int64[1] i, bool[1] c) => (bool[1] on, int64[1] i, bool[1] c) { on = Identity(c) }> }"""

    assert_gives(graph, {"n": 2}, [[[0], [1]], [[True], [True]]])


@pytest.mark.parametrize(("split", "shape"), [(1, "2"), (2, "2,2")])
def test_a_split_by_one_drops_the_axis_without_keepdims(split, shape):
    graph = f"""(float[2,2] x, int64 n) => (float[{shape}] y) <int64 first = {{0}}> {{
        s = SplitToSequence<axis = 1, keepdims = 0>(x, n)  y = SequenceAt(s, first) }}"""

    assert_gives(graph, {"x": [1, 2, 3, 4], "n": split}, [[1, 3] if split == 1 else [1, 2, 3, 4]])


@pytest.mark.parametrize("trips", [0, 1, 3])
def test_a_state_that_nothing_reads_may_start_as_a_scalar(trips):
    graph = """(float[2] x, int64 n) => (float[2] y, float[t,2] z) <float none = {0}> {
        y, unread, z = Loop(n, "", x, none) <body = b (int64 i, bool c, float[2] p, float[] q)
            => (bool c, float[2] r, float[] s, float[2] e) {
            r = Add(p, x)  s = Add(q, x)  e = Neg(s) }> }"""
    rows = np.outer(-1 - np.arange(trips), [1, 2])

    assert_gives(graph, {"x": [1, 2], "n": trips}, [[trips + 1, 2 * trips + 2], rows])


def test_an_accumulator_may_start_as_a_scalar():
    graph = """(float[2] x, int64 n) => (float[2] y) <float zero = {0}> { y = Loop(n, "", zero)
        <body = b (int64 i, bool c, float[] p) => (bool c, float[] q) { q = Add(p, x) }> }"""

    assert_gives(graph, {"x": [1, 2], "n": 3}, [[3, 6]])
    with pytest.raises(NotImplementedError, match="another rank"):
        results(parsed(graph), {"x": np.ones(2, np.float32), "n": np.array(0)}, "export")


def test_classical_machine_learning_is_refused_by_name():
    model = parsed("""(float[1,2] x) => (seq(map(int64, float)) y) {
        y = ai.onnx.ml.ZipMap<classlabels_int64s=[0, 1]>(x) }""")

    with pytest.raises(NotImplementedError, match=r"ai\.onnx\.ml\.ZipMap"):
        convfuzz.convert(model)
