"""A finding is fixed once its own symptom is gone, wherever it was seen."""

import pytest

from convfuzz.store.store import Store
from convfuzz.testing import stored_findings
from nightly import campaign, command, switch_on

BOTH = {"opset": "12-13"}


def test_fixed_means_in_every_version_and_dtype(tmp_path):
    (found,) = campaign(tmp_path / "reports", "Abs", "abs-12 abs-13", flags=BOTH).new

    switch_on("abs-13")
    partly = command("replay", found.id, "--json", cwd=tmp_path)
    switch_on("no-int32 float64-raises")
    wholly = command("replay", "--all", cwd=tmp_path)
    nothing = command("replay", "--all", "--json", cwd=tmp_path)

    (left,) = partly.json["findings"]
    assert (found.seen.opsets, partly.status, left["opsets"]) == ((12, 13), 1, [13])
    assert (wholly.status, nothing.json["findings"]) == (0, [])


def test_the_rest_of_a_partly_fixed_finding_gets_its_own_case_and_title(tmp_path):
    (found,) = campaign(tmp_path, "Abs", "abs-12 abs-13", flags=BOTH).new

    rest = campaign(tmp_path, "Abs", "abs-13", examples=1, flags=BOTH).new

    assert {(f.id == found.id, f.seen.partly_fixed, f.title[:6]) for f in rest} == {
        (True, True, "Abs 6:"),
        (False, False, "Abs 13"),
    }


def test_a_case_that_meets_a_new_fault_is_that_ones_and_is_stored_once(tmp_path):
    (found,) = campaign(tmp_path / "reports", "LeakyRelu", "alpha").new

    switch_on("raising")
    first, again = (command("replay", found.id, "--json", cwd=tmp_path) for _ in range(2))

    (other,) = first.json["findings"]
    assert (first.status, again.status, other["kind"]) == (1, 1, "error")
    assert (other["changed_from"], first.json["fixed"][0]["id"]) == (found.title, found.id)
    assert len(stored_findings(tmp_path / "reports")) == 2


def test_a_narrower_campaign_takes_nothing_from_a_stored_finding(tmp_path):
    (wide,) = campaign(tmp_path, "Abs", "abs-12 abs-13", flags=BOTH).new

    (again,) = campaign(
        tmp_path, "Abs", "abs-12 abs-13", flags={"opset": 13, "dtypes": "int32"}
    ).new

    assert (again.id, again.title) == (wide.id, wide.title)
    assert (again.seen.opsets, again.seen.dtypes) == (wide.seen.opsets, wide.seen.dtypes)


def test_only_a_store_may_hold_no_finding(tmp_path):
    with pytest.raises(FileNotFoundError, match="neither a store"):
        stored_findings(tmp_path)
    with Store(tmp_path):
        assert stored_findings(tmp_path) == []
