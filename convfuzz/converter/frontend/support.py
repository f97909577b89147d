"""Finds everything in a model that the converter lacks, so that one error can list it all."""

from __future__ import annotations

from collections.abc import Iterator

import onnx
import onnx_ir as ir
from onnx import helper

from convfuzz.converter import registry
from convfuzz.converter.errors import UnsupportedError
from convfuzz.converter.frontend.graphs import nodes_of
from convfuzz.converter.frontend.schemas import (
    DTYPE_ATTRIBUTES,
    OWN_DOMAIN,
    OWN_OPSET,
    Signature,
    signature,
)
from convfuzz.converter.tensor import carried, dtypes
from convfuzz_schemas import is_contrib, op_name


def refuse_classical(model: onnx.ModelProto) -> None:
    """It reads the proto, since onnx-ir cannot hold the maps that these ops take and give."""
    nodes = [*nodes_of(model), *(node for function in model.functions for node in function.node)]
    if ops := sorted({op_name(node) for node in nodes if node.domain == "ai.onnx.ml"}):
        raise UnsupportedError(
            f"unsupported ops: {', '.join(ops)}; the converter takes no classical machine learning"
        )


def require_support(graph: ir.Graph, opset: int) -> None:
    if opset > (newest := onnx.defs.onnx_opset_version()):
        raise UnsupportedError(
            f"the model uses opset {opset}, but the newest known is {newest}; "
            "export it again with an older opset"
        )
    nodes = list(ir.traversal.RecursiveGraphIterator(graph))
    ops = sorted({name for n in nodes for name in _missing(n, n.meta.get(OWN_OPSET, opset))})
    # Within the graph some dtypes are carried in others, but a caller has only Paddle's.
    used: set[int] = {value.dtype for value in (*graph.inputs, *graph.outputs) if value.dtype}
    used |= set(_inner_types(nodes)) - carried.FORMATS.keys()
    types = sorted(dtypes.onnx_name(kind) for kind in used if not dtypes.has_dtype(kind))
    problems = [f"unsupported ops: {', '.join(ops)}"] if ops else []
    problems += [f"dtypes that Paddle lacks: {', '.join(types)}"] if types else []
    if any(node.domain == "com.microsoft.nchwc" for node in nodes):
        problems.append(
            "onnxruntime saved this model in the nchwc layout of one kind of processor; "
            "use the original, or save it again with graph_optimization_level ORT_ENABLE_EXTENDED"
        )
    if problems:
        raise UnsupportedError("; ".join(problems))


def _missing(node: ir.Node, opset: int) -> Iterator[str]:
    op = op_name(node, opset)
    if node.domain.startswith(OWN_DOMAIN) or (found := signature(op, opset)) is None:
        yield op if node.domain else f"{op} (not in opset {opset})"
    elif (lowering := registry.find(op, found.version)) is None:
        yield f"{op} {found.version}"
    elif is_contrib(op):
        yield from (f"{op} with {what}" for what in _unimplemented(node, found, lowering))


def _unimplemented(node: ir.Node, found: Signature, lowering: registry.Lowering) -> Iterator[str]:
    """onnxruntime extends its ops without a new version, so what a lowering does not take is new.

    An attribute at its default, which for a switch is 0, changes nothing.
    """
    for name, attribute in node.attributes.items():
        default = helper.get_attribute_value(found.defaults[name]) if name in found.defaults else 0
        plain = name in found.schema.attributes and attribute.value == (
            default.decode() if isinstance(default, bytes) else default
        )
        if name not in lowering.parameters and not plain:
            yield f"the attribute {name}"
    kinds = [parameter.kind.name for parameter in lowering.parameters.values()]
    if "VAR_POSITIONAL" not in kinds:
        names = [slot.name for slot in found.schema.inputs]
        for index in range(kinds.count("POSITIONAL_OR_KEYWORD"), len(node.inputs)):
            if node.inputs[index] is not None:
                yield f"the input {names[index] if index < len(names) else index}"


def _inner_types(nodes: list[ir.Node]) -> Iterator[int]:
    for node in nodes:
        yield from (v.const_value.dtype for v in node.inputs if v and v.const_value is not None)
        for name, attribute in node.attributes.items():
            if attribute.type == ir.AttributeType.TENSOR:
                yield attribute.as_tensor().dtype
            elif name in DTYPE_ATTRIBUTES and isinstance(attribute.value, int) and attribute.value:
                yield attribute.value
