"""Cases of a pattern with given values, and the checks that the builtin converter must pass."""

import numpy as np
import onnx
import pytest

from convfuzz.verdicts.verdict import Outcome
from convfuzz_strategies.drawing.choices import Chooser
from convfuzz_strategies.drawing.schemas import PADDLE_DTYPES
from convfuzz_strategies.patterns.sketch import PREFIX, Sketch
from models import results

both_forms = pytest.mark.parametrize("form", ["initializer", "input"])
"""Indices, offsets and values are known when converting, or only when running."""


class _Plainest(Chooser):
    def __init__(self, given, form):
        super().__init__(given)
        self._form = form

    def pick(self, label, options, weights=None):
        parameter = label.endswith(".form") and options[0] == "initializer"
        return super().pick(label, [self._form] if parameter else options, weights)


def sketched(idiom, form, *arrays):
    """A sketch at opset 21, and a run-time input for each array."""
    given = {f"{PREFIX}x{i}.data": array for i, array in enumerate(arrays)}
    sketch = Sketch(idiom, _Plainest(given, form), [21], PADDLE_DTYPES)
    return sketch, [sketch.data(f"x{i}", a.dtype.name, shape=a.shape) for i, a in enumerate(arrays)]


def random(shape, dtype, seed=0):
    return np.random.default_rng(seed).random(shape).astype(dtype)


def assert_passes(judges, case):
    """An oracle vouches for the case, and both modes give its exact result. Returns its model."""
    for mode, judge in judges.items():
        verdict = judge.verdict(case)
        assert verdict.outcome == Outcome.PASS, f"{mode}: {verdict.detail}"
        np.testing.assert_array_equal(verdict.actual[0], case.expected[0], strict=True)
    return onnx.ModelProto.FromString(verdict.model)


def assert_refused(case, op):
    with pytest.raises(ValueError, match=rf"{op} \d+ node"):
        results(case.model, case.feeds, "eager")


def gradient(model, feeds, name, cotangent):
    """Of the result's elements weighted by `cotangent`, with respect to one input."""
    import paddle

    import convfuzz

    inputs = {key: paddle.to_tensor(x, stop_gradient=key != name) for key, x in feeds.items()}
    result = convfuzz.convert(model)(*inputs.values())
    return paddle.grad(result, inputs[name], paddle.to_tensor(cotangent))[0].numpy()
