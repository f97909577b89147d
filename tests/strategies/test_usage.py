"""The ways of writing a case down keep it valid."""

import itertools
import re

from convfuzz_strategies.cases.seeded import drawn, one_node
from convfuzz_strategies.usage.variation import varied


def test_a_dead_node_takes_only_dtypes_that_its_opset_has():
    builder = varied(one_node("com.microsoft.BiasGelu", [7, 13]), again=False)
    cases = itertools.islice(drawn(builder, 1, lambda: {"unread": "node"}), 400)

    with_a_dead_node = {
        (case.opset, case.nodes[0].x.dtype.name)
        for case in filter(None, cases)
        if any(node.op_type == "Shape" for node in case.model.graph.node)
    }

    assert {(7, "float32"), (13, "bfloat16")} <= with_a_dead_node
    assert (7, "bfloat16") not in with_a_dead_node


def test_two_operands_may_collide_with_their_result_or_without_it():
    def distinct(case):
        (node,) = [node for node in case.model.graph.node if node.op_type == "Add"]
        operands, results = (
            {re.sub(r"\W", "_", n) for n in ns} for ns in (node.input, node.output)
        )
        return len(set(node.input)), len(operands), len(operands | results)

    cases = filter(None, itertools.islice(drawn(one_node("Add", [13]), 1), 400))

    assert {(2, 1, 1), (2, 1, 2), (2, 2, 3)} <= set(map(distinct, cases))
