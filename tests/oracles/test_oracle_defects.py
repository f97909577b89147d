"""Each entry of the table of oracle defects is real, and the converter does not share it."""

import numpy as np
import pytest

from convfuzz.oracles.client import Answer
from convfuzz.oracles.defect_table import tables
from convfuzz.verdicts.differences import difference
from convfuzz.verdicts.tolerances import tolerance_for
from convfuzz_strategies.cases.concrete import case_of
from models import assert_gives, feeds_for, parsed, typed

each_defect = pytest.mark.parametrize(
    "entry",
    tables()[0],
    ids=lambda entry: f"{entry.oracle}-{entry.ops[0]}-{entry.applies.__name__}",
)


@each_defect
def test_the_oracle_is_still_wrong_on_the_witness(entry, judges):
    model = parsed(entry.witness.graph, entry.witness.opset)
    case = case_of(model, feeds_for(model, entry.witness.inputs))
    right = [typed(v, o) for v, o in zip(entry.witness.expected, model.graph.output, strict=True)]

    answer = judges["eager"].oracles.ask(entry.oracle, case.serialized, case.feeds)

    assert isinstance(answer, Answer), answer
    assert difference(answer.results, right, tolerance_for(case, {}))
    assert any(node.op in entry.ops and entry.applies(node) for node in case.nodes)


@each_defect
def test_the_converter_is_right_on_the_witness(entry):
    witness = entry.witness
    assert_gives(witness.graph, witness.inputs, witness.expected, witness.opset)


@pytest.mark.parametrize("entry", tables()[1], ids=lambda e: f"{e.ops[0]}-{e.leeway.__name__}")
def test_a_threshold_excuses_its_witness_and_nothing_further_off(entry, judges):
    model = parsed(entry.witness.graph, entry.witness.opset)
    case, judge = case_of(model, feeds_for(model, entry.witness.inputs)), judges["eager"]
    other = [typed(v, o) for v, o in zip(entry.witness.expected, model.graph.output, strict=True)]
    far = [(array + 100).astype(array.dtype) for array in other]
    poll = judge.poll(case, both=False)

    def outcome(results):
        return judge.weighed(case, poll, case.serialized, results).outcome

    leeway = entry.leeway(case.nodes[0])
    assert leeway
    assert outcome(other) != "fail"
    if (
        poll.settled
        and not poll.tolerance.unjudged
        and np.max(leeway.step) < 100
        and not leeway.sizes
    ):
        assert outcome(far) == "fail"
