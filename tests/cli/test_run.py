"""`convfuzz run` as a user meets it: output, exit statuses, Ctrl-C."""

import json
import signal
import subprocess
import sys

import pytest

from cli import COMMAND, convfuzz, environment, fuzz
from nightly import command


def test_unsqueeze_passes_in_every_version(tmp_path):
    run = convfuzz("run", "unsqueeze", "--seed", 1, "--json", cwd=tmp_path)

    assert (run.status, run.json["checks"], run.json["outcomes"]["pass"]) == (0, 500, 500)
    assert run.json["models"] > 450
    assert {"7", "11", "13", "21", "23", "24", "25"} <= set(run.json["opsets"]["Unsqueeze"])
    assert [path.name for path in tmp_path.iterdir()] == ["reports"]


def test_the_plain_output_has_a_table_the_finding_and_its_replay_command(tmp_path):
    flags = [
        "--target",
        "targets:wrong_value",
        "--max-examples",
        40,
        "--seed",
        1,
        "--opset",
        "7-16",
    ]
    run = convfuzz("run", "LeakyRelu", *flags, cwd=tmp_path)

    lines = [" ".join(line.split()) for line in run.stdout.splitlines()]
    assert run.status == 1
    assert "\x1b" not in run.stdout
    assert [line.split()[1] for line in lines if line.startswith("LeakyRelu ")][:2] == [
        "7-15",
        "16",
    ]
    assert {"y0 = LeakyRelu (x0)", "expected float32[1] [-0.01]", "actual float32[1] [-0.02]"} < {
        *lines
    }
    assert any(line.startswith("convfuzz replay reports/findings/") for line in lines)


def test_a_targets_message_cannot_drive_the_terminal(tmp_path):
    flags = ["--target", "targets:hostile_text", "--max-examples", 4, "--workers", 1]
    run = convfuzz("run", "Floor", *flags, cwd=tmp_path, LC_ALL="C", PYTHONUTF8="0")

    assert "[bold]`x`| ]]> \\x1b[2J" in run.stdout


def test_a_run_that_decides_nothing_says_why(tmp_path):
    run = convfuzz(
        "run", "Relu", "--target", "targets:unsupporting", "--max-examples", 8, cwd=tmp_path
    )

    assert run.status == 3
    assert "Relu decided nothing: unsupported: this converter knows no ops" in run.stdout
    assert "Nothing was tested" in run.stdout


def test_one_typed_op_that_decides_nothing_fails_the_run(tmp_path):
    run = fuzz("Relu And", "honest", tmp_path, "--dtypes", "float32", examples=8)

    assert (run.status, list(run.json["not_tested"])) == (3, ["And"])


def test_a_target_that_cannot_be_imported_is_broken(tmp_path):
    run = convfuzz("run", "Relu", "--target", "nowhere:prepare", cwd=tmp_path)

    assert run.status == 3
    assert "No module named 'nowhere'" in run.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["Unsqeeze"], "did you mean Unsqueeze?"),
        ([], "name the ops"),
        (["Gelu", "--opset", "7-12"], "Gelu is not in opset 7-12; it is in 20-"),
        (["Relu", "--target", "targets:honest", "--mode", "export"], "has one mode"),
        (["Relu", "--baseline", "absent.toml"], "cannot read absent.toml"),
    ],
)
def test_bad_usage_gets_one_line(arguments, message, tmp_path):
    run = command("run", *arguments, "--json", cwd=tmp_path)

    assert (run.status, run.stdout, run.stderr.count("\n")) == (2, "", 1)
    assert message in run.stderr
    assert not list(tmp_path.iterdir())


def test_ctrl_c_keeps_what_was_found_and_resume_finishes(tmp_path):
    flags = [
        "--target",
        "targets:wrong_value",
        "--max-examples",
        "800",
        "--workers",
        "1",
        "--json",
    ]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    arguments = [*COMMAND, "run", "LeakyRelu", "--seed", "1", *flags]
    with subprocess.Popen(arguments, cwd=tmp_path, env=environment(), **pipes) as process:
        next(line for line in process.stderr if line.startswith("found "))
        process.send_signal(signal.SIGINT)
        stopped = json.load(process.stdout)
    resumed = convfuzz("resume", "--json", cwd=tmp_path).json

    assert (process.returncode, stopped["state"], len(stopped["findings"])) == (1, "interrupted", 1)
    assert stopped["checks"] < 800
    assert (resumed["campaign"], resumed["state"], resumed["checks"]) == (
        stopped["campaign"],
        "done",
        800,
    )
    assert [f["id"] for f in resumed["findings"]] == [f["id"] for f in stopped["findings"]]


def test_help_loads_no_runtime():
    code = "import sys, convfuzz.cli.main; print({'paddle', 'onnx', 'numpy'} & set(sys.modules))"

    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
