"""Fourier transforms, windows and the mel filter bank."""

from __future__ import annotations

import math
from collections.abc import Sequence

import paddle
from paddle import Tensor, _C_ops

from convfuzz.converter.errors import ModelError
from convfuzz.converter.registry import lowers
from convfuzz.converter.sizes.arithmetic import Dim, at, equals, greatest, least, pick, product
from convfuzz.converter.tensor import dtypes, tensor_ops
from convfuzz.converter.tensor.constants import known, like
from convfuzz.converter.tensor.dims import Int, checked_axes, dims, is_empty, require_shape
from convfuzz.converter.tensor.dtypes import cast
from convfuzz.converter.tensor.interpolation import real, steps
from convfuzz.converter.tensor.symbols import scalar


def _check_at_least(name: str, value: Dim, bound: int) -> None:
    if isinstance(value, int) and value < bound:
        raise ModelError(f"{name} must be at least {bound}, but is {value}")


def _check_parts(parts: Dim, onesided: int, inverse: int) -> None:
    allowed = [1, 2] if not onesided else [2] if inverse else [1]
    if isinstance(parts, int) and parts not in allowed:
        kind = " or ".join("real" if count == 1 else "complex" for count in allowed)
        raise ModelError(f"the input must be {kind}, but its last axis has size {parts}")


@lowers("DFT", versions=(17, 20))
def dft(
    x: Tensor, dft_length: Int | None = None, axis: Int = -2, *, inverse: int, onesided: int
) -> Tensor:
    (axis,) = checked_axes([axis], x.ndim)
    if x.ndim < 2 or equals(axis, x.ndim - 1):
        raise ModelError("the last axis holds real and imaginary parts, and cannot be transformed")
    *sizes, parts = dims(x)
    _check_parts(parts, onesided, inverse)
    size, to_real = at(sizes, axis), bool(inverse and onesided)
    length = dft_length if dft_length is not None else 2 * (size - 1) if to_real else size
    _check_at_least("the length of the transform", length, 1)
    # In this form the axis may be one that only the exported model knows.
    before = product(pick(axis > i, n, 1) for i, n in enumerate(sizes))
    after = product(pick(axis < i, n, 1) for i, n in enumerate(sizes))
    count = length // 2 + 1 if onesided and not inverse else length
    shape = [*(pick(axis == i, count, n) for i, n in enumerate(sizes)), 1 if to_real else 2]
    if is_empty(shape):
        return tensor_ops.full(shape, 0, x.dtype)
    # ONNX's test cases allow 1e-7 in a bin that cancels, which is less than float32's rounding
    # error. They were computed in float64 for the forward transform and in float32 for the inverse.
    x = tensor_ops.reshape(x if inverse else real(x), [before, size, after, parts])
    if to_real:
        y = _inverse_real(_fitted(x, 1, length // 2 + 1), length)
    else:
        y = _transformed(x if dft_length is None else _fitted(x, 1, length), inverse, onesided)
    return tensor_ops.reshape(y, shape)


def _fitted(x: Tensor, axis: int, length: Dim) -> Tensor:
    """`x` cut, or padded with zeros, to this length."""
    shape = dims(x)
    size, shape[axis] = shape[axis], greatest(length - shape[axis], 0)
    kept = tensor_ops.narrow(x, axis, 0, least(size, length))
    if not equals(shape[axis], 0):
        kept = tensor_ops.concat([kept, tensor_ops.full(shape, 0, x.dtype)], axis)
    shape[axis] = length
    return tensor_ops.reshape(kept, shape)


def _transformed(x: Tensor, inverse: int, onesided: int) -> Tensor:
    """The transform along axis 1 of [before, length, after, real and maybe imaginary part]."""
    before, length, after, _ = dims(x)
    if onesided:
        samples = tensor_ops.reshape(tensor_ops.narrow(x, 3, 0, 1), [before, length, after])
        y, length = _C_ops.fft_r2c(samples, [1], "backward", True, True), length // 2 + 1
    else:
        # `as_complex` would misread a view, such as a Slice gives.
        numbers = _C_ops.complex(*_C_ops.unbind(_fitted(x, 3, 2), 3))
        y = _C_ops.fft_c2c(numbers, [1], "backward", not inverse)
    return tensor_ops.shaped(_C_ops.as_real(y), [before, length, after, 2])


def _inverse_real(half: Tensor, length: Dim) -> Tensor:
    """Paddle's own kernel for this takes no length at run time.

    The missing bins are conjugates, so in the real part each adds as much as its mirror image.
    """
    twice = steps(length // 2 + 1, 1, 4, paddle.int64) * scalar(2)
    mirrored = _C_ops.logical_and(twice > scalar(0), twice < scalar(length))
    spectrum = _fitted(half * (like(half, 1) + like(half, mirrored)), 1, length)
    return tensor_ops.narrow(_transformed(spectrum, inverse=1, onesided=0), 3, 0, 1)


@lowers("STFT", versions=(17, 17))
def stft(
    signal: Tensor,
    frame_step: Int,
    window: Tensor | None = None,
    frame_length: Int | None = None,
    *,
    onesided: int,
) -> Tensor:
    if signal.ndim == 2:  # PyTorch writes a real signal so, and onnxruntime takes it.
        signal = tensor_ops.unsqueeze(signal, 2)
    require_shape("signal", signal, [None] * 3)
    batch, size, parts = dims(signal)
    _check_parts(parts, onesided, inverse=0)
    length = size if frame_length is None else frame_length
    if window is not None:
        require_shape("window", window, [frame_length])
        length = length if isinstance(frame_length, int) else dims(window)[0]
    _check_at_least("frame_step", frame_step, 1)
    _check_at_least("the length of a frame", length, 1)
    if isinstance(length, int):
        _check_at_least("the length of the signal", size, length)
    count = (size - length) // frame_step + 1
    shape = [batch, count, length // 2 + 1 if onesided else length, 2]
    if is_empty(shape):
        return tensor_ops.full(shape, 0, signal.dtype)
    index = steps(count, 0, 2, paddle.int64) * scalar(frame_step) + tensor_ops.arange(length)
    # In float32, faint bins cancel to exactly 0. Vocoders divide their parts, for the phase.
    frames = tensor_ops.take(real(signal), tensor_ops.reshape(index, [count * length]), 1)
    frames = tensor_ops.reshape(frames, [batch * count, length, 1, parts])
    if window is not None:
        frames = frames * tensor_ops.reshape(real(window), [length, 1, 1])
    return tensor_ops.reshape(_transformed(frames, 0, onesided), shape)


def _cosine_window(size: Dim, periodic: int, datatype: int, terms: Sequence[float]) -> Tensor:
    """The sum of terms[k] * cos(2 pi k n / period)."""
    _check_at_least("size", size, 1)
    angle = steps(size, 0, 1) * real(math.tau) / real(size if periodic else size - 1)
    window = real(0)
    # In this order Blackman's peak is exactly 1, as a cast to an integer needs.
    for k, term in reversed(list(enumerate(terms))):
        window = window + real(term) * _C_ops.cos(real(k) * angle)
    return cast(tensor_ops.shaped(window, [size]), dtypes.from_onnx(datatype))


@lowers("HannWindow", versions=(17, 17))
def hann_window(size: Int, *, periodic: int, output_datatype: int) -> Tensor:
    return _cosine_window(size, periodic, output_datatype, [0.5, -0.5])


@lowers("HammingWindow", versions=(17, 29))
def hamming_window(
    size: Int, *, periodic: int, output_datatype: int, alpha: float = 25 / 46, beta: float = 21 / 46
) -> Tensor:
    """The defaults here are version 17's coefficients; version 29 has its own in the schema."""
    return _cosine_window(size, periodic, output_datatype, [alpha, -beta])


@lowers("BlackmanWindow", versions=(17, 17))
def blackman_window(size: Int, *, periodic: int, output_datatype: int) -> Tensor:
    return _cosine_window(size, periodic, output_datatype, [0.42, -0.5, 0.08])


@lowers("MelWeightMatrix", versions=(17, 17))
def mel_weight_matrix(
    num_mel_bins: Int,
    dft_length: Int,
    sample_rate: Int,
    lower_edge_hertz: Tensor,
    upper_edge_hertz: Tensor,
    *,
    output_datatype: int,
) -> Tensor:
    """The text does not place the triangles, so they stand where ONNX's test case has them."""
    _check_at_least("num_mel_bins", num_mel_bins, 0)
    _check_at_least("dft_length", dft_length, 0)
    _check_at_least("sample_rate", sample_rate, 1)
    require_shape("lower_edge_hertz", lower_edge_hertz, [1] * lower_edge_hertz.ndim)
    require_shape("upper_edge_hertz", upper_edge_hertz, [1] * upper_edge_hertz.ndim)
    low, high = (
        real(tensor_ops.reshape(edge, [])) for edge in (lower_edge_hertz, upper_edge_hertz)
    )
    if None not in (edges := [known(low), known(high)]) and not 0 <= edges[0] <= edges[1]:
        raise ModelError(f"the edges {edges} must be in order and not negative")
    # Equal steps in mel are equal factors in 700 + hertz.
    base, points = real(700), num_mel_bins + 2
    step = _C_ops.log((base + high) / (base + low)) / real(points)
    hertz = low + (base + low) * _C_ops.expm1(steps(points, 1, 2) * step)
    bins = _C_ops.floor(real(dft_length + 1) * hertz / real(sample_rate))
    left, peak, right = (tensor_ops.narrow(bins, 1, start, num_mel_bins) for start in range(3))
    one, offset = real(1), steps(dft_length // 2 + 1, 0, 2) - peak
    rising = one + offset / _C_ops.maximum(peak - left, one)
    falling = one - offset / _C_ops.maximum(right - peak, one)
    weights = _C_ops.maximum(_C_ops.minimum(rising, falling), real(0))
    weights = tensor_ops.shaped(weights, [dft_length // 2 + 1, num_mel_bins])
    return cast(weights, dtypes.from_onnx(output_datatype))
