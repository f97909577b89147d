"""A finding names its place in the target's code, and a campaign the lines that it missed."""

import shutil
import subprocess
import sys
from pathlib import Path

import coverage
import pytest

from cli import TESTS, convfuzz, environment, fuzz

SOURCE = TESTS / "tiny_converter.py"
FLAGS = "--target", "tiny_converter:prepare", "--dtypes", "float32"


def line_with(text):
    return next(n for n, line in enumerate(SOURCE.read_text().splitlines(), 1) if text in line)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tiny")
    return folder, fuzz("Relu Transpose Flatten", None, folder, *FLAGS, examples=60).json


def test_the_first_place_is_the_faulty_line(run):
    places = {(f["op"], *list(f["locations"][0].values())[:3]) for f in run[1]["findings"]}

    assert places == {
        ("Transpose", str(SOURCE), line_with("without perm"), "transpose"),
        ("Flatten", str(SOURCE), line_with("from the back"), "flatten"),
    }


def test_the_folder_has_what_the_target_generated_and_nothing_outside(run):
    folder = Path(run[1]["findings"][0]["path"])

    assert (folder / "generated/plan.txt").read_text() == "Transpose"
    assert not (folder / "out").exists()
    assert "WRONG: without perm" in (folder / "report.md").read_text()


def test_the_lines_that_no_case_reached_are_reported(run):
    (reach,) = (file for file in run[1]["reach"] if file["file"] == str(SOURCE))
    data = coverage.CoverageData(str(run[0] / "reports/target.coverage"))
    data.read()

    assert str(line_with("No case gets here")) in reach["missed"].split(", ")
    assert line_with("without perm") in data.lines(str(SOURCE))
    assert line_with("No case gets here") not in data.lines(str(SOURCE))


def test_findings_lists_and_filters_the_store(run):
    def listed(*filters):
        return [
            f["kind"] for f in convfuzz("findings", *filters, "--json", cwd=run[0]).json["findings"]
        ]

    assert listed()[-1] == "error"
    assert listed("--op", "flatten", "--status", "new") == ["error"]
    assert "tiny_converter.py" in convfuzz("findings", "KeyError", cwd=run[0]).stdout
    assert convfuzz("findings", "--kind", "valeu", cwd=run[0]).status == 2


def test_stored_findings_run_as_a_maintainers_tests(run, tmp_path):
    shutil.copytree(run[0] / "reports/findings", tmp_path / "cases")
    (tmp_path / "test_theirs.py").write_text(
        "import pytest\nfrom convfuzz.testing import assert_fixed, stored_findings\n"
        "@pytest.mark.parametrize('target', [None, 'targets:honest'])\n"
        "@pytest.mark.parametrize('finding', stored_findings('cases'))\n"
        "def test_finding(finding, target): assert_fixed(finding, target)\n"
    )

    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:xdist"]
    done = subprocess.run(command, cwd=tmp_path, env=environment(), capture_output=True, text=True)

    count = sum(1 + len(finding["also"]) for finding in run[1]["findings"])
    assert f"{count} failed, {count} passed" in done.stdout


def test_a_working_copy_is_recorded_with_its_commit(tmp_path):
    # It imports nothing of this checkout, whose uncommitted changes would count as its own.
    source = "def prepare(model):\n    return lambda feeds: [x.clip(0) for x in feeds.values()]\n"
    (tmp_path / "working.py").write_text(source)
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.org"]
    for arguments in (["init"], ["add", "."], ["commit", "-m", "Start"]):
        subprocess.run([*git, *arguments], cwd=tmp_path, check=True, capture_output=True)
    commit = subprocess.check_output([*git, "rev-parse", "HEAD"], cwd=tmp_path, text=True)

    run = fuzz(
        "Relu", None, tmp_path, "--target", "working:prepare", "--trace", "none", examples=2
    ).json

    tested = run["versions"]["target"]
    assert tested["path"].split(", ")[0] == str(tmp_path / "working.py")
    assert tested["commit"] == commit[:12]
    assert run["reach"] == []


def test_a_replay_points_at_todays_code(tmp_path):
    shutil.copy(SOURCE, tmp_path / "working.py")
    flags = "--target", "working:prepare", "--dtypes", "float32"
    (found,) = fuzz("Transpose", None, tmp_path, *flags, examples=30).json["findings"]

    (tmp_path / "working.py").write_text("# Moved.\n" * 7 + SOURCE.read_text())
    (again,) = convfuzz("replay", found["id"], "--json", cwd=tmp_path).json["findings"]

    assert again["locations"][0]["line"] == line_with("without perm") + 7


def test_errors_of_one_wrong_line_are_one_finding_and_one_entry(tmp_path):
    flags = "--target", "shared_helper:prepare", "--dtypes", "float32", "--opset", "13"

    run = fuzz("Ceil Floor Round", None, tmp_path, *flags, examples=30).json
    added = convfuzz("baseline", "update", "--json", cwd=tmp_path).json["added"]

    assert sorted(f["affects"] for f in run["findings"]) == [["Ceil", "Floor"], ["Round"]]
    assert len(added) == 2
