"""What a title names, and which failures are one finding."""

import pytest

from cli import fuzz
from convfuzz.triage.grouping import grouped
from nightly import campaign


@pytest.mark.parametrize("seed", [1, 2])
@pytest.mark.slow
def test_results_cut_off_at_one_number_are_one_finding_in_a_campaign(tmp_path, seed):
    summary = campaign(tmp_path, "Mul", "clipped", seed=seed, examples=400)

    assert len(grouped(s for s in summary.new if "it is 12" in s.detail)) == 1


def test_a_trigger_names_a_fact_that_only_its_op_has(tmp_path):
    summary = campaign(tmp_path, "NonMaxSuppression", "corners", examples=60)

    (wrong,) = (s for s in summary.new if s.kind == "value")
    assert "boxes has flipped corners" in wrong.title


@pytest.mark.slow
def test_a_trigger_keeps_colliding_names_where_other_names_raise(tmp_path):
    summary = campaign(tmp_path, "Abs", "names", examples=900)

    (wrong,) = (s for s in summary.new if s.kind == "value")
    assert wrong.title.endswith("when a name is like another but for punctuation")


def test_a_trigger_keeps_a_repeated_operand_where_other_operands_raise(tmp_path):
    summary = campaign(tmp_path, "Sub", "repeated", examples=200)

    (wrong,) = (s for s in summary.new if s.kind == "value")
    assert wrong.title.endswith("when an operand is repeated")


def test_a_title_names_an_ignored_setting_or_what_its_own_case_has(tmp_path):
    flags = "--target", "careless:prepare", "--dtypes", "float32,int32", "--opset", "14"

    found = fuzz("CumSum Neg", None, tmp_path, *flags, examples=80).json["findings"]

    ignoring, clamping = (finding["title"] for finding in found)
    assert ignoring == "CumSum 14: wrong values, since it ignores reverse"
    assert clamping.endswith(("when an operand has NaN", "when an operand has an infinity"))
    assert "logged" not in {at["function"] for finding in found for at in finding["locations"]}
