"""The geometry of sliding windows, which convolution and pooling share.

Paddle's kernels stop at three spatial axes. The general path has no such limit: it flattens the
spatial axes and reads or writes them through a table with the place of each tap of each window.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import paddle
from paddle import Tensor, _C_ops

from convfuzz.converter.errors import ModelError
from convfuzz.converter.sizes.arithmetic import (
    Dim,
    Sym,
    ceil_div,
    clamp,
    equals,
    fixed,
    greatest,
    product,
)
from convfuzz.converter.tensor import tensor_ops
from convfuzz.converter.tensor.constants import constant_array
from convfuzz.converter.tensor.dims import dims, is_empty, same_shape
from convfuzz.converter.tensor.dtypes import array_of, cast
from convfuzz.converter.tensor.mode import eagerly, tracing
from convfuzz.converter.tensor.symbols import require, scalar

NATIVE_RANK = 3
_STORED_ENTRIES = 2**15
SAME = ("SAME_UPPER", "SAME_LOWER")


@dataclass(frozen=True, eq=False)
class Axis:
    """`count` windows of `kernel` taps along an axis of `size` elements, padded at both ends."""

    size: Dim
    kernel: Dim
    stride: int
    dilation: int
    before: Dim
    after: Dim
    count: Dim
    overhang: Dim = 0
    """How far the last window reaches past the padding, under `ceil_mode`."""

    def positions(self) -> Tensor:
        """[kernel, count]: where each tap of each window lies in the unpadded axis."""
        taps = tensor_ops.arange(self.kernel) * scalar(self.dilation) - scalar(self.before)
        starts = tensor_ops.arange(self.count) * scalar(self.stride)
        return tensor_ops.shaped(tensor_ops.unsqueeze(taps, 1) + starts, [self.kernel, self.count])


def span(kernel: Dim, dilation: int) -> Dim:
    return (kernel - 1) * dilation + 1


def below(value: Dim, least: int) -> bool:
    """Whether `value` is known, now, to be less than `least`."""
    return not isinstance(value, Sym) and value < least


def spatial_sizes(x: Tensor) -> list[Dim]:
    if x.ndim < 3:
        raise ModelError(f"the input has rank {x.ndim}, so it has no spatial axis")
    return dims(x)[2:]


def check_shape(name: str, actual: Sequence[Dim], expected: Sequence[Dim]) -> None:
    require(same_shape(actual, expected), f"{name} is {list(actual)}, but must be {list(expected)}")


def per_axis(name: str, values: list[int] | None, count: int, least: int) -> list[int]:
    """A checked attribute whose values default to the least that they may be."""
    if not values:
        return [least] * count
    if len(values) != count or min(values) < least:
        raise ModelError(f"{name} is {values}, but must hold {count} values of at least {least}")
    return values


def explicit_pads(pads: list[int] | None, auto_pad: str, rank: int) -> list[tuple[int, int]]:
    if auto_pad not in ("NOTSET", "", "VALID", *SAME):  # Some exporters write "" for NOTSET.
        raise ModelError(f"auto_pad {auto_pad!r} is not NOTSET, VALID, SAME_UPPER or SAME_LOWER")
    pads = per_axis("pads", pads, 2 * rank, 0)
    if auto_pad not in ("NOTSET", "") and any(pads):
        raise ModelError(f"pads cannot be given together with auto_pad {auto_pad}")
    return list(zip(pads[:rank], pads[rank:], strict=True))


def split(padding: Dim, auto_pad: str) -> tuple[Dim, Dim]:
    """The padding before and after an axis. Only SAME_UPPER puts an odd element at the end."""
    half = padding // 2
    return (half, padding - half) if auto_pad == "SAME_UPPER" else (padding - half, half)


def check_kernel(kernel: Sequence[Dim], rank: int) -> None:
    if len(kernel) != rank:
        raise ModelError(f"the kernel has {len(kernel)} axes, but there are {rank} spatial axes")
    if any(below(taps, 1) for taps in kernel):
        raise ModelError("the kernel must have a size of at least 1 along each axis")


def slide(
    sizes: Sequence[Dim],
    kernel: Sequence[Dim],
    strides: list[int] | None,
    dilations: list[int] | None,
    pads: list[int] | None,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
) -> list[Axis]:
    """The windows that these attributes lay over spatial axes of these sizes."""
    rank = len(sizes)
    check_kernel(kernel, rank)
    strides = per_axis("strides", strides, rank, 1)
    dilations = per_axis("dilations", dilations, rank, 1)
    settings = zip(
        sizes, kernel, strides, dilations, explicit_pads(pads, auto_pad, rank), strict=True
    )
    if auto_pad in SAME:
        return [_same(size, taps, s, d, auto_pad) for size, taps, s, d, _ in settings]
    # The spec's two formulas for VALID give the same count.
    ceil = bool(ceil_mode) and auto_pad != "VALID"
    return [_explicit(size, taps, s, d, *ends, ceil) for size, taps, s, d, ends in settings]


def _same(size: Dim, kernel: Dim, stride: int, dilation: int, auto_pad: str) -> Axis:
    from_last_start = 1 if stride == 1 else (size - 1) % stride + 1
    before, after = split(greatest(span(kernel, dilation) - from_last_start, 0), auto_pad)
    return Axis(size, kernel, stride, dilation, before, after, ceil_div(size, stride))


def _explicit(
    size: Dim, kernel: Dim, stride: int, dilation: int, before: int, after: int, ceil: bool
) -> Axis:
    room = size + (before + after - span(kernel, dilation))
    reached: Dim = after
    overhang: Dim = 0
    if ceil:
        steps = ceil_div(room, stride)
        # A last window that would start past the input is dropped. Only version 22 says so, but
        # such a window has no value in any version.
        steps -= steps * stride >= size + before
        beyond = steps * stride - room
        # Padding that only the dropped window would cover goes with it.
        reached, overhang = clamp(after + beyond, 0, after), greatest(beyond, 0)
    else:
        steps = room // stride
    if below(steps, 0):
        raise ModelError(
            f"a window of {span(kernel, dilation)} elements does not fit "
            f"an axis of size {size} with pads {before} and {after}"
        )
    return Axis(size, kernel, stride, dilation, before, reached, steps + 1, overhang)


def may_be_all_padding(axis: Axis) -> bool:
    """Whether the axis has windows even if it turns out empty, which Paddle's own pads miss."""
    room = axis.before + axis.after - span(axis.kernel, axis.dilation)
    return isinstance(axis.size, Sym) and not below(room, 0)


def counts(axes: Sequence[Axis]) -> list[Dim]:
    return [axis.count for axis in axes]


def padded(x: Tensor, axis: int, before: Dim, after: Dim, fill: float = 0) -> Tensor:
    shape = dims(x)
    first, last = (
        []
        if equals(n, 0)
        else [tensor_ops.full([*shape[:axis], n, *shape[axis + 1 :]], fill, x.dtype)]
        for n in (before, after)
    )
    if not first and not last:
        return x
    shape[axis] += before + after
    return tensor_ops.shaped(tensor_ops.concat([*first, x, *last], axis), shape)


def flattened(x: Tensor) -> Tensor:
    """`x` as [batch, channels, all spatial axes]."""
    batch, channels, *sizes = dims(x)
    return tensor_ops.reshape(x, [batch, channels, product(sizes)])


def _table(axes: Sequence[Axis], build: Callable[[], Tensor]) -> Tensor:
    """A [taps, windows] table. An export stores a small one, rather than the ops that build it."""
    if not tracing() or fixed(n for a in axes for n in (a.size, a.kernel, a.before)) is None:
        return build()
    if not below(product(axis.kernel * axis.count for axis in axes), _STORED_ENTRIES):
        return build()
    with eagerly():
        table = array_of(build())
    return constant_array(table)


def coordinates(axes: Sequence[Axis], index: int) -> Tensor:
    """[taps, windows]: the position along one axis of each tap of each window."""

    def build() -> Tensor:
        axis, kernel, windows = axes[index], [axis.kernel for axis in axes], counts(axes)
        taps, starts = (
            tensor_ops.arange(product(sizes)) // scalar(greatest(product(sizes[index + 1 :]), 1))
            for sizes in (kernel, windows)
        )
        taps = taps % scalar(axis.kernel) * scalar(axis.dilation) - scalar(axis.before)
        starts = starts % scalar(greatest(axis.count, 1)) * scalar(axis.stride)
        return tensor_ops.shaped(
            tensor_ops.unsqueeze(taps, 1) + starts, [product(kernel), product(windows)]
        )

    return _table(axes, build)


def place_term(positions: Tensor, sizes: Sequence[Dim], index: int) -> Tensor:
    """What positions along one axis add to a row-major index: out of bounds, the whole length."""
    outside = (positions < scalar(0)) | (positions >= scalar(sizes[index]))
    inside = paddle.maximum(positions, scalar(0)) * scalar(product(sizes[index + 1 :]))
    return inside + cast(outside, paddle.int64) * scalar(product(sizes))


def flat_places(terms: Sequence[Tensor], length: Dim) -> Tensor:
    """Row-major indices of points. Every point out of bounds gets the index just past the end."""
    return paddle.minimum(sum(terms[1:], terms[0]), scalar(length))


def tap_places(axes: Sequence[Axis]) -> Tensor:
    """[taps, windows]: the `flat_places` of each tap of each window."""

    def build() -> Tensor:
        sizes = [axis.size for axis in axes]
        terms = [place_term(coordinates(axes, i), sizes, i) for i in range(len(axes))]
        shape = [product(axis.kernel for axis in axes), product(counts(axes))]
        return tensor_ops.shaped(flat_places(terms, product(sizes)), shape)

    return _table(axes, build)


def gathered(flat: Tensor, places: Tensor) -> Tensor:
    """[batch, channels, taps, windows] from a flattened input with one element for the padding."""
    taps, windows = dims(places)
    taken = tensor_ops.take(flat, tensor_ops.reshape(places, [taps * windows]), 2)
    return tensor_ops.reshape(taken, [*dims(flat)[:2], taps, windows])


def unfolded(x: Tensor, axes: Sequence[Axis]) -> Tensor:
    """[batch, channels, taps, windows]: what each window sees, with zeros for the padding."""
    return gathered(padded(flattened(x), 2, 0, 1), tap_places(axes))


def folded(columns: Tensor, batch: Dim, channels: Dim, axes: Sequence[Axis]) -> Tensor:
    """The transpose of `unfolded`: each element is the sum of the taps that lie on it."""
    sizes, places = [axis.size for axis in axes], tap_places(axes)
    length, taps = product(sizes), product(dims(places))
    if is_empty([batch, channels, taps]):
        return tensor_ops.full([batch, channels, *sizes], 0, columns.dtype)
    sums = _C_ops.index_add(
        tensor_ops.full([length + 1, batch * channels], 0, columns.dtype),
        tensor_ops.reshape(places, [taps]),
        tensor_ops.transpose(tensor_ops.reshape(columns, [batch * channels, taps]), [1, 0]),
        0,
    )
    image = tensor_ops.transpose(tensor_ops.narrow(sums, 0, 0, length), [1, 0])
    return tensor_ops.reshape(image, [batch, channels, *sizes])


def as_image(x: Tensor) -> Tensor:
    """A 1-d signal as one row of an image, since Paddle has no 1-d kernels."""
    return _C_ops.unsqueeze(x, [2]) if x.ndim == 3 else x


def image_attribute(values: Sequence[int], plain: int) -> list[int]:
    """An attribute with a value for each axis, made to suit `as_image`."""
    return [plain, *values] if len(values) == 1 else list(values)


def from_image(y: Tensor, shape: Sequence[Dim]) -> Tensor:
    return tensor_ops.shaped(paddle.squeeze(y, 2) if len(shape) == 3 else y, shape)
