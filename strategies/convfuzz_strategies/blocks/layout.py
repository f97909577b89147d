"""Shuffles, shape arithmetic, and moves that may cancel."""

from __future__ import annotations

from onnx import TensorProto

from convfuzz_strategies.blocks.draw import BlockDraw
from convfuzz_strategies.blocks.registry import block
from convfuzz_strategies.traits.predicates import Predicate as P
from convfuzz_strategies.traits.view import Tensor


def _permuted(b: BlockDraw, x: Tensor, usual: list[int]) -> Tensor:
    """The near misses swap two axes of the usual permutation."""
    others = [[*usual[:i], usual[i + 1], usual[i], *usual[i + 2 :]] for i in range(len(usual) - 1)]
    return b.op("Transpose", x, perm=b.usual("the permutation", usual, *others[::-1]))


@block("Reshape Transpose")
def channel_shuffle(b: BlockDraw) -> Tensor:
    """channels in groups, dealt out again"""
    groups, each = b.size("groups", 2, 3), b.size("channels", 3, 2, 1)
    x = b.input(shape=[None, groups * each, None, None], min_size=(1, 2), max_size=3)
    split = b.op("Reshape", x, b.ints([x.shape[0], groups, each, *x.shape[2:]]))
    return b.op("Reshape", _permuted(b, split, [0, 2, 1, 3, 4]), b.ints(x.shape))


@block("Reshape Transpose")
def pixel_shuffle(b: BlockDraw) -> Tensor:
    """channels, moved into a larger image"""
    channels = b.size("channels", 1, 2)
    x = b.input(shape=[None, 4 * channels, None, None], max_size=3)
    batch, _, height, width = x.shape
    if b.holds(P.ARE.of("the channels", "last")):
        sizes, order = [2, 2, channels], [0, 3, 4, 1, 5, 2]
    else:
        sizes, order = [channels, 2, 2], [0, 1, 4, 2, 5, 3]
    moved = _permuted(b, b.op("Reshape", x, b.ints([batch, *sizes, height, width])), order)
    return b.op("Reshape", moved, b.ints([batch, channels, 2 * height, 2 * width]))


@block("Slice Concat", since=10)
def focus(b: BlockDraw) -> Tensor:
    """every second pixel, four times, joined as channels"""
    x = b.input(
        shape=[None, None, 2 * b.size("height", 1, 2), 2 * b.size("width", 1, 2)], max_size=3
    )
    corners = b.usual(
        "the order",
        ((0, 0), (1, 0), (0, 1), (1, 1)),
        ((0, 0), (0, 1), (1, 0), (1, 1)),
        ((0, 0),) * 4,
    )
    parts = [
        b.op("Slice", x, starts=at, ends=[2**63 - 1] * 2, axes=[2, 3], steps=[2, 2])
        for at in corners
    ]
    return b.op("Concat", *parts, axis=b.usual("the axis", 1, 0, 3))


@block("Shape Gather Unsqueeze Reshape")
def flatten(b: BlockDraw) -> Tensor:
    """x.view(x.size(0), -1), with its sizes worked out at run time"""
    x = b.input(("float32", "int64"), ranks=(2, 4))
    size = b.op("Gather", b.op("Shape", x), b.ints(b.axis("the axis", x, 0)))
    if b.flag("the size", "computed", (3, 1)):
        size = b.op("Div", b.op("Mul", size, b.ints(2)), b.ints(2))
    sizes = [b.op("Unsqueeze", size, axes=[0]), b.ints([-1])][:: b.usual("the order", 1, -1)]
    return b.op("Reshape", x, b.op("Concat", *sizes, axis=0))


@block("Transpose ReduceMean Softmax")
def channels_last(b: BlockDraw) -> Tensor:
    """an op between two Transposes that cancel, as tf2onnx writes"""
    x = b.op("Transpose", b.input(ranks=(4, 4), max_size=3), perm=[0, 2, 3, 1])
    op = b.pick("the op", ("Relu", "Add", "Softmax", "ReduceMean", "Concat"))
    if op == "Add":
        x = b.op(op, x, b.weight("the bias", x.shape[-1:]))
    elif op == "Concat":
        x = b.op(op, x, b.data("other", x.shape), axis=b.axis("the axis", x))
    else:
        axis = 0 if op == "Relu" else b.axis("the axis", x)
        x = b.op(op, x, axis=axis, axes=[axis])
    return _permuted(b, x, [0, 3, 1, 2])


@block("Cast")
def cast_pair(b: BlockDraw) -> Tensor:
    """a Cast, and another back"""
    x = b.input(("float32",), ranks=(1, 3))
    others = TensorProto.FLOAT16, TensorProto.INT32, TensorProto.BOOL
    y = b.op("Cast", x, to=b.usual("the type between", TensorProto.DOUBLE, *others))
    return b.op("Cast", y, to=TensorProto.FLOAT)
