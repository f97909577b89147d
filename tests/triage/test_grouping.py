"""Which findings are one fault, and which of them the fault goes by."""

import itertools
from dataclasses import replace

import numpy as np
import pytest

from convfuzz.triage.finding import ANY_OP
from convfuzz.triage.grouping import grouped, same_fault
from convfuzz.triage.sighting import Location, Place, Status
from convfuzz.verdicts.verdict import Kind
from convfuzz_strategies.traits.nodes import ANY, GREATEST_RANK
from convfuzz_strategies.traits.predicates import YES, Trait
from convfuzz_strategies.traits.predicates import Predicate as P
from findings import finding

NEGATIVE, NAN = {P.NEGATIVE_VALUE.of(ANY): (YES,)}, {P.NAN.of(ANY): (YES,)}
NO_ALPHA, ALPHA = {P.OMITTED.of("alpha"): (YES,)}, {Trait("alpha"): ("negative",)}
ERROR = {"kind": Kind.ERROR, "message": "KeyError in <op>: #"}


def at(made, lines, telling=(), own=(), functions=()):
    locations = tuple(Location("ops.py", 1, function) for function in functions)
    return made.sighted(place=Place(locations, tuple(lines), tuple(telling), tuple(own)))


def mistaken(made, *mistakes):
    return replace(made, trigger=replace(made.trigger, mistakes=mistakes))


@pytest.mark.parametrize(
    ("first", "second", "same"),
    [
        (finding("Elu", NO_ALPHA), finding("Elu", NO_ALPHA | NEGATIVE), True),
        (finding("Elu", NO_ALPHA), finding("Elu", NAN), False),
        (finding("Elu", NO_ALPHA), finding("Selu", NO_ALPHA), False),
        (finding("Elu", NO_ALPHA), finding("Elu", NO_ALPHA, kind=Kind.SHAPE), False),
        (finding("Elu", NO_ALPHA), finding("Elu", NO_ALPHA, worse=True), False),
        (finding("Elu", NAN), finding("Elu", NAN).sighted(status=Status.FIXED), False),
        (finding("Elu", NO_ALPHA, **ERROR), finding("Elu", NEGATIVE, **ERROR), True),
        (finding("Elu", NO_ALPHA, **ERROR), finding("Elu", NAN, **ERROR), False),
        (finding("Elu", NEGATIVE), finding("Elu", x=[-5, 2]), True),
        (finding("Elu", NEGATIVE), finding("Elu", x=[5, 2]), False),
        (
            mistaken(finding("Elu", ALPHA), "alpha"),
            mistaken(finding("Elu", NO_ALPHA), "alpha"),
            True,
        ),
        (at(finding("Elu", ALPHA), "ab", "b"), at(finding("Elu", NAN), "abc", "bc"), True),
        # One path, but only one of them comes of the ignored setting.
        (at(mistaken(finding("Elu", ALPHA), "alpha"), "a"), at(finding("Elu", NAN), "a"), False),
        (at(mistaken(finding("Elu", ALPHA), "alpha"), "a"), at(finding("Elu", ALPHA), "a"), True),
        (at(finding("Elu", ALPHA), "ab", "b"), at(finding("Elu", NAN), "ac", "c"), False),
        (
            at(finding("Elu", NAN, **ERROR), "a", own="a"),
            at(finding("Abs", {}, **ERROR), "a", own="a"),
            True,
        ),
        (at(finding("Elu", ALPHA), "a", "a", "a"), at(finding("Selu", ALPHA), "a", "a", "a"), True),
        (at(finding("Elu", ALPHA), "a", "a", "a"), at(finding("Selu", NAN), "a", "a", "a"), False),
        # One path, but each with a suspect that the other lacks.
        (
            at(finding("Elu", ALPHA), "ab", functions="fg"),
            at(finding("Elu", NAN), "ab", functions="hf"),
            False,
        ),
        # An error with the cause of a wrong result, or on the way through its line.
        (at(finding("Elu", ALPHA), "a"), at(finding("Elu", ALPHA, **ERROR), "b", own="b"), True),
        (
            at(finding("Elu", ALPHA), "a"),
            at(finding("Elu", NO_ALPHA, **ERROR), "b", own="b"),
            False,
        ),
        (
            at(finding("Elu", ALPHA), "a", own="a"),
            at(finding("Elu", NEGATIVE, **ERROR), "ab", own="ba"),
            True,
        ),
        # A failure that was only located.
        (at(finding("Elu", NAN, **ERROR), "a", functions="f"), finding("Abs", **ERROR), False),
        (
            at(finding("Elu", NAN, **ERROR), "a", functions="f"),
            at(finding("Abs", **ERROR), "a", functions="f"),
            True,
        ),
    ],
)
def test_whether_two_findings_are_one_fault(first, second, same):
    assert same_fault(first, second) == same_fault(second, first) == same
    assert len(grouped([first, replace(second, id="second")])) == 2 - same


def test_a_group_goes_by_its_most_ordinary_member_in_any_order():
    deep = finding("Elu", {GREATEST_RANK: ("6", "7")}, x=np.ones([1] * 6), **ERROR)
    plain, rough = finding("Elu", NO_ALPHA, **ERROR), finding("Elu", **ERROR)

    for order in itertools.permutations([deep, plain, rough]):
        assert grouped(order) == [[plain, deep, rough]]


def test_the_rest_of_a_partly_fixed_group_goes_by_its_own_title():
    deep = finding("Elu", {GREATEST_RANK: ("6", "7")}, x=np.ones([1] * 6), **ERROR)
    fixed = finding("Elu", NO_ALPHA, **ERROR).sighted(status=Status.FIXED)

    assert grouped([fixed, deep]) == [[fixed], [deep]]


@pytest.mark.parametrize(("needs", "same"), [(NAN, True), (ALPHA, False)])
def test_a_place_that_every_op_runs_does_not_put_a_wrong_result_under_any_op(needs, same):
    general, own = (at(finding("Elu", when), "a", functions="f") for when in (NAN, needs))
    general = replace(general, trigger=replace(general.trigger, scope=ANY_OP))

    assert same_fault(general, own) == same
