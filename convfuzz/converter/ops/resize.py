"""Resize and Upsample, one axis at a time."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import paddle
from paddle import Tensor, _C_ops

from convfuzz.converter.errors import ModelError
from convfuzz.converter.registry import lowers
from convfuzz.converter.sizes.arithmetic import (
    Dim,
    Sym,
    equals,
    fixed,
    greatest,
    least,
    pick,
    product,
    same,
)
from convfuzz.converter.tensor import dtypes, tensor_ops
from convfuzz.converter.tensor.constants import constant, known, like
from convfuzz.converter.tensor.dims import Ints, checked_axes, dims, is_empty, require_shape
from convfuzz.converter.tensor.dtypes import cast
from convfuzz.converter.tensor.interpolation import (
    RADIUS,
    check_choice,
    clipped,
    filter_weights,
    is_inside,
    pixel_index,
    real,
    saturated,
    steps,
)
from convfuzz.converter.tensor.mode import exporting
from convfuzz.converter.tensor.symbols import require, scalar, symbol, vector

_CROP = "tf_crop_and_resize"
_TRANSFORMS = (
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
    "tf_half_pixel_for_nn",
    _CROP,
)
_ROUNDINGS = ("round_prefer_floor", "round_prefer_ceil", "floor", "ceil")


@dataclass(frozen=True, eq=False)
class _Axis:
    """The scale is a fraction, so that coordinates which follow from `sizes` are exact."""

    index: int
    old: Dim
    new: Dim
    numerator: Dim | float | Tensor
    denominator: Dim = 1

    @property
    def known_scale(self) -> float | None:
        if isinstance(self.numerator, int | float) and isinstance(self.denominator, int):
            return self.numerator / self.denominator if self.denominator else 1
        return None

    @property
    def scale(self) -> Tensor:
        return real(self.numerator) / real(self.denominator)


@dataclass(frozen=True)
class _Method:
    mode: str
    transform: str = "asymmetric"
    rounding: str | None = None
    """None before Resize 11, which has no such attribute."""
    cubic_a: float = -0.75
    antialias: bool = False
    exclude_outside: bool = False
    extrapolation: float = 0.0


@lowers("Upsample", versions=(7, 7), widen=False)
def upsample_7(x: Tensor, *, scales: list[float], mode: str) -> Tensor:
    # A model upgraded from Upsample 1 keeps that version's name for the mode.
    mode = "linear" if mode == "bilinear" else mode
    return upsample(x, constant(scales, paddle.float32), mode=mode)


@lowers("Upsample", versions=(9, 10), widen=False)
def upsample(x: Tensor, scales: Tensor, *, mode: str) -> Tensor:
    if scales.ndim == 1 and any(scale < 1 for scale in known(scales) or ()):
        raise ModelError(f"scales must be at least 1, but are {known(scales)}")
    return resize_10(x, scales, mode=mode)


@lowers("Resize", versions=(10, 10), widen=False)
def resize_10(x: Tensor, scales: Tensor, *, mode: str) -> Tensor:
    check_choice("mode", mode, ("nearest", "linear"))
    return _resized(x, _from_scales(dims(x), range(x.ndim), scales), _Method(mode))


@lowers("Resize", versions=(11, 19), widen=False)
def resize(
    x: Tensor,
    roi: Tensor | None = None,
    scales: Tensor | None = None,
    sizes: Ints | None = None,
    *,
    mode: str,
    coordinate_transformation_mode: str,
    nearest_mode: str,
    cubic_coeff_a: float,
    exclude_outside: int,
    extrapolation_value: float,
    antialias: int = 0,
    axes: list[int] | None = None,
    keep_aspect_ratio_policy: str = "stretch",
) -> Tensor:
    transform, policy = coordinate_transformation_mode, keep_aspect_ratio_policy
    check_choice("mode", mode, ("nearest", *RADIUS))
    check_choice("coordinate_transformation_mode", transform, _TRANSFORMS)
    check_choice("nearest_mode", nearest_mode, _ROUNDINGS)
    check_choice("keep_aspect_ratio_policy", policy, ("stretch", "not_larger", "not_smaller"))
    chosen = fixed(checked_axes(axes or range(x.ndim), x.ndim)) or []
    if sizes and (scales is None or list(scales.shape) in ([0], [-1])):
        plan = _from_sizes(dims(x), chosen, sizes, policy)
    elif scales is not None and not sizes:
        plan = _from_scales(dims(x), chosen, scales)
    elif x.ndim == 0:
        return x
    else:
        raise ModelError("exactly one of scales and sizes must be given")
    if transform != _CROP:
        roi = None
    elif roi is None:
        raise ModelError(f"{_CROP} needs a roi")
    else:
        require_shape("roi", roi, [2 * len(plan)])
    method = _Method(
        mode,
        transform,
        nearest_mode,
        cubic_coeff_a,
        bool(antialias),
        bool(exclude_outside),
        extrapolation_value,
    )
    return _resized(x, plan, method, roi)


def _element(values: Tensor, index: int) -> Tensor:
    return tensor_ops.reshape(tensor_ops.narrow(values, 0, index, 1), [])


def _from_scales(shape: list[Dim], axes: Sequence[int], scales: Tensor) -> list[_Axis]:
    """Sizes follow ONNX's shape inference, in which the roi plays no part."""
    require_shape("scales", scales, [len(axes)])
    values = known(scales)
    if not all(0 < value < math.inf for value in values or ()):
        raise ModelError(f"scales must be positive and finite, but are {values}")
    plan = []
    for position, axis in enumerate(axes):
        old, scale = shape[axis], values[position] if values else _element(scales, position)
        plan.append(_Axis(axis, old, _scaled_size(old, scale), scale))
    return plan


def _scaled_size(old: Dim, scale: float | Tensor) -> Dim:
    """floor(old * scale), in which 10 * 0.7 is 7 although the float32 0.7 is a little less."""
    if isinstance(scale, float) and scale.is_integer():
        return old * int(scale)
    if isinstance(scale, float) and isinstance(old, int):
        exact = old * scale
        return int(np.float32(exact) if exact < _SNAP_LIMIT else exact)
    return symbol(_snapped(real(old) * real(scale)))


_SNAP_LIMIT = 2**20


def _snapped(value: Tensor) -> Tensor:
    """Rounded to float32, which undoes the error of a float32 scale, where that keeps fractions."""
    short = real(cast(value, paddle.float32))
    return _C_ops.where(value < real(_SNAP_LIMIT), short, value)


def _from_sizes(shape: list[Dim], axes: list[int], sizes: list[Dim], policy: str) -> list[_Axis]:
    if len(sizes) != len(axes):
        raise ModelError(f"sizes has {len(sizes)} values for {len(axes)} axes")
    if any(isinstance(size, int) and size < 0 for size in sizes):
        raise ModelError("a size is negative")
    pairs = [(size, shape[axis]) for axis, size in zip(axes, sizes, strict=True)]
    if policy == "stretch":
        return [_Axis(a, old, new, new, old) for a, (new, old) in zip(axes, pairs, strict=True)]
    if is_empty([old for _, old in pairs]):
        raise ModelError("an empty axis has no aspect ratio to keep")
    top, bottom = pairs[0]
    for new, old in pairs[1:]:
        wins = new * bottom < top * old if policy == "not_larger" else new * bottom > top * old
        top, bottom = pick(wins, new, top), pick(wins, old, bottom)
    twice = greatest(2 * bottom, 1)
    return [_Axis(a, shape[a], (2 * top * shape[a] + bottom) // twice, top, bottom) for a in axes]


def _resized(x: Tensor, plan: list[_Axis], method: _Method, roi: Tensor | None = None) -> Tensor:
    shape = dims(x)
    for axis in plan:
        shape[axis.index] = axis.new
    if is_empty(shape):
        return cast(tensor_ops.full(shape, 0, paddle.float32), x.dtype)
    if is_empty(dims(x)) and fixed(shape) is not None:
        raise ModelError(f"cannot resize an empty tensor to {shape}")
    for native in (_bilinear, _repeated) if roi is None else ():
        if (y := native(x, plan, method)) is not None:
            return y

    rounds = method.mode != "nearest" and not dtypes.is_float(x)
    y = real(x) if rounds else dtypes.widened(x)
    masks = []
    # Shrinking first keeps the intermediate tensors small.
    for axis in sorted(plan, key=lambda axis: (axis.known_scale or 1, -axis.index)):
        span = None if roi is None else _span(roi, plan.index(axis), len(plan))
        if axis.known_scale == 1 and span is None and method.transform != "tf_half_pixel_for_nn":
            continue
        source = _coordinates(axis, method, span)
        if method.mode == "nearest":
            y = tensor_ops.take(
                y, pixel_index(_nearest(source, axis, method), axis.old), axis.index
            )
        else:
            y = _filtered(y, source, axis, method)
        if span is not None:
            masks.append((axis, is_inside(source, 0, real(axis.old - 1))))
    # Last, so that the extrapolation value is not blended along another axis.
    for axis, inside in masks:
        fill = cast(real(method.extrapolation), y.dtype)
        kept = tensor_ops.where(
            tensor_ops.reshape(inside, [axis.new, 1]), tensor_ops.as_3d(y, axis.index), fill
        )
        y = tensor_ops.reshape(kept, shape)
    return saturated(paddle.round(y), x.dtype) if rounds else cast(y, x.dtype)


def _bilinear(x: Tensor, plan: list[_Axis], method: _Method) -> Tensor | None:
    """Paddle's linear kernel, which takes its scales from the sizes and has them in float32.

    Along two axes in turn it is twice as fast as the bilinear one.
    """
    transforms = ("half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric")
    if x.ndim != 4 or x.dtype != paddle.float32 or method.transform not in transforms:
        return None
    if method.mode != "linear" or method.antialias:
        return None
    axes = [axis for axis in plan if axis.known_scale != 1 and not _is_kept(axis)]
    sizes = fixed(size for axis in axes for size in (axis.old, axis.new))
    if not all(map(_follows_from_sizes, axes)) or (sizes is None and not exporting()):
        return None
    shape = dims(x)
    for axis in sorted(axes, key=lambda axis: -axis.index):
        x = _linear(
            tensor_ops.reshape(x, [product(shape[:2]), *dims(x)[-2:]]), axis, method.transform
        )
        shape[axis.index] = axis.new
    if all(map(same, dims(x)[-2:], shape[2:])):
        return tensor_ops.reshape(x, shape)
    require(product(dims(x)) >= product(shape), "cannot resize an empty tensor")
    return tensor_ops.shaped(tensor_ops.resized(x, vector(shape)), shape)


def _is_multiple(axis: _Axis) -> bool:
    return isinstance(axis.numerator, float) and axis.numerator > 1


def _is_kept(axis: _Axis) -> bool:
    return isinstance(axis.numerator, int | Sym) and same(axis.numerator, axis.denominator)


def _follows_from_sizes(axis: _Axis) -> bool:
    """Whether the axis is spatial, and its scale is its new size over its old one."""
    scale = axis.numerator
    if axis.index < 2 or not isinstance(scale, int | float | Sym):
        return False
    if not isinstance(scale, float):
        return same(scale, axis.new) and same(axis.denominator, axis.old)
    sizes = fixed([axis.old, axis.new])
    return scale.is_integer() or (sizes is not None and sizes[1] == scale * sizes[0])


def _linear(planes: Tensor, axis: _Axis, transform: str) -> Tensor:
    """Of [planes, rows, columns]. The kernel needs a length, so in place of 0 it gives 1."""
    place, multiple = axis.index - 1, _is_multiple(axis)
    if transform == "pytorch_half_pixel" and not multiple:
        # PyTorch takes the first pixel for a length of 1, where the kernel takes the middle.
        kept = pick(axis.new == 1, least(axis.old, 1), axis.old)
        planes = tensor_ops.narrow(planes, place, 0, kept)
    # The kernel reads NDHWC as NHWC. For that name, Paddle would take the whole model to have its
    # channels last, and turn the axes of every result of oneDNN.
    shape, layout = dims(planes), "NCHW" if place == 2 else "NDHWC"
    corners, shift = transform == "align_corners", int(transform == "asymmetric")
    size = tensor_ops.reshape(scalar(greatest(axis.new, 1), paddle.int32), [1])
    y = _C_ops.linear_interp(
        planes, size, None, None, layout, -1, -1, -1, [], "linear", corners, shift
    )
    # A multiple is 0 only for an empty input, whose result an export makes empty again.
    shape[place] = axis.new if multiple else pick(axis.old > 0, greatest(axis.new, 1), 0)
    return tensor_ops.shaped(y, shape)


def _repeated(x: Tensor, plan: list[_Axis], method: _Method) -> Tensor | None:
    """Paddle's nearest kernel, where it only repeats each pixel and its steps are exact."""
    if not exporting() or x.ndim != 4 or x.dtype != paddle.float32 or method.mode != "nearest":
        return None
    scales = [next((a.known_scale for a in plan if a.index == i), 1) for i in range(4)]
    if scales[:2] != [1, 1] or not {*scales} <= {1, 2, 4, 8, 16, 32} or {*scales} == {1}:
        return None
    floors = method.transform == "asymmetric" and method.rounding in (None, "floor")
    centred = method.transform in ("half_pixel", "pytorch_half_pixel")
    if not floors and not (centred and str(method.rounding).startswith("round")):
        return None
    y = paddle.nn.functional.interpolate(x, scale_factor=scales[2:], mode="nearest")
    return tensor_ops.shaped(
        y, [size * int(k or 1) for size, k in zip(dims(x), scales, strict=True)]
    )


def _span(roi: Tensor, position: int, count: int) -> tuple[Tensor, Tensor] | None:
    """Where the roi starts and ends on one axis; None if it is known to be the whole axis."""
    if (values := known(roi)) is not None and values[position::count] == [0, 1]:
        return None
    wide = real(roi)
    return _element(wide, position), _element(wide, count + position)


def _coordinates(axis: _Axis, method: _Method, span: tuple[Tensor, Tensor] | None) -> Tensor:
    """The spec's x_original for each index of the output."""
    index, half, transform = steps(axis.new, 0, 1), real(0.5), method.transform
    if transform in ("align_corners", _CROP):
        last, gaps = real(axis.old - 1), real(greatest(axis.new - 1, 1))
        if transform == _CROP:
            index = index + half * real(axis.new == 1)
        if span is None:
            return index * last / gaps
        start, end = span
        # In this form the last index lands on `end` exactly, not past the edge by a rounding error.
        share = index / gaps
        inner = (start * gaps + index * (end - start)) * last / gaps
        return _C_ops.where(share == real(1), tensor_ops.expand(end * last, [axis.new]), inner)
    if transform != "asymmetric":
        index = index + half
    source = index * real(axis.denominator) / real(axis.numerator)
    if transform == "half_pixel_symmetric":
        covered = real(axis.new * axis.denominator) / real(axis.numerator)
        source = source + half * (real(axis.old) - covered)
    if method.mode == "nearest" and equals(axis.denominator, 1):
        source = _snapped(source)
    if transform in ("asymmetric", "tf_half_pixel_for_nn"):
        return source
    source = source - half
    return source * real(axis.new > 1) if transform == "pytorch_half_pixel" else source


def _nearest(source: Tensor, axis: _Axis, method: _Method) -> Tensor:
    match method.rounding:
        case "round_prefer_floor":
            return _C_ops.ceil(source - real(0.5))
        case "round_prefer_ceil":
            return _C_ops.floor(source + real(0.5))
        case "ceil":
            return _C_ops.ceil(source)
        case "floor":
            return _C_ops.floor(source)
    # Resize 10 names no rule. Its models were made for onnxruntime, which rounds up to shrink.
    below = _C_ops.floor(source)
    return below + real(axis.scale < real(1)) * (_C_ops.ceil(source) - below)


def _filtered(x: Tensor, source: Tensor, axis: _Axis, method: _Method) -> Tensor:
    """A weighted average of the pixels around each coordinate. The tables are [tap, index]."""
    reach: Dim = RADIUS[method.mode]
    squeeze = real(1)
    if method.antialias and (scale := axis.known_scale) is not None:
        squeeze, reach = real(min(scale, 1)), math.ceil(RADIUS[method.mode] / min(scale, 1))
    elif method.antialias:
        # The scale of an empty result may be 0 or NaN, and must not size the filter.
        squeeze = _C_ops.where(
            scalar(axis.new > 0, paddle.bool), clipped(axis.scale, 0, 1), squeeze
        )
        reach = symbol(_C_ops.ceil(real(reach) / squeeze))
    below = _C_ops.floor(source)
    taps = below + (steps(2 * reach, 0, 2) - real(reach - 1))
    weights = filter_weights((taps - source) * squeeze, method.mode, method.cubic_a)
    if method.exclude_outside:
        weights = weights * real(is_inside(taps, 0, real(axis.old - 1)))
    if method.exclude_outside or method.antialias:
        total = paddle.sum(weights, 0)
        weights = weights / (total + real(total == real(0)))
    # A tap without weight reads the pixel itself. Otherwise an axis that turns out at run time to
    # keep its size, such as the batch, would pass a NaN on to its neighbours.
    taps = below + (taps - below) * real(weights != real(0))

    shape = dims(x)
    shape[axis.index] = axis.new
    before, after = product(shape[: axis.index]), product(shape[axis.index + 1 :])
    index = tensor_ops.reshape(pixel_index(taps, axis.old), [2 * reach * axis.new])
    # oneDNN broadcasts fast only along whole rows or whole channels.
    inner = [] if equals(after, 1) else [after]
    pixels = tensor_ops.take(tensor_ops.reshape(x, [before, axis.old, *inner]), index, 1)
    terms = pixels * tensor_ops.reshape(like(x, weights), [*dims(index), *[1] * len(inner)])
    terms = tensor_ops.reshape(terms, [before, 2 * reach, axis.new * after])
    return tensor_ops.reshape(_C_ops.sum(terms, [1], x.dtype, False), shape)
