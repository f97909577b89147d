import numpy as np
import paddle
import pytest

import convfuzz
from convfuzz.converter.inference import predictor
from models import assert_gives, feeds_for, parsed, results

# With weights of 1, this RNN is a running sum.
SUMS = 'hidden_size = 1, direction = "bidirectional", activations = ["Relu", "Relu"]'


def test_one_export_serves_every_length_and_batch(tmp_path):
    graph = (
        "(float[t,n,1] x) => (float[t,2,n,1] y, float[2,n,1] h) <float[2,1,1] w = {1, 1}>"
        f"{{ y, h = RNN<{SUMS}>(x, w, w) }}"
    )
    convfuzz.export(parsed(graph), tmp_path)
    run = predictor(tmp_path)
    for length, batch in [(20, 2), (1, 3), (0, 2), (3, 0), (5, 1)]:
        x = np.arange(length * batch, dtype=np.float32).reshape(length, batch, 1)
        y, h = run([x])
        sums = np.stack([x.cumsum(0), x[::-1].cumsum(0)[::-1]], 1)
        np.testing.assert_array_equal(y, sums, strict=True)
        np.testing.assert_array_equal(h, np.stack([x.sum(0)] * 2), strict=True)


def test_the_reverse_direction_starts_at_the_end_of_each_sequence():
    assert_gives(
        "(float[2,t,1] x, float[2,1,1] w, int32[2] n) => (float[2,3,2,1] y, float[2,2,1] h)"
        f'{{ y, h = RNN<{SUMS}, layout = 1>(x, w, w, "", n) }}',
        {"x": [[[1], [2], [np.nan]], [[1], [2], [4]]], "w": [1, 1], "n": [2, 3]},
        [[1, 3, 3, 2, 0, 0, 1, 7, 3, 6, 7, 4], [3, 3, 7, 7]],
    )


def test_only_activations_that_take_an_alpha_consume_one():
    assert_gives(
        "(double[1,1,1] x, double[1,3,1] w) => (double[1,1,1,1] y)"
        '{ y = GRU<activations = ["Sigmoid", "LeakyRelu"], activation_alpha = [0.25]>(x, w, w) }',
        {"x": [1], "w": [0, 0, -8]},
        [-1],
    )


def test_gradients_reach_every_time_step():
    graph = (
        "(float[t,1,1] x) => (float[t,2,1,1] y) <float[2,1,1] w = {1, 1}>"
        f"{{ y = RNN<{SUMS}>(x, w, w) }}"
    )
    x = paddle.to_tensor([[[1.0]], [[2.0]], [[3.0]]], stop_gradient=False)
    convfuzz.convert(parsed(graph))(x)[:, 0].sum().backward()
    assert x.grad.flatten().tolist() == [3, 2, 1]


def plain_model(op, gates, dtype):
    extra = ", linear_before_reset = 1" * (op == "GRU")
    return parsed(
        f"({dtype}[t,n,3] x, {dtype}[2,{2 * gates},3] w, {dtype}[2,{2 * gates},2] r,"
        f" {dtype}[2,{4 * gates}] b, {dtype}[2,n,2] s) => ({dtype}[t,2,n,2] y, {dtype}[2,n,2] h)"
        f'{{ y, h = {op}<hidden_size = 2, direction = "bidirectional"{extra}>(x, w, r, b, "", s) }}'
    )


def plain_inputs(gates, length, batch):
    shapes = (length, batch, 3), (2, 2 * gates, 3), (2, 2 * gates, 2), (2, 4 * gates), (2, batch, 2)
    random = np.random.default_rng(0)
    return [random.normal(size=shape).astype(np.float32) for shape in shapes]


each_op = pytest.mark.parametrize(("op", "gates"), [("RNN", 1), ("GRU", 3), ("LSTM", 4)])


@each_op
@pytest.mark.parametrize(("output", "trained"), [(0, range(5)), (1, range(5)), (0, [1])])
def test_the_float32_kernel_has_the_gradients_of_the_float64_loop(op, gates, output, trained):
    def gradients(name, dtype):
        arrays = enumerate(plain_inputs(gates, 4, 2))
        inputs = [paddle.to_tensor(a, dtype, stop_gradient=i not in trained) for i, a in arrays]
        convfuzz.convert(plain_model(op, gates, name))(*inputs)[output].square().sum().backward()
        return [inputs[i].grad.numpy() for i in trained]

    pairs = zip(gradients("float", "float32"), gradients("double", "float64"), strict=True)
    for actual, expected in pairs:
        np.testing.assert_allclose(actual, expected, atol=1e-4)


@each_op
def test_an_exported_kernel_serves_empty_inputs_too(op, gates, tmp_path):
    convfuzz.export(plain_model(op, gates, "float"), tmp_path)
    run, loop = predictor(tmp_path), convfuzz.backend.prepare(plain_model(op, gates, "double"))
    for length, batch in [(3, 2), (0, 2), (3, 0), (9, 1)]:
        inputs = plain_inputs(gates, length, batch)
        wanted = loop.run([x.astype(np.float64) for x in inputs])
        for actual, expected in zip(run(inputs), wanted, strict=True):
            np.testing.assert_allclose(actual, expected.astype(np.float32), atol=1e-5, strict=True)


@pytest.mark.parametrize(
    ("node", "message"),
    [
        ('RNN(x, w, w, "", n)', "out of range"),
        ("GRU(x, w, w)", r"W must have shape \[1, 3, 1\]"),
        ('RNN<activations = ["Swish"]>(x, w, w)', "no activation"),
        ('RNN<direction = "up">(x, w, w)', "no direction"),
    ],
)
def test_refusals(node, message):
    model = parsed(
        f"(float[2,1,1] x, float[1,1,1] w, int32[1] n) => (float[2,1,1,1] y) {{ y = {node} }}"
    )
    with pytest.raises(ValueError, match=message):
        results(model, feeds_for(model, {"x": [1, 2], "w": [1], "n": [3]}), "eager")


def test_clip_bounds_the_gates_and_not_the_cell_state():
    graph = """(float[1,1,1] x, float[1,4,1] w) => (float[1,1,1,1] y)
        { y = LSTM<hidden_size = 1, clip = 0.5>(x, w, w, "", "", "", x) }"""

    assert_gives(graph, {"x": [4], "w": [0] * 4}, [[np.tanh(2) / 2]])
