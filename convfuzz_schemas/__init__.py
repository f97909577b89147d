"""The names and schemas of ops, in every domain, for the converter and the strategies alike.

An op of ONNX's own domain goes by its bare name, and any other has its domain in front, as in
`com.microsoft.Attention`. onnxruntime also adds ops to ONNX's domain. These keep their bare names,
unless a later opset gave the name to an op of ONNX: `onnxruntime.LayerNormalization`.
"""

from __future__ import annotations

import functools
import re
import tomllib
from collections.abc import Iterable
from importlib import resources
from typing import Any, Protocol

import onnx
from onnx import helper
from onnx.defs import OpSchema

MICROSOFT = "com.microsoft"
ONNX = "ai.onnx"
ONNX_DOMAINS = ("", ONNX)
DOMAINS = (ONNX, MICROSOFT)

FOLLOWS = {"TY": "TYZ", "QK": "T", "T_CACHE": "T", "S": "T"}
"""Type variables of onnxruntime's outputs that no input need have, each with the one it follows."""

_EARLY = "onnxruntime."
_OPTIONS = {
    "": OpSchema.FormalParameterOption.Single,
    "?": OpSchema.FormalParameterOption.Optional,
    "*": OpSchema.FormalParameterOption.Variadic,
}


class _Node(Protocol):
    @property
    def domain(self) -> str: ...

    @property
    def op_type(self) -> str: ...


def op_name(node: _Node, opset: int | None = None) -> str:
    """The name of the op of a `NodeProto` or an `onnx_ir.Node`, in a model of this opset."""
    if node.domain not in ONNX_DOMAINS:
        return f"{node.domain}.{node.op_type}"
    early = _EARLY + node.op_type
    return early if opset is not None and _exists(early, opset) else node.op_type


def listed_name(node: _Node, opset: int) -> str:
    """As `op_name`, but a local function or an op of an unknown domain goes by its bare name."""
    return op if is_contrib(op := op_name(node, opset)) else node.op_type


def domain_and_type(op: str) -> tuple[str, str]:
    """What a node of this op holds in `domain` and `op_type`."""
    domain, _, op_type = op.removeprefix(_EARLY).rpartition(".")
    return domain, op_type


def contrib_ops() -> list[str]:
    """The ops that onnxruntime defines, and ONNX does not."""
    return list(_table())


def is_contrib(op: str) -> bool:
    return op in _table()


def domain_of(op: str) -> str:
    """As a user picks ops: all that onnxruntime adds count as its domain's."""
    return MICROSOFT if is_contrib(op) else ONNX


def onnx_schema(op: str, opset: int) -> OpSchema | None:
    """The schema of `op` in a model that imports this opset of ONNX's domain, if it has one."""
    if is_contrib(op):
        return _built(op) if _exists(op, opset) else None
    return onnx.defs.get_schema(op, opset) if onnx.defs.has(op, opset) else None


def opset_imports(nodes: Iterable[_Node], opset: int) -> list[onnx.OperatorSetIdProto]:
    """What a model of these nodes imports. onnxruntime's domain has only ever had version 1."""
    extra = [MICROSOFT] if any(node.domain == MICROSOFT for node in nodes) else []
    return [helper.make_opsetid("", opset), *(helper.make_opsetid(name, 1) for name in extra)]


@functools.cache
def _table() -> dict[str, dict[str, Any]]:
    return tomllib.loads(resources.files(__name__).joinpath("onnxruntime.toml").read_text("utf-8"))


def _exists(op: str, opset: int) -> bool:
    return op in _table() and opset < _table()[op].get("before", opset + 1)


@functools.cache
def _built(op: str) -> OpSchema:
    """It is not registered with onnx, which would change how the user's process checks models."""
    return schema_in_domain(op, domain_and_type(op)[0])


def schema_in_domain(op: str, domain: str) -> OpSchema:
    """A new schema of one of onnxruntime's ops, as if it were an op of this domain."""
    entry, op_type = _table()[op], domain_and_type(op)[1]
    return OpSchema(
        op_type,
        domain,
        1,
        inputs=[_operand(text) for text in entry["inputs"].split()],
        outputs=[_operand(text) for text in entry["outputs"].split()],
        type_constraints=[
            (variable, [f"tensor({name})" for name in names.split()], "")
            for variable, names in entry["types"].items()
        ],
        attributes=[_attribute(text) for text in entry.get("attributes", "").split()],
    )


def _operand(text: str) -> OpSchema.FormalParameter:
    name, mark, variable = re.split(r"([?*]?):", text)
    return OpSchema.FormalParameter(
        name, variable, param_option=_OPTIONS[mark], is_homogeneous=mark != "*"
    )


def _attribute(text: str) -> OpSchema.Attribute:
    name, kind, *default = re.split("[:=]", text.removesuffix("!"))
    if default:
        value = {"int": int, "float": float, "string": str}[kind](default[0])
        return OpSchema.Attribute(name, helper.make_attribute(name, value))
    return OpSchema.Attribute(
        name, getattr(OpSchema.AttrType, kind.upper()), required=text.endswith("!")
    )
