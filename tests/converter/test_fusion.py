"""A layer norm or a Gelu that was exported in parts runs as one kernel, with the same results."""

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

import convfuzz
from convfuzz.verdicts.differences import difference
from convfuzz.verdicts.tolerance import Tolerance
from models import MODES, parsed, results

NORM = """(float[n,4] x) => (float[n,4] y) <float[4] g = {1, 2, 3, 4}, float[4] b = {0, 1, 0, -1}> {
    two = Constant<value = float {2}>()
    tiny = Constant<value = float {0.01}>()
    mean = ReduceMean<axes = [-1]>(x)
    centred = Sub(x, mean)
    squares = Pow(centred, two)
    variance = ReduceMean<axes = [-1]>(squares)
    guarded = Add(variance, tiny)
    root = Sqrt(guarded)
    unit = Div(centred, root)
    scaled = Mul(unit, g)
    y = Add(scaled, b)
}"""
GELU = """(float[n,4] x) => (float[n,4] y) {
    root = Constant<value = float {1.41421354}>()
    one = Constant<value = float {1}>()
    half = Constant<value = float {0.5}>()
    divided = Div(x, root)
    erf = Erf(divided)
    raised = Add(erf, one)
    gated = Mul(x, raised)
    y = Mul(gated, half)
}"""
VARIANTS = {
    "layer norm": (NORM, True),
    "a row of one, which the scale widens": (NORM.replace("[n,4] x", "[n,1] x"), True),
    "another power": (NORM.replace("{2}", "{4}"), False),
    "another axis": (NORM.replace("[-1]>(squares)", "[0]>(squares)"), False),
    "another numerator": (NORM.replace("Div(centred", "Div(x"), False),
    "a part that is an output": (NORM.replace(" y)", " y, float[n,4] unit)"), False),
    "Gelu": (GELU, True),
    "another divisor": (GELU.replace("1.41421354", "1.4"), False),
    "another gate": (GELU.replace("Mul(x, raised", "Mul(divided, raised"), False),
}


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("rows", [0, 3])
@pytest.mark.parametrize("name", VARIANTS)
def test_only_the_true_idiom_is_fused_and_the_results_stay(name, rows, mode):
    graph, fused = VARIANTS[name]
    model = parsed(graph, 11)
    width = model.graph.input[0].type.tensor_type.shape.dim[1].dim_value
    feeds = {"x": np.random.default_rng(1).uniform(-3, 3, (rows, width)).astype(np.float32)}
    expected = ReferenceEvaluator(model).run(None, feeds)

    assert difference(results(model, feeds, mode), expected, Tolerance("scale")) is None
    assert (len(convfuzz.convert(model).prepared.plan.graph) == 1) == fused


def test_the_weights_of_a_fused_layer_norm_are_trained():
    layer = convfuzz.convert(parsed(NORM, 11))

    layer(np.array([[1, 1, 3, 3]], np.float32)).sum().backward()

    gradients = {name: weight.grad.numpy() for name, weight in layer.named_parameters()}
    np.testing.assert_allclose(gradients["g"], np.array([-1, -1, 1, 1]) / 1.01**0.5, rtol=1e-5)
    np.testing.assert_array_equal(gradients["b"], [1, 1, 1, 1])
