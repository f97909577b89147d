"""Convolutions with what surrounds them."""

from __future__ import annotations

from convfuzz_strategies.blocks.draw import BlockDraw
from convfuzz_strategies.blocks.linear import activated, normalised
from convfuzz_strategies.blocks.registry import block
from convfuzz_strategies.traits.view import Tensor


def _image(b: BlockDraw) -> Tensor:
    return b.input(("float32",), ranks=(4, 4), min_size=(1, 1, 3), max_size=5)


def _conv(
    b: BlockDraw, x: Tensor, name: str = "", weight: Tensor | None = None, **settings: object
) -> Tensor:
    """It keeps the shape, unless the settings say otherwise."""
    channels = x.shape[1]
    if weight is None:
        kernel = b.size(f"{name}kernel", 1, 3)
        depthwise = b.flag(f"the {name}Conv", "depthwise", (3, 1))
        weight = b.weight(
            f"the {name}weight",
            [channels, 1 if depthwise else channels, kernel, kernel],
            low=-1,
            high=1,
        )
    bias = [b.weight(f"the {name}bias", [channels])] if b.flag(f"the {name}bias", "given") else []
    settings = {
        "pads": [weight.shape[2] // 2] * 4,
        "group": channels // weight.shape[1],
        **settings,
    }
    return b.op("Conv", x, weight, *bias, **settings)


@block("Conv BatchNormalization")
def conv_norm(b: BlockDraw) -> Tensor:
    """Conv or ConvTranspose, BatchNormalization and an activation"""
    x = _image(b)
    if b.flag("the Conv", "transposed", (4, 1)):
        y = b.op(
            "ConvTranspose", x, b.weight("the weight", [x.shape[1], b.size("maps", 1, 2, 3), 2, 2])
        )
    else:
        y = _conv(b, x)
    return activated(b, normalised(b, y))


@block("Conv Mul Add")
def conv_affine(b: BlockDraw) -> Tensor:
    """Conv, then a scale and a bias for each channel"""
    y = _conv(b, _image(b))
    for op in b.pick("what follows", ("Add", "Mul", "Mul Add", "Add Mul")).split():
        shape = b.usual(
            f"the shape for {op}", [y.shape[1], 1, 1], [1, y.shape[1], 1, 1], [y.shape[3]], [1]
        )
        y = b.op(op, y, b.weight(f"the operand of {op}", shape))
    return activated(b, y)


@block("Conv BatchNormalization")
def shared_conv(b: BlockDraw) -> list[Tensor]:
    """two Convs with one weight, of which one has a BatchNormalization"""
    x = _image(b)
    weight = b.weight("the weight", [x.shape[1], x.shape[1], 1, 1])
    first = normalised(b, _conv(b, x, weight=weight))
    if b.flag("the second Conv", "after the first"):
        return [_conv(b, first, "second ", weight)]
    return [first, _conv(b, x, "second ", weight)]


def _padded(b: BlockDraw, x: Tensor) -> Tensor:
    pads = b.usual(
        "the padding", [0, 0, 1, 1] * 2, [0, 0, 0, 1, 0, 0, 1, 0], [0, 1, 1, 1, 0, 0, 1, 1]
    )
    value = b.number("the pad value", 0, 1.5, dtype=x.dtype)
    mode = b.usual("the mode", "constant", "edge", "reflect") if not pads[1] else "constant"
    return b.op("Pad", x, pads=pads, mode=mode, value=value, constant_value=value)


@block("Pad Conv")
def pad_conv(b: BlockDraw) -> Tensor:
    """Pad, then Conv"""
    pads, strides = b.pick("the Conv's padding", (0, 1)), b.pick("the stride", (1, 2))
    return _conv(b, _padded(b, _image(b)), pads=[pads] * 4, strides=[strides] * 2)


@block("Pad MaxPool AveragePool")
def pad_pool(b: BlockDraw) -> Tensor:
    """Pad, then a pool"""
    x, op = _padded(b, _image(b)), b.pick("the pool", ("MaxPool", "AveragePool"))
    pads, counted = b.pick("the pool's padding", (0, 1)), b.pick("count_include_pad", (0, 1))
    return b.op(op, x, kernel_shape=[2, 2], pads=[pads] * 4, count_include_pad=counted)


@block("Conv Add Relu")
def residual(b: BlockDraw) -> Tensor:
    """x + Conv(Relu(Conv(x))), then an activation"""
    x = _image(b)
    y = _conv(b, b.op("Relu", _conv(b, x)), "second ")
    skip = b.op("GlobalAveragePool", x) if b.flag("the skip", "pooled", (6, 1)) else x
    return activated(b, b.op(b.usual("the sum", "Add", "Sub", "Mul"), y, skip))


@block("GlobalAveragePool Conv HardSigmoid")
def squeeze_excite(b: BlockDraw) -> Tensor:
    """each channel, gated by a function of all channels' means"""
    x = _image(b)
    if b.flag("the pool", "a ReduceMean"):
        means = b.op("ReduceMean", x, axes=b.usual("the axes", [2, 3], [3], [1, 2, 3]))
    else:
        means = b.op(b.usual("the pool", "GlobalAveragePool", "GlobalMaxPool"), x)
    gate = b.op(b.pick("the gate", ("Sigmoid", "HardSigmoid")), _conv(b, means))
    return b.op("Mul", x, gate)
