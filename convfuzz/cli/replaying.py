"""What `replay` does around the run itself: finds the folders, tells the store, and sums up."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from convfuzz.baseline.file import Baseline
from convfuzz.baseline.gate import Accepted
from convfuzz.campaign.engine.ledger import Ledger
from convfuzz.campaign.engine.replay import Result
from convfuzz.errors import UsageError
from convfuzz.store import database, folders
from convfuzz.store.records import Checked, Plan, Progress, State, Summary
from convfuzz.store.store import Store, now
from convfuzz.triage.sighting import Standing, Status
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


def recorded(judge: Judge, results: Sequence[Result], baseline: Baseline) -> list[Result]:
    """Each store learns what became of its findings, if the target is their own."""
    target, accepted, done = judge.target, Accepted.of(baseline, judge.target), list(results)
    for root in {Path(result.replayed.finding.path).parent.parent for result in results}:
        # The store may be read-only, or the folders may have been copied out of it.
        with contextlib.suppress(UsageError), Store(root, create=False) as store:
            ledger = Ledger(store, "", target, baseline)
            ledger.versions = judge.versions()
            for index, result in enumerate(results):
                finding, owner = result.replayed.finding, result.owner
                own = (finding.target, finding.mode) == (target.name, target.mode)
                tested = result.replayed.outcome in (Outcome.PASS, Outcome.FAIL)
                if not (own and tested and Path(finding.path).parent.parent == root):
                    continue
                # Whether a case got worse is for a campaign to say, which has the older converter.
                entry = baseline.entries.get(finding.id)
                if finding.status == Status.NEW and entry and not entry.expired:
                    finding = accepted.settled(finding)
                elif finding.standing == Standing.UNACCEPTED and not entry:
                    stored = store.finding(finding.id)
                    was_known = stored and stored.status == Status.KNOWN
                    finding = accepted.settled(finding) if was_known else finding
                owner = ledger.add(owner) if owner and result.is_news else owner
                seen = replace(result.replayed, finding=ledger.replayed(finding))
                done[index] = replace(result, replayed=seen, owner=owner)
            ledger.flush(regroup=True)
    return done


def summary_of(judge: Judge, results: Sequence[Result], started: float) -> Summary:
    replays = [result.replayed for result in results]
    worst = min(replays, key=lambda result: _WORST_FIRST.index(result.outcome))
    cells: dict[str, dict[int, Counts]] = {}
    for result in replays:
        row, opset = cells.setdefault(result.finding.op, {}), result.finding.seen.opsets[0]
        row[opset] = row.get(opset, Counts()) + Counts.of(result.outcome)
    outcomes = sum((Counts.of(result.outcome) for result in replays), Counts())
    checked, first = Checked(worst.outcome, worst.message, {}), replays[0].finding
    news = {r.owner.id: r.owner for r in results if r.owner and r.is_news}
    return Summary(
        id=f"replay-{first.id}",
        plan=Plan(
            tuple(cells), judge.target, first.seen.opsets, PADDLE_DTYPES, 0, model=first.path
        ),
        state=State.DONE,
        created=now(),
        progress=Progress(
            time.monotonic() - started, len(results), outcomes, cells, checked=checked
        ),
        findings=(*(r.finding for r in replays if r.outcome == Outcome.FAIL), *news.values()),
        fixed=tuple(result.finding for result in replays if result.outcome == Outcome.PASS),
        versions=judge.versions(),
    )
