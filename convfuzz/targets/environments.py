"""The interpreter and the search path that a target runs with, and the cache that holds them."""

from __future__ import annotations

import contextlib
import fcntl
import hashlib
import importlib.util
import os
import shutil
import subprocess
import sys
import sysconfig
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from convfuzz.errors import BrokenError, UsageError
from convfuzz.sandbox.confirming import ConfirmingSandbox
from convfuzz.sandbox.process import MEMORY, Sandbox
from convfuzz.targets.target import Target

Say = Callable[[str], None]

REQUIREMENTS = ("x2paddle==1.6.0", "onnx==1.18.0", "six", "requests")
"""X2Paddle has an environment of its own, since it silently does nothing on onnx 1.24."""


def cache_folder() -> Path:
    base = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    return Path(os.environ.get("CONVFUZZ_CACHE") or Path(base, "convfuzz")).absolute()


def made_once(folder: Path, make: Callable[[Path], None]) -> Path:
    """A folder of the cache. Of several processes that want it, one fills it and the rest wait."""
    if not (folder / "finished").exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        with Path(f"{folder}.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not (folder / "finished").exists():
                shutil.rmtree(folder, ignore_errors=True)
                folder.mkdir()
                make(folder)
                (folder / "finished").touch()
    return folder


def sandbox_for(target: Target, memory: int = MEMORY) -> Sandbox:
    """A named interpreter runs what it has installed, whatever the folder and PYTHONPATH hold."""
    around = [os.getcwd()] * (":" in target.implementation)
    inherited = [*filter(None, os.getenv("PYTHONPATH", "").split(os.pathsep))]
    early, late = ([], around + inherited) if target.python else (around, [])
    path = [*target.first_folders, *([] if target.python else inherited)]
    search = target.first_folders, early, [*late, *target.last_folders], bool(target.python)
    arguments = target.implementation, str(target.mode), target.packages, search
    return ConfirmingSandbox(
        "convfuzz.targets.service", arguments, interpreter_for(target), memory, path
    )


def make_ready(target: Target, say: Say = lambda text: None) -> None:
    """Install what the target needs, and refuse a package to trace that it does not have."""
    interpreter_for(target, say)
    if target.packages and target.traces:
        with contextlib.closing(sandbox_for(replace(target, packages=()))) as sandbox:
            try:
                missing = sandbox.call("missing", target.packages, timeout=60)
            except BrokenError as error:
                raise BrokenError(f"cannot load the target {target.name}: {error}") from None
        if missing and isinstance(missing, list):
            raise UsageError(f"--trace: the target's environment has no package {missing[0]}")


def interpreter_for(target: Target, say: Say = lambda text: None) -> str | None:
    """The Python that runs a target; None for this one. X2Paddle's is made on first use."""
    if target.python or target.implementation != "x2paddle":
        return target.python
    # Paddle is 700 MB, so the environment borrows it, and belongs to this installation.
    paddle = importlib.util.find_spec("paddle")
    assert paddle is not None and paddle.origin is not None
    borrowed = str(Path(paddle.origin).parents[1])
    key = hashlib.sha256(repr((REQUIREMENTS, sys.version, borrowed)).encode()).hexdigest()[:10]
    folder = cache_folder() / f"x2paddle-{key}"
    python = folder / "bin" / "python"

    def create(folder: Path) -> None:
        say(f"Installing {', '.join(REQUIREMENTS)} into {folder} (once)")
        run(sys.executable, "-m", "venv", str(folder))
        packages = sysconfig.get_path("purelib", "venv", {"base": str(folder)})
        Path(packages, "borrowed.pth").write_text(borrowed + "\n", encoding="utf-8")
        run(str(python), "-m", "pip", "install", "--disable-pip-version-check", *REQUIREMENTS)

    try:
        if python.is_symlink() and not python.exists():  # The Python that made it has moved.
            (folder / "finished").unlink(missing_ok=True)
        made_once(folder, create)
    except (OSError, BrokenError) as error:
        raise BrokenError(
            f"cannot make X2Paddle's environment in {folder} ({error}); "
            "install it yourself, and pass --target-python"
        ) from error
    return str(python)


def run(*command: str) -> None:
    """If it fails, the error has the last line that it printed."""
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    if done.returncode:
        raise BrokenError((done.stderr.strip() or done.stdout.strip()).rpartition("\n")[2])
