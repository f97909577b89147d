"""Matrix products that are exact on integers, and the shape checks of the ops built on them."""

from __future__ import annotations

import functools

import paddle
from paddle import Tensor, _C_ops

from convfuzz.converter.errors import ModelError
from convfuzz.converter.sizes.arithmetic import Dim, Sym, assume, equals, form_of
from convfuzz.converter.tensor import tensor_ops
from convfuzz.converter.tensor.constants import constant, like
from convfuzz.converter.tensor.dims import broadcast, dims, is_empty
from convfuzz.converter.tensor.dtypes import cast, is_float
from convfuzz.converter.tensor.mode import regular
from convfuzz.converter.tensor.symbols import require

_FLOAT64_BITS = 53


def differ(a: Dim, b: Dim) -> bool:
    """Whether two sizes are known, now, to be unequal."""
    return not isinstance(a, Sym) and not isinstance(b, Sym) and a != b


def settled(a: Dim, b: Dim) -> Dim:
    """Of two sizes that must be equal, the one that says more."""
    return b if isinstance(a, Sym) else a


def require_product(inner: Dim, other: Dim) -> None:
    require(inner == other, f"cannot multiply rows of length {inner} by columns of length {other}")


def scaled(x: Tensor, factor: float) -> Tensor:
    return x if factor == 1 else _C_ops.multiply(x, like(x, factor))


def matmul(a: Tensor, b: Tensor, flip_a: bool = False, flip_b: bool = False) -> Tensor:
    """`numpy.matmul`, after swapping the last two axes of each operand that is to be flipped."""
    if a.ndim == 0 or b.ndim == 0:
        raise ModelError("a matrix product takes no scalars")
    flip_a, flip_b = flip_a and a.ndim > 1, flip_b and b.ndim > 1
    left, right = dims(a), dims(b)
    *rows, inner = left[-2:][::-1] if flip_a else left[-2:]
    other, *columns = right[-2:][::-1] if flip_b else right[-2:]
    shape = [*broadcast(left[:-2], right[:-2]), *rows, *columns]
    if min(a.ndim, b.ndim) > 1 and isinstance(inner == other, Sym) and not is_empty(left, right):
        assume(inner == other)  # Paddle compares them.
    require_product(inner, other)
    if any(equals(size, 0) for size in (inner, other, *shape)):
        return tensor_ops.full(shape, 0, a.dtype)
    if is_float(a):
        if min(a.ndim, b.ndim) > 2 and a.ndim != b.ndim:
            # Where batches broadcast in rank and in size at once, Paddle's gradient may fail, and
            # an operand that is empty at run time gives the wrong shape.
            a, b = (tensor_ops.reshape(x, [1] * (len(shape) - x.ndim) + dims(x)) for x in (a, b))
        y = tensor_ops.shaped(_C_ops.matmul(a, b, flip_a, flip_b), shape)
        kept = any(isinstance(n, Sym) and form_of(n) in map(form_of, shape) for n in (inner, other))
        return regular(y) if kept else y

    # Paddle's integer kernel rounds through floats, and corrupts the heap when batches broadcast.
    # So multiply digits that are short enough for float64 to add up their products exactly.
    inner = settled(inner, other)
    terms = 2**31 if isinstance(inner, Sym) else inner
    width = (_FLOAT64_BITS - terms.bit_length()) // 2
    a_digits, b_digits = _digits(a, width), _digits(b, width)
    parts = (
        _shifted(cast(matmul(x, y, flip_a, flip_b), paddle.int64), width * (i + j))
        for i, x in enumerate(a_digits)
        for j, y in enumerate(b_digits[: len(b_digits) - i])
    )
    return cast(functools.reduce(_C_ops.add, parts), a.dtype)


def _digits(x: Tensor, width: int) -> list[Tensor]:
    """The digits of integers to the base 2**width, lowest first, as float64. The last is signed."""
    bits = 64 if x.dtype == paddle.int64 else 32
    rest, base, digits = cast(x, paddle.int64), constant(1 << width), []
    for _ in range((bits - 1) // width):
        higher = _C_ops.floor_divide(rest, base)
        digits.append(_C_ops.subtract(rest, _C_ops.multiply(higher, base)))
        rest = higher
    return [cast(digit, paddle.float64) for digit in (*digits, rest)]


def _shifted(x: Tensor, bits: int) -> Tensor:
    """`x` times 2**bits, modulo 2**64, in which the two signs of 2**63 are the same."""
    return scaled(x, -(2**63) if bits == 63 else 2**bits)
