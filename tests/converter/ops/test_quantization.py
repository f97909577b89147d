import numpy as np
import pytest

from models import assert_gives, feeds_for, parsed, results


def test_ties_round_to_even_before_the_zero_point_is_added():
    graph = "(float[5] x, float s, int8 z) => (int8[5] y) { y = QuantizeLinear(x, s, z) }"
    inputs = {"x": [1, 3, 5, np.inf, -1e30], "s": 2, "z": 1}
    assert_gives(graph, inputs, [[1, 3, 3, 127, -128]])


def test_the_last_block_may_be_short():
    graph = """(uint8[1, n] x, float[1, 2] s) => (float[1, 3] y) {
        y = DequantizeLinear <block_size = 2> (x, s)
    }"""
    assert_gives(graph, {"x": [[1, 2, 3]], "s": [1, 10]}, [[1, 2, 30]])


def test_all_zeros_have_a_scale_of_one():
    graph = "(float[2] x) => (uint8[2] y, float s, uint8 z) { y, s, z = DynamicQuantizeLinear(x) }"
    assert_gives(graph, {"x": [0, 0]}, [[0, 0], 1, 0])


def test_a_group_of_63_bits_is_packed_exactly():
    graph = """(uint8[9] x, int64 n) => (uint8[8] y, uint8[9] back) {
        y = Pack <radix = 127, group_size = 9> (x)
        back = Unpack <radix = 127, group_size = 9> (y, n)
    }"""
    packed = list((127**9 - 1).to_bytes(8, "little"))
    assert_gives(graph, {"x": [126] * 9, "n": 9}, [packed, [126] * 9], 29)


@pytest.mark.parametrize("scale", [-1.5, 6e-8, np.inf, np.nan])
def test_a_block_s_scale_is_read_as_a_half(scale):
    graph = """(uint8[34] x) => (float[32] y) {
        y = DequantizePacked <format = "gguf:q8_0", shape = [32]> (x)
    }"""
    block = [*np.array(scale, "<f2").tobytes(), *[129] * 32]
    assert_gives(graph, {"x": block}, [[-127 * float(np.float16(scale))] * 32], 29)


@pytest.mark.parametrize(
    ("node", "problem"),
    [
        ("DequantizeLinear <axis = 0> (x, s)", "does not broadcast"),
        ("Pack <bits = 2, radix = 3, group_size = 5> (x)", "either bits"),
        ("Unpack <bits = 4> (x, n)", "does not hold 9 codes"),
        ('DequantizePacked <format = "gguf:q4_0", shape = [32]> (x)', "takes 18 bytes"),
    ],
)
def test_refusals(node, problem):
    model = parsed(f"(uint8[3] x, float[2] s, int64 n) => (y) {{ y = {node} }}", 29)
    with pytest.raises(ValueError, match=problem):
        results(model, feeds_for(model, {"x": [0, 1, 2], "s": [1, 1], "n": 9}), "eager")


def test_a_tiny_range_is_not_taken_for_none():
    graph = "(float[2] x) => (uint8[2] y, float s, uint8 z) {y, s, z = DynamicQuantizeLinear(x)}"

    assert_gives(graph, {"x": [-51 * 2.0**-90, 204 * 2.0**-90]}, [[0, 255], 2.0**-90, 51])
