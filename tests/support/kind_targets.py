"""Targets with faults that comparing the values of valid models cannot show."""

import ctypes

import numpy as np
import onnx
from onnx import numpy_helper

from targets import Site, honest, rewritten


def with_gradients(slopes):
    """onnxruntime with a hook. `slopes(site)` gives the elementwise slope of each operand."""

    def prepare(model):
        return honest(model)

    def gradients(model, feeds, cotangents, names):
        site = Site(model, feeds, None)
        found = {}
        for name, slope in zip(site.node.input, slopes(site), strict=False):
            found[name] = found.get(name, 0) + slope * cotangents[0].astype(float)
        return found

    prepare.gradients = gradients
    return prepare


@with_gradients
def ignores_alpha(site):
    """Also forgets the second operand of an Add."""
    if site.op == "Add":
        return [1.0]
    if site.op != "LeakyRelu":
        raise NotImplementedError(site.op)
    return [np.where(site.x > 0, 1.0, 0.01)]


@with_gradients
def heeds_alpha(site):
    return [np.where(site.x > 0, 1.0, site.attributes.get("alpha", 0.01))]


def refusing(model):
    """onnxruntime, which raises an error for what it refuses."""

    def run(feeds):
        try:
            return honest(model)(feeds)
        except NotImplementedError as error:
            raise (error if "NOT_IMPLEMENTED" in str(error) else ValueError(error)) from None

    return run


def on_a_bad_index(fault):
    def prepare(model):
        def run(feeds):
            try:
                return refusing(model)(feeds)
            except ValueError as error:
                if "out of data bounds" not in str(error):
                    raise
                return fault(Site(model, feeds, None))

        return run

    return prepare


@on_a_bad_index
def wraps_indices(site):
    return [np.take(site.x, site.operands[1], site.attributes.get("axis", 0), mode="wrap")]


@on_a_bad_index
def reads_past_the_end(site):
    ctypes.string_at(0)


def knows_only_gather(model):
    if model.graph.node[-1].op_type != "Gather":
        raise ValueError("no")
    return reads_past_the_end(model)


@rewritten
def folds_matrices_by_column(graph):
    """Folds an Identity of a Constant, and stores a matrix in the wrong order."""
    constants = {node.output[0]: node for node in graph.node if node.op_type == "Constant"}
    for node in graph.node:
        if node.op_type == "Identity" and node.input[0] in constants:
            array = numpy_helper.to_array(constants[node.input[0]].attribute[0].t)
            folded = array.T.reshape(array.shape) if array.ndim == 2 else array
            value = numpy_helper.from_array(folded)
            node.CopyFrom(onnx.helper.make_node("Constant", [], node.output, value=value))
