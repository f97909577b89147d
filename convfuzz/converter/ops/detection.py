"""Pooling over regions of interest, and non-maximum suppression."""

from __future__ import annotations

import math

import paddle
from paddle import Tensor, _C_ops

from convfuzz.converter.errors import ModelError
from convfuzz.converter.registry import lowers
from convfuzz.converter.sizes.arithmetic import Dim, Sym, equals, least
from convfuzz.converter.tensor import tensor_ops
from convfuzz.converter.tensor.constants import constant, known, like
from convfuzz.converter.tensor.dims import Int, dims, int_of, is_empty, require_shape
from convfuzz.converter.tensor.dtypes import cast
from convfuzz.converter.tensor.interpolation import (
    check_choice,
    clipped,
    is_inside,
    pixel_index,
    pixel_rows,
    rows_at,
    steps,
)
from convfuzz.converter.tensor.mode import nested, tracing
from convfuzz.converter.tensor.symbols import scalar
from convfuzz.converter.tensor.training import wants_gradient


@lowers("RoiAlign", versions=(10, 22))
def roi_align(
    x: Tensor,
    rois: Tensor,
    batch_indices: Tensor,
    *,
    mode: str,
    output_height: int,
    output_width: int,
    sampling_ratio: int,
    spatial_scale: float,
    coordinate_transformation_mode: str = "output_half_pixel",
) -> Tensor:
    transform, bins = coordinate_transformation_mode, [output_height, output_width]
    check_choice("mode", mode, ("avg", "max"))
    check_choice("coordinate_transformation_mode", transform, ("half_pixel", "output_half_pixel"))
    require_shape("rois", rois, [None, 4])
    require_shape("batch_indices", batch_indices, dims(rois)[:1])
    if sampling_ratio < 0:
        raise ModelError(f"sampling_ratio {sampling_ratio} is negative")
    shape = _pooled_shape(x, rois, batch_indices, bins)
    if is_empty(shape):
        return tensor_ops.full(shape, 0, x.dtype)
    shifted = transform == "half_pixel"
    rois = tensor_ops.reshape(rois, [shape[0], 4])
    # The gradient of Paddle's kernel samples other points than the kernel itself does.
    if mode == "avg" and x.dtype == paddle.float32 and not wants_gradient(x):
        y = _native_roi_align(x, rois, batch_indices, bins, spatial_scale, sampling_ratio, shifted)
        return tensor_ops.shaped(y, shape)

    corners = rois * like(rois, spatial_scale) - like(rois, 0.5 * shifted)
    tables = []
    for (start, end), count, size in zip(_spans(corners), bins, dims(x)[2:], strict=True):
        length = end - start if shifted else _C_ops.maximum(end - start, like(x, 1))
        tables.append(_sample_taps(start, length, count, size, sampling_ratio, mode))
    (rows, row_weights), (columns, column_weights) = tables
    weights = _C_ops.multiply(*_crossed(row_weights, column_weights))
    terms = _windows(x, batch_indices, rows, columns) * tensor_ops.unsqueeze(weights, 5)
    # For "max", ONNX's test case takes the greatest weighted corner, not the greatest sample.
    return _pooled(terms, shape, mode)


def _pooled_shape(x: Tensor, rois: Tensor, images: Tensor, bins: list[int]) -> list[Dim]:
    """The shape of the result, once the operands are checked."""
    require_shape("X", x, [None] * 4)
    if len(bins) != 2 or min(bins) < 1:
        raise ModelError(f"the output needs a positive height and width, but has {bins}")
    batch, channels, *sizes = dims(x)
    if not all(math.isfinite(value) for roi in known(rois) or () for value in roi):
        raise ModelError("a roi is not finite")
    for image in known(images) or ():
        if image < 0 or (isinstance(batch, int) and image >= batch):
            raise ModelError(f"batch index {image} is out of range")
        if is_empty(sizes):
            raise ModelError("an empty image has no region to pool")
    return [dims(rois)[0], channels, *bins]


def _native_roi_align(
    x: Tensor,
    rois: Tensor,
    images: Tensor,
    bins: list[int],
    scale: float,
    sampling_ratio: int,
    shifted: bool,
) -> Tensor:
    # Paddle makes indices of the corners without checking that they are finite.
    rois = tensor_ops.where(_C_ops.isfinite(rois), rois, like(rois, 0))
    sampled = None
    if shifted and not sampling_ratio:
        # A roi without area has no samples, and Paddle divides by their number.
        (top, bottom), (left, right) = _spans(rois * like(x, scale) - like(x, 0.5))
        sampled = tensor_ops.reshape((bottom > top) & (right > left), [dims(rois)[0], 1])
        rois = tensor_ops.where(
            sampled, rois, like(x, 1 / (scale or 1)) * constant([0, 0, 1, 1], x.dtype)
        )
    # It also wants the rois grouped by image.
    order = paddle.argsort(images, stable=True)
    belongs = steps(dims(x)[0], 0, 2, paddle.int64) == images
    counts = cast(paddle.sum(cast(belongs, paddle.int64), 1), paddle.int32)
    grouped = tensor_ops.take(rois, order, 0)
    y = paddle.vision.ops.roi_align(
        x, grouped, counts, (bins[0], bins[1]), scale, sampling_ratio or -1, shifted
    )
    y = y if equals(dims(x)[0], 1) else tensor_ops.take(y, paddle.argsort(order), 0)
    return (
        y if sampled is None else y * like(y, tensor_ops.reshape(sampled, [dims(rois)[0], 1, 1, 1]))
    )


def _spans(corners: Tensor) -> list[tuple[Tensor, Tensor]]:
    """From rows of [x1, y1, x2, y2], the starts and ends in height and width, as [roi, 1, 1]."""
    x1, y1, x2, y2 = (
        tensor_ops.unsqueeze(tensor_ops.narrow(corners, 1, i, 1), 2) for i in range(4)
    )
    return [(y1, y2), (x1, x2)]


def _most(counts: Tensor, at_least: int) -> Dim:
    """The greatest of some whole numbers, of which there may be none."""
    flat = _C_ops.flatten(cast(counts, paddle.int64), 0, -1)
    return int_of(paddle.max(tensor_ops.concat([flat, constant([at_least])], 0)))


def _sample_taps(
    start: Tensor, length: Tensor, bins: int, size: Dim, sampling_ratio: int, mode: str
) -> tuple[Tensor, Tensor]:
    """Along one axis, the pixels that each bin reads and their weights, as [roi, bin, tap]."""
    one, width = like(start, 1), length / like(start, bins)
    samples = like(start, sampling_ratio) if sampling_ratio else _C_ops.ceil(width)
    sample = steps(sampling_ratio or _most(samples, 1), 2, 3, start.dtype)
    divisor = _C_ops.maximum(samples, one)
    # A roi with fewer samples than others repeats its last, which an average must not count.
    offset = (_C_ops.minimum(sample, divisor - one) + like(start, 0.5)) * width / divisor
    source = start + steps(bins, 1, 3, start.dtype) * width + offset
    share = (
        like(start, sample < samples) / divisor if mode == "avg" else like(start, samples >= one)
    )
    share = share * like(start, is_inside(source, -1, scalar(size)))
    source = clipped(source, 0, scalar(size - 1))
    below = _C_ops.floor(source)
    fraction = source - below
    taps = pixel_index(tensor_ops.concat([below, below + one], 2), size)
    return taps, tensor_ops.concat([(one - fraction) * share, fraction * share], 2)


def _crossed(rows: Tensor, columns: Tensor) -> tuple[Tensor, Tensor]:
    """Tables of [roi, bin, tap], shaped to broadcast to [roi, bin, bin, tap, tap]."""
    (count, down, tall), (_, across, wide) = dims(rows), dims(columns)
    return (
        tensor_ops.reshape(rows, [count, down, 1, tall, 1]),
        tensor_ops.reshape(columns, [count, 1, across, 1, wide]),
    )


def _windows(x: Tensor, images: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    """The pixels of each bin, as [roi, bin, bin, tap, tap, channel]."""
    height, width = dims(x)[2:]
    rows = tensor_ops.reshape(images, [dims(rows)[0], 1, 1]) * scalar(height) + rows
    return rows_at(pixel_rows(x), _C_ops.add(*_crossed(rows * scalar(width), columns)))


def _pooled(windows: Tensor, shape: list[Dim], mode: str) -> Tensor:
    count, down, across, tall, wide, channels = dims(windows)
    flat = tensor_ops.reshape(windows, [count * down * across, tall * wide, channels])
    pooled = paddle.sum(flat, 1) if mode == "avg" else paddle.max(flat, 1)
    return tensor_ops.transpose(
        tensor_ops.reshape(pooled, [shape[0], *shape[2:], shape[1]]), [0, 3, 1, 2]
    )


@lowers("MaxRoiPool", versions=(1, 22))
def max_roi_pool(
    x: Tensor, rois: Tensor, *, pooled_shape: list[int], spatial_scale: float
) -> Tensor:
    """The spec only names the op, so bins are those of Fast R-CNN: whole pixels, ends included."""
    require_shape("rois", rois, [None, 5])
    images = cast(
        tensor_ops.reshape(tensor_ops.narrow(rois, 1, 0, 1), dims(rois)[:1]), paddle.int64
    )
    shape = _pooled_shape(x, rois, images, pooled_shape)
    if is_empty(shape):
        return tensor_ops.full(shape, 0, x.dtype)
    scaled = tensor_ops.narrow(rois, 1, 1, 4) * like(rois, spatial_scale)
    corners = cast(scaled + _C_ops.sign(scaled) * like(rois, 0.5), paddle.int64)
    one, taps, filled = scalar(1), [], []
    for (start, end), count, size in zip(_spans(corners), pooled_shape, dims(x)[2:], strict=True):
        length, bins = _C_ops.maximum(end - start + one, one), scalar(count)
        before = steps(count, 1, 3, paddle.int64) * length
        first = clipped(start + before // bins, 0, scalar(size))
        last = clipped(start + (before + length - one) // bins, -1, scalar(size - 1))
        # A bin that is narrower than others repeats its last pixel.
        reach = steps(_most(last - first + one, 1), 2, 3, paddle.int64)
        taps.append(clipped(_C_ops.minimum(first + reach, last), 0, scalar(size - 1)))
        filled.append(first <= last)
    y = _pooled(_windows(x, images, *taps), shape, "max")
    mask = _C_ops.logical_and(*_crossed(*filled))
    return tensor_ops.where(tensor_ops.reshape(mask, [shape[0], 1, *pooled_shape]), y, like(y, 0))


@lowers("NonMaxSuppression", versions=(10, 11))
def non_max_suppression(
    boxes: Tensor,
    scores: Tensor,
    max_output_boxes_per_class: Int | None = None,
    iou_threshold: Tensor | None = None,
    score_threshold: Tensor | None = None,
    *,
    center_point_box: int,
) -> Tensor:
    require_shape("boxes", boxes, [None, None, 4])
    require_shape("scores", scores, [dims(boxes)[0], None, dims(boxes)[1]])
    if center_point_box not in (0, 1):
        raise ModelError(f"center_point_box must be 0 or 1, but is {center_point_box}")
    overlap = like(boxes, 0) if iou_threshold is None else iou_threshold
    known_overlap = known(overlap)
    overlap = tensor_ops.reshape(overlap, [])
    while isinstance(known_overlap, list):
        known_overlap = known_overlap[0]
    if known_overlap is not None and not 0 <= known_overlap <= 1:
        raise ModelError(f"iou_threshold must be within [0, 1], but is {known_overlap}")
    batch, classes, count = dims(scores)
    limit = 0 if max_output_boxes_per_class is None else max_output_boxes_per_class
    if is_empty([batch, classes, count]) or (isinstance(limit, int) and limit <= 0):
        return tensor_ops.full([0, 3], 0, paddle.int64)

    # Each class of each image is one row, with its candidates first and the best of them foremost.
    lists = batch * classes
    scores = tensor_ops.reshape(scores.detach(), [lists, count])
    passes = scores == scores
    if score_threshold is not None:
        # The text removes lower scores only, but ONNX's own implementation removes equal ones too.
        passes = scores > tensor_ops.reshape(score_threshold, [])
    candidates = paddle.sum(cast(passes, paddle.int64), 1, keepdim=True)
    longest = _most(candidates, 0)
    if equals(longest, 0):
        return tensor_ops.full([0, 3], 0, paddle.int64)
    # Paddle sorts NaN as the greatest value, so the scores are negated to put it last.
    order = tensor_ops.narrow(paddle.argsort(-scores, 1, stable=True), 1, 0, longest)
    image = steps(lists, 0, 2, paddle.int64) // scalar(classes)
    corners = _corners(tensor_ops.reshape(boxes.detach(), [batch * count, 4]), center_point_box)
    ranked = rows_at(corners, image * scalar(count) + order)

    if equals(lists, 1) and known_overlap is not None:
        kept = _C_ops.nms(tensor_ops.reshape(ranked, [longest, 4]), known_overlap)
        kept = tensor_ops.shaped(kept, [-1]) if isinstance(longest, Sym) else kept
        kept = tensor_ops.narrow(kept, 0, 0, least(dims(kept)[0], limit))
    else:
        alive = steps(longest, 1, 2, paddle.int64) < candidates
        flags = _suppressed(ranked, alive, overlap, limit)
        kept = _C_ops.flatten(paddle.nonzero(tensor_ops.reshape(flags, [lists * longest])), 0, -1)
    row = kept // scalar(longest)
    box = tensor_ops.take(tensor_ops.reshape(order, [lists * longest]), kept, 0)
    return _C_ops.stack([row // scalar(classes), row % scalar(classes), box], 1)


def _corners(boxes: Tensor, center_point_box: int) -> Tensor:
    """Rows of the two least and then the two greatest coordinates."""
    first, second = tensor_ops.narrow(boxes, 1, 0, 2), tensor_ops.narrow(boxes, 1, 2, 2)
    if center_point_box:
        half = second * like(boxes, 0.5)
        return tensor_ops.concat([first - half, first + half], 1)
    return tensor_ops.concat([_C_ops.minimum(first, second), _C_ops.maximum(first, second)], 1)


def _suppressed(ranked: Tensor, alive: Tensor, overlap: Tensor, limit: Dim) -> Tensor:
    """Which boxes are selected. Each round selects the best that is left in every row at once."""
    lists, longest, _ = dims(ranked)
    sides = [
        tensor_ops.reshape(tensor_ops.narrow(ranked, 2, i, 1), [lists, longest]) for i in range(4)
    ]
    top, left, bottom, right = sides
    areas = (bottom - top) * (right - left)
    places, zero, most = steps(longest, 1, 2, paddle.int64), like(areas, 0), scalar(limit)

    def goes_on(done: Tensor, alive: Tensor, kept: Tensor) -> Tensor:
        return _C_ops.logical_and(done < most, paddle.sum(cast(alive, paddle.int64)) > scalar(0))

    def select(done: Tensor, alive: Tensor, kept: Tensor) -> list[Tensor]:
        best = paddle.argmax(cast(alive, paddle.int32), 1, keepdim=True)
        y1, x1, y2, x2, area = (_C_ops.take_along_axis(t, best, 1) for t in (*sides, areas))
        height = _C_ops.maximum(_C_ops.minimum(bottom, y2) - _C_ops.maximum(top, y1), zero)
        width = _C_ops.maximum(_C_ops.minimum(right, x2) - _C_ops.maximum(left, x1), zero)
        shared, chosen = height * width, (places == best) & alive
        leaves = chosen | (shared / (areas + area - shared) > overlap)
        return [done + scalar(1), alive & ~leaves, kept | chosen]

    state = [scalar(0), alive, alive & ~alive]
    if tracing():
        with nested():
            kept = paddle.static.nn.while_loop(goes_on, select, state)[2]
        return tensor_ops.shaped(kept, dims(alive))
    while goes_on(*state):
        state = select(*state)
    return state[2]
