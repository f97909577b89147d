"""The shapes of tensors, and their axes, as lists of integers that an export may not know yet."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Iterable, Sequence
from typing import Annotated, TypeAlias

import paddle
from paddle import Tensor, _C_ops

from convfuzz.converter.errors import ModelError, UnsupportedError
from convfuzz.converter.sizes.arithmetic import (
    SIZE,
    Dim,
    Sym,
    broadcast_size,
    equals,
    fixed,
    form_of,
    product,
    total,
)
from convfuzz.converter.sizes.forms import learn_bounds
from convfuzz.converter.tensor import ranks
from convfuzz.converter.tensor.constants import known
from convfuzz.converter.tensor.dtypes import MAX_RANK, cast, widened
from convfuzz.converter.tensor.mode import remembered, tracing
from convfuzz.converter.tensor.symbols import elements_of, require, symbol

Ints: TypeAlias = Annotated[list[Dim], "ints"]
"""Marks a lowering's argument that wants an integer attribute or input as a flat list."""

Int: TypeAlias = Annotated[Dim, "int"]
"""Marks a lowering's argument that wants an integer attribute or input as one number."""

SHAPED_BY_THE_FIRST = frozenset(
    """abs acos acosh asin asinh assign atan atanh batch_norm bitwise_not cast ceil celu clip cos
    cosh elu erf exp expm1 floor gelu hardsigmoid hardswish isfinite isinf isnan layer_norm
    leaky_relu log log1p log2 logical_not mish prelu put_along_axis reciprocal relu round rsqrt
    scale scatter scatter_nd_add sigmoid sign silu sin sinh softmax softplus softsign sqrt tan tanh
    tril triu""".split()
)
"""The Paddle ops whose first result has the shape of their first operand."""
BROADCASTING = frozenset(
    """add bitwise_and bitwise_or bitwise_xor copysign divide elementwise_pow equal floor_divide
    fmax fmin greater_equal greater_than less_equal less_than logical_and logical_or logical_xor
    maximum minimum multiply not_equal remainder subtract trunc_divide where""".split()
)
"""Those whose result has the shape that their operands broadcast to."""


def dims(x: Tensor) -> list[Dim]:
    """The shape of `x`. Use it, not `x.shape`, which in an export has -1 for a dynamic size."""
    shape = list(x.shape)
    if -1 not in shape:
        return shape
    known, pending = remembered(), [x]
    while (dims, x.id) not in known:
        y, operands = pending[-1], _shaping(pending[-1])
        if unseen := [o for o in operands if -1 in o.shape and (dims, o.id) not in known]:
            pending.append(unseen[0])
            continue
        sizes = broadcast(*map(dims, operands)) if operands else _read_dims(y)
        pairs = zip(y.shape, sizes, strict=True)
        remember_dims(pending.pop(), [found if size == -1 else size for size, found in pairs])
    return list(known[dims, x.id])


def _shaping(x: Tensor) -> list[Tensor]:
    """The operands from whose shapes that of `x` follows, if it does."""
    op = x.get_defining_op()
    name = op.name().removeprefix("pd_op.") if op else ""
    if name in SHAPED_BY_THE_FIRST and op.result(0).is_same(x):
        return op.operands_source()[:1]
    return op.operands_source() if name in BROADCASTING else []


def run_time_shape(x: Tensor) -> Tensor:
    """In an export, the sizes that `x` has when it runs, whichever it is declared with."""
    return _C_ops.shape64(widened(x) if x.dtype == paddle.int16 else x)


def _read_dims(x: Tensor) -> list[Dim]:
    sizes, source = run_time_shape(x), x.get_defining_op()
    given = bool(source) and source.name() == "pd_op.data"
    return [
        symbol(_element(sizes, axis), SIZE, given) if size == -1 else size
        for axis, size in enumerate(x.shape)
    ]


def remember_dims(x: Tensor, shape: Sequence[Dim]) -> None:
    remembered()[dims, x.id] = list(shape)
    for size in shape:
        learn_bounds(form_of(size), *SIZE)


def _element(values: Tensor, index: int) -> Tensor:
    return _C_ops.slice(values, [0], [index], [index + 1], [1], [0])


def ints_of(x: Tensor) -> list[Dim]:
    """The elements of a small tensor, flattened and cast to integers."""
    if tracing() and (values := elements_of(x)) is not None:
        return list(values)
    if x.shape == [-1] and (length := form_of(dims(x)[0])).offset > 0:
        # A shape that is joined from pieces. Each of unknown length is most likely one size.
        likeliest = length.offset + sum(factor for _, factor in length.terms)
        counts = [likeliest, *(n for n in range(length.offset, MAX_RANK + 1) if n != likeliest)]
        count = counts[ranks.choose(len(counts))]
        require(dims(x)[0] == count, f"{ranks.OTHER_RANK}; {ranks.ADVICE}")
        return [symbol(_element(cast(x, paddle.int64), index)) for index in range(count)]
    if -1 in x.shape:
        raise UnsupportedError(
            f"an export must know how many axes, sizes or pads an operand holds; {ranks.ADVICE}"
        )
    count = functools.reduce(operator.mul, x.shape, 1)
    if count == 0:
        return []
    if (numbers := known(x)) is not None:
        return list(_flattened(numbers))
    flat = cast(x if x.ndim == 1 else _C_ops.reshape(x, [count]), paddle.int64)
    return [symbol(_element(flat, index)) for index in range(count)]


def _flattened(values: list | float) -> Iterable[int]:
    if isinstance(values, list):
        return (item for value in values for item in _flattened(value))
    return (int(values),)


def int_of(x: Tensor) -> Dim:
    """The value of a tensor of one element."""
    if tracing() and -1 in x.shape:
        return symbol(_C_ops.reshape(x, []))
    return only(ints_of(x))


def only(values: Sequence[Dim]) -> Dim:
    if len(values) != 1:
        raise ModelError(f"expected one value, but got {len(values)}")
    return values[0]


def broadcast(*shapes: Sequence[Dim]) -> list[Dim]:
    """The shape that tensors of these shapes broadcast to."""
    rank = max(map(len, shapes))
    result: list[Dim] = [1] * rank
    for shape in shapes:
        for axis, size in enumerate(shape, rank - len(shape)):
            result[axis] = _broadcast_size(result[axis], size)
    return result


def _broadcast_size(a: Dim, b: Dim) -> Dim:
    if not isinstance(a, Sym) and not isinstance(b, Sym) and a != b and 1 not in (a, b):
        raise ModelError(f"sizes {a} and {b} do not broadcast")
    return broadcast_size(a, b)


def is_empty(*shapes: Sequence[Dim]) -> bool:
    """Whether one of the shapes is known, now, to hold no element."""
    return any(equals(size, 0) for shape in shapes for size in shape)


def same_shape(a: Sequence[Dim], b: Sequence[Dim | None]) -> Dim:
    """Whether two shapes are equal, where None is any size."""
    pairs = zip(a, b, strict=False)
    return len(a) == len(b) and product(own == size for own, size in pairs if size is not None)


def require_shape(name: str, x: Tensor | None, shape: Sequence[Dim | None]) -> None:
    """Refuse an operand that does not have this shape, in which None is any size."""
    if x is not None and not equals(fits := same_shape(dims(x), shape), 1):
        wanted = ", ".join("?" if size is None else str(size) for size in shape)
        require(fits, f"{name} must have shape [{wanted}], but has {dims(x)}")


def require_broadcast(name: str, x: Tensor | Sequence[Dim], shape: Sequence[Dim]) -> None:
    """Refuse an operand, or one with these sizes, that does not broadcast to this shape."""
    sizes = list(x) if isinstance(x, Sequence) else dims(x)
    pairs = zip(reversed(sizes), reversed(shape), strict=False)
    fits = len(sizes) <= len(shape) and product((own == 1) | (own == size) for own, size in pairs)
    require(fits, f"{name} of shape {sizes} does not broadcast to {list(shape)}")


def checked_axis(axis: int, rank: int) -> int:
    """The axis counted from the front."""
    if not -rank <= axis < rank:
        raise ModelError(f"axis {axis} is out of range for rank {rank}")
    return axis % rank


def checked_axes(axes: Sequence[Dim], rank: int) -> list[Dim]:
    """The axes counted from the front, in the order given. None may repeat."""
    result = [checked_axis(a, rank) if isinstance(a, int) else _wrapped(a, rank) for a in axes]
    ints = [axis for axis in result if not isinstance(axis, Sym)]
    if len(set(ints)) < len(ints):
        raise ModelError(f"axes {ints} name one axis twice")
    if len(ints) < len(result):
        require(product(a != b for a, b in itertools.combinations(result, 2)), "an axis repeats")
    return result


def _wrapped(axis: Sym, rank: int) -> Dim:
    require((axis >= -rank) & (axis < rank), "an axis is out of range")
    return axis % max(rank, 1)


def axis_flags(axes: Sequence[Dim], rank: int) -> list[Dim]:
    """For each axis of a tensor of this rank, 1 if it is among `axes` and 0 if not."""
    axes = checked_axes(axes, rank)
    return [total(axis == position for axis in axes) for position in range(rank)]


def without(shape: Sequence[Dim], flags: Sequence[Dim], count: int) -> list[Dim]:
    """`shape` without the `count` sizes whose flag is set."""
    if (ints := fixed(flags)) is not None:
        return [size for size, flag in zip(shape, ints, strict=True) if not flag]
    result: list[Dim] = [0] * (len(shape) - count)
    kept: Dim = 0
    for size, flag in zip(shape, flags, strict=True):
        stays = 1 - flag
        result = [old + (kept == place) * stays * size for place, old in enumerate(result)]
        kept += stays
    return result
