"""Keeps a baseline current: accepts a campaign's findings, and finds the entries that pass."""

from __future__ import annotations

import datetime
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from convfuzz.baseline.editing import add_entries, obstacle
from convfuzz.baseline.file import Entry, read_baseline
from convfuzz.errors import UsageError
from convfuzz.store.folders import read_reproducer
from convfuzz.store.records import Summary
from convfuzz.targets.target import Target
from convfuzz.triage.finding import Finding, Found
from convfuzz.verdicts.judge import Judge
from convfuzz.verdicts.kinds import KINDS
from convfuzz.verdicts.verdict import Outcome


@dataclass(frozen=True)
class Update:
    added: list[Finding]
    renewed: list[Finding]
    """Those whose entry had expired."""
    skipped: list[tuple[Finding, str]]
    """Those that cannot be entries, and why."""


def accept(
    summary: Summary, path: Path, reason: str | None, expires: datetime.date | None
) -> Update:
    """Give each finding that the file does not match an entry, whatever the campaign called it."""
    baseline = read_baseline(path)
    reasons = {entry.found.finding.id: entry.reason for entry in baseline.entries}
    usual = f"Not reviewed yet. Accepted from campaign {summary.id}."
    entries, skipped = [], []
    for sighting in sorted(summary.findings, key=lambda s: (s.finding.op, s.finding.title)):
        finding = sighting.finding
        if baseline.matching(finding):
            continue
        try:
            found = Found(finding, read_reproducer(Path(sighting.path)))
            why_not = obstacle(found)
        except UsageError as error:
            why_not = str(error)
        if why_not:
            skipped.append((finding, why_not))
        else:
            entries.append(Entry(found, reason or reasons.get(finding.id, usual), expires))
    written = [entry.found.finding for entry in add_entries(path, entries)]
    return Update(
        added=[finding for finding in written if finding.id not in reasons],
        renewed=[finding for finding in written if finding.id in reasons],
        skipped=skipped,
    )


def outcomes(target: Target, entries: Sequence[Entry]) -> Iterator[tuple[Entry, Outcome]]:
    """Replay entries, each in a process that no other has touched."""
    with Judge(target) as judge:
        for entry in entries:
            judge.sandbox.refresh()
            yield (
                entry,
                KINDS[entry.found.finding.trigger.test]
                .replay(judge, entry.found.reproducer)
                .outcome,
            )
