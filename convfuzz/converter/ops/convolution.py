"""Convolutions: plain, transposed, deformable, causal and quantised, and Col2Im."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

import paddle
from paddle import Tensor, _C_ops

from convfuzz.converter.errors import ModelError
from convfuzz.converter.ops.quantization import quantized
from convfuzz.converter.registry import lowers
from convfuzz.converter.sizes.arithmetic import Dim, Sym, equals, fixed, greatest, product, same
from convfuzz.converter.tensor import sliding, tensor_ops
from convfuzz.converter.tensor.constants import like, stored
from convfuzz.converter.tensor.dims import Ints, dims, is_empty, require_broadcast
from convfuzz.converter.tensor.dtypes import cast, widened
from convfuzz.converter.tensor.mode import exporting
from convfuzz.converter.tensor.sliding import Axis, check_shape, image_attribute
from convfuzz.converter.tensor.symbols import scalar, static

_FAR = 2**31
"""A shift that leaves any image, and still fits an integer index."""
_BASE = 23
"""In which a number from -255 to 255 has two digits from -11 to 11."""


@lowers("Conv", versions=(1, 22))
def conv(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: str,
    group: int,
    dilations: list[int] | None = None,
    kernel_shape: list[int] | None = None,
    pads: list[int] | None = None,
    strides: list[int] | None = None,
) -> Tensor:
    kernel = _kernel(x, w, group, kernel_shape)
    axes = sliding.slide(sliding.spatial_sizes(x), kernel, strides, dilations, pads, auto_pad)
    return _biased(_convolved(x, w, axes, group), bias)


def _kernel(
    x: Tensor, w: Tensor, group: int, kernel_shape: list[int] | None, transposed: bool = False
) -> list[Dim]:
    """The spatial sizes of the weight, once it is seen to suit the input."""
    rank = len(sliding.spatial_sizes(x))
    kernel = dims(w)[2:]
    sliding.check_kernel(kernel, rank)
    first, second = dims(w)[:2]
    _check_groups("group", group, first)
    check_shape("the channel count", [dims(x)[1]], [first if transposed else second * group])
    if kernel_shape:
        check_shape("kernel_shape", kernel_shape, kernel)
    return list(kernel_shape or kernel)


def _check_groups(name: str, groups: int, channels: Dim) -> None:
    if groups < 1:
        raise ModelError(f"{name} is {groups}, but must be at least 1")
    if not isinstance(channels, Sym) and channels % groups:
        raise ModelError(f"{name} is {groups}, which does not divide {channels} channels")


def _is_native(x: Tensor, w: Tensor, sizes: Sequence[Dim]) -> bool:
    """Whether Paddle's kernels will do. They get the shape wrong if there are no channels."""
    return (
        len(sizes) <= sliding.NATIVE_RANK
        and -1 not in w.shape
        and not is_empty(x.shape, w.shape, sizes)
    )


def _convolved(x: Tensor, w: Tensor, axes: Sequence[Axis], group: int) -> Tensor:
    shape = [dims(x)[0], dims(w)[0], *sliding.counts(axes)]
    if not _is_native(x, w, shape[2:]):
        return _weighted(sliding.unfolded(x, axes), w, group, shape)
    pads = [0, 0] if len(axes) == 1 else []
    for index, axis in enumerate(axes, 2):
        ends = fixed([axis.before, axis.after])
        if ends is None or sliding.may_be_all_padding(axis) or not _is_finite(w):
            x, ends = sliding.padded(x, index, axis.before, axis.after), [0, 0]
        pads += ends
    strides = image_attribute([axis.stride for axis in axes], 1)
    dilations = image_attribute([axis.dilation for axis in axes], 1)
    x, w = sliding.as_image(x), sliding.as_image(w)
    if x.ndim == 4:
        y = _C_ops.conv2d(x, w, strides, pads, "EXPLICIT", dilations, group, "NCHW")
    else:
        y = _C_ops.conv3d(x, w, strides, pads, "EXPLICIT", group, dilations, "NCDHW")
    return sliding.from_image(y, shape)


def _is_finite(w: Tensor) -> bool:
    """As far as is stored. oneDNN skips the padding, where 0 times infinity would give NaN."""
    array = stored(w)
    return array is None or not array.size or -math.inf < array.min() <= array.max() < math.inf


def _weighted(columns: Tensor, w: Tensor, group: int, shape: Sequence[Dim]) -> Tensor:
    """The result of a convolution whose windows are laid out as `sliding.unfolded` does."""
    maps, *rest = dims(w)
    columns = tensor_ops.reshape(columns, [shape[0], group, product(rest), product(shape[2:])])
    w = tensor_ops.reshape(w, [1, group, maps // group, product(rest)])
    return tensor_ops.reshape(_grouped_product(w, columns), shape)


def _grouped_product(w: Tensor, x: Tensor) -> Tensor:
    """[1, group, m, k] times [batch, group, k, n]."""
    batch, group, _, width = dims(x)
    shape = [batch, group, dims(w)[2], width]
    if is_empty(w.shape, x.shape):
        return tensor_ops.full(shape, 0, x.dtype)
    return tensor_ops.shaped(paddle.matmul(w, x), shape)


def _biased(y: Tensor, bias: Tensor | None) -> Tensor:
    if bias is None:
        return y
    shape = dims(y)
    check_shape("the shape of the bias", dims(bias), shape[1:2])
    return tensor_ops.shaped(
        y + tensor_ops.reshape(bias, [1, *dims(bias), *[1] * (y.ndim - 2)]), shape
    )


def _per_channel(values: Tensor, later_axes: int) -> Tensor:
    return tensor_ops.reshape(values, [product(dims(values)), *[1] * later_axes])


@lowers("ConvTranspose", versions=(1, 22))
def conv_transpose(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: str,
    group: int,
    dilations: list[int] | None = None,
    kernel_shape: list[int] | None = None,
    output_padding: list[int] | None = None,
    output_shape: list[int] | None = None,
    pads: list[int] | None = None,
    strides: list[int] | None = None,
) -> Tensor:
    kernel = _kernel(x, w, group, kernel_shape, transposed=True)
    rank = len(kernel)
    strides = sliding.per_axis("strides", strides, rank, 1)
    dilations = sliding.per_axis("dilations", dilations, rank, 1)
    extras = sliding.per_axis("output_padding", output_padding, rank, 0)
    ends = sliding.explicit_pads(pads, auto_pad, rank)
    if output_shape:
        # Some exporters list the batch and the channels too.
        listed = output_shape[2:] if len(output_shape) == rank + 2 else output_shape
        output_shape = sliding.per_axis("output_shape", listed, rank, 0)
    # These are the windows of the convolution that is transposed: they slide over the output.
    axes = []
    for i, count in enumerate(sliding.spatial_sizes(x)):
        stride, dilation, extra = strides[i], dilations[i], extras[i]
        if extra >= max(stride, dilation):
            raise ModelError(f"output_padding {extra} must be less than the stride or the dilation")
        beyond = sliding.span(kernel[i], dilation) + extra - stride
        padding: Dim = sum(ends[i])
        before: Dim = ends[i][0]
        if output_shape or auto_pad in sliding.SAME:
            padding = count * stride + beyond - output_shape[i] if output_shape else beyond
            # An output larger than the windows cover grows at the end, as in ONNX's own tests.
            before = sliding.split(greatest(padding, 0), auto_pad)[0]
        size = output_shape[i] if output_shape else count * stride + (beyond - padding)
        if sliding.below(size, 0):
            raise ModelError(f"pads of {padding} in all are more than the output has")
        axes.append(
            Axis(size, kernel[i], stride, dilation, before, padding - before - extra, count)
        )
    return _biased(_transposed(x, w, axes, group), bias)


def _transposed(x: Tensor, w: Tensor, axes: Sequence[Axis], group: int) -> Tensor:
    channels, maps, *kernel = dims(w)
    batch, sizes = dims(x)[0], [axis.size for axis in axes]
    if not _is_native(x, w, sizes):
        w = tensor_ops.reshape(w, [1, group, channels // group, maps * product(kernel)])
        x = tensor_ops.reshape(x, [batch, group, channels // group, product(sliding.counts(axes))])
        columns = _grouped_product(tensor_ops.transpose(w, [0, 1, 3, 2]), x)
        return sliding.folded(columns, batch, maps * group, axes)
    if x.shape[1] == -1:
        # An export of Paddle's op must know the number of channels.
        x = tensor_ops.reshape(x, [batch, channels, *sliding.counts(axes)])
    strides = image_attribute([axis.stride for axis in axes], 1)
    dilations = image_attribute([axis.dilation for axis in axes], 1)
    x, w = sliding.as_image(x), sliding.as_image(w)
    op, layout = (
        (_C_ops.conv2d_transpose, "NCHW") if x.ndim == 4 else (_C_ops.conv3d_transpose, "NCDHW")
    )
    # Paddle's pads can be neither negative nor run-time values, so the whole result is cropped.
    if exporting() and group == 1 and dilations == [1, 1] and kernel == strides == strides[::-1]:
        y = _shuffled(x, w, strides[0])
    elif all(map(_only_upsamples, axes)):
        pads = image_attribute([static(axis.before, "the pads") for axis in axes], 0)
        y = op(x, w, strides, pads, [], [], "EXPLICIT", group, dilations, layout)
        return sliding.from_image(y, [batch, maps * group, *sizes])
    else:
        y = op(x, w, strides, [0] * len(strides), [], [], "EXPLICIT", group, dilations, layout)
    whole = [axis.size + (axis.before + axis.after) for axis in axes]
    y = sliding.from_image(y, [batch, maps * group, *whole])
    for index, axis in enumerate(axes, 2):
        if not (equals(axis.before, 0) and equals(axis.after, 0)):
            y = sliding.padded(y, index, 0, greatest(-axis.after, 0))
            y = tensor_ops.narrow(y, index, axis.before, axis.size)
    return y


def _only_upsamples(axis: Axis) -> bool:
    """Whether equal pads at both ends leave a multiple of the input's size, as in a vocoder."""
    ends = fixed([axis.before, axis.after])
    even = ends is not None and ends[0] == ends[1] >= 0
    return even and same(axis.size, axis.count * axis.stride)


def _shuffled(x: Tensor, w: Tensor, stride: int) -> Tensor:
    """Where windows do not overlap, a pointwise convolution is several times as fast."""
    channels, *rest = dims(w)
    w = tensor_ops.transpose(tensor_ops.reshape(w, [channels, product(rest), 1, 1]), [1, 0, 2, 3])
    y = _C_ops.conv2d(x, w, [1, 1], [0, 0], "EXPLICIT", [1, 1], 1, "NCHW")
    return _C_ops.pixel_shuffle(y, stride, "NCHW")


@lowers("Col2Im", versions=(18, 18), widen=False)
def col2im(
    columns: Tensor,
    image_shape: Ints,
    block_shape: Ints,
    *,
    dilations: list[int] | None = None,
    pads: list[int] | None = None,
    strides: list[int] | None = None,
) -> Tensor:
    if columns.ndim != 3:
        raise ModelError(f"the input has rank {columns.ndim}, but must have rank 3")
    if not image_shape or any(sliding.below(size, 0) for size in image_shape):
        raise ModelError("image_shape must hold at least one size, and none that is negative")
    axes = sliding.slide(image_shape, block_shape, strides, dilations, pads)
    batch, rows, _ = dims(columns)
    taps = product(block_shape)
    expected = [batch, rows // taps * taps, product(sliding.counts(axes))]
    check_shape("the shape of the input", dims(columns), expected)
    return cast(sliding.folded(widened(columns), batch, rows // taps, axes), columns.dtype)


@lowers("DeformConv", versions=(19, 22))
def deform_conv(
    x: Tensor,
    w: Tensor,
    offset: Tensor,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    *,
    group: int,
    offset_group: int,
    dilations: list[int] | None = None,
    kernel_shape: list[int] | None = None,
    pads: list[int] | None = None,
    strides: list[int] | None = None,
) -> Tensor:
    kernel = _kernel(x, w, group, kernel_shape)
    batch, channels, *sizes = dims(x)
    _check_groups("offset_group", offset_group, channels)
    axes = sliding.slide(sizes, kernel, strides, dilations, pads)
    rank, taps, counts = len(axes), product(kernel), sliding.counts(axes)
    check_shape("the shape of offset", dims(offset), [batch, offset_group * taps * rank, *counts])
    planes, windows = batch * offset_group, product(counts)
    offset = tensor_ops.reshape(offset, [planes, taps, rank, windows])
    shifts = [
        tensor_ops.reshape(tensor_ops.narrow(offset, 2, i, 1), [planes, taps, windows])
        for i in range(rank)
    ]
    images = tensor_ops.reshape(x, [planes, channels // offset_group, product(sizes)])
    samples = _interpolated(images, axes, shifts)
    if mask is not None:
        check_shape("the shape of mask", dims(mask), [batch, offset_group * taps, *counts])
        samples = samples * tensor_ops.reshape(mask, [planes, taps, windows, 1])
    columns = tensor_ops.transpose(samples, [0, 3, 1, 2])
    return _biased(_weighted(columns, w, group, [batch, dims(w)[0], *counts]), bias)


def _interpolated(images: Tensor, axes: Sequence[Axis], shifts: Sequence[Tensor]) -> Tensor:
    """[planes, taps, windows, channels]: flattened images, read at shifted positions."""
    planes, channels, length = dims(images)
    shape, sizes = dims(shifts[0]), [axis.size for axis in axes]
    pixels = tensor_ops.transpose(sliding.padded(images, 2, 0, 1), [0, 2, 1])
    pixels = tensor_ops.reshape(pixels, [planes * (length + 1), channels])
    first_pixel = tensor_ops.reshape(tensor_ops.arange(planes) * scalar(length + 1), [planes, 1, 1])
    neighbours = []
    for i, shift in enumerate(shifts):
        # Splitting the shift, not the position, keeps all the bits of the fraction.
        whole = paddle.floor(shift)
        fraction = shift - whole
        whole = paddle.fmin(paddle.fmax(whole, like(whole, -_FAR)), like(whole, _FAR))
        lower = sliding.coordinates(axes, i) + cast(whole, paddle.int64)
        terms = [sliding.place_term(at, sizes, i) for at in (lower, lower + scalar(1))]
        neighbours.append([(terms[0], like(shift, 1) - fraction), (terms[1], fraction)])
    samples = like(images, 0)
    for corner in itertools.product(*neighbours):
        parts, shares = zip(*corner, strict=True)
        places = sliding.flat_places(parts, length) + first_pixel
        values = tensor_ops.take(pixels, tensor_ops.reshape(places, [product(shape)]), 0)
        share = tensor_ops.reshape(math.prod(shares[1:], start=shares[0]), [*shape, 1])
        samples = samples + tensor_ops.reshape(values, [*shape, channels]) * share
    return tensor_ops.shaped(samples, [*shape, channels])


@lowers("CausalConvWithState", versions=(27, 29))
def causal_conv_with_state(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None = None,
    past: Tensor | None = None,
    *,
    activation: str,
    dilation: int = 1,
) -> tuple[Tensor, Tensor]:
    if x.ndim != 3 or w.ndim != 3:
        raise ModelError(f"input and weight must have rank 3, but have {x.ndim} and {w.ndim}")
    if activation not in ("none", "silu", "swish"):
        raise ModelError(f"activation {activation!r} is not none, silu or swish")
    batch, channels, length = dims(x)
    taps = dims(w)[2]
    check_shape("the shape of the weight", dims(w), [channels, 1, taps])
    sliding.check_kernel([taps], 1)
    sliding.per_axis("dilation", [dilation], 1, 1)
    history = (taps - 1) * dilation
    if past is None:
        x = sliding.padded(x, 2, history, 0)
    else:
        check_shape("the shape of past_state", dims(past), [batch, channels, history])
        x = tensor_ops.shaped(tensor_ops.concat([past, x], 2), [batch, channels, history + length])
    # Paddle's convolution fails on a chunk of length 0, which the spec allows.
    places = Axis(history + length, taps, 1, dilation, 0, 0, length).positions()
    terms = sliding.gathered(x, places) * tensor_ops.reshape(w, [channels, taps, 1])
    y = _biased(tensor_ops.shaped(paddle.sum(terms, 2), [batch, channels, length]), bias)
    if activation != "none":
        y = y * paddle.nn.functional.sigmoid(y)
    return y, tensor_ops.narrow(x, 2, length, history)


@lowers("ConvInteger", versions=(10, 10))
def conv_integer(
    x: Tensor,
    w: Tensor,
    x_zero_point: Tensor | None = None,
    w_zero_point: Tensor | None = None,
    *,
    auto_pad: str,
    group: int,
    dilations: list[int] | None = None,
    kernel_shape: list[int] | None = None,
    pads: list[int] | None = None,
    strides: list[int] | None = None,
) -> Tensor:
    kernel = _kernel(x, w, group, kernel_shape)
    axes = sliding.slide(sliding.spatial_sizes(x), kernel, strides, dilations, pads, auto_pad)
    x, w = cast(x, paddle.float32), cast(w, paddle.float32)
    if x_zero_point is not None:
        x = tensor_ops.shaped(x - like(x, _quantum("x_zero_point", x_zero_point)), dims(x))
    if w_zero_point is not None:
        zero = _quantum("w_zero_point", w_zero_point, dims(w)[0], w.ndim - 1)
        w = tensor_ops.shaped(w - like(w, zero), dims(w))

    def sums(weights: Tensor) -> Tensor:
        return cast(_convolved(x, weights, axes, group), paddle.int32)

    # Paddle has no integer convolution. Floats are exact while no sum can outgrow their digits.
    taps = product(dims(w)[1:])
    if sliding.below(taps * 255 * 255, 2**24):
        return sums(w)
    if sliding.below(taps * 255 * (_BASE // 2), 2**24):
        high = _C_ops.round(w / like(w, _BASE), 0)
        upper, lower = sums(high), sums(w - high * like(w, _BASE))
        return tensor_ops.shaped(upper * like(upper, _BASE) + lower, dims(lower))
    exact = _convolved(cast(x, paddle.float64), cast(w, paddle.float64), axes, group)
    return cast(cast(exact, paddle.int64), paddle.int32)


def _quantum(name: str, values: Tensor, channels: Dim = 1, later_axes: int = 0) -> Tensor:
    """A scale or a zero point, for the whole tensor or for each channel, ready to broadcast."""
    require_broadcast(name, values, [channels])
    return _per_channel(values, later_axes)


@lowers("QLinearConv", versions=(10, 10), widen=False)
def qlinear_conv(
    x: Tensor,
    x_scale: Tensor,
    x_zero_point: Tensor,
    w: Tensor,
    w_scale: Tensor,
    w_zero_point: Tensor,
    y_scale: Tensor,
    y_zero_point: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: str,
    group: int,
    dilations: list[int] | None = None,
    kernel_shape: list[int] | None = None,
    pads: list[int] | None = None,
    strides: list[int] | None = None,
) -> Tensor:
    sums = conv_integer(
        *map(widened, (x, w, x_zero_point, w_zero_point)),
        auto_pad=auto_pad,
        group=group,
        dilations=dilations,
        kernel_shape=kernel_shape,
        pads=pads,
        strides=strides,
    )
    w_scale = _quantum("w_scale", w_scale, dims(w)[0], x.ndim - 2)
    scale = _quantum("x_scale", x_scale) * w_scale / _quantum("y_scale", y_scale)
    steps = tensor_ops.shaped(cast(_biased(sums, bias), paddle.float32) * scale, dims(sums))
    return quantized(steps, _quantum("y_zero_point", widened(y_zero_point)), y_zero_point.dtype)
