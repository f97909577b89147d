"""Patterns encode their idioms rightly, run like ops, and see faults that lone ops cannot."""

import collections
from pathlib import Path

import pytest

from cli import convfuzz
from convfuzz.campaign.options.settings import Settings
from convfuzz.store.folders import read
from convfuzz.triage.shrinking import fingerprint
from convfuzz.verdicts.kinds import KINDS
from convfuzz.verdicts.verdict import Outcome
from convfuzz.verdicts.verdict import Test as Kind
from convfuzz_strategies.cases.mutations import BROKEN_RULE
from convfuzz_strategies.cases.printing import model_text
from convfuzz_strategies.cases.seeded import rebuilt
from convfuzz_strategies.drawing.schemas import OPSETS
from convfuzz_strategies.patterns.registry import PATTERNS
from seeded import drawn_by


def drawn(name, builder, count):
    """The pattern's versions take turns."""
    return drawn_by(builder, count, PATTERNS[name].idiom.versions(OPSETS))


def outcomes(judge, test, some):
    counts = collections.Counter()
    for case in some:
        verdict = KINDS[test].examine(judge, case, both=False)
        assert verdict.symptom is None, f"{verdict.detail}\n{model_text(verdict.model)}"
        # An encoding that strays from the idiom would only be undecided.
        assert not any("own result" in note for note in verdict.oracles.values()), verdict.oracles
        counts[verdict.outcome] += 1
    return counts


@pytest.mark.parametrize("name", PATTERNS)
def test_numpy_the_oracles_and_the_converter_agree(name, judges):
    builder = PATTERNS[name].builder()
    some = drawn(name, builder, 60)

    assert outcomes(judges["eager"], Kind.VALUES, some)[Outcome.PASS] >= 54
    assert outcomes(judges["export"], Kind.VALUES, some[::8])[Outcome.PASS] >= 7
    assert all(fingerprint(rebuilt(builder, case.answers)) == fingerprint(case) for case in some)


@pytest.mark.parametrize("name", PATTERNS)
@pytest.mark.parametrize("test", [Kind.GRADIENTS, Kind.FOLDING])
def test_the_converter_passes_the_other_tests(name, test, judges):
    some = drawn(name, KINDS[test].adapted(PATTERNS[name].builder()), 8)

    assert outcomes(judges["eager"], test, some)[Outcome.PASS] >= 4


@pytest.mark.parametrize(("name", "rules"), [("Indexing", 3), ("PadLike", 2), ("RaggedConcat", 2)])
def test_invalid_cases_are_refused_by_an_oracle_and_the_converter(name, rules, judges):
    some = drawn(name, PATTERNS[name].builder(dtypes=["float32", "int64"], invalid=True), 25)

    assert outcomes(judges["eager"], Kind.INVALID, some) == {Outcome.PASS: 25}
    assert len({case.traits[BROKEN_RULE] for case in some}) == rules
    assert all(case.expected is None for case in some)


VARIETY = {
    "Indexing": {
        "access": {"subscript", "item", "item by flat index", "item by tuple"},
        **{
            f"index has {part}": {"yes", None}
            for part in (
                *("an integer", "a slice", "None", "Ellipsis", "a list", "a nested list"),
                *("a mask of several axes", "a boolean scalar", "separated parts that broadcast"),
            )
        },
    },
    "PadLike": {"encoding": {"Pad", "Concat"}, "X has a symbolic dimension": {"yes", None}},
    "RaggedConcat": {
        "encoding": {"Slice", "SequenceAt", "SequenceMap"},
        "level": {"the only one", "outer", "inner"},
        "axis is the first": {"yes", "no"},
        "a sequence is empty": {"yes", None},
    },
}


@pytest.mark.parametrize("name", PATTERNS)
def test_every_form_of_the_idiom_is_drawn(name):
    some = drawn(name, PATTERNS[name].builder(), 300)

    keyed = [{trait.key: value for trait, value in case.traits.items()} for case in some]
    seen = {key: {traits.get(key) for traits in keyed} for key in VARIETY[name]}
    assert seen == VARIETY[name]


def test_patterns_are_listed_apart_from_ops(tmp_path):
    listed = convfuzz("ops", "--json", cwd=tmp_path).json

    assert list(listed["patterns"]) == ["Indexing", "PadLike", "RaggedConcat"]
    assert listed["patterns"]["PadLike"]["opsets"][0] == 11
    assert not listed["patterns"].keys() & listed["ops"].keys()


def test_all_has_the_patterns_unless_graphs_are_grown_or_the_opsets_are_too_old():
    def names(**settings):
        return set(Settings(ops="all", **settings).plan().names)

    assert names() >= set(PATTERNS)
    assert not (names(graphs=True) | names(opset="7-10")) & set(PATTERNS)


LONE_OPS = ["Concat", "Slice", "Pad", "Gather", "NonZero"]


@pytest.fixture(scope="module")
def planted(tmp_path_factory):
    return convfuzz(
        *("run", *PATTERNS, *LONE_OPS, "--target", "pattern_targets:wrong_rewrites", "--json"),
        *("--opset", 18, "--dtypes", "float32,float64", "--max-examples", 150),
        *("--seed", 1, "--workers", 1),
        cwd=tmp_path_factory.mktemp("run"),
    )


def only_finding(run, name):
    (finding,) = (finding for finding in run.json["findings"] if finding["op"] == name)
    assert (run.status, finding["kind"]) == (1, "value")
    return finding, read(Path(finding["path"])).reproducer


def test_the_lone_ops_see_none_of_the_planted_faults(planted):
    # They may find onnxruntime's own wrong shapes, but all that is planted gives wrong values.
    wrong = [finding["op"] for finding in planted.json["findings"] if finding["kind"] == "value"]

    assert sorted(wrong) == sorted(PATTERNS)
    assert all(planted.json["ops"][op]["pass"] > 50 for op in LONE_OPS)


def test_ragged_concat_sees_sequences_out_of_order(planted):
    finding, reproducer = only_finding(planted, "RaggedConcat")

    assert "a batch has several sequences" in finding["title"]
    assert [x.shape for x in reproducer.inputs] == [(2,), (2,)]


def test_pad_like_sees_a_value_that_went_through_float32(planted):
    finding, reproducer = only_finding(planted, "PadLike")

    assert "dtype is float64" in finding["title"]
    assert reproducer.expected[0].tolist() == [1, 0.1]


def test_indexing_sees_a_mask_applied_backward(planted):
    finding, reproducer = only_finding(planted, "Indexing")

    assert "index has a mask that selects several" in finding["title"]
    assert (finding["nodes"], [x.shape for x in reproducer.inputs]) == (3, [(2,)])
