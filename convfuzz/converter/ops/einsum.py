"""Einsum, as diagonals, sums and matrix products.

`paddle.einsum` rests on the matmul kernel, which is not exact on integers.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from paddle import Tensor, _C_ops

from convfuzz.converter.errors import ModelError
from convfuzz.converter.registry import lowers
from convfuzz.converter.sizes.arithmetic import Dim, equals, product
from convfuzz.converter.tensor import tensor_ops
from convfuzz.converter.tensor.dims import broadcast, dims
from convfuzz.converter.tensor.products import differ, matmul, settled
from convfuzz.converter.tensor.symbols import require, scalar

_TERM = re.compile(r"[A-Za-z]*(\.\.\.)?[A-Za-z]*")


@dataclass(frozen=True)
class _Term:
    """A tensor with a label for each axis: a letter, or a digit for an axis of the ellipsis."""

    tensor: Tensor
    labels: str

    def sizes(self, labels: str) -> list[Dim]:
        shape = dims(self.tensor)
        return [shape[self.labels.index(label)] for label in labels]

    def ordered(self, labels: str) -> Tensor:
        return tensor_ops.transpose(self.tensor, [self.labels.index(label) for label in labels])

    def merged(self, *groups: str) -> Tensor:
        """The tensor with one axis for each group of labels."""
        shape = [product(self.sizes(group)) for group in groups]
        return tensor_ops.reshape(self.ordered("".join(groups)), shape)


@lowers("Einsum", versions=(12, 28))
def einsum(*operands: Tensor, equation: str) -> Tensor:
    inputs, output = _parsed(equation, [x.ndim for x in operands])
    terms = [_diagonal(_Term(x, labels)) for x, labels in zip(operands, inputs, strict=True)]
    sizes = _label_sizes(terms)
    if any(equals(size, 0) for size in sizes.values()):
        return tensor_ops.full([sizes[label] for label in output], 0, operands[0].dtype)
    terms = [_broadcast(term, sizes) for term in terms]

    def needed(others: Sequence[_Term]) -> set[str]:
        return set(output).union(*(term.labels for term in others))

    result, *rest = (_summed(t, needed(terms[:i] + terms[i + 1 :])) for i, t in enumerate(terms))
    while rest:
        # An operand that shares no label would make an outer product, so it waits.
        shared = [len(set(result.labels) & set(term.labels)) for term in rest]
        partner = rest.pop(shared.index(max(shared)))
        result = _contracted(result, partner, needed(rest))
    return result.ordered(output)


def _parsed(equation: str, ranks: Sequence[int]) -> tuple[list[str], str]:
    """The labels of each operand and of the result, with every ellipsis spelled out."""
    left, arrow, output = equation.replace(" ", "").partition("->")
    terms = left.split(",")
    if not all(_TERM.fullmatch(term) for term in (*terms, output)):
        raise ModelError(f"{equation!r} is not an einsum equation")
    if len(terms) != len(ranks):
        raise ModelError(f"{equation!r} has {len(terms)} terms for {len(ranks)} operands")
    pairs = list(zip(terms, ranks, strict=True))
    hidden = next((rank - len(term) + 3 for term, rank in pairs if "..." in term), 0)
    digits = "".join(map(str, range(hidden)))
    for term, rank in pairs:
        if len(term.replace("...", digits)) != rank:
            raise ModelError(f"the term {term!r} of {equation!r} does not fit rank {rank}")
    if not arrow:
        output = "..." + "".join(sorted(c for c in left if c.isalpha() and left.count(c) == 1))
    if any(output.count(c) > 1 or c not in left for c in output if c.isalpha()):
        raise ModelError(f"the output of {equation!r} repeats a label, or has one of no operand")
    return [term.replace("...", digits) for term in terms], output.replace("...", digits)


def _diagonal(term: _Term) -> _Term:
    """The term with each label once."""
    labels = term.labels
    label = next((label for label in labels if labels.count(label) > 1), None)
    if label is None:
        return term
    pair = [labels.index(label), labels.rindex(label)]
    others = [axis for axis in range(len(labels)) if axis not in pair]
    x = tensor_ops.transpose(term.tensor, pair + others)
    size, second, *shape = dims(x)
    require(size == second, f"label {label!r} stands for sizes {size} and {second}")
    size = settled(size, second)
    places = _C_ops.multiply(tensor_ops.arange(size), scalar(size + 1))
    x = tensor_ops.take(tensor_ops.reshape(x, [size * size, *shape]), places, 0)
    return _diagonal(_Term(x, label + "".join(labels[axis] for axis in others)))


def _label_sizes(terms: Sequence[_Term]) -> dict[str, Dim]:
    sizes: dict[str, Dim] = {}
    for term in terms:
        for label, size in zip(term.labels, dims(term.tensor), strict=True):
            earlier = sizes.get(label, 1)
            # The spec broadcasts only the ellipsis, but models from PyTorch rely on letters too.
            if label.isdigit() or equals(earlier, 1) or equals(size, 1):
                sizes[label] = broadcast([earlier], [size])[0]
            elif differ(earlier, size):
                raise ModelError(f"label {label!r} stands for sizes {earlier} and {size}")
            else:
                sizes[label] = settled(earlier, size)
    return sizes


def _broadcast(term: _Term, sizes: dict[str, Dim]) -> _Term:
    shape = [sizes[label] for label in term.labels]
    if any(
        (own == 1 and not equals(size, 1)) or (own == -1 and label.isdigit())
        for label, own, size in zip(term.labels, term.tensor.shape, shape, strict=True)
    ):
        return _Term(tensor_ops.expand(term.tensor, shape), term.labels)
    return term


def _split(labels: str, among: Collection[str]) -> tuple[str, str]:
    """The labels that are among these, and the others."""
    return "".join(c for c in labels if c in among), "".join(c for c in labels if c not in among)


def _summed(term: _Term, needed: Collection[str]) -> _Term:
    kept, dropped = _split(term.labels, needed)
    if not dropped:
        return term
    sums = _C_ops.sum(term.merged(kept, dropped), [1], term.tensor.dtype, False)
    return _Term(tensor_ops.reshape(sums, term.sizes(kept)), kept)


def _contracted(a: _Term, b: _Term, needed: Collection[str]) -> _Term:
    shared, rows = _split(a.labels, b.labels)
    columns = _split(b.labels, a.labels)[1]
    batch, inner = _split(shared, needed)
    y = matmul(a.merged(batch, rows, inner), b.merged(batch, columns, inner), flip_b=True)
    return _Term(
        tensor_ops.reshape(y, a.sizes(batch + rows) + b.sizes(columns)), batch + rows + columns
    )
