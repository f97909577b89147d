"""Matrix products, plain, grouped and quantized, and determinants."""

from __future__ import annotations

import functools
import math

import paddle
from paddle import Tensor, _C_ops

from convfuzz.converter.errors import ModelError
from convfuzz.converter.ops.quantization import quantized
from convfuzz.converter.registry import Node, lowers
from convfuzz.converter.sizes.arithmetic import Dim, Sym, equals
from convfuzz.converter.tensor import tensor_ops
from convfuzz.converter.tensor.constants import known, like
from convfuzz.converter.tensor.dims import dims, ints_of, require_broadcast, require_shape
from convfuzz.converter.tensor.dtypes import cast, exact_cast, is_float, widened
from convfuzz.converter.tensor.mode import tracing
from convfuzz.converter.tensor.products import matmul, require_product, scaled, settled
from convfuzz.converter.tensor.symbols import require
from convfuzz.converter.tensor.training import wants_gradient

_NEARLY_SINGULAR = 1e-6
_FLOAT32_INTEGERS = 2**24
"""float32 holds every integer up to here."""


@lowers("MatMul", versions=(1, 13))
def matmul_(a: Tensor, b: Tensor) -> Tensor:
    return matmul(a, b)


@lowers("Gemm", versions=(1, 29))
def gemm(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    alpha: float,
    beta: float,
    transA: int,
    transB: int,
    node: Node,
) -> Tensor:
    if node.version < 29:
        require_shape("A", a, [None, None])
    require_shape("B", b, [None, None])
    y = matmul(a, b, bool(transA), bool(transB))
    shape = dims(y)
    if not is_float(y) and not (alpha.is_integer() and beta.is_integer()):
        y = cast(y, paddle.float64)
    y = scaled(y, alpha)
    if c is None:
        return y
    require_broadcast("C", c, shape)
    return tensor_ops.shaped(_C_ops.add(y, scaled(like(y, c), beta)), shape) if beta else y


@lowers("MatMulInteger", versions=(10, 10), widen=False)
def matmul_integer(
    a: Tensor, b: Tensor, a_zero_point: Tensor | None = None, b_zero_point: Tensor | None = None
) -> Tensor:
    if a.ndim == 0 or b.ndim == 0:
        raise ModelError("a matrix product takes no scalars")
    a_axis, b_axis = a.ndim - 1, max(b.ndim - 2, 0)
    inner, other = dims(a)[a_axis], dims(b)[b_axis]
    require_product(inner, other)
    a, a_limit = _centred("a_zero_point", a, _per_row(a_zero_point, a))
    b, b_limit = _centred("b_zero_point", b, b_zero_point)
    inner = settled(inner, other)
    if isinstance(inner, Sym) or inner == 0:
        exact = matmul(cast(a, paddle.float64), cast(b, paddle.float64))
        return cast(cast(exact, paddle.int64), paddle.int32)

    # float32 has the fastest kernel, and is exact on runs that are too short to sum past 2**24.
    runs = math.ceil(inner / (_FLOAT32_INTEGERS // (a_limit * b_limit)))
    parts = []
    for run in range(runs):
        start = inner * run // runs
        length = inner * (run + 1) // runs - start
        factors = (
            tensor_ops.narrow(a, a_axis, start, length),
            tensor_ops.narrow(b, b_axis, start, length),
        )
        parts.append(exact_cast(matmul(*factors), paddle.int32))
    return functools.reduce(_C_ops.add, parts)


def _per_row(values: Tensor | None, a: Tensor) -> Tensor | None:
    """A vector of scales or zero points of the left operand has one for each row."""
    if values is None or values.ndim != 1 or a.ndim == 1 or list(values.shape) == [1]:
        return values
    return tensor_ops.unsqueeze(widened(values), 1)


def _centred(name: str, x: Tensor, zero_point: Tensor | None) -> tuple[Tensor, int]:
    """8-bit integers less their zero point, as float32, and the greatest magnitude possible."""
    wide = cast(x, paddle.float32)
    if zero_point is not None:
        require_broadcast(name, zero_point, shape := dims(wide))
        if not _all_zero(known(zero_point)):
            return tensor_ops.shaped(_C_ops.subtract(wide, like(wide, zero_point)), shape), 255
    return wide, 128 if x.dtype == paddle.int8 else 255


def _all_zero(values: list | int | None) -> bool:
    return all(map(_all_zero, values)) if isinstance(values, list) else values == 0


@lowers("QLinearMatMul", versions=(10, 21), widen=False)
def qlinear_matmul(
    a: Tensor,
    a_scale: Tensor,
    a_zero_point: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero_point: Tensor,
    y_scale: Tensor,
    y_zero_point: Tensor,
) -> Tensor:
    sums = cast(matmul_integer(a, b, a_zero_point, b_zero_point), paddle.float32)
    shape = dims(sums)

    def aligned(name: str, x: Tensor, facing_vector: bool = False, axis: int = 0) -> Tensor:
        x, sizes = cast(x, paddle.float32), dims(widened(x))
        if all(equals(size, 1) for size in sizes):
            return tensor_ops.reshape(x, [])
        if facing_vector and x.ndim > 1:
            # A vector operand leaves the product without the axis that these values spread over.
            del sizes[axis]
            x = tensor_ops.reshape(x, sizes)
        require_broadcast(name, x, shape)
        return x

    rows = aligned("a_scale", _per_row(a_scale, a), b.ndim == 1, -1)
    columns = aligned("b_scale", b_scale, a.ndim == 1, -2)
    factor = _C_ops.divide(_C_ops.multiply(rows, columns), aligned("y_scale", y_scale))
    steps = tensor_ops.shaped(_C_ops.multiply(sums, factor), shape)
    return quantized(steps, aligned("y_zero_point", y_zero_point), y_zero_point.dtype)


@lowers("GroupedMatMul", versions=(29, 29))
def grouped_matmul(
    x: Tensor, weights: Tensor, group_indices: Tensor, bias: Tensor | None = None, *, transB: int
) -> Tensor:
    require_shape("input", x, [None, None])
    tokens, inner = dims(x)
    require_shape("weights", weights, [None, None, inner] if transB else [None, inner, None])
    require_shape("group_indices", group_indices, [tokens, None])
    groups, width = dims(weights)[0], dims(weights)[1 if transB else 2]
    require_shape("bias", bias, [groups, width])
    selections = dims(group_indices)[1]
    shape, count = [tokens, selections, width], tokens * selections
    if equals(count, 0):
        return tensor_ops.full(shape, 0, x.dtype)
    chosen = tensor_ops.reshape(cast(group_indices, paddle.int64), [count])
    if not tracing() and not 0 <= int(chosen.min()) <= int(chosen.max()) < weights.shape[0]:
        raise ModelError(f"a group index is out of range for {groups} groups")

    rows = tensor_ops.expand(tensor_ops.unsqueeze(x, 1), [tokens, selections, inner])
    rows = tensor_ops.reshape(rows, [count, inner])
    if isinstance(groups, Sym) or (isinstance(count, int) and count <= groups):
        y = matmul(
            tensor_ops.unsqueeze(rows, 1), tensor_ops.take(weights, chosen, 0), flip_b=bool(transB)
        )
    else:
        y = _group_by_group(rows, weights, chosen, bool(transB))
    y = tensor_ops.reshape(y, [count, width])
    if bias is not None:
        y = _C_ops.add(y, tensor_ops.take(bias, chosen, 0))
    return tensor_ops.reshape(y, shape)


def _group_by_group(rows: Tensor, weights: Tensor, chosen: Tensor, flip: bool) -> Tensor:
    """One product for each group, which spares a copy of the weights for each row."""
    groups, *matrix = dims(weights)
    members = _C_ops.equal(tensor_ops.unsqueeze(tensor_ops.arange(groups), 1), chosen)
    counts = ints_of(_C_ops.sum(cast(members, paddle.int64), [1], paddle.int64, False))
    order = paddle.argsort(chosen)
    rows = tensor_ops.take(rows, order, 0)
    parts = []
    start: Dim = 0
    for group, count in enumerate(counts):
        if not equals(count, 0):
            weight = tensor_ops.reshape(tensor_ops.narrow(weights, 0, group, 1), matrix)
            parts.append(matmul(tensor_ops.narrow(rows, 0, start, count), weight, flip_b=flip))
            start += count
    if not parts:
        raise ModelError("there are no groups to choose from")
    return tensor_ops.take(tensor_ops.concat(parts, 0), paddle.argsort(order), 0)


@lowers("Det", versions=(11, 22))
def det(x: Tensor) -> Tensor:
    shape = dims(x)
    require(x.ndim > 1 and shape[-2] == shape[-1], f"expected square matrices, but got {shape}")
    if any(equals(size, 0) for size in shape):
        return tensor_ops.full(shape[:-2], 1, x.dtype)
    size = settled(shape[-2], shape[-1])
    # In float32, the running product of the pivots can overflow where the determinant does not.
    squares = tensor_ops.reshape(cast(x, paddle.float64), [*shape[:-2], size, size])
    result = tensor_ops.shaped(_C_ops.det(squares), shape[:-2])
    if wants_gradient(x) and (result.abs() < _NEARLY_SINGULAR).any() and squares.isfinite().all():
        # One such matrix makes Paddle's gradient zero for all. The added term is 0, but has it.
        plain = squares.detach()
        return result.detach() + ((squares - plain) * _cofactors(plain)).sum([-2, -1])
    return result


def _cofactors(squares: Tensor) -> Tensor:
    """The gradient of the determinant, by way of the SVD, which needs no inverse."""
    size = squares.shape[-1]
    u, values, vh = paddle.linalg.svd(
        tensor_ops.reshape(squares, [math.prod(squares.shape[:-2]), size, size])
    )
    own = cast(paddle.eye(size), paddle.bool)
    others = tensor_ops.where(own, like(values, 1), tensor_ops.unsqueeze(values, 1)).prod(-1)
    weights = others * tensor_ops.reshape(_C_ops.det(u @ vh), [u.shape[0], 1])
    return tensor_ops.reshape((u * tensor_ops.unsqueeze(weights, 1)) @ vh, squares.shape)
