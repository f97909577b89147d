"""Corners of the ops that read or write the elements that another tensor points at."""

import numpy as np
import paddle
import pytest

import convfuzz
from convfuzz.converter.errors import ModelError
from models import assert_gives, feeds_for, parsed, results

MOST = 2**63 - 1


def scatter(dtype, reduction):
    return f"""({dtype}[2] x, int64[3] i, {dtype}[3] u) => ({dtype}[2] y)
        {{ y = ScatterElements<reduction = "{reduction}">(x, i, u) }}"""


@pytest.mark.parametrize(
    ("dtype", "reduction", "data", "updates", "expected"),
    [
        ("float", "max", [1, 2], [np.nan, 5, 3], [np.nan, 3]),
        ("float", "min", [1, np.nan], [0, 5, 0], [0, np.nan]),
        ("int64", "mean", [MOST, -2], [MOST, MOST - 1, 1], [MOST - 1, -1]),
        ("double", "mean", [1.5e308, 1], [1.5e308, 1.5e308, 2], [1.5e308, 1.5]),
    ],
)
def test_scatter_reductions_at_the_extremes(dtype, reduction, data, updates, expected):
    inputs = {"x": data, "i": [0, -2, 1], "u": updates}
    assert_gives(scatter(dtype, reduction), inputs, [expected], opset=29)


def test_scattered_product_has_a_gradient_at_zero():
    data, updates = (paddle.to_tensor(v, stop_gradient=False) for v in ([2.0, 0], [0.0, 5, 0]))
    layer = convfuzz.convert(parsed(scatter("float", "mul")))
    result = layer(data, paddle.to_tensor([0, 0, 1]), updates)
    result.sum().backward()
    assert result.tolist() == [0, 0]
    assert (data.grad.tolist(), updates.grad.tolist()) == ([0, 0], [10, 0, 0])


def test_scatter_nd_with_tuples_of_undeclared_length():
    graph = """(float[2,2] x, int64[m,k] i, float[m,2] u) => (float[2,2] y)
        { y = ScatterND(x, i, u) }"""
    assert_gives(graph, {"x": [1, 2, 3, 4], "i": [[-1]], "u": [[5, 6]]}, [[1, 2, 5, 6]])


def test_gather_of_no_indices_on_an_inner_axis_keeps_its_shape():
    graph = "(float[2,3] x, int64[n] i) => (float[2,0] y) { y = Gather<axis = 1>(x, i) }"
    assert_gives(graph, {"x": range(6), "i": []}, [[]])


@pytest.mark.parametrize(("opset", "expected"), [(9, [0, 0, 0, 0]), (11, [0, 1, 0, 0])])
def test_one_hot_counts_from_the_back_since_version_11(opset, expected):
    graph = """(int64[2] x, int64 depth) => (float[2,2] y) <float[2] values = {0, 1}>
        { y = OneHot(x, depth, values) }"""
    assert_gives(graph, {"x": [-1, -3], "depth": 2}, [expected], opset)


@pytest.mark.parametrize("index", [3, -4, 10**9])
@pytest.mark.parametrize(
    "node",
    [
        "y = Gather<axis = 1>(x, i)",
        "y = GatherElements<axis = 1>(x, i)",
        "y = GatherND(x, i)",
        "y = ScatterElements<axis = 1>(x, i, u)",
        "y = ScatterND(x, i, v)",
    ],
)
def test_an_index_out_of_range_never_reaches_another_row(node, index):
    model = parsed(
        f"""(float[3,3] x, int64[1,2] i, float[1,2] u) => (float[a,b] y) <float[1] v = {{1}}>
        {{ {node} }}"""
    )
    feeds = feeds_for(model, {"x": range(9), "i": [1, index], "u": [1, 2]})
    with pytest.raises(ModelError, match=f"index {index} is out of range"):
        results(model, feeds, "eager")
    refusals = r"Index|Input\(index|node .y.*index is out of range"  # Paddle's own, and ours.
    with pytest.raises((IndexError, RuntimeError, ValueError), match=refusals):
        results(model, feeds, "export")


@pytest.mark.parametrize(
    ("shape", "node", "cause"),
    [
        ((0, 2), "y = Gather(x, i)", "index 1 is out of range"),
        ((1, 2), "y = TensorScatter<axis = 1>(x, x, i)", "write index 1 is out of range"),
        ((2, 2), "y = GatherElements(x, i)", "rank"),
        ((2, 2), "y = ScatterND(x, i, x)", "updates must have shape"),
        ((2, 2), 'y = ScatterND<reduction = "mean">(x, i, x)', "reduction 'mean'"),
    ],
)
def test_invalid_operands_are_refused(shape, node, cause):
    model = parsed(f"(float[m,n] x, int64[1] i) => (float[a,b] y) {{ {node} }}", opset=24)
    with pytest.raises(ModelError, match=cause):
        results(model, feeds_for(model, {"x": np.ones(shape), "i": [1]}), "eager")
