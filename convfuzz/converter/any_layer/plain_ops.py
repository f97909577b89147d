"""Brings the ops of a user's own code into the forms that lowerings make.

The serving passes know only those forms, and only they are fuzzed on oneDNN.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import paddle
from paddle import Tensor, _C_ops

from convfuzz.converter.ops import shape
from convfuzz.converter.serving import program
from convfuzz.converter.serving.onednn.placement import in_float64
from convfuzz.converter.serving.program import Op, is_float32, kind, replace
from convfuzz.converter.tensor import tensor_ops
from convfuzz.converter.tensor.constants import at_the_start, constant_array, parameter
from convfuzz.converter.tensor.dims import ints_of
from convfuzz.converter.tensor.dtypes import cast, to_array
from convfuzz.converter.tensor.mode import BY_THE_USER, apart, current_trace
from convfuzz.converter.tensor.symbols import unforeseeable


def standardise(block: Any) -> None:
    for op in program.walk(block.ops):
        if op.has_attr("data_format") and op.str_attr("data_format") == "NHWC":
            with apart():
                program.feed(op.operand(0), _with_channels_first)
        if (rewrite := _REWRITES.get(kind(op))) and op.chunk_id == BY_THE_USER:
            with apart():
                rewrite(op)
    paddle.pir.set_insertion_point_to_block_end(block)


def _with_channels_first(x: Tensor) -> Tensor:
    """If a block's first `data_format` is NHWC, Paddle turns the axes of every result of oneDNN.

    So `x` is made to wait for an op that says NCHW, and that Paddle cannot fold.
    """
    one = tensor_ops.reshape(unforeseeable(), [1])
    return tensor_ops.where(cast(_C_ops.prelu(one, one, "NCHW", "all"), paddle.bool), x, x)


def _numbers(op: Op) -> None:
    """A saved program cannot load an inline NaN."""
    attributes, result = op.attrs(), op.result(0)
    values = np.array(attributes["value" if kind(op) == "full" else "values"])
    if np.isnan(values).any():
        array = to_array(np.resize(values, result.shape), result.dtype)
        replace(op, lambda *_: at_the_start(constant_array(array)))


def _softmax(op: Op) -> None:
    x = op.operand_source(0)
    if x.ndim and (axis := op.attrs()["axis"] % x.ndim) != (last := x.ndim - 1):

        def along_the_last(x: Tensor) -> Tensor:
            y = _C_ops.softmax(tensor_ops.move_axis(x, axis, last), -1)
            return tensor_ops.move_axis(y, last, axis)

        replace(op, along_the_last)


def _reshape(op: Op) -> None:
    """Without a 0 that copies a size, or a -1."""
    x, result = op.operand_source(0), op.result(0)
    if not is_float32(x) and x.dtype != paddle.bfloat16:
        return
    if program.is_parameter(x) and is_float32(x) and x.ndim == 1 and -1 not in result.shape:
        # A convolution's bias. Only a stored one is folded or fused.
        replace(op, lambda x, _: parameter(_stored(x).reshape(result.shape)))
    elif -1 not in result.shape:
        replace(op, lambda x, _: _C_ops.reshape(x, result.shape))
    else:
        replace(op, lambda x, sizes: _C_ops.assign(shape.reshape(x, _sizes(sizes))))


def _stored(x: Tensor) -> np.ndarray:
    trace = current_trace.get()
    assert trace is not None
    return trace.parameters[x.get_defining_op().attrs()["parameter_name"]]


def _dropout(op: Op) -> None:
    attributes = op.attrs()
    if attributes["is_test"] and attributes["mode"] == "upscale_in_train":
        op.result(0).replace_all_uses_with(op.operand_source(0))


def _sizes(x: Tensor) -> list[Any]:
    source = x.get_defining_op()
    if kind(source) == "full_int_array":
        return list(source.attrs()["value"])
    if kind(source) != "stack":
        return ints_of(x)
    parts = program.parts_of(source.operand_source(0))
    return [ints_of(p)[0] if (n := program.number(p)) is None else int(n) for p in parts]


def _depthwise(op: Op) -> None:
    names = "strides paddings padding_algorithm dilations groups data_format".split()
    if op.attrs()["data_format"] == "NCHW":
        settings = [op.attrs()[name] for name in names]
        replace(op, lambda x, weight: _C_ops.conv2d(x, weight, *settings))
    else:
        _off_onednn(op)


def _off_onednn(op: Op) -> None:
    if any(map(is_float32, program.tensors_read(op))):
        in_float64(op)


def _unless(**usual: Any) -> Callable[[Op], None]:
    """Keeps an op from oneDNN if it has other settings than these."""

    def rewrite(op: Op) -> None:
        if any(op.attrs()[name] != value for name, value in usual.items()):
            _off_onednn(op)

    return rewrite


def _batch_norm(op: Op) -> None:
    attributes = op.attrs()
    if attributes["data_format"] != "NCHW" or not attributes["is_test"]:
        return _off_onednn(op)

    def as_lowered(x: Tensor, mean: Tensor, *others: Tensor) -> Tensor:
        given = (other if other.initialized() else None for other in others)
        settings = True, 1.0, attributes["epsilon"], "NCHW", True, False
        y, *_, scratch = _C_ops.batch_norm(x, mean, *given, *settings)
        scratch.set_type(mean.type())  # Or Paddle Inference cannot fold it.
        return y

    return replace(op, as_lowered)


def _pool(op: Op) -> None:
    attributes = op.attrs()
    whole = attributes["adaptive"] and {*_sizes(op.operand_source(1))} == {1}
    _unless(data_format="NCHW", ceil_mode=False, adaptive=whole, padding_algorithm="EXPLICIT")(op)


_REWRITES: dict[str, Callable[[Op], None]] = {
    "assign_value": _numbers,
    "assign_value_": _numbers,
    "full": _numbers,
    "dropout": _dropout,
    "softmax": _softmax,
    "reshape": _reshape,
    "depthwise_conv2d": _depthwise,
    "conv2d": _unless(data_format="NCHW"),
    "conv3d": _unless(data_format="NCDHW"),
    "conv2d_transpose": _unless(data_format="NCHW", output_padding=[]),
    "batch_norm": _batch_norm,
    "batch_norm_": _batch_norm,
    "pool2d": _pool,
    **dict.fromkeys(("log_softmax", "lrn", "nearest_interp", "pad3d"), _off_onednn),
}
