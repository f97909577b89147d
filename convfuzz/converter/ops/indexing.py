"""Ops that read or write the elements that another tensor points at.

Most view the data as a table of rows and turn the indices into row numbers, so that one kernel
serves every rank.
"""

from __future__ import annotations

import paddle
from paddle import Tensor, _C_ops

from convfuzz.converter.registry import Node, lowers
from convfuzz.converter.sizes.arithmetic import Dim, Sym, equals, product
from convfuzz.converter.tensor import tensor_ops
from convfuzz.converter.tensor.constants import like
from convfuzz.converter.tensor.dims import Int, checked_axis, dims, is_empty, require_shape
from convfuzz.converter.tensor.dtypes import cast, is_float
from convfuzz.converter.tensor.mode import exporting, tracing
from convfuzz.converter.tensor.positions import (
    along,
    flat,
    positions,
    progression,
    require_within,
)
from convfuzz.converter.tensor.symbols import require, scalar, static

_REDUCTION_SINCE = {"none": 9, "add": 16, "mul": 16, "max": 18, "min": 18, "mean": 29}


@lowers("Gather", versions=(1, 13))
def gather(data: Tensor, indices: Tensor, *, axis: int) -> Tensor:
    axis = checked_axis(axis, data.ndim)
    shape = dims(data)
    # Paddle checks the range too, except on an empty tensor, where it returns stale memory.
    if not tracing() or min(data.shape) < 1:
        require_within(indices, -shape[axis], shape[axis] - 1, "index")
    taken = tensor_ops.take(data, flat(indices), axis)
    return tensor_ops.reshape(taken, [*shape[:axis], *dims(indices), *shape[axis + 1 :]])


@lowers("GatherElements", versions=(11, 13))
def gather_elements(data: Tensor, indices: Tensor, *, axis: int) -> Tensor:
    offsets = _element_offsets(data, indices, axis)
    return tensor_ops.reshape(tensor_ops.take(flat(data), offsets, 0), dims(indices))


def _element_offsets(data: Tensor, indices: Tensor, axis: int) -> Tensor:
    """For each index, the place in the flattened data of the element that it points at."""
    axis, rank = checked_axis(axis, data.ndim), data.ndim
    require(indices.ndim == rank, f"the indices have rank {indices.ndim} and the data {rank}")
    shape, counts = dims(data), dims(indices)
    offsets = positions(indices, shape[axis]) * scalar(product(shape[axis + 1 :]))
    for other, (size, count) in enumerate(zip(shape, counts, strict=True)):
        if other == axis:
            continue
        require(count <= size, f"the indices are longer than the data on axis {other}")
        if not equals(count, 1):
            stride = product(shape[other + 1 :])
            offsets = offsets + along(progression(0, count, stride), other, rank)
    return tensor_ops.reshape(offsets, [product(counts)])


@lowers("GatherND", versions=(11, 29))
def gather_nd(data: Tensor, indices: Tensor, *, batch_dims: int = 0) -> Tensor:
    require(
        0 <= batch_dims < min(data.ndim, indices.ndim),
        f"batch_dims {batch_dims} is out of range for ranks {data.ndim} and {indices.ndim}",
    )
    shape, counts = dims(data), dims(indices)
    require(not equals(counts[-1], 0), "the index tuples are empty")
    require_shape("the indices", indices, [*shape[:batch_dims], *counts[batch_dims:]])
    length = static(counts[-1], "the length of the index tuples, since it decides a rank")
    rank = batch_dims + length
    if exporting() and not batch_dims and rank <= data.ndim and not is_empty(shape, counts):
        return tensor_ops.shaped(_C_ops.gather_nd(data, indices), [*counts[:-1], *shape[rank:]])
    rows = _tuple_rows(shape, indices, batch_dims, length)
    return tensor_ops.reshape(
        tensor_ops.take(_table(data, rank), rows, 0), [*counts[:-1], *shape[rank:]]
    )


def _tuple_rows(shape: list[Dim], indices: Tensor, batch_dims: int, length: int) -> Tensor:
    """The row of `_table(data, batch_dims + length)` that each index tuple points at."""
    counts, rank = dims(indices)[:-1], batch_dims + length
    require(rank <= len(shape), f"the indices address {rank} axes of {len(shape)}")
    batches, each = product(counts[:batch_dims]), product(counts[batch_dims:])
    tuples = tensor_ops.reshape(indices, [batches * each, length])
    if exporting() and length and not batch_dims and not is_empty(shape, counts):
        # Paddle's kernel checks the range, and takes a tenth of the ops.
        numbers = tensor_ops.reshape(tensor_ops.arange(product(shape[:rank])), shape[:rank])
        return tensor_ops.shaped(_C_ops.gather_nd(numbers, tuples), [each])
    rows = flat(tensor_ops.expand(along(tensor_ops.arange(batches), 0, 2), [batches, each]))
    for place, size in enumerate(shape[batch_dims:rank]):
        rows = rows * scalar(size) + positions(flat(tensor_ops.narrow(tuples, 1, place, 1)), size)
    return tensor_ops.shaped(rows, [batches * each])


def _table(x: Tensor, rank: int) -> Tensor:
    """`x` as a matrix with a row for each position in its first `rank` axes."""
    shape = dims(x)
    return tensor_ops.reshape(x, [product(shape[:rank]), product(shape[rank:])])


@lowers("Scatter", versions=(9, 11))
@lowers("ScatterElements", versions=(11, 29))
def scatter_elements(
    data: Tensor,
    indices: Tensor,
    updates: Tensor,
    *,
    axis: int,
    reduction: str = "none",
    node: Node,
) -> Tensor:
    _check_reduction(reduction, node)
    require_shape("the updates", updates, dims(indices))
    return _scattered(data, data.ndim, _element_offsets(data, indices, axis), updates, reduction)


@lowers("ScatterND", versions=(11, 29))
def scatter_nd(
    data: Tensor, indices: Tensor, updates: Tensor, *, reduction: str = "none", node: Node
) -> Tensor:
    _check_reduction(reduction, node)
    require(min(data.ndim, indices.ndim) > 0, "the data and the indices must not be scalars")
    shape, (*counts, length) = dims(data), dims(indices)
    if isinstance(length, Sym):
        # An export does not know the length of the tuples, but the ranks give it away.
        length = len(counts) + data.ndim - updates.ndim
    require_shape("the updates", updates, [*counts, *shape[length:]])
    return _scattered(data, length, _tuple_rows(shape, indices, 0, length), updates, reduction)


@lowers("TensorScatter", versions=(24, 24))
def tensor_scatter(
    cache: Tensor, update: Tensor, write_indices: Tensor | None = None, *, axis: int, mode: str
) -> Tensor:
    axis = checked_axis(axis, cache.ndim)
    require(axis > 0, "the sequence axis must not be the batch axis")
    require(mode in ("linear", "circular"), f"mode {mode!r} is neither linear nor circular")
    require(update.ndim == cache.ndim, "the update and the cache differ in rank")
    shape, length = dims(cache), dims(update)[axis]
    size = shape[axis]
    require_shape("the update", update, [*shape[:axis], length, *shape[axis + 1 :]])
    require(length <= size, "the update is longer than the cache")
    places = tensor_ops.arange(length)
    if write_indices is not None:
        require_shape("write_indices", write_indices, shape[:1])
        if mode == "linear":
            require_within(write_indices, 0, size - length, "write index")
        else:
            # Reduced first, so that the sum cannot overflow.
            write_indices = _wrapped(write_indices, size)
        places = along(write_indices, 0, 3) + places
        places = positions(places, size) if mode == "linear" else _wrapped(places, size)
    starts = progression(0, product(shape[:axis]), size)
    rows = tensor_ops.reshape(starts, [shape[0], product(shape[1:axis]), 1]) + places
    rows = tensor_ops.reshape(rows, [product(shape[:axis]) * length])
    return _scattered(cache, axis + 1, rows, update, "none")


def _wrapped(places: Tensor, size: Dim) -> Tensor:
    return _C_ops.remainder(places, scalar(size + (size == 0)))


def _check_reduction(reduction: str, node: Node) -> None:
    known = [name for name, since in _REDUCTION_SINCE.items() if since <= node.version]
    require(reduction in known, f"reduction {reduction!r} is not one of {', '.join(known)}")


def _scattered(data: Tensor, rank: int, rows: Tensor, updates: Tensor, reduction: str) -> Tensor:
    """`data` with the updates merged into these rows of `_table(data, rank)`."""
    if 0 in data.shape or 0 in updates.shape:
        return data
    table = _table(data, rank)
    updates = tensor_ops.reshape(updates, [dims(rows)[0], dims(table)[1]])
    if reduction == "none":
        table = _C_ops.scatter(table, rows, updates, True)
    elif reduction == "add":
        table = _added(table, rows, updates)
    elif reduction == "mul":
        table = _multiplied(table, rows, updates)
    elif reduction == "mean":
        table = _averaged(table, rows, updates)
    else:
        table = _extreme(table, rows, updates, "amax" if reduction == "max" else "amin")
    return tensor_ops.reshape(table, dims(data))


def _added(table: Tensor, rows: Tensor, updates: Tensor) -> Tensor:
    return _C_ops.scatter_nd_add(table, along(rows, 0, 2), updates)


def _put(table: Tensor, rows: Tensor, updates: Tensor, reduction: str) -> Tensor:
    indices = tensor_ops.expand(along(rows, 0, 2), dims(updates))
    return _C_ops.put_along_axis(table, indices, updates, 0, reduction, True)


def _multiplied(table: Tensor, rows: Tensor, updates: Tensor) -> Tensor:
    if tracing() or (table.stop_gradient and updates.stop_gradient):
        return _put(table, rows, updates, "mul")
    # Paddle's gradient divides the product by each factor, so the zeros are multiplied in apart.
    # Only a zero that is alone in its group has a gradient.
    zero, one = like(table, 0), like(table, 1)
    old, new = table == zero, updates == zero
    others = _put(
        tensor_ops.where(old, one, table), rows, tensor_ops.where(new, one, updates), "mul"
    )
    zeros = _added(tensor_ops.where(old, table, zero), rows, tensor_ops.where(new, updates, zero))
    count = _added(like(table, old), rows, like(table, new))
    return others * tensor_ops.where(count == one, zeros, like(table, count == zero))


def _extreme(table: Tensor, rows: Tensor, updates: Tensor, reduction: str) -> Tensor:
    result = _put(table, rows, updates, reduction)
    if not is_float(table):
        return result
    # Paddle keeps a NaN of the data, but skips one among the updates.
    return _added(result, rows, tensor_ops.where(_C_ops.isnan(updates), updates, like(table, 0)))


def _averaged(table: Tensor, rows: Tensor, updates: Tensor) -> Tensor:
    """Each term is divided by the size of its group first, so that no sum overflows."""
    wide = paddle.float64 if is_float(table) else paddle.int64
    old, new = cast(table, wide), cast(updates, wide)
    ones = [tensor_ops.full([dims(x)[0], 1], 1, wide) for x in (table, updates)]
    counts = _added(ones[0], rows, ones[1])
    shares = tensor_ops.take(counts, rows, 0)
    if is_float(table):
        return _added(old / counts, rows, new / shares)
    wholes = _added(_C_ops.floor_divide(old, counts), rows, _C_ops.floor_divide(new, shares))
    rests = _added(_C_ops.remainder(old, counts), rows, _C_ops.remainder(new, shares))
    return wholes + _C_ops.floor_divide(rests, counts)


@lowers("Compress", versions=(9, 28))
def compress(data: Tensor, condition: Tensor, *, axis: int | None = None) -> Tensor:
    require(condition.ndim == 1, f"the condition must have rank 1, not {condition.ndim}")
    chosen = flat(_C_ops.nonzero(condition))
    return gather(flat(data) if axis is None else data, chosen, axis=axis or 0)


@lowers("NonZero", versions=(9, 13))
def non_zero(x: Tensor) -> Tensor:
    if x.ndim == 0:
        return tensor_ops.full([0, dims(_C_ops.nonzero(flat(x)))[0]], 0, paddle.int64)
    return tensor_ops.transpose(_C_ops.nonzero(x), [1, 0])


@lowers("OneHot", versions=(9, 28))
def one_hot(indices: Tensor, depth: Int, values: Tensor, *, axis: int, node: Node) -> Tensor:
    rank = indices.ndim + 1
    axis = checked_axis(axis, rank)
    require(depth >= 0, f"depth {depth} is negative")
    require_shape("values", values, [2])
    indices = tensor_ops.unsqueeze(cast(indices, paddle.int64), axis)
    if node.version >= 11:
        indices = indices + cast(indices < scalar(0), paddle.int64) * scalar(depth)
    shape = dims(indices)
    shape[axis] = depth
    hot = tensor_ops.shaped(indices == along(tensor_ops.arange(depth), axis, rank), shape)
    off, on = (tensor_ops.narrow(values, 0, place, 1) for place in (0, 1))
    return tensor_ops.where(hot, on, off)
