"""What a maintainer does over several days, on a dashboard whose settings are not the defaults."""

import datetime
import io
import re

import numpy as np
import psutil
import pytest
from playwright.sync_api import expect

from dashboards import Dashboard, accept, button
from models import parsed

SETTINGS = """
workers = 2
opset = "13-16"
dtypes = ["float32"]
max_examples = 30

[tolerances]
float64 = 1e-18  # Less than a step, so that the oracles' last digits make a dispute.

[targets]
switchable = { target = "switchable:target" }
honest = { target = "targets:honest" }
helper = { target = "shared_helper:prepare" }
"""


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("journeys")
    (folder / "convfuzz.toml").write_text(SETTINGS)
    (folder / "switches").write_text("alpha")
    with Dashboard(folder, SWITCHES=str(folder / "switches")) as server:
        yield server


def test_a_copy_keeps_the_campaigns_options_and_a_blank_field_shows_the_settings(page, server):
    with server.held():
        name = server.start("Abs", "honest", opset="all", dtypes="int32", time="5s", seed=0)
        server.http.post(f"/api/campaigns/{name}/cancel")
    page.goto(f"{server.url}/campaigns/{name}")
    expect(page.locator("#repeating")).to_contain_text("counts may differ")
    expect(page.locator("#by-op")).to_contain_text("its turn did not come")
    page.get_by_role("link", name="Edit a copy").click()

    command = server.get(f"/api/campaigns/{name}")["command"]
    assert re.search("--opset 7-.* --dtypes int32 --time 5s --seed 0", command)
    expect(page.locator("#command code")).to_have_text(command)
    expect(page.get_by_label("Opsets")).to_have_attribute("placeholder", "13-16")
    expect(page.get_by_label("Dtypes")).to_have_attribute("placeholder", "float32")


def test_a_family_loses_the_ops_that_cannot_take_part(page, server):
    page.goto(server.url + "/campaigns/new")
    page.get_by_role("checkbox", name="activations", exact=True).check()
    page.get_by_label("Opsets").fill("7-12")
    page.get_by_label("Cases for each op").fill("1,000")

    expect(page.locator("#command code")).to_contain_text(re.compile(" Relu .*examples 1000$"))
    expect(page.locator("#command code")).not_to_contain_text("Gelu")
    page.get_by_role("checkbox", name="patterns", exact=True).check()
    page.get_by_label("Grow graphs").check()
    expect(page.locator("#command code")).to_contain_text(re.compile("Relu.* --graphs"))
    page.get_by_role("checkbox", name="activations", exact=True).uncheck()
    expect(page.locator("#problem-ops")).to_contain_text("is a pattern, and graphs grow only")
    page.get_by_role("checkbox", name="invalid").check()
    expect(page.locator("#problem-test")).to_contain_text("change this or “Grow graphs”")


def test_two_workers_lead_to_a_real_disputes_page(page, server):
    page.goto(server.url + "/campaigns/new?ops=Tanh,Softmax&target=honest&dtypes=float64&seed=1")
    button(page, "Start campaign").click()

    def workers(_):
        campaigns = psutil.Process(server.process.pid).children()
        return [len(campaign.children()) for campaign in campaigns] == [2]

    server.until("/api/campaigns", workers)
    expect(page.locator("#state")).to_have_text("done")
    expect(page.locator("#cases")).to_have_text("60")
    page.get_by_role("link", name="oracle dispute").click()
    page.locator("[data-row]").first.click()

    expect(page.locator("h1")).to_contain_text("The oracles differ on")
    reference, runtime = (page.locator(f".{side} td mark").first for side in ("expected", "actual"))
    assert float(reference.inner_text()) == pytest.approx(float(runtime.inner_text()))
    assert reference.inner_text() != runtime.inner_text()


def test_a_finding_is_accepted_expires_is_fixed_and_comes_back(page, server):
    campaign = server.ended("/api/campaigns/" + server.start("LeakyRelu", "switchable"))
    address = f"{server.url}/findings/{campaign['findings'][0]['id']}"
    listing = server.url + "/findings?target=switchable"
    heat = server.url + "/coverage?left=switchable/eager"
    known, later = server.reports / "known.toml", datetime.date.today() + datetime.timedelta(30)

    page.goto(address)
    button(page, "Accept…").click()
    page.get_by_label("Reason").fill("ticket 7")
    for slip in ("02/30/2027", "2999-02-30", "32503680000"):
        page.get_by_label("Expires after").fill(slip)
        button(page, "Accept").click()
        expect(page.locator("#problem-expires")).to_contain_text(f"Cannot read '{slip}' as a date")
    assert not known.exists()
    page.get_by_label("Expires after").fill(str(later))
    button(page, "Accept").click()
    expect(page.locator("#status")).to_have_text("known")

    page.goto(listing)
    known.write_text(known.read_text().replace(str(later), "2020-01-01"))
    expect(page.locator("#results .badge")).to_have_text("new")
    page.goto(address)
    button(page, "Renew acceptance…").click()
    expect(page.get_by_label("Reason")).to_have_value("ticket 7")
    button(page, "Accept").click()
    expect(page.locator("#status")).to_have_text("known")

    (server.folder / "switches").write_text("")
    button(page, "Replay").click()
    expect(page.locator("#status")).to_have_text("fixed")
    expect(page.locator("#accepting button")).to_have_text(["Undo acceptance"])
    button(page, "Undo acceptance").click()
    expect(page.locator(".reason")).to_have_count(0)
    page.goto(heat)
    expect(page.get_by_title("fixed since").first).to_be_visible()
    expect(page.locator("a.cell.fail")).to_have_count(0)

    (server.folder / "switches").write_text("alpha")
    page.goto(address)
    button(page, "Replay").click()
    expect(page.locator("#answer")).to_contain_text("It fails again.")
    expect(page.locator("#status")).to_have_text("new back after being fixed")
    page.goto(listing)
    expect(page.locator("#results")).to_contain_text("back after being fixed")
    page.goto(heat)
    expect(page.locator("a.cell.fail").first).to_be_visible()


def test_a_group_is_one_row_and_is_accepted_as_one(page, server):
    server.ended("/api/campaigns/" + server.start("Ceil Floor Round", "helper", opset=13))
    assert server.get("/api/campaigns")["items"][0]["findings"]["new"] == 2

    page.goto(server.url + "/findings?target=helper")
    expect(page.locator("[data-row]")).to_have_text([re.compile("^Ceil"), re.compile("^Round")])
    expect(page.locator("#count-new")).to_have_text("2")
    page.get_by_label("Search").fill("floor")
    expect(page.locator("[data-row]")).to_have_text([re.compile("^Ceil")])
    expect(page.locator("#count-new")).to_have_text("1")
    page.locator(".member a").click()
    expect(page.locator("#group")).to_contain_text("Ceil")

    def listed():
        groups = server.get("/api/findings", target="helper")["items"]
        return [(group["status"], len(group["also"])) for group in groups]

    accept(page, "a helper")
    expect(page.locator(".reason")).to_have_text("a helper")
    assert listed() == [("known", 1), ("new", 0)]
    button(page, "Undo acceptance").click()
    expect(page.locator("#status")).to_have_text("new")
    assert listed() == [("new", 1), ("new", 0)]


def test_each_input_takes_sizes_or_a_file_and_a_failed_check_loses_nothing(page, server):
    signature = "(float[N,M] a, float[2] b, float[K] c) => (float[N,2] y, float[K] z)"
    model = parsed(signature + "{ y = Add(a, b) z = Neg(c) }", 13)
    for place, name in enumerate(['x "1"', "gpu_0/data_0"]):
        model.graph.input[place].name = model.graph.node[0].input[place] = name
    for info in (model.graph.input[2], model.graph.output[1]):
        info.type.tensor_type.shape.dim[0].dim_param = "batch size"
    model.graph.input[1].type.tensor_type.ClearField("shape")
    np.save(array := io.BytesIO(), np.ones(2, np.float32))
    page.goto(server.url + "/checks")
    file = {"name": "m.onnx", "mimeType": "", "buffer": model.SerializeToString()}
    page.get_by_label("ONNX model").set_input_files(file)
    page.get_by_label("Target").select_option("honest")
    page.get_by_label("Symbolic sizes").fill("batch size = 1,000")
    button(page, "Upload and check").click()

    expect(page.locator("#error")).to_contain_text("input gpu_0/data_0 has no declared shape")
    expect(page.get_by_label("Target")).to_have_value("honest")
    expect(page.get_by_label("Symbolic sizes")).to_have_value("batch size = 1,000")
    expect(page.get_by_role("group", name='x "1"')).to_contain_text("float32[N, M]")
    page.get_by_label('Sizes of x "1"').fill("5x1")
    file = {"name": "any name.npy", "mimeType": "", "buffer": array.getvalue()}
    page.get_by_label("File for gpu_0/data_0").set_input_files(file)
    button(page, "Check again").click()
    result = page.locator(".verdict.pass code")
    lines = ['x "1": float32[5, 1], made up', "gpu_0/data_0: float32[2]"]
    lines += ["c: float32[1000], made up"]
    expect(result).to_have_text(lines)
    expect(page.get_by_label("Leave out")).to_be_visible()

    page.get_by_label('Sizes of x "1"').fill("5")
    button(page, "Check again").click()
    expect(page.locator("#error")).to_have_text('input x "1" takes [N, M], not [5]')
    expect(result).to_have_text(lines)
    expect(page.get_by_role("link", name="Download source")).to_be_visible()
