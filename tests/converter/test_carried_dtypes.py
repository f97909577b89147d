"""Dtypes that Paddle lacks, as weights and as inner values."""

import ml_dtypes
import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

import convfuzz
from convfuzz.converter.tensor.carried import FORMATS, Floats
from models import MODES, assert_gives, parsed, results

FLOATS = [k for k, form in FORMATS.items() if isinstance(form, Floats) and form.fraction]


@pytest.mark.parametrize("mode", MODES)
def test_a_cast_rounds_to_each_small_float_as_ml_dtypes_does(mode):
    kinds = [helper.tensor_dtype_to_np_dtype(kind) for kind in FLOATS]
    codes = [np.arange(2 ** ml_dtypes.finfo(k).bits, dtype=np.uint8).view(k) for k in kinds]
    grids = [np.unique(np.float32(code)) for code in codes]
    ties = np.concatenate([(grid[1:] + grid[:-1]) / 2 for grid in grids])
    x = np.concatenate([*grids, ties, ties * 1.0001, ties * 0.9999, [464, 465, 1e30]], dtype="f")
    x = x[~np.isnan(x)]
    outputs = ", ".join(f"float[n] y{kind}" for kind in FLOATS)
    nodes = [f"t{k} = Cast<to={k}, saturate=0>(x)  y{k} = Cast<to=1>(t{k})" for k in FLOATS]
    model = parsed(f"(float[n] x) => ({outputs}) {{ {' '.join(nodes)} }}", 28)

    for kind, y in zip(kinds, results(model, {"x": x}, mode), strict=True):
        np.testing.assert_array_equal(y, x.astype(kind).astype(np.float32), kind.name)


@pytest.mark.parametrize(
    ("kind", "expected"),
    [("int4", [-18, 0, 12]), ("uint16", [-2, 0, 2000]), ("float8e4m3fn", [-898, 0.5, 894])],
)
def test_quantising_saturates_to_the_carried_dtype(kind, expected):
    graph = f"""(float[3] x) => (float[3] y) <float s = {{2}}, float one = {{1}}> {{
        z = Cast<to={getattr(TensorProto, kind.upper())}>(one)
        q = QuantizeLinear(x, s, z)  t = Transpose(q)  y = DequantizeLinear(t, s, z) }}"""

    assert_gives(graph, {"x": [-2000, 0.5, 2000]}, [expected])


@pytest.mark.parametrize("mode", MODES)
def test_a_4_bit_weight_keeps_its_blocks(mode):
    model = parsed("""() => (float[4] y) <float[2] s = {1, 10}> {
        y = DequantizeLinear<axis=0, block_size=2>(w, s) }""")
    weight = np.array([-8, 7, 1, -1], ml_dtypes.int4)
    model.graph.initializer.append(numpy_helper.from_array(weight, "w"))

    assert results(model, {}, mode)[0].tolist() == [-8, 7, 10, -10]


@pytest.mark.parametrize("kind", ["uint16", "uint32", "uint64"])
@pytest.mark.parametrize("mode", MODES)
def test_unsigned_arithmetic_wraps_and_compares_without_a_sign(kind, mode):
    x = np.array([-1, -2, 5, -(2**63) + 3, 40000, 7]), np.array([3, -1, -9, 2, 40000, 64])
    a, b = (operand.astype(kind) for operand in x)
    expected = {
        "Mul": a * b,
        "Sub": a - b,
        "Div": a // b,
        "Mod": a % b,
        "Max": np.maximum(a, b),
        "Less": a < b,
        'BitShift<direction="RIGHT">': a >> b,
        'BitShift<direction="LEFT">': a << b,
    }
    to = getattr(TensorProto, kind.upper())
    nodes = [f"t{i} = {op}(a, b)  y{i} = Cast<to=7>(t{i})" for i, op in enumerate(expected)]
    outputs = ", ".join(f"int64[6] y{i}" for i in range(len(expected)))
    model = parsed(f"""(int64[6] p, int64[6] q) => ({outputs}, float[6] f) {{
        a = Cast<to={to}>(p)  b = Cast<to={to}>(q)  f = Cast<to=1>(a) {" ".join(nodes)} }}""")

    *integers, floats = results(model, dict(zip("pq", x, strict=True)), mode)

    assert [y.tolist() for y in integers] == [y.astype("q").tolist() for y in expected.values()]
    assert floats.tolist() == a.astype(np.float32).tolist()


def test_a_carried_dtype_is_followed_through_a_loop_and_a_sequence():
    graph = """(int64 n) => (int64 y) <uint16 s = {300}, int64 i = {0}> {
        last = Loop(n, "", s) <body = b (int64 k, bool c, v) => (bool c, w) { w = Mul(v, v) }>
        list = SequenceConstruct(last)  item = SequenceAt(list, i)
        less = Sub(s, item)  y = Cast<to=7>(less) }"""

    assert_gives(graph, {"n": 2}, [(300 - 300**4) % 2**16])


@pytest.mark.parametrize(
    ("graph", "message"),
    [
        ("(uint16[1] x) => (float[1] y) { y = Cast<to=1>(x) }", "uint16"),
        ("(float[1] x) => (y) { y = Cast<to=22>(x) }", "int4"),
        ("(float[1] x) => (y) { t = Cast<to=17>(x)  y = BitCast<to=2>(t) }", "BitCast of float8"),
        ("(float[1] x) => (y) { y = convfuzz.Cast<to=17>(x) }", "convfuzz.Cast"),
    ],
)
def test_what_cannot_be_carried_is_refused_by_name(graph, message):
    with pytest.raises(NotImplementedError, match=message):
        convfuzz.convert(parsed(graph, 26))
