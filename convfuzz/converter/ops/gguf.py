"""DequantizePacked: the block formats of GGUF.

A decoder takes the bytes as int32, one block to a row, and gives a row of float32 for each.
"""

from __future__ import annotations

import functools
import json
import math
from collections.abc import Callable
from importlib import resources
from typing import Any

import numpy as np
import paddle
from paddle import Tensor, _C_ops

from convfuzz.converter.errors import ModelError
from convfuzz.converter.registry import lowers
from convfuzz.converter.tensor import dtypes, tensor_ops
from convfuzz.converter.tensor.constants import constant, like
from convfuzz.converter.tensor.dtypes import cast

Decoder = Callable[[Tensor], Tensor]

_FORMATS: dict[str, tuple[int, int, Decoder]] = {}

_IQ4_LEVELS = [-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113]
# Twice the values of a 4-bit float, so the formats that use it halve their scales.
_FP4_LEVELS = [sign * level for sign in (1, -1) for level in (0, 1, 2, 3, 4, 6, 8, 12)]


@lowers("DequantizePacked", versions=(29, 29))
def dequantize_packed(x: Tensor, *, format: str, shape: list[int], output_dtype: int) -> Tensor:
    if format not in _FORMATS:
        raise ModelError(f"there is no format {format!r}")
    elements, size, decode = _FORMATS[format]
    if not shape or min(shape) < 0 or shape[-1] % elements:
        raise ModelError(f"rows of shape {shape} do not divide into blocks of {elements}")
    count = math.prod(shape) // elements
    if list(x.shape) not in ([count * size], [-1]):
        raise ModelError(f"shape {shape} takes {count * size} bytes, but x is {list(x.shape)}")
    if count == 0:
        y = tensor_ops.full(shape, 0, paddle.float32)
    else:
        y = tensor_ops.reshape(decode(tensor_ops.reshape(x, [count, size])), shape)
    return cast(y, dtypes.from_onnx(output_dtype))


def _format(name: str, elements: int, size: int) -> Callable[[Decoder], Decoder]:
    def register(decode: Decoder) -> Decoder:
        _FORMATS[f"gguf:{name}"] = elements, size, decode
        return decode

    return register


def _split(x: Tensor, *sizes: int) -> list[Tensor]:
    """Consecutive fields of these sizes, along the last axis."""
    return [tensor_ops.narrow(x, x.ndim - 1, sum(sizes[:i]), size) for i, size in enumerate(sizes)]


def _rows(x: Tensor, *inner: int) -> Tensor:
    """`x` with one row for each block, cut into items of shape `inner` if that is given."""
    return tensor_ops.reshape(x, [x.shape[0], math.prod(x.shape[1:]) // math.prod(inner), *inner])


def _bits(x: Tensor, start: int, count: int) -> Tensor:
    return x // like(x, 1 << start) % like(x, 1 << count)


def _fields(x: Tensor, bits: int, run: int = 1, count: int = 0) -> Tensor:
    """The bit fields of `x`: for each `run` of words, all lowest fields, then all next ones.

    A word has `count` fields; by default, as many as fill a byte.
    """
    shifts = constant([[1 << bits * place] for place in range(count or 8 // bits)], x.dtype)
    return _rows(_rows(x, 1, run) // shifts % like(x, 1 << bits))


def _joined(low: Tensor, high: Tensor, bits: int) -> Tensor:
    return low + high * like(high, 1 << bits)


def _words(x: Tensor) -> Tensor:
    """Pairs of bytes as little-endian 16-bit numbers."""
    low, high = _split(_rows(x, 2), 1, 1)
    return _rows(_joined(low, high, 8))


def _looked_up(table: Any, indices: Tensor, dtype: dtypes.DType = paddle.float32) -> Tensor:
    flat = tensor_ops.reshape(indices, [math.prod(indices.shape)])
    found = tensor_ops.take(constant(table, dtype), flat, 0)
    return tensor_ops.reshape(found, [indices.shape[0], math.prod(found.shape) // indices.shape[0]])


@functools.cache
def _codebook(name: str) -> np.ndarray:
    text = resources.files(__package__).joinpath("gguf_codebooks.json").read_text("utf-8")
    book = json.loads(text)["codebooks"][name]
    return np.array([[book["levels"][int(digit)] for digit in row] for row in book["rows"].split()])


def _ieee(word: Tensor, exponent_bits: int, fraction_bits: int) -> Tensor:
    """The floats that have these bit patterns."""
    top = (1 << exponent_bits) - 1
    units = [2.0 ** (max(e, 1) - top // 2 - fraction_bits) for e in range(top)] + [math.inf]
    head = _bits(word, fraction_bits, exponent_bits + 1)
    unit = _looked_up(units + [-u for u in units], head, paddle.float64)
    exponent, fraction = _bits(head, 0, exponent_bits), _bits(word, 0, fraction_bits)
    finite = _joined(fraction, _C_ops.minimum(exponent, like(word, 1)), fraction_bits)
    # An infinite unit times 0 is the NaN that a fraction stands for there.
    special = like(word, _C_ops.equal(fraction, like(word, 0)))
    significand = tensor_ops.where(_C_ops.equal(exponent, like(word, top)), special, finite)
    return cast(unit * like(unit, significand), paddle.float32)


def _half(x: Tensor) -> Tensor:
    return _ieee(_words(x), 5, 10)


def _signed(x: Tensor) -> Tensor:
    return x - _bits(x, 7, 1) * like(x, 256)


def _real(x: Tensor, offset: float = 0) -> Tensor:
    x = cast(x, paddle.float32)
    return x + like(x, offset) if offset else x


def _scaled(scales: Tensor, codes: Tensor, offsets: Tensor | None = None) -> Tensor:
    """Each scale, and offset, applies to an equal run of codes."""
    y = _rows(scales, 1) * _rows(_real(codes), codes.shape[1] // scales.shape[1])
    return _rows(y if offsets is None else y + _rows(offsets, 1))


def _signs(bits: Tensor) -> Tensor:
    return _real(like(bits, 1) - bits - bits)


def _even_signs(sevens: Tensor) -> Tensor:
    """Eight signs for each 7-bit code. The last makes the number of minus signs even."""
    codes = [code | (code.bit_count() % 2) << 7 for code in range(128)]
    return _looked_up([[-1 if c >> bit & 1 else 1 for bit in range(8)] for c in codes], sevens)


def _odd(d: Tensor, codes: Tensor, factor: float = 1) -> Tensor:
    """The scales of the IQ formats, which are odd multiples of a unit."""
    return d * _real(codes + codes, 1) * like(d, factor)


@_format("q1_0", 128, 18)
def _q1_0(x: Tensor) -> Tensor:
    d, q = _split(x, 2, 16)
    return _half(d) * _looked_up([-1, 1], _fields(q, 1))


@_format("q2_0", 64, 18)
def _q2_0(x: Tensor) -> Tensor:
    d, q = _split(x, 2, 16)
    return _half(d) * _real(_fields(q, 2), -1)


@_format("q4_0", 32, 18)
def _q4_0(x: Tensor) -> Tensor:
    d, q = _split(x, 2, 16)
    return _half(d) * _real(_fields(q, 4, 16), -8)


@_format("q4_1", 32, 20)
def _q4_1(x: Tensor) -> Tensor:
    d, m, q = _split(x, 2, 2, 16)
    return _scaled(_half(d), _fields(q, 4, 16), _half(m))


@_format("q5_0", 32, 22)
def _q5_0(x: Tensor) -> Tensor:
    d, high, q = _split(x, 2, 4, 16)
    return _half(d) * _real(_joined(_fields(q, 4, 16), _fields(high, 1), 4), -16)


@_format("q5_1", 32, 24)
def _q5_1(x: Tensor) -> Tensor:
    d, m, high, q = _split(x, 2, 2, 4, 16)
    return _scaled(_half(d), _joined(_fields(q, 4, 16), _fields(high, 1), 4), _half(m))


@_format("q8_0", 32, 34)
def _q8_0(x: Tensor) -> Tensor:
    d, q = _split(x, 2, 32)
    return _half(d) * _real(_signed(q))


@_format("q8_1", 32, 36)
def _q8_1(x: Tensor) -> Tensor:
    d, _sum, q = _split(x, 2, 2, 32)
    return _half(d) * _real(_signed(q))


@_format("q2_k", 256, 84)
def _q2_k(x: Tensor) -> Tensor:
    scales, q, d, m = _split(x, 16, 64, 2, 2)
    offsets = _half(m) * _real(_bits(scales, 4, 4))
    return _scaled(_half(d) * _real(_bits(scales, 0, 4)), _fields(q, 2, 32), -offsets)


@_format("q3_k", 256, 110)
def _q3_k(x: Tensor) -> Tensor:
    high, q, low_scales, high_scales, d = _split(x, 32, 64, 8, 4, 2)
    scales = _joined(_fields(low_scales, 4, 8), _fields(high_scales, 2, 4), 4)
    codes = _joined(_fields(q, 2, 32), _fields(high, 1, 32), 2)
    return _scaled(_half(d) * _real(scales, -32), _real(codes, -4))


def _with_six_bit_scales(head: Tensor, codes: Tensor) -> Tensor:
    """Of eight scales and eight minima, the last four borrow the top bits of the first four."""
    d, m, scales, minima, shared = _split(head, 2, 2, 4, 4, 4)

    def eight(first: Tensor, start: int) -> Tensor:
        last = _joined(_bits(shared, start, 4), _bits(first, 6, 2), 4)
        return _real(tensor_ops.concat([_bits(first, 0, 6), last], 1))

    return _scaled(_half(d) * eight(scales, 0), codes, -(_half(m) * eight(minima, 4)))


@_format("q4_k", 256, 144)
def _q4_k(x: Tensor) -> Tensor:
    head, q = _split(x, 16, 128)
    return _with_six_bit_scales(head, _fields(q, 4, 32))


@_format("q5_k", 256, 176)
def _q5_k(x: Tensor) -> Tensor:
    head, high, q = _split(x, 16, 32, 128)
    return _with_six_bit_scales(head, _joined(_fields(q, 4, 32), _fields(high, 1, 32), 4))


@_format("q6_k", 256, 210)
def _q6_k(x: Tensor) -> Tensor:
    q, high, scales, d = _split(x, 128, 64, 16, 2)
    codes = _joined(_fields(q, 4, 64), _fields(high, 2, 32), 4)
    return _scaled(_half(d) * _real(_signed(scales)), _real(codes, -32))


@_format("q8_k", 256, 292)
def _q8_k(x: Tensor) -> Tensor:
    d, q = _split(x, 4, 256)
    return _ieee(_long_words(d), 8, 23) * _real(_signed(q))


def _long_words(x: Tensor) -> Tensor:
    """Runs of four bytes as little-endian 32-bit numbers."""
    low, high = _split(_rows(cast(_words(x), paddle.int64), 2), 1, 1)
    return _rows(_joined(low, high, 16))


@_format("iq1_s", 256, 50)
def _iq1_s(x: Tensor) -> Tensor:
    d, q, high = _split(x, 2, 32, 16)
    high = _words(high)
    grid = _looked_up(_codebook("iq1s"), _joined(q, _fields(high, 3, count=4), 8))
    return _scaled(_odd(_half(d), _bits(high, 12, 3)), _shifted(grid, _bits(high, 15, 1)))


@_format("iq1_m", 256, 56)
def _iq1_m(x: Tensor) -> Tensor:
    q, high, scales = _split(x, 32, 16, 8)
    high, scales = _fields(high, 4), _words(scales)
    # The block's own scale is spread over the top four bits of four words.
    lower, upper = _split(_rows(_bits(scales, 12, 4), 2), 1, 1)
    d = _half(_rows(_joined(lower, upper, 4)))
    grid = _looked_up(_codebook("iq1s"), _joined(q, _bits(high, 0, 3), 8))
    return _scaled(_odd(d, _fields(scales, 3, count=4)), _shifted(grid, _bits(high, 3, 1)))


def _shifted(grid: Tensor, down: Tensor) -> Tensor:
    shifts = _looked_up([0.125, -0.125], down)
    return _rows(_rows(grid, grid.shape[1] // down.shape[1]) + _rows(shifts, 1))


def _with_packed_signs(d: Tensor, grid: Tensor, extra: Tensor, factor: float) -> Tensor:
    """Each 32 values share a 32-bit word of four sign codes and a scale."""
    words = _long_words(extra)
    scales = _odd(_half(d), _bits(words, 28, 4), factor)
    return _scaled(scales, grid * _even_signs(_fields(words, 7, count=4)))


@_format("iq2_xxs", 256, 66)
def _iq2_xxs(x: Tensor) -> Tensor:
    d, groups = _split(x, 2, 64)
    q, extra = _split(_rows(groups, 8), 4, 4)
    return _with_packed_signs(d, _looked_up(_codebook("iq2xxs"), q), extra, 1 / 8)


@_format("iq2_xs", 256, 74)
def _iq2_xs(x: Tensor) -> Tensor:
    d, q, scales = _split(x, 2, 64, 8)
    q = _words(q)
    values = _looked_up(_codebook("iq2xs"), _bits(q, 0, 9)) * _even_signs(_bits(q, 9, 7))
    return _scaled(_odd(_half(d), _fields(scales, 4), 1 / 8), values)


@_format("iq2_s", 256, 82)
def _iq2_s(x: Tensor) -> Tensor:
    d, q, signs, high, scales = _split(x, 2, 32, 32, 8, 8)
    grid = _looked_up(_codebook("iq2s"), _joined(q, _fields(high, 2), 8))
    return _scaled(_odd(_half(d), _fields(scales, 4), 1 / 8), grid * _signs(_fields(signs, 1)))


@_format("iq3_xxs", 256, 98)
def _iq3_xxs(x: Tensor) -> Tensor:
    d, q, extra = _split(x, 2, 64, 32)
    return _with_packed_signs(d, _looked_up(_codebook("iq3xxs"), q), extra, 1 / 4)


@_format("iq3_s", 256, 110)
def _iq3_s(x: Tensor) -> Tensor:
    d, q, high, signs, scales = _split(x, 2, 64, 8, 32, 4)
    grid = _looked_up(_codebook("iq3s"), _joined(q, _fields(high, 1), 8))
    return _scaled(_odd(_half(d), _fields(scales, 4)), grid * _signs(_fields(signs, 1)))


@_format("iq4_nl", 32, 18)
def _iq4_nl(x: Tensor) -> Tensor:
    d, q = _split(x, 2, 16)
    return _half(d) * _looked_up(_IQ4_LEVELS, _fields(q, 4, 16))


@_format("iq4_xs", 256, 136)
def _iq4_xs(x: Tensor) -> Tensor:
    d, high_scales, low_scales, q = _split(x, 2, 2, 4, 128)
    scales = _joined(_fields(low_scales, 4), _fields(high_scales, 2), 4)
    return _scaled(_half(d) * _real(scales, -32), _looked_up(_IQ4_LEVELS, _fields(q, 4, 16)))


@_format("tq1_0", 256, 54)
def _tq1_0(x: Tensor) -> Tensor:
    *runs, d = _split(x, 32, 16, 4, 2)
    trits = []
    for run, count in zip(runs, (5, 5, 4), strict=True):
        # A byte is a fraction of 256, whose digits in base 3 are the codes.
        powers = constant([[3 ** (place + 1)] for place in range(count)], run.dtype)
        trits.append(_rows(_rows(run, run.shape[1]) * powers // like(run, 256) % like(run, 3)))
    return _half(d) * _real(tensor_ops.concat(trits, 1), -1)


@_format("tq2_0", 256, 66)
def _tq2_0(x: Tensor) -> Tensor:
    q, d = _split(x, 64, 2)
    return _half(d) * _real(_fields(q, 2, 32), -1)


@_format("mxfp4", 32, 17)
def _mxfp4(x: Tensor) -> Tensor:
    exponent, q = _split(x, 1, 16)
    d = _looked_up([2.0 ** (e - 128) for e in range(256)], exponent)
    return d * _looked_up(_FP4_LEVELS, _fields(q, 4, 16))


@_format("nvfp4", 64, 36)
def _nvfp4(x: Tensor) -> Tensor:
    scales, q = _split(x, 4, 32)
    # Scales are 8-bit floats whose sign is ignored. The byte 127, a NaN, counts as 0.
    table = [(m + 8 * (e > 0)) * 2.0 ** (max(e, 1) - 11) for e in range(16) for m in range(8)] * 2
    table[127] = 0
    return _scaled(_looked_up(table, scales), _looked_up(_FP4_LEVELS, _fields(q, 4, 8)))
