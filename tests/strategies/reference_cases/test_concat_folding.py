"""The cases of GraphEngine's test of constant folding for ConcatV2.

There the axis is the last input, so a case that lacks that input here lacks the attribute.
"""

import numpy as np
import onnx_ir as ir
import pytest
from onnx import TensorProto, helper, numpy_helper

from convfuzz.converter.frontend.passes.fold_constants import fold_constants
from models import MODES, results

OPSET = 21
LOW = np.array([[1, 2, 3], [4, 5, 6]], np.int32)
HIGH = LOW + 6
LOW_FLOATS = np.array([[1.12, 2.12, 3.12], [4.12, 5.12, 6.12]], np.float32)
HIGH_FLOATS = np.array([[7.12, 8.12, 9.12], [10.12, 11.12, 12.13]], np.float32)
NOTHING = np.zeros((0, 0, 0, 0), np.float32)
# The original fills its floats with the bits of the integers 0 and 1.
ZERO, LEAST = (np.full((1, 1, 1, 1), bits, np.int32).view(np.float32) for bits in (0, 1))
LEAST_HALF = np.ones((1, 1, 1, 1), np.int16).view(np.float16)


def untyped(array):
    tensor = numpy_helper.from_array(array)
    tensor.data_type = TensorProto.UNDEFINED
    return tensor


def concat(operands, axis, fed=()):
    """The model and its feeds. Operands are initializers, but for those at the places `fed`."""
    names = ["" if x is None else f"x{i}" for i, x in enumerate(operands)]
    node = helper.make_node("Concat", names, ["y"], **({} if axis is None else {"axis": axis}))
    graph = helper.make_graph([node], "g", [], [helper.make_empty_tensor_value_info("y")])
    for place, (name, x) in enumerate(zip(names, operands, strict=True)):
        if place in fed:
            dtype = helper.np_dtype_to_tensor_dtype(x.dtype)
            graph.input.append(helper.make_tensor_value_info(name, dtype, x.shape))
        elif name:
            graph.initializer.append(
                x if isinstance(x, TensorProto) else numpy_helper.from_array(x)
            )
            graph.initializer[-1].name = name
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", OPSET)])
    return model, {names[place]: operands[place] for place in fed}


def after_folding(model):
    graph = ir.from_proto(model).graph
    fold_constants(graph, OPSET, weights=())
    return graph


VALID = {
    "one element each": ([ZERO, LEAST], 0, np.array([0, 1e-45], np.float32).reshape(2, 1, 1, 1)),
    "empty": ([NOTHING, NOTHING], 0, NOTHING),
    "int32 along axis 0": ([LOW, HIGH], 0, np.arange(1, 13, dtype=np.int32).reshape(4, 3)),
    "int32 along axis 1": (
        *([LOW, HIGH], 1),
        np.array([[1, 2, 3, 7, 8, 9], [4, 5, 6, 10, 11, 12]], np.int32),
    ),
    "float32": ([LOW_FLOATS, HIGH_FLOATS], 0, np.array([*LOW_FLOATS, *HIGH_FLOATS])),
}


@pytest.mark.parametrize("name", VALID)
def test_constants_are_folded_into_the_result(name):
    operands, axis, expected = VALID[name]

    graph = after_folding(concat(operands, axis)[0])

    assert len(graph) == 0
    np.testing.assert_array_equal(graph.outputs[0].const_value.numpy(), expected, strict=True)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("fed", [(), (0,), (1,), (0, 1)])
@pytest.mark.parametrize("name", VALID)
def test_constants_inputs_and_mixtures_give_one_result(name, fed, mode):
    operands, axis, expected = VALID[name]

    (result,) = results(*concat(operands, axis, fed), mode)

    np.testing.assert_array_equal(result, expected, strict=True)


INVALID = {
    "one float16 operand and no axis": ([LEAST_HALF], None),
    "two operands and no axis": ([LEAST, LEAST], None),
    "two dtypes": ([LOW_FLOATS, HIGH], 0),
    "no operand": ([], 0),
    "an operand is missing": ([LOW_FLOATS, None], 0),
}
UNTYPED = {
    "beside an int32": [untyped(LOW_FLOATS), HIGH],
    "alone": [untyped(LOW_FLOATS)],
    "beside a missing operand": [untyped(LOW_FLOATS), None],
    "twice": [untyped(LOW_FLOATS), untyped(LOW_FLOATS)],
}


@pytest.mark.parametrize(("operands", "axis"), INVALID.values(), ids=INVALID)
def test_an_invalid_node_is_left_as_it_was_and_refused(operands, axis):
    model, _ = concat(operands, axis)

    (node,) = after_folding(model)

    assert ir.serde.serialize_node(node) == model.graph.node[0]
    with pytest.raises(ValueError, match=r"Concat \d+ node"):
        results(model, {}, "eager")


@pytest.mark.parametrize("operands", UNTYPED.values(), ids=UNTYPED)
def test_an_operand_without_a_dtype_is_refused_before_anything_is_folded(operands):
    with pytest.raises(NotImplementedError, match=r"dtypes .*undefined"):
        results(*concat(operands, 0), "eager")
