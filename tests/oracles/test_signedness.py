"""onnxruntime as an oracle of 8-bit products, whatever the processor."""

import pytest

from convfuzz.oracles.defect_table import RUNTIME
from convfuzz.oracles.rewrites.signedness import with_unsigned_factors
from models import feeds_for, parsed

SCALES = "<float s = {1}, float t = {1000}, uint8 z = {0}, int8 w = {3}, uint8 o = {100}>"
QUANTIZED = "(u, s, z, i, s, w, t, o)"
ROWS, IMAGES = "(uint8[1,2] u, int8[2,1] i)", "(uint8[1,2,1,1] u, int8[1,2,1,1] i)"
BRANCH = "g () => (int32[1,1] r) { j = Identity(i)  r = MatMulInteger(u, j) }"


@pytest.mark.parametrize(
    ("graph", "right"),
    [
        (ROWS + " => (int32[1,1] y) { y = MatMulInteger(u, i) }", -65280),
        (ROWS + " => (int32[1,1] y) <int8 w = {3}> { y = MatMulInteger(u, i, , w) }", -66810),
        (IMAGES + " => (int32[1,1,1,1] y) { y = ConvInteger(i, u) }", -65280),
        (f"{ROWS} => (uint8[1,1] y) {SCALES} {{ y = QLinearMatMul{QUANTIZED} }}", 33),
        (f"{IMAGES} => (uint8[1,1,1,1] y) {SCALES} {{ y = QLinearConv{QUANTIZED} }}", 33),
        (
            f"{ROWS} => (int32[1,1] y) <bool c = {{1}}>"
            f"{{ y = If(c) <then_branch = {BRANCH}, else_branch = {BRANCH}> }}",
            -65280,
        ),
    ],
)
def test_a_product_of_uint8_and_int8_does_not_saturate(judges, graph, right):
    model = parsed(graph, 13)
    feeds = feeds_for(model, {"u": [255, 255], "i": [-128, -128]})

    answer = judges["eager"].oracles.ask(RUNTIME, model.SerializeToString(), feeds)

    assert answer.results[0].item() == right
    assert with_unsigned_factors(model) != model
