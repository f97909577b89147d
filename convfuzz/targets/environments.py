"""X2Paddle's own Python environment: it needs onnx 1.18, and silently does nothing on 1.24."""

from __future__ import annotations

import fcntl
import hashlib
import importlib.util
import os
import shutil
import subprocess
import sys
import sysconfig
from collections.abc import Callable
from pathlib import Path

from convfuzz.errors import BrokenError
from convfuzz.targets.target import Target

REQUIREMENTS = ("x2paddle==1.6.0", "onnx==1.18.0", "six", "requests")


def cache_folder() -> Path:
    base = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    return Path(os.environ.get("CONVFUZZ_CACHE") or Path(base, "convfuzz")).absolute()


def interpreter_for(target: Target, say: Callable[[str], None] = lambda text: None) -> str | None:
    """The Python that runs a target; None for this one. X2Paddle's is made on first use."""
    if target.python or target.implementation != "x2paddle":
        return target.python
    # Paddle is 700 MB, so the environment borrows it, and belongs to this installation.
    paddle = importlib.util.find_spec("paddle")
    assert paddle is not None and paddle.origin is not None
    borrowed = str(Path(paddle.origin).parents[1])
    key = hashlib.sha256(repr((REQUIREMENTS, sys.version, borrowed)).encode()).hexdigest()[:10]
    folder = cache_folder() / f"x2paddle-{key}"
    python, finished = folder / "bin" / "python", folder / "finished"
    try:
        if not (finished.exists() and python.exists()):
            folder.parent.mkdir(parents=True, exist_ok=True)
            with folder.with_suffix(".lock").open("w") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX)
                if not (finished.exists() and python.exists()):
                    say(f"Installing {', '.join(REQUIREMENTS)} into {folder} (once)")
                    _create(folder, python, borrowed)
                    finished.touch()
    except OSError as error:
        raise BrokenError(f"cannot make X2Paddle's environment in {folder}: {error}") from error
    return str(python)


def _create(folder: Path, python: Path, borrowed: str) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    _run(sys.executable, "-m", "venv", str(folder))
    packages = sysconfig.get_path("purelib", "venv", {"base": str(folder)})
    Path(packages, "borrowed.pth").write_text(borrowed + "\n", encoding="utf-8")
    _run(str(python), "-m", "pip", "install", "--disable-pip-version-check", *REQUIREMENTS)


def _run(*command: str) -> None:
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    if done.returncode:
        last = (done.stderr.strip() or done.stdout.strip()).rpartition("\n")[2]
        raise BrokenError(
            f"cannot make X2Paddle's environment ({last}); "
            "install it yourself, and pass --target-python"
        )
