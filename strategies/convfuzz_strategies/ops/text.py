"""Counting n-grams of integer tokens."""

from __future__ import annotations

import itertools

import numpy as np

from convfuzz_strategies.drawing.node import NodeDraw
from convfuzz_strategies.registry import recipe


@recipe("TfIdfVectorizer")
def tf_idf_vectorizer(node: NodeDraw) -> None:
    # With few distinct tokens, long n-grams recur.
    few = not node.flag("any tokens", 4)
    x = node.input(ranks=(1, 2), fix=(lambda array: array % 3) if few else None)
    tokens = list(dict.fromkeys([*x.array.ravel().tolist(), 1, 2, 0]))[:3]
    longest = node.integer("longest", 1, 3)
    pool: list[int] = []
    starts, count = [], 0
    for size in range(1, longest + 1):
        grams = list(itertools.product(tokens, repeat=size))
        first = node.integer(f"first[{size}]", 0, 2)
        strides = [len(grams), 1, 2] + [None] * (size < longest)
        stride = node.pick(f"stride[{size}]", strides)
        grams = grams[first::stride] if stride else []
        starts.append(len(pool))
        pool += itertools.chain(*grams)
        count += len(grams)
    node.set("pool_int64s", pool)
    node.set("ngram_counts", starts)
    order = node.pick("order", ("plain", "reversed", "gaps"), (2, 1, 1))
    indexes = np.arange(count) * (2 if order == "gaps" else 1)
    node.set("ngram_indexes", (indexes[::-1] if order == "reversed" else indexes).tolist())
    node.set("min_gram_length", shortest := node.integer("min_gram_length", 1, longest))
    node.set("max_gram_length", node.integer("max_gram_length", shortest, longest, plain=longest))
    node.set("max_skip_count", node.pick("max_skip_count", (0, 1, 2, 5)))
    node.attr("mode", ["TF", "IDF", "TFIDF"])
    if node.optional("weights"):
        node.set("weights", np.resize([0.5, 2, 1.25, 0, 3], count).tolist())
