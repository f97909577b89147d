"""Reads text as people really save it, and replaces a file or a folder whole or not at all."""

from __future__ import annotations

import contextlib
import errno
import json
import secrets
import shutil
from collections.abc import Collection, Iterator
from pathlib import Path

from convfuzz.errors import UsageError

MOST_BYTES = 64 << 20
RETIRED = ".old"


def decoded(content: bytes) -> str:
    """UTF-8, UTF-16 or UTF-32, with or without a byte order mark."""
    return content.decode(json.detect_encoding(content))


def read_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            content = file.read(MOST_BYTES + 1)
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from error
    if len(content) > MOST_BYTES:
        raise UsageError(f"{path} is larger than the limit of {MOST_BYTES >> 20} MB")
    try:
        return decoded(content)
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise UsageError(f"{path}, line {line}: not UTF-8 text; save the file as UTF-8") from None


@contextlib.contextmanager
def _scratch(parent: Path) -> Iterator[Path]:
    """Unlike a temporary directory, it has the usual permissions, which a result keeps."""
    folder = parent / f".convfuzz-{secrets.token_hex(8)}"
    folder.mkdir(parents=True)
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


@contextlib.contextmanager
def replacing_files(folder: Path, stale: Collection[str] = ()) -> Iterator[Path]:
    """An empty folder, whose files move into `folder` once all of them are written.

    The files named in `stale` are removed unless they were written again. All others stay.
    """
    with _scratch(folder) as scratch:
        (fresh := scratch / "new").mkdir()
        yield fresh
        written = {path.name for path in fresh.iterdir()}
        names = written | {*stale}
        for name in names:
            if (folder / name).is_dir():
                raise IsADirectoryError(errno.EISDIR, f"{name} is a folder")
            with contextlib.suppress(FileNotFoundError):
                shutil.copymode(folder / name, fresh / name)

        def move_in() -> None:
            for path in list(fresh.iterdir()):
                path.replace(folder / path.name)
            for name in names - written:
                (folder / name).unlink(missing_ok=True)

        try:
            if len(names) > 1:
                with contextlib.suppress(OSError):  # The file system has no links.
                    _switch_by_links(folder, scratch, names)
            move_in()
        except KeyboardInterrupt:
            move_in()
            raise


def _switch_by_links(folder: Path, scratch: Path, names: Collection[str]) -> None:
    """Show all new files by one rename, so that not even a kill leaves a mix of old and new."""

    def point(path: Path, target: str) -> None:
        (scratch / "link").symlink_to(target)
        (scratch / "link").replace(path)

    (scratch / "old").mkdir()
    for name in names:
        with contextlib.suppress(FileNotFoundError):
            (scratch / "old" / name).hardlink_to((folder / name).resolve())
    point(scratch / "shown", "old")
    for name in names:
        point(folder / name, f"{scratch.name}/shown/{name}")
    point(scratch / "shown", "new")


def replace_file(path: Path, content: bytes) -> None:
    """A link is followed, and the file keeps its permissions."""
    path = path.resolve()
    with replacing_files(path.parent) as fresh:
        (fresh / path.name).write_bytes(content)


@contextlib.contextmanager
def replacing_folder(folder: Path, staging: Path) -> Iterator[Path]:
    """An empty folder in `staging`, which takes the place of `folder` once it is filled.

    A kill between the two renames leaves the old one as `staging/PARENT.NAME.old`.
    """
    with _scratch(staging) as fresh:
        yield fresh
        folder.parent.mkdir(parents=True, exist_ok=True)
        retired = staging / f"{folder.parent.name}.{folder.name}{RETIRED}"
        shutil.rmtree(retired, ignore_errors=True)
        with contextlib.suppress(FileNotFoundError):
            folder.rename(retired)
        fresh.rename(folder)
        shutil.rmtree(retired, ignore_errors=True)
