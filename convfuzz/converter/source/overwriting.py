"""Written source is there to be edited, so writing again must not undo anyone's work."""

from __future__ import annotations

import errno
import hashlib
from collections.abc import Iterable
from pathlib import Path

_RECORD = "written.sha256"


def record(folder: Path) -> None:
    """List the folder's files in the format of sha256sum."""
    lines = [f"{_entry(path)}\n" for path in sorted(folder.iterdir())]
    (folder / _RECORD).write_text("".join(lines), encoding="utf-8")


def untouched(folder: Path) -> set[str]:
    """The files that are still as an earlier call wrote them."""
    if not (folder / _RECORD).is_file():
        return set()
    lines = (folder / _RECORD).read_text(encoding="utf-8", errors="replace").splitlines()
    listed = {line.partition("  ")[2] for line in lines}
    files = (path for path in folder.iterdir() if path.name in listed and path.is_file())
    return {path.name for path in files if _entry(path) in lines}


def require_free(folder: Path, names: Iterable[str], replaceable: set[str]) -> None:
    for name in sorted({*names} - replaceable - {_RECORD}):
        if (folder / name).exists():
            problem = f"its {name} has been edited, or is not ours; move it, or name another folder"
            raise FileExistsError(errno.EEXIST, problem, str(folder))


def _entry(path: Path) -> str:
    with path.open("rb") as file:
        return f"{hashlib.file_digest(file, 'sha256').hexdigest()}  {path.name}"
