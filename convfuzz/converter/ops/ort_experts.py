"""onnxruntime's mixtures of experts, in the forms that its CPU kernels take."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import paddle
from paddle import Tensor, _C_ops

from convfuzz.converter.errors import ModelError, UnsupportedError
from convfuzz.converter.ops import activations
from convfuzz.converter.ops.arithmetic import clip
from convfuzz.converter.ops.ort_attention import SOFTMAX
from convfuzz.converter.ops.ort_blockwise import unpacked
from convfuzz.converter.ops.softmax import softmax
from convfuzz.converter.ops.sorting import top_k
from convfuzz.converter.registry import lowers
from convfuzz.converter.sizes.arithmetic import Dim, least, product
from convfuzz.converter.tensor import tensor_ops
from convfuzz.converter.tensor.constants import like
from convfuzz.converter.tensor.dims import dims, require_shape
from convfuzz.converter.tensor.dtypes import cast
from convfuzz.converter.tensor.products import matmul
from convfuzz.converter.tensor.reducing import along, sum_of
from convfuzz.converter.tensor.symbols import require

Activation = Callable[[Tensor], Tensor]

_PLAIN: dict[str, Activation] = {
    "relu": activations.relu,
    "gelu": lambda x: activations.gelu(x, approximate="tanh"),
    "silu": lambda x: activations.swish(x, alpha=1),
    "identity": lambda x: x,
}


@dataclass(frozen=True)
class _Linear:
    """One layer of every expert. With scales, its weights are packed codes."""

    weights: Tensor
    bias: Tensor | None
    scales: Tensor | None = None
    zero_points: Tensor | None = None
    bits: int = 0

    def __call__(self, x: Tensor, experts: Tensor, count: Dim) -> Tensor:
        """[experts, tokens, outputs], for these of the `count` experts."""
        require_shape("the experts' weights", self.weights, [count, None, None])
        y = matmul(x, self._weights_of(experts), flip_b=True)
        if self.bias is None:
            return y
        require_shape("the experts' bias", self.bias, dims(self.weights)[:2])
        bias = tensor_ops.unsqueeze(tensor_ops.take(self.bias, experts, 0), 1)
        return tensor_ops.shaped(_C_ops.add(y, bias), dims(y))

    def _weights_of(self, experts: Tensor) -> Tensor:
        """Only these are dequantised: all of a model's experts as floats may not fit in memory."""
        weights = tensor_ops.take(self.weights, experts, 0)
        if self.scales is None:
            return weights
        codes = unpacked(weights, self.bits)
        count, rows, width = dims(codes)
        scales = tensor_ops.take(self.scales, experts, 0)
        require_shape("the experts' scales", scales, [count, rows, None][: max(scales.ndim, 2)])
        blocks = dims(scales)[2] if scales.ndim == 3 else 1
        centres = like(codes, 2 ** (self.bits - 1))
        if self.zero_points is not None:
            packed = tensor_ops.take(self.zero_points, experts, 0)
            centres = unpacked(packed, self.bits, dims(scales)[-1])
            centres = tensor_ops.reshape(centres, [count, rows, blocks, 1])
        codes = tensor_ops.reshape(codes, [count, rows, blocks, width // blocks])
        scales = tensor_ops.reshape(scales, [count, rows, blocks, 1])
        weights = _C_ops.multiply(_C_ops.subtract(codes, centres), scales)
        return tensor_ops.reshape(tensor_ops.shaped(weights, dims(codes)), [count, rows, width])


def _activation(
    name: str, fusion: int, alpha: float, beta: float, limit: float | None
) -> Activation:
    def swiglu(x: Tensor) -> Tensor:
        *leading, width = dims(x)
        pairs, shape = tensor_ops.reshape(x, [*leading, width // 2, 2]), [*leading, width // 2]
        gate, value = (tensor_ops.reshape(tensor_ops.narrow(pairs, 3, i, 1), shape) for i in (0, 1))
        if limit is not None:
            gate = clip(gate, None, like(x, limit))
            value = clip(value, like(x, -limit), like(x, limit))
        y = _C_ops.multiply(activations.swish(gate, alpha=alpha), _C_ops.add(value, like(x, beta)))
        return tensor_ops.shaped(y, shape)

    if name != "swiglu" and name not in _PLAIN:
        raise UnsupportedError(f"the activation_type {name} is not supported")
    if fusion != (name == "swiglu"):
        raise UnsupportedError(f"swiglu_fusion {fusion} is not supported with {name}")
    return _PLAIN.get(name, swiglu)


def _chosen(logits: Tensor, k: int) -> Tensor:
    """[tokens, experts]: whether the expert is among the token's k best."""
    require_shape("router_probs", logits, [None, None])
    tokens, count = dims(logits)
    require((k >= 1) & (k <= count), f"k is {k}, but there are {count} experts")
    # Among equal logits, onnxruntime takes the last experts.
    rising = top_k(logits, count, axis=1, largest=0)[1]
    best = tensor_ops.unsqueeze(tensor_ops.narrow(rising, 1, count - k, k), 2)
    hits = cast(_C_ops.equal(best, tensor_ops.arange(count)), paddle.float32)
    hits = _sum(tensor_ops.shaped(hits, [tokens, k, count]), 1)
    return tensor_ops.shaped(
        tensor_ops.reshape(hits, [tokens, count]) > like(hits, 0), dims(logits)
    )


def _sum(x: Tensor, axis: int) -> Tensor:
    return sum_of(x, along(x, axis))


def _shares(weights: Tensor, chosen: Tensor, normalised: bool) -> Tensor:
    shares = tensor_ops.where(chosen, weights, like(weights, 0))
    if not normalised:
        return shares
    return tensor_ops.shaped(_C_ops.divide(shares, _sum(shares, 1)), dims(shares))


def _mixture(
    x: Tensor, shares: Tensor, k: int, first: _Linear, activation: Activation, second: _Linear
) -> Tensor:
    """Every token goes through each expert that any token chose, and keeps its own share of that.

    So a step of a decoder reads k experts, and no size depends on the data.
    """
    *leading, hidden = dims(x)
    tokens, count = product(leading), dims(shares)[1]
    require_shape("router_probs", shares, [tokens, count])
    takes = tensor_ops.shaped(_C_ops.logical_not(shares <= like(shares, 0)), [tokens, count])
    load = tensor_ops.reshape(_sum(cast(takes, paddle.float32), 0), [count])
    experts = top_k(load, least(count, tokens * k), axis=0)[1]

    def by_expert(table: Tensor) -> Tensor:
        rows = tensor_ops.take(tensor_ops.transpose(table, [1, 0]), experts, 0)
        return tensor_ops.unsqueeze(rows, 2)

    inner = activation(first(tensor_ops.reshape(x, [1, tokens, hidden]), experts, count))
    y = second(inner, experts, count)
    require_shape("the experts' results", y, [None, tokens, hidden])
    weighted = tensor_ops.shaped(_C_ops.multiply(y, by_expert(shares)), dims(y))
    # An expert may overflow on a token that did not choose it.
    kept = tensor_ops.where(by_expert(takes), weighted, like(y, 0))
    return tensor_ops.reshape(_sum(kept, 0), dims(x))


@lowers("com.microsoft.MoE", versions=(1, 1))
def mixture_of_experts(
    x: Tensor,
    router_probs: Tensor,
    fc1_weights: Tensor,
    fc1_bias: Tensor | None,
    fc2_weights: Tensor,
    fc2_bias: Tensor | None = None,
    *,
    k: int,
    normalize_routing_weights: int,
    activation_type: str,
    activation_alpha: float,
    activation_beta: float,
    swiglu_fusion: int,
    swiglu_limit: float | None = None,
) -> Tensor:
    """Despite their name, `router_probs` are logits."""
    activation = _activation(
        activation_type, swiglu_fusion, activation_alpha, activation_beta, swiglu_limit
    )
    chosen, weights = _chosen(router_probs, k), softmax(router_probs, axis=-1, node=SOFTMAX)
    shares = _shares(weights, chosen, bool(normalize_routing_weights))
    first, second = _Linear(fc1_weights, fc1_bias), _Linear(fc2_weights, fc2_bias)
    return _mixture(x, shares, k, first, activation, second)


@lowers("com.microsoft.QMoE", versions=(1, 1))
def quantized_mixture_of_experts(
    x: Tensor,
    router_probs: Tensor,
    fc1_weights: Tensor,
    fc1_scales: Tensor | None,
    fc1_bias: Tensor | None,
    fc2_weights: Tensor,
    fc2_scales: Tensor | None = None,
    fc2_bias: Tensor | None = None,
    fc3_weights: Tensor | None = None,
    fc3_scales: Tensor | None = None,
    fc3_bias: Tensor | None = None,
    fc1_zero_points: Tensor | None = None,
    fc2_zero_points: Tensor | None = None,
    fc3_zero_points: Tensor | None = None,
    router_weights: Tensor | None = None,
    *,
    k: int,
    normalize_routing_weights: int,
    activation_type: str,
    activation_alpha: float,
    activation_beta: float,
    swiglu_fusion: int,
    expert_weight_bits: int,
    weights_prepacked: int,
    accuracy_level: int,  # The least accuracy that will do, and float32 is the greatest.
    block_size: int = 0,  # The scales' shape tells it too.
    swiglu_limit: float | None = None,
) -> Tensor:
    if any(part is not None for part in (fc3_weights, fc3_scales, fc3_bias, fc3_zero_points)):
        raise UnsupportedError("the input fc3_experts_weights is not supported")
    if weights_prepacked == 1:
        raise UnsupportedError("the attribute weights_prepacked is not supported")
    if expert_weight_bits == 3:
        raise UnsupportedError("expert_weight_bits 3 is not supported")
    if fc1_scales is None or fc2_scales is None:
        raise ModelError("integer weights need fc1_scales and fc2_scales")
    activation = _activation(
        activation_type, swiglu_fusion, activation_alpha, activation_beta, swiglu_limit
    )
    chosen = _chosen(router_probs, k)
    if router_weights is None:  # Unlike MoE's kernel, this one then always normalises.
        shares = _shares(softmax(router_probs, axis=-1, node=SOFTMAX), chosen, True)
    else:
        require_shape("router_weights", router_weights, dims(router_probs))
        shares = _shares(router_weights, chosen, bool(normalize_routing_weights))
    first = _Linear(fc1_weights, fc1_bias, fc1_scales, fc1_zero_points, expert_weight_bits)
    second = _Linear(fc2_weights, fc2_bias, fc2_scales, fc2_zero_points, expert_weight_bits)
    return _mixture(x, shares, k, first, activation, second)
