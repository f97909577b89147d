"""Writes reports to the files that flags, the output folder and GitHub Actions name."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path

from coverage import CoverageException

from convfuzz.errors import UsageError
from convfuzz.files import replace_file
from convfuzz.reporting import coverage_data, terminal
from convfuzz.reporting.junit import junit
from convfuzz.reporting.markdown import markdown
from convfuzz.reporting.model import CampaignReport
from convfuzz.store.records import Summary

SUMMARY = "summary.md"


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


def publish(reports: Sequence[CampaignReport], summary_file: Path | None, xml: Path | None) -> None:
    if summary_file:
        write(summary_file, "\n".join(map(markdown, reports)))
    if xml:
        write(xml, junit(reports))


def publish_reach(folder: Path, summary: Summary) -> None:
    try:
        if summary.reach:
            coverage_data.write(folder, summary.reach)
    except (OSError, CoverageException) as error:
        terminal.warn(f"cannot write {folder / coverage_data.FILE}: {error}")


def add_to_step_summary(report: CampaignReport) -> None:
    if path := os.environ.get("GITHUB_STEP_SUMMARY"):
        try:
            with open(path, "a", encoding="utf-8", errors="replace") as file:
                file.write("\n" + markdown(report))
        except OSError as error:
            terminal.warn(f"cannot write GITHUB_STEP_SUMMARY, {path}: {error.strerror}")
