"""Ops that rescale elements by statistics of their neighbours."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx import TensorProto

from convfuzz_strategies.drawing.node import NodeDraw
from convfuzz_strategies.drawing.operands import MAX_RANK
from convfuzz_strategies.ops.reductions import draw_axis, some_axes
from convfuzz_strategies.registry import recipe
from convfuzz_strategies.traits.view import Tensor

_EPSILONS = [1e-5, 1e-3, 0.5, 1e-12]


def _not_infinite(array: np.ndarray) -> np.ndarray:
    array[np.isinf(array)] = 1
    return array


def _image(
    node: NodeDraw, least_rank: int, min_size: int | Sequence[int] = 0, **more: Any
) -> Tensor:
    """The first input, which is often NCHW."""
    ranks = (least_rank, MAX_RANK) if node.pick("any_rank", (False, True), (1, 2)) else (4, 4)
    return node.input(ranks=ranks, min_size=min_size, **more)


@recipe("BatchNormalization", rounding="sums")
def batch_normalization(node: NodeDraw) -> None:
    data = _image(node, 1 if node.version >= 9 else 2)
    features = data.shape[1:2] if node.attr("spatial", [1, 0], default=1) else data.shape[1:]
    features = features or (1,)
    # Models mostly keep to one dtype, even where the schema allows several.
    mixed = node.version >= 14 and node.flag("mixed", one_in=4)
    dtype = None if mixed else data.dtype
    node.input(shape=features, dtype=dtype, fix=_not_infinite)
    node.input(shape=features, dtype=dtype)
    node.input(shape=features, dtype=dtype)
    node.input(shape=features, dtype=dtype, fix=np.abs)
    node.attr("epsilon", _EPSILONS)
    node.attr("momentum", [0.9, 0.25, 0.0, 1.0])
    if node.attr("training_mode", [0, 1] if data.array.size else [0]):
        running = [not node.flag(f"{name}.omitted", one_in=8) for name in ("mean", "var")]
        node.outputs([True, *running])
    else:
        node.outputs(1)


@recipe("InstanceNormalization", rounding="sums")
def instance_normalization(node: NodeDraw) -> None:
    channels = _image(node, 3).shape[1]
    node.input(shape=[channels], fix=_not_infinite)
    node.input(shape=[channels])
    node.attr("epsilon", _EPSILONS)


def _stashed_dtypes(node: NodeDraw, stash_types: Sequence[int]) -> list[str] | None:
    """Draw `stash_type`, and the dtypes of the data. None allows all.

    Results that are wider than the stash carry rounding errors which the spec leaves open, so few
    such cases can be decided, and few are drawn.
    """
    stash: int = TensorProto.FLOAT
    if node.optional("stash_type"):
        usual: dict[int, int] = {TensorProto.FLOAT: 24, TensorProto.DOUBLE: 18}
        weights = [usual.get(option, 1) for option in stash_types]
        stash = node.pick("stash_type", stash_types, weights)
        node.set("stash_type", stash)
    narrow = [dtype for dtype in node.dtypes("X") if dtype != "float64"]
    if stash == TensorProto.DOUBLE or not narrow or node.flag("any_dtype", one_in=8):
        return None
    return narrow


_STASH_TYPES = [TensorProto.FLOAT, TensorProto.DOUBLE, TensorProto.FLOAT16, TensorProto.BFLOAT16]


@recipe("GroupNormalization", rounding="sums")
def group_normalization(node: NodeDraw) -> None:
    dtypes = _stashed_dtypes(node, _STASH_TYPES)
    # Neither oracle takes an empty input, so few are drawn.
    least = 0 if node.flag("may_be_empty", one_in=5) else 1
    channels = _image(node, 2, min_size=(least, 1, least), dtype=dtypes).shape[1]
    divisors = [n for n in range(1, channels + 1) if channels % n == 0]
    weights = [1 if n in (1, channels) else 4 for n in divisors]
    node.set("num_groups", node.pick("num_groups", divisors, weights))
    node.input(shape=[channels])
    node.input(shape=[channels])
    node.attr("epsilon", _EPSILONS)


def _trailing(node: NodeDraw, data: Tensor) -> tuple[int, ...]:
    """Draw the first normalized axis. Returns the shape from there on."""
    node.attr("epsilon", _EPSILONS)
    return data.shape[draw_axis(node, data, -1) :]


def _weight(
    node: NodeDraw, name: str, row: Sequence[int], whole: Sequence[int], **more: Any
) -> None:
    if node.flag(f"{name}.broadcasts", one_in=3):
        node.input(name, broadcast_to=whole, **more)
    else:
        node.input(name, shape=row, **more)


@recipe("LayerNormalization", rounding="sums")
def layer_normalization(node: NodeDraw) -> None:
    dtypes = _stashed_dtypes(node, [TensorProto.FLOAT, TensorProto.BFLOAT16])
    data = node.input(ranks=(1, MAX_RANK), dtype=dtypes)
    row = _trailing(node, data)
    _weight(node, "Scale", row, data.shape)
    if node.optional("B"):
        _weight(node, "B", row, data.shape)
    # Without elements there are no statistics, but Y is still plainly empty.
    node.outputs(1 if 0 in row else None)


@recipe("RMSNormalization", rounding="sums")
def rms_normalization(node: NodeDraw) -> None:
    dtypes = _stashed_dtypes(node, _STASH_TYPES)
    data = node.input(ranks=(1, MAX_RANK), dtype=dtypes)
    row = _trailing(node, data)
    mixed = node.flag("mixed", one_in=5)
    _weight(node, "scale", row, data.shape, dtype=dtypes if mixed else data.dtype)


@recipe("LpNormalization", rounding="sums")
def lp_normalization(node: NodeDraw) -> None:
    draw_axis(node, node.input(ranks=(1, MAX_RANK)), -1)
    node.attr("p", [2, 1])


@recipe("MeanVarianceNormalization", rounding="sums")
def mean_variance_normalization(node: NodeDraw) -> None:
    # Version 29 is the first to speak of negative axes and an empty list.
    newest = node.version >= 29
    # Before it, ONNX's shape inference fails on the op's own function body unless the input is
    # float32, and from opset 18 on if `axes` is omitted. No oracle runs those, so few are drawn.
    any_dtype = newest or "float32" not in node.dtypes("X") or node.flag("any_dtype", one_in=16)
    rank = _image(node, 1, dtype=None if any_dtype else "float32").rank
    given = 1 if newest or node.opset < 18 else 12
    if rank < 4 or node.pick("axes.given", (False, True), (1, given)):
        if newest and node.flag("axes.empty", one_in=8):
            node.set("axes", [])
        elif rank >= 4 and node.flag("axes.default", one_in=6):
            node.set("axes", [0, 2, 3])
        else:
            node.set("axes", some_axes(node, rank, range(rank), negative=newest))
    node.attr("epsilon", [1e-9, 1e-3, 0.5])


@recipe("LRN", rounding="sums")
def lrn(node: NodeDraw) -> None:
    data = _image(node, 2)
    size = node.pick("size", [1, 3, 5, 2, 4, 9], [2, 5, 4, 3, 2, 1])
    node.set("size", size)
    # In float64 no oracle is accurate unless alpha / size is a float32, so it mostly is.
    if data.dtype == "float64" and not node.flag("any_alpha", one_in=4):
        node.set("alpha", size / 4)
    else:
        node.attr("alpha", [1e-4, 0.5, 2.0])
    node.attr("beta", [0.75, 0.5, 1.0, 2.0])
    node.attr("bias", [1.0, 2.0, 0.25])
