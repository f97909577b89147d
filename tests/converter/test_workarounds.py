"""Each of oneDNN's workarounds has a witness that meets it, and that is then served rightly."""

import dataclasses

import numpy as np
import pytest
from onnx import helper, numpy_helper

import convfuzz
from convfuzz.converter.inference import predictor
from convfuzz.converter.serving.onednn import kernels
from convfuzz.converter.serving.onednn.workarounds import WORKAROUNDS
from models import parsed

WEIGHTS = {"w": (2, 2, 1, 1), "b": (2,), "big": (1, 2, 100, 100)}


def with_weights(graph):
    model, random = parsed(graph, 26), np.random.default_rng(0)
    model.graph.initializer.extend(
        numpy_helper.from_array(random.standard_normal(shape, "f"), name)
        for name, shape in WEIGHTS.items()
    )
    return model


def feeds(model, size, special):
    random = np.random.default_rng(size)
    for value in model.graph.input:
        tensor = value.type.tensor_type
        x = 3 * random.standard_normal([dim.dim_value or size for dim in tensor.shape.dim])
        dtype = helper.tensor_dtype_to_np_dtype(tensor.elem_type)
        if special and dtype == np.float32:
            x.flat[:2] = [np.nan, np.inf][: x.size]
        yield x.astype(dtype)


@pytest.mark.parametrize("rule", WORKAROUNDS, ids=lambda rule: rule.reason)
def test_a_witness_meets_its_rule_and_is_served_rightly(rule, monkeypatch, tmp_path):
    met = []
    watched = dataclasses.replace(rule, rewrite=lambda op: met.append(rule.rewrite(op)))
    monkeypatch.setattr(kernels, "WORKAROUNDS", [watched if r is rule else r for r in WORKAROUNDS])
    model = with_weights(rule.witness)

    convfuzz.export(model, tmp_path)

    assert met
    served, eager = predictor(tmp_path), convfuzz.backend.prepare(model)
    for size, special in [(1, False), (2, True), (0, False)]:
        inputs = list(feeds(model, size, special))
        actual, expected = (y[0].astype(np.float64) for y in (served(inputs), eager.run(inputs)))
        np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-5, strict=True)
