"""Each way to get an older converter, which then runs in a sandbox."""

import shutil
from pathlib import Path

import pytest

from converters import PLUGIN, Environment, answer_of, code_of, commit, converter, wheel, write
from convfuzz.errors import BrokenError
from convfuzz.targets.snapshot import Unavailable
from convfuzz.targets.target import Target


def test_a_plugin_in_no_repository_comes_back_with_the_files_that_it_loads_late(project):
    late = "answer = lambda model: int(open(__file__[: -len('late.py')] + 'n.txt').read())"
    write(project, {"plugin.py": PLUGIN.format("late"), "late.py": late, "n.txt": "1", "x.py": ""})
    accepted = code_of(Target("plugin:prepare"))
    write(project, {"n.txt": "2"})
    older = code_of(Target("plugin:prepare")).older(accepted.snapshot)

    assert [Path(path).name for path in accepted.paths] == ["plugin.py", "late.py", "n.txt"]
    assert (answer_of(older), older.name) == (1, "plugin:prepare")


def test_a_working_copy_comes_from_git_even_if_the_plugin_puts_it_first(project):
    plugin = f"import sys\nsys.path.insert(0, {str(project / 'src')!r})\n" + PLUGIN.format("conv")
    commit(project, {"plugin.py": plugin, "src/conv/__init__.py": converter(1)})
    accepted = code_of(Target("plugin:prepare")).snapshot
    commit(project, {"src/conv/__init__.py": converter(2)})

    assert answer_of(code_of(Target("plugin:prepare")).older(accepted)) == 1


def test_todays_code_is_never_taken_for_the_older(project):
    plugin = (
        "import importlib.util as util, sys\n"
        f"spec = util.spec_from_file_location('conv', {str(project / 'src/conv.py')!r})\n"
        "spec.loader.exec_module(sys.modules.setdefault('conv', util.module_from_spec(spec)))\n"
    )
    write(project, {"plugin.py": plugin + PLUGIN.format("conv"), "src/conv.py": converter(1)})
    accepted = code_of(Target("plugin:prepare")).snapshot
    write(project, {"src/conv.py": converter(2)})

    with pytest.raises(BrokenError, match="--against-python"):
        answer_of(code_of(Target("plugin:prepare")).older(accepted))


def test_a_wrapped_release_and_its_library_come_from_the_index(project, tmp_path):
    late = converter("{} + maths.N").replace("return", "import maths; return")

    def target_with(version):
        home, index = Environment(tmp_path / f"env{version}"), tmp_path / "index"
        conv = late.format(f"{version}0")
        home.unpack(wheel(index, "conv", version, {"conv/__init__.py": conv}))
        home.unpack(wheel(index, "maths", version, {"maths.py": f"N = {version}"}))
        return Target("plugin:prepare", python=home.python)

    write(project, {"plugin.py": "import conv\n" + PLUGIN.format("conv")})
    target = target_with(1)
    (installed,) = tmp_path.glob("env1/lib/*/site-packages")
    write(installed, {"conv/__init__.py": late.format(110)})
    accepted, today, said = code_of(target).snapshot, code_of(target_with(2)), []

    assert (accepted.libraries["maths"], "conv" in accepted.libraries) == ("1", False)
    assert answer_of(today.older(accepted, said.append)) == 111
    assert [line.split()[1] for line in said] == ["conv==1", "maths==1"]
    shutil.rmtree(tmp_path / "index")
    assert today.older(accepted, pytest.fail)  # It is in the cache.
    shutil.rmtree(tmp_path / "cache")
    with pytest.raises(Unavailable, match=r"pip cannot install conv==1 .*--against-python"):
        today.older(accepted)


def test_an_install_from_a_folder_leads_to_git_and_never_to_the_index(project, tmp_path):
    built = wheel(tmp_path / "built", "conv", "1.0", {"conv/__init__.py": converter(1)})
    wheel(tmp_path / "index", "conv", "1.0", {"conv/__init__.py": converter(-1)})
    link = f"'{built}', to + '/{built.name}'"
    source = {
        "pyproject.toml": '[build-system]\nrequires=[]\nbuild-backend="b"\nbackend-path=["."]',
        "b.py": f"import os\nbuild_wheel = lambda to, *_: os.link({link}) or '{built.name}'",
        "src/conv/__init__.py": converter(1),
        "src/conv/not_packaged.txt": "",
        "docs/conv/index.md": "",
    }
    commit(tmp_path / "source", source)
    home = Environment(tmp_path / "env")
    home.install("--no-build-isolation", tmp_path / "source")
    write(project, {"plugin.py": PLUGIN.format("conv")})
    target = Target("plugin:prepare", python=home.python)
    accepted = code_of(target).snapshot
    bad = commit(tmp_path / "source", {"src/conv/__init__.py": converter(2)})
    write(home.site, {"conv/__init__.py": converter(2)})  # As a second install would.
    today = code_of(target)

    assert not accepted.parts[1].texts and today.snapshot.key != accepted.key
    assert answer_of(today.older(accepted)) == 1
    assert [found.hash for found in today.commits_since(accepted)] == [bad]


def test_another_convfuzz_is_the_builtin_converter_and_only_its_converter_counts(project, tmp_path):
    builtin = "from ..converter import answer\nprepare_eager = lambda m: lambda x: [answer(m)]"
    files = {
        "__init__.py": "",
        "converter/__init__.py": converter(1),
        "targets/__init__.py": "",
        "targets/builtin.py": builtin,
        "targets/service.py": "raise SystemExit",
    }
    commit(project, {f"convfuzz/{name}": text for name, text in files.items()})
    home = Environment(tmp_path / "env")
    write(home.site, {"editable.pth": str(project)})
    target = Target("builtin", python=home.python)
    accepted = code_of(target).snapshot
    commit(project, {"convfuzz/cli.py": ""})
    bad = commit(project, {"convfuzz/converter/__init__.py": converter(2)})
    today = code_of(target)

    assert today.paths == (str(project / "convfuzz"),)
    assert [found.hash for found in today.commits_since(accepted)] == [bad]
    assert answer_of(today.older(accepted)) == 1
