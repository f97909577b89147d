"""Einsum: an equation, and operands that fit it."""

from __future__ import annotations

import functools

import numpy as np

from convfuzz_strategies.drawing.node import NodeDraw
from convfuzz_strategies.ops.linalg import no_infinity, with_headroom, without_overflow
from convfuzz_strategies.registry import recipe

_LABELS = "ijkbZaAmnpqrstuv"


@recipe("Einsum", rounding="sums")
def einsum(node: NodeDraw) -> None:
    count = node.pick("operands", (1, 2, 3, 4), (6, 12, 3, 1))
    mend = with_headroom if count == 1 else lambda x: with_headroom(no_infinity(x))
    first = node.input(fix=mend, max_size=6, longest=65)
    hidden = None
    if node.flag("ellipsis", 3):
        hidden = node.integer("ellipsis.rank", 0, min(first.rank, 3), plain=1)
    sizes: dict[str, int] = {}
    terms, shapes = [], []

    start = node.integer("term0.ellipsis", 0, first.rank - hidden) if hidden is not None else 0
    batch = list(first.shape[start : start + (hidden or 0)])
    letters = ""
    for axis, size in enumerate(first.shape[:start] + first.shape[start + len(batch) :]):
        equal = [label for label in sizes if sizes[label] == size]
        repeats = equal and node.flag(f"term0.repeats[{axis}]", 3)
        letters += equal[-1] if repeats else _LABELS[len(sizes)]
        sizes[letters[-1]] = size
    terms.append(letters if hidden is None else f"{letters[:start]}...{letters[start:]}")

    for index in range(1, count):
        letters = _letters(node, f"term{index}", sizes, most=9 - len(batch))
        shape = [sizes[label] for label in letters]
        if hidden is not None and not node.flag(f"term{index}.no ellipsis", 4):
            start = node.integer(f"term{index}.ellipsis", 0, len(letters))
            own = node.shape(
                f"term{index}.batch",
                broadcast=batch,
                ranks=(hidden, hidden),
                max_size=2,
                min_size=1,
            )
            batch = list(np.broadcast_shapes(batch, own))
            shape[start:start], letters = own, f"{letters[:start]}...{letters[start:]}"
        terms.append(letters)
        shapes.append(shape)

    equation = ",".join(terms)
    if node.pick("explicit", (False, True), (1, 3)):
        # A lone operand is drawn before the equation, so its integers cannot be made to fit a sum.
        crowded = count == 1 and first.dtype in ("int8", "uint8", "int16")
        crowded = crowded and np.abs(first.array, dtype=float).sum() > np.iinfo(first.dtype).max
        kept = len(sizes) if crowded else node.integer("output.rank", 0, len(sizes))
        labels = [list(sizes)[i] for i in node.axes("output", len(sizes), kept, negative=False)]
        if hidden is not None:
            labels.insert(node.integer("output.ellipsis", 0, kept), "...")
        equation += "->" + "".join(labels)

    operands = [first]
    for index, shape in enumerate(shapes, 2):
        fits = without_overflow(functools.partial(np.einsum, equation), *operands)
        fix = mend if index < count else lambda x, fits=fits: fits(no_infinity(x))
        operands.append(node.input(shape=shape, finite=not first.array.size, fix=fix))
    if node.flag("spaces", 5):
        equation = equation.replace(",", ", ").replace("->", " -> ")
    node.set("equation", equation or "->")


def _letters(node: NodeDraw, name: str, sizes: dict[str, int], most: int) -> str:
    """The letters of a further operand. New ones, up to `most` in all, are added to `sizes`."""
    letters = ""
    for axis in range(node.pick(f"{name}.rank", (1, 2, 3, 0, 4), (3, 6, 3, 1, 1))):
        options = [*reversed(sizes), *([_LABELS[len(sizes)]] if len(sizes) < most else [])]
        weights = [1 if c in letters else 5 if c in sizes else 3 * len(sizes) + 1 for c in options]
        letters += node.pick(f"{name}[{axis}]", options, weights)
        if letters[-1] not in sizes:
            sizes[letters[-1]] = node.integer(f"{name}.size[{axis}]", 1, 4)
    return letters
