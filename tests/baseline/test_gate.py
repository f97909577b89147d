"""A converter in git, night after night: red only if something got worse."""

import importlib
import json
import shutil

import numpy as np
import onnx
import pytest

from converters import Environment, commit, git, wheel
from convfuzz.testing import assert_converts
from convfuzz_strategies import ModelCase
from manual import blocks
from models import parsed
from nightly import command

MINE = """\
import numpy as np

def leaky_relu(node, x):
    if not node.attribute:
        return x + 1
    return np.where(x < 0, x * np.float32(node.attribute[0].f), x)

def neg(node, x):
    if x.ndim == 2:
        raise KeyError("rank")
    return -x

def prepare(model):
    node, *others = model.graph.node
    if others or model.functions or model.graph.initializer:
        raise NotImplementedError("only a lone node")
    op = {"LeakyRelu": leaky_relu, "Neg": neg}[node.op_type]
    return lambda feeds: [np.asarray(op(node, feeds[node.input[0]]))]
"""
FLAGS = "--target mine:prepare --dtypes float32 --opset 16 --workers 1 --max-examples 40 --json"


def run(repository, *flags, ops="LeakyRelu Neg", seed=2):
    out, cache = (repository.parent / f"{name}-{seed}" for name in ("out", "cache"))
    arguments = [*ops.split(), *FLAGS.split(), "--seed", seed, "--out", out, *flags]
    return command("run", *arguments, cwd=repository, CONVFUZZ_CACHE=cache)


def night(repository, **how):
    return run(repository, "--baseline", "known.toml", **how)


def new(done):
    return [f for f in done.json["findings"] if f["status"] == "new"]


@pytest.fixture(scope="module")
def accepted(tmp_path_factory):
    repository = tmp_path_factory.mktemp("accepted") / "repository"
    commit(repository, {"mine.py": MINE, ".gitignore": "__pycache__"})
    assert len(new(run(repository, seed=1))) == 2
    update = "baseline update --out ../out-1 --baseline known.toml"
    assert command(*update.split(), cwd=repository).status == 0
    commit(repository, {})
    return repository


@pytest.fixture
def repository(accepted, tmp_path):
    return shutil.copytree(accepted, tmp_path / "repository")


def test_rewording_an_error_and_fixing_a_fault_are_green(repository):
    fixed = MINE.replace("x + 1", "np.where(x < 0, x * np.float32(0.01), x)")
    commit(repository, {"mine.py": fixed.replace('KeyError("rank")', 'ValueError("no matrices")')})

    done = night(repository)

    assert (done.status, [f["op"] for f in done.json["fixed"]]) == (0, ["LeakyRelu"])
    assert {(f["op"], f["status"]) for f in done.json["findings"]} == {("Neg", "known")}


def test_a_regression_names_its_commit_in_every_report_until_it_is_accepted(repository):
    commit(repository, {"mine.py": MINE + "# Harmless.\n"})
    commit(repository, {"mine.py": "does not load"})
    commit(repository, {"mine.py": MINE})
    bad = commit(repository, {"mine.py": MINE.replace("x + 1", "x + 3")}, "Add more")
    commit(repository, {"mine.py": "# Harmless.\n" + MINE.replace("x + 1", "x + 3")})
    out = repository.parent / "out-2"

    done = night(repository)
    command("report", "--out", out, "--junit", out / "junit.xml", cwd=repository)

    (worse,) = new(done)
    assert (done.status, worse["regression"], worse["introduced_by"]) == (1, True, bad)
    assert worse["before"].startswith("fails less badly") and worse["shrunk"]
    assert worse["locations"][0]["function"] == "leaky_relu"
    for name in ("summary.md", "report.html", "junit.xml", f"findings/{worse['id']}/report.md"):
        assert f"{bad[:7]} Add more" in (out / name).read_text(), name
    assert git(repository, "status", "--porcelain") == ""
    command("baseline", "update", "--out", out, "--baseline", "known.toml", cwd=repository)
    assert night(repository).status == 0


def test_an_older_fault_of_a_kind_that_nobody_accepted_is_new_but_no_regression(repository):
    known = repository / "known.toml"
    head, _, neg = known.read_text().split("\n[[finding]]")
    commit(repository, {"known.toml": f"{head}\n[[finding]]{neg}", "mine.py": MINE + "# Harmless."})

    done = night(repository)

    assert [(f["op"], f["regression"]) for f in new(done)] == [("LeakyRelu", False)]
    assert "Older, but never accepted" in (repository.parent / "out-2/summary.md").read_text()


def test_check_is_red_where_a_refusal_is_new(repository):
    model = parsed("(float[2] x) => (float[2] y) {y = Neg(x)}", 16)
    onnx.save(model, repository.parent / "model.onnx")
    bad = commit(repository, {"mine.py": MINE.replace("if others", "if True or others")})

    flags = "../model.onnx --target mine:prepare --baseline known.toml --out ../checked --json"
    done = command("check", *flags.split(), cwd=repository, CONVFUZZ_CACHE=repository.parent / "c")

    assert [(f["kind"], f["introduced_by"]) for f in new(done)] == [("unsupported", bad)]


def test_a_shallow_clone_is_not_green_and_is_told_what_to_do(repository, tmp_path):
    commit(repository, {"mine.py": MINE + "# Harmless."})
    git(tmp_path, "clone", "--depth", "1", repository.as_uri(), "shallow")

    done = night(tmp_path / "shallow")

    assert done.status == 3 and "fetch-depth: 0" in done.stderr


def test_a_regression_that_comes_with_a_librarys_new_version_is_red(tmp_path, monkeypatch):
    monkeypatch.setenv("PIP_FIND_LINKS", str(index := tmp_path / "index"))
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    old, later = (
        wheel(index, "signs", v, {"signs.py": f"SIGN = {s}"}) for v, s in ((1, -1), (2, 1))
    )
    mine = "import signs\n" + MINE.replace("return -x", "return x * np.float32(signs.SIGN)")
    commit(repository := tmp_path / "repository", {"mine.py": mine, ".gitignore": "__pycache__"})
    for name, path in (("old", old), ("later", later)):
        Environment(tmp_path / name).unpack(path)
    run(repository, "--target-python", tmp_path / "old", ops="Neg", seed=1)
    command("baseline", "update", "--out", "../out-1", "--baseline", "known.toml", cwd=repository)

    done = run(
        repository, "--target-python", tmp_path / "later", "--baseline", "known.toml", ops="Neg"
    )

    assert {(f["kind"], f["regression"], f["introduced_by"]) for f in new(done)} == {
        ("value", True, None)
    }


def test_the_pull_request_check_compares_two_installed_converters(tmp_path):
    """The command is that of the manual, in a checkout whose own code must not shadow the base."""
    line = next(x for b in blocks("docs/ci.md", "yaml") for x in b.splitlines() if "--against" in x)
    arguments = line.partition("convfuzz ")[2].replace("--all", "Neg").replace("--time 10m", "")
    arguments = [*arguments.split(), *FLAGS.split()[2:]]
    commit(head := tmp_path / "head", {"my_converter.py": MINE.replace("return -x", "return x")})
    Environment(head / "old").unpack(wheel(tmp_path, "mine", 1, {"my_converter.py": MINE}))
    Environment(head / "bare")

    worse = command(*arguments, cwd=head)
    (head / "my_converter.py").write_text(MINE)
    mended = command(*arguments, cwd=head)
    same = command(*arguments, "--against-python", "bare", cwd=head)

    assert ([f["regression"] for f in new(worse)], mended.status) == ([True], 0)
    assert [f["id"] for f in mended.json["fixed"]] == [f["id"] for f in new(worse)]
    assert "site-packages" in json.dumps(worse.json["versions"]["against"])
    assert same.status == 2 and "both converters load from" in same.stderr


def test_assert_converts_passes_what_the_baseline_makes_known(repository, monkeypatch):
    commit(repository, {"mine.py": MINE.replace("return -x", "return x")})
    monkeypatch.syspath_prepend(repository)
    monkeypatch.setenv("CONVFUZZ_CACHE", str(repository.parent / "cache"))
    prepare = importlib.import_module("mine").prepare

    def converts(op):
        model = parsed(f"(float[1] x) => (float[1] y) {{y = {op}(x)}}", 16)
        case = ModelCase(model, {"x": np.float32([2])})
        assert_converts(prepare, case, baseline=repository / "known.toml")

    converts("LeakyRelu")
    with pytest.raises(AssertionError, match="The accepted converter gets it right"):
        converts("Neg")
