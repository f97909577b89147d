"""Known findings do not fail a run, other faults do, and the file stays the team's own."""

import datetime
import shutil
from pathlib import Path

import onnx
import pytest

from convfuzz.baseline.file import read_baseline
from convfuzz.store.case_text import exact_text, from_text
from nightly import TARGET, campaign, command, ids, switch_on

OPS = "LeakyRelu Neg"


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    out = tmp_path_factory.mktemp("first") / "reports"
    return out, campaign(out, OPS, "alpha dtype", examples=60)


@pytest.fixture
def out(first, tmp_path):
    return shutil.copytree(first[0], tmp_path / "reports")


@pytest.fixture
def known(out):
    assert command("baseline", "update", cwd=out.parent).status == 0
    return out / "known.toml"


def entries(path):
    return {entry.finding.op: entry for entry in read_baseline(path).entries.values()}


def test_a_finding_that_is_only_in_the_store_is_still_new(first, out):
    assert ids(campaign(out, OPS, "alpha dtype", examples=4).new) == ids(first[1].new) != []


def test_a_fresh_clone_with_another_seed_knows_the_entries(first, known, tmp_path):
    summary = campaign(tmp_path / "clone", OPS, "alpha dtype", seed=2, baseline=known)

    assert (summary.exit_status, len(summary.findings)) == (0, 2)
    assert ids(summary.findings) == ids(first[1].findings)


@pytest.mark.slow
def test_a_known_fault_of_an_op_is_known_within_a_pattern(tmp_path):
    out = tmp_path / "reports"
    (entry,) = campaign(out, "Pad", "pad", examples=60).new
    assert command("baseline", "update", cwd=tmp_path).status == 0

    same = campaign(out, "Pad PadLike", "pad", seed=2, examples=120)

    assert [(s.id, s.seen.affects) for s in same.findings] == [(entry.id, ("Pad", "PadLike"))]
    assert same.exit_status == 0


def test_an_entry_replays_a_fault_that_depends_on_how_a_tensor_is_stored(tmp_path):
    first = campaign(tmp_path / "reports", "ConstantOfShape", "raw", examples=30)
    assert command("baseline", "update", cwd=tmp_path).status == 0
    known = tmp_path / "reports" / "known.toml"

    later = campaign(tmp_path / "clone", "ConstantOfShape", "raw", examples=1, baseline=known)

    assert first.new
    assert "\nmodel_base64" not in known.read_text()
    assert (ids(later.findings), later.fixed) == (ids(first.new), ())


def test_a_model_with_typed_fields_has_no_exact_text():
    text = '<ir_version: 4, opset_import: ["" : 9]> g () => (float[1] y) <float[1] y = {2}> {}'

    assert exact_text(onnx.parser.parse_model(text)) is None
    assert from_text(exact_text(from_text(text))).graph.initializer[0].raw_data == b"\0\0\0@"


def test_a_finding_is_fixed_once_and_reported_when_it_returns(first, out):
    fixed = campaign(out, OPS, "alpha", examples=4)
    quiet = campaign(out, OPS, "alpha", examples=4)
    back = campaign(out, OPS, "alpha dtype", examples=1)

    assert [finding.op for finding in fixed.fixed] == ["Neg"]
    assert quiet.fixed == ()
    assert ids(finding for finding in back.new if finding.seen.returned) == ids(fixed.fixed)
    assert command("findings", cwd=out.parent).stdout.count("(back after being fixed)") == 1


def test_only_a_pass_fixes_an_entry(known, out):
    declined = campaign(out, OPS, "declining", examples=4)
    before = known.read_text()
    pruned = command("baseline", "prune", cwd=out.parent)

    assert (declined.fixed, declined.exit_status) == ((), 3)
    assert (pruned.status, known.read_text()) == (3, before)


def test_prune_removes_what_passes_and_needs_no_store(known, tmp_path):
    (clone := tmp_path / "clone").mkdir()
    shutil.copy(known, clone)
    switch_on("alpha")

    pruned = command("baseline", "prune", "--baseline", "known.toml", "--json", cwd=clone)

    assert pruned.json["removed"] == [entries(known)["Neg"].finding.id]
    assert list(entries(clone / "known.toml")) == ["LeakyRelu"]


def test_an_older_file_stops_a_run_until_it_is_pruned(tmp_path):
    (tmp_path / "reports").mkdir()
    shutil.copy(Path(__file__).with_name("format_2.toml"), tmp_path / "reports/known.toml")
    switch_on("alpha")

    stopped = command("run", "LeakyRelu", "--target", TARGET, cwd=tmp_path)
    pruned = command("baseline", "prune", cwd=tmp_path)

    assert (stopped.status, "baseline prune" in stopped.stderr, pruned.status) == (2, True, 0)
    assert campaign(tmp_path / "reports", "LeakyRelu", "alpha").exit_status == 0


def test_an_expired_entry_fails_the_run_until_it_is_renewed(out):
    known, today = out / "known.toml", datetime.date.today()
    later = today + datetime.timedelta(30)
    command("baseline", "update", "--reason", "ticket 7", "--expires", later, cwd=out.parent)
    known.write_text(known.read_text().replace(str(later), "2020-01-01  # ask again", 1))

    summary = campaign(out, OPS, "alpha dtype", examples=4)
    renewed = command("baseline", "update", "--json", cwd=out.parent).json["renewed"]

    assert (summary.exit_status, renewed) == (1, ids(summary.new))
    assert "expired on 2020-01-01" in summary.notes[0]
    reasons = [(entry.reason, entry.expires) for entry in entries(known).values()]
    assert reasons == [("ticket 7", None), ("ticket 7", later)]
    assert "# ask again" in known.read_text()


def test_update_fails_if_it_cannot_accept_a_finding(first, out):
    gone, kept = first[1].findings
    shutil.rmtree(out / "findings" / gone.id)

    done = command("baseline", "update", "--json", cwd=out.parent)

    assert (done.status, done.json["skipped"], done.json["added"]) == (1, [gone.id], [kept.id])
    assert "the folder is gone" in done.stderr


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["update", "--expires", "soon"], "as a date"),
        (["update", "--expires", "2020-01-01"], "in the past"),
        (["update", "--reason", " "], "reason is empty"),
        (["update", "nonsense"], "no campaign nonsense"),
        (["update", "--out", "empty"], "holds no results"),
        (["update", "--baseline", "broken.toml"], "not valid TOML"),
        (["update", "--baseline", "reports"], "cannot read"),
        (["prune"], "cannot read"),
    ],
)
def test_bad_input_gets_one_line_and_changes_nothing(out, arguments, cause):
    (out.parent / "broken.toml").write_text("[[finding")

    done = command("baseline", *arguments, cwd=out.parent)

    assert (done.status, done.stderr.count("\n")) == (2, 1)
    assert cause in done.stderr
    assert (out.parent / "broken.toml").read_text() == "[[finding"
    assert not (out / "known.toml").exists()
