"""What the JUnit, Markdown and HTML reports all say."""

from __future__ import annotations

from collections.abc import Callable

from convfuzz.reporting import words
from convfuzz.store.records import Sighting, Summary
from convfuzz.triage.finding import Status
from convfuzz.verdicts.verdict import Counts, Reproducer

Reproducers = Callable[[Sighting], Reproducer | None]
"""Gives None for a finding whose folder is gone."""


def subject(summary: Summary) -> str:
    return f"{summary.plan.target.name}, {summary.plan.target.mode} mode"


def sections(summary: Summary) -> dict[Status, list[Sighting]]:
    """What changed comes first."""
    known = [sighting for sighting in summary.findings if sighting.status == Status.KNOWN]
    return {Status.NEW: summary.new, Status.FIXED: list(summary.fixed), Status.KNOWN: known}


def title(sighting: Sighting) -> str:
    return sighting.finding.title + " (back after being fixed)" * sighting.returned


def shares(counts: Counts) -> str:
    """Such as "200 cases: 150 pass (75%), 0 fail, 50 unsupported (25%), 0 undecided"."""

    def share(count: int) -> str:
        percent = 100 * count / counts.total
        rounded = "<1" if percent < 1 else ">99" if 99 < percent < 100 else f"{percent:.0f}"
        return f" ({rounded}%)"

    parts = (f"{n:,} {name}{share(n) if n else ''}" for name, n in counts.as_json().items())
    return f"{words.counted(counts.total, 'case')}: {', '.join(parts)}"


def remarks(summary: Summary) -> list[str]:
    progress, lines = summary.progress, list(summary.notes)
    if progress.checked:
        lines.append(progress.checked.message)
    if progress.untriaged:
        cases = words.counted(progress.untriaged, "more failing case")
        lines.append(f"Time ran out before {cases} could be shrunk; a longer run may find more.")
    if progress.lone:
        lines.append(f"One oracle alone decided {words.counted(progress.lone, 'case')}.")
    return lines


def idle_reasons(summary: Summary) -> dict[str, str]:
    return {} if summary.progress.checked else words.idle_reasons(summary)


def versions(summary: Summary) -> dict[str, str]:
    """By part of the system, its packages and their versions."""
    return {
        part: ", ".join(f"{name} {version}" for name, version in names.items() if name != "folder")
        for part, names in summary.versions.items()
    }


def evidence(sighting: Sighting, reproducer_of: Reproducers) -> str:
    """The model, its inputs and results, and what is wrong with them, as plain text."""
    finding, parts = sighting.finding, []
    if reproducer := reproducer_of(sighting):
        tensors = (f"{label}: {text}" for label, text in words.tensor_lines(reproducer))
        parts = [words.model_text(reproducer.model), "\n".join(tensors)]
    parts += [finding.detail.strip()[:2000], f"Seen with {words.affected(finding)}."]
    parts += ["Only one oracle could answer this case."] * finding.lone
    return "\n\n".join(filter(None, [*parts, f"convfuzz replay {finding.id}"]))
