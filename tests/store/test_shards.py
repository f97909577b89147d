"""Shards split a campaign with no overlap, and `merge` makes it one again."""

import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from cli import COMMAND, obey_permissions
from convfuzz.campaign.engine.schedule import Schedule
from convfuzz.campaign.options.settings import Settings
from convfuzz.store import folders
from convfuzz.store.store import Store
from convfuzz_strategies.traits.nodes import GREATEST_RANK
from nightly import campaign, command, contents, ids

OPS, FAULTS = "LeakyRelu Neg Abs", "alpha dtype"


@pytest.fixture(scope="module")
def night(tmp_path_factory):
    folder = tmp_path_factory.mktemp("night")
    parts = [campaign(folder / n, OPS, FAULTS, examples=80, shard=f"{n}/2") for n in "12"]
    return folder, parts


@pytest.fixture
def folder(night, tmp_path):
    return shutil.copytree(night[0], tmp_path / "night")


@pytest.mark.parametrize("count", [1, 2, 3, 7])
def test_the_shards_take_every_case_once(count):
    settings, taken = Settings(ops=OPS, max_examples=300_000, seed=1), []
    for number in range(1, count + 1):
        schedule = Schedule(settings.overridden(shard=f"{number}/{count}").plan(), {})
        taken += [(x.name, *schedule.span(index)) for x, index in iter(schedule.take, None)]

    for op in OPS.split():
        spans = sorted((first, first + size) for name, first, size in taken if name == op)
        assert [first for first, _ in spans] == [0, *(end for _, end in spans[:-1])]
        assert spans[-1][1] == 300_000


def test_merged_shards_count_what_one_run_counts(tmp_path):
    whole = campaign(tmp_path / "whole", "Neg Abs", "", examples=40)
    for number in "123":
        campaign(tmp_path / number, "Neg Abs", "", examples=40, shard=f"{number}/3")

    merged = command("merge", *"123", "--check", cwd=tmp_path)

    with Store(tmp_path / "reports") as store:
        joined = store.summary(store.campaigns()[0])
    assert (merged.status, joined.plan) == (0, whole.plan)
    assert joined.progress.cells == whole.progress.cells


def test_equal_findings_become_one_with_a_whole_folder(night, folder):
    merged = command("merge", "1", "2", "--json", "--check", cwd=folder)

    (joined,) = merged.json["campaigns"]
    assert ids(night[1][0].new) == ids(night[1][1].new)
    assert sorted(finding["id"] for finding in joined["findings"]) == ids(night[1][0].new)
    assert (merged.status, joined["checks"], len(joined["findings"])) == (1, 240, 2)
    for finding in joined["findings"]:
        path = Path(finding["path"])
        assert folders.read(path).id == finding["id"]
        assert path.parent == folder / "reports/findings" and (path / "repro.py").exists()
    assert len(command("baseline", "update", "--json", cwd=folder).json["added"]) == 2


@pytest.mark.parametrize("again", [("1", "2"), ("2", "1", "2"), ("reports",)])
def test_merging_again_changes_nothing(folder, again):
    command("merge", "1", "2", cwd=folder)
    before = contents(folder)

    assert command("merge", *again, "--json", cwd=folder).json["copied"] == 0
    assert contents(folder) == before


@pytest.mark.parametrize("shrunk", [True, False])
def test_a_finding_that_another_shards_explains_is_listed_under_it(night, folder, shrunk):
    finding = folders.with_cases(night[1][1].new[0])
    narrow = replace(
        finding.trigger, when=({**finding.trigger.when[0], GREATEST_RANK.key: ("1",)},)
    )
    other = replace(finding, id="another", trigger=narrow, shrunk=shrunk)
    with Store(folder / "2") as store:
        store.add_finding(night[1][1].id, other, lambda _: {})

    (joined,) = command("merge", "2", "1", "--json", cwd=folder).json["campaigns"]

    assert sorted(finding["id"] for finding in joined["findings"]) == ids(night[1][0].new)
    assert [other["id"] for f in joined["findings"] for other in f["also"]] == ["another"]


@pytest.mark.skipif(sys.platform != "linux", reason="it relies on prctl")
def test_a_read_only_source_is_merged_with_what_its_log_holds(night, folder):
    with Store(folder / "2") as store:
        store.rows("UPDATE campaigns SET notes = ?", '["only in the log"]')
        shutil.copytree(folder / "2", folder / "killed")
    sources = [folder / "1", folder / "killed"]
    for path in (path for source in sources for path in (source, *source.rglob("*"))):
        path.chmod(0o555)
    before = list(map(contents, sources))

    done = subprocess.run(
        [*COMMAND, "merge", *sources], cwd=folder, capture_output=True, preexec_fn=obey_permissions
    )

    assert (done.returncode, list(map(contents, sources))) == (0, before), done.stderr
    assert b"only in the log" in done.stderr
    assert sorted(path.name for path in folder.glob("reports/findings/*")) == ids(night[1][0].new)


def test_a_damaged_database_and_a_gone_folder_are_named(night, folder):
    name = night[1][0].new[0].id
    shutil.rmtree(folder / "1/findings" / name)
    (folder / "2/convfuzz.sqlite").write_bytes(b"not a database" * 100)

    gone = command("replay", name, "--out", "1", cwd=folder)
    damaged = command("findings", "--out", "2", cwd=folder)

    assert (gone.status, damaged.status) == (2, 2)
    assert f"{name} is gone" in gone.stderr
    assert "convfuzz.sqlite is damaged" in damaged.stderr and "move it away" in damaged.stderr


def test_a_missing_shard_fails_the_check_until_it_arrives(tmp_path):
    for number in "12":
        campaign(tmp_path / number, "Neg", "", examples=12, shard=f"{number}/2")

    partial = command("merge", "1", "--check", cwd=tmp_path)
    complete = command("merge", "2", "--check", cwd=tmp_path)

    assert (partial.status, complete.status) == (3, 0)
    assert "shard 2/2 is missing" in partial.stderr
    with Store(tmp_path / "reports") as store:
        assert [store.state(name) for name in store.campaigns()] == ["done"] * 3


def test_stores_that_are_kept_are_checked_on_their_latest_night_alone(folder):
    for number in "12":
        campaign(folder / number, OPS, "", seed=2, examples=80, shard=f"{number}/2")

    merged = command("merge", "1", "2", "--check", "--json", cwd=folder)

    assert (merged.status, [c["seed"] for c in merged.json["campaigns"]]) == (0, [2])


def test_the_later_campaign_gives_a_finding_its_status(night, folder):
    shutil.copytree(folder / "1", folder / "later")
    fixed = campaign(folder / "later", OPS, "", examples=1).fixed

    command("merge", "later", cwd=folder)
    command("merge", "2", cwd=folder)

    with Store(folder / "reports") as store:
        assert [store.finding(name).status for name in ids(fixed)] == ["fixed"] * 2


@pytest.mark.parametrize("content", [None, b"not a database, but long enough to be read as one"])
def test_a_folder_that_is_no_store_is_refused_before_anything_is_copied(folder, content):
    (folder / "other").mkdir()
    if content:
        (folder / "other/convfuzz.sqlite").write_bytes(content)

    done = command("merge", "1", "other", cwd=folder)

    assert (done.status, done.stderr.count("\n")) == (2, 1)
    assert not (folder / "reports").exists()
