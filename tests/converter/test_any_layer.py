"""`convfuzz.export` of layers that are not, or not only, a converted model."""

import json

import numpy as np
import paddle
import paddle.nn.functional as F
import pytest
from paddle import nn
from paddle.static import InputSpec

import convfuzz
from convfuzz.converter.inference import predictor
from convfuzz.targets import builtin
from models import parsed

X = np.random.default_rng(0).standard_normal((3, 4, 6, 8), np.float32)
IMAGES = [InputSpec([None, 4, None, 8])]
CUBIC = """(float[n,4,h,8] x) => (float[n,4,k,16] y) <float[4] s = {1, 1, 2, 2}> {
    y = Resize<mode = "cubic">(x, , s) }"""


class Plain(nn.Layer):
    """Ops in forms that no lowering makes."""

    def __init__(self):
        super().__init__()
        self.conv, self.norm = nn.Conv2D(4, 16, 1), nn.BatchNorm2D(16)
        self.depthwise, self.linear = nn.Conv2D(16, 16, 3, groups=16), nn.Linear(6, 2)
        self.by_size = lambda x: x * x.shape[0]
        self.unregistered = [paddle.rand([8])]

    def forward(self, image):
        y = F.dropout(self.norm(self.conv(image)), training=self.training)
        return {
            "product": self.linear(self.depthwise(y)),
            "softmax": F.softmax(y, axis=1),
            "reshaped": y.reshape([0, -1, 8]).transpose([0, 2, 1]),
            "double": (image.astype("float64") * 0.1 + 0.1 - 0.2) % 1e-3 * 1e3,
            "long": (image > 0).astype("int64") + (2**24 + 1) - 2**24,
            "by_size": self.by_size(image),
            "larger": F.interpolate(y, scale_factor=3),
            "pooled": F.adaptive_avg_pool2d(y, 4),
            "masked": paddle.where(image > 0, self.unregistered[0], paddle.full([1], np.nan)),
        }


def assert_served(layer, folder, *calls):
    run = predictor(folder)
    for x in calls:
        results = layer.eval()(paddle.to_tensor(x))
        wanted = results.values() if isinstance(results, dict) else paddle.utils.flatten(results)
        for got, y in zip(run([x]), wanted, strict=True):
            np.testing.assert_allclose(got, y.numpy(), 1e-4, 1e-5, strict=True)


def test_plain_paddle_is_served_in_eval_mode_under_its_own_names(tmp_path):
    layer = Plain()

    convfuzz.export(layer, tmp_path, input_spec=IMAGES)

    names = json.loads((tmp_path / "names.json").read_text())
    assert [names[side][0]["paddle"] for side in ("inputs", "outputs")] == ["image", "product"]
    assert layer.training and layer.norm.training and paddle.in_dynamic_mode()
    assert_served(layer, tmp_path, X, X[:1, :, :5])


@pytest.mark.parametrize(
    "make",
    [
        lambda: nn.Conv2D(8, 5, 1, data_format="NHWC"),
        lambda: nn.Upsample(scale_factor=2, mode="bilinear", data_format="NHWC"),
    ],
)
def test_a_layer_with_its_channels_last_leaves_the_axes_of_later_results(tmp_path, make):
    layer = nn.Sequential(nn.Tanh(), make(), nn.Tanh())

    convfuzz.export(layer, tmp_path, input_spec=IMAGES)

    assert_served(layer, tmp_path, X, X[:1, :, :5])


@pytest.mark.parametrize("make", [convfuzz.convert, lambda m: builtin.prepare_source(m)])
def test_a_wrapped_model_is_served(tmp_path, make):
    made = make(parsed(CUBIC))
    layer = nn.Sequential(getattr(made, "layer", made), nn.Conv2D(4, 16, 1), nn.Linear(16, 5))

    convfuzz.export(layer, tmp_path, input_spec=IMAGES)

    assert_served(layer, tmp_path, X, X[:1, :, :5])


class Steps(nn.Layer):
    def forward(self, x):
        y, total, rows = x, 0.0, []
        for index in range(x.shape[0]):
            row = x[index]
            for index in range(3):  # The outer loop must not go by this.
                row = row + index / 10
            y, total = paddle.concat([y, y[:1]]), total + row
            rows.append(row)
            if row.sum() > 0:
                break
        if total.sum() > 0:
            return y[:0]
        return y * total + paddle.stack(rows, axis=1).sum(1) * rows[-1]


def test_pythons_own_branches_and_loops_may_change_sizes_and_ranks(tmp_path):
    convfuzz.export(Steps(), tmp_path, input_spec=[InputSpec([None, 2])])

    assert_served(Steps(), tmp_path, *np.float32([[[-1, 0], [-2, 1]], [[3, 1], [-9, 1]]]))


SCAN = """(float[n,2] x) => (float[2] y, float[n,2] z) <float[2] zero = {0, 0}> { h = Exp(x)
    y, z = Scan(zero, x, h) <num_scan_inputs = 2, body = b (float[2] s, float[2] p, float[2] q)
        => (float[2] t, float[2] u) { t = Add(s, p)  u = Mul(s, q) }> }"""
WHILE = """(float[n,2] x) => (float[t] y) <bool go = {1}, float bound = {2}> {
    y = Loop("", go) <body = b (int64 i, bool c) => (bool on, float f) { g = Cast<to = 1>(i)
        s = ReduceSum<keepdims = 0>(x)  f = Add(g, s)  on = Less(f, bound) }> }"""


@pytest.mark.parametrize("graph", [SCAN, WHILE], ids=["scan", "while"])
def test_the_loops_of_written_source_are_exported(graph):
    served, eager = (
        builtin.prepare_source_export(parsed(graph)),
        builtin.prepare_eager(parsed(graph)),
    )

    for x in (X[0, 0, :3, :2], X[0, 0, :0, :2]):
        for got, wanted in zip(served({"x": x}), eager({"x": x}), strict=True):
            np.testing.assert_allclose(got, wanted, 1e-5, strict=True)


def test_one_spec_may_stand_for_two_inputs(tmp_path):
    layer = convfuzz.convert(parsed("(float[n] a, float[n] b) => (float[n] y) { y = Sub(a, b) }"))

    convfuzz.export(layer, tmp_path, input_spec=[InputSpec([None], name="x")] * 2)

    assert predictor(tmp_path)([np.float32([5]), np.float32([1])])[0] == 4


class InPlace(nn.Layer):
    def forward(self, x):
        y = x + 1
        y.add_(x)
        return y


@pytest.mark.parametrize(
    ("spec", "error", "words"),
    [
        (None, ValueError, "give input_spec"),
        (IMAGES * 2, ValueError, "does not fit forward"),
        (IMAGES, NotImplementedError, "Assign its result"),
    ],
)
def test_what_cannot_be_saved_is_refused(tmp_path, spec, error, words):
    with pytest.raises(error, match=words):
        convfuzz.export(InPlace(), tmp_path, input_spec=spec)

    assert not list(tmp_path.iterdir()) and paddle.in_dynamic_mode()
