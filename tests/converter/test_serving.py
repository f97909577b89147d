"""An export as Paddle Inference serves it when nothing is configured."""

import numpy as np
import paddle
import paddle.inference
import pytest

import convfuzz
from models import parsed

MEAN = "(float[1,4] x) => (float[1,1] y) {y = ReduceMean<axes=[1]>(x)}"


def served(model, folder):
    convfuzz.export(model, folder)
    weights = folder / "model.pdiparams"
    config = paddle.inference.Config(
        str(folder / "model.json"), str(weights) if weights.exists() else ""
    )
    config.disable_glog_info()
    predictor = paddle.inference.create_predictor(config)
    return lambda x: predictor.run([paddle.to_tensor(x)])[0].numpy()


def test_a_size_that_the_model_does_not_declare_is_refused(tmp_path):
    mean = served(parsed(MEAN, opset=13), tmp_path)

    assert mean(np.arange(4, dtype=np.float32)[None]) == 1.5
    with pytest.raises(RuntimeError, match=r"its shape must be \[1, 4\]"):
        mean(np.arange(8, dtype=np.float32)[None])


def test_a_linear_resize_survives_the_onednn_passes(tmp_path):
    graph = """(float[1,1,h,w] x) => (float[1,1,a,b] y) <float[4] s = {1, 1, 2, 2}>
        {y = Resize<mode="linear">(x, , s)}"""
    resize = served(parsed(graph, opset=13), tmp_path)

    y = resize(np.array([[[[0, 4], [8, 12]]]], np.float32))

    steps = np.array([0, 1, 3, 4])
    np.testing.assert_allclose(y[0, 0], steps + 2 * steps[:, None])
