"""onnxruntime's Gelus, and the activations that it fuses into a convolution or a product."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from paddle import Tensor, _C_ops

from convfuzz.converter.errors import ModelError, UnsupportedError
from convfuzz.converter.ops import activations
from convfuzz.converter.ops.arithmetic import clip
from convfuzz.converter.ops.ort_withdrawn import parametric_softplus, scaled_tanh
from convfuzz.converter.registry import lowers
from convfuzz.converter.tensor.constants import like
from convfuzz.converter.tensor.dims import dims, require_shape
from convfuzz.converter.tensor.elementwise import combined

# Each function, with the number of parameters that it takes.
_FUSED: dict[str, tuple[Callable[..., Tensor], int]] = {
    "Relu": (activations.relu, 0),
    "Tanh": (_C_ops.tanh, 0),
    "Sigmoid": (_C_ops.sigmoid, 0),
    "Softplus": (activations.softplus, 0),
    "Softsign": (_C_ops.softsign, 0),
    "HardSwish": (activations.hard_swish, 0),
    "LeakyRelu": (lambda x, a: activations.leaky_relu(x, alpha=a), 1),
    "Elu": (lambda x, a: activations.elu(x, alpha=a), 1),
    "ThresholdedRelu": (lambda x, a: activations.thresholded_relu(x, alpha=a), 1),
    "Clip": (lambda x, low, high: clip(x, like(x, low), like(x, high)), 2),
    "HardSigmoid": (lambda x, a, b: activations.hard_sigmoid(x, alpha=a, beta=b), 2),
    "Selu": (lambda x, a, b: activations.selu(x, alpha=a, gamma=b), 2),
    "ScaledTanh": (lambda x, a, b: scaled_tanh(x, alpha=a, beta=b), 2),
    "ParametricSoftplus": (lambda x, a, b: parametric_softplus(x, alpha=a, beta=b), 2),
}


def activated(x: Tensor, name: str, parameters: Sequence[float]) -> Tensor:
    if not name:
        return x
    if name not in _FUSED:
        raise UnsupportedError(f"the fused activation {name} is not supported")
    function, count = _FUSED[name]
    if len(parameters) < count:
        raise ModelError(f"{name} takes {count} parameters, but has {len(parameters)}")
    return function(x, *parameters[:count])


def biased(x: Tensor, bias: Tensor | None) -> Tensor:
    """`x` plus a vector along its last axis."""
    if bias is None:
        return x
    require_shape("the bias", bias, dims(x)[-1:])
    return combined(_C_ops.add, x, bias)


@lowers("com.microsoft.Gelu", versions=(1, 1))
@lowers("com.microsoft.BiasGelu", versions=(1, 1))
def bias_gelu(x: Tensor, bias: Tensor | None = None) -> Tensor:
    return activations.gelu(biased(x, bias), approximate="none")


@lowers("com.microsoft.FastGelu", versions=(1, 1))
def fast_gelu(x: Tensor, bias: Tensor | None = None) -> Tensor:
    return activations.gelu(biased(x, bias), approximate="tanh")


@lowers("com.microsoft.QuickGelu", versions=(1, 1))
def quick_gelu(x: Tensor, *, alpha: float) -> Tensor:
    return activations.swish(x, alpha=alpha)
