"""Faults planted on purpose come back once each, minimal, and under one id."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import onnx
import pytest

from cli import convfuzz, fuzz
from convfuzz.store.folders import read

KINDS = {
    "Relu": "value",
    "Sigmoid": "shape",
    "Neg": "dtype",
    "Flatten": "error",
    "Floor": "crash",
    "Ceil": "timeout",
}


def six_faults(folder, seed):
    flags = ["--case-timeout", "1.5", "--opset", "13-14"]
    return fuzz(" ".join(KINDS), "six_faults", folder, *flags, seed=seed, examples=70)


@pytest.mark.slow
def test_six_kinds_of_fault_are_found_once_each_under_any_seed(tmp_path_factory):
    with ThreadPoolExecutor() as threads:  # Most of their time is spent waiting for hangs.
        folders = [tmp_path_factory.mktemp("run") for _ in range(2)]
        runs = list(threads.map(six_faults, folders, (1, 2)))

    for run in runs:
        findings = run.json["findings"]
        assert run.status == 1
        assert sorted((f["op"], f["kind"]) for f in findings) == sorted(KINDS.items())
        for finding in findings:
            (only_input,) = read(Path(finding["path"])).reproducer.inputs
            assert (finding["nodes"], only_input.size, finding["status"]) == (1, 1, "new")
    first, second = [{f["id"]: f["title"] for f in run.json["findings"]} for run in runs]
    assert second == first
    assert "Flatten 13: raises ValueError when axis is negative" in first.values()
    assert "Floor 13: crashes (killed by SIGSEGV) when greatest rank is 3" in first.values()


def test_a_correct_target_gives_no_finding(tmp_path):
    run = fuzz(" ".join(KINDS), "honest", tmp_path)

    assert (run.status, run.json["findings"], run.json["checks"]) == (0, [], 360)
    assert all(counts["pass"] > 20 for counts in run.json["ops"].values())


def test_a_shallow_fault_does_not_hide_a_deeper_one(tmp_path):
    run = fuzz("LeakyRelu", "shallow_and_deep", tmp_path, examples=300)

    shallow, deep = sorted((f["title"] for f in run.json["findings"]), key=len)
    assert shallow == "LeakyRelu 6: wrong values when alpha is omitted"
    assert "float32" in deep
    assert "rank is 3" in deep


def test_a_fault_of_real_sizes_stays_apart_from_another_on_the_same_lines(tmp_path):
    run = fuzz("Neg", "nan_and_size_on_one_line", tmp_path, "--dtypes", "float32", examples=200)

    nan, size = sorted((f["title"] for f in run.json["findings"]), key=lambda t: "NaN" not in t)
    assert "has NaN" in nan
    assert "more than 5" in size


@pytest.mark.parametrize("seed", [1, 2])
@pytest.mark.slow
def test_a_fault_that_shows_differently_at_each_rank_is_one_finding(seed, tmp_path):
    flags = "--opset", "11"
    run = fuzz("Unsqueeze", "counts_axes_in_the_input", tmp_path, *flags, seed=seed, examples=600)

    (finding,) = run.json["findings"]
    assert "axes has a negative value" in finding["title"]


def test_names_that_collide_are_one_finding_whatever_errors_follow(tmp_path):
    run = fuzz("Relu Tanh Exp", "mixes_up_names", tmp_path, examples=200)

    (finding,) = run.json["findings"]
    assert finding["affects"] == ["Exp", "Relu", "Tanh"]
    assert finding["title"].endswith("when a name is like another but for punctuation")


def test_a_fault_of_every_op_is_one_finding_with_one_id(tmp_path_factory):
    ops = ["Exp Floor Sigmoid", "Tanh"]
    runs = [fuzz(names, "loses_scalars", tmp_path_factory.mktemp("run")) for names in ops]

    (several,), (one,) = (run.json["findings"] for run in runs)
    assert several["affects"] == ["Exp", "Floor", "Sigmoid"]
    assert several["title"] == "Any op: wrong shape when an operand is a scalar"
    assert several["id"] == one["id"]


def test_printing_exiting_and_exhausting_memory_cost_one_case_each(tmp_path):
    run = fuzz("Floor Ceil Abs", "unruly", tmp_path, examples=30)

    details = {f["op"]: f["detail"] for f in run.json["findings"]}
    assert details["Floor"] == "exited with status 0"
    assert "MemoryError" in details["Ceil"]
    assert (len(details), run.json["checks"]) == (2, 90)
    assert "noise" not in run.stdout + run.stderr


def test_a_graph_is_reduced_to_the_two_nodes_that_fail_together(tmp_path):
    run = fuzz("Transpose Relu Add", "cancels_transposes", tmp_path, "--graphs", examples=25)

    assert run.json["findings"]
    for finding in run.json["findings"]:
        assert (finding["ops"], finding["nodes"]) == (["Transpose"], 2)
        assert "Transpose feeds Transpose" in finding["title"]
    kinds = [finding["kind"] for finding in run.json["findings"]]
    assert len(kinds) == len(set(kinds))


@pytest.mark.slow
def test_a_graph_finding_of_one_node_is_that_ops_own_finding(tmp_path_factory):
    alone = fuzz("Relu", "wrong_relu", tmp_path_factory.mktemp("run"))
    grown = fuzz(
        "Relu Add Neg", "wrong_relu", tmp_path_factory.mktemp("run"), "--graphs", examples=10
    )

    assert [f["id"] for f in grown.json["findings"]] == [f["id"] for f in alone.json["findings"]]
    assert [f["nodes"] for f in grown.json["findings"]] == [1]


@pytest.fixture(scope="module")
def finding(tmp_path_factory):
    (found,) = fuzz("LeakyRelu", "wrong_value", tmp_path_factory.mktemp("run")).json["findings"]
    return Path(found["path"])


def test_a_finding_is_a_valid_onnx_test_case(finding):
    onnx.checker.check_model(finding / "model.onnx", full_check=True)
    stored = {path.relative_to(finding).as_posix() for path in finding.rglob("*.*")}
    data = {"test_data_set_0/input_0.pb", "test_data_set_0/output_0.pb"}
    assert stored >= {*data, "finding.json", "model.txt", "repro.py", "report.md"}
    assert "onnxruntime 1." in (finding / "report.md").read_text()


def test_repro_runs_by_itself_from_any_folder(finding, tmp_path):
    done = subprocess.run(
        [sys.executable, finding / "repro.py"], cwd=tmp_path, capture_output=True, text=True
    )

    assert (done.returncode, done.stdout.splitlines()[-1]) == (
        1,
        "The fault shows: the results differ.",
    )


def test_replay_says_whether_a_finding_still_fails(finding, tmp_path):
    failing = convfuzz("replay", finding.name[:6], "--out", finding.parents[1], cwd=tmp_path)
    fixed = convfuzz("replay", finding, "--target", "targets:honest", "--json", cwd=tmp_path)
    untested = convfuzz("replay", finding, "--target", "targets:unsupporting", cwd=tmp_path)

    assert (failing.status, failing.stdout.splitlines()[-1]) == (1, "It still fails.")
    assert (fixed.status, fixed.json["outcomes"]["pass"]) == (0, 1)
    assert untested.status == 3
