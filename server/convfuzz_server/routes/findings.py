"""Reading, replaying and accepting findings; and reading oracle disputes."""

from __future__ import annotations

import contextlib
import threading
from dataclasses import replace
from pathlib import Path

from fastapi import APIRouter, Response

from convfuzz.baseline.editing import editing
from convfuzz.baseline.file import Baseline, Entry
from convfuzz.baseline.update import accept, entry_for
from convfuzz.errors import UsageError
from convfuzz.files import read_text
from convfuzz.reporting.bug_report import bug_report
from convfuzz.reporting.builder import fault_report, finding_report
from convfuzz.reporting.model import ListedFinding, Member
from convfuzz.store import folders, queries
from convfuzz.store.queries import Page
from convfuzz.triage.finding import Finding
from convfuzz.triage.sighting import Status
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


def _entry(baseline: Baseline, finding: Finding, group: list[Finding]) -> Entry | None:
    """A group has one entry for each kind of symptom."""
    alike = (other for other in (finding, *group) if other.kind == finding.kind)
    return next(filter(None, (entry_for(baseline, other) for other in alike)), None)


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
        if entry := _entry(workspace.baseline(), stored, group):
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
    """Add a finding to the baseline, which makes it known; or change its reason and date."""
    finding, path = _finding(store, id), workspace.settings.baseline_path
    group, note = queries.group_of(store, id), ""
    with refusing(409):
        entry = _entry(workspace.baseline(), finding, group)
        if finding.status == Status.FIXED and not entry:
            raise Refusal(409, "it is fixed, so there is nothing to accept")
        if finding.status != Status.FIXED:
            seen = (store.summary(name) for name in queries.campaigns_that_saw(store, id, 1))
            if not (summary := next(seen, None)) or not summary.converter:
                raise Refusal(409, "no campaign says which code showed it; run one on its op first")
            ids = {other.id for other in group}
            done = accept(path, summary, summary.converter, request.reason, request.expires, ids)
            if done.skipped:
                raise Refusal(409, f"it cannot be accepted: {done.skipped[0][1]}")
            note = done.why_held if done.held and finding.seen.regression else ""
            store.set_status(done.known, Status.KNOWN)
        with editing(path) as editor:
            if own := _entry(editor.baseline, finding, group):
                editor.put(replace(own, reason=request.reason, expires=request.expires))
    return schemas.Changed(**dict(finding_report(_finding(store, id))), note=note)


@router.delete("/findings/{id}/accept", responses=problems(404, 409))
def withdraw_acceptance(workspace: Here, store: Stored, id: str) -> schemas.Changed:
    """Remove a finding's entry from the baseline. The note says if another still covers it."""
    finding, path = _finding(store, id), workspace.settings.baseline_path
    group = [other for other in queries.group_of(store, id) if other.kind == finding.kind]
    with refusing(409):
        if (entry := _entry(workspace.baseline(), finding, group)) is None:
            raise Refusal(409, f"it has no entry of its own in {path}")
        with editing(path) as editor:
            editor.remove(entry.finding.id)
        other = workspace.baseline().covering(finding)
    if not other and finding.status == Status.KNOWN:
        store.set_status(group, Status.NEW)
    covered = f"It is still known, since another entry has {finding.op} and {finding.kind}: "
    note = f"{covered}{other.finding.id}  {other.finding.title}" if other else ""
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
