"""What workarounds.py puts in the place of an op."""

from __future__ import annotations

import math

import paddle
from paddle import Tensor, _C_ops, pir

from convfuzz.converter.serving import program
from convfuzz.converter.serving.onednn.placement import narrowed, widened
from convfuzz.converter.serving.program import Op, is_float32, kind, replace
from convfuzz.converter.tensor.constants import parameter
from convfuzz.converter.tensor.dtypes import cast
from convfuzz.converter.tensor.tensor_ops import resized

_MAKE_NEW_MEMORY = ("add", "batch_norm", "conv2d")


def _number(value: float, x: Tensor) -> Tensor:
    return _C_ops.full([], value, x.dtype, paddle.CPUPlace())


def copy_operands(op: Op) -> None:
    for operand in op.operands():
        if is_float32(operand.source()):
            program.feed(operand, _C_ops.assign)


def fill_in_float64(op: Op) -> None:
    shape, value = op.result(0).shape, op.attrs()["value"]
    replace(op, lambda: narrowed(_C_ops.full(shape, value, paddle.float64, paddle.CPUPlace())))


def cast_by_complex(op: Op) -> None:
    """By way of float64, a subnormal number would be flushed."""
    replace(op, lambda x: cast(cast(x, paddle.complex64), paddle.float32))


def cast_by_float64(op: Op) -> None:
    program.feed(op.operand(0), widened)


def resize(op: Op) -> None:
    def build(x: Tensor, shape: Tensor) -> Tensor:
        flat = program.integers(shape) == [-1]
        return resized(x, _C_ops.unsqueeze(_C_ops.numel(x), [0]) if flat else shape)

    replace(op, build)


def restore_nan(exp: Op) -> None:
    """Any other number is less than its power."""
    program.follow(exp.result(0), lambda y: _C_ops.maximum(y, exp.operand_source(0)))


def repeat_pixels(op: Op) -> None:
    """A complex number is by far the fastest way that Paddle has to put two floats side by side."""
    rows, columns = map(int, op.attrs()["scale"])

    def build(x: Tensor, *_: Tensor) -> Tensor:
        for _step in range(columns.bit_length() - 1):
            x = _C_ops.flatten(_C_ops.as_real(_C_ops.complex(x, x)), 3, 4)
        return _C_ops.repeat_interleave(x, rows, 2, -1) if rows > 1 else x

    replace(op, build)


def trans_layout(op: Op) -> None:
    replace(op, lambda x: _C_ops.trans_layout(x, op.attrs()["perm"]))


def amax_or_amin(op: Op) -> None:
    extreme, keep = _C_ops.amax if kind(op) == "max" else _C_ops.amin, op.attrs()["keepdim"]
    replace(op, lambda x, axes: extreme(x, program.integers(axes), keep))


def elu(op: Op) -> None:
    """In place if it may, since new memory takes longer than the op.

    A leaky Relu with a tiny slope would keep NaN too, but Paddle 3.3 crashes as it fuses one.
    """
    x = op.operand_source(0)
    alone = len(program.readers(x)) == 1 and kind(x.get_defining_op()) in _MAKE_NEW_MEMORY
    replace(op, lambda x, _: (_C_ops.elu_ if alone else _C_ops.elu)(x, 0.0))


def hardtanh(op: Op) -> None:
    replace(op, lambda x, *bounds: _C_ops.hardtanh(x, *map(program.number, bounds)))


def rint(op: Op) -> None:
    replace(op, _C_ops.rint)


def softmax_in_parts(op: Op) -> None:
    """Along the last axis.

    oneDNN's exp makes NaN infinite, so a peak that is not finite puts it back. oneDNN is slow to
    broadcast along more than two axes.
    """

    def build(x: Tensor) -> Tensor:
        sizes = _C_ops.shape64(x)
        length = _C_ops.slice(sizes, [0], [x.ndim - 1], [x.ndim], [1], [0])
        rows = _C_ops.reshape(x, [-1, x.shape[-1] if x.shape[-1] > 0 else length])
        peaks = _C_ops.amax(rows, [1], True)
        powers = _C_ops.exp(_C_ops.subtract(rows, peaks))
        sums = _C_ops.add(_C_ops.reduce_as(powers, peaks), _C_ops.subtract(peaks, peaks))
        y = _C_ops.multiply(powers, _C_ops.reciprocal(sums))
        return _C_ops.reshape(y, sizes if -1 in x.shape else x.shape)

    replace(op, build)


def gelu_by_erf(op: Op) -> None:
    def build(x: Tensor) -> Tensor:
        gate = _C_ops.add(_C_ops.erf(_C_ops.multiply(x, _number(math.sqrt(0.5), x))), _number(1, x))
        return _C_ops.multiply(_C_ops.multiply(x, gate), _number(0.5, x))

    replace(op, build)


def add_the_negative(op: Op) -> None:
    replace(op, lambda x, y: _C_ops.add(x, _C_ops.multiply(y, _number(-1, y))))


def equalise_ranks(op: Op) -> None:
    rank = op.result(0).ndim
    for operand in op.operands():
        if 1 < operand.source().ndim < rank:
            program.feed(operand, lambda x: _C_ops.unsqueeze(x, list(range(rank - x.ndim))))


def convolve_by_product(op: Op) -> None:
    """With its bias, and without the image of one row wherever a signal comes in or goes on."""
    strides, pads, dilations = (op.attrs()[name] for name in ("strides", "paddings", "dilations"))
    (x, weight), last = op.operands_source(), op
    maps, channels, _, taps = weight.shape
    pir.set_insertion_point(op)
    if (
        taps == 1
        and strides[1] == 1
        and not any(pads)
        and _is_of_the_row(x.get_defining_op(), "unsqueeze")
    ):
        columns = x.get_defining_op().operand_source(0)
    else:
        columns = _C_ops.unfold(x, [1, taps], strides, [0, pads[2], 0, pads[3]], dilations)
        columns = program.with_shape(columns, [x.shape[0], channels * taps, -1])
    shape = _C_ops.full_int_array([maps, channels * taps], paddle.int64, paddle.CPUPlace())
    rows = program.with_shape(resized(weight, shape), [maps, channels * taps])
    y = _C_ops.matmul(rows, columns, False, False)
    if [*map(kind, readers := op.result(0).all_used_ops())] == ["add"]:
        bias = program.stored(readers[0].operand_source(1))
        if bias is not None and bias.shape == (1, maps, 1, 1):
            y, last = _C_ops.add(y, parameter(bias[..., 0])), readers[0]
    for reader in last.result(0).all_used_ops():
        if _is_of_the_row(reader, "squeeze"):
            reader.result(0).replace_all_uses_with(program.with_shape(y, reader.result(0).shape))
    image = program.with_shape(_C_ops.unsqueeze(y, [2]), last.result(0).shape)
    last.result(0).replace_all_uses_with(image)


def _is_of_the_row(op: Op, name: str) -> bool:
    return kind(op) == name and program.integers(op.operand_source(1)) == [2]


def pad_first(op: Op) -> None:
    settings = op.attrs()
    top, bottom, *sides = settings["paddings"]
    window = settings["strides"], [top, bottom, 0, 0], "EXPLICIT", settings["dilations"]

    def build(x: Tensor, weight: Tensor) -> Tensor:
        volume = _C_ops.pad3d(
            _C_ops.unsqueeze(x, [2]), [*sides, 0, 0, 0, 0], "constant", 0.0, "NCDHW"
        )
        padded = program.with_shape(_C_ops.squeeze(volume, [2]), x.shape)
        return _C_ops.conv2d(padded, weight, *window, settings["groups"], "NCHW")

    replace(op, build)


def transpose_first(product: Op) -> None:
    def build(x: Tensor, y: Tensor) -> Tensor:
        swapped = _C_ops.trans_layout(y, [*range(y.ndim - 2), y.ndim - 1, y.ndim - 2])
        return _C_ops.matmul(x, swapped, product.attrs()["transpose_x"], False)

    replace(product, build)
