"""The rules by which a difference is, or is not, a fault."""

import numpy as np
import onnx
import pytest

from convfuzz.sandbox.process import CallError
from convfuzz.targets.target import Target
from convfuzz.verdicts.differences import difference
from convfuzz.verdicts.judge import Judge
from convfuzz.verdicts.kinds import KINDS
from convfuzz.verdicts.signatures import symptom_of
from convfuzz.verdicts.tolerance import Tolerance
from convfuzz.verdicts.tolerances import tolerance_for
from convfuzz.verdicts.verdict import Kind, Outcome, Test
from convfuzz_strategies.cases.concrete import case_of
from models import feeds_for, parsed


def kind_of(actual, expected, dtype="float32", **tolerance):
    arrays = ([np.array(values, dtype)] for values in (actual, expected))
    found = difference(*arrays, Tolerance(**tolerance))
    return found and found.kind


def test_dtype_comes_before_shape_and_shape_before_values():
    want = [np.zeros(2, np.int32)]

    assert difference([np.ones(3, np.int64)], want).kind == Kind.DTYPE
    assert difference([np.ones(3, np.int32)], want).kind == Kind.SHAPE
    assert difference(want * 2, want).message == "2 outputs, expected 1"


@pytest.mark.parametrize(
    ("actual", "expected", "dtype", "kind"),
    [
        ([np.nan, np.inf, -0.0, 1 + 2e-7], [np.nan, np.inf, 0, 1], "float32", None),
        ([1.0005], [1], "float32", Kind.VALUE),
        ([np.float32(0.1)], [0.1], "float64", Kind.VALUE),
        ([3.4e38], [np.inf], "float32", Kind.VALUE),
        ([0], [np.nan], "float32", Kind.VALUE),
        ([2**53], [2**53 + 1], "int64", Kind.VALUE),
    ],
)
def test_tolerances(actual, expected, dtype, kind):
    assert kind_of(actual, expected, dtype) == kind


def test_a_sum_is_compared_at_the_scale_of_its_tensor():
    assert kind_of([1000, 0.001], [1000, 0]) == Kind.VALUE
    assert kind_of([1000, 0.001], [1000, 0], rule="scale") is None


def verdict(judge, graph, opset=18, **inputs):
    model = parsed(graph, opset)
    feeds = feeds_for(model, inputs)
    for output in model.graph.output:
        output.ClearField("type")
    return judge.verdict(case_of(model, feeds))


def judged(judge, case, actual):
    return judge.weighed(case, judge.poll(case), case.serialized, actual)


@pytest.fixture(scope="module")
def judge_of(request):
    def made(name):
        monkeypatch = pytest.MonkeyPatch()
        monkeypatch.setenv("PYTHONPATH", str(request.path.parents[1] / "support"))
        judge = Judge(Target(f"targets:{name}"))
        monkeypatch.undo()
        request.addfinalizer(judge.close)
        return judge

    return made


def test_an_oracle_with_a_known_defect_has_no_vote(judge_of, judges):
    graph = "(int64[2] x) => (int64[1] y) { y = ReduceSum(x) }"

    sharing_it = verdict(judge_of("honest"), graph, x=[2**53, 1])
    right = verdict(judges["eager"], graph, x=[2**53, 1])

    assert (sharing_it.outcome, sharing_it.lone) == (Outcome.FAIL, True)
    assert "known defect" in sharing_it.oracles["onnxruntime"]
    assert right.outcome == Outcome.PASS


def test_an_oracle_that_crashes_loses_only_its_vote(judges):
    graph = "(int32[1] a, int32[1] b) => (int32[1] y) { y = Div(a, b) }"

    crashing = verdict(judges["eager"], graph, a=[-(2**31)], b=[-1])
    next_one = verdict(judges["eager"], graph, a=[7], b=[-2])

    assert "SIGFPE" in crashing.oracles["onnxruntime"]
    assert (next_one.outcome, next_one.lone) == (Outcome.PASS, False)


def test_a_computed_float_on_a_threshold_is_undecided(judge_of):
    judge = judge_of("adds_a_last_bit")
    graph = "(float[2] x) => (float[2] y) { t = Add(x, x)  y = Ceil(t) }"

    assert verdict(judge, graph, x=[1, 0.3]).outcome == Outcome.UNDECIDED
    assert verdict(judge, graph, x=[1.2, 0.3]).outcome == Outcome.PASS


@pytest.mark.parametrize("opset", [17, 22])
def test_the_sign_of_a_fourier_term_that_is_always_zero_is_no_fault(judges, opset):
    graph = """(float[1,17,1] x) => (float[1,2,8,2] y) <int64 step = {2}, int64 length = {14}>
        { t = STFT(x, step, "", length)  y = Floor(t) }"""
    signals = np.random.default_rng(0).normal(size=(12, 17)) * 50

    found = [verdict(judges["eager"], graph, opset, x=x) for x in signals]

    assert any(f.outcome == Outcome.UNDECIDED for f in found)
    assert all(f.outcome != Outcome.FAIL for f in found)


def test_a_fourier_term_that_is_zero_only_for_the_target_is_no_fault(judges):
    graph = "(float[1,3,1] x) => (int64[3,n] y) { t = DFT(x)  y = NonZero(t) }"

    assert verdict(judges["eager"], graph, 17, x=[1, 2, 3]).outcome == Outcome.UNDECIDED


def test_a_wrong_step_function_off_its_threshold_fails(judge_of):
    graph = "(float[2] x) => (float[2] y) { t = Add(x, x)  y = Round(t) }"

    assert verdict(judge_of("floors"), graph, x=[0.9, 0.3]).outcome == Outcome.FAIL


@pytest.mark.parametrize("opset", [11, 21, 22, 24, 27, 29])
def test_rounding_is_gauged_at_any_opset_where_only_onnxruntime_answers(judges, opset):
    graph = """(float16[1] s, float16[1,2] x, float16[1] c) => (float16[1] y) {
        y = Scan(s, x) <
            num_scan_inputs = 1,
            scan_input_axes = [1],
            body = b (float16[1] a, float16[1] item) => (float16[1] next)
                { gap = Sub(item, a)  next = Sub(c, gap) }
        >
    }"""

    model = parsed(graph, opset)
    case = case_of(model, feeds_for(model, {"s": [-3], "x": [2.307, 0], "c": [2.5]}))

    # onnxruntime gives -0.3066. A target that rounds between the two subtractions gives this.
    rounded = judged(judges["eager"], case, [np.float16([-0.3047])])

    assert (rounded.outcome, rounded.lone) == (Outcome.PASS, True)
    assert rounded.expected[0] == np.float16(-0.3066)
    assert judged(judges["eager"], case, [np.float16([-0.4])]).outcome == Outcome.FAIL


@pytest.mark.parametrize("opset", [16, 24])
def test_rounding_is_gauged_where_only_onnxruntime_answers_and_in_float32(judges, opset):
    graph = """(bfloat16 s, bfloat16[1] x) => (bfloat16 y, bfloat16[1] z) {
        y, z = Scan(s, x) <
            num_scan_inputs = 1,
            scan_output_directions = [1],
            body = b (bfloat16 a, bfloat16 item) => (bfloat16 next, bfloat16 out)
                { gap = Sub(item, a)  next = Sub(item, gap)  out = Identity(next) }
        >
    }"""

    # 101.43 is no bfloat16.
    found = verdict(judges["eager"], graph, opset, s=-1.43, x=[100])

    assert (found.outcome, found.lone) == (Outcome.PASS, True)
    assert (float(found.actual[0]), float(found.expected[0])) == (-1.5, -1.4296875)


def test_an_oracle_with_a_known_defect_does_not_gauge_rounding(judges):
    graph = """(int64 n, bfloat16[1] s, bfloat16[1] x) => (bfloat16[1] y) {
        y = Loop(n, "", s) <
            body = b (int64 i, bool go, bfloat16[1] a) => (bool again, bfloat16[1] next)
                { again = Identity(go)  next = Sub(x, a) }
        >
    }"""

    # 935 is no bfloat16. The reference would not enter the loop, and so see no rounding at all.
    found = verdict(judges["eager"], graph, 16, n=2, s=[1], x=[936])

    assert (float(found.actual[0][0]), float(found.expected[0][0])) == (0, 1)
    assert found.outcome == Outcome.UNDECIDED


@pytest.mark.parametrize("opset", [7, 14, 22])
@pytest.mark.parametrize(
    ("x", "r", "right"), [([8.3268542e-6, 0], 100, 8.326852e-4), ([-3e-8, -0.02], 400, -0.02000933)]
)
def test_a_magnified_error_of_tanh_near_zero_is_no_fault(judges, opset, x, r, right):
    graph = """(float[2,1,1] x, float[1,1,1] w, float[1,1,1] r) => (float[2,1,1,1] y)
        { y = RNN <hidden_size = 1, clip = 3.0> (x, w, r) }"""
    model, judge = parsed(graph, opset), judges["eager"]
    case = case_of(model, feeds_for(model, {"x": x, "w": [1], "r": [r]}))
    answer = judge.poll(case, both=False).answers[0]

    found = judge.verdict(case)

    # It is undecided if the smaller noise happens not to move onnxruntime's tanh by a step.
    assert found.outcome in (Outcome.PASS, Outcome.UNDECIDED)
    assert difference(found.actual, answer.results, Tolerance("scale"))
    assert found.actual[0].ravel()[1] == pytest.approx(right, rel=1e-6)
    far = [answer.results[0] * np.float32(1.5)]
    assert judged(judge, case, far).outcome == Outcome.FAIL


@pytest.mark.parametrize("opset", [13, 24])
def test_rounding_within_a_branch_is_no_fault_but_excuses_no_large_error(judges, opset):
    graph = """(bool c, float16[1] a, float16[1] b) => (float16[1] y) {
        y = If(c) <
            then_branch = t () => (float16[1] p) { gap = Sub(a, b)  p = Sub(a, gap) },
            else_branch = e () => (float16[1] q) { q = Identity(a) }
        >
    }"""
    model, judge = parsed(graph, opset), judges["eager"]
    case = case_of(model, feeds_for(model, {"c": True, "a": [100], "b": [-0.02]}))
    answer = judge.poll(case, both=False).answers[0]

    # 100.02 is no float16, but onnxruntime does not round it.
    assert answer.results[0] == pytest.approx(-0.02, abs=1e-4)
    assert judge.verdict(case).outcome != Outcome.FAIL
    assert judged(judge, case, [np.float16([3])]).outcome == Outcome.FAIL


@pytest.mark.parametrize(("dtype", "stash", "start"), [("float", 16, 9), ("double", 1, 300)])
def test_a_variance_more_exact_than_the_oracles_passes(judges, dtype, stash, start):
    graph = f"""({dtype}[1,1,3] x, {dtype}[1] s) => ({dtype}[1,1,3] y)
        {{ y = GroupNormalization <num_groups = 1, stash_type = {stash}> (x, s, s) }}"""

    found = verdict(judges["eager"], graph, 21, x=[start, start + 1, start + 2], s=[1])

    assert found.outcome == Outcome.PASS
    assert difference(found.actual, found.expected, Tolerance(errors={"float64": 1e-5}))
    np.testing.assert_allclose(found.actual[0].ravel(), [-0.2247, 1, 2.2247], atol=4e-3)


def test_a_gate_that_is_right_where_the_oracle_cancels_to_zero_is_no_fault(judges):
    graph = '(float a, float b) => (float y) { y = GeGLU <approximate = "tanh"> (a, b) }'

    found = verdict(judges["eager"], graph, 29, a=-10, b=1e38)

    assert found.outcome == Outcome.UNDECIDED
    assert (found.actual[0], found.expected[0]) == (pytest.approx(-12.04092, rel=1e-4), 0)


def test_rounding_is_gauged_in_a_given_model_whose_operands_are_computed(judges):
    graph = """(float[3] x, float zero, float one) => (float[n] y) {
        count = Size(x)  limit = Cast <to = 1> (count)  r = Range(zero, limit, one)  y = Mul(r, x)
    }"""
    model, oracles = parsed(graph, 18), judges["eager"].oracles
    case = case_of(model, feeds_for(model, {"x": [1.1, 2.2, 3.3], "zero": 0, "one": 1}))
    answer = oracles.ask("onnxruntime", case.serialized, case.feeds)

    assert judged(judges["eager"], case, [answer.results[0] + 1]).outcome == Outcome.FAIL


def one_node(op="Relu", name="x0"):
    text = f'<ir_version: 4, opset_import: ["" : 7]> g (float[1] {name}) => (float[1] y)'
    model = onnx.parser.parse_model(f"{text} {{y = {op}({name})}}")
    return case_of(model, {name: np.zeros(1, "f")})


def signature(message, op="Relu", name="x0"):
    return symptom_of(CallError("raised", message, "ValueError", op), one_node(op, name))


def test_a_signature_has_no_addresses_sizes_or_names():
    first = "Relu 'x0': float16 tensor [2, 3] at 0x7f3a10 in /tmp/tmpa_b/code.py (at a.cc:12)"
    second = "Pad 'class': bool tensor [] at 0x55ffe0 in /tmp/tmpxyz/code.py (at a.cc:99)"

    assert signature(first) == signature(second, "Pad", "class")
    assert signature("'pads'") != signature("'strides'")


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("got dtype paddle.bool", "got dtype paddle.int8"),
        ("wrong type `bool`. It has: float, double.", "wrong type `int8`. It has: float, int8."),
        ("The height must exceed pad_top", "The width must exceed pad_left"),
    ],
)
def test_a_signature_does_not_depend_on_which_dtype_or_axis_is_named(first, second):
    assert signature(first) == signature(second)


def test_an_unassigned_name_has_one_signature_in_any_scope():
    def raised(code):
        with pytest.raises(NameError) as caught:
            exec(f"def forward():\n    {code}\nforward()", {})
        return symptom_of(
            CallError("raised", str(caught.value), caught.typename, "forward"), one_node()
        )

    assert raised("x0 = x0") == raised("return y0") != raised("return np")


def test_a_signature_does_not_count_the_names_in_a_list():
    def missing(*keys):
        message = str(KeyError(f"x1 not a key in dict_keys({list(keys)})"))
        return symptom_of(CallError("raised", message, "KeyError", "rename"), one_node(name="x1"))

    assert missing() == missing("x2") == missing("x2", "c0", "c1")


def test_a_signature_is_the_same_in_any_method_of_generated_code():
    first, second, other = (
        symptom_of(CallError("raised", "bad padding", "ValueError", function), one_node())
        for function in ("__init__", "forward", "pad")
    )

    assert first == second != other


def test_a_decimal_default_need_not_be_read_as_a_float32():
    def differs(attributes):
        model = parsed(f"(double[1] x) => (double[1] y) {{ y = HardSigmoid{attributes}(x) }}")
        tolerance = tolerance_for(case_of(model, {"x": np.ones(1)}), {})
        return bool(difference([np.array([0.7])], [np.array([0.7000000029802322])], tolerance))

    assert (differs(""), differs("<alpha = 0.2>")) == (False, True)


def test_slopes_are_not_taken_through_a_softmax_in_float32(judges):
    graph = """(float[1,1,1] q, float[1,4,1] k, float[1,4,1] v) => (float[1,1,1] y)
        { y = Attention<q_num_heads = 1, kv_num_heads = 1, softmax_precision = 1>(q, k, v) }"""
    model = parsed(graph, 23)
    feeds = feeds_for(model, {"q": [1], "k": [-2, 4, -6, 8], "v": [3, 6, 9, 12]})

    assert (
        KINDS[Test.GRADIENTS].examine(judges["eager"], case_of(model, feeds)).outcome
        == Outcome.PASS
    )
