import numpy as np
import paddle
import pytest

import convfuzz
from convfuzz.converter.inference import predictor
from models import assert_gives, feeds_for, parsed

LOOP_INPUTS = "int64 i, bool c"


def exported(graph, folder):
    """A function from inputs to lists of values, which reuses one predictor."""
    model = parsed(graph)
    convfuzz.export(model, folder)
    run = predictor(folder)
    return lambda **inputs: [y.tolist() for y in run(list(feeds_for(model, inputs).values()))]


@pytest.mark.parametrize(("trips", "expected"), [(0, [1, 2]), (1, [2, 1]), (2, [1, 2])])
def test_loop_variables_may_swap(trips, expected):
    graph = f"""(int64 m, float a, float b) => (float p, float q) {{
        p, q = Loop(m, "", a, b) <body = g ({LOOP_INPUTS}, float u, float v) => (c, v, u) {{}}>
    }}"""
    assert_gives(graph, {"m": trips, "a": 1, "b": 2}, expected)


def test_scan_outputs_keep_nothing_from_the_run_before(tmp_path):
    run = exported(
        f"""(int64 m, float[n] x) => (float[t, n] y) {{
            y = Loop(m, "") <body = g ({LOOP_INPUTS}) => (c, float[n] s) {{ s = Neg(x) }}>
        }}""",
        tmp_path,
    )
    assert run(m=3, x=[1, 2]) == [[[-1, -2]] * 3]
    assert run(m=2, x=[5]) == [[[-5]] * 2]
    assert run(m=2, x=[]) == [[[], []]]
    assert run(m=0, x=[5]) == [[]]
    assert run(m=1, x=[7]) == [[[-7]]]


def test_an_inner_loop_starts_its_scan_output_afresh():
    graph = f"""(int64 m, int64[0] none) => (int64[6] y) {{
        y = Loop(m, "", none) <body = g ({LOOP_INPUTS}, int64[] all) => (c, int64[] more) {{
            left = Sub(m, i)
            part = Loop(left, "") <body = h (int64 j, bool d) => (d, int64 s) {{ s = Add(j, i) }}>
            more = Concat <axis = 0> (all, part)
        }}>
    }}"""
    assert_gives(graph, {"m": 3, "none": []}, [[0, 1, 2, 1, 2, 2]])


def test_a_state_may_shrink_to_nothing(tmp_path):
    run = exported(
        f"""(int64 m, float[2] x) => (float[n] y) <int64[1] a = {{1}}, int64[1] z = {{9}}> {{
            y = Loop(m, "", x) <body = g ({LOOP_INPUTS}, float[] v) => (c, float[] w) {{
                w = Slice(v, a, z)
            }}>
        }}""",
        tmp_path,
    )
    assert [run(m=m, x=[1, 2]) for m in (1, 2, 3, 0)] == [[[2]], [[]], [[]], [[1, 2]]]


def test_a_branch_may_give_an_empty_tensor(tmp_path):
    run = exported(
        """(bool c, int8[2, 1] a, int8[0, 1] b) => (int8[n, 1] y) {
            y = If(c) <
                then_branch = t () => (p) { p = Identity(a) },
                else_branch = e () => (q) { q = Identity(b) }
            >
        }""",
        tmp_path,
    )
    assert [run(c=c, a=[1, 2], b=[]) for c in (True, False)] == [[[[1], [2]]], [[]]]


def test_a_branch_that_cannot_run_fails_only_when_taken(tmp_path):
    run = exported(
        """(bool c, float[2] x) => (float[2] y) <int64[1] axes = {0}> {
            y = If(c) <
                then_branch = t () => (p) { p = Squeeze(x, axes) },
                else_branch = e () => (q) <float[2] w = {10, 20}> { q = Add(x, w) }
            >
        }""",
        tmp_path,
    )
    assert run(c=False, x=[1, 2]) == [[11, 22]]
    with pytest.raises(RuntimeError, match="cannot squeeze"):
        run(c=True, x=[1, 2])


def test_a_loop_without_trips_finds_the_type_of_an_undeclared_scan_output():
    graph = f"""(int64 m, int32[2] x) => (int32[0, 2] y) {{
        y = Loop(m, "") <body = g ({LOOP_INPUTS}) => (c, s) {{ s = Neg(x) }}>
    }}"""
    assert_gives(graph, {"m": 0, "x": [1, 2]}, [[]])


def test_scan_8_reverses_each_sequence_within_its_own_length():
    graph = """(int64[2] n, float[2, 3] x) => (float[2, 3] y) {
        y = Scan(n, x) <
            num_scan_inputs = 1, directions = [1], body = g (float v) => (float w) { w = Neg(v) }
        >
    }"""
    assert_gives(graph, {"n": [3, 2], "x": [1, 2, 3, 4, 5, 6]}, [[-3, -2, -1, -5, -4, 0]], 8)


def test_gradients_reach_a_weight_inside_a_loop():
    graph = f"""(int64 m, float x) => (float y) {{
        y = Loop(m, "", x) <
            body = g ({LOOP_INPUTS}, float v) => (c, float u) <float w = {{2}}> {{ u = Mul(v, w) }}
        >
    }}"""
    layer = convfuzz.convert(parsed(graph), trainable="all")
    layer(paddle.to_tensor(3), paddle.to_tensor(1.0)).backward()
    assert [w.grad.item() for w in layer.parameters()] == [12]


@pytest.mark.parametrize(
    ("node", "problem"),
    [
        (f'Loop("", "", a) <body = g ({LOOP_INPUTS}, v) => (c, v) {{}}>', "never end"),
        (f'Loop("", "", a, b) <body = g ({LOOP_INPUTS}, v) => (c, v) {{}}>', "4 inputs"),
        ("Scan(a, b) <num_scan_inputs = 2, body = g (u, v) => (u) {}>", "differ in length"),
    ],
)
def test_refusals(node, problem):
    model = parsed(f"(float[2] a, float[3] b) => (y) {{ y = {node} }}")
    with pytest.raises(ValueError, match=problem):
        convfuzz.backend.prepare(model).run([np.ones(2, "f"), np.ones(3, "f")])


def test_an_if_whose_condition_comes_from_constants_loads():
    graph = """(float[1] x) => (float[1] y) <float w = {2}> {
        limit = Constant<value_int = 1>()  cast = CastLike(limit, x)  c = Greater(w, cast)
        y = If(c) <then_branch = a () => (float[1] p) { p = Neg(x) },
                   else_branch = b () => (float[1] q) { q = Abs(x) }> }"""

    assert_gives(graph, {"x": [3]}, [[-3]])


def test_a_loop_may_join_the_tensors_that_are_also_joined_outside_it():
    graph = """(float[1,2] x, int64 n) => (float[2,2] y, float[1,4] z) {
        a = Abs(x)  b = Neg(x)  y = Concat<axis = 0>(a, b)  s = Concat<axis = 1>(x, x)
        z = Loop(n, "", s) <body = g (int64 i, bool c, float[1,4] u) => (bool c, float[1,4] v) {
            p = Concat<axis = 1>(a, b)  v = Add(u, p) }> }"""

    assert_gives(graph, {"x": [1, 2], "n": 3}, [[1, 2, -1, -2], [4, 8, -2, -4]])


def test_each_trip_may_replace_a_scalar_state_with_the_same_outer_vector():
    graph = """(bool go, double[k] x, double s) => (double[m] y) <int64 n = {3}> {
        y = Loop(n, go, s) <body = g (int64 i, bool c, double[] u) => (bool d, double[] v) {
            d = Identity(c)  v = Identity(x) }> }"""

    assert_gives(graph, {"go": True, "x": [1, 2], "s": 5}, [[1, 2]])
