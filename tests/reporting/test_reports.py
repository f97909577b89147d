"""JUnit, Markdown and HTML lead with what changed, and never make an idle run look green."""

import shutil
from dataclasses import replace
from xml.etree import ElementTree

import pytest
from playwright.sync_api import sync_playwright

from cli import convfuzz
from convfuzz.campaign.options.settings import Settings
from convfuzz.reporting.html_report import html_report
from convfuzz.reporting.junit import junit
from convfuzz.reporting.markdown import markdown
from convfuzz.reporting.terminal import show_campaign
from convfuzz.store.records import State
from convfuzz.store.store import Store
from convfuzz.triage.sighting import Regression, Status
from nightly import TARGET, campaign, command, switch_on, variables


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A night with one new, one fixed and one known finding, run by the real command."""
    folder = tmp_path_factory.mktemp("night")
    campaign(folder / "reports", "LeakyRelu Neg", "alpha dtype", examples=60)
    command("baseline", "update", cwd=folder)
    switch_on("alpha text")
    (folder / "step.md").write_text("An earlier step.\n")
    done = convfuzz(
        *("run", "LeakyRelu", "Neg", "Floor", "--target", TARGET, "--max-examples", 20),
        *("--seed", 1, "--workers", 1, "--junit", "new folder/junit.xml"),
        cwd=folder,
        **variables() | {"GITHUB_STEP_SUMMARY": "step.md"},
    )
    assert done.status == 1
    return folder


def test_junit_fails_only_the_new_finding(folder):
    suite = ElementTree.parse(folder / "new folder/junit.xml").find("testsuite")

    cases = suite.findall("testcase")
    leading = [(case.get("name").split(":")[0], [part.tag for part in case]) for case in cases[:3]]
    assert leading == [("new", ["failure"]), ("fixed", []), ("known", ["skipped"])]
    assert [suite.get(key) for key in ("tests", "failures", "errors")] == ["5", "1", "0"]
    assert "<script>alert(1)</script> `x`| ]]> \\x1b[2J" in cases[0].find("failure").text
    properties = {item.get("name"): item.get("value") for item in suite.iter("property")}
    assert sum(int(properties[key]) for key in ("pass", "fail", "unsupported", "undecided")) == 60
    assert "convfuzz" in properties["versions.fuzzer"]
    assert "onnxruntime" in properties["versions.oracles"]


def test_markdown_is_kept_and_added_to_the_steps_summary(folder):
    text = (folder / "reports/summary.md").read_text()

    assert (folder / "step.md").read_text() == f"An earlier step.\n\n{text}"
    places = [
        text.index(part) for part in ("accepted (1)", "Fixed (1)", "Known (1)", "onnxruntime")
    ]
    assert places == sorted(places)
    assert "unsupported" in text and "undecided" in text
    assert "<script>" in text and "<script>" not in "".join(text.split("```")[::2])


def test_the_html_report_stands_alone(folder, tmp_path):
    assert command("report", "-o", tmp_path / "night.html", cwd=folder).status == 0
    requests = []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page()
        page.on("request", lambda request: requests.append(request.url))
        page.goto((tmp_path / "night.html").as_uri())

        assert page.locator("h2").all_inner_texts()[:2] == [
            "Older, but never accepted (1)",
            "Fixed (1)",
        ]
        rows = page.locator("tbody tr").all()
        states = ("new", "fail", "pass")
        marks = [[state for state in states if row.locator(f".{state}").count()] for row in rows]
        assert (marks[0], marks[1][0], marks[2]) == (["new"], "fail", ["pass"])
        assert "<script>alert(1)</script>" in page.inner_text("main")
        assert page.locator("script").count() == 0
        page.get_by_role("link", name="LeakyRelu").click()
        assert "y0 = LeakyRelu" in page.inner_text("pre:target")
    assert len(requests) == 1


def test_every_report_tells_a_regression_from_an_older_fault(folder, capsys):
    with Store(folder / "reports") as store:
        night = store.summary(store.campaigns()[0])
    versions = {**night.versions, "accepted": {"code": "commit 1234567"}}
    by_status = {f.status: f.sighted(versions=versions) for f in night.findings}
    older, known = by_status[Status.NEW], by_status[Status.KNOWN]
    worse = replace(known, id="0" * 12, title="Neg 13: worse").sighted(
        status=Status.NEW, regression=Regression("refuses it", "abcdef012", "Be quick")
    )
    progress = replace(night.progress, refusals={"no mapper": 1200})
    night = replace(night, findings=(known, older, worse), versions=versions, progress=progress)
    report = Settings().report(replace(night, state=State.FAILED, notes=("fetch it",)))

    show_campaign(report)

    texts = capsys.readouterr().out, markdown(report), html_report(report), junit([report])
    for text in texts:
        order = "accepted converter refuses it", "commit: abcdef0 Be quick", "It is no worse than"
        assert sorted(order, key=text.index) == list(order)
        assert all(said in text for said in ("1,200", "no mapper", "numpy ", "commit 1234567"))
    for text in texts[:3]:
        order = "Got worse (1)", "Older, but never accepted (1)", "Fixed (1)", "Known (1)"
        assert sorted(order, key=text.index) == list(order)
    assert all("fetch it" in text for text in texts[1:])


def test_a_run_that_decided_nothing_is_an_error_in_every_report(tmp_path):
    campaign(tmp_path / "reports", "Neg", "declining", examples=4)

    command("report", "--junit", "junit.xml", "--markdown", "summary.md", cwd=tmp_path)

    assert ElementTree.parse(tmp_path / "junit.xml").getroot().get("errors") == "1"
    for name in ("junit.xml", "summary.md", "reports/report.html"):
        text = (tmp_path / name).read_text()
        assert "Nothing was tested" in text and "4 unsupported (100%)" in text


def test_a_report_does_without_a_folder_that_was_removed(folder, tmp_path):
    shutil.copytree(folder / "reports", tmp_path / "reports", ignore=lambda *_: ["findings"])

    assert command("report", cwd=tmp_path).status == 0
    assert "Floor" in (tmp_path / "reports/report.html").read_text()


@pytest.mark.parametrize("path", [".", "file/junit.xml"])
def test_a_path_that_cannot_be_written_is_refused_before_the_run(tmp_path, path):
    (tmp_path / "file").touch()

    done = command("run", "Neg", "--junit", path, cwd=tmp_path)

    assert (done.status, done.stderr.count("\n")) == (2, 1)
    assert not (tmp_path / "reports").exists()
