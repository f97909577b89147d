"""Attention in parts, and rotary embedding."""

from __future__ import annotations

from convfuzz_strategies.blocks.draw import BlockDraw
from convfuzz_strategies.blocks.registry import block
from convfuzz_strategies.traits.predicates import Predicate as P
from convfuzz_strategies.traits.view import Tensor

_MASKED = -200
"""Its weight is 0 in float32. That of -100 is subnormal, which no further node may read."""


def _attended(b: BlockDraw, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    """The heads are on axis 1."""
    usual = q.shape[-1] ** -0.5
    place = b.pick("what is scaled", ("the scores", "the scores, by Div", "the queries"), (3, 3, 2))
    if place == "the queries":
        q = b.op("Mul", q, b.number("the scale", usual, 2, 0.1))
    scores = b.op("MatMul", q, b.op("Transpose", k, perm=[0, 1, 3, 2]))
    if place == "the scores":
        scores = b.op("Mul", scores, b.number("the scale", usual, 2, 0.1))
    elif place != "the queries":
        scores = b.op("Div", scores, b.number("the scale", 1 / usual, 0.5, 10))
    mask = b.pick("the mask", (None, "added", "chosen by Where")[: 2 + (b.opset >= 9)])
    shape = b.usual(
        "the shape of the mask", (1, 1, *scores.shape[2:]), scores.shape, (scores.shape[2], 1)
    )
    if mask == "added":
        scores = b.op("Add", scores, b.data("mask", shape, fix=lambda array: _MASKED * (array < 0)))
    elif mask:
        kept = b.data("mask", shape, "bool")
        scores = b.op("Where", kept, scores, b.number("the fill", _MASKED, 0))
    weights = b.op("Softmax", scores, axis=b.axis("the axis", scores))
    return b.op("MatMul", weights, v)


@block("MatMul Softmax Transpose")
def attention(b: BlockDraw) -> Tensor:
    """softmax(q k / sqrt d + mask) v"""
    q = b.input(ranks=(4, 4), max_size=4)
    shape = [*q.shape[:2], b.size("keys", 2, 3, 1), q.shape[3]]
    return _attended(b, q, b.data("k", shape), b.data("v", shape))


@block("MatMul Softmax Reshape")
def self_attention(b: BlockDraw) -> Tensor:
    """projections, their split into heads, attention, and the heads joined again"""
    heads, size = b.size("heads", 2, 1), b.size("head", 2, 1, 3)
    x = b.input(shape=[None, None, heads * size], max_size=3)

    def projected(name: str) -> Tensor:
        y = b.op("MatMul", x, b.weight(f"the weight of {name}", [heads * size] * 2, low=-1, high=1))
        return b.op("Transpose", b.op("Reshape", y, b.ints([0, 0, heads, size])), perm=[0, 2, 1, 3])

    y = _attended(b, *map(projected, "qkv"))
    y = b.op(
        "Transpose",
        y,
        perm=b.usual("the last permutation", [0, 2, 1, 3], [0, 2, 3, 1], [0, 1, 2, 3]),
    )
    return b.op("Reshape", y, b.ints([x.shape[0], x.shape[1], -1]))


@block("MatMul Softmax Concat Expand", since=8)
def cached_attention(b: BlockDraw) -> list[Tensor]:
    """attention over a cache of keys and values, which groups of heads share"""
    groups, repeats = b.size("groups", 1, 2), b.size("repeats", 1, 2)
    q = b.input(shape=[None, groups * repeats, None, None], max_size=3)
    batch, _, length, size = q.shape
    past, caches, used = b.size("past", 1, 2), [], []
    backward, tiled = (
        b.flag("the past", "last", (8, 1)),
        b.holds(P.ARE.of("the heads", "tiled"), (5, 1)),
    )
    for name in "kv":
        parts = [
            b.data(f"{age} {name}", [batch, groups, n, size])
            for age, n in (("past", past), ("new", length))
        ]
        caches.append(cache := b.op("Concat", *parts[:: -1 if backward else 1], axis=2))
        if repeats > 1:
            wide = [batch, *[groups, repeats][:: -1 if tiled else 1], past + length, size]
            cache = b.op("Expand", b.op("Unsqueeze", cache, axes=[1 if tiled else 2]), b.ints(wide))
            cache = b.op("Reshape", cache, b.ints([batch, -1, past + length, size]))
        used.append(cache)
    return [_attended(b, q, *used), *caches]


@block("Slice Concat Neg", since=10)
def rotary(b: BlockDraw) -> Tensor:
    """x * cos + (x with its halves swapped and one negated) * sin"""
    half = b.size("half", 1, 2, 3)
    x = b.input(shape=[None, None, None, 2 * half], max_size=3)
    cut = b.usual("the cut", half, 1, 2 * half - 1)
    first, second = (
        b.op("Slice", x, starts=[s], ends=[e], axes=[3]) for s, e in ((0, cut), (cut, 2**63 - 1))
    )
    if b.flag("the first half", "negated", (6, 1)):
        first = b.op("Neg", first)
    else:
        second = b.op("Neg", second)
    turned = b.op("Concat", *[second, first][:: b.usual("the order of the halves", 1, -1)], axis=3)
    cos, sin = (b.data(name, x.shape[2:], low=-1, high=1) for name in ("cos", "sin"))
    return b.op("Add", b.op("Mul", x, cos), b.op("Mul", turned, sin))
