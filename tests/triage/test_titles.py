"""How conditions are worded."""

import pytest

from convfuzz.triage.titles import phrases
from convfuzz_strategies.drawing.schemas import PADDLE_DTYPES
from convfuzz_strategies.traits.nodes import DTYPE, GREATEST_RANK
from convfuzz_strategies.traits.predicates import YES, Predicate, Trait

CAUSE = {Predicate.IS.of("axes", "unsorted"): (YES,)}


@pytest.mark.parametrize(
    ("conditions", "words"),
    [
        ({GREATEST_RANK: tuple("023456789")}, ["greatest rank is not 1"]),
        ({GREATEST_RANK: tuple("14789"), **CAUSE}, ["axes is unsorted"]),
        ({GREATEST_RANK: tuple("456"), **CAUSE}, ["greatest rank is 4 to 6", "axes is unsorted"]),
        ({DTYPE: PADDLE_DTYPES[:-1], **CAUSE}, ["axes is unsorted"]),
        ({DTYPE: ("int32", "int64"), **CAUSE}, ["dtype is int32 or int64", "axes is unsorted"]),
    ],
)
def test_a_title_leaves_out_where_a_fault_only_happened_to_show(conditions, words):
    assert phrases(conditions, {}) == words


def test_a_setting_of_which_just_one_value_passes_goes_by_that_value():
    alpha, number = Trait("alpha"), Predicate.NUMBER.of("alpha")
    conditions, passing = {alpha: ("0", "negative", "positive")}, {alpha: "the default", number: 1}

    assert phrases(conditions, {}, [passing]) == ["alpha is not 1"]
    assert phrases({alpha: ("0", "negative")}, {}, [passing, {alpha: "positive", number: 2}]) == [
        "alpha is 0 or negative"
    ]
