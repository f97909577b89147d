"""Autoscan tests, under `convfuzz scan` and under unittest."""

import subprocess
import sys

import numpy as np
import pytest

from cli import convfuzz, environment
from convfuzz.scan.configs import cases_of
from manual import blocks

FILE = """
from auto_scan_test import OPConvertAutoScanTest
from onnxbase import randtool
import hypothesis.strategies as st

class TestLeaky(OPConvertAutoScanTest):
    def add_ignore_test_case(self, configs):
        return IGNORE

    def sample_convert_config(self, draw):
        def data():
            print("drawing")
            return randtool("float", -2, 2, [draw(st.integers(2, 90)), 3])

        config = {
            "op_names": ["LeakyRelu", "Elu"], "test_data_shapes": [data],
            "test_data_types": ["float32"], "inputs_shape": [[-1, 3]],
            "min_opset_version": [14, 15],
            "inputs_name": ["x"], "outputs_name": ["y"], "delta": DELTA,
        }
        return config, {"alpha": draw(st.sampled_from([None, 1]))}

    def test(self):
        self.run_and_statis(max_examples=10)
"""


def scan(folder, target, ignore=False, delta=1e-5):
    (folder / "test_leaky.py").write_text(f"IGNORE, DELTA = {ignore}, {delta}\n{FILE}")
    (folder / "auto_scan_test.py").write_text("raise SystemExit('the copy beside the file')")
    flags = ["--target", f"targets:{target}", "--seed", 1, "--json"]
    return convfuzz("scan", "test_leaky.py", *flags, cwd=folder)


def test_a_fault_is_shrunk_into_one_finding(tmp_path):
    run = scan(tmp_path, "wrong_value")

    (finding,) = run.json["findings"]
    assert (run.status, run.json["checks"], run.json["ops"]["Elu"]["pass"]) == (1, 30, 10)
    assert finding["title"].startswith("LeakyRelu 6: wrong values when alpha is omitted")


def test_a_tests_own_tolerance_holds(tmp_path):
    run = scan(tmp_path, "wrong_value", delta=0.1)

    assert (run.status, run.json["outcomes"]["pass"]) == (0, 30)


@pytest.mark.parametrize(("target", "ignore"), [("unsupporting", False), ("honest", True)])
def test_too_few_decided_cases_fail_the_run(target, ignore, tmp_path):
    run = scan(tmp_path, target, ignore)

    assert run.status == 3
    assert "test_leaky.py: TestLeaky.test decided 0 cases, but needs 25" in run.stderr


def test_a_file_that_cannot_be_loaded_is_bad_input(tmp_path):
    (tmp_path / "broken.py").write_text("\nimport absent_module")

    run = convfuzz("scan", "broken.py", cwd=tmp_path)

    assert (run.status, "broken.py, line 2: ModuleNotFoundError" in run.stderr) == (2, True)


def test_every_combination_of_dtypes_and_opsets_is_a_case():
    config = {
        "op_names": "Pow",
        "inputs_name": ["a", "b"],
        "outputs_name": ["y"],
        "test_data_shapes": [[2], lambda: np.array(2)],
        "inputs_shape": [[-1], []],
        "test_data_types": [["float32", "int32"], ["int64", "float64"]],
        "min_opset_version": 13,
    }

    cases = list(cases_of(config, {"unset": None}))

    assert len({(c.opset, *(x.dtype for x in c.feeds.values())) for c in cases}) == len(cases) == 12
    assert [tensor.symbolic for tensor in cases[0].nodes[0].inputs] == [(0,), ()]


@pytest.mark.parametrize(("target", "status"), [("builtin", 0), ("targets:unsupporting", 1)])
def test_the_manuals_example_runs_under_unittest(target, status, tmp_path):
    example = blocks("docs/autoscan.md", "python")[0].replace("builtin", target)
    (tmp_path / "test_softmax.py").write_text(example)

    command = [sys.executable, "-m", "unittest", "test_softmax"]
    done = subprocess.run(command, cwd=tmp_path, env=environment(), capture_output=True, text=True)

    assert (done.returncode, "Ran 1 test" in done.stderr) == (status, True)
