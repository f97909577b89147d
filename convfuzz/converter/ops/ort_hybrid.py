"""The layers that onnxruntime's model builder writes for hybrid decoders, in place of attention."""

from __future__ import annotations

from paddle import Tensor, _C_ops

from convfuzz.converter.errors import ModelError
from convfuzz.converter.ops import activations
from convfuzz.converter.ops.attention import linear_attention
from convfuzz.converter.ops.convolution import causal_conv_with_state
from convfuzz.converter.ops.ort_attention import head_size
from convfuzz.converter.ops.ort_normalization import rms_norm
from convfuzz.converter.registry import Node, lowers
from convfuzz.converter.sizes.arithmetic import Dim, product
from convfuzz.converter.tensor import tensor_ops
from convfuzz.converter.tensor.dims import dims, require_shape
from convfuzz.converter.tensor.elementwise import combined
from convfuzz.converter.tensor.symbols import require


@lowers("com.microsoft.CausalConvWithState", versions=(1, 1))
def causal_conv_in_either_layout(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None = None,
    past: Tensor | None = None,
    *,
    activation: str,
    dilation: int,
    channels_last: int,
) -> tuple[Tensor, Tensor]:
    if not channels_last:
        return causal_conv_with_state(x, w, bias, past, activation=activation, dilation=dilation)
    if x.ndim < 3:
        raise ModelError(f"the input must have rank 3 or more, but has {x.ndim}")
    batch, _, *channels = dims(x)
    require_shape("past_state", past, [batch, None, *channels])

    def channels_first(part: Tensor) -> Tensor:
        rows = tensor_ops.reshape(part, [batch, dims(part)[1], product(channels)])
        return tensor_ops.move_axis(rows, 1, 2)

    def restored(part: Tensor) -> Tensor:
        shape = [batch, dims(part)[2], *channels]
        return tensor_ops.reshape(tensor_ops.move_axis(part, 1, 2), shape)

    past = None if past is None else channels_first(past)
    y, present = causal_conv_with_state(
        channels_first(x), w, bias, past, activation=activation, dilation=dilation
    )
    return restored(y), restored(present)


def _with_heads(name: str, x: Tensor, size: Dim, heads: int) -> Tensor:
    """[batch, length, heads * size], with each of its own heads repeated as often as that takes."""
    require_shape(name, x, [None] * 3)
    batch, length, width = dims(x)
    own = width // size
    require(own * size == width, f"the width of {name} is {width}, no multiple of {size}")
    require((own >= 1) & (own <= heads), f"{name} has {own} heads, but must have 1 to {heads}")
    x = tensor_ops.reshape(x, [batch, length, own, 1, size])
    x = tensor_ops.expand(x, [batch, length, own, heads // own, size])
    return tensor_ops.reshape(x, [batch, length, heads * size])


@lowers("com.microsoft.LinearAttention", versions=(1, 1), widen=False)
def linear_attention_with_shared_heads(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    past_state: Tensor | None = None,
    decay: Tensor | None = None,
    beta: Tensor | None = None,
    *,
    node: Node,
    q_num_heads: int,
    kv_num_heads: int,
    update_rule: str,
    scale: float,
    chunk_size: int,  # A hint for a GPU.
) -> tuple[Tensor, ...]:
    """Unlike in ONNX's op, several heads of the state may share a query, or a key."""
    require_shape("query", query, [None] * 3)
    size, readers = head_size("query", dims(query)[2], q_num_heads), max(q_num_heads, kv_num_heads)
    return linear_attention(
        _with_heads("query", query, size, readers),
        _with_heads("key", key, size, kv_num_heads),
        value,
        past_state,
        decay if "gated" in update_rule else None,
        beta if "delta" in update_rule else None,
        node=node,
        q_num_heads=readers,
        kv_num_heads=kv_num_heads,
        update_rule=update_rule,
        scale=scale,
    )


@lowers("com.microsoft.LinearAttentionGate", versions=(1, 1))
def linear_attention_gate(
    a: Tensor, dt_bias: Tensor, decay_scale: Tensor, b: Tensor | None = None, *, node: Node
) -> tuple[Tensor, ...]:
    require_shape("dt_bias", dt_bias, dims(a)[-1:])
    require_shape("decay_scale", decay_scale, dims(a)[-1:])
    rate = activations.softplus(combined(_C_ops.add, a, dt_bias))
    decay = combined(_C_ops.multiply, rate, decay_scale)
    if not node.wants(1):
        return (decay,)
    if b is None:
        raise ModelError("the output beta needs the input b")
    require_shape("b", b, dims(a))
    return decay, _C_ops.sigmoid(b)


@lowers("com.microsoft.GatedRMSNorm", versions=(1, 1))
def gated_rms_norm(
    x: Tensor, scale: Tensor, gate: Tensor, *, activation: str, epsilon: float
) -> Tensor:
    if activation not in ("silu", "swish", "sigmoid"):
        raise ModelError(f"activation {activation!r} is not silu, swish or sigmoid")
    require_shape("scale", scale, [None])
    require_shape("gate", gate, dims(x))
    size = dims(scale)[0]
    require(size >= 1, "scale is empty")
    groups = tensor_ops.reshape(x, [product(dims(x)) // size, size])
    y = tensor_ops.reshape(rms_norm(groups, scale, -1, epsilon)[0], dims(x))
    opening = _C_ops.sigmoid(gate) if activation == "sigmoid" else activations.swish(gate, alpha=1)
    return combined(_C_ops.multiply, y, opening)


@lowers("com.microsoft.GatedAdd", versions=(1, 1))
def gated_add(x: Tensor, y: Tensor, gate: Tensor) -> Tensor:
    require_shape("Y", y, dims(x))
    require_shape("gate", gate, [*dims(x)[:-1], 1])
    return combined(_C_ops.add, x, combined(_C_ops.multiply, y, gate))
