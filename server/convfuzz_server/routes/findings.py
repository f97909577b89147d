"""Reading, replaying and accepting findings; and reading oracle disputes."""

from __future__ import annotations

import contextlib
import threading
from dataclasses import replace
from pathlib import Path

from fastapi import APIRouter, Response

from convfuzz.baseline.editing import editing
from convfuzz.baseline.file import Baseline, Entry, read_baseline
from convfuzz.baseline.update import accept
from convfuzz.errors import UsageError
from convfuzz.files import read_text
from convfuzz.reporting.bug_report import bug_report
from convfuzz.reporting.builder import fault_report, finding_report
from convfuzz.reporting.model import ListedFinding, Member
from convfuzz.store import folders, queries
from convfuzz.store.queries import Page
from convfuzz.store.store import Store
from convfuzz.triage.finding import Finding
from convfuzz.triage.sighting import Standing, Status
from convfuzz.verdicts.verdict import Reproducer
from convfuzz_server import commands, downloads, schemas
from convfuzz_server.cases import dispute_view, finding_view
from convfuzz_server.errors import Refusal, present, problems, refusing
from convfuzz_server.workspace import Here, Stored

MOST_SHOWN_BYTES = 8 << 20
"""A larger reproducer, such as a whole model that could not be shrunk, is not opened here."""

_REPLAY_SECONDS = 900
_CAMPAIGNS_SHOWN = 10
_replays = threading.Semaphore(2)

router = APIRouter(tags=["Findings"])
disputes = APIRouter(tags=["Oracle disputes"])


def _finding(store: Stored, id: str) -> Finding:
    return present(store.finding(id), "finding", id)


def _entries(baseline: Baseline, finding: Finding, group: list[Finding]) -> list[Entry]:
    """Those of one acceptance, which has one for each kind of symptom. The nearest comes first.

    A group may have been accepted in parts, with other reasons, and those entries are left alone.
    """
    members = sorted(group, key=lambda other: (other.id != finding.id, other.kind != finding.kind))
    entries = [baseline.entries[member.id] for member in members if member.id in baseline.entries]
    return [entry for entry in entries if entry.reason == entries[0].reason]


def _accepting(baseline: Baseline, finding: Finding, group: list[Finding]) -> Entry | None:
    """Its group's own entry, or else the one through which it is known."""
    other = baseline.covering(finding) if finding.status == Status.KNOWN else None
    return next(iter(_entries(baseline, finding, group)), other)


def _dispute(store: Stored, id: str) -> queries.DisputeRow:
    return present(queries.dispute(store, id), "dispute", id)


def _reproducer(folder: Path) -> Reproducer:
    if sum(path.stat().st_size for path in downloads.files_in(folder)) > MOST_SHOWN_BYTES:
        raise Refusal(409, f"its files are over {MOST_SHOWN_BYTES >> 20} MB; download the folder")
    with refusing(409):
        return folders.read_reproducer(folder)


@router.get("/findings")
def list_findings(store: Stored, query: schemas.FindingsWanted) -> Page[ListedFinding]:
    """Search the findings of all campaigns. By severity, the silent kinds come first."""
    page = queries.faults(store, query.filter(), query.limit, query.offset, query.order)
    return page.map(fault_report)


@router.get("/findings/{id}", responses=problems(404))
def read_finding(workspace: Here, store: Stored, id: str) -> schemas.FindingDetail:
    """A finding with its trigger, graph and tensors."""
    stored = _finding(store, id)
    finding, case, hidden, accepted = finding_report(stored), None, None, None
    group = queries.group_of(store, id)
    try:
        stored = replace(stored, reproducer=_reproducer(Path(finding.path)))
        case = finding_view(finding, stored.reproducer, workspace.settings.tolerances)
    except Refusal as refusal:
        hidden = refusal.detail
    with contextlib.suppress(UsageError):  # Accepting says what is wrong with the file.
        if entry := _accepting(workspace.baseline(), stored, group):
            accepted = schemas.Accepted(
                entry=entry.finding.id,
                reason=entry.reason,
                expires=entry.expires,
                expired=entry.expired,
            )
            if entry.expired and finding.status == Status.KNOWN:
                finding.status = Status.NEW
    finding.also = [Member(id=other.id, title=other.title) for other in group if other.id != id]
    return schemas.FindingDetail(
        **dict(finding),
        campaigns=queries.campaigns_that_saw(store, id, _CAMPAIGNS_SHOWN),
        accepted=accepted,
        not_acceptable=hidden,
        case=case,
        not_shown=hidden,
    )


@router.get(
    "/findings/{id}/report",
    response_class=Response,
    responses={200: {"content": {"text/markdown": {}}}, **problems(404, 409)},
)
def read_report(store: Stored, id: str) -> Response:
    """A bug report in Markdown."""
    finding = finding_report(_finding(store, id))
    folder = Path(finding.path)
    try:  # The stored report lacks the ops that were added since.
        text = bug_report(finding, _reproducer(folder))
    except Refusal:
        with refusing(409):
            text = read_text(folder / "report.md")
    return Response(text.encode(errors="replace"), media_type="text/markdown")


@router.get("/findings/{id}/download", **downloads.ROUTE)
def download_finding(store: Stored, id: str) -> Response:
    """A finding's folder."""
    return downloads.zipped(Path(finding_report(_finding(store, id)).path), f"finding-{id}")


@router.post("/findings/{id}/replay", responses=problems(404, 409, 429))
def replay_finding(workspace: Here, store: Stored, id: str) -> schemas.Replayed:
    """Run a finding on its target again, and wait for the outcome. A pass makes it fixed."""
    before = _finding(store, id)
    if not _replays.acquire(blocking=False):
        raise Refusal(429, "two replays are running; try again when one has ended")
    try:
        arguments = ["replay", before.path, "--json", *workspace.settings.place_flags]
        ended = commands.run(arguments, workspace.stopping.is_set, _REPLAY_SECONDS)
    finally:
        _replays.release()
    if ended.result is None:
        raise Refusal(409, f"it could not be replayed: {ended.error}")
    checked, status = ended.result["check"], _finding(store, id).status
    other = next((f["id"] for f in ended.result["findings"] if f["id"] != id), None)
    return schemas.Replayed(
        outcome=checked["outcome"],
        message=checked["message"],
        status=status,
        returned=before.status == Status.FIXED != status,
        other=other,
    )


@router.post("/findings/{id}/accept", responses=problems(400, 404, 409, 413))
def accept_finding(
    workspace: Here, store: Stored, id: str, request: schemas.Acceptance
) -> schemas.Changed:
    """Add a finding's group to the baseline, which makes it known; or change its terms."""
    finding, path = _finding(store, id), workspace.settings.baseline_path
    group, note = queries.group_of(store, id), ""
    with refusing(409):
        has_entry = bool(_entries(workspace.baseline(), finding, group))
        if finding.status == Status.FIXED and not has_entry:
            raise Refusal(409, "it is fixed, so there is nothing to accept")
        if finding.status == Status.NEW or not has_entry:
            note = _accept(store, path, finding, group, request)
        with editing(path) as editor:
            for entry in _entries(editor.baseline, finding, group):
                editor.put(replace(entry, reason=request.reason, expires=request.expires))
    return schemas.Changed(**dict(finding_report(_finding(store, id))), note=note)


def _accept(
    store: Store, path: Path, finding: Finding, group: list[Finding], terms: schemas.Acceptance
) -> str:
    """From the latest campaign that saw it. Returns why it stays new, if it does."""
    seen = (store.summary(name) for name in queries.campaigns_that_saw(store, finding.id, 1))
    if not (summary := next(seen, None)) or not summary.converter:
        raise Refusal(409, "no campaign says which code showed it; run one on its op first")
    ids = {member.id for member in group}
    done = accept(path, summary, summary.converter, terms.reason, terms.expires, ids)
    if done.skipped:
        raise Refusal(409, f"it cannot be accepted: {done.skipped[0][1]}")
    baseline = read_baseline(path)  # It may cover members that only other campaigns saw.
    covered = [f for f in group if f.standing == Standing.UNACCEPTED and baseline.covering(f)]
    store.set_status([*done.known, *covered], Status.KNOWN)
    return done.why_held if done.held and finding.seen.regression else ""


@router.delete("/findings/{id}/accept", responses=problems(404, 409))
def withdraw_acceptance(workspace: Here, store: Stored, id: str) -> schemas.Changed:
    """Remove the entries of a finding's group. The note says if another still covers it."""
    finding, path = _finding(store, id), workspace.settings.baseline_path
    group = queries.group_of(store, id)
    with refusing(409):
        if not (entries := _entries(before := workspace.baseline(), finding, group)):
            raise Refusal(409, f"it has no entry of its own in {path}")
        with editing(path) as editor:
            for entry in entries:
                editor.remove(entry.finding.id)
        after = workspace.baseline()
    # Other faults of the same op and kind may have been known through these entries too.
    known = queries.Filter(status=Standing.KNOWN, target=finding.target, mode=finding.mode)
    members = (member for group in queries.faults(store, known).items for member in group)
    store.set_status(
        [f for f in members if before.covering(f) and not after.covering(f)], Status.NEW
    )
    note = ""
    if finding.status == Status.KNOWN and (other := after.covering(finding)):
        note = (
            f"it is still known, since entry {other.finding.id} also accepts {finding.kind} "
            f"findings of {finding.op}: {other.finding.title}"
        )
    return schemas.Changed(**dict(finding_report(_finding(store, id))), note=note)


@disputes.get("/disputes")
def list_disputes(store: Stored, query: schemas.DisputesWanted) -> Page[queries.DisputeRow]:
    """Cases on which onnxruntime and onnx.reference differ."""
    return queries.disputes(store, query.q, query.limit, query.offset)


@disputes.get("/disputes/{id}", responses=problems(404))
def read_dispute(workspace: Here, store: Stored, id: str) -> schemas.DisputeDetail:
    """A dispute with its graph and both answers."""
    dispute, case, hidden = _dispute(store, id), None, None
    try:
        reproducer = _reproducer(store.dispute_path(id))
        case = dispute_view(dispute.op, reproducer, workspace.settings.tolerances)
    except Refusal as refusal:
        hidden = refusal.detail
    return schemas.DisputeDetail(**vars(dispute), case=case, not_shown=hidden)


@disputes.get("/disputes/{id}/download", **downloads.ROUTE)
def download_dispute(store: Stored, id: str) -> Response:
    """A dispute's folder."""
    return downloads.zipped(store.dispute_path(_dispute(store, id).id), f"dispute-{id}")
