"""Large cases stay within what a campaign can run."""

import itertools
import math

import numpy as np

from convfuzz_strategies.cases.seeded import drawn, one_node
from convfuzz_strategies.drawing.schemas import schema
from convfuzz_strategies.graphs.grower import size_hangs_on_rounding
from convfuzz_strategies.traits.view import NodeView, Tensor


def test_many_operands_broadcast_to_a_bounded_result():
    cases = itertools.islice(drawn(one_node("Sum", [13]), 1, lambda: {"large": True}), 300)

    spans = [
        math.prod(np.broadcast_shapes(*(array.shape for array in case.feeds.values())))
        for case in filter(None, cases)
    ]

    assert 24_000 < max(spans) <= 1_000_000


def test_no_node_follows_a_unique_whose_size_hangs_on_rounding():
    def fickle(values, form):
        x = Tensor("x", np.array(values, np.float32), form)
        return size_hangs_on_rounding(NodeView(schema("Unique", 11), 11, {}, (x,), ("y",), ()))

    assert fickle([0.77, 0.08, 0.7700001], "computed")
    assert not fickle([0.77, 0.08, 0.7700001], "input")
    assert not fickle([2, 2, 0.5], "computed")
