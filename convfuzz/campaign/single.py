"""Campaigns of one case, a replay or a check, which need no workers."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from convfuzz.baseline.file import Baseline
from convfuzz.errors import UsageError
from convfuzz.store import database, folders
from convfuzz.store.records import Checked, Plan, Progress, Sighting, State, Summary
from convfuzz.store.store import Store, now
from convfuzz.targets.target import Target
from convfuzz.triage.finding import Found, Status
from convfuzz.verdicts.judge import Judge
from convfuzz.verdicts.kinds import KINDS
from convfuzz.verdicts.verdict import Counts, Outcome, Verdict
from convfuzz_strategies.schemas import PADDLE_DTYPES


def progress_of(ops: Iterable[str], opset: int, seconds: float, checked: Checked) -> Progress:
    counts = Counts.of(checked.outcome)
    cells = {op: {opset: counts} for op in ops}
    return Progress(seconds, 1, counts, cells, checked=checked)


def located(name: str, out: Path) -> Path:
    """The folder of a finding that is given by its path, a file in it, its id or the id's start."""
    path = Path(name).expanduser()
    for folder in (path, path.parent) if path.is_file() else (path,):
        if (folder / folders.RECORD).is_file():
            return folder.absolute()
    stored = sorted((out / "findings").glob("*"))
    matches = [folder for folder in stored if name.strip() and folder.name.startswith(name.strip())]
    if len(matches) > 1:
        raise UsageError(f"{len(matches)} findings start with {name}; give more of the id")
    if not matches:
        raise UsageError(f"{name} is neither a finding's folder nor the id of a finding in {out}")
    return matches[0].absolute()


def replayed(
    folder: Path, found: Found, target: Target, baseline: Baseline
) -> tuple[Summary, Verdict]:
    """Run a finding again. If it is in a store, and the target is its own, update its status."""
    finding = found.finding
    with Judge(target) as judge:
        started = time.monotonic()
        verdict = KINDS[found.finding.trigger.test].replay(judge, found.reproducer)
        seconds, versions = time.monotonic() - started, judge.versions()
    failed = Status.KNOWN if baseline.matching(finding) else Status.NEW
    status = {Outcome.PASS: Status.FIXED, Outcome.FAIL: failed}.get(verdict.outcome)
    root, own = folder.parent.parent, (finding.target, finding.mode) == (target.name, target.mode)
    if status and own and (root / database.FILE).is_file():
        with contextlib.suppress(UsageError), Store(root) as store:  # It may be read-only.
            store.set_status(finding.id, status)
    message = "the results match now" if verdict.outcome == Outcome.PASS else verdict.detail
    checked = Checked(verdict.outcome, message, {})
    seen = (
        (Sighting(replace(finding, detail=verdict.detail), status, str(folder)),) if status else ()
    )
    plan = Plan((finding.op,), target, finding.opsets, PADDLE_DTYPES, 0, model=str(folder))
    summary = Summary(
        id=f"replay-{finding.id}",
        plan=plan,
        state=State.DONE,
        created=now(),
        progress=progress_of(plan.names, finding.opsets[0], seconds, checked),
        findings=seen if verdict.outcome == Outcome.FAIL else (),
        fixed=seen if verdict.outcome == Outcome.PASS else (),
        versions=versions,
    )
    return summary, verdict
