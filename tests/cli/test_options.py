"""One model behind the flags and the settings, and a printed command that repeats its campaign."""

import shlex
import sys

import pytest

from convfuzz.campaign.options.settings import Settings, read_settings
from convfuzz.cli import campaigns
from convfuzz_schemas import contrib_ops
from nightly import command

OTHERWISE = f"""
target = "x2paddle"
target_python = "{sys.executable}"
mode = "export"
ops = "Conv"
opset = 13
dtypes = "float64"
graphs = true
time = "1h"
case_timeout = 3
shard = "1/2"
seed = 5

[targets.saved]
target = "builtin"
mode = "export"
"""


class Planned(BaseException):
    pass


@pytest.fixture
def planned(tmp_path, monkeypatch):
    """Runs a command line as far as its plan, and gives that with the command that it prints."""

    def stop(settings, store, campaign, *_):
        plan = store.summary(campaign).plan
        raise Planned(plan, settings.command_line(plan))

    def run(line):
        with pytest.raises(Planned) as stopped:
            command(*shlex.split(line)[1:], cwd=tmp_path)
        return stopped.value.args

    monkeypatch.setattr(campaigns, "conducted", stop)
    monkeypatch.setattr(campaigns, "prepare_target", lambda target: None)
    return run


@pytest.mark.parametrize("settings", ["", OTHERWISE], ids=["no settings", "other settings"])
@pytest.mark.parametrize(
    "flags",
    [
        "Relu",
        "--all --domain com.microsoft",
        "Relu --target builtin --mode eager --opset all --no-graphs --max-examples 500 "
        "--case-timeout 10 --shard 1/1 --test values",
        f"Relu Abs --target a:b --mode eager --target-python {sys.executable} --time 1234567.5",
        "--all --target x2paddle --target-python '' --seed 0 --dtypes bool --out 'my results'",
    ],
)
def test_the_printed_command_repeats_the_campaign(planned, tmp_path, settings, flags):
    (tmp_path / "convfuzz.toml").write_text(settings)

    plan, printed = planned(f"convfuzz run {flags}")

    assert planned(printed) == (plan, printed)


def test_all_covers_onnxruntimes_ops_only_if_their_domain_is_asked_for(planned):
    def names(flags):
        return set(planned(f"convfuzz run {flags}")[0].names)

    standard, extra = names("--all"), names("--domain com.microsoft")

    assert extra == set(contrib_ops()) and not extra & standard
    assert names("--all --domain all") == standard | extra
    assert names("com.microsoft.gelu") == {"com.microsoft.Gelu"}


def test_the_printed_command_keeps_the_file_and_overrides_a_named_targets_mode(planned, tmp_path):
    (tmp_path / "other.toml").write_text(OTHERWISE[OTHERWISE.index("[") :])

    plan, printed = planned("convfuzz run Relu --config other.toml --target saved --mode eager")

    assert planned(printed)[0] == plan


def test_a_stored_campaign_is_repeated_under_settings_that_changed_since(planned, tmp_path):
    plan = Settings(ops="Relu").plan()
    (tmp_path / "convfuzz.toml").write_text(OTHERWISE)

    assert planned(read_settings(tmp_path / "convfuzz.toml").command_line(plan))[0] == plan


def test_every_wrong_flag_gets_a_line_in_the_words_of_its_side(tmp_path):
    (tmp_path / "convfuzz.toml").write_text("graphs = true\ntarget = 'x2padle'")
    flags = "Rellu Abz --opset 9-7 --time soon --workers 0 --test invalid --max-examples 1,000"

    done = command("run", *flags.split(), cwd=tmp_path)

    causes = dict(line.removeprefix("error: ").split(": ", 1) for line in done.stderr.splitlines())
    named = {"NAME", "--opset", "--time", "--workers", "--test", "target in convfuzz.toml"}
    assert (done.status, causes.keys()) == (2, named)
    assert "Relu?" in causes["NAME"] and "Abs?" in causes["NAME"]
    assert "graphs in convfuzz.toml" in causes["--test"]


def test_every_wrong_key_of_the_settings_gets_a_line(tmp_path):
    text = "sed = 1\nseed = true\nout = 3\ntolerances.float8 = 0.1\n[targets.a]\ntaget = 'a:b'"
    (tmp_path / "convfuzz.toml").write_text(text)

    lines = command("run", "Relu", cwd=tmp_path).stderr.splitlines()

    for cause in ("mean seed?", "seed: cannot", "out: 3", "tolerances.float8", "mean target?"):
        assert sum(cause in line for line in lines) == 1
