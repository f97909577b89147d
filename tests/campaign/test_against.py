"""`--against`: only what got worse than on an older converter fails the run."""

import pytest

from nightly import campaign

AGAINST = {"against": "switchable:older", "dtypes": "float32,int32", "opset": 16}


@pytest.mark.parametrize(
    ("faults", "new", "improved"),
    [
        ("alpha", set(), {"Neg"}),
        ("raising dtype", set(), set()),
        ("worse dtype", {"value"}, set()),
        ("alpha dtype rank", {"value"}, set()),
        ("alpha dtype no-float32", {"unsupported"}, set()),
    ],
)
def test_what_was_broken_already_is_known(faults, new, improved, tmp_path):
    summary = campaign(tmp_path, "LeakyRelu Neg", faults, examples=80, flags=AGAINST)

    assert {finding.kind for finding in summary.new} == new
    assert all(finding.seen.regression and finding.shrunk for finding in summary.new)
    assert (summary.exit_status, set(summary.progress.improved)) == (bool(new), improved)
    assert any(finding.status == "known" for finding in summary.findings)


def test_a_comparison_in_which_no_case_passes_is_no_pass(tmp_path):
    flags = AGAINST | {"dtypes": "int32"}

    summary = campaign(tmp_path, "Neg", "dtype", examples=10, flags=flags)

    assert (summary.new, summary.exit_status) == ([], 3)
