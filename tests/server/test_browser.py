"""The pages, as a maintainer uses them."""

import re
import zipfile

from playwright.sync_api import expect

from convfuzz.store.records import Progress, State
from convfuzz.store.store import Store
from convfuzz.verdicts.verdict import Counts
from dashboards import HOSTILE, Dashboard, button, relu_model


def downloaded(page, label):
    with page.expect_download() as download:
        page.get_by_role("link", name=label).click()
    return {name.partition("/")[2] for name in zipfile.ZipFile(download.value.path()).namelist()}


def test_from_a_new_campaign_to_an_accepted_finding(page, working):
    page.goto(working.url + "/campaigns/new")
    button(page, "Start campaign").click()
    expect(page.locator("#problem-ops")).to_have_text("Choose at least one op.")
    expect(page.get_by_label("Search ops")).to_be_focused()
    page.keyboard.type("leakyrelu\n")
    page.get_by_label("Target").select_option("faulty")
    page.get_by_role("textbox", name="Time").fill("soon")
    expect(page.locator("#problem-time")).to_contain_text("Cannot read 'soon'")
    page.get_by_role("textbox", name="Time").fill("10m")
    page.get_by_label("Seed").fill("1")
    command = "convfuzz run LeakyRelu --target faulty --time 600s --seed 1"
    expect(page.locator("#command code")).to_have_text(command)
    expect(page.locator("#problem-time")).to_be_empty()
    button(page, "Start campaign").click()

    expect(page.locator("#state")).to_have_text("running")
    finding = page.locator("#found").get_by_role("link", name="when alpha is omitted")
    expect(finding).to_be_visible()
    expect(page.locator("#cases")).not_to_have_text(page.locator("#cases").inner_text())
    expect(page.locator(".plot canvas")).to_have_count(3)
    button(page, "Cancel").click()
    expect(page.locator("#state")).to_have_text("cancelled")
    expect(button(page, "Resume")).to_be_visible()

    finding.click()
    expect(page.locator(".graph .blamed")).to_contain_text("LeakyRelu")
    right, wrong = (
        float(page.locator(f".{s} td mark").inner_text()) for s in ("expected", "actual")
    )
    assert wrong == 2 * right < 0
    button(page, "Replay").click()
    expect(page.locator("#answer")).to_contain_text("It still fails.")
    button(page, "Copy bug report").click()
    expect(page.locator("#toast")).to_have_text("Copied.")
    assert page.evaluate("navigator.clipboard.readText()").startswith("# LeakyRelu")

    button(page, "Accept…").click()
    button(page, "Accept").click()
    expect(page.locator("#problem-reason")).to_have_text("This is needed.")
    page.get_by_label("Reason").fill(HOSTILE)
    button(page, "Accept").click()
    expect(page.locator("#status")).to_have_text("known")
    expect(page.locator(".reason")).to_have_text(HOSTILE)
    assert HOSTILE in (working.reports / "known.toml").read_text()
    files = downloaded(page, "Download folder")
    assert {"model.onnx", "test_data_set_0/input_0.pb", "repro.py"} <= files


def test_an_uploaded_model_is_checked_and_converted(page, working):
    page.goto(working.url + "/checks")
    button(page, "Upload and check").click()
    expect(page.locator("#problem-model")).not_to_be_empty()
    file = {"name": f"{HOSTILE}.onnx", "mimeType": "", "buffer": relu_model().SerializeToString()}
    page.get_by_label("ONNX model").set_input_files(file)
    page.get_by_label("Target").select_option("wrong_relu")
    page.get_by_label("Symbolic sizes").fill("N=5")
    page.get_by_label("Seed").fill("1")
    button(page, "Upload and check").click()

    expect(page.locator(".verdict strong")).to_have_text(f"Relu node '{HOSTILE}'")
    expect(page.locator(".verdict")).to_contain_text("x: float32[5, 3]")
    expect(page.locator("h1")).to_contain_text(HOSTILE)
    assert {"model.json", "run.py"} <= downloaded(page, "Download Paddle model")
    assert {"__init__.py", "model.py"} <= downloaded(page, "Download source")
    kept = working.reports / "uploads" / page.url.rpartition("/")[2]
    assert kept.exists()
    button(page, "Remove").click()
    page.wait_for_url("**/checks")
    assert not kept.exists()


def test_searching_by_keyboard_reaches_a_message_that_stays_text(page, served):
    page.goto(served.url + "/findings")
    assert page.locator("[data-row]").count() > 1
    page.keyboard.type("/script")
    expect(page.locator("[data-row]")).to_have_count(1)
    expect(page).to_have_url(re.compile("q=script"))
    page.locator("h1").click()
    page.keyboard.type("j\n")
    expect(page.locator(".message")).to_contain_text("<script>alert(1)</script>")
    expect(page.locator("#place")).to_contain_text("hostile_text")
    expect(page.locator(".trace").last).to_contain_text(re.compile("Traceback.*hostile_text", re.S))


def test_a_cell_opens_its_findings_or_a_campaign(page, served):
    page.goto(served.url + "/coverage?left=several/eager")
    page.get_by_label("Second target").select_option("targets:hostile_text/eager")
    expect(page.locator(".heat .side")).to_have_count(2)
    page.get_by_title("Relu, opset 13: failing").click()
    expect(page.locator("[data-row]")).to_have_text([re.compile("^Relu.*wrong values")])
    page.goto(served.url + "/coverage?left=several/eager&q=abs,+sigmoid")
    expect(page.locator("th[scope=row]")).to_have_text(["Sigmoid", "Abs"])
    page.get_by_title("Abs, opset 14: passing").press("ArrowRight")
    page.keyboard.press("Enter")
    command = "convfuzz run Abs --target several --opset 15 --max-examples 500"
    expect(page.locator("#command code")).to_have_text(command)


def test_a_cell_is_unsupported_only_after_enough_refusals(page, copy_of_results):
    with Store(copy_of_results / "reports") as store:
        later = store.create_campaign(store.summary(store.campaigns()[-1]).plan)
        cells = {"Tanh": {13: Counts(unsupported=2)}, "Neg": {13: Counts(unsupported=8)}}
        store.save_progress(later, State.DONE, Progress(cells=cells))

    with Dashboard(copy_of_results) as server:
        page.goto(server.url + "/coverage?left=several/eager")
        expect(page.get_by_title("Tanh, opset 13: undecided")).to_be_visible()
        expect(page.get_by_title("Neg, opset 13: unsupported")).to_be_visible()
        page.goto("about:blank")


def test_a_dispute_marks_only_what_is_past_its_own_tolerance(page, served):
    page.goto(served.url + "/disputes/d1")

    expect(page.get_by_role("cell", name="2.25")).to_be_visible()
    expect(page.locator("td mark")).to_have_text(["1.0", "0.0"])


def test_the_heat_map_keeps_its_target_and_says_why_it_is_empty(page, served):
    page.goto(served.url + "/coverage?show=all")
    expect(page).to_have_url(re.compile(r"show=all&left=targets%3Ahostile_text%2Feager$"))
    for query, said in {
        "left=several/export": "Nothing has been tried on several export",
        "left=several/eager&right=honest/eager&show=different": "Nothing has been tried on honest",
        "left=several/eager&right=targets:hostile_text/eager&show=different": "on both in",
        "left=several/eager&right=several/eager&show=different": "They agree",
        "left=several/eager&q=nonsense": "No op or family has such a name",
        "left=several/eager&q=hardmax": "1 op of that name, but none was tried",
    }.items():
        page.goto(f"{served.url}/coverage?{query}")
        expect(page.locator(".empty h2")).to_contain_text(said)
    page.get_by_role("link", name="Show it").click()
    expect(page.get_by_role("rowheader", name="Hardmax")).to_be_visible()


def test_onnxruntimes_ops_and_the_source_mode_can_be_chosen(page, served):
    page.goto(served.url + "/coverage?left=builtin/source&show=all&q=onnxruntime")
    page.get_by_title("com.microsoft.FastGelu, opset 13: not tried").click()
    command = page.locator("#command code")
    expect(command).to_contain_text("run com.microsoft.FastGelu --mode source --opset 13")
    page.get_by_label("Search ops").fill("onnxruntime")
    button(page, "All").click()
    expect(command).to_contain_text("run --all --domain com.microsoft --mode source")
    page.goto(served.url + "/campaigns/new?ops=all")
    expect(command).to_have_text("convfuzz run --all --max-examples 500")
    button(page, "All").click()
    expect(command).to_contain_text("run --all --domain ai.onnx,com.microsoft")


def test_a_wrong_token_is_said_to_be_wrong(browser, mended):
    with browser.new_context() as context:
        page = context.new_page()
        page.goto(mended.url + "/findings")
        page.get_by_label("Token").fill("guess")
        button(page, "Open").click()
        expect(page.locator("main")).to_contain_text("That is not the token")
        page.get_by_label("Token").fill("secret")
        button(page, "Open").click()
        expect(page.locator("h1")).to_have_text("Findings")


def test_every_page_fits_a_narrow_window_in_the_dark(page, served):
    details = [
        f"/{kind}/{served.get(f'/api/{kind}')['items'][-1]['id']}"
        for kind in ("campaigns", "findings", "disputes")
    ]
    page.set_viewport_size({"width": 380, "height": 700})
    page.goto(served.url)
    page.get_by_label("Switch between light and dark").click()
    for path in (*"/ /campaigns/new /findings /coverage /disputes /checks /docs".split(), *details):
        assert page.goto(served.url + path).ok
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth"), path
        assert page.evaluate("getComputedStyle(document.body).colorScheme") == "dark"
