"""Keeps ops from the oneDNN kernels that are wrong on them, or slower than Paddle's own.

Paddle gives oneDNN a fixed list of ops, in float32 and bfloat16. An op stays off it under another
name for the same kernel, or in float64.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterable

import numpy as np
import paddle
from paddle import Tensor, _C_ops, pir
from paddle.base.libpaddle.pir import create_shaped_type

from convfuzz.converter.serving import program
from convfuzz.converter.serving.program import CONVOLUTIONS, Key, Op, is_float32, key, kind, replace
from convfuzz.converter.tensor.dtypes import WIDER, cast
from convfuzz.converter.tensor.mode import Trace

_HIGHEST_RANK = 6
_WRONG = frozenset("bilinear_interp clip nearest_interp pad prelu softplus".split())
_WITH_A_LAYOUT = CONVOLUTIONS | {"batch_norm", "layer_norm", "pool2d"}
_KEEP_A_ZERO_SMALL = frozenset(
    "add assign concat fmax maximum multiply pool2d reshape slice sum transpose".split()
)
_FROM_BFLOAT16 = (paddle.bfloat16, paddle.float32)
_HANDOVERS = ("cf.yield", "while", "array_write_")
"""Paddle passes their operands on in oneDNN's layout, to ops that take it for the plain one."""


def keep_from_kernels(
    ops: Iterable[Op], filled: Collection[Key], trace: Trace, differentiable: bool
) -> None:
    ops = list(ops)
    chooser = _Chooser(filled, trace, program.constant_ids(ops), differentiable)
    # Backwards, so that an op is judged by the operands that it was traced with.
    for op in reversed(list(program.walk(ops))):
        chooser.rewrite(op)


class _Chooser:
    def __init__(
        self,
        filled: Collection[Key],
        trace: Trace,
        constants: Collection[Key],
        differentiable: bool,
    ) -> None:
        self._filled, self._constants = filled, constants
        self._heedless, self._parameters = trace.heedless, trace.parameters
        self._differentiable = differentiable
        self._blind: set[Key] = set()
        """The values in which nothing can tell -0.0 from 0.0."""

    def rewrite(self, op: Op) -> None:
        name, read = kind(op), program.tensors_read(op)
        if name in _HANDOVERS or (name == "builtin.combine" and not _joins(op)):
            for operand in op.operands():
                if is_float32(operand.source()):
                    program.feed(operand, _C_ops.assign)
        elif name == "full" and is_float32(y := op.result(0)) and y.ndim > _HIGHEST_RANK:
            replace(
                op, lambda: _narrowed(paddle.full(y.shape, op.attrs()["value"], paddle.float64))
            )
        elif name == "cast" and (read[0].dtype, op.result(0).dtype) == _FROM_BFLOAT16:
            replace(op, _from_bfloat16)
        elif name == "cast" and _is_a_narrow_cast(op):
            program.feed(op.operand(0), _widened)
        elif name == "reshape" and read[0].dtype == paddle.bfloat16 and not self._differentiable:
            replace(op, _reshaped)  # oneDNN's flushes subnormal numbers.
        elif read and is_float32(read[0]) and op.num_results() and name != "builtin.combine":
            self._rewrite_float32(op, name, [*filter(is_float32, read)])

    def _rewrite_float32(self, op: Op, name: str, read: list[Tensor]) -> None:
        result = op.result(0)
        if all(self._ignores_the_sign_of_zero(reader) for reader in result.all_used_ops()):
            self._blind.add(key(result))
        hollow = [*filter(self._may_be_empty, read)]
        # One part with elements is enough for a concat.
        may_be_empty = bool(hollow) and (name != "concat" or len(hollow) == len(read))
        may_be_empty &= key(result) not in self._filled
        may_be_empty |= name == "slice" and self._may_be_empty(result)
        deep = any(x.ndim > _HIGHEST_RANK for x in (*read, result) if program.is_tensor(x))
        if name == "exp" and not deep:
            # oneDNN makes NaN infinite. Any other number is less than its power.
            program.follow(result, lambda y: _C_ops.maximum(y, read[0]))
        elif (
            name == "reshape"
            and not self._differentiable
            and (may_be_empty or deep or not program.follows_a_convolution(read[0]))
        ):
            replace(op, _reshaped)
        elif name == "nearest_interp" and not may_be_empty:
            replace(op, lambda x, *_: _repeated(x, *map(int, op.attrs()["scale"])))
        elif other := self._under_another_name(op, name):
            replace(op, other)
        elif (
            (name in _WRONG and key(result) not in self._heedless)
            or (may_be_empty and name in program.NEED_ELEMENTS)
            or (deep and name in program.ONEDNN)
            or (name in _WITH_A_LAYOUT and key(result) in self._constants)
            or (name in program.ARITHMETIC and _broadcasts_slowly(result, read))
            or (name == "layer_norm" and not _is_a_plain_norm(op))
            or (name == "pool2d" and not program.follows_a_convolution(read[0]))
            or (name in CONVOLUTIONS and not self._has_its_own_constant_filter(op))
            or (name == "conv2d_transpose" and not self._is_finite(read[1]))
        ):
            in_float64(op)
        elif name == "gelu" and not op.attrs()["approximate"] and key(result) not in self._heedless:
            replace(op, _gelu)
        elif name == "subtract" and _may_subtract_planes_from_a_row(result, *read):
            replace(op, _plus_the_negative)
        elif name in program.ARITHMETIC and result.ndim > 3:
            _equalise_ranks(op)
        elif name == "matmul" and _may_transpose_a_column(op):
            replace(
                op, lambda x, y: _C_ops.matmul(x, _swapped(y), op.attrs()["transpose_x"], False)
            )

    def _may_be_empty(self, x: Tensor) -> bool:
        return min(x.shape, default=1) < 1 and key(x) not in self._filled

    def _under_another_name(self, op: Op, name: str) -> Callable[..., Tensor] | None:
        if name == "transpose":  # oneDNN's only changes the strides, which some readers ignore.
            return lambda x: _C_ops.trans_layout(x, op.attrs()["perm"])
        if name in ("max", "min"):  # oneDNN's pass over NaN.
            extreme, keep = _C_ops.amax if name == "max" else _C_ops.amin, op.attrs()["keepdim"]
            return lambda x, axes: extreme(x, program.integers(axes), keep)
        if name == "maximum" and self._is_a_relu_in_layout(op):
            # It keeps NaN, unlike relu, and it keeps oneDNN's layout, unlike maximum.
            return lambda x, _: _C_ops.elu(x, 0.0)
        if name == "clip" and key(op.result(0)) not in self._heedless:
            low, high = map(program.number, op.operands_source()[1:])
            if low is not None and high is not None:
                return lambda x, *_: _C_ops.hardtanh(x, low, high)
        if name == "sum" and op.operand_source(0).ndim > _HIGHEST_RANK:
            keep = op.attrs()["keepdim"]
            return lambda x, axes: _narrowed(_C_ops.sum(_widened(x), axes, paddle.float64, keep))
        if name == "round" and not self._differentiable:  # oneDNN's is a hundred times slower.
            return _C_ops.rint
        return _softmax if name == "softmax" and key(op.result(0)) not in self._heedless else None

    def _ignores_the_sign_of_zero(self, reader: Op) -> bool:
        if (name := kind(reader)) in ("elu", "builtin.combine", "trans_layout", "unsqueeze_grad"):
            return all(map(self._ignores_the_sign_of_zero, reader.result(0).all_used_ops()))
        passes_it_on = name in _KEEP_A_ZERO_SMALL and key(reader.result(0)) in self._blind
        return passes_it_on or name in CONVOLUTIONS | {"matmul", "shape64", "numel"}

    def _is_a_relu_in_layout(self, op: Op) -> bool:
        x, floor = op.operands_source()
        plain = (
            program.number(floor) == 0 and floor.ndim <= x.ndim and key(op.result(0)) in self._blind
        )
        return plain and program.follows_a_convolution(x) and not self._differentiable

    def _has_its_own_constant_filter(self, op: Op) -> bool:
        """oneDNN keeps the filter of the first run, and tells convolutions apart by operands."""
        weight = op.operand_source(1)
        others = [o for o in weight.all_used_ops() if kind(o) in CONVOLUTIONS]
        alike = all(_settings(other) == _settings(op) for other in others)
        return alike and (key(weight) in self._constants or program.is_parameter(weight))

    def _is_finite(self, constant: Tensor) -> bool:
        """oneDNN multiplies a transposed filter by the zeros between the strides too."""
        source = constant.get_defining_op()
        if program.is_parameter(constant):
            stored = self._parameters.get(source.attrs()["parameter_name"], 0)
            return bool(np.isfinite(stored).all())
        if kind(source) == "full":
            return math.isfinite(source.attrs()["value"])
        return all(map(self._is_finite, program.tensors_read(source)))


def _is_a_narrow_cast(op: Op) -> bool:
    """oneDNN raises on an empty bfloat16, and aliases.py can copy only the wide dtypes."""
    source, target = op.operand_source(0).dtype, op.result(0).dtype
    if source == paddle.bfloat16:
        return target != paddle.float64
    return source == paddle.float32 and target in WIDER


def _broadcasts_slowly(result: Tensor, operands: list[Tensor]) -> bool:
    """Along the last axis, oneDNN has fast code only for a scalar and for whole channels."""
    for x in operands if result.ndim > 2 and result.shape[-1] != 1 else ():
        batch, channels, *rest = [1] * (result.ndim - x.ndim) + x.shape
        if rest[-1] == 1 and (set(rest) != {1} or (channels == 1 and batch != 1)):
            return True
    return False


def _may_subtract_planes_from_a_row(result: Tensor, x: Tensor, y: Tensor) -> bool:
    """oneDNN reads the wrong numbers for [1, 1, w] minus [n, c, 1]."""
    return result.ndim == y.ndim == 3 and y.shape[-1] <= 1 and max(x.shape[:-1], default=1) <= 1


def _plus_the_negative(x: Tensor, y: Tensor) -> Tensor:
    return _C_ops.add(x, _C_ops.multiply(y, paddle.full([], -1, y.dtype)))


def _equalise_ranks(op: Op) -> None:
    """Paddle may hand oneDNN the axes of an operand of lower rank in the wrong places."""
    rank = op.result(0).ndim
    for operand in op.operands():
        if 1 < operand.source().ndim < rank:
            program.feed(operand, lambda x: _C_ops.unsqueeze(x, list(range(rank - x.ndim))))


def _may_transpose_a_column(product: Op) -> bool:
    """With AVX-512, oneDNN reads memory that it has not filled in place of such an operand."""
    y = product.operand_source(1)
    return bool(product.attrs()["transpose_y"]) and y.shape[-1] in (1, -1)


def _swapped(x: Tensor) -> Tensor:
    return _C_ops.trans_layout(x, [*range(x.ndim - 2), x.ndim - 1, x.ndim - 2])


def _is_a_plain_norm(op: Op) -> bool:
    """oneDNN takes only the last axis, and ignores a scale that comes without a bias."""
    x, scale, bias = op.operands_source()
    last = op.attrs()["begin_norm_axis"] == x.ndim - 1
    return bool(last and scale.initialized() == bias.initialized())


def _settings(convolution: Op) -> list[object]:
    attributes = convolution.attrs()
    return [kind(convolution), *map(attributes.get, ("strides", "paddings", "dilations", "groups"))]


def _joins(combine: Op) -> bool:
    return all(kind(op) == "concat" for op in combine.result(0).all_used_ops())


def _reshaped(x: Tensor, shape: Tensor) -> Tensor:
    if program.integers(shape) == [-1]:
        shape = _C_ops.unsqueeze(_C_ops.numel(x), [0])
    return program.resized(x, shape)


def _softmax(x: Tensor) -> Tensor:
    """Along the last axis. oneDNN's gives 0 for NaN, and Paddle's own never gives 0.

    oneDNN's exp makes NaN infinite, so a peak that is not finite puts it back. oneDNN is slow to
    broadcast along more than two axes.
    """
    sizes = _C_ops.shape64(x)
    length = _C_ops.slice(sizes, [0], [x.ndim - 1], [x.ndim], [1], [0])
    rows = _C_ops.reshape(x, [-1, x.shape[-1] if x.shape[-1] > 0 else length])
    peaks = _C_ops.amax(rows, [1], True)
    powers = _C_ops.exp(_C_ops.subtract(rows, peaks))
    sums = _C_ops.add(_C_ops.reduce_as(powers, peaks), _C_ops.subtract(peaks, peaks))
    y = _C_ops.multiply(powers, _C_ops.reciprocal(sums))
    return _C_ops.reshape(y, sizes if -1 in x.shape else x.shape)


def _repeated(x: Tensor, rows: int, columns: int) -> Tensor:
    """Each pixel, a power of two times along each axis. oneDNN cannot load the op itself.

    A complex number is by far the fastest way that Paddle has to put two floats side by side.
    """
    for _ in range(columns.bit_length() - 1):
        x = _C_ops.flatten(_C_ops.as_real(_C_ops.complex(x, x)), 3, 4)
    return _C_ops.repeat_interleave(x, rows, 2, -1) if rows > 1 else x


def _gelu(x: Tensor) -> Tensor:
    """With AVX-512, oneDNN's makes infinity NaN."""
    root, one, half = (paddle.full([], number, x.dtype) for number in (math.sqrt(0.5), 1, 0.5))
    gate = _C_ops.add(_C_ops.erf(_C_ops.multiply(x, root)), one)
    return _C_ops.multiply(_C_ops.multiply(x, gate), half)


def _from_bfloat16(x: Tensor) -> Tensor:
    """By way of float64, a subnormal number would be flushed."""
    return cast(cast(x, paddle.complex64), paddle.float32)


def _widened(x: Tensor) -> Tensor:
    return _C_ops.cast(x, paddle.float64)


def _narrowed(x: Tensor) -> Tensor:
    return _C_ops.cast(x, paddle.float32)


def in_float64(op: Op, widened: Callable[[Tensor], Tensor] = _widened) -> None:
    pir.set_insertion_point(op)
    for operand in op.operands():
        if is_float32(x := operand.source()):
            wide = widened(x)
            operand.set_source(wide)
        elif x.initialized() and kind(x.get_defining_op()) == "builtin.combine":
            parts = [widened(part) for part in program.parts_of(x)]
            operand.set_source(_C_ops.builtin_combine(parts))
            wide = parts[0]
    for result in filter(is_float32, op.results()):
        result.set_type(create_shaped_type(wide.type(), result.shape))
        if not result.use_empty():
            program.follow(result, _narrowed)
