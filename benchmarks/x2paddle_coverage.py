"""How much of X2Paddle's ONNX op mappers does a campaign run? Needs the coverage package.

    python benchmarks/x2paddle_coverage.py FOLDER [FLAGS OF convfuzz run]

The campaign's results stay in FOLDER, under the target name x2paddle.
"""

from __future__ import annotations

import json
import os
import subprocess
import sys
from pathlib import Path

_MAPPERS = os.path.join("x2paddle", "op_mapper", "onnx2paddle", "opset")
_LOG = "X2PADDLE_LINES"
_seen: set[tuple[str, int]] = set()


def _trace(frame, event, argument):
    """Lines are logged as they first run, since a crash or a kill leaves no time for it later."""
    place = frame.f_code.co_filename, frame.f_lineno
    if _MAPPERS not in place[0]:
        return None
    if event == "line" and place not in _seen:
        _seen.add(place)
        with open(os.environ[_LOG], "a", encoding="utf-8") as log:
            log.write(json.dumps(place) + "\n")
    return _trace


def main(folder: Path, flags: list[str]) -> None:
    import coverage

    from convfuzz.targets.environments import interpreter_for
    from convfuzz.targets.target import Target

    folder.mkdir(parents=True, exist_ok=True)
    log, settings = folder.absolute() / "lines.jsonl", folder / "convfuzz.toml"
    log.write_text("")
    python = json.dumps(interpreter_for(Target("x2paddle")))
    table = f'[targets.x2paddle]\ntarget = "x2paddle_coverage:prepare"\npython = {python}\n'
    settings.write_text(table)
    command = [sys.executable, "-m", "convfuzz", "run", "--target", "x2paddle", *flags]
    environment = os.environ | {_LOG: str(log), "PYTHONPATH": str(Path(__file__).absolute().parent)}
    subprocess.run([*command, "--config", settings, "--out", folder], env=environment)

    lines: dict[str, set[int]] = {}
    for file, number in map(json.loads, log.read_text(encoding="utf-8").splitlines()):
        lines.setdefault(file, set()).add(number)
    measured = coverage.Coverage(data_file=None)
    measured.get_data().add_lines(lines)
    measured.report(file=sys.stderr)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:] or ["--all", "--opset", "7-15", "--time", "10m"])
else:  # As the target, in X2Paddle's environment.
    sys.settrace(_trace)
    from convfuzz.targets import x2paddle_adapter

    _convert = x2paddle_adapter.onnx2paddle
    sys.settrace(None)

    def _traced(*arguments, **keywords):
        sys.settrace(_trace)
        try:
            return _convert(*arguments, **keywords)
        finally:
            sys.settrace(None)

    x2paddle_adapter.onnx2paddle = _traced
    prepare = x2paddle_adapter.prepare_eager
