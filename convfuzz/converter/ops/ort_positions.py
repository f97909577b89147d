"""onnxruntime's rotary embeddings, by one position for each token or by three."""

from __future__ import annotations

from collections.abc import Sequence

from paddle import Tensor

from convfuzz.converter.errors import ModelError, UnsupportedError
from convfuzz.converter.ops.attention import rotary_embedding
from convfuzz.converter.ops.ort_attention import head_size, joined_heads
from convfuzz.converter.registry import lowers
from convfuzz.converter.sizes.arithmetic import Dim, product, same
from convfuzz.converter.tensor import tensor_ops
from convfuzz.converter.tensor.constants import constant
from convfuzz.converter.tensor.dims import dims, require_shape
from convfuzz.converter.tensor.positions import flat, require_within
from convfuzz.converter.tensor.symbols import require, scalar


def rotated(x: Tensor, ids: Tensor, cos: Tensor, sin: Tensor, interleaved: int) -> Tensor:
    """`x` is [batch, heads, length, size]. The caches' width says how much of a head turns."""
    size, turned = dims(x)[3], 2 * dims(cos)[-1]
    require(turned <= size, f"cannot rotate {turned} elements of a head of {size}")
    part = tensor_ops.narrow(x, 3, 0, turned)
    y = rotary_embedding(part, cos, sin, ids, interleaved=interleaved, rotary_embedding_dim=0)
    if part is x:
        return y
    y = tensor_ops.concat([y, tensor_ops.narrow(x, 3, turned, size - turned)], 3)
    return tensor_ops.shaped(y, dims(x))


def counted_from(starts: Tensor, length: Dim) -> Tensor:
    """[rows, length]: the positions that follow each start."""
    column = tensor_ops.unsqueeze(flat(starts), 1)
    return tensor_ops.shaped(column + tensor_ops.arange(length), [dims(column)[0], length])


def leading(x: Tensor, shape: Sequence[Dim]) -> Tensor:
    """The first elements of `x`, in a shape that has no more."""
    if all(map(same, dims(x), shape)):
        return x
    return tensor_ops.reshape(tensor_ops.narrow(flat(x), 0, 0, product(shape)), shape)


@lowers("com.microsoft.RotaryEmbedding", versions=(1, 1))
def rotary_embedding_from_offset(
    x: Tensor,
    position_ids: Tensor,
    cos_cache: Tensor,
    sin_cache: Tensor,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    scale: float = 1,
) -> Tensor:
    if scale != 1:
        raise UnsupportedError("the attribute scale is not supported")
    require_shape("cos_cache", cos_cache, [None, None])
    require_shape("sin_cache", sin_cache, dims(cos_cache))
    if packed := x.ndim != 4:
        require_shape("the input", x, [None] * 3)
        batch, length, width = dims(x)
        size = 2 * dims(cos_cache)[1]
        if rotary_embedding_dim or num_heads:
            size = head_size("the input", width, num_heads)
        x = tensor_ops.reshape(x, [batch, length, width // size, size])
        x = tensor_ops.move_axis(x, 1, 2)
    if pairs := rotary_embedding_dim // 2:
        rows, width = dims(cos_cache)
        fits = (width == pairs) | (width == dims(x)[3] // 2)
        require(fits & (width >= pairs), f"caches of width {width} do not turn {pairs} pairs")
        # onnxruntime steps through a cache by the pairs that turn, even if its rows are wider.
        cos_cache, sin_cache = (leading(cache, [rows, pairs]) for cache in (cos_cache, sin_cache))
    if position_ids.ndim < 2:
        position_ids = counted_from(tensor_ops.reshape(position_ids, [1]), dims(x)[2])
    y = rotated(x, position_ids, cos_cache, sin_cache, interleaved)
    return joined_heads(y) if packed else y


def _streams(sections: Sequence[int], layout: int) -> list[int]:
    """For each column of the caches, which of a token's three positions picks its row."""
    if len(sections) != 3 or min(sections) < 0:
        raise ModelError(f"mrope_section must be three sizes, but is {list(sections)}")
    if layout == 0:
        return [stream for stream, size in enumerate(sections) for _ in range(size)]
    if layout == 1:
        return [i % 3 if i < 3 * sections[i % 3] else 0 for i in range(sum(sections))]
    raise ModelError(f"mrope_layout must be 0 or 1, but is {layout}")


@lowers("com.microsoft.MRotaryEmbedding", versions=(1, 1))
def multimodal_rotary_embedding(
    x: Tensor,
    position_ids: Tensor,
    cos_cache: Tensor,
    sin_cache: Tensor,
    *,
    mrope_section: Sequence[int],
    mrope_layout: int = 0,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    is_packed_batching: int = 0,
    scale: float = 1,
) -> Tensor:
    """A token has a time, a row and a column, and each turns its own share of the pairs."""
    if is_packed_batching or scale != 1:
        raise UnsupportedError("the attributes is_packed_batching and scale are not supported")
    require_shape("position_ids", position_ids, [3, None, None])
    require_shape("cos_cache", cos_cache, [None, width := sum(mrope_section)])
    require_shape("sin_cache", sin_cache, dims(cos_cache))
    require_within(position_ids, 0, dims(cos_cache)[0] - 1, "position")
    rows = tensor_ops.take(position_ids, constant(_streams(mrope_section, mrope_layout)), 0)
    rows = tensor_ops.move_axis(rows, 0, 2)
    places = flat(tensor_ops.shaped(rows * scalar(width) + tensor_ops.arange(width), dims(rows)))
    cos, sin = (
        tensor_ops.reshape(tensor_ops.take(flat(cache), places, 0), dims(rows))
        for cache in (cos_cache, sin_cache)
    )
    return rotary_embedding(
        x,
        cos,
        sin,
        interleaved=interleaved,
        rotary_embedding_dim=rotary_embedding_dim,
        num_heads=num_heads,
    )
