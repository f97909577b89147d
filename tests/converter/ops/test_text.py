import pytest

from models import assert_gives, feeds_for, parsed, results


def counting(pool, starts, signature):
    return f"""{signature} {{
        y = TfIdfVectorizer <
            mode = "TF", min_gram_length = 1, max_gram_length = 2, max_skip_count = 1,
            pool_int64s = {pool}, ngram_counts = {starts}, ngram_indexes = [0, 1]
        > (x)
    }}"""


def test_skips_multiply_pairs_but_not_single_tokens():
    graph = counting([7, 7, 8], [0, 1], "(int32[b, n] x) => (float[2, 2] y)")
    assert_gives(graph, {"x": [[7, 7, 8], [8, 0, 7]]}, [[2, 2, 1, 0]], 9)


def test_tokens_past_2_to_the_53_stay_distinct():
    graph = counting([2**53, 2**53 + 1], [0], "(int64[1] x) => (float[2] y)")
    assert_gives(graph, {"x": [2**53 + 1]}, [[0, 1]], 9)


def test_a_pool_that_ends_within_a_pair_is_refused():
    model = parsed(counting([7, 8], [0, 1], "(int64[1] x) => (y)"), 9)
    with pytest.raises(ValueError, match="do not divide"):
        results(model, feeds_for(model, {"x": [7]}), "eager")
