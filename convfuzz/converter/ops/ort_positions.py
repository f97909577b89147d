"""The rotary embedding of multimodal decoders, in which a token has a time, a row and a column."""

from __future__ import annotations

from collections.abc import Sequence

from paddle import Tensor

from convfuzz.converter.errors import ModelError, UnsupportedError
from convfuzz.converter.ops.attention import rotary_embedding
from convfuzz.converter.registry import lowers
from convfuzz.converter.tensor import tensor_ops
from convfuzz.converter.tensor.constants import constant
from convfuzz.converter.tensor.dims import dims, require_shape
from convfuzz.converter.tensor.positions import flat, require_within
from convfuzz.converter.tensor.symbols import scalar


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
