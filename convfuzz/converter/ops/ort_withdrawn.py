"""The experimental ops that ONNX withdrew, which old models use and onnxruntime still runs."""

from __future__ import annotations

from collections.abc import Sequence

from paddle import Tensor, _C_ops

from convfuzz.converter.errors import ModelError
from convfuzz.converter.ops.activations import softplus, thresholded_relu
from convfuzz.converter.ops.normalization import mean_variance_normalization
from convfuzz.converter.ops.slicing import slice_
from convfuzz.converter.registry import lowers
from convfuzz.converter.sizes.arithmetic import Dim
from convfuzz.converter.tensor import tensor_ops
from convfuzz.converter.tensor.constants import constant, like
from convfuzz.converter.tensor.dims import dims, require_shape
from convfuzz.converter.tensor.elementwise import combined
from convfuzz.converter.tensor.products import scaled
from convfuzz.converter.tensor.reducing import along, mean_of
from convfuzz.converter.tensor.symbols import require

lowers("DynamicSlice", versions=(1, 1))(slice_)
lowers("onnxruntime.ThresholdedRelu", versions=(1, 1))(thresholded_relu)


@lowers("Affine", versions=(1, 1))
def affine(x: Tensor, *, alpha: float, beta: float) -> Tensor:
    return _C_ops.add(scaled(x, alpha), like(x, beta))


@lowers("Scale", versions=(1, 1))
def scale_(x: Tensor, *, scale: float) -> Tensor:
    return scaled(x, scale)


def _both(alpha: float | None, beta: float | None) -> tuple[float, float]:
    if alpha is None or beta is None:
        raise ModelError("alpha and beta have no defaults, and must be given")
    return alpha, beta


@lowers("ScaledTanh", versions=(1, 1))
def scaled_tanh(x: Tensor, *, alpha: float | None = None, beta: float | None = None) -> Tensor:
    outer, inner = _both(alpha, beta)
    return scaled(_C_ops.tanh(scaled(x, inner)), outer)


@lowers("ParametricSoftplus", versions=(1, 1))
def parametric_softplus(
    x: Tensor, *, alpha: float | None = None, beta: float | None = None
) -> Tensor:
    outer, inner = _both(alpha, beta)
    return scaled(softplus(scaled(x, inner)), outer)


@lowers("ImageScaler", versions=(1, 1))
def image_scaler(x: Tensor, *, scale: float, bias: Sequence[float] = ()) -> Tensor:
    require_shape("the input", x, [None, len(bias) or None, None, None])
    y = scaled(x, scale)
    return combined(_C_ops.add, y, constant([[[b]] for b in bias], x.dtype)) if bias else y


@lowers("Crop", versions=(1, 1))
def crop(x: Tensor, *, border: Sequence[int] = (), scale: Sequence[int] = ()) -> Tensor:
    require_shape("the input", x, [None] * 4)
    if len(border) != 4 or len(scale) not in (0, 2) or min([*border, *scale]) < 0:
        raise ModelError("border needs four sizes and scale two, none of them negative")
    left, top, right, bottom = border
    for axis, before, after in ((2, top, bottom), (3, left, right)):
        size = dims(x)[axis]
        length: Dim = scale[axis - 2] if scale else size - before - after
        require((length >= 0) & (before + length <= size), "the crop leaves the image")
        x = tensor_ops.narrow(x, axis, before, length)
    return x


@lowers("onnxruntime.MeanVarianceNormalization", versions=(1, 1))
def early_mean_variance_normalization(
    x: Tensor, *, across_channels: int, normalize_variance: int
) -> Tensor:
    require_shape("the input", x, [None] * 4)
    axes = [0, 1, 2, 3] if across_channels else [0, 2, 3]
    if normalize_variance:
        return mean_variance_normalization(x, axes=axes)
    return combined(_C_ops.subtract, x, mean_of(x, along(x, *axes)))
