"""`convfuzz check` on a user's own model."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from cli import convfuzz, fuzz
from convfuzz.check.inputs import Inputs
from convfuzz.check.model import checked_model, detach_weights
from convfuzz.errors import UsageError
from convfuzz.sandbox import wire
from convfuzz.store.folders import read
from convfuzz.store.store import Store
from convfuzz.targets.service import Service
from convfuzz_strategies.cases.printing import model_text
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
    cost = run.json["check"]["cost"]
    assert all(figure > 0 for figure in cost.values()) if mode == "export" else cost is None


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

    feeds = next(inputs.attempts()).feeds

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


def test_inputs_come_from_an_archive_or_a_test_data_set(tmp_path):
    ids = np.arange(6).reshape(2, 3)
    np.savez(tmp_path / "named.npz", ids=ids)
    np.savez(tmp_path / "placed.npz", ids)
    np.savez(tmp_path / "other.npz", idz=ids)
    onnx.save_tensor(numpy_helper.from_array(ids), tmp_path / "input_0.pb")
    model = checked_model(embedder(tmp_path))

    for source in (tmp_path / "named.npz", tmp_path / "placed.npz", tmp_path):
        feeds = next(Inputs(model, {}, {}, 1, [str(source)]).attempts()).feeds
        assert (feeds["ids"].tolist(), feeds["attention_mask"].shape) == (ids.tolist(), (2, 3))
    with pytest.raises(UsageError, match="did you mean ids"):
        Inputs(model, {}, {}, 1, [str(tmp_path / "other.npz")])


def test_weights_too_large_for_a_message_reach_the_target_as_initializers(tmp_path):
    model, seen = checked_model(network(tmp_path)), []
    kernel = numpy_helper.to_array(model.graph.initializer[0])
    weights = detach_weights(model, room=200)
    feeds = next(Inputs(model, {}, {}, 1, (), weights).attempts()).feeds

    service = Service(lambda given: seen.append(given) or (lambda fed: seen.append(fed) or []))
    service.run(model.SerializeToString(), [{name: wire.packed(x) for name, x in feeds.items()}])

    given, fed = seen
    assert [tensor.name for tensor in model.graph.initializer] == ["dense"]
    assert list(fed) == [info.name for info in given.graph.input] == ["image"]
    np.testing.assert_array_equal(numpy_helper.to_array(given.graph.initializer[1]), kernel)


def check(folder, path, target, *flags):
    chosen = ["--target", f"targets:{target}"] if target else []
    return convfuzz("check", path, *chosen, *flags, "--json", cwd=folder)


def test_a_known_defect_of_onnxruntime_is_not_taken_for_the_right_result(tmp_path):
    graph = """(float[1,1,8,8] x) => (float[1,1,2,2] y) {
        r = Tanh(x)  c = Conv<strides=[4,4], auto_pad="SAME_UPPER">(r, w)  y = Neg(c) }"""
    path = saved(tmp_path, graph, w=(1, 1, 1, 1))

    right, alike = check(tmp_path, path, None), check(tmp_path, path, "honest")

    assert (right.status, alike.status, alike.json["check"]["node"]) == (0, 1, "Conv node 'c'")


def test_drift_excuses_no_more_than_it_moves_the_oracles_results(tmp_path):
    graph = """(float[400] x) => (float[400] y)
        <float half = {0.005}, float s = {0.01}, int8 z = {0}, float b = {0.5}> {
        r = Round(x)  m = Mul(r, s)  t = Add(m, half)  q = QuantizeLinear(t, s, z)
        d = DequantizeLinear(q, s, z)  a = Add(d, b)  y = Tanh(a) }"""
    path = saved(tmp_path, graph)

    drifting = check(tmp_path, path, "adds_a_last_bit")
    wrong = check(tmp_path, path, "drifts_and_drops_a_bias")

    assert (drifting.status, drifting.json["check"]["drift"]) == (0, True)
    assert [finding["ops"] for finding in wrong.json["findings"]] == [["Add", "Tanh"]]


@pytest.mark.parametrize(
    ("nodes", "last"),
    [
        ("q = QuantizeLinear(t, s, z)  d = DequantizeLinear(q, s, z)  m = Mul(d, f)", "Abs"),
        ("u = Mul(t, f)  q = QuantizeLinear(u, s, z)  m = DequantizeLinear(q, s, z)", "Quantize"),
        ("u = Mul(t, f)  q, a, b = DynamicQuantizeLinear(u)  m = DequantizeLinear(q, a, b)", "Dyn"),
    ],
)
def test_a_few_flipped_steps_do_not_excuse_an_error_in_every_element(nodes, last, tmp_path):
    graph = f"""(float[512,512] x) => (float[512,512] y)
        <float s = {{0.03}}, int8 z = {{0}}, float f = {{1.004}}> {{
        t = Add(x, w)  {nodes}  y = Abs(m) }}"""

    run = check(tmp_path, saved(tmp_path, graph, w=(512,)), "drifts_and_drops_a_factor")

    assert (run.status, run.json["check"]["node"][: len(last)]) == (1, last)
    assert "Mul" in run.json["findings"][0]["ops"]


@pytest.mark.parametrize(
    ("target", "status"), [("adds_a_last_bit", 0), ("drifts_and_drops_a_factor", 1)]
)
def test_a_comparison_of_rounding_noise_excuses_nothing_after_it(target, status, tmp_path):
    graph = """(float[400] x) => (float[400] y) <float zero = {0}, float f = {1.01}> {
        s = Add(x, zero)  c = Greater(s, x)  n = Neg(x)  w = Where(c, x, n)
        m = Mul(w, f)  y = Tanh(m) }"""

    run = check(tmp_path, saved(tmp_path, graph), target)

    assert (run.status, run.json["check"]["drift"]) == (status, not status)


def test_a_result_of_nothing_but_nan_fails_though_every_node_is_right(tmp_path):
    graph = """(float[8] x) => (float[8] y) <float two = {2}> { a = Abs(x)  s = Add(a, a)
        m = Mul(a, two)  d = Sub(m, s)  [root] r = Sqrt(d)  y = Add(r, x) }"""

    run = check(tmp_path, saved(tmp_path, graph), "adds_a_last_bit")

    assert (run.status, run.json["check"]["node"]) == (1, "Sqrt node 'root'")
    assert "the first NaN is in Sqrt node 'root'" in run.json["check"]["message"]
    assert [finding["nodes"] for finding in run.json["findings"]] == [3]


def test_an_output_that_the_spec_leaves_open_blames_no_converter(tmp_path):
    graph = "(float[4] x) => (float[4] y, float[4] mask) { r = Relu(x)  y, mask = Dropout(r) }"

    run = check(tmp_path, saved(tmp_path, graph, opset=7), None)

    assert run.status == 0
    assert run.json["check"]["message"].endswith("that is in mask, which the spec leaves open")


def test_a_check_says_what_it_made_up_and_when_it_proves_little(tmp_path):
    graph = """(float[4] x, float[4] bias) => (float[4] y) <float tiny = {1e-8}> {
        a = Add(x, bias)  y = Mul(a, tiny) }"""
    np.savez(tmp_path / "some.npz", x=np.ones(4, "f"))

    run = check(tmp_path, saved(tmp_path, graph), "honest", "--input", "some.npz")

    result = run.json["check"]
    assert (run.status, result["proves_little"], result["made_up"]) == (0, True, ["bias"])
    assert "that proves little" in result["message"]
    assert "these inputs were not given, and so are made up: bias" in run.json["notes"]


def test_a_known_fault_is_listed_once_and_excuses_nothing_after_it(tmp_path):
    path = saved(
        tmp_path, "(float[2,3] x) => (float[2,3] y) {r = Relu(x)  a = Abs(r)  y = Tanh(a)}"
    )
    target = "wrong_relu_and_no_abs"
    (relu,) = fuzz("Relu", target, tmp_path, "--dtypes", "float32", examples=20).json["findings"]

    stored = check(tmp_path, path, target).json["findings"]
    convfuzz("baseline", "update", relu_campaign(tmp_path), cwd=tmp_path)
    run = check(tmp_path, path, target)

    needs = [f["title"].partition(":")[2] for f in (relu, *stored) if f["op"] == "Relu"]
    assert needs == [" wrong values when an operand has a negative value"] * 2
    assert {f["op"]: f["status"] for f in run.json["findings"]} == {"Relu": "known", "Abs": "new"}


def relu_campaign(folder):
    with Store(folder / "reports") as store:
        return store.campaigns()[-1]


@pytest.mark.parametrize(
    "graph",
    [
        "(float[1,2,8,8] x) => (float[1,2,4,4] y)"
        "{y = MaxPool<kernel_shape=[2,2], strides=[2,2]>(x)}",
        """(float[4,3] x) => (float[4,3] y) <int64 n = {2}> { y = Loop(n, "", x) <body = b
            (int64 i, bool c, float[4,3] v) => (bool d, float[4,3] u) {
                d = Identity(c)  u = Neg(v) }> }""",
    ],
)
def test_a_wrong_node_shrinks_to_a_valid_one(graph, tmp_path):
    run = check(tmp_path, saved(tmp_path, graph), "wrong_pool_and_loop")

    (finding,) = run.json["findings"]
    onnx.checker.check_model(Path(finding["path"], "model.onnx"), full_check=True)
    assert (finding["shrunk"], run.json["notes"]) == (finding["op"] != "Loop", [])


def test_a_guessed_size_grows_until_the_windows_fit(tmp_path):
    graph = """(float[n,1,h,w] x) => (float[n,1,a,b] y) {
        y = AveragePool<kernel_shape=[17,17], strides=[4,4]>(x) }"""

    run = check(tmp_path, saved(tmp_path, graph), None)

    assert (run.status, run.json["check"]["inputs"]) == (0, {"x": "float32[1, 1, 64, 64]"})


def test_weights_are_never_printed_whole():
    model = parsed(
        "(float[30] x) => (float[30] y) { c = Constant<value = float[1] {1}>()  y = MatMul(x, w) }"
    )
    weights = np.full((30, 30), 0.125, np.float32)
    model.graph.initializer.append(onnx.helper.make_tensor("w", 1, weights.shape, weights))
    model.graph.node[0].attribute[0].t.CopyFrom(numpy_helper.from_array(weights))

    assert model_text(model.SerializeToString()).count("0.125") == 8
