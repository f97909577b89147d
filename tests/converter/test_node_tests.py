"""ONNX's own node tests, on the builtin converter."""

import warnings
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx.backend.test.loader import load_model_tests

import convfuzz

RANDOM = ("test_training_dropout", "test_bernoulli")
LISTED = dict(
    line.split()[::-1]
    for line in Path(__file__).with_name("node_tests.txt").read_text().splitlines()
    if not line.startswith("#")
)


def plain(value):
    if isinstance(value, onnx.TensorProto):
        return onnx.numpy_helper.to_array(value)
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return None if value is None else np.asarray(value)


def matches(got, want, rtol, atol):
    if want is None or got is None:
        return got is want
    if isinstance(want, list):
        pairs = zip(got, want, strict=False)
        return len(got) == len(want) and all(matches(g, w, rtol, atol) for g, w in pairs)
    if (got.dtype, got.shape) != (want.dtype, want.shape):
        return False
    rtol = max(rtol, 2**-6) if want.dtype.name == "bfloat16" else rtol
    if want.dtype.kind in "biu":
        return np.array_equal(got, want)
    return np.allclose(got.astype(float), want.astype(float), rtol, atol, equal_nan=True)


@pytest.mark.filterwarnings("ignore")
def test_just_the_listed_node_tests_are_wrong_or_refused():
    with warnings.catch_warnings(action="ignore"):
        tests = [test for test in load_model_tests(kind="node") if not test.name.startswith(RANDOM)]
    outcomes = {}
    for test in tests:
        inputs, expected = plain(test.data_sets[0])
        try:
            actual = list(convfuzz.backend.prepare(test.model).run(inputs))
        except NotImplementedError:
            outcomes[test.name] = "refused"
            continue
        if not matches(actual, expected, test.rtol, test.atol):
            outcomes[test.name] = "wrong"

    assert len(tests) > len(LISTED)
    assert outcomes == LISTED, "".join(f"{way} {name}\n" for name, way in sorted(outcomes.items()))
