"""A converter in git whose latest commits made it worse, and the settings that compare it."""

import re
import sys
from dataclasses import replace

import pytest
from playwright.sync_api import expect

from converters import commit
from convfuzz.baseline.file import read_baseline
from convfuzz.store import reach
from convfuzz.store.records import Progress, Reach, State
from convfuzz.store.store import Store
from convfuzz.verdicts.verdict import Counts
from dashboards import HOSTILE, Dashboard, accept, button
from nightly import command

OLDER = f"""\
import numpy as np

def neg(x):
    if x.ndim == 2:
        raise KeyError("rank")
    return -x

def floor(x):
    return np.floor(x) + 1  # {"A long line. " * 20}

def prepare(model):
    node, *others = model.graph.node
    if others or model.functions or model.graph.initializer:
        raise NotImplementedError("only a lone node")
    op = {{"Neg": neg, "Floor": floor, "Abs": abs, "Ceil": np.exp}}[node.op_type]
    return lambda feeds: [np.asarray(op(feeds[node.input[0]]))]
"""
WORSE = OLDER.replace("return -x", "return -x if x.ndim else np.float64(-x)")
WORSE = WORSE.replace("x.ndim == 2", "x.ndim in (1, 2)")
SETTINGS = """
against = "older"
opset = 13
dtypes = ["float32"]
max_examples = 30
workers = 1

[targets]
older = { target = "older:prepare" }
"""


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("regressions")
    cache = {"CONVFUZZ_CACHE": str(tmp_path_factory.mktemp("cache"))}

    def run(flags):
        arguments = "run", *flags.split(), "--target", "mine:prepare", "--seed", 1, "--json"
        return command(*arguments, cwd=folder, **cache).json["campaign"]

    files = {"convfuzz.toml": SETTINGS, ".gitignore": "__pycache__\nreports\nserve.log"}
    commit(folder, {"mine.py": OLDER, "older.py": OLDER, **files})
    run("Neg --against none")
    command("baseline", "update", "--reason", "ticket 12", cwd=folder)
    bad = commit(folder, {"mine.py": WORSE}, HOSTILE)
    commit(folder, {"mine.py": WORSE.replace("np.exp", "np.ceil")})
    own = f"--target-python {sys.executable} --trace mine --case-timeout 20s"
    comparison, night = run(f"Neg Ceil {own} --shard 1/2"), run("Neg Floor --against none")
    with Dashboard(folder, **cache) as server:
        server.bad, server.comparison, server.night = bad, comparison, night
        yield server


def test_a_night_leads_with_its_regressions_which_stay_new_until_all_are_accepted(page, server):
    page.goto(server.url)
    expect(page.locator("tbody tr").first).to_contain_text(
        re.compile("2 got worse +1 new +1 known")
    )
    page.locator("[data-row]").first.click()
    sections = page.locator("#changed h2, #found h2")
    expect(sections).to_have_text(["Got worse 2", "Older, but never accepted 1", "Known 1"])
    expect(page.locator("#worse")).to_contain_text(f"First bad commit: {server.bad[:7]} {HOSTILE}")
    expect(page.locator("#refusals")).to_contain_text("only a lone node")
    expect(page.locator("#about")).to_contain_text(re.compile("Target.* numpy .*Accepted", re.S))

    page.goto(server.url + "/findings?status=new")
    expect(page.locator("#results .badge")).to_have_text(["never accepted", *["got worse"] * 2])
    page.locator("[data-row]").first.click()
    assert page.locator(".source").evaluate("lines => lines.scrollWidth <= lines.clientWidth")
    page.go_back()
    page.get_by_label("Got worse").check()
    expect(page.locator("[data-row]")).to_have_count(2)
    first, second = (
        server.url + row.get_attribute("href") for row in page.locator("[data-row]").all()
    )

    page.goto(first)
    expect(page.locator("#regression")).to_contain_text("The accepted converter gets it right.")
    accept(page, "on purpose")
    expect(page.locator("#answer")).to_contain_text("regressions there stay new")
    expect(page.locator(".reason")).to_have_text("on purpose")
    expect(page.locator("#status")).to_have_text("got worse")
    page.goto(second)
    accept(page, "this too")
    expect(page.locator("#status")).to_have_text("known")
    assert not server.get("/api/findings", status="worse")["items"]
    button(page, "Undo acceptance").click()
    expect(page.locator("#answer")).to_contain_text("It is still known, since entry")
    expect(page.locator(".reason")).to_have_text("ticket 12")


def test_a_comparison_looks_like_one_and_its_copy_keeps_what_the_form_lacks(page, server):
    page.goto(server.url)
    page.get_by_role("row").filter(has_text="mine:prepare against older").locator("a").click()
    expect(page.locator("h1")).to_contain_text("mine:prepare against older")
    expect(page.locator("#changed h2")).to_contain_text(["Got worse", "Got better"])
    expect(page.locator("#changed")).to_contain_text(re.compile("older converter gets.*Ceil", re.S))

    page.get_by_role("link", name="Edit a copy").click()
    line, against = page.locator("#command code"), page.get_by_label("Compare against")
    expect(page.locator("#copied")).to_contain_text("not one shard")
    kept = f"--target-python {sys.executable} --against older --trace mine"
    expect(line).to_contain_text(f"--target mine:prepare {kept}")
    against.select_option("nothing")
    page.get_by_label("Target").select_option("builtin")
    expect(line).to_contain_text(re.compile(r"Neg --opset .*--case-timeout 20s .*--against none"))


def test_a_baseline_that_names_no_converter_says_what_to_do(page, server):
    known = server.reports / "known.toml"
    text = known.read_text()
    known.write_text(re.sub(r"^\[\[converter.*?(?=^\[\[finding|\Z)", "", text, flags=re.S | re.M))
    try:
        page.goto(f"{server.url}/campaigns/{server.night}")
        button(page, "Run again").click()
        expect(page.locator("#toast")).to_contain_text("run `convfuzz baseline prune` once")
    finally:
        known.write_text(text)


def test_an_entry_that_was_never_replayed_has_a_page_and_a_report(server):
    entry = next(iter(read_baseline(server.reports / "known.toml").entries.values()))
    with Store(server.reports) as store:
        store.add_finding(server.comparison, replace(entry.finding, id="unreplayed"), lambda _: {})

    assert "The baseline keeps only its case" in server.http.get("/findings/unreplayed").text
    assert "y0 = Neg" in server.http.get("/api/findings/unreplayed/report").text
    assert server.http.get(f"/campaigns/{server.comparison}").is_success


def test_a_failed_campaign_its_lines_and_a_red_cell_that_no_finding_lists(page, server):
    lines = {
        "a.py": Reach(tuple(range(2000)), (), tuple(range(0, 2000, 2))),
        "b.py": Reach((1,), ()),
    }
    with Store(server.reports) as store:
        plan = replace(store.summary(server.night).plan, names=("Abs",))
        name, progress = store.create_campaign(plan), Progress(cells={"Abs": {13: Counts(0, 1)}})
        store.save_progress(name, State.FAILED, progress, ["run `git fetch --unshallow`"])
        reach.save(store, name, plan.target, lines, {})

    page.goto(server.url + "/coverage?left=mine:prepare/eager")
    page.get_by_title("Abs, opset 13: failing").click()

    expect(page.locator(".note.fail code")).to_have_text("git fetch --unshallow")
    expect(page.locator("#reach")).to_contain_text(
        re.compile("1997, 1999.*never entered.*b.py", re.S)
    )
