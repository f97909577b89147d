"""Accepts a campaign's findings, and records the converter that it tested."""

from __future__ import annotations

import datetime
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from convfuzz.baseline.editing import editing
from convfuzz.baseline.file import Baseline, Entry
from convfuzz.baseline.gate import Accepted
from convfuzz.errors import UsageError
from convfuzz.store.folders import read_reproducer
from convfuzz.store.records import State, Summary
from convfuzz.targets.snapshot import Snapshot
from convfuzz.targets.target import Target
from convfuzz.triage.finding import GRAPHS, Finding
from convfuzz.triage.grouping import explains, grouped
from convfuzz.triage.sighting import Sighting, Standing, Status
from convfuzz.verdicts.reproducers import size_of

MOST_NUMBERS = 2_000_000
"""In one reproducer. A baseline is kept in git, and replayed by every run."""
_MOST_TRIGGERS = 3


@dataclass
class Update:
    added: list[Finding] = field(default_factory=list)
    renewed: list[Finding] = field(default_factory=list)
    """Those whose entry had expired, or lacked one of their ops."""
    skipped: list[tuple[Finding, str]] = field(default_factory=list)
    """Those that cannot be entries, and why."""
    known: list[Finding] = field(default_factory=list)
    """Those that the next run will call known."""
    held: list[str] = field(default_factory=list)
    """The ops that keep their accepted converter, and so their regressions."""

    @property
    def why_held(self) -> str:
        return (
            f"the accepted converter of {', '.join(self.held)} stays as it was, and regressions "
            "there stay new, until a campaign has finished and all that it found there is accepted"
        )


def entry_for(baseline: Baseline, finding: Finding) -> Entry | None:
    """Its own, or else an unexpired one that describes it."""
    if finding.id in baseline.entries or finding.standing == Standing.WORSE:
        return baseline.entries.get(finding.id)
    entries = baseline.of(Target(finding.target, finding.mode))
    return next((e for e in entries if not e.expired and explains(e.finding, finding)), None)


def accept(
    path: Path,
    summary: Summary,
    converter: Snapshot,
    reason: str | None = None,
    expires: datetime.date | None = None,
    only: Collection[str] | None = None,
) -> Update:
    """Give each fault an entry for each kind of symptom. `only` has the ids of some findings."""
    done, target, left = Update(), summary.plan.target, list[Finding]()
    usual = f"Not reviewed yet. Accepted from campaign {summary.id}."
    with editing(path) as editor:
        baseline = editor.baseline
        accepted, touched = Accepted.of(baseline, target), set[str]()
        for finding, members in _by_fault_and_kind(summary.findings):
            entry = entry_for(baseline, finding)
            missing = {
                op for op in finding.seen.affects if (op, finding.kind) not in accepted.pairs
            }
            if only is not None and {member.id for member in members}.isdisjoint(only):
                left += [finding] * (finding.status == Status.NEW and not entry)
                done.known += members * bool(entry and finding.seen.regression)
                continue
            if entry and (entry.expired or missing):
                wider = entry.finding.also(Sighting(affects=finding.seen.affects))
                renewed = Entry(wider, reason or entry.reason, expires) if entry.expired else entry
                editor.put(replace(renewed, finding=wider))
                done.renewed.append(finding)
            elif not entry and (missing or finding.status == Status.NEW):
                if isinstance(whole := _with_case(finding), str):
                    done.skipped.append((finding, whole))
                    left.append(finding)
                    continue
                editor.put(Entry(whole, reason or usual, expires))
                done.added.append(finding)
            touched |= _subjects(summary, finding) if finding.status == Status.NEW else set()
            done.known += members

        # A new finding of an accepted op and kind is a regression, or was never compared.
        unsafe = (f for f in left if f.seen.regression or accepted.settled(f).status != f.status)
        held = {subject for finding in unsafe for subject in _subjects(summary, finding)}
        if only is None and not summary.plan.model:
            tested = (op for op in summary.plan.names if summary.progress.of_op(op).decided)
            touched |= {GRAPHS} if summary.plan.graphs else {*tested}
        moved = touched - held if summary.state == State.DONE else set()
        if not (before := baseline.converters(target)):
            findings = (*(entry.finding for entry in baseline.of(target)), *done.added)
            moved = {*touched, *(op for finding in findings for op in finding.seen.affects)}
        editor.record(target, before | dict.fromkeys(moved, converter))
        done.held = sorted(op for op in touched - moved if before.get(op) != converter)
    done.known = [f for f in done.known if not f.seen.regression or _subjects(summary, f) <= moved]
    return done


def _by_fault_and_kind(findings: Sequence[Finding]) -> Iterator[tuple[Finding, list[Finding]]]:
    """One finding for each, with the ops and the first triggers of all that it stands for."""
    for group in sorted(grouped(findings), key=lambda group: (group[0].op, group[0].title)):
        for kind in dict.fromkeys(finding.kind for finding in group):
            first, *rest = members = [finding for finding in group if finding.kind == kind]
            trigger = first.trigger
            for other in rest:
                first = first.also(Sighting(affects=other.seen.affects))
                alike = other.trigger.symptom, other.trigger.scope, other.shrunk
                if alike == (trigger.symptom, trigger.scope, True):
                    when = (
                        *trigger.when,
                        *(c for c in other.trigger.when if c not in trigger.when),
                    )
                    trigger = replace(trigger, when=when[:_MOST_TRIGGERS])
            yield replace(first, trigger=trigger), members


def _subjects(summary: Summary, finding: Finding) -> set[str]:
    """Those whose converter its cases ran on."""
    return {GRAPHS} if summary.plan.graphs or finding.trigger.graph else {*finding.seen.affects}


def _with_case(finding: Finding) -> Finding | str:
    """Or why it cannot be an entry."""
    try:
        case = read_reproducer(Path(finding.path))
    except UsageError as error:
        return str(error)
    too_large = size_of(case) > MOST_NUMBERS
    return "its reproducer is too large" if too_large else replace(finding, reproducer=case)
