"""Keeps empty tensors from oneDNN's convolutions, products and norms, which raise or crash on them.

An If around each would cost more than most of them take. So where a size is dynamic they run on a
stand-in: the tensor itself or, if it is empty, zeros with a size of 1 for each 0. The ops after
them go on with the stand-in for as long as they can, and then the true sizes are brought back.
"""

from __future__ import annotations

import functools
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Any

import paddle
from paddle import Tensor, _C_ops, pir

from convfuzz.converter.serving import program
from convfuzz.converter.serving.program import (
    Key,
    Op,
    is_float32,
    key,
    kind,
    tensors_read,
    with_shape,
)
from convfuzz.converter.tensor.constants import at_the_start, constant
from convfuzz.converter.tensor.dtypes import DType
from convfuzz.converter.tensor.tensor_ops import resized

_ALL = 2**30
_SLICE_RANK = 6
_ELEMENTWISE = frozenset(
    "abs add clip divide elu erf exp fmax gelu hardsigmoid hardswish leaky_relu maximum minimum "
    "multiply relu round rsqrt scale sigmoid subtract swish tanh".split()
)


@dataclass(frozen=True)
class _StandIn:
    value: Tensor
    ends: Tensor
    """For each axis, 0 if the true tensor is empty along it, and else more than any size."""


def keep_from_empties(
    ops: Iterable[Op], filled: set[Key], regular: Collection[Key], differentiable: bool
) -> None:
    """Adds to `filled`, the values that are never empty."""
    _Block(filled, regular, differentiable).rewrite(ops)


class _Block:
    def __init__(self, filled: set[Key], regular: Collection[Key], differentiable: bool) -> None:
        self._differentiable = differentiable
        self._filled, self._regular = filled, regular
        self._carried: dict[Key, _StandIn] = {}
        self._zeros: dict[str, _StandIn] = {}

    def rewrite(self, ops: Iterable[Op]) -> None:
        for op in list(ops):
            for block in op.blocks():
                _Block(self._filled, self._regular, self._differentiable).rewrite(block.ops)
            if (
                op.id() not in self._filled
                and op.num_results()
                and is_float32(result := op.result(0))
            ):
                read = [x for x in tensors_read(op) if is_float32(x)]
                dynamic = [x for x in read if -1 in x.shape]
                ranks = {x.ndim for x in dynamic if kind(op) != "reshape"} | {result.ndim}
                fits = len(ranks) == 1 and result.ndim <= _SLICE_RANK
                if dynamic and fits and not any(0 in x.shape for x in read):
                    pir.set_insertion_point(op)
                    self._stand_in_for(op, dynamic)

    def _stand_in_for(self, op: Op, dynamic: list[Tensor]) -> None:
        name, first = kind(op), op.operand_source(0)
        if name == "matmul":
            self._product(op)
        elif _needs_elements(op) and len(dynamic) == 1 and dynamic[0].is_same(first):
            self._run_on(op, {0: self._of(first)}, self._of(first).ends)
        elif not any(key(x) in self._carried for x in dynamic):
            return
        elif name == "slice":
            shapes = zip(first.shape, op.result(0).shape, strict=True)
            if all(
                min(sizes) > 0 for axis, sizes in enumerate(shapes) if axis in op.attrs()["axes"]
            ):
                self._run_on(op, {0: self._of(first)}, self._of(first).ends)
        elif name == "transpose":
            ends = _C_ops.gather(self._of(first).ends, _constant(op.attrs()["perm"]), 0)
            self._run_on(op, {0: self._of(first)}, ends)
        elif name == "reshape" and key(op.result(0)) in self._regular:
            sizes = op.operand_source(1)
            op.operand(1).set_source(_C_ops.maximum(sizes, _constant(1)))
            self._run_on(op, {0: self._of(first)}, _ends(sizes))
        elif name in _ELEMENTWISE:
            sources = enumerate(op.operands_source())
            given = {i: self._of(x) for i, x in sources if is_float32(x) and -1 in x.shape}
            self._run_on(op, given, _least(given.values()))
        elif name == "concat" and (axis := program.number(op.operand_source(1))) is not None:
            parts = program.parts_of(first)
            if len(parts) == len(dynamic) and all(x.shape[int(axis)] > 0 for x in parts):
                stand_ins = [self._of(x) for x in parts]
                listed = _C_ops.builtin_combine([stand_in.value for stand_in in stand_ins])
                op.operand(0).set_source(listed)
                self._run_on(op, {}, stand_ins[0].ends)

    def _product(self, op: Op) -> None:
        a, b = op.operands_source()
        rank, flips = op.result(0).ndim, [op.attrs()[f"transpose_{side}"] for side in "xy"]
        if min(a.ndim, b.ndim) < 2:
            return
        given, ends = {}, []
        for side, (x, flip) in enumerate(zip((a, b), flips, strict=True)):
            if -1 not in x.shape:
                continue
            inner = rank - 1 - (side ^ flip)
            if x.shape[inner] == -1 and -1 not in (b, a)[side].shape:
                return
            # A sum of no terms is 0, which only a stand-in of zeros gives.
            sums_none = x.shape[inner] == -1 and key(op.result(0)) not in self._regular
            given[side] = self._of_zeros(x) if sums_none else self._of(x)
            ends.append(_product_ends(given[side].ends, rank, side, flip))
        self._run_on(op, given, functools.reduce(_C_ops.minimum, ends))

    def _of(self, x: Tensor) -> _StandIn:
        return self._carried.get(key(x)) or self._of_zeros(x)

    def _of_zeros(self, x: Tensor) -> _StandIn:
        if x.id not in self._zeros:
            sizes = _C_ops.shape64(x)
            wanted = _C_ops.maximum(sizes, _constant(1))
            missing = _C_ops.subtract(_C_ops.prod(wanted, [0], True, False), _C_ops.numel(x))
            zeros = with_shape(
                _C_ops.full_with_tensor(_constant(0, x.dtype), missing, x.dtype), [-1]
            )
            flat = _C_ops.concat([with_shape(_C_ops.reshape(x, [-1]), [-1]), zeros], 0)
            value = with_shape(_C_ops.reshape(flat, wanted), x.shape)
            self._filled |= {key(flat), key(value)}
            self._zeros[x.id] = _StandIn(value, _ends(sizes))
        return self._zeros[x.id]

    def _run_on(self, op: Op, given: dict[int, _StandIn], ends: Tensor) -> None:
        for index, stand_in in given.items():
            op.operand(index).set_source(stand_in.value)
        result = op.result(0)
        self._filled.add(key(result))
        if -1 in result.shape:
            true = program.follow(result, lambda y: self._true(y, ends))
            self._carried[key(true)] = _StandIn(result, ends)

    def _true(self, y: Tensor, ends: Tensor) -> Tensor:
        if self._differentiable:
            return _C_ops.slice(y, list(range(y.ndim)), [0] * y.ndim, ends, [-1] * y.ndim, [])
        return resized(y, _C_ops.minimum(_C_ops.shape64(y), ends))


def _needs_elements(op: Op) -> bool:
    """Whether it is one of the ops in question, and an empty axis of its input stays empty."""
    name, shape = kind(op), tensors_read(op)[0].shape
    if name == "layer_norm":
        return -1 not in shape[op.attrs()["begin_norm_axis"] :]
    return name in (
        "batch_norm",
        "linear_interp",
        "nearest_interp",
        "pixel_shuffle",
        "pool2d",
        "softmax",
    ) or (name in program.CONVOLUTIONS and shape[1] != -1)


def _ends(sizes: Tensor) -> Tensor:
    return _C_ops.multiply(_C_ops.minimum(sizes, _constant(1)), _constant(_ALL))


def _least(stand_ins: Iterable[_StandIn]) -> Tensor:
    distinct = {key(stand_in.ends): stand_in.ends for stand_in in stand_ins}
    return functools.reduce(_C_ops.minimum, distinct.values())


def _product_ends(ends: Tensor, rank: int, side: int, flip: bool) -> Tensor:
    """What one operand of a matrix product says of the result's axes."""
    if flip:
        ends = _C_ops.gather(ends, _constant([*range(rank - 2), rank - 1, rank - 2]), 0)
    others = [_ALL * (axis == rank - 1 - side) for axis in range(rank)]
    return _C_ops.maximum(ends, _constant(others))


def _constant(value: Any, dtype: DType = paddle.int64) -> Tensor:
    return at_the_start(constant(value, dtype))
