"""A model written as Python: what it computes, how it reads, and what it may import."""

import ast
import copy
import importlib
import itertools
import subprocess
import sys

import numpy as np
import onnx
import paddle
import pytest
from onnx import helper, numpy_helper

import convfuzz
from convfuzz.cli.convert import convert
from convfuzz.converter.inference import predictor
from convfuzz.converter.registry import lowerings
from convfuzz.converter.source.copying import copied
from convfuzz.converter.source.translation import HELPERS
from convfuzz.errors import UsageError
from convfuzz.targets import builtin
from models import parsed

X = np.array([[1, -2], [0.5, 3], [0, 4]], np.float32)
HEAD = """(float[n,2] x) => (float[n,2] y) <float[2,2] "head.weight" = {1, 2, 3, 4}> {
    h = MatMul(x, "head.weight")  y = Relu(h) }"""
NUMBERS = itertools.count()


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    return tmp_path / f"written_model_{next(NUMBERS)}"


def loaded(folder):
    importlib.invalidate_caches()
    return importlib.import_module(folder.name).load()


def code_of(model, *calls):
    """The model's model.py, once it is seen to give the layer's results."""
    written, layer = builtin.prepare_source(model), builtin.prepare_eager(model)
    for feeds in calls:
        for got, wanted in zip(written(feeds), layer(feeds), strict=True):
            np.testing.assert_allclose(got, wanted, 1e-5, 1e-6, strict=True)
    return builtin.prepare_source.generated(model)["model.py"]


def network(scoped, widths=(2, 4, 4, 4)):
    """Blocks of a convolution, a norm and a gate, under a linear head."""
    random, nodes, weights, x = np.random.default_rng(0), [], [], "image"

    def add(scope, op, inputs, *shapes, **attributes):
        keys = [f"{scope}.{key}" for key in ("weight", "bias", "mean", "var")[: len(shapes)]]
        for key, shape in zip(keys, shapes, strict=True):
            weights.append(numpy_helper.from_array(random.random(shape, np.float32), key))
        name = f"/{scope.replace('.conv', '/conv').replace('.bn', '/bn')}/{op}" * scoped
        nodes.append(helper.make_node(op, inputs + keys, [f"t{len(nodes)}"], name, **attributes))
        return nodes[-1].output[0]

    for index, (old, new) in enumerate(itertools.pairwise(widths)):
        x = add(f"stage.{index}.conv", "Conv", [x], (new, old, 3, 3), pads=[1] * 4)
        x = add(f"stage.{index}.bn", "BatchNormalization", [x], *[(new,)] * 4)
        x = add(f"stage.{index}", "Mul", [x, add(f"stage.{index}", "Sigmoid", [x])])
        x = add(f"stage.{index}", "Softmax", [x], axis=1)
    x = add("pool", "Flatten", [add("pool", "GlobalMaxPool", [x])])
    x = add("head", "Gemm", [x], (3, widths[-1]), (3,), transB=1)
    model = parsed(f"(float[n,2,h,w] image) => (float[n,3] {x}) {{ }}")
    model.graph.node.extend(nodes)
    model.graph.initializer.extend(weights)
    return model


IMAGE = np.random.default_rng(1).standard_normal((2, 2, 4, 5), np.float32)


@pytest.mark.parametrize(("scoped", "name"), [(True, "Stage"), (False, "Block")])
def test_a_repeated_block_is_one_class_of_paddle_layers(scoped, name):
    code = code_of(network(scoped), {"image": IMAGE})

    assert [c.name for c in ast.parse(code).body if isinstance(c, ast.ClassDef)] == [name, "Model"]
    assert "self.conv = nn.Conv2D(in_channels, 4, 3, padding=1, bias_attr=False)" in code
    assert "self.bn = nn.BatchNorm2D(4)" in code
    assert "self.head = nn.Linear(4, 3)" in code
    assert "for layer in self." in code
    assert "._" not in code.replace("super().__init__", "")


def test_what_pytorch_leaves_in_the_first_layer_for_all_is_passed_to_each():
    layer = """s{i} = Concat<axis = 0>(n, rest)  r{i} = Reshape(x{i}, s{i})  m{i} = Add(r{i}, bias)
        x{j} = Mul(m{i}, w{i})"""
    nodes = "\n".join(layer.format(i=i, j=i + 1) for i in range(3))
    weights = ", ".join(f"float[2] w{i} = {{{i}, 2}}" for i in range(3))
    model = parsed(f"""(float[b,2] x0, bool[2] keep) => (float[b,2] x3) <{weights},
        int64[1] rest = {{-1}}, float zero = {{0}}, float low = {{-9}}> {{
        n = Shape<end = 1>(x0)  bias = Where(keep, zero, low)  {nodes} }}""")
    for index, node in enumerate(model.graph.node):
        scopes = ["", f"layer.{max(index - 2, 0) // 4}"][: 1 + bool(index)]
        node.metadata_props.add(key="pkg.torch.onnx.name_scopes", value=repr([*scopes, "op"]))

    code = code_of(model, {"x0": X, "keep": np.array([True, False])})

    assert "def forward(self, x0, batch_size, mask):" in code
    assert "for layer in self.layer:" in code


def test_gradients_are_those_of_the_layer():
    model, slopes = network(True), [np.arange(6, dtype=np.float32).reshape(2, 3)]
    names = ["image", "head.weight", "stage.0.conv.weight", "stage.1.bn.weight", "stage.2.bn.var"]

    wanted = builtin.gradients(model, {"image": IMAGE}, slopes, names)
    got = builtin.prepare_source.gradients(model, {"image": IMAGE}, slopes, names)

    assert sorted(got) == sorted(names)
    for name in names:
        np.testing.assert_allclose(got[name], wanted[name], 1e-3, 1e-5, strict=True)


def test_an_edited_head_trains_and_is_served(folder):
    convfuzz.write_source(network(True), folder)
    file = folder / "model.py"
    file.write_text(file.read_text().replace("nn.Linear(4, 3)", "nn.Linear(4, 7)"))
    paddle.seed(1)
    with pytest.warns(UserWarning, match="Skip loading for head"):
        model = loaded(folder)
    optimizer, losses = paddle.optimizer.SGD(0.05, model.parameters()), []
    for _ in range(3):
        losses.append(model(image=paddle.to_tensor(IMAGE)).square().mean())
        losses[-1].backward()
        optimizer.step()
        optimizer.clear_grad()
    wanted = model(paddle.to_tensor(IMAGE)).numpy()
    spec = [paddle.static.InputSpec([None, 2, None, None])]
    convfuzz.export(model, folder / "served", input_spec=spec)

    assert losses[-1] < losses[0]
    np.testing.assert_allclose(predictor(folder / "served")([IMAGE])[0], wanted, 1e-4, 1e-5)


@pytest.mark.parametrize("part", [lambda m: m, lambda m: m.head, paddle.nn.Sequential])
def test_jit_save_refuses_it_and_names_the_way(folder, part):
    convfuzz.write_source(parsed(HEAD), folder)
    layer, spec = part(loaded(folder)), [paddle.static.InputSpec([None, 2])]

    with pytest.raises(NotImplementedError, match=r"convfuzz\.export"):
        paddle.jit.save(layer, str(folder / "served/model"), input_spec=spec)

    static = paddle.jit.to_static(copy.deepcopy(layer), full_graph=True, backend=None)
    assert not list(folder.glob("served/*"))
    assert static(paddle.to_tensor(X)).tolist() == layer(paddle.to_tensor(X)).tolist()


@pytest.mark.parametrize("other", ["a.b", "/a_b", "_a_b"])
def test_a_keyword_feeds_the_input_of_that_name(folder, other):
    graph = f'(float "{other}", float a_b) => (float y) {{ y = Sub("{other}", a_b) }}'
    convfuzz.write_source(parsed(graph), folder)

    assert loaded(folder)(paddle.to_tensor(5.0), a_b=paddle.to_tensor(1.0)).item() == 4


def test_a_layer_is_written_with_its_current_weights(folder):
    layer = convfuzz.convert(network(False))
    layer.state_dict()["head.bias"].set_value(np.array([7, 8, 9], np.float32))

    convfuzz.write_source(layer, folder)

    assert loaded(folder).head.bias.tolist() == [7, 8, 9]


BRANCH = """(float[n,2] x, bool c) => (float[n,2] y, float[n,2] z) { h = Relu(x)
    y, z = If(c) <then_branch = a () => (float[n,2] p, float[n,2] q) { p = Neg(h) q = Add(p, h) },
        else_branch = b () => (float[n,2] r, float[n,2] s) { s = Abs(x) r = Identity(x) }> }"""
SWAP = """(float[n,2] x, int64 m, bool c) => (float[n,2] y, float[n,2] z, float[t] trips)
    <int64 two = {2}> { h = Exp(x)
    y, z, trips = Loop(m, c, x, h) <body = b (int64 i, bool go, float[n,2] p, float[n,2] q)
        => (bool on, float[n,2] r, float[n,2] s, float f) {
        on = Less(i, two)  f = Cast<to = 1>(i)  s = Add(p, h)  r = Mul(q, p) }> }"""
SCAN = """(float[n,2] x) => (float[2] y, float[n,2] z) <float[2] zero = {0, 0}> {
    y, z = Scan(zero, x) <num_scan_inputs = 1, DIRECTIONS body = b (float[2] s, float[2] row)
        => (float[2] t, float[2] u) { t = Add(s, row)  u = Mul(s, row) }> }"""
SIZES = """(float[n,2] x) => (float[m,1] y, int64[2] z) <int64[1] i = {0}, int64[1] two = {2}> {
    s = Shape(x)  n = Gather(s, i)  m = Mul(n, two)  k = Div(two, two)  z = Concat<axis = 0>(m, k)
    y = Reshape(x, z) }"""
TRIPS = [
    {"m": np.array(m), "c": np.array(c)} for m, c in ((0, True), (2, True), (9, True), (9, False))
]


@pytest.mark.parametrize(
    ("graph", "calls", "line"),
    [
        (BRANCH, [{"c": np.array(True)}, {"c": np.array(False)}], "if c:"),
        (SWAP, TRIPS, "for i in range(m.item()):"),
        (SCAN.replace("DIRECTIONS", ""), [{}, {"x": X[:0]}], "for row in ops.rows(x):"),
        (SCAN.replace("DIRECTIONS", "scan_input_directions = [1],"), [{}], "def body(x_2, row):"),
        (SIZES, [{}, {"x": X[:1]}], "ops.reshape(x, [x.shape[0] * 2, 1])"),
    ],
    ids=["if", "loop", "scan", "reversed scan", "sizes"],
)
def test_control_flow_and_sizes_are_pythons_own(graph, calls, line):
    assert line in code_of(parsed(graph), *({"x": X} | feeds for feeds in calls))


@pytest.mark.parametrize(
    "name", ['"""\nraise SystemExit("\\', "class", "self", "ops", "forward", "None", "0", "名", "x"]
)
def test_a_name_stays_text(name):
    model = network(True, (2, 2, 2))
    graph = model.graph
    renamed = {"image": name, "head.weight": f"{name}.{name}", "t3": f"/{name}"}
    for item in (*graph.input, *graph.initializer):
        item.name = renamed.get(item.name, item.name)
    for node in graph.node:
        node.name = node.name.replace("stage", name).replace("head", name).replace("bn", name)
        for values in (node.input, node.output):
            values[:] = [renamed.get(value, value) for value in values]
    graph.input[0].type.tensor_type.shape.dim[0].dim_param = name

    code = code_of(model, {name: IMAGE})

    assert code.isascii() and "raise " not in code


def test_every_lowering_can_be_copied_and_needs_only_paddle_and_numpy(folder):
    everything = {op: [entry.versions for entry in found] for op, found in lowerings().items()}
    whole = copied(frozenset(itertools.chain(*lowerings().values())), HELPERS | {"Op"})
    folder.mkdir()
    (folder / "__init__.py").write_text(whole.text, encoding="utf-8")
    nodes = list(ast.walk(ast.parse(whole.text)))
    imported = {n.module for n in nodes if isinstance(n, ast.ImportFrom)}
    imported |= {alias.name for n in nodes if isinstance(n, ast.Import) for alias in n.names}
    check = [sys.executable, "-m", "ruff", "check", "--isolated", "--no-cache", "--select", "F"]

    importlib.invalidate_caches()
    registered = importlib.import_module(folder.name).lowerings()

    assert {name.split(".")[0] for name in imported} - sys.stdlib_module_names == {
        "numpy",
        "paddle",
    }
    assert {op: sorted(entry.versions for entry in found) for op, found in registered.items()} == {
        op: sorted(versions) for op, versions in everything.items()
    }
    assert [path.name for path in whole.data_files] == ["gguf_codebooks.json"]
    assert subprocess.run([*check, folder], capture_output=True, text=True).returncode == 0


def test_the_support_holds_only_what_is_used(folder):
    convfuzz.write_source(parsed("(float[2] x) => (float[2] y) { y = Softplus(x) }"), folder)
    support = (folder / "lowerings.py").read_text("utf-8")
    convfuzz.write_source(parsed("(float[2] x) => (float[2] y) { y = Tanh(x) }"), folder)

    assert "def softplus(" in support and "def mish(" not in support
    assert sorted(path.name for path in folder.glob("*.py")) == [
        "__init__.py",
        "model.py",
        "saving.py",
    ]


def test_bfloat16_needs_no_ml_dtypes():
    graph = """(float[n,2] x) => (float[n,2] y) <bfloat16[2] w = {16256, 49152},
        bfloat16 least = {48896}> { h = Cast<to = 16>(x)  m = Mul(h, w)  c = Clip(m, least)
        y = Cast<to = 1>(c) }"""

    assert "-0.5" in code_of(parsed(graph), {"x": X})


def test_operands_of_two_dtypes_are_refused(folder):
    model = parsed("(float[2] x, double[2] z) => (float[2] y) { y = Add(x, z) }")

    with pytest.raises(ValueError, match=r"Add 14 node .* must have one dtype"):
        convfuzz.write_source(model, folder)


def test_the_command_does_not_undo_an_edit(folder, tmp_path):
    onnx.save(network(True), file := tmp_path / "model.onnx")
    convert(file, folder, source=True, dim=["n=2"])
    edited = (folder / "model.py").read_text() + "# Mine.\n"
    (folder / "model.py").write_text(edited)

    with pytest.raises(UsageError, match=r"model\.py has been edited"):
        convert(file, folder, source=True)

    assert "image: float32[2, 2, h, w]" in edited == (folder / "model.py").read_text()
