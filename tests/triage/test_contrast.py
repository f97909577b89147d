"""Shrinking and contrast on real recipes, where a rule says which cases fail."""

import itertools

import pytest

from convfuzz.triage.conditions import Bounds
from convfuzz.triage.contrast import neighbours, separating
from convfuzz.triage.profiles import profile_of
from convfuzz.triage.shrinking import Shrinker, fingerprint
from convfuzz.triage.titles import phrases
from convfuzz_strategies.cases.seeded import drawn, one_node
from convfuzz_strategies.traits.predicates import YES, Trait
from convfuzz_strategies.traits.predicates import Predicate as P


def shrunk(op, fails, seed):
    builder = one_node(op, [13], ["float32"])
    cases = filter(None, itertools.islice(drawn(builder, seed), 500))
    return builder, Shrinker(builder, next(filter(fails, cases)), fails).shrink()


@pytest.mark.parametrize(
    ("op", "fails", "words"),
    [
        ("Transpose", lambda node: "perm" not in node.attributes, ["perm is omitted"]),
        ("Sum", lambda node: len(node.inputs) > 2, ["its number of operands is 3 or more"]),
        ("Gemm", lambda node: node.get("alpha") != 1, ["alpha is not 1"]),
        ("Softmax", lambda node: node.x.ndim == 3, ["greatest rank is 3"]),
    ],
)
def test_one_fault_shrinks_to_one_case_and_names_its_cause(op, fails, words):
    def case_fails(case):
        return fails(case.nodes[0])

    (builder, case), (_, again) = (shrunk(op, case_fails, seed) for seed in (1, 2))
    near = neighbours(builder, case, case_fails)
    failing, passing = ([profile_of(c).traits for c in cs] for cs in (near.failing, near.passing))

    assert fingerprint(case) == fingerprint(again)
    assert phrases(separating(failing, passing), failing[0], passing) == words


def test_a_measure_comes_in_only_for_what_no_statement_tells_apart():
    size, empty = P.ELEMENTS.of("X"), P.IS.of("mode", "odd")

    assert separating([{size: 33}], [{size: 32}]) == {size: Bounds(least=33)}
    assert separating([{size: 33, empty: YES}], [{size: 32}]) == {empty: (YES,)}


def test_a_trait_that_others_make_needless_is_left_out():
    a, b, c = map(Trait, "abc")
    passing = [{c: "1"}, {b: "1"}, {a: "1", b: "1"}, {a: "1", c: "1"}]

    assert separating([{a: "1", b: "1", c: "1"}], passing).keys() == {b, c}
