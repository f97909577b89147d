"""onnxruntime's products and gathers with weights that are quantised block by block."""

from __future__ import annotations

from collections.abc import Sequence

import paddle
from paddle import Tensor, _C_ops

from convfuzz.converter.errors import ModelError
from convfuzz.converter.ops.ort_activations import biased
from convfuzz.converter.registry import Node, lowers
from convfuzz.converter.sizes.arithmetic import Dim, ceil_div, greatest
from convfuzz.converter.tensor import tensor_ops
from convfuzz.converter.tensor.constants import constant, like
from convfuzz.converter.tensor.dims import checked_axis, dims, require_broadcast, require_shape
from convfuzz.converter.tensor.dtypes import cast, is_float, widened
from convfuzz.converter.tensor.mode import tracing
from convfuzz.converter.tensor.positions import along, flat, require_within
from convfuzz.converter.tensor.products import matmul
from convfuzz.converter.tensor.symbols import scalar

_FP4 = (0, 1 / 192, 2 / 3, 1, 1 / 3, 1 / 2, 1 / 6, 1 / 4)
_NF4 = (
    *(-1.0, -0.6961928009986877, -0.5250730514526367, -0.39491748809814453),
    *(-0.28444138169288635, -0.18477343022823334, -0.09105003625154495, 0.0),
    *(0.07958029955625534, 0.16093020141124725, 0.24611230194568634, 0.33791524171829224),
    *(0.44070982933044434, 0.5626170039176941, 0.7229568362236023, 1.0),
)
_CODEBOOKS: dict[int, Sequence[float]] = {0: (*_FP4, *(-value for value in _FP4)), 1: _NF4}
"""What each 4-bit code stands for, by quant_type."""


def _decoded(packed: Tensor, table: Sequence[Sequence[float]]) -> Tensor:
    """Each byte as its row of the table, which lengthens the last axis."""
    *leading, length = dims(packed)
    values = tensor_ops.take(constant(table, paddle.float32), flat(widened(packed)), 0)
    return tensor_ops.reshape(values, [*leading, length * len(table[0])])


def _codes_by_byte(bits: int, centre: int = 0) -> list[list[int]]:
    """Low bits first, and each less `centre`."""
    if bits not in (2, 4, 8):
        raise ModelError(f"bits must be 2, 4 or 8, but is {bits}")
    shifts = range(0, 8, bits)
    return [[(byte >> shift) % 2**bits - centre for shift in shifts] for byte in range(256)]


def unpacked(packed: Tensor, bits: int, count: Dim | None = None) -> Tensor:
    """The first `count` codes of each row of bytes, as float32."""
    if bits == 8:
        return cast(packed, paddle.float32)
    codes = _decoded(packed, _codes_by_byte(bits))
    return codes if count is None else tensor_ops.narrow(codes, codes.ndim - 1, 0, count)


def _blocks(count: Dim, block_size: int) -> Dim:
    if block_size < 1:
        raise ModelError(f"block_size must be positive, but is {block_size}")
    return ceil_div(count, block_size)


def _by_rows(a: Tensor, weights: Tensor) -> Tensor:
    """`a` times weights that have a row for each output."""
    if tracing():  # An export folds the transpose, and fuses only a plain product.
        return matmul(a, tensor_ops.transpose(weights, [1, 0]))
    return matmul(a, weights, flip_b=True)


@lowers("com.microsoft.MatMulNBits", versions=(1, 1))
def matmul_nbits(
    a: Tensor,
    b: Tensor,
    scales: Tensor,
    zero_points: Tensor | None = None,
    g_idx: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    K: int,
    N: int,
    bits: int,
    block_size: int,
    accuracy_level: int,  # The least accuracy that will do, and float32 is the greatest.
) -> Tensor:
    if 0 in b.shape:  # The mark of a projection that is left out.
        return biased(tensor_ops.full([*dims(a)[:-1], N], 0, a.dtype), bias)
    blocks = _blocks(K, block_size)

    def spread(values: Tensor) -> Tensor:
        """Older quantisers write a flat vector."""
        if g_idx is None:
            return tensor_ops.reshape(values, [N, blocks, 1, 1])
        return tensor_ops.take(tensor_ops.reshape(values, [N, blocks]), groups, 1)

    # An export dequantises as it loads, in time that goes with the number of steps.
    table = _codes_by_byte(bits, 2 ** (bits - 1) if zero_points is None else 0)
    packed = tensor_ops.reshape(b, [N, blocks, block_size * bits // 8])
    codes = _C_ops.embedding(packed, constant(table, paddle.float32), -1, False)
    if g_idx is not None:
        # It may have an entry for the padding of the last block too.
        groups = tensor_ops.narrow(flat(g_idx), 0, 0, K)
        require_within(groups, 0, blocks - 1, "group index")
        codes = tensor_ops.narrow(tensor_ops.reshape(codes, [N, blocks * block_size]), 1, 0, K)
    if zero_points is not None:
        if not is_float(zero_points):
            rows = tensor_ops.reshape(zero_points, [N, ceil_div(blocks * bits, 8)])
            zero_points = unpacked(rows, bits, blocks)
        codes = _C_ops.subtract(codes, spread(zero_points))
    weights = _C_ops.multiply(codes, spread(scales))
    if g_idx is None:
        weights = tensor_ops.narrow(tensor_ops.reshape(weights, [N, blocks * block_size]), 1, 0, K)
    return biased(_by_rows(a, weights), bias)


@lowers("com.microsoft.MatMulBnb4", versions=(1, 1))
def matmul_bnb4(
    a: Tensor,
    b: Tensor,
    absmax: Tensor,
    *,
    K: int,
    N: int,
    block_size: int,
    quant_type: int,
    transB: int,
    training_mode: int,  # It only keeps onnxruntime from reusing a buffer.
) -> Tensor:
    if (book := _CODEBOOKS.get(quant_type)) is None:
        raise ModelError(f"quant_type must be 0 or 1, but is {quant_type}")
    blocks, length = _blocks(N * K, block_size), ceil_div(N * K, 2)
    packed = tensor_ops.reshape(b, [length])
    if missing := blocks * block_size // 2 - length:
        packed = tensor_ops.concat([packed, tensor_ops.full([missing], 0, packed.dtype)], 0)
    # Here the high bits of a byte come first.
    values = _decoded(packed, [[high, low] for high in book for low in book])
    values = tensor_ops.reshape(values, [blocks, block_size])
    values = flat(_C_ops.multiply(values, tensor_ops.reshape(absmax, [blocks, 1])))
    weights = tensor_ops.reshape(tensor_ops.narrow(values, 0, 0, N * K), [N, K])
    return _by_rows(a, weights) if transB else matmul(a, weights)


@lowers("com.microsoft.GatherBlockQuantized", versions=(1, 1), widen=False)
@lowers("convfuzz.com.microsoft.GatherBlockQuantized", versions=(1, 1), widen=False)
def gather_block_quantized(
    data: Tensor,
    indices: Tensor,
    scales: Tensor,
    zero_points: Tensor | None = None,
    *,
    bits: int,
    block_size: int,
    gather_axis: int,
    quantize_axis: int,
    node: Node,
) -> Tensor:
    # The model's uint8 is packed. A 4-bit or float8 dtype is carried with one code in an element.
    packed = not node.op.startswith("convfuzz.")
    axis, blocked = checked_axis(gather_axis, data.ndim), checked_axis(quantize_axis, data.ndim)
    shape = dims(data)
    if packed:
        shape[-1] *= 8 // max(bits, 1)
    size, blocks = shape[axis], list(shape)
    blocks[blocked] = _blocks(shape[blocked], block_size) if block_size else 1
    if is_float(data):
        require_broadcast("scales", scales, blocks)
    else:
        require_shape("scales", scales, blocks)
    ids = flat(cast(indices, paddle.int64))
    places = _C_ops.remainder(ids, scalar(greatest(size, 1)))
    places = tensor_ops.shaped(places, dims(ids))

    def block_of(positions: Tensor) -> Tensor:
        found = _C_ops.floor_divide(positions, scalar(block_size or greatest(shape[blocked], 1)))
        return tensor_ops.shaped(found, dims(positions))

    def picked(x: Tensor, at: Tensor) -> Tensor:
        # A table is large, so it is widened after the gather where Paddle has the kernel.
        return widened(tensor_ops.take(widened(x) if axis or is_float(x) else x, at, axis))

    def spread(x: Tensor, unpack: bool = False) -> Tensor:
        x = picked(x, block_of(places) if axis == blocked else places)
        x = unpacked(x, bits, blocks[-1]) if unpack else cast(x, paddle.float32)
        if axis == blocked:
            return x
        return tensor_ops.take(x, block_of(tensor_ops.arange(shape[blocked])), blocked)

    if packed and (axis != 0 or blocked != data.ndim - 1 or axis == blocked):
        raise ModelError("uint8 data is gathered along its first axis and quantised along its last")
    y = picked(data, places)
    y = unpacked(y, bits) if packed else cast(y, paddle.float32)
    if zero_points is not None:
        y = _C_ops.subtract(y, spread(zero_points, packed))
    elif packed:
        y = _C_ops.subtract(y, like(y, 2 ** (bits - 1)))
    y = _C_ops.multiply(y, spread(tensor_ops.expand(scales, blocks) if is_float(data) else scales))
    y = tensor_ops.shaped(y, [*shape[:axis], *dims(ids), *shape[axis + 1 :]])
    # Unlike Gather, it gives zeros for an index that is out of range.
    inside = _C_ops.logical_and(ids >= scalar(-size), ids < scalar(size))
    y = tensor_ops.where(along(tensor_ops.shaped(inside, dims(ids)), axis, y.ndim), y, like(y, 0))
    y = tensor_ops.reshape(y, [*shape[:axis], *dims(indices), *shape[axis + 1 :]])
    return cast(y, scales.dtype)
