"""What the converter writes is there to be edited, so writing again must not undo anyone's work."""

from __future__ import annotations

import errno
import fcntl
import hashlib
import os
import re
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

from convfuzz.files import replacing_files

OF_SOURCE = "written.sha256"
OF_AN_EXPORT = "exported.sha256"
"""The records: each lists the files that were written with it, in the format of sha256sum."""

_RECORD = re.compile(r"([0-9a-f]{64}  .+\n)+")


@contextmanager
def replacing_own_files(
    folder: Path,
    record: str,
    reserved: Collection[str] = (),
    unrecorded: Callable[[Path], set[str]] = lambda _: set(),
) -> Iterator[Path]:
    """Like `replacing_files`, but it replaces only files that are as an earlier call wrote them.

    No other file may have a `reserved` name either. `unrecorded` finds those that may be replaced
    in a folder without a record.
    """
    folder.mkdir(parents=True, exist_ok=True)
    with _locked(folder):
        earlier = untouched(folder, record) or unrecorded(folder)
        with replacing_files(folder, stale=earlier) as fresh:
            yield fresh
            lines = [f"{_entry(path)}\n" for path in sorted(fresh.iterdir())]
            (fresh / record).write_text("".join(lines), encoding="utf-8")
            for name in sorted({*os.listdir(fresh), *reserved} - earlier):
                if (folder / name).exists():
                    problem = "has been edited, or is not ours; move it, or name another folder"
                    raise FileExistsError(errno.EEXIST, f"its {name} {problem}", str(folder))


def untouched(folder: Path, record: str) -> set[str]:
    """The record, and the files that are still as it lists them."""
    if not (folder / record).is_file():
        return set()
    text = (folder / record).read_text(encoding="utf-8", errors="replace")
    if not _RECORD.fullmatch(text):
        return set()
    lines = text.splitlines()
    listed = {line.partition("  ")[2] for line in lines}
    files = (path for path in folder.iterdir() if path.name in listed and path.is_file())
    return {record} | {path.name for path in files if _entry(path) in lines}


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """Two writers at once would leave files of both."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def _entry(path: Path) -> str:
    with path.open("rb") as file:
        return f"{hashlib.file_digest(file, 'sha256').hexdigest()}  {path.name}"
