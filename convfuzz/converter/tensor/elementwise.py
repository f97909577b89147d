"""What the lowerings of elementwise ops share."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import paddle
from paddle import Tensor, _C_ops

from convfuzz.converter.registry import lowers
from convfuzz.converter.sizes.arithmetic import Dim, fixed
from convfuzz.converter.tensor import tensor_ops
from convfuzz.converter.tensor.constants import known
from convfuzz.converter.tensor.dims import broadcast, dims, is_empty, same_shape
from convfuzz.converter.tensor.dtypes import is_float
from convfuzz.converter.tensor.mode import exporting
from convfuzz.converter.tensor.symbols import int_array, require

_TILE_RANK = 6
_WORTH_A_COPY = 1024

Unary = Callable[[Tensor], Tensor]
Binary = Callable[[Tensor, Tensor], Tensor]


def combined(kernel: Binary, a: Tensor, b: Tensor) -> Tensor:
    """The result of a broadcasting kernel, once the shapes are seen to fit."""
    if -1 not in a.shape and (a.shape == b.shape or b.ndim == 0):
        return kernel(a, b)
    shape = broadcast(dims(a), dims(b))
    return tensor_ops.shaped(kernel(a, _stretched(b, shape)), shape)


def _stretched(y: Tensor, shape: Sequence[Dim]) -> Tensor:
    """`y` repeated along axes of size 1 that come before a longer one, as in an attention mask.

    Paddle broadcasts along those by a general loop, which is five times slower than this copy.
    """
    sizes, own = shape[len(shape) - y.ndim :], list(y.shape)
    last = max((axis for axis, size in enumerate(own) if size != 1), default=0)
    repeats = [size if own[axis] == 1 and axis < last else 1 for axis, size in enumerate(sizes)]
    small = is_empty(shape) or math.prod(fixed(shape) or [_WORTH_A_COPY]) < _WORTH_A_COPY
    if small or fixed(repeats) == [1] * y.ndim or y.ndim > _TILE_RANK or not is_float(y):
        return y
    if exporting() and y.dtype == paddle.float32:  # oneDNN has no such loop.
        return y
    tiled = [size * times for size, times in zip(dims(y), repeats, strict=True)]
    return tensor_ops.shaped(_C_ops.tile(y, int_array(repeats)), tiled)


def equal(a: Tensor, b: Tensor) -> Tensor:
    """Exact equality. Paddle's own counts floats that are very close as equal."""
    if not is_float(a):
        return _C_ops.equal(a, b)
    return _C_ops.logical_and(_C_ops.less_equal(a, b), _C_ops.greater_equal(a, b))


def lowers_unary(op: str, kernel: Unary, *, versions: tuple[int, int]) -> None:
    """Register a Paddle kernel that is already what ONNX means by `op`."""

    @lowers(op, versions=versions)
    def lowering(x: Tensor) -> Tensor:
        return kernel(x)


def lowers_binary(op: str, kernel: Binary, *, versions: tuple[int, int]) -> None:
    """As `lowers_unary`, for two operands that broadcast."""

    @lowers(op, versions=versions)
    def lowering(a: Tensor, b: Tensor) -> Tensor:
        return combined(kernel, a, b)


def known_number(x: Tensor) -> float | None:
    """The value of a scalar or a vector of one, if it is known and is not being trained."""
    if list(x.shape) not in ([], [1]) or not x.stop_gradient:
        return None
    value = known(x)
    return value[0] if isinstance(value, list) else value


def require_one_shape(operands: Sequence[Tensor]) -> None:
    first = dims(operands[0])
    for shape in map(dims, operands[1:]):
        problem = f"operands must have one shape, but have {first} and {shape}"
        require(same_shape(first, shape), problem)
