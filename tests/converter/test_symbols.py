"""An export's arithmetic on run-time sizes is simplified, stays right, and checks its operands."""

import json
import operator
import random

import numpy as np
import paddle
import pytest
from paddle import _C_ops

import convfuzz
from convfuzz.converter.inference import predictor
from convfuzz.converter.runtime.tracing import traced_into
from convfuzz.converter.sizes.arithmetic import greatest, least, pick
from convfuzz.converter.tensor.dims import dims, ints_of
from convfuzz.converter.tensor.symbols import vector
from models import assert_gives, feeds_for, parsed, results

STEPS = [
    *(operator.add, operator.sub, operator.lt, operator.le, operator.gt, operator.ge),
    *(operator.eq, operator.ne, least, greatest),
    lambda a, b: a * least(greatest(b, -3), 3),
    lambda a, b: a // greatest(b, 1),
    lambda a, b: a % greatest(b, 1),
    lambda a, b: a // least(b, -1),
    lambda a, b: (4 * a - 3) // 2,
    lambda a, b: pick(a > b, a - b, b),
]


def expressions(seed, leaves):
    values, draws = [*leaves, -1, 0, 1, 2], random.Random(seed)
    for _ in range(80):
        values.append(draws.choice(STEPS)(draws.choice(values), draws.choice(values)))
    return values


@pytest.mark.parametrize("seed", range(4))
def test_simplified_arithmetic_gives_what_python_gives(seed, tmp_path):
    program, place = paddle.static.Program(), paddle.base.core.Place()
    with traced_into(program):
        x = _C_ops.data("x", [-1, -1], paddle.float32, place)
        operands = _C_ops.data("operands", [2], paddle.int64, place)
        values = expressions(seed, [*dims(x), *ints_of(operands)])
        _C_ops.fetch(vector(values), "y", 0).persistable = True
    paddle.core.serialize_pir_program(program, str(tmp_path / "model.json"), True, False, True)
    run = predictor(tmp_path)

    for leaves in ([0, 1, 0, -1], [1, 0, 2, 2], [3, 3, -7, 5], [2, 9, 1, -4]):
        [y] = run([np.zeros(leaves[:2], np.float32), np.array(leaves[2:])])
        assert y.tolist() == [int(value) for value in expressions(seed, leaves)]


def test_a_size_that_every_layer_asks_for_is_read_once(tmp_path):
    layer = """s{0} = Shape(t{0})  n{0} = Slice(s{0}, zero, one)  to{0} = Concat<axis=0>(n{0}, rest)
        r{0} = Reshape(t{0}, to{0})  a{0} = Tanh(r{0})  m{0} = Mul(a{0}, mask)
        t{1} = Reshape(m{0}, s{0}) """
    constants = "<int64[1] zero = {0}, int64[1] one = {1}, int64[2] rest = {2, 2}>"
    nodes = "".join(layer.format(i, i + 1) for i in range(20))
    graph = f"(float[n,4] t0, float[2] mask) => (float[n,4] t20) {constants} {{ {nodes} }}"

    convfuzz.export(parsed(graph), tmp_path)

    [block] = json.loads((tmp_path / "model.json").read_text())["program"]["regions"][0]["blocks"]
    assert sum(op["#"].endswith("shape64") for op in block["ops"]) == 2  # One for each input.
    assert sum(op["#"].endswith("stack") for op in block["ops"]) == 2  # One for each shape.


def test_sizes_keep_their_places_through_the_padding_idiom_of_pytorch():
    graph = """(float[n] x) => (float[m] y) <int64[1] one = {1}, int64[2] pairs = {-1, 2},
        int64[1] flat = {-1}, int64[1] two = {2}> {
        n = Shape(x)  half = Div(n, two)  both = Concat<axis=0>(one, half)
        table = Reshape(both, pairs)  turned = Transpose(table)  pads = Reshape(turned, flat)
        y = Pad(x, pads) }"""

    assert_gives(graph, {"x": [1, 2, 3, 4, 5]}, [[0, 1, 2, 3, 4, 5, 0, 0]])


def test_a_size_read_in_a_branch_is_read_again_after_it():
    graph = """(float[n] x, bool c) => (int64[1] inside, int64[1] after) {
        inside = If(c) <then_branch = a () => (int64[1] s) { s = Shape(x) },
            else_branch = b () => (int64[1] t) { u = Shape(x)  t = Add(u, u) }>
        after = Shape(x) }"""

    assert_gives(graph, {"x": [1, 2, 3], "c": False}, [[6], [3]])


@pytest.mark.parametrize(
    ("node", "valid", "invalid"),
    [
        ("y, i = TopK(x, p)", [3], [4]),
        ("y = ReduceSum(x, p)", [-1, 0], [-1, 1]),
        ("y = ReduceSum(x, p)", [-2], [-3]),
        ("y, z = Split<axis=1>(x, p)", [1, 2], [1, 1]),
        ("y = Slice(x, p, p, p)", [1], [2]),
        ("y = Expand(x, p)", [2, 1], [2, 4]),
    ],
)
def test_an_export_refuses_an_operand_that_only_the_running_model_sees(node, valid, invalid):
    model = parsed(f"(float[2,3] x, int64[{len(valid)}] p) => (float[a,b] y) {{ {node} }}")

    assert results(model, feeds_for(model, {"x": range(6), "p": valid}), "export")
    with pytest.raises(RuntimeError, match=r"\w+ \d+ node 'y'"):
        results(model, feeds_for(model, {"x": range(6), "p": invalid}), "export")


def test_an_if_that_weights_alone_decide_is_exported():
    graph = """(float[1] x) => (float[1] y) <float[2] w = {1, -3}, float zero = {0}> {
        total = ReduceSum<keepdims=0>(w)  c = Less(total, zero)
        y = If(c) <then_branch = a () => (float[1] s) { s = Neg(x) },
            else_branch = b () => (float[1] t) { t = Abs(x) }> }"""

    assert_gives(graph, {"x": [2]}, [[-2]])
