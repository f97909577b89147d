"""An export as Paddle Inference serves it when nothing is configured."""

import json
import subprocess
import sys

import numpy as np
import paddle
import paddle.inference
import pytest
from onnx import numpy_helper

import convfuzz
from convfuzz.converter.inference import predictor
from models import assert_gives, parsed

MEAN = "(float[1,4] x) => (float[1,1] y) {y = ReduceMean<axes=[1]>(x)}"
WEIGHTS = {
    "w": (3, 3, 3, 3),
    "point": (3, 3, 1, 1),
    "up": (3, 2, 2, 2),
    "thrice": (3, 3, 2, 2),
    "line": (3, 3, 3),
    "wide": (128, 3, 2),
    "b": (3,),
    "row": (4,),
    "m": (4, 4),
    "plane": (1, 3, 4, 4),
    "dot": (3, 3, 1),
}
NUMBERS = """<float three = {3}, float six = {6}, float zero = {0}, float[3] v = {1, 2, 3},
    float[4] twice = {1, 1, 2, 2}, int64[2] rows = {-1, 4}, int64[8] pads = {0,0,1,0,0,0,0,1},
    float[4] uneven = {1, 1, 2, 8}>"""
CONV = "c = Conv<pads=[1,1,1,1]>(x, w, b)"
BODIES = {
    "relu between convolutions": f"{CONV} r = Relu(c) y = Conv(r, point)",
    "the sign of a relu's zero": f"{CONV} r = Relu(c) y = Reciprocal(r)",
    "relu6": f"{CONV} y = Clip(c, zero, six)",
    "hard sigmoid": f"{CONV} y = HardSigmoid(c)",
    "leaky relu": f"{CONV} y = LeakyRelu(c)",
    "hard swish in parts": f"{CONV} a = Add(c, three) k = Clip(a, zero, six) p = Mul(c, k) "
    "h = Div(p, six) s = Mul(h, three) y = Add(s, six)",
    "swish in parts": f"{CONV} s = Sigmoid(c) y = Mul(s, c)",
    "batch norm and residual": f"{CONV} n = BatchNormalization(c, b, b, b, v) y = Add(n, x)",
    "a constant that is no bias": "c = Conv(x, point) y = Add(c, plane)",
    "one filter at two strides": "c = Conv(x, w) d = Conv<strides=[2,2]>(x, w) y = Add(c, d)",
    "a filter that is an input": "f = Sigmoid(x) g = ReduceSum(f) k = Mul(w, g) y = Conv(x, k)",
    "squeeze and excite": f"{CONV} g = GlobalAveragePool(c) s = Conv(g, point) y = Mul(c, s)",
    "pad and pool": "p = Pad(x, pads) y = MaxPool<kernel_shape=[2,2]>(p)",
    "upsampling": 't = ConvTranspose<strides=[2,2]>(x, up) y = Resize(t, "", twice)',
    "a norm after upsampling": "t = ConvTranspose<strides=[2,2]>(x, thrice, b) "
    "y = BatchNormalization(t, b, v, b, v)",
    "nearest, by other factors on each axis": f'{CONV} y = Resize(c, "", uneven)',
    "bilinear": 'y = Resize<mode="linear">(x, "", twice)',
    "bilinear to sizes that may be 1": "n = Shape<end=2>(x) h = Shape<start=2>(x) "
    "k = Constant<value_ints=[4, 3]>() d = Div(h, k) t = Concat<axis=0>(n, d) "
    'y = Resize<mode="linear">(x, "", "", t)',
    "bilinear as PyTorch has it, to sizes that may be 1": "n = Shape<end=2>(x) "
    "h = Shape<start=2>(x) k = Constant<value_ints=[4, 3]>() d = Div(h, k) "
    't = Concat<axis=0>(n, d) y = Resize<mode="linear", '
    'coordinate_transformation_mode="pytorch_half_pixel">(x, "", "", t)',
    "a pool after a relu": f"{CONV} r = Relu(c) y = MaxPool<kernel_shape=[2,2]>(r)",
    "1-d convolutions": "a = Constant<value_ints=[3]>() s = ReduceSum<keepdims=0>(x, a) "
    "c = Conv<pads=[1,1]>(s, line, b) r = LeakyRelu(c) e = Add(r, c) "
    "y = ConvTranspose<pads=[1,1]>(e, line, b)",
    "a wide 1-d convolution": "a = Constant<value_ints=[3]>() s = ReduceSum<keepdims=0>(x, a) "
    "y = Conv<pads=[2,1], strides=[2], dilations=[2]>(s, wide)",
    "pointwise 1-d convolutions": "a = Constant<value_ints=[3]>() s = ReduceSum<keepdims=0>(x, a) "
    "c = Conv(s, dot, b) t = Tanh(c) d = Conv<pads=[4,4], dilations=[4]>(t, line, b) "
    "e = Conv(d, dot) y = Add(e, c)",
    "a linear layer on sequences": "a = Constant<value_ints=[1]>() s = ReduceSum<keepdims=0>(x, a) "
    "p = MatMul(s, m) l = Add(row, p) y = Tanh(l)",
    "linear layer and norm": "r = Reshape(x, rows) p = MatMul(r, m) l = Add(row, p) "
    "y = LayerNormalization(l, row, row)",
    "norms that oneDNN lacks": "l = LayerNormalization(x, row) "
    "y = LayerNormalization<axis=2>(l, m, m)",
    "attention": "k = Transpose<perm=[0,1,3,2]>(x) s = MatMul(x, k) p = Softmax(s) "
    "y = MatMul(p, x)",
    "attention that zeroes its NaN": "s = MatMul(x, m) "
    "p = Softmax(s) n = IsNaN(p) q = Where(n, zero, p) y = MatMul(q, m)",
    "a product of images": f"{CONV} r = Relu(c) y = MatMul(r, c)",
    "a linear layer along an image's rows": f"{CONV} p = MatMul(c, m) y = Add(p, row)",
    "a norm along an image's rows": f"{CONV} y = LayerNormalization(c, row, row)",
    "a softmax and a sum of an image": f"{CONV} s = Softmax(c) t = ReduceSum(c) y = Add(s, t)",
    "a product of parts of an image": f"{CONV} i, j = Split<axis=3>(c) k = Concat<axis=3>(j, i) "
    "y = MatMul(k, m)",
    "gelu": "y = Gelu(x)",
    "gelu after a product": "p = MatMul(x, m) y = Gelu(p)",
    "gelu into a norm": "p = MatMul(x, m) g = Gelu(p) k = Transpose(m) q = MatMul(g, k) "
    "s = Add(q, x) y = LayerNormalization(s, row, row)",
    "exp and max": "e = Exp(x) y = ReduceMax<axes=[3]>(e)",
    "a result with several readers": "s = Sigmoid(x) k = Less(x, zero) p = Where(k, s, x) "
    "y = Mul(p, s)",
    "a convolution in a branch": "t = ReduceSum(b) k = Less(t, six) z = ReduceSum(x) n = IsNaN(z) "
    "j = Xor(k, n) i = If(j) <then_branch = a () => (float[?,?,?,?] c) {c = Conv(x, point)}, "
    "else_branch = e () => (float[?,?,?,?] d) {d = Neg(x)}> y = Floor(i)",
}


def weighted(body, shape):
    opset = 20 if "Gelu" in body else 17
    model = parsed(f"(float[{shape}] x) => (float[] y) {NUMBERS} {{{body}}}", opset)
    random = np.random.default_rng(0)
    model.graph.initializer.extend(
        numpy_helper.from_array(random.standard_normal(sizes, "f"), name)
        for name, sizes in WEIGHTS.items()
    )
    return model


def images(dynamic):
    plain = np.random.default_rng(1).standard_normal((2, 3, 4, 4), "f")
    special = plain.copy()
    special[0, 0, 0, 0], special[1, 1, 3, 3], special[1, 2, 0, 3] = np.nan, np.inf, -np.inf
    return [plain, special, -plain, *[plain[:0], plain[:1]] * dynamic]


def assert_alike(actual, expected):
    assert actual.shape == expected.shape
    np.testing.assert_allclose(actual, expected, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("name", BODIES)
@pytest.mark.parametrize("shape", ["2,3,4,4", "n,3,h,4"])
def test_an_export_gives_the_layer_s_results_on_nan_infinities_and_empty_tensors(
    name, shape, tmp_path
):
    model = weighted(BODIES[name], shape)
    convfuzz.export(model, tmp_path)
    served, eager = predictor(tmp_path), convfuzz.backend.prepare(model)

    for x in images(dynamic="n" in shape):
        assert_alike(served([x])[0], eager.run([x])[0])


@pytest.mark.parametrize("name", ["relu between convolutions", "attention", "upsampling"])
def test_an_export_stays_right_without_onednn(name, tmp_path):
    model = weighted(BODIES[name], "n,3,h,4")
    convfuzz.export(model, tmp_path)
    weights = tmp_path / "model.pdiparams"
    config = paddle.inference.Config(str(tmp_path / "model.json"), str(weights) * weights.exists())
    config.disable_onednn()
    config.delete_pass("common_subexpression_elimination_pass")
    config.disable_glog_info()
    served, eager = paddle.inference.create_predictor(config), convfuzz.backend.prepare(model)

    for x in images(dynamic=True):
        actual, expected = served.run([paddle.to_tensor(x)])[0].numpy(), eager.run([x])[0]
        if name == "attention":  # No weight is quite 0 there, so an infinite value stays infinite.
            actual = np.where(np.isinf(actual) & np.isnan(expected), np.nan, actual)
        assert_alike(actual, expected)


@pytest.mark.parametrize("name", ["relu6", "attention", "bilinear"])
def test_a_layer_that_paddle_saves_is_served_rightly_too(name, tmp_path):
    model = weighted(BODIES[name], "n,3,h,4")
    spec = [paddle.static.InputSpec([None, 3, None, 4], "float32")]
    paddle.jit.save(convfuzz.convert(model), str(tmp_path / "model"), input_spec=spec)
    served, eager = predictor(tmp_path), convfuzz.backend.prepare(model)

    for x in images(dynamic=True):
        assert_alike(served([x])[0], eager.run([x])[0])


def test_a_norm_after_a_convolution_is_folded_into_it(tmp_path):
    convfuzz.export(weighted(BODIES["batch norm and residual"], "2,3,4,4"), tmp_path)

    assert "batch_norm" not in json.dumps(json.loads((tmp_path / "model.json").read_bytes()))


def test_an_infinite_weight_meets_the_padding_too():
    graph = """(float[1,1,1] x) => (float[1,1,2] y) <float[1,1,2] w = {1, inf}>
        {y = Conv<pads=[1,1]>(x, w)}"""
    assert_gives(graph, {"x": [1]}, [[np.inf, np.nan]])


def test_equal_outputs_are_all_returned():
    graph = "(float[2] x) => (float[2] a, float[2] b, float[2] x) {a = Add(x, x) b = Add(x, x)}"
    assert_gives(graph, {"x": [1, 2]}, [[2, 4], [2, 4], [1, 2]])


def test_a_size_that_the_model_does_not_declare_is_refused(tmp_path):
    convfuzz.export(parsed(MEAN, opset=13), tmp_path)
    mean = predictor(tmp_path)

    assert mean([np.arange(4, dtype=np.float32)[None]])[0] == 1.5
    with pytest.raises(RuntimeError, match=r"its shape must be \[1, 4\]"):
        mean([np.arange(8, dtype=np.float32)[None]])


def test_float16_stays_in_float32_between_nodes_but_a_cast_rounds():
    graph = """(float16[2] x) => (float16[2] kept, float16[2] cast) {square = Mul(x, x)
        kept = Sqrt(square) rounded = Cast<to=10>(square) cast = Sqrt(rounded)}"""
    assert_gives(graph, {"x": [300, 3]}, [[300, 3], [np.inf, 3]])


def test_run_py_finds_inputs_that_the_model_takes(tmp_path):
    graph = """(float[n,1,t] audio, int64[n] ids) => (float[] y, float[] z)
        <float[2] table = {1, 2}> {y = MaxPool<kernel_shape=[40]>(audio) z = Gather(table, ids)}"""
    convfuzz.export(parsed(graph), tmp_path)

    done = subprocess.run([sys.executable, tmp_path / "run.py"], capture_output=True, text=True)

    assert "'y' float32 (1, 1, 25)" in done.stdout, done.stderr


@pytest.mark.parametrize("inner", ["1", "k"])
def test_a_product_with_a_transposed_column(inner):
    graph = (
        f"(float[2,{inner}] a, float[3,{inner}] b) => (float[2,3] y) {{y = Gemm<transB=1>(a, b)}}"
    )
    inputs = {"a": np.float32([[1], [2]]), "b": np.float32([[3], [5], [7]])}
    assert_gives(graph, inputs, [[[3, 5, 7], [6, 10, 14]]])


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize(
    ("left", "right"),
    [((6,), (3, 2, 1)), ((1, 1, 6), (3, 2, 1)), ((1, 1, 1, 2), (2, 2)), ((2, 2, 2), (1, 2, 1, 2))],
)
def test_operands_that_onednn_would_broadcast_wrongly(left, right, dynamic):
    a, b = (np.random.default_rng(len(s)).standard_normal(s, "f") for s in (left, right))
    first, second = (",".join("?" if dynamic else str(n) for n in s) for s in (left, right))
    result = ",".join(map(str, (a - b).shape))
    graph = f"(float[{first}] a, float[{second}] b) => (float[{result}] y) {{y = Sub(a, b)}}"

    assert_gives(graph, {"a": a, "b": b}, [a - b])


@pytest.mark.parametrize("dtype", ["float", "int64"])
@pytest.mark.parametrize(("reduction", "y"), [("none", [3, 2, 1]), ("mul", [3, 4, 3])])
def test_a_tensor_scattered_into_itself(dtype, reduction, y):
    graph = f"""({dtype}[3] x, int64[3] i) => ({dtype}[3] y)
        {{y = ScatterElements<reduction = "{reduction}">(x, i, x)}}"""

    assert_gives(graph, {"x": [1, 2, 3], "i": [2, 1, 0]}, [y])


def test_a_gelu_keeps_an_infinity_and_a_great_number():
    graph = "(float[3,1] x) => (float[3,1] y) <float[1,1] w = {1}> {p = MatMul(x, w) y = Gelu(p)}"

    assert_gives(graph, {"x": [np.inf, 3e38, -np.inf]}, [[np.inf, 3e38, np.nan]])


def test_the_negative_tail_of_a_gated_gelu_is_not_magnified():
    graph = "(float[2] a, float[2] b) => (float[2] y) {y = GeGLU(a, b)}"

    assert_gives(graph, {"a": [-3, -3.49], "b": [2, 4]}, [[-0.008099388, -0.003371483]], 29)


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize(
    ("left", "right"),
    [((1, 3, 1), (2, 1, 2)), ((1, 3, 1, 1), (2, 1, 1, 2)), ((2, 3, 1, 2), (2, 1, 4, 2))],
)
def test_a_product_of_two_operands_that_both_broadcast(left, right, dynamic):
    a, b = (np.arange(np.prod(s), dtype="f").reshape(s) + 1 for s in (left, right))
    first, second = (",".join("?" if dynamic else str(n) for n in s) for s in (left, right))
    result = ",".join(map(str, (a * b).shape))
    graph = f"""(float[{first}] a, float[{second}] b) => (float[{result}] y)
        <float[2,2] w = {{3, 6, 9, 12}}, float[2] c = {{4, 8}}>
        {{m = Mul(a, b) p = MatMul(m, w) y = Add(p, c)}}"""

    assert_gives(graph, {"a": a, "b": b}, [(a * b) @ [[3, 6], [9, 12]] + [4, 8]])


def test_an_infinite_weight_of_a_transposed_convolution_stays_in_its_place():
    graph = """(float[1,1,1] x) => (float[1,1,3] y) <float[1,1,3] w = {1, 2, inf}>
        {y = ConvTranspose<strides=[2]>(x, w)}"""

    assert_gives(graph, {"x": [1]}, [[1, 2, np.inf]])


@pytest.mark.parametrize("batch", ["1", "n"])
def test_long_attention_is_computed_in_parts_and_keeps_nan_in_its_row(batch, tmp_path):
    model = parsed(
        f"(float[{batch},3,1501,4] q, float[{batch},3,4,1400] k, float[{batch},3,1400,2] v)"
        " => (float[] y) {s = MatMul(q, k) p = Softmax(s) y = MatMul(p, v)}"
    )
    random = np.random.default_rng(0)
    q, k, v = (random.standard_normal((1, 3, *s), "f") for s in [(1501, 4), (4, 1400), (1400, 2)])
    q[0, 1, -1, 0] = np.nan
    convfuzz.export(model, tmp_path)

    (y,) = predictor(tmp_path)([q, k, v])

    assert (tmp_path / "model.json").read_text().count('1.softmax"') == 3
    assert np.isnan(y).sum() == 2
    assert_alike(y, convfuzz.backend.prepare(model).run([q, k, v])[0])


@pytest.mark.parametrize(("dtype", "number"), [("int32", 6), ("int64", 7), ("double", 11)])
def test_two_concats_of_the_same_cast_keep_their_own_axes(dtype, number):
    graph = f"""(float[1,2] x, {dtype}[1,2] b) => ({dtype}[2,2] y, {dtype}[1,4] z) {{
        a = Cast<to={number}>(x)  y = Concat<axis=0>(a, b)  z = Concat<axis=1>(a, b) }}"""

    assert_gives(graph, {"x": [1, 2], "b": [3, 4]}, [[1, 2, 3, 4]] * 2)


def test_a_resize_of_the_rows_alone_leaves_the_axes_of_other_results_in_their_order():
    graph = """(float[1,1,2,1] x, float[1,2,3] z) => (float[1,1,4,1] y, float[1,2,3] w)
        <float[4] scales = {1, 1, 2, 1}> {
        y = Resize<mode="linear">(x, "", scales)  a = Abs(z)  w = Neg(a) }"""

    assert_gives(graph, {"x": [0, 4], "z": range(6)}, [[0, 1, 3, 4], -np.arange(6)])


@pytest.mark.parametrize(("start", "end"), [(1, 2), (4, 20), (16, 32), (-3, 99)])
def test_the_channels_of_a_dilated_transposed_convolution_can_be_sliced(start, end):
    weights = ", ".join(map(str, range(32)))
    expected = np.arange(32)[start:end]
    graph = f"""(float[1,1,1,1] x) => (float[1,{len(expected)},1,1] y)
        <float[1,32,1,1] w = {{{weights}}}, int64[1] s = {{{start}}}, int64[1] e = {{{end}}},
         int64[1] axis = {{1}}> {{
        c = ConvTranspose<dilations=[1,2]>(x, w)  y = Slice(c, s, e, axis) }}"""

    assert_gives(graph, {"x": [1]}, [expected])
