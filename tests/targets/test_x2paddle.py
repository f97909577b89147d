"""X2Paddle is installed into its own environment, and its real faults are found and placed."""

import subprocess
import sys
from pathlib import Path

from cli import fuzz


def test_it_is_installed_on_first_use_and_its_sum_of_three_is_wrong(tmp_path, monkeypatch):
    monkeypatch.setenv("CONVFUZZ_CACHE", str(tmp_path / "cache"))
    flags = "--target", "x2paddle", "--opset", "13", "--dtypes", "float32"

    run = fuzz("Sum Det", None, tmp_path, *flags, examples=50)
    exported = fuzz("Tanh", None, tmp_path, *flags, "--mode", "export", examples=1)

    (wrong,) = (f for f in run.json["findings"] if f["kind"] == "value")
    folder, (python,) = Path(wrong["path"]), (tmp_path / "cache").glob("*/bin/python")
    assert "3 or more" in wrong["title"]
    assert wrong["locations"][0]["function"].endswith(".Sum")
    assert "paddle.add" in (folder / "generated/x2paddle_code.py").read_text()
    assert run.json["ops"]["Det"]["unsupported"] == 50
    assert run.json["versions"]["target"]["x2paddle"] == "1.6.0"
    assert exported.json["outcomes"]["pass"] == 1
    assert python != Path(sys.executable)
    assert subprocess.run([python, folder / "repro.py"], capture_output=True).returncode == 1
