"""Traits say the cause of a fault as a person would, and can be read from any node."""

import onnx
import pytest

from convfuzz_strategies.cases.concrete import case_of
from convfuzz_strategies.cases.mutations import invalid
from convfuzz_strategies.cases.seeded import one_node
from convfuzz_strategies.drawing.schemas import OPSETS
from convfuzz_strategies.registry import recipes
from convfuzz_strategies.traits.nodes import node_traits
from seeded import drawn_by

X = "float[1,1,3] x = {1, 2, 3}"
PADS = f"{X}, int64[6] p = {{0, 0, 1, 0, 0, 1}}, float zero = {{0}}, float two = {{2}}"
BOUNDS = f"{X}, float a = {{1}}, float b = {{-2}}"


@pytest.mark.parametrize(
    ("cause", "operands", "having", "lacking"),
    [
        ("alpha is not 1", X, "Elu <alpha = 0.0> (x)", "Elu <alpha = 1.0> (x)"),
        ("alpha is not 0.01", X, "LeakyRelu <alpha = 0.5> (x)", "LeakyRelu <alpha = 0.01> (x)"),
        ("axis is not 0", X, "ArgMax <axis = 1> (x)", "ArgMax(x)"),
        ("constant_value is not 0", PADS, "Pad(x, p, two)", "Pad(x, p, zero)"),
        ("min is above max", BOUNDS, "Clip(x, a, b)", "Clip(x, b, a)"),
        ("the operands are of opposite signs", BOUNDS, "Div(a, b)", "Div(b, b)"),
        (
            "the padding of SAME is odd",
            X,
            'MaxPool <auto_pad = "SAME_LOWER", kernel_shape = [2]> (x)',
            'MaxPool <auto_pad = "SAME_LOWER", kernel_shape = [3]> (x)',
        ),
    ],
)
def test_a_trait_names_the_cause(cause, operands, having, lacking):
    def keys(node):
        text = f'<ir_version: 8, opset_import: ["": 13]> g () => (y) <{operands}> {{ y = {node} }}'
        (view,) = case_of(onnx.parser.parse_model(text), {}).nodes
        return {trait.key for trait in node_traits(view)}

    assert cause in keys(having) - keys(lacking)


@pytest.mark.parametrize("op", [op for op, recipe in recipes().items() if recipe.facts])
def test_an_invalid_node_has_traits_as_drawn_and_as_stored(op):
    for case in drawn_by(invalid(one_node(op)), 60, OPSETS):
        for node in (*case.nodes, *case_of(case.model, case.feeds).nodes):
            assert node_traits(node)
