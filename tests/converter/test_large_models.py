"""What only a deep model meets: its program stays short, and it refuses an empty batch."""

import numpy as np
import paddle
import pytest
from onnx import numpy_helper
from paddle.static import InputSpec

import convfuzz
from convfuzz.converter import inference
from convfuzz.converter.inference import op_count, predictor
from models import parsed

CONSTANTS = """<int64[1] zero = {0}, int64[1] one = {1}, int64[1] two = {2}, int64[1] three = {3},
    int64[1] four = {4}, int64[2] heads = {-1, 2}, int64[1] rest = {-1}, float half = {0.5},
    int64[5] twice = {1, 1, 2, 1, 1}>"""
LAYER = """shape{i} = Shape<end=2>(x{i})  split{i} = Concat<axis=0>(shape{i}, heads)
    wide{i} = MatMul(x{i}, w{i})  biased{i} = Add(wide{i}, b)  r{i} = Reshape(biased{i}, split{i})
    q{i} = Transpose<perm=[0,2,1,3]>(r{i})  new{i} = Slice(q{i}, zero, two, one)
    present{i} = Concat<axis=2>(past{i}, new{i})  u{i} = Unsqueeze(present{i}, two)
    e{i} = Expand(u{i}, twice)  n{i} = Shape<end=1>(e{i})  l{i} = Shape<start=3>(e{i})
    to{i} = Concat<axis=0>(n{i}, four, l{i})  v{i} = Reshape(e{i}, to{i})
    t{i} = Transpose<perm=[0,1,3,2]>(v{i})  k{i} = Mul(t{i}, half)  s{i} = MatMul(q{i}, k{i})
    p{i} = Softmax(s{i})  nan{i} = IsNaN(p{i})  o{i} = Sub(half, half)
    c{i} = Where(nan{i}, o{i}, p{i})  a{i} = MatMul(c{i}, v{i})
    j{i} = Transpose<perm=[0,2,1,3]>(a{i})  join{i} = Concat<axis=0>(shape{i}, rest)
    y{i} = Reshape(j{i}, join{i})  gate{i} = MatMul(y{i}, w{i})  up{i} = MatMul(y{i}, w)
    on{i} = Sigmoid(gate{i})  swish{i} = Mul(gate{i}, on{i})  m{i} = Mul(swish{i}, up{i})
    g{i} = Tanh(m{i})  x{next} = Add(x{i}, g{i}) """


def normal(*shape):
    return np.random.default_rng(sum(shape)).standard_normal(shape, "f")


def with_weights(graph, shapes):
    model = parsed(graph)
    model.graph.initializer.extend(
        numpy_helper.from_array(normal(*shape) / 2, name) for name, shape in shapes.items()
    )
    return model


def decoder(layers):
    numbers = range(layers)
    pasts = "".join(f", float[n,2,p,2] past{i}" for i in numbers)
    presents = "".join(f", float[n,2,t,2] present{i}" for i in numbers)
    nodes = "".join(LAYER.format(i=i, next=i + 1) for i in numbers)
    graph = (
        f"(float[n,s,8] x0{pasts}) => (float[n,s,8] x{layers}{presents}) {CONSTANTS} {{{nodes}}}"
    )
    return with_weights(graph, {f"w{i}": (8, 8) for i in numbers} | {"w": (8, 8), "b": (8,)})


def perceptron(layers, start="x0 = Identity(x)"):
    nodes = "".join(f"m{i} = MatMul(x{i}, w) x{i + 1} = Tanh(m{i}) " for i in range(layers))
    graph = f"(float[n,2] x, bool[k] keep) => (float[m,2] x{layers}) {{{start} {nodes}}}"
    return with_weights(graph, {"w": (2, 2)})


def assert_served_like_the_layer(model, served, inputs):
    expected = convfuzz.backend.prepare(model).run(inputs)
    for actual, wanted in zip(served(inputs), expected, strict=True):
        np.testing.assert_allclose(actual, wanted, rtol=1e-3, atol=1e-4, strict=True)


def test_a_decoder_is_served_off_onednn_from_an_empty_cache_on(tmp_path):
    model = decoder(4)
    convfuzz.export(model, tmp_path)
    served = predictor(tmp_path)

    assert "linear_v2" in (tmp_path / "model.json").read_text()
    assert op_count(tmp_path) < 4 * 70
    for batch, past, new in [(1, 0, 3), (2, 3, 1), (1, 4, 1)]:
        x, cache = normal(batch, new, 8), normal(batch, 2, past, 2)
        assert_served_like_the_layer(model, served, [x, *[cache] * 4])
        x[0, 0, 0] = np.nan
        assert_served_like_the_layer(model, served, [x, *[cache] * 4])


def test_only_a_deep_model_refuses_an_empty_batch(tmp_path):
    empty = [normal(0, 2), np.ones(0, bool)]
    convfuzz.export(perceptron(8), tmp_path)
    assert predictor(tmp_path)(empty)[0].shape == (0, 2)

    convfuzz.export(perceptron(9), tmp_path)
    with pytest.raises(NotImplementedError, match="no empty batch"):
        predictor(tmp_path)(empty)


def test_no_detections_pass_through_a_deep_model(tmp_path):
    model = perceptron(12, "x0 = Compress<axis=0>(x, keep)")
    convfuzz.export(model, tmp_path)
    served = predictor(tmp_path)

    for keep in ([False, False], [True, False]):
        assert_served_like_the_layer(model, served, [normal(2, 2), np.array(keep)])


def test_convert_says_when_a_program_is_too_long_to_load(tmp_path, monkeypatch, capsys):
    from convfuzz.cli.convert import convert

    (path := tmp_path / "model.onnx").write_bytes(perceptron(3).SerializeToString())
    convert(path, tmp_path / "short")
    assert not capsys.readouterr().err

    monkeypatch.setattr(inference, "LONGEST_PROGRAM", 5)
    convert(path, tmp_path / "long")
    assert "--dim" in capsys.readouterr().err


def test_a_wrapped_layer_is_exported_as_the_model_is(tmp_path):
    model = decoder(3)
    inputs = [normal(1, 2, 8), *[normal(1, 2, 3, 2)] * 3]
    specs = [InputSpec([None, None, 8]), *(InputSpec([None, 2, None, 2]) for _ in range(3))]

    class Wrapper(paddle.nn.Layer):
        def __init__(self):
            super().__init__()
            self.inner = convfuzz.convert(model)

        def forward(self, x, first, second, third):
            return self.inner(x, first, second, third)

    convfuzz.export(model, tmp_path / "model")
    convfuzz.export(Wrapper(), tmp_path / "wrapped", input_spec=specs)

    assert op_count(tmp_path / "wrapped") <= op_count(tmp_path / "model") + len(inputs)
    assert_served_like_the_layer(model, predictor(tmp_path / "wrapped"), inputs)
