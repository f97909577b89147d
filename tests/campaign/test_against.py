"""`--against`: only what got worse than on an older converter fails the run."""

import pytest

from nightly import command, switch_on


@pytest.mark.parametrize(
    ("faults", "new", "improved"),
    [
        ("alpha dtype", set(), set()),
        ("alpha", set(), {"Neg"}),
        ("worse dtype", {"value"}, set()),
        ("raising dtype", {"error"}, set()),
        ("alpha dtype rank", {"value"}, set()),
        ("alpha dtype no-float32", {"unsupported"}, set()),
    ],
)
def test_what_was_broken_already_is_known(faults, new, improved, tmp_path):
    switch_on(faults)
    flags = (
        "--target switchable:target --against switchable:older --dtypes float32,int32 --opset 16"
    )

    run = command(
        *f"run LeakyRelu Neg {flags} --max-examples 80 --seed 1 --workers 1 --json".split(),
        cwd=tmp_path,
    )

    findings = run.json["findings"]
    assert {finding["kind"] for finding in findings if finding["status"] == "new"} == new
    assert (run.status, set(run.json["improved"])) == (bool(new), improved)
    assert any(finding["status"] == "known" for finding in findings)
    assert "--against switchable:older" in run.json["command"]
