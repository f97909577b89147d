"""Keeps a baseline current: accepts findings, and remembers cases that passed."""

from __future__ import annotations

import collections
import datetime
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from convfuzz.baseline.editing import Editor, editing
from convfuzz.baseline.file import Entry, Tested, parsed
from convfuzz.baseline.matching import Accepted
from convfuzz.baseline.rendering import HEADER, entry_table
from convfuzz.errors import UsageError
from convfuzz.store.folders import with_cases
from convfuzz.store.records import Passed
from convfuzz.targets.target import Target
from convfuzz.triage.finding import Finding
from convfuzz.triage.profiles import bare_profile, digest_of, size_of
from convfuzz.verdicts.reproducers import stored_case
from convfuzz.verdicts.verdict import Reproducer, Test

MOST_NUMBERS = 2_000_000
"""In one reproducer. A baseline is kept in git, and replayed by every run."""


@dataclass
class Update:
    added: list[Finding] = field(default_factory=list)
    renewed: list[Finding] = field(default_factory=list)
    """Those whose entry had expired, or held other wrong results."""
    narrowed: list[Finding] = field(default_factory=list)
    """Those whose entry had only a trigger."""
    skipped: list[tuple[Finding, str]] = field(default_factory=list)
    """Those that cannot be entries, and why."""
    remembered: int = 0


def obstacle(finding: Finding) -> str | None:
    """Why a finding cannot be a baseline entry, if it cannot."""
    if size_of(finding.reproducer) > MOST_NUMBERS:
        return "its reproducer is too large"
    try:
        parsed(HEADER + entry_table(Entry(finding, "a trial")), Path())
    except UsageError as error:
        return f"its entry would be refused: {str(error).partition(': ')[2]}"
    return None


def accept(
    path: Path,
    target: Target,
    findings: Sequence[Finding],
    passes: Sequence[Passed],
    usual_reason: str,
    reason: str | None = None,
    expires: datetime.date | None = None,
) -> Update:
    """Give each finding that the file does not match an entry, whatever its campaign called it."""
    done = Update()
    with editing(path) as editor:
        accepted = {test: Accepted(editor.baseline.accepted(target), test) for test in Test}
        for finding in sorted(findings, key=lambda finding: (finding.op, finding.title)):
            own, known = editor.baseline.entries.get(finding.id), accepted[finding.trigger.test]
            try:
                finding = with_cases(finding)
                why_not = None if known.entry_for(finding) else obstacle(finding)
            except UsageError as error:
                why_not = None if known.entry_for(finding) else str(error)
            if why_not:
                done.skipped.append((finding, why_not))
            elif not known.entry_for(finding):
                editor.put(Entry(finding, reason or (own.reason if own else usual_reason), expires))
                (done.renewed if own else done.added).append(finding)
            elif own and own.finding.untried and finding.excuses:
                editor.put(replace(own, finding=_narrowed(own.finding, finding)))
                done.narrowed.append(finding)
        written = [*done.added, *done.renewed, *done.narrowed]
        done.remembered = _remember(editor, target, passes, written)
    return done


def _narrowed(entry: Finding, tried: Finding) -> Finding:
    same = digest_of(entry.reproducer) == digest_of(tried.reproducer)
    shown = {"reproducer": tried.reproducer, "steady": tried.steady} if same else {}
    return replace(entry, excuses=tried.excuses, variants=tried.variants, **shown)  # type: ignore[arg-type]


def _remember(
    editor: Editor, target: Target, passes: Sequence[Passed], written: Collection[Finding]
) -> int:
    """Those near the new entries, and one for each schema version and dtype that has none yet."""
    names, lost = {f.id for f in written}, {digest for f in written for digest in f.lost}
    offered = collections.defaultdict(list)
    for passed in passes:
        offered[passed.op].append(passed)
    count = 0
    for op in sorted({*offered, *(tested.op for tested in editor.baseline.passed if lost)}):
        tested = Tested(target.name, target.mode, op)
        before = editor.baseline.passed.get(tested, ())
        cases = {d: case for case in before if (d := digest_of(case)) not in lost}
        shown = {mark for case in cases.values() for mark in _marks(case)}
        for passed in sorted(offered[op], key=lambda passed: not passed.near):
            if passed.near in names or not (passed.near or _marks(passed.case) <= shown):
                count += digest_of(passed.case) not in cases
                cases.setdefault(digest_of(passed.case), passed.case)
                shown |= _marks(passed.case)
        if tuple(cases.values()) != before:
            editor.remember(tested, list(cases.values()))
    return count


def _marks(case: Reproducer) -> set[object]:
    return bare_profile(stored_case(case)).marks
