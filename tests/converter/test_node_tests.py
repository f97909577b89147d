"""ONNX's own node tests, on the builtin converter."""

import re
import warnings

import numpy as np
import onnx
import pytest
from onnx.backend.test.loader import load_model_tests

import convfuzz

RANDOM = ("test_training_dropout", "test_bernoulli")
# docs/converter.md gives the cause of each.
FAILING = re.compile(
    r"test_logsoftmax_small_log_probability.*_expanded.*"
    r"|test_(attention_4d_causal_fp16|geglu_tanh)_expanded"
    r"|test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"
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
def test_only_the_documented_node_tests_fail():
    with warnings.catch_warnings(action="ignore"):
        tests = [test for test in load_model_tests(kind="node") if not test.name.startswith(RANDOM)]
    passed, failed = 0, set()
    for test in tests:
        inputs, expected = plain(test.data_sets[0])
        try:
            actual = list(convfuzz.backend.prepare(test.model).run(inputs))
        except NotImplementedError:
            continue
        if matches(actual, expected, test.rtol, test.atol):
            passed += 1
        else:
            failed.add(test.name)

    assert [name for name in failed if not FAILING.fullmatch(name)] == []
    assert passed >= 1900
