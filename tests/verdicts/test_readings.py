"""Where onnxruntime reads a form against the spec, a target may follow either, and nothing else."""

import numpy as np
import onnx
import pytest

from convfuzz.verdicts.verdict import Outcome
from convfuzz_strategies.cases.concrete import case_of

FORMS = {
    "a break without cond": (
        """(float[2] x) => (y) <int64 n = {3}> {
            y = Loop(n, "", x) <body = b (int64 i, bool c, float[2] v) => (bool go, float[2] w) {
                go = Not(c)
                w = Add(v, v)
            }>
        }""",
        [2, 4],
        [8, 16],
    ),
    "a counter of shape [1]": (
        """(float[2] x) => (y) <int64[1] n = {2}, bool[1] t = {1}> {
            y = Loop(n, t) <body = b (int64[1] i, bool[1] c) => (bool[1] go, float[1] w) {
                go = Identity(c)
                w = Gather(x, i)
            }>
        }""",
        [[1], [2]],
        [1, 2],
    ),
    "unbind": (
        """(float[2] x) => (y) <int64 one = {1}> {
            s = SplitToSequence <keepdims = 0> (x, one)
            y = SequenceAt(s, one)
        }""",
        2,
        [2],
    ),
}


@pytest.mark.parametrize(("graph", "as_run", "as_specified"), FORMS.values(), ids=FORMS)
def test_either_reading_passes(graph, as_run, as_specified, judges):
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 18]> g {graph}')
    case, judge = case_of(model, {"x": np.float32([1, 2])}), judges["eager"]
    poll = judge.poll(case)

    def outcome(result):
        return judge.weighed(case, poll, poll.answers[0].model, [np.array(result, "f")]).outcome

    assert poll.settled and poll.answers[0].results[0].tolist() == as_run
    assert outcome(as_run) == outcome(as_specified) == Outcome.PASS
    assert outcome(np.add(as_run, 1)) == outcome(np.add(as_specified, 1)) == Outcome.FAIL
