"""Runs a convfuzz command in a process of its own, so that the server loads no runtime."""

from __future__ import annotations

import contextlib
import json
import math
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

_GLANCE_SECONDS = 0.2
_GRACE_SECONDS = 10


@dataclass(frozen=True)
class Ended:
    status: int
    result: dict[str, Any] | None
    """What `--json` printed."""
    error: str
    """The cause, should it have failed."""


def run(
    arguments: Sequence[str],
    abandoned: Callable[[], bool],
    timeout: float = math.inf,
    upload: Path | None = None,
) -> Ended:
    """Wait for a command, and stop it once it is `abandoned` or out of time."""
    command = [sys.executable, "-P", "-m", "convfuzz.cli.supervised", str(os.getpid())]
    deadline = time.monotonic() + timeout
    with tempfile.TemporaryFile() as stdout, tempfile.TemporaryFile() as stderr:
        process = subprocess.Popen(
            [*command, str(upload or ""), *arguments],
            stdin=subprocess.DEVNULL,
            stdout=stdout,
            stderr=stderr,
            env=os.environ | {"OPENBLAS_NUM_THREADS": "1", "CONVFUZZ_TOKEN": ""},
            start_new_session=True,  # Ctrl-C is for the server to handle.
        )
        try:
            while process.poll() is None and time.monotonic() < deadline and not abandoned():
                with contextlib.suppress(subprocess.TimeoutExpired):
                    process.wait(_GLANCE_SECONDS)
        finally:
            late = process.poll() is None and time.monotonic() >= deadline
            _stop(process)
        stdout.seek(0)
        stderr.seek(0)
        cause = _cause(process.returncode, stderr.read().decode(errors="replace"))
        error = f"it did not finish within {timeout:g} s" if late else cause
        return Ended(process.returncode, _object(stdout.read()), error)


def _stop(process: subprocess.Popen[bytes]) -> None:
    if process.poll() is None:
        process.terminate()
        try:
            process.wait(_GRACE_SECONDS)
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()


def _object(printed: bytes) -> dict[str, Any] | None:
    try:
        return dict(json.loads(printed))
    except (ValueError, TypeError):
        return None


def _cause(status: int, printed: str) -> str:
    if status < 0:
        return f"its process was killed ({signal.strsignal(-status)})"
    lines = printed.strip().splitlines() or [f"its process ended with status {status}"]
    said = [line.removeprefix("error: ") for line in lines if line.startswith("error: ")]
    return (said or lines)[-1][:2000]
