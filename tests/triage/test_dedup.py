"""Which failures are one more face of a known fault, and which are faults of their own."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from convfuzz.triage.dedup import Evidence, widening
from convfuzz.triage.finding import ANY_OP, Trigger
from convfuzz.triage.knowledge import Knowledge, Profile
from convfuzz.verdicts.differences import difference
from convfuzz.verdicts.verdict import Kind, Symptom
from convfuzz.verdicts.verdict import Test as KindOfTest
from convfuzz_strategies.concrete import case_of
from convfuzz_strategies.traits import node_traits
from models import feeds_for, parsed
from seeded import drawn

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
        (WRONG, CEIL | LINEAR, CEIL | FRACTION, "nearest_mode", False),
        (WRONG, FRACTION, ENLARGING, None, False),
        (RAISED, RANK_3, RANK_4, None, True),
        (RAISED, CEIL, LINEAR, None, False),
        (Symptom(Kind.CRASH, "killed by SIGFPE in paddle::remainder"), CEIL, LINEAR, None, True),
        (Symptom(Kind.CRASH, "killed by SIGFPE"), CEIL, LINEAR, None, False),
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

    wider = widening(
        evidence, SimpleNamespace(trigger=trigger(symptom, known), detail="", traits=known)
    )

    assert (wider is not None) == same


@pytest.mark.parametrize(
    ("known", "later", "same"),
    [
        ((-64, -65), (-64, -np.inf), True),
        ((-64, -65), (-64, -1e30), True),
        ((-64, -65), (-64, -65), False),
        ((-64, -65), (-64, -3), False),
        ((-64, -65), (-32, -65), False),
        ((2, 3), (2, 4), False),
        ((16777227, 16777228), (-50331631, -50331633), True),
        ((16777227, 16777228), (-50331631, -50331733), False),
        ((3, 4), (-50331631, -50331633), False),
    ],
)
def test_results_cut_off_at_one_bound_or_one_precision_are_one_fault(known, later, same):
    kind = np.float32 if abs(known[0]) < 100 and abs(later[0]) < 100 else np.int64
    known, later = (
        difference([np.array([actual], kind)], [np.array([expected], kind)]).message
        for actual, expected in (known, later)
    )
    node = drawn("Resize", 1, [13])[0].nodes[0]
    evidence = Evidence(trigger(WRONG, RANK_4), node, [RANK_4], [RANK_4], [{}], [], later)

    wider = widening(evidence, SimpleNamespace(trigger=trigger(WRONG, NEGATIVE), detail=known))

    assert (wider is not None) == same


@pytest.mark.parametrize(
    ("known", "later", "same"),
    [
        (("float64", "float64"), ("float32", "float32"), True),
        (("float64", "float64"), ("float32", "int32"), False),
        (("float32", "int32"), ("float32", "int32"), False),
    ],
)
def test_results_that_take_the_dtype_of_one_operand_are_one_fault(known, later, same):
    def seen(result, exponent):
        return f"output 0 is {result}, expected float16", {"dtype of Y": exponent}

    symptom, node = Symptom(Kind.DTYPE), drawn("Pow", 1, [13])[0].nodes[0]
    detail, traits = seen(*later)
    evidence = Evidence(trigger(symptom, RANK_4), node, [traits], [traits], [{}], [], detail)
    detail, traits = seen(*known)
    finding = SimpleNamespace(trigger=trigger(symptom, NEGATIVE), detail=detail, traits=traits)

    assert (widening(evidence, finding) is not None) == same


@pytest.mark.parametrize(
    ("needed", "echoed", "same"),
    [
        ({"nearest_mode": "floor"} | FRACTION, True, True),
        ({"nearest_mode": "floor"} | FRACTION, False, False),
        (FRACTION, True, False),
    ],
)
def test_the_same_wrong_results_under_a_known_value_of_a_setting_are_one_fault(
    needed, echoed, same
):
    known = CEIL | {"mode": "nearest"}
    ours, node = known | {"nearest_mode": "floor"} | FRACTION, drawn("Resize", 1, [13])[0].nodes[0]
    echoes = [ours | CEIL] if echoed else []
    evidence = Evidence(
        trigger(WRONG, needed), node, [ours, ours | CEIL], [ours], [], [], "", echoes
    )

    wider = widening(
        evidence, SimpleNamespace(trigger=trigger(WRONG, known), detail="", traits=known)
    )

    assert (wider is not None) == same


@pytest.mark.parametrize(
    ("needed", "kept", "same"),
    [
        ("steps has a negative value", True, True),
        ("steps has a negative value", False, False),
        ("steps is omitted", True, False),
        ("data has a positive value", True, False),
    ],
)
def test_an_odd_setting_that_the_known_reproducer_kept_is_its_cause(needed, kept, same):
    node = next(
        case.nodes[0] for case in drawn("Slice", 30, [13]) if case.nodes[0].get("steps") is not None
    )
    ours, theirs = {needed: "yes"}, {"length of steps": "1"}
    evidence = Evidence(trigger(WRONG, ours), node, [ours], [ours], [{}], [])
    traits = theirs | ours if kept else theirs
    known = SimpleNamespace(trigger=trigger(WRONG, theirs), detail="", traits=traits)

    assert (widening(evidence, known) is not None) == same


@pytest.mark.parametrize(
    ("exponent", "symptom", "same"),
    [("float16", RAISED, True), ("float64", RAISED, False), ("float16", WRONG, False)],
)
def test_an_error_of_a_dtype_in_any_op_is_known_for_any_operand(exponent, symptom, same):
    general = Trigger(ANY_OP, KindOfTest.VALUES, symptom, ({"dtype": ("float16",)},))
    finding = SimpleNamespace(trigger=general, shrunk=True, kind=symptom.kind)
    profile = Profile("Pow", {"dtype": "float32", "dtype of Y": exponent, "rank of Y": "1"})

    assert (Knowledge([finding], KindOfTest.VALUES).explaining(profile, symptom) is finding) == same


@pytest.mark.parametrize(("depth", "stated"), [(3.75, True), (3.0, False)])
def test_a_fraction_in_a_scalar_parameter_is_a_trait(depth, stated):
    graph = "(int64[1] x, float d, float[2] v) => (float[1,3] y) { y = OneHot(x, d, v) }"
    model = parsed(graph, 11)
    node = case_of(model, feeds_for(model, {"x": [1], "d": depth, "v": [0, 1]})).nodes[0]
    x, d, v = node.inputs

    traits = node_traits(replace(node, inputs=(x, replace(d, parameter=True), v)))

    assert ("depth has a fraction" in traits) == stated


@pytest.mark.parametrize(
    ("signature", "needed", "same"),
    [
        ("ValueError in run: the size of X must be divisible by the shape", RANK_3, True),
        ("ValueError in run: the size of X must be divisible by the shape", RANK_4, False),
        ("ValueError in load: the size of X must be divisible by the shape", RANK_3, False),
        ("ValueError in run: the index must have one dimension", RANK_3, False),
    ],
)
def test_a_reworded_error_under_the_same_conditions_is_one_fault(signature, needed, same):
    first = Symptom(Kind.ERROR, "ValueError in run: the size of X must be equal to the shape")
    node = drawn("Resize", 1, [13])[0].nodes[0]
    evidence = Evidence(trigger(Symptom(Kind.ERROR, signature), needed), node, [], [], [], [])

    wider = widening(evidence, SimpleNamespace(trigger=trigger(first, RANK_3)))

    assert (wider is not None) == same
