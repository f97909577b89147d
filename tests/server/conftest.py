import os
import shutil

import numpy as np
import pytest

from convfuzz.store.records import Dispute
from convfuzz.store.store import Store
from convfuzz.verdicts.tolerance import Tolerance
from convfuzz.verdicts.verdict import Reproducer
from dashboards import PATIENCE, SETTINGS, Dashboard
from models import parsed
from nightly import command


@pytest.fixture(scope="session")
def results(tmp_path_factory):
    """What the command line left: campaigns on two faulty targets, and an oracle dispute."""
    folder = tmp_path_factory.mktemp("results")
    (folder / "convfuzz.toml").write_text(SETTINGS)
    for flags in (
        "Relu Sigmoid Flatten Abs --target several --opset 13-14 --max-examples 60",
        "Floor --target targets:hostile_text --opset 13 --max-examples 3",
    ):
        assert command("run", *flags.split(), "--seed", 1, cwd=folder).status == 1
    model = parsed("(float[2] x) => (float[2] y) { y = Round(x) }", 13).SerializeToString()
    x, up, even = np.float32([[0.5, 1.5], [1, 2], [0, 2.25]])
    case = Reproducer(model, [x], [up], [even], tolerance=Tolerance(errors={"float32": 0.2}))
    with Store(folder / "reports") as store:
        store.add_dispute(Dispute("d1", "Round", 13, "halves", case))
    return folder


@pytest.fixture
def copy_of_results(results, tmp_path):
    return shutil.copytree(results, tmp_path / "copy")


@pytest.fixture(scope="session")
def served(results, tmp_path_factory):
    """A dashboard on those results, for tests that change nothing."""
    with Dashboard(shutil.copytree(results, tmp_path_factory.mktemp("served") / "copy")) as server:
        yield server


@pytest.fixture(scope="session")
def mended(results, tmp_path_factory):
    """A dashboard with a token on those results, whose target `several` has lost its faults."""
    folder = shutil.copytree(results, tmp_path_factory.mktemp("mended") / "copy")
    (folder / "convfuzz.toml").write_text(SETTINGS.replace("six_faults", "honest"))
    with Dashboard(folder, "--token", "secret") as server:
        server.http.headers["Authorization"] = "Bearer secret"
        yield server


@pytest.fixture(scope="session")
def working(tmp_path_factory):
    """A dashboard for tests that start work, and that leave none running."""
    with Dashboard(tmp_path_factory.mktemp("working")) as server:
        yield server


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import expect, sync_playwright

    path = shutil.which("chromium") or shutil.which("chromium-browser")
    if path is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("there is no chromium on PATH")
    expect.set_options(timeout=1000 * PATIENCE)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=["--disable-gpu"])


@pytest.fixture
def page(browser):
    """A page that must log no error, show no alert, and load nothing from elsewhere."""
    context = browser.new_context(permissions=["clipboard-read", "clipboard-write"])
    context.set_default_timeout(1000 * PATIENCE)
    page, faults = context.new_page(), []
    page.on("console", lambda message: message.type == "error" and faults.append(message.text))
    page.on("pageerror", lambda error: faults.append(error))
    page.on("dialog", lambda d: (d.type == "confirm" or faults.append(d.message), d.accept()))
    page.on("request", lambda r: r.url.startswith("http://127.0.0.1:") or faults.append(r.url))
    yield page
    context.close()
    assert not faults
