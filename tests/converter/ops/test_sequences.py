import pytest

from models import MODES, assert_gives, feeds_for, parsed, results


@pytest.mark.parametrize(("position", "expected"), [(0, [9, 1, 2, 3]), (-1, [1, 9, 2, 3])])
def test_a_position_may_be_known_only_at_run_time(position, expected):
    graph = """(int8[1] a, int8[2] b, int8[1] new, int32 p) => (int8[4] y) {
        s = SequenceConstruct(a, b)
        t = SequenceInsert(s, new, p)
        y = ConcatFromSequence <axis = 0> (t)
    }"""
    assert_gives(graph, {"a": [1], "b": [2, 3], "new": [9], "p": position}, [expected])


def test_parts_of_run_time_lengths_split_and_join_along_an_inner_axis():
    graph = """(float[2, 4] x, int64[n] lengths) => (float[2, 3] y, float[2, 1] first) {
        zero = Constant <value_int = 0> ()
        s = SplitToSequence <axis = 1> (x, lengths)
        first = SequenceAt(s, zero)
        rest = SequenceErase(s, zero)
        y = ConcatFromSequence <axis = 1> (rest)
    }"""
    inputs = {"x": range(8), "lengths": [1, 2, 0, 1]}
    assert_gives(graph, inputs, [[1, 2, 3, 5, 6, 7], [0, 4]])


def test_a_loop_may_empty_a_sequence():
    graph = """(int64 m, float a) => (int64 y) {
        s = SequenceConstruct(a, a)
        t = Loop(m, "", s) <body = g (int64 i, bool c, u) => (c, v) { v = SequenceErase(u) }>
        y = SequenceLength(t)
    }"""
    assert_gives(graph, {"m": 2, "a": 1}, [0])


def test_a_loop_may_read_an_optional_that_starts_empty():
    graph = """(int64 m, float x) => (float y) {
        none = Optional <type = float> ()
        last = Loop(m, "", none) <body = g (int64 i, bool c, o) => (c, next) {
            has = OptionalHasElement(o)
            sum = If(has) <
                then_branch = t () => (p) { v = OptionalGetElement(o) p = Add(v, x) },
                else_branch = e () => (q) { q = Identity(x) }
            >
            next = Optional(sum)
        }>
        y = OptionalGetElement(last)
    }"""
    assert_gives(graph, {"m": 3, "x": 2}, [6])


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("position", [2, -3])
def test_a_position_out_of_range_is_refused(mode, position):
    model = parsed("(float a, int64 p) => (y) { s = SequenceConstruct(a, a) y = SequenceAt(s, p) }")
    with pytest.raises((ValueError, RuntimeError), match=r"SequenceAt 11 node .*out of range"):
        results(model, feeds_for(model, {"a": 1, "p": position}), mode)


@pytest.mark.parametrize(
    ("nodes", "problem"),
    [
        ("o = Optional <type = float> () y = OptionalGetElement(o)", "optional is empty"),
        ("s = SequenceEmpty() y = ConcatFromSequence <axis = 0> (s)", "sequence is empty"),
        ("n = Constant <value_ints = [1, 2]> () y = SplitToSequence(x, n)", "does not split"),
    ],
)
def test_refusals(nodes, problem):
    model = parsed(f"(float[2] x) => (y) {{ {nodes} }}")
    with pytest.raises(ValueError, match=problem):
        results(model, feeds_for(model, {"x": [1, 2]}), "eager")
