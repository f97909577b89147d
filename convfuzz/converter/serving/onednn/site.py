"""An op as the rules of workarounds.py see it."""

from __future__ import annotations

import math
from collections.abc import Collection
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import paddle
from paddle import Tensor

from convfuzz.converter.serving import program
from convfuzz.converter.serving.program import CONVOLUTIONS, Key, Op, is_float32, key, kind

HIGHEST_RANK = 6
_WIDE = 128
_WIDEST_PAD = 3
_KEEP_A_ZERO_SMALL = frozenset(
    """add assign concat fmax leaky_relu linear_interp maximum multiply pool2d reshape slice squeeze
    sum transpose""".split()
)
_REWRITTEN = "builtin.combine elu elu_ trans_layout unsqueeze unsqueeze_grad pad3d".split()
"""These keep a zero small too, and may be new, so that they have not been visited."""


@dataclass(frozen=True)
class Context:
    """What is known of the whole program."""

    filled: Collection[Key]
    constants: Collection[Key]
    may_drop_nan: Collection[Key]
    differentiable: bool
    unsigned_zeros: set[Key] = field(default_factory=set)
    """The values in which nothing can tell -0.0 from 0.0, as far as they have been visited."""

    def may_be_empty(self, x: Tensor) -> bool:
        return min(x.shape, default=1) < 1 and key(x) not in self.filled

    def ignores_the_sign_of_zero(self, reader: Op) -> bool:
        if (name := kind(reader)) in _REWRITTEN:
            return all(map(self.ignores_the_sign_of_zero, reader.result(0).all_used_ops()))
        passes_it_on = name in _KEEP_A_ZERO_SMALL and reader.id() in self.unsigned_zeros
        return passes_it_on or name in CONVOLUTIONS | {"matmul", "shape64", "numel"}


@dataclass(frozen=True)
class Site:
    op: Op
    context: Context

    @cached_property
    def read(self) -> list[Tensor]:
        return program.tensors_read(self.op)

    @property
    def result(self) -> Tensor:
        return self.op.result(0)

    @property
    def dtype(self) -> paddle.dtype:
        """That of the first operand, by which Paddle chooses the kernel, or else of the result."""
        return self.read[0].dtype if self.read else self.result.dtype

    @property
    def keeps_nan(self) -> bool:
        return self.op.id() not in self.context.may_drop_nan

    @property
    def is_deep(self) -> bool:
        tensors = filter(program.is_tensor, (*self.read, self.result))
        return any(x.ndim > HIGHEST_RANK for x in tensors)

    @property
    def may_be_empty(self) -> bool:
        name, hollow = (
            kind(self.op),
            [*map(self.context.may_be_empty, filter(is_float32, self.read))],
        )
        if name == "slice" and self.context.may_be_empty(self.result):
            return True
        # One part with elements is enough for a concat.
        return (all if name == "concat" else any)(
            hollow
        ) and self.op.id() not in self.context.filled

    def broadcasts_slowly(self) -> bool:
        y = self.result
        for x in self.read if y.ndim > 2 and y.shape[-1] != 1 else ():
            batch, channels, *rest = [1] * (y.ndim - x.ndim) + x.shape
            if rest[-1] == 1 and (set(rest) != {1} or (channels == 1 and batch != 1)):
                return True
        return False

    def may_subtract_planes_from_a_row(self) -> bool:
        x, y = self.read
        row = max(x.shape[:-1], default=1) <= 1
        return self.result.ndim == y.ndim == 3 and y.shape[-1] <= 1 and row

    def is_a_relu_in_layout(self) -> bool:
        x, floor = self.read
        plain = program.number(floor) == 0 and floor.ndim <= x.ndim
        unsigned = self.op.id() in self.context.unsigned_zeros and not self.context.differentiable
        return plain and unsigned and program.follows_a_convolution(x)

    def is_a_plain_norm(self) -> bool:
        x, scale, bias = self.op.operands_source()
        last = self.op.attrs()["begin_norm_axis"] == x.ndim - 1
        return bool(last and scale.initialized() == bias.initialized())

    def has_its_own_constant_filter(self) -> bool:
        weight = self.read[1]
        others = [op for op in weight.all_used_ops() if kind(op) in CONVOLUTIONS]
        alike = all(_settings(other) == _settings(self.op) for other in others)
        return alike and (key(weight) in self.context.constants or program.is_parameter(weight))

    def is_a_wide_signal(self) -> bool:
        """Whether a 1-d convolution of dynamic length has work enough to pay for unfolding it."""
        (x, weight), settings = self.read, self.op.attrs()
        maps, _, rows, taps = weight.shape
        plain = settings["groups"] == 1 and settings["padding_algorithm"] == "EXPLICIT"
        plain &= rows == 1 and settings["paddings"][:-2] == [0, 0]
        wide = taps == 1 or maps >= _WIDE
        return plain and wide and x.shape[2:] == [1, -1] and not self.context.differentiable

    def has_wide_pads(self) -> bool:
        settings, x = self.op.attrs(), self.read[0]
        plain = settings["padding_algorithm"] == "EXPLICIT" and settings["data_format"] == "NCHW"
        wide = len(settings["paddings"]) == 4 and max(settings["paddings"][2:]) > _WIDEST_PAD
        return plain and wide and x.shape[3] == -1 and not self.context.differentiable

    def only_joins(self) -> bool:
        return all(kind(op) == "concat" for op in self.result.all_used_ops())


def is_finite(constant: Tensor) -> bool:
    source = constant.get_defining_op()
    if program.is_parameter(constant):
        array = program.stored(constant)
        return array is None or bool(np.isfinite(array).all())
    if kind(source) == "full":
        return math.isfinite(source.attrs()["value"])
    return all(map(is_finite, program.tensors_read(source)))


def _settings(convolution: Op) -> list[object]:
    attributes = convolution.attrs()
    return [kind(convolution), *map(attributes.get, ("strides", "paddings", "dilations", "groups"))]
