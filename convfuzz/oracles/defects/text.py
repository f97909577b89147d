"""Oracle defects in TfIdfVectorizer."""

from __future__ import annotations

from convfuzz.oracles.defect_table import REFERENCE, Witness, defect
from convfuzz_strategies.traits.view import NodeView


@defect(
    REFERENCE,
    "TfIdfVectorizer",
    reason="it finds weights by place in the output, where the spec says by place in the pool",
    witness=Witness(
        9,
        """(int64[1] x) => (float[2] y) {
        y = TfIdfVectorizer <
            mode = "TFIDF", min_gram_length = 1, max_gram_length = 1, max_skip_count = 0,
            pool_int64s = [7, 8], ngram_counts = [0], ngram_indexes = [1, 0], weights = [2.0, 3.0]
        > (x)
    }""",
        {"x": [7]},
        [[0, 2]],
    ),
)
def weights_out_of_order(node: NodeView) -> bool:
    weights, places = node.values("weights"), node.values("ngram_indexes")
    pairs = zip(weights, places, strict=False)
    return node.get("mode") != "TF" and any(weights[i : i + 1] != [w] for w, i in pairs)
