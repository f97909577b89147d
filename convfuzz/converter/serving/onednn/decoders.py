"""Keeps a decoder's work on one token off oneDNN.

oneDNN takes longer to set an op up than such an op takes, and for a product of a single row it
copies the weights. Paddle's own kernels get the products under another name, and the arithmetic
between them in float64. A long prompt is slower for it.
"""

from __future__ import annotations

import math
from collections.abc import Collection
from typing import Any

import numpy as np
import paddle
from paddle import Tensor, _C_ops

from convfuzz.converter.serving import program
from convfuzz.converter.serving.elements import LONGEST_KEPT
from convfuzz.converter.serving.onednn.placement import in_float64
from convfuzz.converter.serving.program import Key, Op, is_float32, key, kind, tensors_read
from convfuzz.converter.serving.sharing import share_values
from convfuzz.converter.tensor.constants import parameter

_BETWEEN_PRODUCTS = frozenset(
    "add concat layer_norm multiply scale sigmoid slice subtract sum tanh".split()
)
_ALREADY_OFF = ("cast", "divide", "index_select", "rsqrt", "sqrt")
_LARGEST_WIDENED = 1 << 16
"""Of the constants, in elements."""


def spare_decoders(block: Any, filled: Collection[Key]) -> None:
    constants = program.constant_ids(block.ops)
    zeros: dict[int, Tensor] = {}
    for inner in [block, *(b for op in program.walk(block.ops) for b in op.blocks())]:
        ops = [op for op in inner.ops if op.id() not in constants and op.num_results()]
        caches = _caches(ops)
        if not caches or sum(kind(op) == "matmul" for op in ops) <= LONGEST_KEPT:
            continue
        for op in [op for op in ops if _is_linear(op, constants) and op.id() in filled]:
            _as_linear(op, zeros)
        for op in [op for op in inner.ops if kind(op) == "multiply"]:
            _as_swiglu(op)
        program.prune(inner)
        for op in inner.ops:
            wanted = kind(op) in _BETWEEN_PRODUCTS or _continues(op)
            if wanted and op.id() not in constants and op.id() not in caches:
                _widen(op)
        share_values(inner)
        program.prune(inner)
        _undo_layouts_once(inner)


def _caches(ops: list[Op]) -> set[Key]:
    """The inputs that grow along a dynamic axis, and all that is as long. Empty if none grows."""
    found: set[Key] = set()
    grows = False
    for op in ops:
        read = tensors_read(op)
        given = [x for x in read if kind(x.get_defining_op()) == "data" and x.ndim > 3]
        if kind(op) == "concat" and given:
            axis = program.number(op.operand_source(1))
            grows |= axis is not None and given[0].shape[int(axis)] == -1
        long = given or any(key(x) in found for x in read)
        if long and kind(op) not in ("matmul", "numel", "shape64"):
            found.add(op.id())
    return found if grows else set()


def _is_linear(op: Op, constants: Collection[Key]) -> bool:
    if kind(op) != "matmul" or not is_float32(op.result(0)) or op.attrs()["transpose_x"]:
        return False
    x, weight = op.operands_source()
    stored = key(weight) in constants and weight.ndim == 2 and -1 not in weight.shape
    return stored and x.ndim > 1


def _as_linear(product: Op, zeros: dict[int, Tensor]) -> None:
    """With the bias that is added next, if there is one."""
    y, last = product.result(0), product
    width, bias = y.shape[-1], None
    if [*map(kind, readers := y.all_used_ops())] == ["add"]:
        terms = [x for x in readers[0].operands_source() if program.is_parameter(x)]
        if terms and terms[0].shape == [width]:
            last, bias = readers[0], terms[0]
    if bias is None:
        if width not in zeros:
            zeros[width] = parameter(np.zeros(width, np.float32))
        bias = zeros[width]
    (x, weight), flip = product.operands_source(), product.attrs()["transpose_y"]
    if kind(source := weight.get_defining_op()) == "transpose" and source.attrs()["perm"] == [1, 0]:
        weight, flip = source.operand_source(0), not flip
    program.replace(last, lambda *_: _C_ops.linear_v2(x, weight, bias, flip))


def _as_swiglu(product: Op) -> None:
    """x * sigmoid(x) * y, where x and y are like products of the same rows."""
    swish, y = product.operands_source()
    if (
        kind(inner := swish.get_defining_op()) != "multiply"
        or kind(y.get_defining_op()) != "linear_v2"
    ):
        return
    x, gate = inner.operands_source()
    sources = [z.get_defining_op() for z in (x, gate, y)]
    if [*map(kind, sources)] == ["linear_v2", "sigmoid", "linear_v2"] and x.shape == y.shape:
        first, gated, second = (op.operand_source(0) for op in sources)
        if gated.is_same(x) and first.is_same(second):
            program.replace(product, lambda *_: _C_ops.swiglu(x, y))


def _undo_layouts_once(block: Any) -> None:
    """A cast from float32 is oneDNN's, and Paddle adds an op for each reader of its result."""
    for op in block.ops:
        widens = kind(op) == "cast" and is_float32(op.operand_source(0))
        if widens and op.result(0).dtype == paddle.float64 and len(op.result(0).all_used_ops()) > 2:
            program.follow(op.result(0), _C_ops.conj)


def _continues(op: Op) -> bool:
    """Whether it is cheaper to go on in float64 than to come back for it."""
    if kind(op) not in _ALREADY_OFF or op.result(0).dtype not in (paddle.float32, paddle.float64):
        return False
    return any(is_float32(x) and _is_narrowed(x) for x in op.operands_source())


def _is_narrowed(x: Tensor) -> bool:
    source = x.get_defining_op()
    return kind(source) == "cast" and source.operand_source(0).dtype == paddle.float64


def _widen(op: Op) -> None:
    read = [x for x in tensors_read(op) if is_float32(x)]
    if not read or any(-1 not in x.shape and math.prod(x.shape) > _LARGEST_WIDENED for x in read):
        return
    if kind(op) == "add" and [*map(kind, program.readers(op.result(0)))] == ["softmax"]:
        return  # Both its neighbours are oneDNN's.
    if kind(op) == "cast":
        program.replace(op, _wide)
    else:
        in_float64(op, _wide)


def _wide(x: Tensor) -> Tensor:
    """It is not rounded on the way from one such op to the next."""
    return (
        x.get_defining_op().operand_source(0) if _is_narrowed(x) else _C_ops.cast(x, paddle.float64)
    )
