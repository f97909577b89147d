"""What an op's schema demands of a node, whatever its lowering would make of it."""

from __future__ import annotations

import functools
from collections.abc import Iterator

import onnx_ir as ir
from onnx.defs import OpSchema

from convfuzz.converter.errors import ModelError
from convfuzz.converter.frontend.schemas import OWN_DOMAIN, OWN_OPSET, signature
from convfuzz.converter.tensor import dtypes
from convfuzz.converter.tensor.carried import FORMATS
from convfuzz_schemas import op_name


def described(node: ir.Node, version: int) -> str:
    name = node.name or next((output.name for output in node.outputs if output.name), "")
    return f"{op_name(node).removeprefix(f'{OWN_DOMAIN}.')} {version} node {name!r}"


def check_node(node: ir.Node, opset: int) -> None:
    """Refuse a node with the wrong number of inputs, or without an attribute that it needs."""
    opset = node.meta.get(OWN_OPSET, opset)
    found = signature(op_name(node, opset), opset)
    if found and (problem := next(_problems(node, opset), None)):
        raise ModelError(f"{described(node, found.version)} {problem}")


def _problems(node: ir.Node, opset: int) -> Iterator[str]:
    least, most, inputs, attributes = _demands(op_name(node, opset), opset)
    if not least <= len(node.inputs) <= most:
        yield f"cannot have {len(node.inputs)} inputs"
    yield from (f"needs the input {name}" for i, name in inputs if node.inputs[i] is None)
    yield from (f"needs the attribute {name}" for name in attributes if name not in node.attributes)


@functools.cache
def _demands(op: str, opset: int) -> tuple[int, int, list[tuple[int, str]], list[str]]:
    found = signature(op, opset)
    assert found is not None
    schema, single = found.schema, OpSchema.FormalParameterOption.Single
    inputs = [(index, p.name) for index, p in enumerate(schema.inputs) if p.option == single]
    attributes = [name for name, attribute in schema.attributes.items() if attribute.required]
    return schema.min_input, schema.max_input, inputs, attributes


@functools.cache
def allowed_dtypes(op: str, opset: int) -> tuple[tuple[str, frozenset[dtypes.DType]], ...]:
    """Each input's name, and the dtypes that it may have, as a tensor or within a sequence."""
    found = signature(op, opset)
    assert found is not None
    inputs = []
    for parameter in found.schema.inputs:
        names = {kind.rstrip(")").rpartition("(")[2].upper() for kind in parameter.types}
        kinds: list[int] = [kind for kind in ir.DataType if kind.name in names]
        if op.startswith(f"{OWN_DOMAIN}."):
            kinds += [FORMATS[kind].carrier for kind in kinds if kind in FORMATS]
        known = filter(dtypes.has_dtype, kinds)
        inputs.append((parameter.name, frozenset(map(dtypes.from_onnx, known))))
    return tuple(inputs)
