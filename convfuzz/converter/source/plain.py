"""The nodes that a Paddle layer or a public function computes exactly, and how each is written.

Each entry declines whatever its lowering has to work around. The lowering then writes the node.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable

import numpy as np
from onnx_ir import DataType

from convfuzz.converter.runtime.step import Step
from convfuzz.converter.source.candidate import FLOATS, Candidate, Declined, Plain, require
from convfuzz.converter.source.layers import LAYERS
from convfuzz.converter.source.operands import Operands
from convfuzz.converter.source.program import (
    Code,
    call,
    dtype_text,
    joined,
    literal,
)

_NUMBERS = (*FLOATS, DataType.INT32, DataType.INT64)
_MAX_RANK = 6

_OPERATORS = {"Add": "+", "Sum": "+", "Sub": "-", "Mul": "*", "Div": "/"}
_COMPARISONS = {"Less": "<", "LessOrEqual": "<=", "Greater": ">", "GreaterOrEqual": ">="}
_ACTIVATIONS = {
    "Elu": ("F.elu", "alpha"),
    "HardSigmoid": ("F.hardsigmoid", "alpha", "beta"),
    "LeakyRelu": ("F.leaky_relu", "alpha"),
}
_FUNCTIONS = {"Sigmoid": "F.sigmoid", "Softsign": "F.softsign"} | {
    op: f"paddle.{op.lower()}"
    for op in "Abs Ceil Cos Floor Log Reciprocal Sin Tan Tanh Erf".split()
}


def _matmul(node: Candidate) -> Code:
    a, b = node.type(0), node.type(1)
    require(a.dtype in FLOATS and a.dtype == b.dtype and not (a.is_empty or b.is_empty))
    require(a.rank and b.rank and min(a.rank, b.rank) > 1 and b.rank in (2, a.rank))
    return joined([node.tensor(0), node.tensor(1)], " @ ")


def _operator(node: Candidate) -> Code:
    require(len(node.inputs) == 2)
    kinds = {node.type(0).dtype, node.type(1).dtype} - {None}
    require(len(kinds) == 1 and kinds <= {*(FLOATS if node.op == "Div" else _NUMBERS)})
    symbol = (_OPERATORS | _COMPARISONS)[node.op]
    codes = [node.tensor(0), node.tensor(1)]
    literals = [i for i in (0, 1) if node.operands.python(node.input(i)) is not None]
    for index in literals:
        # Paddle takes a Python number as a float32, and multiplies -0.0 by one to 0.0.
        number = node.operands.small(node.input(index))
        require(len(literals) == 1 and kinds == {DataType.FLOAT} and node.op != "Mul")
        require(number is not None and number.ndim == 0 and np.isfinite(number))
        codes[index] = (literal(number),)
    return joined(codes, f" {symbol} ")


def _function(node: Candidate) -> Code:
    require(node.type().dtype in FLOATS)
    return call(_FUNCTIONS[node.op], node.tensor())


def _gelu(node: Candidate) -> Code:
    tanh = node.attributes["approximate"] == "tanh"
    require(node.attributes.get("fused") or (tanh and node.type().dtype in FLOATS))
    return call("F.gelu", node.tensor(), *[("approximate=True",)] * tanh)


def _method(node: Candidate, name: str, argument: str) -> Code:
    require(node.type().dtype in _NUMBERS and node.operands.python(node.input(0)) is None)
    return (*node.tensor(), f".{name}({argument})")


def _transpose(node: Candidate) -> Code:
    order = node.attributes.get("perm") or []
    require(1 < len(order) <= _MAX_RANK and sorted(order) == list(range(len(order))))
    return _method(node, "transpose", literal(order))


def _reshape(node: Candidate) -> Code:
    # Paddle reads a 0 in the shape as ONNX does only if the input is not empty.
    shape = node.operands.small(node.input(1))
    require(node.type().is_fixed and not node.type().is_empty)
    require(node.facts[node.step.node.outputs[0]].is_fixed and not node.attributes.get("allowzero"))
    require(shape is not None and shape.ndim == 1 and 0 < shape.size <= _MAX_RANK)
    return _method(node, "reshape", literal(shape))


def _identity(node: Candidate) -> Code:
    return node.tensor()


def _cast(node: Candidate) -> Code:
    if node.attributes["to"] == node.type().dtype:
        return node.tensor()
    require(node.attributes["to"] in _NUMBERS and node.operands.python(node.input(0)) is None)
    return (*node.tensor(), f".astype({dtype_text(DataType(node.attributes['to']))})")


def _concat(node: Candidate) -> Code:
    kinds = [node.facts[value] for value in node.inputs]
    require(kinds[0].dtype in FLOATS and len(kinds) > 1)
    require(not any(kind.is_empty for kind in kinds))
    require(all(node.operands.python(value) is None for value in node.inputs))
    parts = joined(map(node.operands.tensor, node.inputs))
    return call("paddle.concat", ("[", *parts, "]"), (f"axis={literal(node.attributes['axis'])}",))


def _activation(node: Candidate) -> Code:
    function, *settings = _ACTIVATIONS[node.op]
    require(node.type().dtype == DataType.FLOAT and node.attributes["alpha"] != 0)
    return call(function, node.tensor(), *((literal(node.attributes[key]),) for key in settings))


def _unsqueeze(node: Candidate) -> Code:
    given = node.operands.small(node.input(1))
    axes, rank = node.attributes.get("axes") if given is None else given.tolist(), node.type().rank
    if not isinstance(axes, list) or len(axes) != 1 or rank is None:
        raise Declined
    require(rank < _MAX_RANK and -rank - 1 <= axes[0] <= rank)
    return _method(node, "unsqueeze", literal(axes[0]))


def _flatten(node: Candidate) -> Code:
    require(node.attributes["axis"] == 1 and 2 < (node.type().rank or 0) <= _MAX_RANK)
    return _method(node, "flatten", "1")


def _average_pool(node: Candidate) -> Code:
    get, x, y = node.attributes.get, node.type(), node.facts[node.step.node.outputs[0]]
    # Paddle counts the padding and rounds the number of windows in ways of its own.
    require(get("auto_pad") == "NOTSET" and not any(get("pads") or ()) and not get("ceil_mode"))
    require(x.dtype in FLOATS and x.is_fixed and x.rank == 4 and {*(get("dilations") or ())} <= {1})
    kernel, strides = node.attributes["kernel_shape"], get("strides") or [1, 1]
    require(y.is_fixed and not x.is_empty and len(kernel) == len(strides) == 2)
    require(all(0 < k <= (size or 0) for k, size in zip(kernel, (x.shape or ())[2:], strict=True)))
    return call("F.avg_pool2d", node.tensor(), (literal(kernel),), (literal(strides),))


_EXPRESSIONS: dict[str, Callable[[Candidate], Code]] = {
    "AveragePool": _average_pool,
    "Cast": _cast,
    "Concat": _concat,
    "Flatten": _flatten,
    "Gelu": _gelu,
    "Identity": _identity,
    "MatMul": _matmul,
    "Reshape": _reshape,
    "Transpose": _transpose,
    "Unsqueeze": _unsqueeze,
    **dict.fromkeys(_OPERATORS | _COMPARISONS, _operator),
    **dict.fromkeys(_FUNCTIONS, _function),
    **dict.fromkeys(_ACTIVATIONS, _activation),
}


def plain(step: Step, operands: Operands) -> Plain | None:
    op = step.info.op
    for writer in filter(None, [*LAYERS.get(op, ()), _EXPRESSIONS.get(op)]):
        with contextlib.suppress(Declined):
            written = writer(Candidate(step, operands))
            return written if isinstance(written, Plain) else Plain(written)
    return None
