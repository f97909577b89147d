"""Ops that cut, join, pad, repeat or rearrange a tensor along its axes."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from paddle import Tensor, _C_ops

from convfuzz.converter.errors import ModelError
from convfuzz.converter.registry import Node, lowers
from convfuzz.converter.sizes.arithmetic import (
    BEYOND_ANY_SIZE,
    Dim,
    Sym,
    ceil_div,
    clamp,
    equals,
    fixed,
    greatest,
    least,
    pick,
    product,
)
from convfuzz.converter.tensor import tensor_ops
from convfuzz.converter.tensor.constants import known, like
from convfuzz.converter.tensor.dims import (
    Int,
    Ints,
    checked_axes,
    checked_axis,
    dims,
    require_shape,
)
from convfuzz.converter.tensor.positions import (
    along,
    diagonals,
    flat,
    positions,
    progression,
    require_within,
)
from convfuzz.converter.tensor.symbols import require, scalar

_KERNEL_RANK = 6
"""The highest rank that Paddle's pad and tile take, forward and backward."""


def _by_axis(
    values: Sequence[Dim], axes: Sequence[Dim] | None, others: Sequence[Dim], what: str
) -> list[Dim]:
    """A value for every axis: from `values` for those in `axes`, and from `others` for the rest."""
    axes = range(len(others)) if axes is None else checked_axes(axes, len(others))
    require(len(values) == len(axes), f"there are {len(values)} {what} for {len(axes)} axes")
    result = list(others)
    for axis, value in zip(axes, values, strict=True):
        result = [pick(axis == place, value, old) for place, old in enumerate(result)]
    return result


def _resized(x: Tensor, axis: int, size: Dim) -> list[Dim]:
    shape = dims(x)
    shape[axis] = size
    return shape


@lowers("Slice", versions=(1, 13))
def slice_(
    data: Tensor, starts: Ints, ends: Ints, axes: Ints | None = None, steps: Ints | None = None
) -> Tensor:
    rank = data.ndim
    named = range(len(starts)) if axes is None else axes
    bounds = zip(
        _by_axis(starts, named, [0] * rank, "starts"),
        _by_axis(ends, named, [BEYOND_ANY_SIZE] * rank, "ends"),
        [1] * rank if steps is None else _by_axis(steps, named, [1] * rank, "steps"),
        strict=True,
    )
    for axis, (start, end, step) in enumerate(bounds):
        data = _sliced(data, axis, start, end, step)
    return data


def _sliced(x: Tensor, axis: int, start: Dim, end: Dim, step: Dim) -> Tensor:
    require(not equals(step, 0), "a step is 0")
    size, backward = dims(x)[axis], step < 0
    start, end = _clamped(start, size, 0, backward), _clamped(end, size, 0 - backward, backward)
    if not equals(step, 1):
        count = greatest(ceil_div(end - start, step), 0)
        return tensor_ops.take(x, progression(start, count, step), axis)
    if equals(start, 0):
        return tensor_ops.narrow(x, axis, 0, end)
    return tensor_ops.narrow(x, axis, start, greatest(end - start, 0))


def _clamped(bound: Dim, size: Dim, lowest: Dim, backward: Dim) -> Dim:
    """A start or an end of a slice, counted from the front and brought within the axis."""
    if equals(bound, 0) and equals(backward, 0):
        return 0
    if not isinstance(bound, Sym) and bound >= BEYOND_ANY_SIZE:
        return size - backward
    return clamp(bound + (bound < 0) * size, lowest, size - backward)


@lowers("Concat", versions=(4, 13))
def concat(*parts: Tensor, axis: int) -> Tensor:
    axis = checked_axis(axis, parts[0].ndim)
    for part in parts[1:]:
        require(part.ndim == parts[0].ndim, "the inputs differ in rank")
        # Paddle compares the run-time sizes of the parts that are not left out below.
        unchecked = 0 in (parts[0].shape[axis], part.shape[axis])
        pairs = enumerate(zip(dims(parts[0]), dims(part), strict=True))
        shape = [a if i != axis and (unchecked or fixed([a, b])) else None for i, (a, b) in pairs]
        require_shape("an input", part, shape)
    return tensor_ops.concat([part for part in parts if part.shape[axis] != 0] or parts[:1], axis)


@lowers("Split", versions=(2, 18))
def split_(
    data: Tensor,
    split: Ints | None = None,
    *,
    axis: int,
    num_outputs: int | None = None,
    node: Node,
) -> tuple[Tensor, ...]:
    axis = checked_axis(axis, data.ndim)
    size, count = dims(data)[axis], len(node.wanted)
    require(split is None or num_outputs is None, "split and num_outputs are both given")
    require(num_outputs in (None, count), f"num_outputs is {num_outputs} for {count} outputs")
    if split is None:
        chunk = ceil_div(size, count)
        last = chunk if num_outputs is None else size - chunk * (count - 1)
        split = [*[chunk] * (count - 1), last]
    require(len(split) == count, f"there are {len(split)} sizes for {count} outputs")
    require(product(part >= 0 for part in split), f"the parts would have sizes {split}")
    require(size == sum(split), f"cannot split an axis of size {size} into sizes {split}")
    starts = itertools.accumulate(split, initial=0)
    return tuple(tensor_ops.narrow(data, axis, *part) for part in zip(starts, split, strict=False))


@lowers("Pad", versions=(2, 25))
def pad(
    data: Tensor,
    pads: Ints,
    constant_value: Tensor | None = None,
    axes: Ints | None = None,
    *,
    mode: str,
    value: float = 0,
    node: Node,
) -> Tensor:
    modes = ("constant", "reflect", "edge", *["wrap"] * (node.version >= 19))
    require(mode in modes, f"mode {mode!r} is not one of {', '.join(modes)}")
    count = data.ndim if axes is None else len(axes)
    require(len(pads) == 2 * count, f"there are {len(pads)} pads for {count} axes")
    befores = _by_axis(pads[:count], axes, [0] * data.ndim, "pads")
    afters = _by_axis(pads[count:], axes, [0] * data.ndim, "pads")
    if mode == "constant":
        fill = like(data, value) if constant_value is None else constant_value
        return _filled(data, befores, afters, fill)
    for axis, (before, after) in enumerate(zip(befores, afters, strict=True)):
        if not (equals(before, 0) and equals(after, 0)):
            data = _extended(data, axis, before, after, mode)
    return data


def _filled(x: Tensor, befores: Sequence[Dim], afters: Sequence[Dim], fill: Tensor) -> Tensor:
    """`x` with `fill` added before and after each axis. A negative amount removes elements."""
    require(product(dims(fill)) == 1, "the constant value must be a scalar")
    pairs = list(zip(befores, afters, strict=True))
    amounts = fixed(itertools.chain(*pairs))
    if amounts is not None and not any(amounts):
        return x
    # Paddle's pad takes its value as a number, which is inexact in an export and has no gradient.
    zero = fill.stop_gradient and known(fill) in (0, [0])
    if zero and amounts and min(amounts) >= 0 and x.ndim <= _KERNEL_RANK and 0 not in x.shape:
        shape = [
            size + before + after for size, (before, after) in zip(dims(x), pairs, strict=True)
        ]
        return tensor_ops.shaped(_C_ops.pad(x, amounts, 0.0), shape)
    fill = tensor_ops.reshape(fill, [])
    for axis, (before, after) in enumerate(pairs):
        if equals(before, 0) and equals(after, 0):
            continue
        size = dims(x)[axis]
        length = size + before + after
        require(length >= 0, f"the pads remove more than the {size} elements of axis {axis}")
        # One side may remove all of the input and some of what the other side adds.
        start, head = clamp(-before, 0, size), clamp(before, 0, length)
        kept = greatest(size + least(before, 0) + least(after, 0), 0)
        head = 0 if equals(greatest(before, 0), 0) else head
        tail = 0 if equals(greatest(after, 0), 0) else length - head - kept
        parts = [
            tensor_ops.expand(fill, _resized(x, axis, head)),
            tensor_ops.narrow(x, axis, start, kept),
            tensor_ops.expand(fill, _resized(x, axis, tail)),
        ]
        x = concat(*parts, axis=axis)
    return x


def _extended(x: Tensor, axis: int, before: Dim, after: Dim, mode: str) -> Tensor:
    """`x` cropped by the negative amounts, then extended with its own elements by the others."""
    size = dims(x)[axis]
    kept, length = size + least(before, 0) + least(after, 0), size + before + after
    require((kept > 0) | (kept == 0) & (length == 0), f"axis {axis} has no elements to repeat")
    places = progression(least(-before, 0), length)
    if mode == "edge":
        places = _C_ops.minimum(_C_ops.maximum(places, scalar(0)), scalar(kept - 1))
    elif mode == "wrap":
        places = _C_ops.remainder(places, scalar(greatest(kept, 1)))
    else:
        period = scalar(greatest(2 * kept - 2, 1))
        places = _C_ops.remainder(places, period)
        places = _C_ops.minimum(places, period - places)
    places = tensor_ops.shaped(places + scalar(greatest(-before, 0)), [length])
    return tensor_ops.take(x, places, axis)


@lowers("CenterCropPad", versions=(18, 18))
def center_crop_pad(data: Tensor, shape: Ints, *, axes: list[int] | None = None) -> Tensor:
    old = dims(data)
    befores: list[Dim] = []
    afters: list[Dim] = []
    for was, size in zip(old, _by_axis(shape, axes, old, "sizes"), strict=True):
        require(size >= 0, "a size is negative")
        change = size - was
        # An odd element is added at the end, or removed from the end.
        befores.append((change + (change < 0)) // 2)
        afters.append(change - befores[-1])
    return _filled(data, befores, afters, like(data, 0))


@lowers("Tile", versions=(6, 13))
def tile(data: Tensor, repeats: Ints) -> Tensor:
    require(len(repeats) == data.ndim, f"there are {len(repeats)} repeats for rank {data.ndim}")
    counts = fixed(repeats)
    if counts and min(counts) > 0 and data.ndim <= _KERNEL_RANK and min(data.shape) > 0:
        return _C_ops.tile(data, counts)
    for axis, count in enumerate(repeats):
        require(count >= 0, "a repeat is negative")
        if not equals(count, 1):
            shape = dims(data)
            outer, inner = product(shape[:axis]), product(shape[axis:])
            copies = tensor_ops.expand(
                tensor_ops.reshape(data, [outer, 1, inner]), [outer, count, inner]
            )
            data = tensor_ops.reshape(copies, _resized(data, axis, shape[axis] * count))
    return data


def _image_dims(x: Tensor, blocksize: int, mode: str) -> list[Dim]:
    require(x.ndim == 4, f"the input must have rank 4, not {x.ndim}")
    require(blocksize > 0, f"blocksize {blocksize} is not positive")
    require(mode in ("DCR", "CRD"), f"mode {mode!r} is neither DCR nor CRD")
    return dims(x)


def _divided(size: Dim, parts: int) -> Dim:
    require(size % parts == 0, f"size {size} is not a multiple of {parts}")
    return size // parts


@lowers("DepthToSpace", versions=(1, 28))
def depth_to_space(x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    n, c, h, w = _image_dims(x, blocksize, mode)
    c = _divided(c, blocksize**2)
    if mode == "DCR":
        blocks, order = [n, blocksize, blocksize, c, h, w], [0, 3, 4, 1, 5, 2]
    else:
        blocks, order = [n, c, blocksize, blocksize, h, w], [0, 1, 4, 2, 5, 3]
    moved = tensor_ops.transpose(tensor_ops.reshape(x, blocks), order)
    return tensor_ops.reshape(moved, [n, c, h * blocksize, w * blocksize])


@lowers("SpaceToDepth", versions=(1, 28))
def space_to_depth(x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    n, c, h, w = _image_dims(x, blocksize, mode)
    h, w = _divided(h, blocksize), _divided(w, blocksize)
    blocks = tensor_ops.reshape(x, [n, c, h, blocksize, w, blocksize])
    moved = tensor_ops.transpose(
        blocks, [0, 3, 5, 1, 2, 4] if mode == "DCR" else [0, 1, 3, 5, 2, 4]
    )
    return tensor_ops.reshape(moved, [n, c * blocksize**2, h, w])


@lowers("ReverseSequence", versions=(10, 28))
def reverse_sequence(x: Tensor, lengths: Tensor, *, batch_axis: int, time_axis: int) -> Tensor:
    if {batch_axis, time_axis} != {0, 1} or x.ndim < 2:
        raise ModelError("batch_axis and time_axis must be axes 0 and 1 of the input")
    shape = dims(x)
    batches, steps = shape[batch_axis], shape[time_axis]
    require_shape("sequence_lens", lengths, [batches])
    require_within(lengths, 0, steps, "sequence length")
    times, lengths = along(tensor_ops.arange(steps), time_axis, 2), along(lengths, batch_axis, 2)
    sources = positions(
        tensor_ops.where(times < lengths, lengths - times - scalar(1), times), steps
    )
    batch = along(tensor_ops.arange(batches), batch_axis, 2)
    first, second = (sources, batch) if time_axis == 0 else (batch, sources)
    rows = tensor_ops.reshape(x, [batches * steps, product(shape[2:])])
    return tensor_ops.reshape(
        tensor_ops.take(rows, flat(first * scalar(shape[1]) + second), 0), shape
    )


@lowers("Trilu", versions=(14, 14))
def trilu(x: Tensor, k: Int = 0, *, upper: int) -> Tensor:
    require(x.ndim >= 2, f"the input must have rank 2 or more, not {x.ndim}")
    if not isinstance(k, Sym) and abs(k) < 2**31:
        return (_C_ops.triu if upper else _C_ops.tril)(x, k)
    numbers = diagonals(*dims(x)[-2:])
    return tensor_ops.where(numbers >= scalar(k) if upper else numbers <= scalar(k), x, like(x, 0))
