"""A reproducer as something to read: its nodes, and windows on its tensors."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from typing import Literal

import numpy as np
import onnx
from onnx import helper, numpy_helper

from convfuzz.reporting.model import ListedFinding
from convfuzz.verdicts.kinds import KINDS
from convfuzz.verdicts.reproducers import stored_case
from convfuzz.verdicts.tolerance import Tolerance
from convfuzz.verdicts.tolerances import tolerance_for
from convfuzz.verdicts.verdict import Reproducer
from convfuzz_server import schemas
from convfuzz_strategies.cases.concrete import fed_inputs
from convfuzz_strategies.cases.printing import array_text
from convfuzz_strategies.drawing.schemas import opset_of
from convfuzz_strategies.graphs.walking import reads

_ROWS, _COLUMNS = 16, 8
_MOST_NODES = 120
_MOST_TENSORS = 40
_LONGEST_ATTRIBUTE = 300
_POINTWISE = Tolerance()

Role = Literal["input", "initializer", "constant", "result"]


def finding_view(
    finding: ListedFinding, reproducer: Reproducer, tolerances: Mapping[str, float]
) -> schemas.Case:
    """With elements marked by the rule that failed the case."""
    case, kind = stored_case(reproducer), KINDS[finding.test]
    tolerance = reproducer.tolerance or kind.tolerance(case, tolerances)
    return case_view(reproducer, finding.op, tolerance, kind.result_names(case))


def dispute_view(op: str, reproducer: Reproducer, tolerances: Mapping[str, float]) -> schemas.Case:
    """With elements marked by the rule under which the oracles differed."""
    tolerance = reproducer.tolerance or tolerance_for(stored_case(reproducer), tolerances)
    return case_view(reproducer, op, tolerance)


def case_view(
    reproducer: Reproducer,
    op: str,
    tolerance: Tolerance = _POINTWISE,
    result_names: Sequence[str] | None = None,
) -> schemas.Case:
    model = onnx.ModelProto.FromString(reproducer.model)
    graph = model.graph
    fed = zip(fed_inputs(model), reproducer.inputs, strict=True)
    inputs = [
        _tensor(f"{info.name}, earlier call {number}", "input", array)
        for number, call in enumerate(reproducer.earlier_calls, 1)
        for info, array in zip(fed_inputs(model), call.inputs, strict=True)
    ]
    inputs += [_tensor(info.name, "input", array) for info, array in fed]
    stored: list[tuple[str, Role, onnx.TensorProto]] = [
        (tensor.name, "initializer", tensor) for tensor in graph.initializer
    ]
    stored += [(n.output[0], "constant", n.attribute[0].t) for n in graph.node if _is_constant(n)]
    types = {name: _type(tensor.data_type, list(tensor.dims)) for name, _, tensor in stored}
    types |= {info.name: _declared(info) for info in (*graph.input, *graph.output)}
    for name, role, tensor in stored[:_MOST_TENSORS]:
        if (array := _array(tensor)) is not None:
            inputs.append(_tensor(name, role, array))
    blamed = [i for i, node in enumerate(graph.node) if node.op_type == op][-1:]
    # Otherwise `op` names a pattern, which is blamed as a whole.
    blamed = blamed or [i for i, node in enumerate(graph.node) if node.op_type != "Constant"]
    outputs = [info.name for info in graph.output]
    pairs = itertools.zip_longest(reproducer.expected, reproducer.actual or ())
    names = dict(enumerate(outputs if result_names is None else result_names))
    results = [
        _result(names.get(index, str(index)), expected, actual, tolerance, index)
        for index, (expected, actual) in enumerate(itertools.islice(pairs, _MOST_TENSORS))
    ]
    return schemas.Case(
        opset=opset_of(model),
        nodes=[_node(node, i in blamed) for i, node in enumerate(graph.node[:_MOST_NODES])],
        hidden_nodes=max(len(graph.node) - _MOST_NODES, 0),
        types=types,
        outputs=outputs,
        inputs=inputs,
        results=results,
    )


def _is_constant(node: onnx.NodeProto) -> bool:
    names = [attribute.name for attribute in node.attribute]
    return node.op_type == "Constant" and names == ["value"] and bool(node.output)


def _array(tensor: onnx.TensorProto) -> np.ndarray | None:
    """None for a malformed tensor, as a model that is invalid on purpose may have."""
    if tensor.data_location == onnx.TensorProto.EXTERNAL:
        return None
    try:
        return numpy_helper.to_array(tensor)
    except (ValueError, TypeError, KeyError):
        return None


def _type(element: int, dims: list[int | str]) -> str:
    try:
        dtype = helper.tensor_dtype_to_np_dtype(element).name
    except KeyError:
        return ""
    return f"{dtype}[{', '.join(map(str, dims))}]"


def _declared(info: onnx.ValueInfoProto) -> str:
    tensor = info.type.tensor_type
    dims = [
        d.dim_value if d.HasField("dim_value") else d.dim_param or "?" for d in tensor.shape.dim
    ]
    return _type(tensor.elem_type, dims if tensor.HasField("shape") else ["..."])


def _node(node: onnx.NodeProto, blamed: bool) -> schemas.Node:
    return schemas.Node(
        op=node.op_type,
        name=node.name,
        inputs=list(node.input),
        captures=sorted(set(reads(node)) - set(node.input)),
        outputs=list(node.output),
        attributes={a.name: _value(helper.get_attribute_value(a)) for a in node.attribute},
        blamed=blamed,
    )


def _value(value: object) -> str:
    if isinstance(value, list):
        text = f"[{', '.join(map(_value, value[:_LONGEST_ATTRIBUTE]))}]"
    elif isinstance(value, bytes):
        text = repr(value.decode(errors="replace"))
    elif isinstance(value, float):
        text = str(np.float32(value))
    elif isinstance(value, onnx.GraphProto):
        text = f"a graph of {', '.join(node.op_type for node in value.node) or 'no nodes'}"
    elif isinstance(value, onnx.TensorProto) and (array := _array(value)) is not None:
        text = array_text(array)
    else:
        text = " ".join(str(value).split())
    return text if len(text) <= _LONGEST_ATTRIBUTE else text[:_LONGEST_ATTRIBUTE] + "..."


def _result(
    name: str,
    expected: np.ndarray | None,
    actual: np.ndarray | None,
    tolerance: Tolerance,
    output: int,
) -> schemas.Result:
    wrong = None
    if expected is not None and actual is not None:
        alike = (expected.dtype, expected.shape) == (actual.dtype, actual.shape)
        wrong = tolerance.wrong(actual, expected, output) if alike else None
    return schemas.Result(
        name=name,
        expected=None if expected is None else _tensor(name, "result", expected, wrong),
        actual=None if actual is None else _tensor(name, "result", actual, wrong),
        differing=None if wrong is None else int(wrong.sum()),
    )


def _window(size: int, length: int, wanted: int) -> range:
    start = 0 if wanted < length else min(wanted - 1, size - length)
    return range(start, min(start + length, size))


def _tensor(
    name: str, role: Role, array: np.ndarray, wrong: np.ndarray | None = None
) -> schemas.Tensor:
    rows, columns = [], range(0)
    if array.size:
        table = array.reshape(-1, array.shape[-1] if array.ndim else 1)
        marks = np.zeros(table.shape, bool) if wrong is None else wrong.reshape(table.shape)
        row, column = divmod(int(marks.argmax()), table.shape[1])
        columns = _window(table.shape[1], _COLUMNS, column)
        rows = [
            schemas.TensorRow(
                index=list(map(int, np.unravel_index(i, array.shape[:-1]))),
                values=[str(table[i, j])[:_LONGEST_ATTRIBUTE] for j in columns],
                differs=[bool(marks[i, j]) for j in columns],
            )
            for i in _window(table.shape[0], _ROWS, row)
        ]
    return schemas.Tensor(
        name=name,
        role=role,
        dtype=array.dtype.name,
        shape=list(array.shape),
        first_column=columns.start,
        rows=rows,
        hidden=array.size - len(rows) * len(columns),
    )
