"""Large cases stay within what a campaign can run."""

import itertools
import math

import numpy as np

from convfuzz_strategies.cases import drawn, one_node


def test_many_operands_broadcast_to_a_bounded_result():
    cases = itertools.islice(drawn(one_node("Sum", [13]), 1, 300, lambda: {"large": True}), 300)

    spans = [
        math.prod(np.broadcast_shapes(*(array.shape for array in case.feeds.values())))
        for case in filter(None, cases)
    ]

    assert 24_000 < max(spans) <= 1_000_000
