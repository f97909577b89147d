"""Which code a sandbox loads, and which of it is traced."""

import os
import subprocess
import sys
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import pytest

from converters import PLUGIN, Environment, answer_of, converter, wheel, write
from convfuzz.campaign.options.settings import read_settings
from convfuzz.errors import BrokenError, UsageError
from convfuzz.reporting import repro_script
from convfuzz.targets.environments import make_ready, sandbox_for
from convfuzz.targets.target import Target
from findings import finding

EDITABLE = """\
import sys
from importlib.machinery import PathFinder

class Finder:
    find_spec = lambda name, *_: PathFinder.find_spec(name, [{!r}])

sys.meta_path.append(Finder)
"""
MAPPER = """\
import runtime

def reported(function):
    def wrapper(model):
        try:
            return function(model)
        except Exception:
            message = "cannot convert"
            raise RuntimeError(message)
    return wrapper

@reported
def answer(model):
    return runtime.fail([node.op_type for node in model.graph.node])
"""


def test_a_named_interpreter_runs_what_it_has_installed(project, tmp_path, monkeypatch):
    write(project, {"plugin.py": PLUGIN.format("conv"), "conv.py": converter(1)})
    monkeypatch.setenv("PYTHONPATH", str(write(tmp_path / "path", {"conv.py": converter(2)})))
    home, source = Environment(tmp_path / "env"), write(tmp_path / "s", {"conv.py": converter(3)})
    write(home.site, {"_finder.py": EDITABLE.format(str(source)), "conv.pth": "import _finder"})

    assert answer_of(Target("plugin:prepare")) == 1
    assert answer_of(Target("plugin:prepare", python=home.python)) == 3


def test_an_interpreter_without_convfuzz_does_not_borrow_the_builtin_converter(project, tmp_path):
    home = Environment(tmp_path / "env")
    borrowed = Path((home.site / "zz.pth").read_text())
    (home.site / "zz.pth").unlink()
    for item in borrowed.iterdir():
        if not item.name.startswith("convfuzz") and item.suffix != ".pth":
            (home.site / item.name).symlink_to(item)

    with pytest.raises(BrokenError, match="has no convfuzz"):
        answer_of(Target("builtin", python=home.python))


def test_a_last_resort_serves_only_what_is_nowhere_else(project, tmp_path):
    write(tmp_path / "home", {"plugin.py": PLUGIN.format("conv"), "conv.py": converter(1)})
    write(project, {"conv.py": converter(2)})

    assert answer_of(Target("plugin:prepare", last_folders=(str(tmp_path / "home"),))) == 2


def test_a_wrapped_converter_is_traced_and_its_libraries_are_not(project, tmp_path):
    home, files = Environment(tmp_path / "env"), {"conv/unused/op.py": "def f():\n    pass"}
    home.unpack(wheel(tmp_path, "conv", "1", files | {"conv/__init__.py": MAPPER}))
    home.unpack(wheel(tmp_path, "runtime", "2", {"runtime.py": "def fail(ops):\n    1 / 0"}))
    built_by_conda = {
        "INSTALLER": "conda",
        "direct_url.json": '{"dir_info": {}, "url": "file:///b"}',
    }
    write(home.site / "runtime-2.dist-info", built_by_conda)
    write(project, {"plugin.py": "import conv, runtime\n" + PLUGIN.format("conv")})

    with closing(sandbox_for(Target("plugin:prepare", python=home.python))) as sandbox:
        error = sandbox.call("run", b"", [{}], True, timeout=60)
        lines, frames = sandbox.call("lines", timeout=60)
        statements = sandbox.call("statements", timeout=60)
        libraries = sandbox.call("inventory", timeout=60)["libraries"]

    mapper = str(home.site / "conv/__init__.py")
    assert (error.exception, error.function) == ("ZeroDivisionError", "answer")
    assert frames[:2] == [(mapper, 14), (mapper, 6)]
    assert {file for file, _ in lines} == {mapper, str(project / "plugin.py")}
    assert sorted(line for file, line in lines if file == mapper) == [5, 6, 14]
    assert statements[str(home.site / "conv/unused/op.py")][0] == [2]
    assert libraries["runtime"] == "2"


def test_tracing_a_package_that_does_not_exist_is_bad_usage(project):
    write(project, {"plugin.py": PLUGIN.format("conv"), "conv.py": converter(1)})

    with pytest.raises(UsageError, match="no package conw"):
        make_ready(Target("plugin:prepare", packages=("conv", "conw")))


def test_replay_looks_where_the_plugin_was_found_only_if_nothing_is_named(project):
    versions = {"target": {"folder": "/first"}}
    found = replace(finding(), target="plugin:prepare").sighted(versions=versions)
    settings = read_settings()

    assert settings.target_of(found).last_folders == ("/first",)
    for named in ({"target_python": sys.executable}, {"target": "plugin:prepare"}):
        assert settings.overridden(**named).target_of(found).last_folders == ()
    assert "PYTHONPATH" not in os.environ


def test_repro_searches_in_the_same_order(project, tmp_path):
    plugin = "import conv\n\nprepare = conv.answer"
    write(project, {"plugin.py": plugin, "conv.py": "answer = 1"})
    home = Environment(tmp_path / "env")
    write(home.site, {"conv.py": "answer = 2"})
    script = write(tmp_path / "finding", {"repro.py": Path(repro_script.__file__).read_text()})

    def answer(environment):
        settings = {"target": "plugin:prepare", "folders": [], "environment": environment}
        run = f"import repro; repro.SETTINGS.update({settings}); print(repro.loaded())"
        command = [home.python, write(script, {"main.py": run}) / "main.py"]
        env = os.environ | {"PYTHONPATH": "" if environment else "."}
        return subprocess.check_output(command, env=env, text=True).split()[-1]

    assert (answer(str(tmp_path / "env")), answer("")) == ("1", "2")
