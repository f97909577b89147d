"""`convfuzz check` on a user's own model."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from cli import convfuzz
from convfuzz.check.inputs import Inputs
from convfuzz.check.model import checked_model
from convfuzz.errors import UsageError
from convfuzz.store.folders import read
from models import MODES, parsed


def saved(folder, graph, opset=18, **weights):
    model, random = parsed(graph, opset), np.random.default_rng(0)
    for name, shape in weights.items():
        weight = random.standard_normal(shape, np.float32)
        model.graph.initializer.append(numpy_helper.from_array(weight, name))
    onnx.save(model, folder / "模型 1.onnx")
    return folder / "模型 1.onnx"


def network(folder):
    graph = """(float[batch,3,12,12] image) => (float[batch,5] scores) {
        c = Conv<pads=[1,1,1,1]>(image, kernel)
        [first_relu] r = Relu(c)
        p = GlobalAveragePool(r)
        f = Flatten(p)
        m = MatMul(f, dense)
        scores = Relu(m) }"""
    return saved(folder, graph, kernel=(6, 3, 3, 3), dense=(6, 5))


def embedder(folder):
    graph = """(int64[batch,length] ids, int64[batch,length] attention_mask, int64[batch] lengths)
        => (float[batch,length,4] y) { i = Cast<to=6>(ids) y = Gather(table, i) }"""
    return saved(folder, graph, table=(7, 4))


@pytest.mark.parametrize("mode", MODES)
def test_a_right_converter_passes(mode, tmp_path):
    run = convfuzz(
        "check", network(tmp_path), "--mode", mode, "--dim", "batch=3", "--json", cwd=tmp_path
    )

    assert (run.status, run.json["outcomes"]["pass"]) == (0, 1)
    assert run.json["check"]["inputs"] == {"image": "float32[3, 3, 12, 12]"}


def test_the_first_wrong_node_is_named_and_shrunk(tmp_path):
    flags = ["--target", "targets:wrong_relu", "--json"]
    run = convfuzz("check", network(tmp_path), *flags, cwd=tmp_path)

    (finding,) = run.json["findings"]
    assert (run.status, run.json["check"]["node"]) == (1, "Relu node 'first_relu'")
    assert run.json["check"]["error"] > 0.01
    assert (finding["op"], finding["nodes"]) == ("Relu", 1)
    assert [x.tolist() for x in read(Path(finding["path"])).reproducer.inputs] == [[-1]]


def test_nodes_that_fail_only_together_are_reduced(tmp_path):
    graph = """(float[3,3,3] x) => (float[3,3,3] y) { a = Neg(x)  b = Transpose<perm=[1,0,2]>(a)
        c = Transpose<perm=[0,2,1]>(b)  y = Tanh(c) }"""
    flags = ["--target", "targets:cancels_transposes", "--json"]
    run = convfuzz("check", saved(tmp_path, graph), *flags, cwd=tmp_path)

    assert [(f["ops"], f["nodes"]) for f in run.json["findings"]] == [(["Transpose"], 2)]


QUANTISED = """(float[400] x) => (float[400] y)
    <float half = {0.5}, float one = {1}, int8 z = {0}> {
    r = Round(x)  t = Add(r, half)
    q = QuantizeLinear(t, one, z)  y = DequantizeLinear(q, one, z) }"""


def test_one_quantisation_step_on_a_threshold_is_drift(tmp_path):
    flags = ["--target", "targets:adds_a_last_bit", "--json"]
    run = convfuzz("check", saved(tmp_path, QUANTISED), *flags, cwd=tmp_path)

    check = run.json["check"]
    assert (run.status, check["drift"], check["node"]) == (0, True, "QuantizeLinear node 'q'")
    assert check["error"] > 0.1


def test_a_wrong_node_in_a_quantised_model_is_not_drift(tmp_path):
    flags = ["--target", "targets:floors", "--json"]
    run = convfuzz("check", saved(tmp_path, QUANTISED), *flags, cwd=tmp_path)

    assert (run.status, run.json["check"]["drift"]) == (1, False)
    assert [finding["op"] for finding in run.json["findings"]] == ["Round"]


def test_all_unsupported_ops_are_listed_at_once(tmp_path):
    graph = "(float[2] x) => (float[2] y) { t = my.Foo(x)  y = my.Bar(t) }"
    run = convfuzz("check", saved(tmp_path, graph), cwd=tmp_path)

    assert run.status == 2
    assert "unsupported ops: my.Bar, my.Foo" in run.stdout


def test_a_constant_or_nan_output_gets_a_warning(tmp_path):
    graph = (
        "(float[4] x) => (float[4] zero, float[4] nan) { zero = Sub(x, x)  nan = Div(zero, zero) }"
    )
    run = convfuzz("check", saved(tmp_path, graph), cwd=tmp_path)

    assert run.status == 0
    assert "output zero is constant" in run.stderr
    assert "output nan is all NaN" in run.stderr


def test_an_input_that_cannot_be_generated_is_asked_for(tmp_path):
    path = saved(
        tmp_path, "(float[13,17] x, int64[2] shape) => (float[a,b] y) {y = Reshape(x, shape)}"
    )
    np.save(tmp_path / "shape.npy", np.array([17, 13]))

    asked = convfuzz("check", path, cwd=tmp_path)
    given = convfuzz("check", path, "--input", "shape=shape.npy", cwd=tmp_path)

    assert (asked.status, given.status) == (2, 0)
    assert "--input shape=FILE.npy" in asked.stderr


@pytest.mark.parametrize("command", [["check"], ["convert", "-o", "out"]])
def test_a_tiny_model_that_asks_for_a_terabyte_is_refused(command, tmp_path):
    graph = "() => (float[a,b] y) <int64[2] s = {1000000, 1000000}> { y = ConstantOfShape(s) }"
    run = convfuzz(*command, saved(tmp_path, graph), cwd=tmp_path)

    assert (run.status, "limit" in run.stderr) == (2, True)


def test_generated_integers_suit_the_model(tmp_path):
    inputs = Inputs(checked_model(embedder(tmp_path)), {"length": "40"}, {}, seed=1)

    feeds = next(inputs.attempts())

    assert set(feeds["ids"].ravel()) == set(range(7))
    assert feeds["attention_mask"].sum(axis=1).tolist() == [40, 30]
    assert feeds["lengths"].tolist() == [40, 40]


@pytest.mark.parametrize(
    ("dims", "array", "message"),
    [
        ({}, np.zeros((2, 3), np.float32), "holds float32, but input ids takes int64"),
        ({}, np.zeros(3, np.int64), r"has shape \[3\], but input ids takes \[batch, length\]"),
        ({"batch": "5"}, np.zeros((2, 3), np.int64), "batch is 2 in input ids, but 5 elsewhere"),
        ({"bacth": "2"}, np.zeros((2, 3), np.int64), "did you mean batch"),
        ({}, np.array([{}]), "not a NumPy .npy file"),
    ],
)
def test_an_input_file_that_does_not_fit_is_refused(dims, array, message, tmp_path):
    np.save(tmp_path / "ids.npy", array)

    with pytest.raises(UsageError, match=message):
        Inputs(checked_model(embedder(tmp_path)), dims, {"ids": str(tmp_path / "ids.npy")}, seed=1)
