"""The converter's public surface, on models as exporters write them."""

import json
import subprocess
import sys

import numpy as np
import onnx
import paddle
import pytest
from onnx import helper, numpy_helper

import convfuzz
from cli import convfuzz as command
from convfuzz.converter.frontend.preparation import prepared
from convfuzz.converter.inference import predictor
from models import MODES, assert_gives, parsed, results

LINEAR = """(float[n,2] x) => (float[n,1] y) <float[2,1] "fc.weight" = {1, 2}, float[1] b = {0.5}> {
    t = Transpose("fc.weight")  w = Transpose(t)  p = MatMul(x, w)  y = Add(p, b) }"""


def test_weights_are_parameters_that_can_be_trained_and_exported(tmp_path):
    layer, x = convfuzz.convert(parsed(LINEAR)), np.array([[3, 4]], np.float32)
    optimizer = paddle.optimizer.SGD(0.5, parameters=layer.parameters())

    layer(paddle.to_tensor(x)).sum().backward()
    optimizer.step()
    convfuzz.export(layer, tmp_path)

    assert isinstance(layer, paddle.nn.Layer)
    assert layer.state_dict()["fc.weight"].tolist() == [[-0.5], [0]]
    assert predictor(tmp_path)([x])[0].tolist() == [[-1.5]]


def test_one_export_serves_several_shapes(tmp_path):
    graph = """(float[b,n,4] x) => (float[b,2,n,2] y) <int64[2] heads = {2, -1}> {
        s = Shape<end=2>(x)  shape = Concat<axis=0>(s, heads)  r = Reshape(x, shape)
        y = Transpose<perm=[0,2,1,3]>(r) }"""
    convfuzz.export(parsed(graph), tmp_path)
    run = predictor(tmp_path)

    for batch, length in ((1, 1), (3, 5), (2, 7)):
        x = np.arange(batch * length * 4, dtype=np.float32).reshape(batch, length, 4)
        np.testing.assert_array_equal(run([x])[0], x.reshape(batch, length, 2, 2).swapaxes(1, 2))


@pytest.mark.parametrize(
    ("graph", "inputs", "expected", "opset"),
    [
        ("() => (int64[2] y) <int64[2] w = {1, 2}> { y = Neg(w) }", {}, [[-1, -2]], 18),
        ("(float[1] x) => (float[1] x, float[1] y) { y = Neg(x) }", {"x": [3]}, [[3], [-3]], 18),
        (
            "(float[1] x, float[1] unused) => (float[1] y) { y = Neg(x) }",
            {"x": 3, "unused": 0},
            [-3],
            18,
        ),
        (
            "(float[1] w, float[1] x) => (float[1] y) <float[1] w = {5}> { y = Sub(x, w) }",
            {"x": 1},
            [-4],
            18,
        ),
        ("(float[1] x) => (float[1] y) { y = Neg(t)  t = Abs(x) }", {"x": -2}, [-2], 18),
        (
            "(float[2,3] x, float[2] b) => (float[2,3] y) { y = Add<broadcast=1, axis=0>(x, b) }",
            {"x": [0] * 6, "b": [1, 2]},
            [[1, 1, 1, 2, 2, 2]],
            6,
        ),
    ],
    ids=["no inputs", "input as output", "unused input", "listed weight", "unsorted", "opset 6"],
)
def test_unusual_graphs(graph, inputs, expected, opset):
    assert_gives(graph, inputs, expected, opset)


@pytest.mark.parametrize("mode", MODES)
def test_local_functions_are_inlined(mode):
    model = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["": 18, "my": 1]>
        g (float[2] x) => (float[2] y) { y = my.Leak<slope=0.25>(x) }
        <domain: "my", opset_import: ["": 18]>
        Leak <slope> (a) => (b) { b = LeakyRelu<alpha: float = @slope>(a) }""")

    assert results(model, {"x": np.array([-4, 1], np.float32)}, mode)[0].tolist() == [-1, 1]


def test_a_sparse_initializer_is_a_weight():
    model = parsed("(float[2,2] x) => (float[2,2] y) { y = Add(x, w) }")
    values = numpy_helper.from_array(np.array([7], np.float32), "w")
    indices = numpy_helper.from_array(np.array([[1, 0]]))
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(values, indices, [2, 2]))

    assert convfuzz.convert(model)(paddle.zeros([2, 2])).tolist() == [[0, 0], [7, 0]]


def test_convert_writes_a_script_that_runs_without_convfuzz(tmp_path):
    model = parsed(LINEAR)
    for tensor in model.graph.initializer:
        tensor.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(tensor), tensor.name))
    name = model.graph.input[0].name = model.graph.node[2].input[0] = 'x"""\n输入'
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, size_threshold=0)

    converted = command("convert", "m.onnx", "-o", "new folder", cwd=tmp_path)
    script = tmp_path / "new folder" / "run.py"
    ran = subprocess.run([sys.executable, script], capture_output=True, text=True, check=True)

    assert (converted.status, converted.stderr) == (0, "")
    assert ran.stdout.splitlines() == [f"{name!a} float32 (2, 2)", "'y' float32 (2, 1)"]
    assert "import convfuzz" not in script.read_text()
    names = json.loads(script.with_name("names.json").read_text(encoding="utf-8"))
    assert names["inputs"] == [{"onnx": name, "paddle": name}]


def test_all_that_is_unsupported_is_named_at_once():
    graph = "(uint32[2] x, string[1] s) => (uint32[2] y) { t = StringConcat(s, s)  y = my.Op(x) }"

    with pytest.raises(NotImplementedError, match=r"StringConcat 20, my\.Op;.*string, uint32"):
        convfuzz.convert(parsed(graph))


def test_a_newer_opset_is_refused_by_name():
    model = parsed("(float[1] x) => (float[1] y) { y = Neg(x) }")
    model.opset_import[0].version = 99

    with pytest.raises(NotImplementedError, match="opset 99"):
        convfuzz.convert(model)


def test_a_long_chain_meets_no_recursion_limit():
    model = parsed("(float[1] t0) => (float[1] t3000) { t1 = Neg(t0) }")
    model.graph.node.extend(
        helper.make_node("Neg", [f"t{i}"], [f"t{i + 1}"]) for i in range(1, 3000)
    )

    assert results(model, {"t0": np.ones(1, np.float32)}, "eager")[0].tolist() == [1]


@pytest.mark.parametrize(
    ("constants", "node", "left"),
    [
        ("int64[0] a = {}, int64[2] b = {1, 2}", "Concat<axis=-1>(a, b)", []),
        ("int64[2] a = {1, 2}, int64 b = {-1}", "Unsqueeze(a, b)", []),
        ("int64[2] a = {1, 2}, int64[1,1] b = {1}", "Concat<axis=0>(a, b)", ["Concat"]),
        ("int64[2] a = {1, 2}, int64 b = {5}", "Gather(a, b)", ["Gather"]),
        ("int64[2] a = {5000, 5000}", "ConstantOfShape(a)", ["ConstantOfShape"]),
        ("float[2] a = {1, 2}", "Neg(a)", ["Neg"]),
        ("int64[2] a = {1, 2}", "RandomUniformLike<dtype=1>(a)", ["RandomUniformLike"]),
    ],
    ids=["empty", "scalar axis", "invalid", "out of range", "huge", "weight", "random"],
)
def test_folding_leaves_what_it_cannot_fold_safely(constants, node, left):
    model = parsed(f"() => (y) <{constants}> {{ y = {node} }}")

    assert [node.op_type for node in prepared(model).plan.graph] == left
