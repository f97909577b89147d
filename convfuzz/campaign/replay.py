"""Runs stored findings again outside a campaign, with one sandbox for each target."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from convfuzz.baseline.file import Baseline
from convfuzz.campaign.engine.ledger import Ledger
from convfuzz.campaign.options.settings import Settings
from convfuzz.errors import UsageError
from convfuzz.store import database, folders
from convfuzz.store.records import Checked, Plan, Progress, State, Summary
from convfuzz.store.store import Store, now
from convfuzz.targets.target import Target
from convfuzz.triage.finding import Finding, Status
from convfuzz.triage.replaying import Replayed, replayed
from convfuzz.verdicts.judge import Judge
from convfuzz.verdicts.verdict import Counts, Outcome
from convfuzz_strategies.drawing.schemas import PADDLE_DTYPES

_WORST_FIRST = (Outcome.FAIL, Outcome.UNSUPPORTED, Outcome.UNDECIDED, Outcome.PASS)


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
    if matches:
        return matches[0].absolute()
    if (out / database.FILE).is_file():
        with Store(out) as store:
            if finding := store.finding(path.name.strip()):
                raise UsageError(f"the folder {finding.path} is gone; run its campaign again")
    raise UsageError(f"{name} is neither a finding's folder nor the id of a finding in {out}")


def target_for(settings: Settings, finding: Finding) -> Target:
    """Its own, unless the settings ask for another."""
    target = settings.replaying(finding).chosen_target(finding.timeout)
    home = finding.versions.get("target", {}).get("folder")
    # A plugin is found where the campaign found it, if it is nowhere else.
    if home and not settings.asked.keys() & {"target", "target_python"}:
        return replace(target, last_folders=(home,))
    return target


def replay(judge: Judge, finding: Finding, baseline: Baseline) -> Replayed:
    """If it is in a store, and the target is its own, the store learns what became of it."""
    judge.refresh()
    result, root = replayed(judge, finding), Path(finding.path).parent.parent

    def recorded(store: Store | None) -> Replayed:
        ledger = Ledger(store, None, judge.target, baseline)
        ledger.versions = judge.versions()
        stored = store and store.finding(finding.id)
        shown = ledger.replayed(
            replace(finding, status=stored.status if stored else Status.NEW), result
        )
        status = Status.FIXED if result.outcome == Outcome.PASS else finding.status
        return replace(result, finding=shown or replace(finding, status=status))

    own = (finding.target, finding.mode) == (judge.target.name, judge.target.mode)
    if own and (root / database.FILE).is_file():
        with contextlib.suppress(UsageError), Store(root) as store:  # It may be read-only.
            return recorded(store)
    return recorded(None)


def summary_of(judge: Judge, results: Sequence[Replayed], started: float) -> Summary:
    worst = min(results, key=lambda result: _WORST_FIRST.index(result.outcome))
    cells: dict[str, dict[int, Counts]] = {}
    for result in results:
        row, opset = cells.setdefault(result.finding.op, {}), result.finding.opsets[0]
        row[opset] = row.get(opset, Counts()) + Counts.of(result.outcome)
    outcomes = sum((Counts.of(result.outcome) for result in results), Counts())
    checked, first = Checked(worst.outcome, worst.message, {}), results[0].finding
    return Summary(
        id=f"replay-{first.id}",
        plan=Plan(tuple(cells), judge.target, first.opsets, PADDLE_DTYPES, 0, model=first.path),
        state=State.DONE,
        created=now(),
        progress=Progress(
            time.monotonic() - started, len(results), outcomes, cells, checked=checked
        ),
        findings=tuple(result.finding for result in results if result.outcome == Outcome.FAIL),
        fixed=tuple(result.finding for result in results if result.outcome == Outcome.PASS),
        versions=judge.versions(),
    )
