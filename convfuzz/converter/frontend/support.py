"""Finds everything in a model that the converter lacks, so that one error can list it all."""

from __future__ import annotations

from collections.abc import Iterator

import onnx
import onnx_ir as ir

from convfuzz.converter import registry
from convfuzz.converter.errors import UnsupportedError
from convfuzz.converter.frontend.schemas import signature
from convfuzz.converter.tensor import dtypes
from convfuzz_schemas import op_name

_DTYPE_ATTRIBUTES = ("to", "dtype", "output_dtype", "output_datatype", "output_type")


def require_support(graph: ir.Graph, opset: int) -> None:
    if opset > (newest := onnx.defs.onnx_opset_version()):
        raise UnsupportedError(
            f"the model uses opset {opset}, but the newest known is {newest}; "
            "export it again with an older opset"
        )
    nodes = list(ir.traversal.RecursiveGraphIterator(graph))
    ops = sorted({name for node in nodes if (name := _missing_op(node, opset))})
    types = sorted({dtypes.onnx_name(t) for t in _types(graph, nodes) if not dtypes.has_dtype(t)})
    problems = [f"unsupported ops: {', '.join(ops)}"] if ops else []
    problems += [f"dtypes that Paddle lacks: {', '.join(types)}"] if types else []
    if problems:
        raise UnsupportedError("; ".join(problems))


def _missing_op(node: ir.Node, opset: int) -> str | None:
    op = op_name(node, opset)
    if (found := signature(op, opset)) is None:
        return op if node.domain else f"{op} (not in opset {opset})"
    if registry.find(op, found.version) is None:
        return f"{op} {found.version}"
    return None


def _types(graph: ir.Graph, nodes: list[ir.Node]) -> Iterator[int]:
    for value in (*graph.inputs, *graph.outputs):
        if value.dtype:
            yield value.dtype
    for node in nodes:
        yield from (v.const_value.dtype for v in node.inputs if v and v.const_value is not None)
        for name, attribute in node.attributes.items():
            if attribute.type == ir.AttributeType.TENSOR:
                yield attribute.as_tensor().dtype
            elif name in _DTYPE_ATTRIBUTES and isinstance(attribute.value, int) and attribute.value:
                yield attribute.value
