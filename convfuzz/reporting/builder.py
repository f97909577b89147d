"""Makes the report model from what is stored. No other file here reads the store's records."""

from __future__ import annotations

import collections
import functools
import itertools
import math
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from convfuzz.errors import UsageError
from convfuzz.reporting import words
from convfuzz.reporting.model import (
    CampaignReport,
    FileReach,
    FindingReport,
    ListedFinding,
    Member,
    compared_with,
)
from convfuzz.store.folders import read_reproducer
from convfuzz.store.records import Reach, State, Summary
from convfuzz.triage.finding import Finding
from convfuzz.triage.grouping import grouped, rarity
from convfuzz.triage.sighting import Standing
from convfuzz.triage.titles import described
from convfuzz.verdicts.verdict import Reproducer


def finding_report(finding: Finding) -> FindingReport:
    seen, regression = finding.seen, finding.seen.regression
    worded = {
        "kind": finding.kind,
        "test": finding.trigger.test,
        "trigger": list(map(described, finding.trigger.when)),
        "lone_oracle": finding.lone,
        "compared_with": compared_with(seen.versions),
        "regression": regression is not None,
        "before": regression and regression.before,
        "introduced_by": regression and regression.introduced_by,
        "commit_subject": (regression and regression.subject) or None,
        "locations": seen.place.locations,
        "rarity": rarity(finding),
    }
    return FindingReport.model_validate(vars(finding) | vars(seen) | worded)


def reproducer_of(finding: ListedFinding) -> Reproducer | None:
    """None if its folder is gone."""
    try:
        return read_reproducer(Path(finding.path))
    except UsageError:
        return None


def campaign_report(summary: Summary, command: str) -> CampaignReport:
    plan, progress, check = summary.plan, summary.progress, summary.progress.checked
    if check and not math.isfinite(check.error or 0):
        check = replace(check, error=None)
    findings = sorted(
        map(fault_report, grouped(summary.findings)), key=lambda f: (f.kind.rank, f.op, f.title)
    )
    return CampaignReport(
        campaign=summary.id,
        target=plan.target.name,
        seconds=round(progress.seconds, 3),
        checks=progress.outcomes.total,
        models=progress.models,
        outcomes=progress.outcomes,
        ops={op: progress.of_op(op) for op in (*plan.names, *progress.cells)},
        findings=findings,
        fixed=list(map(finding_report, summary.fixed)),
        state=summary.state,
        mode=plan.target.mode,
        seed=plan.seed,
        opsets={op: dict(sorted(cells.items())) for op, cells in progress.cells.items()},
        tests=progress.tests,
        not_tested={} if check else {op: _why_idle(summary, op) for op in summary.idle_ops},
        refusals=dict(collections.Counter(progress.refusals).most_common()),
        lone_oracle=progress.lone,
        disputes=progress.disputes,
        untriaged=progress.untriaged,
        improved=progress.improved,
        reach=[_reach(file, reach) for file, reach in summary.reach.items()],
        notes=list(summary.notes),
        versions=summary.versions,
        created=summary.created,
        command=command,
        conclusion=_conclusion(summary, collections.Counter(f.standing for f in findings)),
        exit_status=summary.exit_status,
        check=check,
        plan=plan,
    )


def fault_report(group: list[Finding]) -> ListedFinding:
    """The first stands for the others."""
    report = finding_report(functools.reduce(Finding.also, (f.seen for f in group), group[0]))
    report.also = [Member(id=other.id, title=other.title) for other in group[1:]]
    return report


def _reach(file: str, reach: Reach) -> FileReach:
    reached = set(reach.reached)
    runs = (
        list(run) for hit, run in itertools.groupby(reach.lines, reached.__contains__) if not hit
    )
    missed = ", ".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)
    return FileReach(file=file, lines=len(reach.lines), reached=len(reached), missed=missed)


def _why_idle(summary: Summary, op: str) -> str:
    counts, reason = summary.progress.of_op(op), summary.progress.reasons.get(op, "")
    state = "unsupported" if counts.unsupported >= counts.undecided else "undecided"
    late = "no time was left for it" if summary.state == State.DONE else "its turn did not come"
    return f"{state}: {reason}" if counts.total else reason or late


def _conclusion(summary: Summary, counts: Mapping[Standing, int]) -> str:
    """One line that never lets a run which tested nothing look like a pass."""
    worse, new = counts[Standing.WORSE], counts[Standing.WORSE] + counts[Standing.UNACCEPTED]
    others = {"known": counts[Standing.KNOWN], "fixed": len(summary.fixed)}
    aside = ", ".join(f"{count} {status}" for status, count in others.items() if count)
    aside, decided = aside and f" ({aside})", summary.progress.outcomes.decided
    stopped = summary.state not in (State.DONE, State.FAILED)
    opening = f"{summary.state.capitalize()}: " if stopped else ""
    if new:
        older = (new - worse) * bool(worse or compared_with(summary.versions))
        parts = {"got worse": worse, "older but never accepted": older}
        split = ", ".join(f"{count} {what}" for what, count in parts.items() if count)
        split = split and f": {split}"
        return f"{opening}{words.counted(new, 'new finding')}{split}{aside}."
    if unreported := summary.progress.unreported:
        return f"{opening}{words.counted(unreported, 'failing case')} had no finding yet."
    if summary.progress.own_faults:
        return f"{opening}Not tested in full: convfuzz itself failed."
    if summary.state == State.FAILED:
        return "Not tested in full." if summary.plan.scanned else "The campaign could not finish."
    if not decided:
        return f"{opening}Nothing was tested: no case was decided."
    if summary.compared_nothing:
        return f"{opening}Nothing was compared: no case passed on either converter."
    if summary.idle_ops and not summary.plan.everything:
        return f"{opening}Not tested: {', '.join(summary.idle_ops)} decided no case."
    return f"{opening}No new findings in {words.counted(decided, 'decided case')}{aside}."
