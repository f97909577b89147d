"""Which failures are one more face of a known fault, and which are faults of their own."""

from types import SimpleNamespace

import pytest

from convfuzz.records import Kind, Symptom, Trigger
from convfuzz.records import Test as KindOfTest
from convfuzz.triage.kinship import Evidence, widening
from drawing import drawn

WRONG, RAISED = Symptom(Kind.VALUE), Symptom(Kind.ERROR, "ValueError in run: no")
CEIL, LINEAR = {"nearest_mode": "ceil"}, {"mode": "linear"}
ENLARGING = {"scales has a value past 1": "yes"}
RANK_3, RANK_4 = {"greatest rank": "3"}, {"greatest rank": "4"}
FRACTION, NEGATIVE = {"scales has a fraction": "yes"}, {"an operand has a negative value": "yes"}


def trigger(symptom, traits):
    conditions = {name: (value,) for name, value in traits.items()}
    return Trigger("Resize", KindOfTest.VALUES, symptom, (conditions,))


@pytest.mark.parametrize(
    ("symptom", "known", "needed", "ignored", "same"),
    [
        (WRONG, CEIL | RANK_3, CEIL | RANK_4, None, True),
        (WRONG, CEIL | RANK_3, CEIL | NEGATIVE, None, False),
        (WRONG, CEIL | RANK_3, RANK_4, None, False),
        (WRONG, RANK_3, RANK_4, None, False),
        (WRONG, CEIL | RANK_3, CEIL | FRACTION, None, False),
        (WRONG, CEIL | RANK_3, CEIL | FRACTION, "nearest_mode", True),
        (WRONG, CEIL | RANK_3, CEIL | FRACTION, "scales has a fraction", False),
        (WRONG, FRACTION, ENLARGING, "scales has a value past 1", True),
        (WRONG, FRACTION, ENLARGING, None, False),
        (RAISED, RANK_3, RANK_4, None, True),
        (RAISED, CEIL, LINEAR, None, False),
    ],
)
def test_a_failure_widens_only_the_fault_with_its_cause(symptom, known, needed, ignored, same):
    # The failure has the known traits too, but passes only without one of those it needs.
    failing = known | needed
    passing = {name: {k: v for k, v in failing.items() if k != name} for name in needed}
    node = drawn("Resize", 1, [13])[0].nodes[0]
    imitated = [passing[ignored]] if ignored else []
    evidence = Evidence(
        trigger(symptom, needed), node, [failing], [failing], list(passing.values()), imitated
    )

    wider = widening(evidence, SimpleNamespace(trigger=trigger(symptom, known)))

    assert (wider is not None) == same
