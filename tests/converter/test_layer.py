"""A converted model does what Paddle's users expect of any layer."""

import copy
import pickle
import unittest

import numpy as np
import onnx.backend.test
import paddle
import pytest
from onnx import helper
from paddle.static import InputSpec

import convfuzz
from convfuzz import backend
from models import parsed

X = np.array([[1, -2], [0.5, 3], [0, 4]], np.float32)
NET = """(float[n,2] x) => (float[n,2] y) <float[2,2] w = {1, 2, 3, 4}> {
    h = MatMul(x, w)  y = Softmax(h) }"""
NORM = """(float[n,2] x) => (float[n,2] y)
    <float[2] s = {1, 1}, float[2] b = {0, 0}, float[2] m = {0, 0}, float[2] v = {1, 1}> {
    y = BatchNormalization<momentum = 0.5>(x, s, b, m, v) }"""
RMS = """(float[n,2] x) => (float[n,2] y)
    <float[1] two = {2}, float[1] eps = {1e-6}, float[2] w = {1, 1}, float hi = {6}> {
    p = Pow(x, two)  m = ReduceMean<axes = [-1]>(p)  a = Add(m, eps)  s = Sqrt(a)  n = Div(x, s)
    k = Mul(n, w)  y = Clip(k, "", hi) }"""


def trained(layer):
    return [name for name, x in layer.named_parameters() if not x.stop_gradient]


@pytest.mark.parametrize(
    ("constant", "nodes", "trains"),
    [
        ("float[2,2] {1, 2, 3, 4}", "y = MatMul(x, c)", True),
        ("float[2,2] {0, 0, 0, 0}", "t = Transpose(c)  y = Gemm(x, t)", True),
        ("float16[2] {0, 0}", "t = Cast<to = 1>(c)  y = Add(x, t)", True),
        ("float[2] {1, 2}", "t = Exp(c)  y = Mul(x, t)", True),
        ("float[1] {0.25}", "y = PRelu(x, c)", True),
        ("float[1] {0.94}", "y = Mul(c, x)", True),
        ("float[1,2] {1, 2}", "y = Concat<axis = 0>(c, x)", True),
        ("float[1,2] {0, 0}", "y = Concat<axis = 0>(c, x)", False),
        ("float {0.5}", "y = Mul(x, c)", False),
        ("float[1] {1e-6}", "t = Add(x, c)  y = Div(x, t)", False),
        ("float[2] {2, 3}", "t = Mul(x, c)  y = Pow(t, c)", False),
        ("float[2] {0.48, 0.45}", "y = Sub(x, c)", False),
        ("float[2] {0, -10000}", "t = Add(x, c)  y = Softmax(t)", False),
        ("float[2] {1, 2}", 'y = Resize(x, "", c)', False),
        ("float[2] {1, 2}", "t = Cast<to = 7>(c)  y = Tile(x, t)", False),
        ("float[2] {1, 2}", "q = QuantizeLinear(x, c)  y = DequantizeLinear(q, c)", False),
    ],
)
def test_use_decides_what_trains(constant, nodes, trains):
    kind, values = constant.split(" ", 1)
    for graph in (
        f"(float[n,2] x) => (y) <{kind} c = {values}> {{ {nodes} }}",
        f"(float[n,2] x) => (y) {{ c = Constant<value = {constant}>()  {nodes} }}",
    ):
        assert trained(convfuzz.convert(parsed(graph))) == ["c"] * trains


def test_the_caller_may_choose_what_trains():
    model = parsed(RMS, 17)

    assert trained(convfuzz.convert(model)) == ["w"]
    assert trained(convfuzz.convert(model, trainable=["eps"])) == ["eps"]
    assert trained(convfuzz.convert(model, trainable="all")) == ["two", "eps", "w", "hi"]
    assert trained(convfuzz.convert(parsed(NORM), trainable="all")) == ["s", "b"]
    with pytest.raises(ValueError, match="cannot train \\['weight'\\]"):
        convfuzz.convert(model, trainable=["weight"])


def test_a_state_dict_of_the_first_release_loads_whole():
    layer = convfuzz.convert(parsed(RMS, 17))
    saved = {"two": [2], "eps": [4], "w": [1, 2], "hi": 0.5}

    report = layer.set_state_dict({k: np.array(v, np.float32) for k, v in saved.items()})

    assert report == ([], [])
    np.testing.assert_allclose(layer(np.array([[-3, 1]], "f")), [[-1, 0.5]], rtol=1e-6)


def test_train_mode_takes_the_batch_and_updates_the_statistics():
    layer = convfuzz.convert(parsed(NORM))
    np.testing.assert_allclose(layer(X), X, rtol=1e-4)

    np.testing.assert_allclose(layer.train()(X), (X - X.mean(0)) / X.std(0), atol=1e-4)

    expected = (X - X.mean(0) / 2) / np.sqrt((1 + X.var(0)) / 2)
    np.testing.assert_allclose(layer.eval()(X), expected, atol=1e-4)


@pytest.mark.parametrize(
    ("node", "opset"), [("Dropout<ratio = 0.75>(x)", 10), ("Dropout<seed = 1>(x, r)", 13)]
)
def test_train_mode_switches_dropout_on(node, opset):
    graph = f"(float[n] x) => (float[n] y) <float r = {{0.75}}> {{ y = {node} }}"
    layer, x = convfuzz.convert(parsed(graph, opset)), paddle.ones([1000])
    paddle.seed(1)
    assert layer(x).tolist() == x.tolist()

    first, second = layer.train()(x).tolist(), layer(x).tolist()

    assert set(first) == {0, 4} and 200 < first.count(4) < 300 and first != second


class WithHead(paddle.nn.Layer):
    def __init__(self, graph):
        super().__init__()
        self.body, self.head = convfuzz.convert(parsed(graph)), paddle.nn.Linear(2, 1)

    def forward(self, x):
        return self.head(self.body(x=x))


SAVED = {
    "weights": NET,
    "statistics": NORM,
    "the input itself": "(float[n,2] x) => (float[n,2] y) { y = Identity(x) }",
    "an unused input": "(float[n,2] x) => (float[1,2] w) <float[1,2] w = {1, 2}> {}",
    "a rank that takes two tries": """(float[n,2] x) => (float[n,2] y) <int64[1] a = {1}> {
        m = ReduceMax<keepdims = 1>(x, a)  s = Squeeze(m)  u = Unsqueeze(s, a)  y = Add(x, u) }""",
    "constants that are not inline": """(float[n,2] x) => (float[n,2] y) <int64[2] i = {1, 0}> {
        g = Gather<axis = 1>(x, i)  low = Constant<value = float {-inf}>()  y = Max(g, low) }""",
    "settings": """(float[n,2] x) => (float[m,2] y) <float[2] s = {2, 1}> {
        y = Resize<mode = "linear">(x, "", s) }""",
    "control flow": """(float[n,2] x) => (float[n,2] y) <float[2] w = {2, 3}, int64 one = {1}> {
        s = Shape<end = 1>(x)  n = Squeeze(s)  many = Greater(n, one)
        y = If(many) <
            then_branch = t () => (float[n,2] a) { a = Loop(n, "", x) <body = b
                (int64 i, bool c, float[n,2] v) => (bool d, float[n,2] u) {
                    d = Identity(c)  u = Mul(v, w) }> },
            else_branch = e () => (float[n,2] b) { b = Neg(x) }> }""",
}


@pytest.mark.parametrize("name", SAVED)
def test_jit_saves_it_alone_or_under_a_head(name, tmp_path):
    for layer in (convfuzz.convert(parsed(SAVED[name])), WithHead(SAVED[name]).eval()):
        keys = list(layer.state_dict())
        paddle.jit.save(layer, str(tmp_path / "model"), input_spec=[InputSpec([None, 2])])
        loaded = paddle.jit.load(str(tmp_path / "model"))

        for x in map(
            paddle.to_tensor, (X, np.tile(X, (2, 1)) if "Squeeze(m)" in SAVED[name] else X[:1])
        ):
            np.testing.assert_allclose(loaded(x), layer(x), rtol=1e-5, atol=1e-6)
        assert list(layer.state_dict()) == keys
    convfuzz.export(parsed(SAVED[name]), tmp_path / "export")  # Paddle's mode is as it was.
    assert paddle.in_dynamic_mode()


def test_jit_save_refuses_one_spec_for_two_inputs(tmp_path):
    layer = convfuzz.convert(parsed("(float[n] a, float[n] b) => (float[n] y) { y = Sub(a, b) }"))

    with pytest.raises(ValueError, match="an InputSpec of its own"):
        paddle.jit.save(layer, str(tmp_path / "model"), input_spec=[InputSpec([None])] * 2)


@pytest.mark.parametrize("full_graph", [False, True])
@pytest.mark.parametrize("graph", [NET, NORM], ids=["weights", "statistics"])
def test_it_trains_alike_under_to_static(graph, full_graph):
    paddle.seed(1)
    eager = WithHead(graph).train()
    static = paddle.jit.to_static(copy.deepcopy(eager), full_graph=full_graph, backend=None)

    for layer in (eager, static):
        optimizer = paddle.optimizer.SGD(0.1, parameters=layer.parameters())
        for _ in range(2):
            layer(paddle.to_tensor(X)).square().sum().backward()
            optimizer.step()
            optimizer.clear_grad()

    for key, x in static.state_dict().items():
        np.testing.assert_allclose(x, eager.state_dict()[key], atol=1e-5)


@pytest.mark.parametrize("copied", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_has_the_current_weights_and_trains_alone(copied):
    model = parsed("(float[2] t0) => (float[2] t600) <float[2] w = {1, 2}> { t1 = Mul(t0, w) }")
    model.graph.node.extend(
        helper.make_node("Abs", [f"t{i}"], [f"t{i + 1}"]) for i in range(1, 600)
    )
    layer, x = convfuzz.convert(model), paddle.ones([2])
    model.Clear()
    layer.set_state_dict({"w": paddle.to_tensor([3.0, 4.0])})

    other = copied(layer)
    other(x).sum().backward()
    paddle.optimizer.SGD(1.0, parameters=other.parameters()).step()

    assert (layer(x).tolist(), other(x).tolist()) == ([3, 4], [2, 3])


def test_print_and_summary_describe_the_model():
    layer = convfuzz.convert(parsed(NORM))

    assert paddle.summary(layer, (3, 2)) == {"total_params": 8, "trainable_params": 4}
    for part in ("input x: float32[n, 2]", "4 trainable, 4 frozen", "1 BatchNormalization"):
        assert part in str(layer)


def test_no_result_shares_memory_with_a_stored_value():
    graph = """(float[1] x) => (a, b, s) <float[2] w = {1, 2}, int64[2] b = {3, 4}> {
        a = Flatten(w)  s = SequenceConstruct(w) }"""
    layer = convfuzz.convert(parsed(graph))

    with paddle.no_grad():
        a, b, [c] = layer(paddle.ones([1]))
        for result in (a, b, c):
            result.zero_()

    assert [y.tolist() for y in layer(paddle.ones([1]))[:2]] == [[[1], [2]], [3, 4]]


DEFAULTS = """(int64[1] axes, float[2] self, float[2] w) => (y)
    <int64[1] axes = {0}, float[2] w = {1, 2}> {
    a = Identity(axes)  m = Mul(self, w)  y = Unsqueeze(m, a) }"""


def test_an_input_with_a_default_is_fed_by_name():
    layer, x = convfuzz.convert(parsed(DEFAULTS)), np.ones(2, np.float32)
    layer.set_state_dict({"w": 3 * x})

    assert layer(x).tolist() == layer.outputs(self=x)[0].tolist() == [[3, 3]]
    assert layer(x, axes=np.array([1])).tolist() == [[3], [3]]
    assert backend.run_model(parsed(DEFAULTS), {"self": x, "w": 5 * x})[0].tolist() == [[5, 5]]
    for wrong in (lambda: layer(x, x), lambda: layer(w=x), lambda: layer(x, other=x)):
        with pytest.raises(ValueError, match=r"takes the inputs \['self'\], and by name"):
            wrong()
    with pytest.raises(ValueError, match="both by position and by name"):
        layer.outputs(x, self=x)


def test_the_backend_says_what_it_can_run():
    strings = parsed("(string[1] s) => (string[1] y) { y = StringConcat(s, s) }", 20)

    assert backend.is_compatible(parsed(NET))
    assert not backend.is_compatible(parsed(NET), "CUDA") and not backend.is_compatible(strings)


def test_run_node_holds_results_to_outputs_info():
    node = helper.make_node("Add", ["x", "x"], ["y"])

    assert (
        backend.run_node(node, [X, X], "CPU", [(X.dtype, X.shape)])[0].tolist() == (2 * X).tolist()
    )
    with pytest.raises(ValueError, match=r"outputs_info says int64\[3, 2\]"):
        backend.run_node(node, [X, X], outputs_info=[(np.int64, X.shape)])


def test_onnxs_own_runner_takes_the_backend(monkeypatch):
    # The node tests take seconds to build, and test_node_tests.py runs them.
    runner, load = onnx.backend.test.runner, onnx.backend.test.runner.load_model_tests
    monkeypatch.setattr(
        runner, "load_model_tests", lambda kind: [] if kind == "node" else load(kind=kind)
    )
    suite = onnx.backend.test.BackendTest(backend).include("test_(sign|shrink|sequence_model1)")

    result = suite.test_suite.run(unittest.TestResult())

    assert result.wasSuccessful() and result.testsRun - len(result.skipped) == 3
