"""A converter of three ops in NumPy, each with a fault that has a place."""

import numpy as np
from onnx import numpy_helper

from convfuzz_strategies.usage.plain import plain_model


def relu(x, node):
    return np.maximum(x, 0)


def transpose(x, node):
    if not node.attribute:
        return x  # WRONG: without perm, the axes are reversed.
    return x.transpose(node.attribute[0].ints)


def flatten(x, node):
    axis = node.attribute[0].i if node.attribute else 1
    if axis < 0:
        raise KeyError("axis")  # WRONG: it counts from the back.
    if axis > 99:
        return None  # No case gets here.
    return x.reshape(np.prod(x.shape[:axis], dtype=int), np.prod(x.shape[axis:], dtype=int))


def prepare(model):
    graph = plain_model(model).graph
    *constants, node = graph.node
    if node.op_type not in ("Relu", "Transpose", "Flatten"):
        raise NotImplementedError(node.op_type)
    values = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    values |= {c.output[0]: numpy_helper.to_array(c.attribute[0].t) for c in constants}
    lowering = globals()[node.op_type.lower()]
    return lambda feeds: [np.array(lowering((values | feeds)[node.input[0]], node))]


prepare.generated = lambda model: {"plan.txt": model.graph.node[-1].op_type, "../out": "no"}
