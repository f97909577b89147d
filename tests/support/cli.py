"""Runs the real command."""

import ctypes
import json
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

TESTS = Path(__file__).parent
COMMAND = [sys.executable, "-m", "convfuzz"]


def environment(**extra):
    """With the planted targets of this folder importable."""
    return {**os.environ, "PYTHONPATH": str(TESTS), "GITHUB_STEP_SUMMARY": "", **extra}


def obey_permissions():
    """For `preexec_fn`: root gives up its right to write to read-only files."""
    drop_capability, override_permissions = 24, 1
    if os.geteuid() == 0:
        assert ctypes.CDLL(None).prctl(drop_capability, override_permissions, 0, 0, 0) == 0


@dataclass
class Done:
    status: int
    stdout: str
    stderr: str

    @property
    def json(self):
        assert self.stdout, self.stderr
        return json.loads(self.stdout)


def convfuzz(*arguments, cwd, **variables):
    done = subprocess.run(
        [*COMMAND, *map(str, arguments)],
        cwd=cwd,
        env=environment(**variables),
        capture_output=True,
        encoding="utf-8",
        timeout=600,
    )
    assert "Traceback" not in done.stderr, done.stderr
    return Done(done.returncode, done.stdout, done.stderr)


def fuzz(names, target, cwd, *flags, seed=1, examples=60):
    """A small seeded campaign on a target of targets.py, with --json."""
    budget = ["--max-examples", examples, "--seed", seed, "--workers", 1]
    chosen = ["--target", f"targets:{target}"] if target else []
    return convfuzz("run", *names.split(), *chosen, *budget, *flags, "--json", cwd=cwd)
