"""The manual is current, and its examples run."""

import re
import runpy
import shlex

import hypothesis
import onnx
import pytest

from cli import convfuzz
from convfuzz.baseline.file import read_baseline
from convfuzz.campaign.options.settings import read_settings
from manual import ROOT, blocks
from models import parsed

PAGES = runpy.run_path(str(ROOT / "docs/generate.py"))["PAGES"]


@pytest.mark.parametrize("name", PAGES)
def test_a_generated_page_is_current(name):
    assert (ROOT / "docs" / name).read_text("utf-8") == PAGES[name](), "run docs/generate.py"


def test_every_link_leads_somewhere_and_the_readme_lists_every_page():
    pages = sorted(ROOT.glob("docs/*.md"))
    for page in (ROOT / "README.md", *pages):
        for link in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text("utf-8")):
            assert (page.parent / link).exists(), f"{page.name}: {link}"
    assert [p.name for p in pages if f"docs/{p.name}" not in (ROOT / "README.md").read_text()] == []


def test_the_readmes_examples_run(tmp_path, monkeypatch):
    graph = "(float[batch,4] x) => (float[batch,4] y) <float w = {2}> { y = Mul(x, w) }"
    onnx.save(parsed(graph), tmp_path / "model.onnx")
    monkeypatch.chdir(tmp_path)
    lines = [line for block in blocks("README.md", "sh") for line in block.splitlines()]
    commands = [shlex.split(line, comments=True) for line in lines if " model.onnx" in line]

    assert [convfuzz(*command[1:], cwd=tmp_path).status for command in commands] == [0, 0, 0]
    defined = {}
    for example in blocks("README.md", "python"):
        exec(example, defined)
    hypothesis.seed(1)(defined["test_conv"])()
    assert (tmp_path / "exported/model.json").exists()


def test_the_ten_line_converter_passes(tmp_path):
    (tmp_path / "my_converter.py").write_text(blocks("docs/targets.md", "python")[0])
    command = shlex.split(blocks("docs/targets.md", "sh")[0])

    run = convfuzz(*command[1:], "--seed", 1, "--workers", 1, "--json", cwd=tmp_path)

    assert (run.status, run.json["outcomes"]["pass"]) == (0, 100)


def test_the_hypothesis_example_passes(tmp_path, monkeypatch):
    (tmp_path / "my_converter.py").write_text(blocks("docs/targets.md", "python")[0])
    monkeypatch.syspath_prepend(tmp_path)
    defined = {}

    exec(blocks("docs/hypothesis.md", "python")[0], defined)

    for name in ("test_conv", "test_graphs"):
        hypothesis.seed(1)(defined[name])()


def test_the_example_files_are_valid(tmp_path):
    (tmp_path / "known.toml").write_text(blocks("docs/formats.md", "toml")[0])
    (tmp_path / "convfuzz.toml").write_text(blocks("docs/cli.md", "toml")[0])

    assert len(read_baseline(tmp_path / "known.toml").entries) == 1
    assert read_settings(tmp_path / "convfuzz.toml").ops == ["Conv", "Resize"]
