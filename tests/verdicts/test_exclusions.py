"""What the spec leaves undefined is recognised in any model, and no target is blamed for it."""

import numpy as np
import onnx
import pytest

from convfuzz.sandbox.process import CallError
from convfuzz.verdicts.verdict import Outcome
from convfuzz_strategies.cases.concrete import case_of
from convfuzz_strategies.exclusions.table import excluded, table
from convfuzz_strategies.registry import recipes

X = "float[1,1,4] x = {1, 2, 3, 4}"
IMAGE = "float[1,1,2,2] x = {1, 2, 3, 4}"
NAN = "float[1,1,2] x = {1, nan}"
EXCLUDED = [
    (13, "int32 a = {1}, int32 b = {0}", "y = Div(a, b)", "divisor of 0"),
    (13, "int32 a = {2}, int32 b = {-1}", "y = Pow(a, b)", "not whole"),
    (13, "int32 a = {2}, int32 b = {31}", "y = Pow(a, b)", "cannot hold"),
    (13, "float x = {inf}", "y = Clip(x)", "omitted bound"),
    (7, X, "y = Clip <min = 2.0, max = 1.0> (x)", "min above max"),
    (13, "float x = {128}", "y = Cast <to = 3> (x)", "cannot hold"),
    (13, "float x = {nan}, int64 t = {0}", "y = Cast <to = 7> (x)", "NaN included"),
    (13, "uint8 x = {1}, uint8 n = {8}", 'y = BitShift <direction = "LEFT"> (x, n)', "width"),
    (13, "int8 x = {127}", "y = Shrink <bias = -1.0> (x)", "cannot hold"),
    (13, "int32[2] x = {2147483647, 1}", "y = ReduceSum(x)", "overflow"),
    (13, "float[3] x = {1e30, 1e30, 1e-30}", "y = ReduceProd(x)", "on the way"),
    (13, "float[0] x = {}", "y = ReduceMean(x)", "no elements"),
    (13, NAN, "y = ArgMax(x)", "NaN"),
    (13, "float[1] x = {inf}", "y = Softmax(x)", "+inf"),
    (13, "int32[1] x = {65536}", "y = MatMul(x, x)", "overflow"),
    (13, f"{X}, float[2] v = {{1, 2}}", 'y = Einsum <equation = "ijk,i"> (x, v)', "size 1"),
    (13, X, 'y = Einsum <equation = "...k->k"> (x)', "ellipsis"),
    (17, "float[1,2,1] x = {1, inf}", "y = DFT(x)", "infinities"),
    (13, X, "y = MaxPool <kernel_shape = [5]> (x)", "larger than"),
    (13, f"{X}, float[1,1,3] w = {{1, 1, 1}}", "y = Conv <dilations = [2]> (x, w)", "larger than"),
    (13, X, "y = MaxPool <kernel_shape = [1], strides = [2], ceil_mode = 1> (x)", "last window"),
    (13, X, "y = AveragePool <kernel_shape = [1], pads = [1, 0]> (x)", "only padding"),
    (13, NAN, "y = MaxPool <kernel_shape = [2]> (x)", "NaN"),
    (
        13,
        f"{X}, float[1,1,1] w = {{1}}",
        'y = ConvTranspose <auto_pad = "SAME_UPPER", strides = [2]> (x, w)',
        "negative pads",
    ),
    (
        13,
        "uint8[1] x = {1}, float[1] s = {2}",
        'y = Resize <mode = "linear"> (x, "", s)',
        "on integers",
    ),
    (10, "float[1] x = {1}, float[1] s = {0.75}", "y = Resize(x, s)", "version 10"),
    (
        16,
        f"{IMAGE}, float[1,4] r = {{1, 1, 0, 0}}, int64[1] b = {{0}}",
        "y = RoiAlign(x, r, b)",
        "ends before",
    ),
    (
        13,
        "float[1,2,4] b = {0, 0, 1, 1, 0, 0, 1, 1}, float[1,1,2] s = {1, 1}",
        "y = NonMaxSuppression(b, s)",
        "equal scores",
    ),
    (13, f"{X}, int64 i = {{1}}", "y = Gather(x, i)", "out of range"),
    (9, f"{X}, int64 i = {{-1}}", "y = Gather(x, i)", "negative index"),
    (
        13,
        "float[2] x = {1, 2}, int64[2,1] i = {1, -1}",
        "y = ScatterND(x, i, x)",
        "two updates",
    ),
    (
        13,
        "float[2] x = {1, 2}, int64[2] i = {0, 0}",
        "y = ScatterElements(x, i, x)",
        "two updates",
    ),
    (13, f"{X}, int64[2] a = {{0, -3}}", "y = Slice(x, a, a, a)", "repeated axis"),
    (13, f"{X}, int64[1] a = {{0}}", "y = Slice(x, a, a)", "fewer starts"),
    (18, X, "y, u, v = Split <axis = 2, num_outputs = 3> (x)", "leaves nothing"),
    (13, "float[1] x = {1}, int64[2] p = {-1, -1}", "y = Pad(x, p)", "removing more"),
    (23, IMAGE, "y = Attention <scale = -1.0> (x, x, x)", "not positive"),
    (23, "float[1,1,1,1] x = {nan}", "y = Attention <is_causal = 1> (x, x, x)", "masked keys"),
    (14, "float[1,1,1] x = {inf}", "y = RNN <hidden_size = 1> (x, x, x)", "infinities"),
    (13, f"{NAN}, float s = {{1}}", "y = QuantizeLinear(x, s)", "NaN"),
    (13, NAN, "y, s, z = DynamicQuantizeLinear(x)", "NaN"),
]


def case(opset, text, **feeds):
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": {opset}]> g {text}')
    return case_of(model, {name: np.array(values, "f") for name, values in feeds.items()})


@pytest.mark.parametrize(("opset", "operands", "node", "words"), EXCLUDED)
def test_a_node_of_any_model_is_recognised(opset, operands, node, words):
    (view,) = case(opset, f"() => (y) <{operands}> {{ {node} }}").nodes

    assert words in excluded(view).what


def test_every_exclusion_is_of_known_ops():
    assert {op for entry in table() for op in entry.ops} <= recipes().keys()


def outcome(judge, case, actual):
    poll = judge.poll(case, both=False)
    return judge.weighed(case, poll, poll.answers[0].model, actual).outcome


def test_an_open_output_is_not_compared_and_the_others_are(judges):
    dropout = case(7, "(float[2] x) => (y, mask) { y, mask = Dropout(x) }", x=[1, 2])
    x, mask, judge = np.float32([1, 2]), np.float32([7, 7]), judges["eager"]

    assert judge.verdict(dropout, both=False).outcome == Outcome.PASS
    assert outcome(judge, dropout, [x, mask]) == Outcome.PASS
    assert outcome(judge, dropout, [x + 1, mask]) == Outcome.FAIL
    assert outcome(judge, dropout, [x, mask[:1]]) == Outcome.FAIL
    assert outcome(judge, dropout, CallError("raised", "KeyError")) == Outcome.FAIL


def test_it_holds_for_computed_operands_and_for_what_follows(judges):
    text = "(float[2] x) => (y, z) { z = Log(x) i = Cast <to = 6> (z) y = Neg(i) }"
    judge, z = judges["eager"], np.float32([-np.inf, 0])

    assert outcome(judge, case(13, text, x=[0, 1]), [np.int32([5, 0]), z]) == Outcome.PASS
    assert outcome(judge, case(13, text, x=[0, 1]), [np.int32([5, 0]), z + 1]) == Outcome.FAIL
    valid = case(13, text, x=[1, 1])
    assert outcome(judge, valid, [np.int32([5, 0]), np.float32([0, 0])]) == Outcome.FAIL


def test_a_node_with_no_result_is_undecided_whatever_the_target_does(judges):
    node = "y = MaxPool <kernel_shape = [1], strides = [2], ceil_mode = 1> (x)"
    pool = case(12, f"(float[1,1,4] x) => (y) {{ {node} }}", x=[[[1, 2, 3, 4]]])

    for actual in ([np.zeros((1, 1, 3), "f")], CallError("raised", "KeyError")):
        assert outcome(judges["eager"], pool, actual) == Outcome.UNDECIDED
