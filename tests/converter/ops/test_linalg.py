import numpy as np
import pytest

from models import assert_gives, feeds_for, parsed, results


@pytest.mark.parametrize(("dtype", "large"), [("int32", 2**24 + 1), ("int64", 2**53 + 1)])
def test_integer_matmul_is_exact(dtype, large):
    assert_gives(
        f"({dtype}[1,n] a, {dtype}[n,2] b) => ({dtype}[1,2] y) {{ y = MatMul(a, b) }}",
        {"a": [[large, -3]], "b": [[3, -1], [1, large]]},
        [[3 * large - 3, -4 * large]],
    )


def test_integer_matmul_broadcasts_both_batches():
    assert_gives(
        "(int64[2,1,1,2] a, int64[3,2,1] b) => (int64[2,3,1,1] y) { y = MatMul(a, b) }",
        {"a": [1, 2, 3, 4], "b": [1, 0, 0, 1, 1, 1]},
        [[1, 2, 3, 3, 4, 7]],
    )


def test_gemm_does_not_read_c_when_beta_is_zero():
    assert_gives(
        "(float[2] a, float[2,1] b, float c) => (float[1] y)"
        "{ y = Gemm<beta = 0.0, transA = 1>(a, b, c) }",
        {"a": [1, 2], "b": [3, 4], "c": np.nan},
        [11],
        opset=29,
    )


@pytest.mark.parametrize("inner", ["1001", "k"])
def test_matmul_integer_is_exact_past_float32(inner):
    assert_gives(
        f"(uint8[1,{inner}] a, int8[{inner},1] b, int8 z) => (int32[1,1] y)"
        '{ y = MatMulInteger(a, b, "", z) }',
        {"a": [[255] * 1001], "b": [[127]] * 1001, "z": -128},
        [255 * 255 * 1001],
    )


def test_qlinear_matmul_rounds_ties_to_even_before_the_zero_point():
    assert_gives(
        "(int8[4,1] a, int8[1,1] b, float s, float t, int8 z, uint8 u) => (uint8[4,1] y)"
        "{ y = QLinearMatMul(a, s, z, b, s, z, t, u) }",
        {"a": [1, 3, 5, -100], "b": [1], "s": 1, "t": 2, "z": 0, "u": 1},
        [[1, 3, 3, 0]],
    )


@pytest.mark.parametrize(
    ("equation", "shape", "expected"),
    [("aB,aa", "2", [13, 18]), ("ii,...j->...", "2", [15, 35]), ("ba,Ab", "2,2", [7, 10, 15, 22])],
)
def test_einsum_orders_labels_by_case_and_takes_diagonals(equation, shape, expected):
    assert_gives(
        f'(float[m,n] x) => (float[{shape}] y) {{ y = Einsum<equation = "{equation}">(x, x) }}',
        {"x": [[1, 2], [3, 4]]},
        [expected],
    )


def test_grouped_matmul_serves_a_group_that_no_token_chooses():
    assert_gives(
        "(float[m,1] x, float[3,1,1] w, int64[m,2] g) => (float[2,2,1] y)"
        "{ y = GroupedMatMul(x, w, g) }",
        {"x": [[1], [10]], "w": [2, 3, 4], "g": [[2, 0], [0, 2]]},
        [[4, 2, 20, 40]],
        opset=29,
    )


@pytest.mark.parametrize(
    ("node", "message"),
    [
        ("MatMul(x, x)", "rows of length 3 by columns of length 2"),
        ("Gemm<transB = 1>(x, x, x)", "does not broadcast"),
        ('Einsum<equation = "ii">(x)', "sizes 2 and 3"),
        ('Einsum<equation = "ij,ji">(x, x)', "stands for sizes"),
        ("Det(x)", "square"),
        ("GroupedMatMul(x, w, g)", "out of range"),
    ],
)
def test_refusals(node, message):
    model = parsed(
        f"(float[m,n] x, float[1,3,1] w, int64[2,1] g) => (float[p,q] y) {{ y = {node} }}", 29
    )
    feeds = feeds_for(model, {"x": np.ones((2, 3)), "w": [1, 1, 1], "g": [0, -1]})
    with pytest.raises(ValueError, match=message):
        results(model, feeds, "eager")


@pytest.mark.parametrize(("batch", "inner"), [(0, 1), (2, 0)])
def test_batches_of_two_ranks_broadcast_when_an_operand_is_empty_at_run_time(batch, inner):
    graph = "(float[n,1,1,k] a, float[2,k,1] b) => (float[n,2,1,1] y) { y = MatMul(a, b) }"
    inputs = {"a": np.ones((batch, 1, 1, inner)), "b": np.ones((2, inner, 1))}

    assert_gives(graph, inputs, [np.zeros((batch, 2, 1, 1))])


def test_a_vector_has_one_zero_point_even_if_its_length_is_symbolic():
    graph = "(int8[1] a, int8[1,1] b, int8[n] z) => (int32[1] y) { y = MatMulInteger(a, b, z) }"

    assert_gives(graph, {"a": [5], "b": [2], "z": [1]}, [[8]])
