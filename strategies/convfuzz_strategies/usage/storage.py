"""The ways in which exporters store one and the same model. Each edits the model in place."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import onnx
from onnx import helper, numpy_helper

from convfuzz_strategies.drawing.choices import Chooser
from convfuzz_strategies.drawing.graph import Case
from convfuzz_strategies.graphs.walking import subgraphs, with_inner
from convfuzz_strategies.usage import names
from convfuzz_strategies.usage.plain import LITERALS


def stored_tensors(model: onnx.ModelProto) -> list[onnx.TensorProto]:
    """The initializers and tensor attributes that have elements."""
    nodes = [*model.graph.node, *(node for f in model.functions for node in f.node)]
    tensors = [t for graph in (model.graph, *subgraphs(nodes)) for t in graph.initializer]
    attributes = [a for node in with_inner(nodes) for a in node.attribute]
    attributes += [a for function in model.functions for a in function.attribute_proto]
    tensors += [a.t for a in attributes if a.HasField("t")]
    return [tensor for tensor in tensors if all(tensor.dims)]


def draw_fields(chooser: Chooser, model: onnx.ModelProto) -> None:
    """Values are raw bytes, or are in the field of their type, such as `float_data`."""
    tensors = stored_tensors(model)
    if tensors and chooser.pick("fields", ("raw", "typed"), (5, 1)) == "typed":
        for tensor in tensors:
            values = numpy_helper.to_array(tensor).ravel()
            tensor.CopyFrom(helper.make_tensor(tensor.name, tensor.data_type, tensor.dims, values))


def draw_constants(chooser: Chooser, model: onnx.ModelProto, case: Case) -> None:
    """A Constant that is an operand may hold a number, a list or a sparse tensor."""
    tested = {name for view in case.nodes for name in view.outputs}
    nodes = [n for n in model.graph.node if n.op_type == "Constant" and n.output[0] not in tested]
    if not nodes or case.opset < 11:
        return
    held = [(a, numpy_helper.to_array(a.t)) for n in nodes for a in n.attribute if a.HasField("t")]
    held = [(attribute, array) for attribute, array in held if array.size]
    literal = [(a, x) for a, x in held if x.ndim < 2 and x.dtype.name in LITERALS.values()]
    sparse = [(attribute, array) for attribute, array in held if array.ndim]
    forms = {"tensor": 6}
    forms |= {"literal": 10} if literal and case.opset >= 12 else {}
    forms |= {"sparse": 1, "sparse by coordinates": 1} if sparse else {}
    form = chooser.pick("constants", list(forms), list(forms.values()))
    for attribute, array in literal if form == "literal" else ():
        name = ("value_int" if array.dtype == np.int64 else "value_float") + "s" * array.ndim
        attribute.CopyFrom(helper.make_attribute(name, array.tolist()))
    for attribute, array in sparse if form.startswith("sparse") else ():
        tensor = sparse_tensor(array, coordinates=form != "sparse")
        attribute.CopyFrom(helper.make_attribute("sparse_value", tensor))


def sparse_tensor(dense: np.ndarray, coordinates: bool) -> onnx.SparseTensorProto:
    # By their bytes, since -0.0 is not what a missing element stands for.
    held = np.frombuffer(dense.tobytes(), np.uint8).reshape(*dense.shape, -1).any(-1)
    indices = np.argwhere(held) if coordinates else np.flatnonzero(held)
    values = numpy_helper.from_array(dense[held], "values")
    return helper.make_sparse_tensor(values, numpy_helper.from_array(indices), dense.shape)


def draw_symbols(chooser: Chooser, model: onnx.ModelProto, calls: Sequence[Case]) -> None:
    """Each symbolic axis has its own name, or none, or that of the axes that always match it."""
    axes = [
        (dim, tuple(call.feeds[info.name].shape[axis] for call in calls))
        for info in model.graph.input
        for axis, dim in enumerate(info.type.tensor_type.shape.dim)
        if dim.dim_param
    ]
    if not axes:
        return
    first = {sizes: dim.dim_param for dim, sizes in reversed(axes)}
    ways = {"own": 6, "unnamed": 1} | ({"shared": 6} if len(first) < len(axes) else {})
    way = chooser.pick("symbols", list(ways), list(ways.values()))
    for dim, sizes in axes:
        if way == "unnamed":
            dim.ClearField("dim_param")
        elif way == "shared":
            dim.dim_param = first[sizes]


def draw_value_info(chooser: Chooser, model: onnx.ModelProto, calls: Sequence[Case]) -> None:
    """Declare the constants and inner results whose values the views hold."""
    graph = model.graph
    inner = {name for node in graph.node for name in node.output}
    inner |= {tensor.name for tensor in graph.initializer}
    inner -= {info.name for info in (*graph.input, *graph.output)}
    if not inner or not chooser.pick("value_info", (False, True), (7, 1)):
        return
    *earlier, last = (
        {t.name: t for view in call.nodes for t in (*view.inputs, *view.extras) if t}
        for call in calls
    )
    # An exporter knows the sizes of inner results only if the inputs have fixed ones.
    dynamic = bool(earlier) or any(tensor.symbolic for tensor in last.values())
    for index, (name, tensor) in enumerate(last.items()):
        if name in inner and all(name in e and e[name].rank == tensor.rank for e in earlier):
            unknown = [f"unk__{index}_{axis}" for axis in range(tensor.rank)]
            shape = unknown if dynamic and tensor.form == "computed" else tensor.shape
            dtype = helper.np_dtype_to_tensor_dtype(tensor.array.dtype)
            graph.value_info.append(helper.make_tensor_value_info(name, dtype, shape))


def draw_node_names(chooser: Chooser, model: onnx.ModelProto) -> None:
    if style := chooser.pick("node names", names.NODE_STYLES, names.NODE_WEIGHTS):
        for scope in (model.graph, *model.functions):
            for serial, node in enumerate(with_inner(scope.node)):
                node.name = names.of_node(style, node, serial)
