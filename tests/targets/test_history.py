"""Snapshots of a converter in git, or in no repository. These start no sandbox."""

import pickle
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
from pydantic import TypeAdapter

from converters import commit, git, write
from convfuzz.targets.code import Code
from convfuzz.targets.inventory import files_of
from convfuzz.targets.snapshot import Snapshot, Unavailable, first_bad
from convfuzz.targets.target import Target

FIRST = {"src/conv/__init__.py": "", "src/conv/ops.py": "1", "src/conv/kernel.so": b"\xff\0"}
OPS = "src/conv/ops.py"


def code(folder, package="src/conv"):
    bare = {"libraries": {}, "optional": [], "installed": {}, "platform": ""}
    return Code(Target("conv:f"), bare | {"parts": [{"place": str(folder / package)}]})


def contents_of(place):
    return {name: path.read_bytes() for name, path in files_of(place).items()}


def fetched(folder, snapshot):
    older = Path(code(folder).older(snapshot).first_folders[0], "conv")
    return contents_of(older if older.exists() else folder / "src/conv")


def blamed(folder, snapshot, skipped=()):
    def shows(at):
        is_bad = b"bad" in b"".join(fetched(folder, at.snapshot).values())
        return None if at.hash in skipped else is_bad

    found = first_bad(code(folder).commits_since(snapshot), shows)
    return found and found.hash


def test_the_digest_is_of_all_own_files_wherever_they_are(project, tmp_path):
    commit(project, FIRST)
    copy = write(tmp_path / "copy", FIRST | {"src/conv/__pycache__/ops.pyc": "", "README.md": ""})
    assert code(copy).snapshot.key == code(project).snapshot.key

    write(copy, {"src/conv/kernel.so": b"\xff\1"})
    assert code(copy).snapshot.key != code(project).snapshot.key


def test_a_snapshot_is_plain_data_that_names_no_path_of_this_machine(project):
    head = commit(project, FIRST)
    snapshot, adapter = code(project).snapshot, TypeAdapter(Snapshot)
    text = adapter.dump_json(snapshot).decode()

    assert adapter.validate_json(text) == pickle.loads(pickle.dumps(snapshot)) == snapshot
    assert str(project) not in text and "null" not in text and len(text) < 400
    assert (snapshot.description, snapshot.obstacle) == (f"commit {head[:7]}", "")


def test_uncommitted_edits_come_back_on_top_of_their_commit(project):
    commit(project, FIRST | {"src/conv/gone.py": ""})
    write(project, {OPS: "edited\r\n", "src/conv/new.py": "é"})
    (project / "src/conv/gone.py").unlink()
    snapshot, then = code(project).snapshot, contents_of(project / "src/conv")
    git(project, "checkout", ".")
    git(project, "clean", "-fd")
    write(project, {OPS: "unsaved work"})
    index = (project / ".git/index").read_bytes()

    assert fetched(project, snapshot) == then
    assert (project / OPS).read_text() == "unsaved work"
    assert (project / ".git/index").read_bytes() == index


def test_a_commit_lost_to_a_squash_is_found_by_its_digest(project, tmp_path):
    commit(project, FIRST)
    git(project, "switch", "-c", "work")
    commit(project, {OPS: "2"})
    snapshot = code(project).snapshot
    git(project, "switch", "main")
    git(project, "merge", "--squash", "work")
    commit(project, {}, "Squashed")
    bad = commit(project, {OPS: "bad"}, "Break it")
    git(tmp_path, "clone", "--single-branch", project.as_uri(), "clone")
    shutil.rmtree(project / ".git")

    assert fetched(tmp_path / "clone", snapshot)["conv/ops.py"] == b"2"
    since = code(tmp_path / "clone").commits_since(snapshot)
    assert [(c.hash, c.subject) for c in since] == [(bad, "Break it")]


def test_a_shallow_clone_says_what_to_do_but_only_if_the_code_has_changed(project, tmp_path):
    commit(project, FIRST)
    old = code(project).snapshot
    commit(project, {OPS: "2"})
    same = code(project).snapshot
    commit(project, {"README.md": ""})
    git(tmp_path, "clone", "--depth", "1", project.as_uri(), "clone")
    shutil.rmtree(project / ".git")
    shallow = code(tmp_path / "clone")

    assert shallow.snapshot.key == same.key and shallow.older(same)
    assert shallow.commits_since(old) == []
    with pytest.raises(Unavailable, match=r"^[^\n]*fetch-depth: 0[^\n]*$"):
        shallow.older(old)


@pytest.mark.parametrize("content", [b"x" * 200_001, b"\xff"], ids=["large", "binary"])
def test_files_that_cannot_be_copied_are_an_obstacle_until_they_are_committed(project, content):
    commit(project, FIRST)
    snapshot = code(write(project, {OPS: content})).snapshot
    assert snapshot.obstacle and not snapshot.parts[0].texts
    with pytest.raises(Unavailable, match="--against-python"):
        fetched(write(project, {OPS: "3"}), snapshot)

    commit(project, {OPS: content})
    commit(project, {OPS: "3"})
    assert fetched(project, snapshot)["conv/ops.py"] == content


@pytest.mark.parametrize("culprit", ["branch", "main"])
def test_bisecting_names_the_commit_and_not_the_merge(project, culprit):
    commit(project, FIRST)
    snapshot, made = code(project).snapshot, {}
    git(project, "branch", "branch")
    for side in ("branch", "main"):
        git(project, "switch", side)
        text = "bad" * (side == culprit)
        steps = ["fine", f"{text} 1", f"{text} 2", f"{text} 3"]
        made[side] = [commit(project, {f"src/conv/{side}.py": step}) for step in steps]
    git(project, "merge", "branch")
    commit(project, {"README.md": "Not the converter's."})

    assert len(code(project).commits_since(snapshot)) == 9
    assert blamed(project, snapshot) == made[culprit][1]
    assert blamed(project, snapshot, skipped=made[culprit][1:2]) == made[culprit][2]


def test_no_commit_is_blamed_for_an_uncommitted_edit(project):
    commit(project, FIRST)
    snapshot = code(project).snapshot
    commit(project, {OPS: "2"})

    assert blamed(write(project, {OPS: "bad"}), snapshot) is None


def test_commits_from_before_an_accepted_fix_was_committed_are_not_blamed(project):
    commit(project, FIRST | {OPS: "bad"})
    snapshot = code(write(project, {OPS: "fixed"})).snapshot
    for text in ("bad 1", "bad 2", "bad 3", "fixed"):
        commit(project, {OPS: text})
    again = commit(project, {OPS: "bad again"})

    assert blamed(project, snapshot) == again


def test_a_package_that_has_moved_is_followed(project):
    commit(project, {"conv/ops.py": "1"})
    snapshot = code(project, "conv").snapshot
    bad = commit(project, {"conv/ops.py": "bad"})
    (project / "src").mkdir()
    git(project, "mv", "conv", "src/conv")
    commit(project, {})

    assert blamed(project, snapshot) == bad


def test_an_optional_library_that_this_machine_lacks_is_not_installed(project):
    today = code(write(project, {OPS: "1"}))
    snapshot = replace(today.snapshot, libraries={"torch": "2.0"}, optional=("torch",))

    assert len(today.older(snapshot, pytest.fail).first_folders) == 1


def test_an_edited_text_fails_the_digest(project):
    snapshot = code(write(project, {OPS: "1"})).snapshot
    edited = replace(snapshot.parts[0], texts={"conv/ops.py": "3"})

    with pytest.raises(Unavailable, match="digest"):
        fetched(write(project, {OPS: "2"}), replace(snapshot, parts=(edited,)))


@pytest.mark.parametrize(
    "edit",
    [
        {"name": ".."},
        {"texts": {"conv/../../outside.py": ""}},
        {"removed": ("conv/../../outside.py",)},
        {"commit": "--all"},
        {"tracked": "../other"},
        {"release": "conv @ file:///wheel"},
        {"libraries": {"--pre": "1"}},
        {"libraries": {"numpy": "1 --pre"}},
        {"entry": "../conv"},
    ],
    ids=str,
)
def test_an_invalid_record_is_refused_before_anything_is_fetched(project, tmp_path, edit):
    commit(project, FIRST)
    snapshot = code(project).snapshot
    if not hasattr(snapshot, *edit):
        edit = {"parts": (replace(snapshot.parts[0], **edit),)}

    for use in (code(project).older, code(project).commits_since):
        with pytest.raises(Unavailable, match="invalid"):
            use(replace(snapshot, **edit))
    assert not (tmp_path / "cache").exists()
