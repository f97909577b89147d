"""Norms in parts."""

from __future__ import annotations

from convfuzz_strategies.blocks.draw import BlockDraw
from convfuzz_strategies.blocks.registry import block
from convfuzz_strategies.traits.view import Tensor


def _squared(b: BlockDraw, x: Tensor) -> Tensor:
    if b.flag("the square", "a product", (3, 1)):
        return b.op("Mul", x, x)
    return b.op("Pow", x, b.number("the exponent", 2, 4))


def _over_root(b: BlockDraw, x: Tensor, variance: Tensor) -> Tensor:
    epsilon = b.number("epsilon", b.pick("the usual epsilon", (1e-5, 1e-3)), 0.5)
    if b.flag("epsilon", "outside the root", (12, 1)):
        return b.op("Div", x, b.op("Add", b.op("Sqrt", variance), epsilon))
    root = b.op("Sqrt", b.op("Add", variance, epsilon))
    if b.flag("the reciprocal", "multiplied", (4, 1)):
        return b.op("Mul", x, b.op("Reciprocal", root))
    return b.op("Div", x, root)


def _affine(b: BlockDraw, x: Tensor, usual: list[int]) -> Tensor:
    shape = b.usual("the shape of the scale", usual, [1], [x.shape[0], *[1] * (x.rank - 1)])
    parts = b.pick("what follows", ("nothing", "a scale", "a scale and a bias"), (1, 1, 5))
    if parts != "nothing":
        x = b.op("Mul", x, b.weight("the scale", shape))
    return b.op("Add", x, b.weight("the bias", shape)) if parts.endswith("bias") else x


@block("ReduceMean Pow Sqrt")
def layer_norm(b: BlockDraw) -> Tensor:
    """(x - mean) / sqrt(variance + epsilon), then a scale and a bias"""
    x = b.input(ranks=(2, 4), min_size=2)
    axis = b.axis("the axis", x)
    centred = b.op("Sub", x, b.op("ReduceMean", x, axes=[axis]))
    other = b.usual("the axis of the variance", axis, *range(x.rank))
    variance = b.op("ReduceMean", _squared(b, centred), axes=[other])
    return _affine(b, _over_root(b, centred, variance), [x.shape[-1]])


@block("ReduceMean Pow Sqrt")
def rms_norm(b: BlockDraw) -> Tensor:
    """x / sqrt(mean square + epsilon), then a scale"""
    x = b.input(ranks=(2, 4), min_size=2)
    reduce = b.usual("the reduction", "ReduceMean", "ReduceSum")
    mean = b.op(reduce, _squared(b, x), axes=[b.axis("the axis", x)])
    return _affine(b, _over_root(b, x, mean), [x.shape[-1]])


@block("ReduceL2 Clip Div")
def l2_norm(b: BlockDraw) -> Tensor:
    """x / max(length, epsilon)"""
    x = b.input(("float32",), ranks=(1, 3))
    length = b.op(b.usual("the norm", "ReduceL2", "ReduceL1"), x, axes=[b.axis("the axis", x)])
    length = b.op("Clip", length, min=b.number("epsilon", 1e-6, 2, dtype=x.dtype))
    if b.opset >= 8 and b.flag("the length", "expanded"):
        length = b.op("Expand", length, b.op("Shape", x))
    return b.op("Div", x, length)


@block("InstanceNormalization Reshape")
def group_norm(b: BlockDraw) -> Tensor:
    """an InstanceNormalization between two Reshapes"""
    groups = b.size("groups", 2, 1, 3)
    x = b.input(
        ("float32",),
        shape=[None, groups * b.size("channels", 2, 1), None, None],
        min_size=(1, 2),
        max_size=4,
    )
    values = {
        "the inner scale": b.usual("the inner scale", 1, 2),
        "the inner bias": b.usual("the inner bias", 0, 2),
    }
    numbers = [b.weight(name, [groups], low=value, high=value) for name, value in values.items()]
    normed = b.op("InstanceNormalization", b.op("Reshape", x, b.ints([0, groups, -1])), *numbers)
    return _affine(b, b.op("Reshape", normed, b.op("Shape", x)), [x.shape[1], 1, 1])


def _layer_normalization(b: BlockDraw, x: Tensor) -> Tensor:
    axis = b.axis("the axis", x)
    weights = (b.weight(name, x.shape[axis:]) for name in ("the scale", "the bias"))
    return b.op("LayerNormalization", x, *weights, axis=axis, epsilon=b.usual("epsilon", 1e-5, 0.5))


@block("LayerNormalization Add", since=17)
def skip_layer_norm(b: BlockDraw) -> Tensor:
    """a residual sum and a bias, then LayerNormalization"""
    x = b.input(ranks=(3, 3), min_size=(1, 1, 2))
    if b.flag("the bias", "given"):
        x = b.op("Add", x, b.weight("the first bias", x.shape[-1:]))
    skip = b.data("skip", b.usual("the shape of the skip", x.shape, (1, *x.shape[1:]), x.shape[1:]))
    return _layer_normalization(b, b.op(b.usual("the sum", "Add", "Sub"), x, skip))


@block("LayerNormalization Gather", since=17)
def embedding(b: BlockDraw) -> Tensor:
    """the sum of word and position embeddings, then LayerNormalization"""
    table = b.input(ranks=(2, 2), min_size=2)
    rows, width = table.shape
    length = b.size("length", 2, 1, 3)
    ids = b.data(
        "ids",
        [2, length],
        "int64",
        low=b.usual("the least id", 0, -rows * (b.opset > 10)),
        high=rows - 1,
    )
    start = b.usual("the first position", 0, 1, 2)
    places = b.op(
        "Gather",
        b.weight("the positions", [length + 2, width]),
        b.ints([[*range(start, start + length)]]),
    )
    return _layer_normalization(b, b.op("Add", b.op("Gather", table, ids), places))
