"""An accepted fault excuses only itself: whatever gets worse fails the run."""

import shutil
import tomllib
from pathlib import Path

import pytest

from convfuzz.baseline.file import read_baseline
from nightly import campaign, command, ids, switch_on


def accepted(folder, ops, faults, **how):
    summary = campaign(folder / "reports", ops, faults, **how)
    assert command("baseline", "update", cwd=folder).status == 0
    return summary, folder / "reports" / "known.toml"


@pytest.fixture(scope="module")
def alpha(tmp_path_factory):
    return accepted(tmp_path_factory.mktemp("alpha"), "LeakyRelu", "alpha", examples=60)


def test_a_fault_that_spreads_is_new_though_it_needs_fewer_traits(alpha, tmp_path):
    summary = campaign(tmp_path, "LeakyRelu", "wider", seed=2, baseline=alpha[1])

    assert summary.exit_status == 1
    assert [f.id for f in summary.findings if f.status == "known"] == ids(alpha[0].new)


@pytest.mark.parametrize(("fault", "kind"), [("worse", "value"), ("raising", "error")])
def test_an_entry_that_fails_in_another_way_is_new_in_run_and_replay(alpha, tmp_path, fault, kind):
    (first,) = alpha[0].new
    out = shutil.copytree(alpha[1].parent, tmp_path / "reports")

    summary = campaign(tmp_path / "clone", "LeakyRelu", fault, examples=1, baseline=alpha[1])
    replayed = command("replay", first.id, "--json", cwd=tmp_path)

    assert {(f.kind, f.changed_from) for f in summary.new} >= {(kind, first.title)}
    (shown,) = replayed.json["findings"]
    assert (shown["status"], shown["kind"], shown["changed_from"]) == ("new", kind, first.title)
    assert (out / "findings" / shown["id"] / "repro.py").is_file()


def test_other_wrong_results_are_known_once_they_are_accepted(alpha, tmp_path):
    out = shutil.copytree(alpha[1].parent, tmp_path / "reports")
    campaign(out, "LeakyRelu", "worse", examples=4)

    renewed = command("baseline", "update", "--json", cwd=tmp_path).json["renewed"]

    assert renewed == ids(alpha[0].new)
    assert campaign(out, "LeakyRelu", "worse", seed=3).exit_status == 0


@pytest.mark.parametrize(("before", "more"), [("abs-float32", "abs-float64"), ("abs-12", "abs-13")])
def test_an_entry_holds_only_in_its_own_dtypes_and_versions(tmp_path, before, more):
    flags = {"opset": "12-13"}
    _, known = accepted(tmp_path, "Abs", before, flags=flags)
    # Without the cases that passed, only the entry's own limits are left to tell.
    known.write_text(known.read_text().partition("\n[[passed]]\n")[0])

    same = campaign(
        tmp_path / "same", "Abs", before, seed=2, examples=80, flags=flags, baseline=known
    )
    worse = campaign(
        tmp_path / "worse",
        "Abs",
        f"{before} {more}",
        seed=2,
        examples=80,
        flags=flags,
        baseline=known,
    )

    assert (same.exit_status, worse.exit_status) == (0, 1)


def test_a_dtype_that_is_no_longer_supported_is_new_until_that_is_accepted(tmp_path):
    clean, _ = accepted(tmp_path, "Neg", "", examples=60)
    out = tmp_path / "reports"

    (lost,) = campaign(out, "Neg", "no-int32", examples=1).new
    command("baseline", "update", cwd=tmp_path)

    assert (clean.findings, lost.kind, lost.dtypes) == ((), "unsupported", ("int32",))
    assert campaign(out, "Neg", "no-int32", seed=2).exit_status == 0


def test_fixed_means_in_every_version_and_dtype(tmp_path):
    flags, out = {"opset": "12-13"}, tmp_path / "reports"
    (found,) = accepted(tmp_path, "Abs", "abs-12 abs-13", flags=flags)[0].new

    switch_on("abs-13")
    kept = command("baseline", "prune", "--json", cwd=tmp_path).json["kept"]
    partly = command("replay", found.id, "--json", cwd=tmp_path)
    switch_on("")
    wholly = command("replay", "--all", cwd=tmp_path)

    assert (found.opsets, kept, wholly.status) == ((12, 13), [found.id], 0)
    assert (partly.status, partly.json["findings"][0]["opsets"]) == (1, [13])
    assert campaign(out, "Abs", "", flags=flags).findings == ()


def test_a_narrower_campaign_takes_nothing_from_a_stored_finding(tmp_path):
    (wide,) = campaign(tmp_path, "Abs", "abs-12 abs-13", flags={"opset": "12-13"}).new

    flags = {"opset": "13", "dtypes": "int32"}
    (again,) = campaign(tmp_path, "Abs", "abs-12 abs-13", flags=flags).new

    assert (again.id, again.title) == (wide.id, wide.title)
    assert (again.opsets, again.dtypes) == (wide.opsets, wide.dtypes)


def test_an_entry_of_format_1_is_narrowed_and_keeps_its_reason_comment_and_date(tmp_path):
    known = Path(shutil.copy(Path(__file__).with_name("format_1.toml"), tmp_path / "known.toml"))

    first = campaign(tmp_path, "LeakyRelu", "alpha", examples=20)
    done = command("baseline", "update", "--out", ".", "--json", cwd=tmp_path)
    later = campaign(tmp_path, "LeakyRelu", "alpha", seed=2, examples=60)

    (entry,) = read_baseline(known).entries.values()
    assert (first.exit_status, done.json["narrowed"]) == (0, [entry.finding.id])
    assert (entry.reason, str(entry.expires)) == ("ticket 7", "2099-01-31")
    assert "# Ask again after the next release." in known.read_text()
    assert tomllib.loads(known.read_text())["format"] == 2
    assert entry.finding.excuses[0].unless  # Its trigger also covered cases that pass.
    assert (later.exit_status, later.notes) == (0, ())
