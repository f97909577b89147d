"""Targets for tests: onnxruntime as it is, and with faults planted in it."""

import ctypes
import itertools
import os
import re
import sys
import time

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

from convfuzz_strategies.usage.plain import plain_model


def honest(model):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4
    try:
        session = onnxruntime.InferenceSession(
            plain_model(model).SerializeToString(),
            options,
            ["CPUExecutionProvider"],
            enable_fallback=False,
        )
    except Exception as error:
        raise NotImplementedError(str(error)) from None

    def run(feeds):
        try:
            return session.run(None, feeds)
        except Exception as error:
            raise NotImplementedError(str(error)) from None

    return run


class Site:
    """The last node of a model, with its first operand `x` and its right result `y`."""

    def __init__(self, model, feeds, y):
        model = plain_model(model)
        self.node, self.y, self.opset = model.graph.node[-1], y, model.opset_import[0].version
        self.op, self.outputs = self.node.op_type, len(model.graph.output)
        values = {t.name: numpy_helper.to_array(t) for t in model.graph.initializer} | feeds
        for node in model.graph.node:
            if node.op_type == "Constant":
                values[node.output[0]] = numpy_helper.to_array(node.attribute[0].t)
        self.operands = [values.get(name) for name in self.node.input]
        self.x = self.operands[0]
        self.attributes = {a.name: helper.get_attribute_value(a) for a in self.node.attribute}


def planted(fault):
    """A target whose first result is `fault(site)`, wherever that is not None."""

    def prepare(model):
        run = honest(model)

        def faulty(feeds):
            results = run(feeds)
            wrong = fault(Site(model, feeds, results[0]))
            return results if wrong is None else [np.asarray(wrong), *results[1:]]

        return faulty

    return prepare


def rewritten(change):
    """A target that runs the model after `change(graph)` has had its way with a copy."""

    def prepare(model, then=honest):
        honest(model)
        copy = onnx.ModelProto.FromString(plain_model(model).SerializeToString())
        change(copy.graph)
        for output in copy.graph.output:
            output.ClearField("type")
        return then(copy)

    return prepare


@planted
def wrong_value(site):
    if site.op == "LeakyRelu" and "alpha" not in site.attributes:
        return np.where(site.x < 0, site.y * 2, site.y)
    return None


@planted
def six_faults(site):
    """One of each kind, each in an op of its own."""
    if site.op == "Relu" and site.x.dtype == np.float32:
        return np.abs(site.x)
    if site.op == "Sigmoid" and site.x.ndim == 0:
        return site.y.reshape(1)
    if site.op == "Neg" and site.x.dtype == np.int32:
        return site.y.astype(np.int64)
    if site.op == "Flatten" and site.attributes.get("axis", 1) < 0:
        raise ValueError(f"bad axis {site.attributes['axis']} for {site.node.output[0]!r}")
    if site.op == "Floor" and site.x.ndim == 3:
        ctypes.string_at(0)
    if site.op == "Ceil" and site.x.ndim == 0:
        time.sleep(1000)
    return None


@planted
def shallow_and_deep(site):
    if site.op == "LeakyRelu" and "alpha" not in site.attributes:
        return site.y + 1
    if site.op == "LeakyRelu" and site.x.ndim == 3 and site.x.dtype == np.float32:
        return site.y * 2
    return None


@planted
def nan_and_size_on_one_line(site):
    """Two faults, as in a kernel, which no line of Python tells apart."""
    places = np.arange(site.y.size).reshape(site.y.shape)
    return np.where(np.isnan(site.y) | (places >= 512), np.ones_like(site.y), site.y)


@planted
def counts_axes_in_the_input(site):
    """One fault, which shows for other axes at each rank."""
    axes = site.attributes["axes"]
    if min(axes) >= 0 or len(axes) < 2:
        return None
    x = site.x
    for axis in sorted(axes):
        x = np.expand_dims(x, int(np.clip(axis, -x.ndim - 1, x.ndim)))
    return x


def mixes_up_names(model):
    """Names that differ only in punctuation lead to an error that each op words anew."""
    node = model.graph.node[-1]
    names = {*node.input, *node.output}
    if len({re.sub(r"\W", "_", name) for name in names}) < len(names):
        raise {"Relu": KeyError, "Tanh": IndexError}.get(node.op_type, ValueError)()
    return honest(model)


@planted
def loses_scalars(site):
    """A fault of every op."""
    return site.y.reshape(1) if site.y.ndim == 0 else None


@planted
def unruly(site):
    print("noise " * 20_000)
    print("more noise", file=sys.stderr)
    if site.op == "Floor" and site.x.ndim == 2:
        sys.exit(0)
    if site.op == "Ceil" and site.x.ndim == 2:
        return np.ones(1 << 40)
    return None


@planted
def hostile_text(site):
    if site.op == "Floor":
        raise ValueError("<script>alert(1)</script> [bold]`x`| ]]> \x1b[2J '''\n[[finding]]\n# 错")


def unsupporting(model):
    raise NotImplementedError("this converter knows no ops")


@rewritten
def wrong_relu(graph):
    for node in graph.node:
        if node.op_type == "Relu":
            node.op_type = "Abs"


@rewritten
def cancels_transposes(graph):
    """Takes any Transpose of a Transpose for the identity."""
    producers = {node.output[0]: node for node in graph.node}
    for node in graph.node:
        first = producers.get(node.input[0]) if node.op_type == "Transpose" else None
        if first is not None and first.op_type == "Transpose":
            node.CopyFrom(helper.make_node("Identity", first.input, node.output))


@rewritten
def floors(graph):
    for node in graph.node:
        if node.op_type == "Round":
            node.op_type = "Floor"


@rewritten
def adds_a_last_bit(graph):
    """Its Add errs by two steps of a float32, as a right implementation may."""
    for index, node in reversed(list(enumerate(graph.node))):
        if node.op_type == "Add":
            name, node.output[0] = node.output[0], f"sum {index}"
            factor = numpy_helper.from_array(np.float32(1 + 2**-22), f"factor {index}")
            graph.initializer.append(factor)
            graph.node.insert(
                index + 1, helper.make_node("Mul", [node.output[0], factor.name], [name])
            )


_calls, _weights = itertools.count(), {}


@planted
def wrong_now_and_then(site):
    return site.y + 1 if next(_calls) % 7 == 6 else None


def keeps_weights(model):
    for tensor in model.graph.initializer:
        key = tensor.name, tensor.data_type, *tensor.dims
        tensor.ParseFromString(_weights.setdefault(key, tensor.SerializeToString()))
    return honest(model)


def crashes_at_once(model):
    ctypes.string_at(0)


def repeats_its_first_results(model):
    run, kept = honest(model), {}
    return lambda feeds: kept.setdefault("results", run(feeds))


def overwrites_its_inputs(model):
    run = honest(model)

    def in_place(feeds):
        results = run(feeds)
        for x in feeds.values():
            x[...] = 0
        return results

    return in_place


@rewritten
def drops_a_bias(graph):
    sums = {node.output[0]: node for node in graph.node if node.op_type == "Add"}
    for node in graph.node:
        if node.op_type == "Tanh" and node.input[0] in sums.keys() - {y.name for y in graph.output}:
            node.input[0] = sums[node.input[0]].input[0]


def drifts_and_drops_a_bias(model):
    return drops_a_bias(model, adds_a_last_bit)


def wrong_relu_and_no_abs(model):
    if any(node.op_type == "Abs" for node in model.graph.node):
        raise KeyError("Abs")
    return wrong_relu(model)


@planted
def wrong_pool_and_loop(site):
    return site.y + 1 if site.op in ("MaxPool", "Loop") else None


@planted
def wrong_when_long(site):
    return site.y + 1 if max(site.y.shape, default=0) >= 300 else None


@planted
def wrong_at_7_by_11(site):
    return site.y + 1 if site.op == "Relu" and site.y.shape[-2:] == (7, 11) else None


@rewritten
def drops_a_factor(graph):
    """It takes a Mul for part of the node that reads it, and then forgets it."""
    products = {node.output[0]: node for node in graph.node if node.op_type == "Mul"}
    for node in graph.node:
        if node.input and node.input[0] in products.keys() - {y.name for y in graph.output}:
            node.input[0] = products[node.input[0]].input[0]


def drifts_and_drops_a_factor(model):
    return drops_a_factor(model, adds_a_last_bit)


def negative_results_vanish(model):
    run = honest(model)
    return lambda feeds: [np.where(y < -2, 0, y).astype(y.dtype) for y in run(feeds)]
