"""onnxruntime's fused and quantised convolutions and pools, some with their channels last."""

from __future__ import annotations

from collections.abc import Sequence

from paddle import Tensor, _C_ops

from convfuzz.converter.ops.convolution import conv, qlinear_conv
from convfuzz.converter.ops.ort_activations import activated
from convfuzz.converter.ops.ort_quantization import dequantized, quantized
from convfuzz.converter.ops.pooling import (
    average_pool,
    global_average_pool,
    max_pool,
    over_whole_kernels,
)
from convfuzz.converter.registry import Node, lowers
from convfuzz.converter.tensor import sliding, tensor_ops
from convfuzz.converter.tensor.dims import dims, require_shape
from convfuzz.converter.tensor.dtypes import cast, widened
from convfuzz.converter.tensor.elementwise import combined


def _channels_first(x: Tensor, channels_last: int) -> Tensor:
    return cast(tensor_ops.move_axis(widened(x), -1, 1), x.dtype) if channels_last else x


def _as_given(y: Tensor, channels_last: int) -> Tensor:
    return cast(tensor_ops.move_axis(widened(y), 1, -1), y.dtype) if channels_last else y


@lowers("com.microsoft.FusedConv", versions=(1, 1))
def fused_conv(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None = None,
    residual: Tensor | None = None,
    *,
    auto_pad: str,
    group: int,
    activation: str = "",
    activation_params: Sequence[float] = (),
    dilations: list[int] | None = None,
    kernel_shape: list[int] | None = None,
    pads: list[int] | None = None,
    strides: list[int] | None = None,
) -> Tensor:
    y = conv(
        x,
        w,
        bias,
        auto_pad=auto_pad,
        group=group,
        dilations=dilations,
        kernel_shape=kernel_shape,
        pads=pads,
        strides=strides,
    )
    if residual is not None:
        require_shape("Z", residual, dims(y))
        y = combined(_C_ops.add, y, residual)
    return activated(y, activation, activation_params)


@lowers("com.microsoft.QLinearConv", versions=(1, 1), widen=False)
def qlinear_conv_in_any_layout(
    x: Tensor,
    *operands: Tensor,
    auto_pad: str,
    group: int,
    channels_last: int,
    dilations: list[int] | None = None,
    kernel_shape: list[int] | None = None,
    pads: list[int] | None = None,
    strides: list[int] | None = None,
) -> Tensor:
    y = qlinear_conv(
        _channels_first(x, channels_last),
        *operands,
        auto_pad=auto_pad,
        group=group,
        dilations=dilations,
        kernel_shape=kernel_shape,
        pads=pads,
        strides=strides,
    )
    return _as_given(y, channels_last)


@lowers("com.microsoft.NhwcMaxPool", versions=(1, 1))
def nhwc_max_pool(
    x: Tensor,
    *,
    auto_pad: str,
    kernel_shape: list[int],
    ceil_mode: int,
    dilations: list[int] | None = None,
    pads: list[int] | None = None,
    strides: list[int] | None = None,
) -> Tensor:
    y = max_pool(
        _channels_first(x, True),
        node=Node("MaxPool", 22, (True,)),
        auto_pad=auto_pad,
        kernel_shape=kernel_shape,
        ceil_mode=ceil_mode,
        dilations=dilations,
        pads=pads,
        strides=strides,
    )
    return _as_given(y[0] if isinstance(y, tuple) else y, True)


@lowers("com.microsoft.QLinearAveragePool", versions=(1, 1), widen=False)
def qlinear_average_pool(
    x: Tensor,
    x_scale: Tensor,
    x_zero_point: Tensor | None,
    y_scale: Tensor,
    y_zero_point: Tensor | None = None,
    *,
    auto_pad: str,
    kernel_shape: list[int],
    ceil_mode: int,
    channels_last: int,
    count_include_pad: int,
    pads: list[int] | None = None,
    strides: list[int] | None = None,
) -> Tensor:
    real = _channels_first(dequantized(x, x_scale, x_zero_point), channels_last)
    if count_include_pad:
        # Unlike AveragePool, it also counts what ceil_mode adds beyond the pads.
        sizes = sliding.spatial_sizes(real)
        axes = sliding.slide(sizes, kernel_shape, strides, None, pads, auto_pad, ceil_mode)
        y = over_whole_kernels(real, axes, kernel_shape)
    else:
        y = average_pool(
            real,
            auto_pad=auto_pad,
            kernel_shape=kernel_shape,
            ceil_mode=ceil_mode,
            pads=pads,
            strides=strides,
        )
    return quantized(_as_given(y, channels_last), y_scale, y_zero_point, x.dtype)


@lowers("com.microsoft.QLinearGlobalAveragePool", versions=(1, 1), widen=False)
def qlinear_global_average_pool(
    x: Tensor,
    x_scale: Tensor,
    x_zero_point: Tensor,
    y_scale: Tensor,
    y_zero_point: Tensor,
    *,
    channels_last: int,
) -> Tensor:
    y = global_average_pool(_channels_first(dequantized(x, x_scale, x_zero_point), channels_last))
    return quantized(_as_given(y, channels_last), y_scale, y_zero_point, x.dtype)
