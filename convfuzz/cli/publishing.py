"""Writes reports to the files that flags, the output folder and GitHub Actions name."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Sequence
from pathlib import Path

from convfuzz.errors import UsageError
from convfuzz.files import replace_file
from convfuzz.reporting import terminal, words
from convfuzz.reporting.junit import junit
from convfuzz.reporting.markdown import markdown
from convfuzz.store.folders import read_reproducer
from convfuzz.store.records import Sighting, Summary
from convfuzz.verdicts.verdict import Reproducer

SUMMARY = "summary.md"


def warn(text: str) -> None:
    terminal.console(stderr=True).print(words.printable(f"warning: {text}"), style="yellow")


def reproducer_of(sighting: Sighting) -> Reproducer | None:
    with contextlib.suppress(UsageError):
        return read_reproducer(Path(sighting.path))
    return None


def require_writable(path: Path | None) -> None:
    """So that a mistyped path is refused before a night's work, not after it."""
    if path is None:
        return
    path = path.expanduser().absolute()
    nearest = next(place for place in (path, *path.parents) if os.path.exists(place))
    if nearest.is_dir() == (nearest == path):
        problem = "it is a folder" if nearest == path else f"{nearest} is not a folder"
        raise UsageError(f"cannot write {path}: {problem}")
    if not os.access(nearest, os.W_OK):
        raise UsageError(f"cannot write {path}: {nearest} is read-only")


def write(path: Path, text: str) -> None:
    """In one step, so that a full disk leaves the earlier report whole."""
    path, content = path.expanduser(), text.encode(errors="replace")
    try:
        if path.exists() and not path.is_file():  # Such as /dev/stdout.
            path.write_bytes(content)
        elif not path.exists() or path.read_bytes() != content:
            replace_file(path, content)
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}") from error


def publish(summaries: Sequence[Summary], summary_file: Path | None, xml: Path | None) -> None:
    if summary_file:
        write(summary_file, "\n".join(markdown(summary, reproducer_of) for summary in summaries))
    if xml:
        write(xml, junit(summaries, reproducer_of))


def add_to_step_summary(summary: Summary) -> None:
    if path := os.environ.get("GITHUB_STEP_SUMMARY"):
        try:
            with open(path, "a", encoding="utf-8", errors="replace") as file:
                file.write("\n" + markdown(summary, reproducer_of))
        except OSError as error:
            warn(f"cannot write GITHUB_STEP_SUMMARY, {path}: {error.strerror}")
