"""Keeps ops from the oneDNN kernels that are wrong on them, or slower than Paddle's own.

Paddle gives oneDNN a fixed list of ops, in float32 and bfloat16. An op stays off it under another
name for the same kernel, or in float64.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable

import paddle
from paddle import Tensor, _C_ops, pir
from paddle.base.libpaddle.pir import create_shaped_type

from convfuzz.converter.serving import program
from convfuzz.converter.serving.program import CONVOLUTIONS, Op, is_float32, kind, replace

_HIGHEST_RANK = 6
_WRONG = frozenset("bilinear_interp pad prelu softplus".split())
_NEED_ELEMENTS = CONVOLUTIONS | frozenset(
    "batch_norm clip layer_norm matmul pool2d scale softmax split squeeze stack".split()
)
_ARITHMETIC = frozenset("add divide multiply subtract".split())
_KEEP_THE_LAYOUT = CONVOLUTIONS | _ARITHMETIC | {"batch_norm", "matmul", "pool2d", "concat"}
_KEEP_A_ZERO_SMALL = frozenset(
    "add assign concat fmax maximum multiply pool2d reshape slice sum transpose".split()
)
_HANDOVERS = ("cf.yield", "while", "array_write_")
"""Paddle passes their operands on in oneDNN's layout, to ops that take it for the plain one."""


def keep_from_kernels(
    ops: Iterable[Op], filled: Collection[int], heedless: Collection[int], differentiable: bool
) -> None:
    ops = list(ops)
    chooser = _Chooser(filled, heedless, program.constant_ids(ops), differentiable)
    # Backwards, so that an op is judged by the operands that it was traced with.
    for op in reversed(list(program.walk(ops))):
        chooser.rewrite(op)


class _Chooser:
    def __init__(
        self,
        filled: Collection[int],
        heedless: Collection[int],
        constants: Collection[int],
        differentiable: bool,
    ) -> None:
        self._filled, self._heedless, self._constants = filled, heedless, constants
        self._differentiable = differentiable
        self._blind: set[int] = set()
        """The values in which nothing can tell -0.0 from 0.0."""

    def rewrite(self, op: Op) -> None:
        name, read = kind(op), program.tensors_read(op)
        if name in _HANDOVERS or (name == "builtin.combine" and not _joins(op)):
            for operand in op.operands():
                if is_float32(operand.source()):
                    program.feed(operand, _C_ops.assign)
        elif name == "cast" and {read[0].dtype, op.result(0).dtype} == _FLOATS:
            program.feed(op.operand(0), _widened)
        elif read and is_float32(read[0]) and op.num_results() and name != "builtin.combine":
            self._rewrite_float32(op, name, read)

    def _rewrite_float32(self, op: Op, name: str, read: list[Tensor]) -> None:
        result = op.result(0)
        if all(self._ignores_the_sign_of_zero(reader) for reader in result.all_used_ops()):
            self._blind.add(result.id)
        hollow = [x for x in read if min(x.shape, default=1) < 1 and x.id not in self._filled]
        deep = any(x.ndim > _HIGHEST_RANK for x in (*read, result) if program.is_tensor(x))
        careful = result.id not in self._heedless
        if name == "transpose":
            replace(op, lambda x: _C_ops.trans_layout(x, op.attrs()["perm"]))
        elif name == "reshape" and (hollow or deep):
            self._or_in_float64(op, _reshaped)
        elif name == "concat" and (deep or (len(hollow) == len(read) and result.id not in self._filled)):
            self._or_in_float64(op, _joined)
        elif name == "exp":
            # oneDNN makes NaN infinite. Any other number is less than its power.
            x = read[0]
            program.follow(result, lambda y: _C_ops.maximum(y, x))
        elif name in ("max", "min"):
            extreme, keep = _C_ops.amax if name == "max" else _C_ops.amin, op.attrs()["keepdim"]
            replace(op, lambda x, axes: extreme(x, axes.get_defining_op().attrs()["value"], keep))
        elif name == "round":
            replace(op, _C_ops.rint)
        elif name == "maximum" and self._is_a_relu_in_layout(op):
            # It keeps NaN, unlike relu, and it keeps oneDNN's layout, unlike maximum.
            replace(op, lambda x, _: _C_ops.elu(x, 0.0))
        elif name == "clip" and careful and None not in (bounds := [*map(program.number, read[1:])]):
            replace(op, lambda x, *_: _C_ops.hardtanh(x, *bounds))
        elif (
            (careful and name in _WRONG | {"clip"})
            or (hollow and name in _NEED_ELEMENTS)
            or (deep and name in _NEED_ELEMENTS | _ARITHMETIC)
            or (name in _ARITHMETIC and _broadcasts_slowly(result, read))
            or (name == "pool2d" and not _is_laid_out(read[0]))
            or (name in CONVOLUTIONS and not self._has_its_own_constant_filter(op))
        ):
            _in_float64(op)

    def _or_in_float64(self, op: Op, build: Callable[..., Tensor]) -> None:
        if self._differentiable:
            _in_float64(op)
        else:
            replace(op, build)

    def _ignores_the_sign_of_zero(self, reader: Op) -> bool:
        if (name := kind(reader)) in ("elu", "builtin.combine", "trans_layout", "unsqueeze_grad"):
            return all(map(self._ignores_the_sign_of_zero, reader.result(0).all_used_ops()))
        passes_it_on = name in _KEEP_A_ZERO_SMALL and reader.result(0).id in self._blind
        return passes_it_on or name in CONVOLUTIONS | {"matmul", "shape64", "numel"}

    def _is_a_relu_in_layout(self, op: Op) -> bool:
        x, floor = op.operands_source()
        plain = program.number(floor) == 0 and floor.ndim <= x.ndim and op.result(0).id in self._blind
        return plain and kind(x.get_defining_op()) in _KEEP_THE_LAYOUT and not self._differentiable

    def _has_its_own_constant_filter(self, op: Op) -> bool:
        """oneDNN keeps the filter of the first run, and tells convolutions apart by operands."""
        weight = op.operand_source(1)
        others = [o for o in weight.all_used_ops() if kind(o) in CONVOLUTIONS]
        alike = all(_settings(other) == _settings(op) for other in others)
        return alike and (weight.id in self._constants or program.is_parameter(weight))


_FLOATS = {paddle.float32, paddle.bfloat16}


def _broadcasts_slowly(result: Tensor, operands: list[Tensor]) -> bool:
    """Along the last axis, oneDNN has fast code only for a scalar and for whole channels."""
    for x in operands if result.ndim > 2 and result.shape[-1] != 1 else ():
        batch, channels, *rest = [1] * (result.ndim - x.ndim) + x.shape
        if rest[-1] == 1 and (set(rest) != {1} or (channels == 1 and batch != 1)):
            return True
    return False


def _is_laid_out(x: Tensor) -> bool:
    """Whether it is likely to have a convolution's layout, without which oneDNN pools slowly."""
    while kind(source := x.get_defining_op()) in _KEEP_THE_LAYOUT - CONVOLUTIONS | {"maximum"}:
        x = program.tensors_read(source)[0]
    return kind(source) in CONVOLUTIONS


def _settings(convolution: Op) -> list[object]:
    attributes = convolution.attrs()
    return [kind(convolution), *map(attributes.get, ("strides", "paddings", "dilations", "groups"))]


def _joins(combine: Op) -> bool:
    return all(kind(op) in ("concat", "split_grad") for op in combine.result(0).all_used_ops())


def _reshaped(x: Tensor, shape: Tensor) -> Tensor:
    """The gradient of an unsqueeze is a copy in the shape of its first operand."""
    source = shape.get_defining_op()
    if kind(source) == "full_int_array" and list(source.attrs()["value"]) == [-1]:
        shape = _C_ops.unsqueeze(_C_ops.numel(x), [0])
    return _C_ops.unsqueeze_grad(_C_ops.empty(shape, x.dtype, paddle.CPUPlace()), x, [0])


def _joined(listed: Tensor, axis: Tensor) -> Tensor:
    return _C_ops.split_grad(program.parts_of(listed), axis)


def _widened(x: Tensor) -> Tensor:
    return _C_ops.cast(x, paddle.float64)


def _in_float64(op: Op) -> None:
    pir.set_insertion_point(op)
    for operand in op.operands():
        if is_float32(x := operand.source()):
            wide = _widened(x)
            operand.set_source(wide)
        elif x.initialized() and kind(x.get_defining_op()) == "builtin.combine":
            parts = [_widened(part) for part in program.parts_of(x)]
            operand.set_source(_C_ops.builtin_combine(parts))
            wide = parts[0]
    for result in filter(is_float32, op.results()):
        result.set_type(create_shaped_type(wide.type(), result.shape))
        if not result.use_empty():
            program.follow(result, lambda y: _C_ops.cast(y, paddle.float32))
