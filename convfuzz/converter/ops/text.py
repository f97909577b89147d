"""Counting n-grams of integer tokens."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence

import paddle
from paddle import Tensor, _C_ops

from convfuzz.converter.errors import ModelError, UnsupportedError
from convfuzz.converter.registry import lowers
from convfuzz.converter.sizes.arithmetic import Sym, equals, product
from convfuzz.converter.tensor import tensor_ops
from convfuzz.converter.tensor.constants import constant, like
from convfuzz.converter.tensor.dims import dims
from convfuzz.converter.tensor.dtypes import cast
from convfuzz.converter.tensor.symbols import scalar

Gram = tuple[int, ...]


@lowers("TfIdfVectorizer", versions=(9, 9))
def tf_idf_vectorizer(
    x: Tensor,
    *,
    mode: str,
    min_gram_length: int,
    max_gram_length: int,
    max_skip_count: int,
    ngram_counts: list[int],
    ngram_indexes: list[int],
    pool_int64s: list[int] | None = None,
    weights: list[float] | None = None,
) -> Tensor:
    if pool_int64s is None:
        raise UnsupportedError("Paddle has no string tensors")
    grams = _grams(pool_int64s, ngram_counts)
    if x.ndim not in (1, 2):
        raise ModelError(f"the input must have rank 1 or 2, but has {x.ndim}")
    if mode not in ("TF", "IDF", "TFIDF"):
        raise ModelError(f"there is no mode {mode!r}")
    if not 1 <= min_gram_length <= max_gram_length or max_skip_count < 0:
        raise ModelError("the n-gram lengths or the skip count are out of range")
    if not 0 < len(grams) == len(ngram_indexes) == len(weights or grams) or min(ngram_indexes) < 0:
        raise ModelError(f"ngram_indexes and weights do not suit a pool of {len(grams)} n-grams")

    *leading, length = dims(x)
    rows, width = product(leading), max(ngram_indexes) + 1
    if equals(rows * length, 0):
        return tensor_ops.full([*leading, width], 0, paddle.float32)
    tokens = tensor_ops.reshape(cast(x, paddle.int64), [rows, length])
    wanted = {
        gram: place
        for gram, place in zip(grams, ngram_indexes, strict=True)
        if min_gram_length <= len(gram) <= max_gram_length
    }
    # Each row has a last, spare count for the n-grams that are not in the pool.
    counts = tensor_ops.full([rows * (width + 1)], 0, paddle.float32)
    starts = tensor_ops.reshape(tensor_ops.arange(rows), [rows, 1, 1]) * scalar(width + 1)
    for places in _matches(tokens, wanted, max_skip_count, width):
        count = rows * places.shape[1] * length
        hits = tensor_ops.reshape(starts + places, [count, 1])
        counts = _C_ops.scatter_nd_add(counts, hits, tensor_ops.full([count], 1, counts.dtype))
    y = tensor_ops.narrow(tensor_ops.reshape(counts, [rows, width + 1]), 1, 0, width)
    if mode == "IDF":
        y = _C_ops.minimum(y, like(y, 1))
    if mode != "TF" and weights:
        by_place = dict(zip(ngram_indexes, weights, strict=True))
        y = y * constant([by_place.get(place, 0) for place in range(width)], y.dtype)
    return tensor_ops.reshape(y, [*leading, width])


def _grams(pool: list[int], starts: list[int]) -> list[Gram]:
    grams = []
    for size, (start, stop) in enumerate(itertools.pairwise([*starts, len(pool)]), 1):
        if not 0 <= start <= stop or (stop - start) % size:
            raise ModelError(f"ngram_counts {starts} do not divide the pool into n-grams")
        grams += [tuple(pool[first : first + size]) for first in range(start, stop, size)]
    return grams


def _matches(tokens: Tensor, places: dict[Gram, int], skips: int, missing: int) -> Iterator[Tensor]:
    """For each length, the n-grams' places or `missing`, by row, skip and first token.

    The pool is walked as a trie: a prefix's number and the next token give the longer prefix's.
    """
    if not places:
        return
    rows, length = dims(tokens)
    vocabulary = sorted({token for gram in places for token in gram})
    unknown, longest = len(vocabulary), max(map(len, places))
    token_numbers = {token: number for number, token in enumerate(vocabulary)}
    if not isinstance(length, Sym):
        skips = min(skips, max(length - 2, 0))
    # An n-gram that runs past the end reads this last column.
    padding = tensor_ops.full([rows, 1], unknown, paddle.int64)
    padded = tensor_ops.concat([_numbers(tokens, vocabulary), padding], 1)
    strides = constant([[skip + 1] for skip in range(skips + 1)])

    numbers: dict[Gram, int] = {(): 0}
    prefixes = scalar(0)
    for size in range(1, longest + 1):
        level = sorted({gram[:size] for gram in places if len(gram) >= size})
        keys = [numbers[gram[:-1]] * (unknown + 1) + token_numbers[gram[-1]] for gram in level]
        numbers = {gram: number for number, gram in enumerate(level)}
        # A single token is the same 1-gram under every skip, and counts once.
        steps = strides * scalar(size - 1) if size > 1 else constant([[0]])
        columns = _C_ops.minimum(steps + tensor_ops.arange(length), scalar(length))
        following = tensor_ops.take(
            padded, tensor_ops.reshape(columns, [steps.shape[0] * length]), 1
        )
        following = tensor_ops.reshape(following, [rows, steps.shape[0], length])
        prefixes = _numbers(prefixes * scalar(unknown + 1) + following, keys)
        yield _looked_up([places.get(gram, missing) for gram in level] + [missing], prefixes)


def _numbers(x: Tensor, keys: Sequence[int]) -> Tensor:
    """The index of each element among the sorted keys, or the number of keys if it is not one."""
    index = tensor_ops.shaped(_C_ops.searchsorted(constant(keys), x, False, False), dims(x))
    found = _C_ops.equal(_looked_up([*keys, keys[-1]], index), x)
    return tensor_ops.where(found, index, scalar(len(keys)))


def _looked_up(table: Sequence[int], index: Tensor) -> Tensor:
    shape = dims(index)
    flat = tensor_ops.reshape(index, [product(shape)])
    return tensor_ops.reshape(tensor_ops.take(constant(table), flat, 0), shape)
