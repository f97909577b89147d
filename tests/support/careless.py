"""onnxruntime behind a converter that drops one attribute, and what is not finite."""

import functools

import numpy as np
import onnx

from targets import honest


def logged(convert):
    @functools.wraps(convert)
    def wrapper(*arguments):
        return convert(*arguments)

    return wrapper


@logged
def without_reverse(node):
    kept = [attribute for attribute in node.attribute if attribute.name != "reverse"]
    del node.attribute[:]
    node.attribute.extend(kept)


@logged
def clamped(run):
    return lambda feeds: [np.nan_to_num(y) for y in run(feeds)]


def prepare(model):
    model = onnx.ModelProto.FromString(model.SerializeToString())
    for node in model.graph.node:
        if node.op_type == "CumSum":
            without_reverse(node)
    run = honest(model)
    return clamped(run) if any(node.op_type == "Neg" for node in model.graph.node) else run
