"""The LSTM of onnxruntime's dynamic quantiser."""

from __future__ import annotations

from collections.abc import Sequence

import paddle
from paddle import Tensor, _C_ops

from convfuzz.converter.ops.ort_quantization import dequantized
from convfuzz.converter.ops.quantization import dynamic_quantize_linear
from convfuzz.converter.ops.recurrent import recurrent
from convfuzz.converter.registry import Node, lowers
from convfuzz.converter.sizes.arithmetic import product
from convfuzz.converter.tensor import tensor_ops
from convfuzz.converter.tensor.constants import like
from convfuzz.converter.tensor.dims import dims, require_shape
from convfuzz.converter.tensor.dtypes import cast
from convfuzz.converter.tensor.reducing import extreme_of, positions


def _on_the_grid(x: Tensor) -> Tensor:
    """`x` as it comes back from dynamic quantisation."""
    return tensor_ops.shaped(dequantized(*dynamic_quantize_linear(x)), dims(x))


def _weights(name: str, codes: Tensor, scale: Tensor, zero_point: Tensor) -> Tensor:
    """They are stored transposed, with a scale for each direction or for each of its columns."""
    require_shape(name, codes, [None] * 3)

    def spread(x: Tensor) -> Tensor:
        count, *columns = dims(x)
        return tensor_ops.reshape(cast(x, paddle.float32), [count, 1, product(columns)])

    centred = _C_ops.subtract(cast(codes, paddle.float32), spread(zero_point))
    weights = tensor_ops.shaped(_C_ops.multiply(centred, spread(scale)), dims(codes))
    return tensor_ops.transpose(weights, [0, 2, 1])


@lowers("com.microsoft.DynamicQuantizeLSTM", versions=(1, 1))
def dynamic_quantize_lstm(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    b: Tensor | None,
    sequence_lens: Tensor | None,
    initial_h: Tensor | None,
    initial_c: Tensor | None,
    p: Tensor | None,
    w_scale: Tensor,
    w_zero_point: Tensor,
    r_scale: Tensor,
    r_zero_point: Tensor,
    *,
    node: Node,
    direction: str,
    input_forget: int,
    hidden_size: int | None = None,
    activations: list[str] | None = None,
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    clip: float | None = None,
) -> tuple[Tensor | None, ...]:
    if sequence_lens is not None:
        # The steps after the longest sequence do not count toward the range of the input.
        longest = extreme_of(cast(sequence_lens, paddle.int64), [1], largest=True)
        x = tensor_ops.where(positions(x, 0) < longest, x, like(x, 0))
    return recurrent(
        _on_the_grid(x),
        _weights("W", w, w_scale, w_zero_point),
        _weights("R", r, r_scale, r_zero_point),
        *(b, sequence_lens, initial_h, initial_c, p),
        node=Node("LSTM", 14, node.wanted),
        direction=direction,
        hidden_size=hidden_size,
        activations=activations,
        activation_alpha=activation_alpha,
        activation_beta=activation_beta,
        clip=clip,
        input_forget=input_forget,
        recalled=_on_the_grid,
    )
