"""Reading, replaying and accepting findings."""

from __future__ import annotations

import contextlib
import datetime
import tempfile
import threading
import zipfile
from pathlib import Path
from typing import IO

from convfuzz.baseline.editing import add_entries, obstacle
from convfuzz.baseline.file import Entry
from convfuzz.errors import UsageError
from convfuzz.reporting.bug_report import bug_report
from convfuzz.reporting.builder import finding_report
from convfuzz.reporting.model import FindingReport
from convfuzz.store import folders, queries
from convfuzz.store.records import Sighting
from convfuzz.store.store import Store
from convfuzz.triage.finding import Found, Status
from convfuzz.verdicts.verdict import Reproducer
from convfuzz_server import commands, schemas
from convfuzz_server.cases import case_view, finding_view
from convfuzz_server.errors import Refusal, refusing
from convfuzz_server.workspace import Workspace

MOST_SHOWN_BYTES = 8 << 20
"""A larger reproducer, such as a whole model that could not be shrunk, is not opened here."""

_REPLAY_SECONDS = 900
_CAMPAIGNS_SHOWN = 10
_replays = threading.Semaphore(2)


def sighting_of(store: Store, name: str) -> Sighting:
    if (sighting := store.sighting(name)) is None:
        raise Refusal(404, f"there is no finding {name!r}")
    return sighting


def _files(folder: Path) -> list[Path]:
    files = sorted(path for path in folder.rglob("*") if path.is_file() and not path.is_symlink())
    if not files:
        raise Refusal(409, f"its folder, {folder}, has been removed")
    return files


def _reproducer(folder: Path) -> Reproducer:
    if sum(path.stat().st_size for path in _files(folder)) > MOST_SHOWN_BYTES:
        raise Refusal(409, f"its files are over {MOST_SHOWN_BYTES >> 20} MB; download the folder")
    with refusing(409):
        return folders.read_reproducer(folder)


def report_of(store: Store, name: str) -> FindingReport:
    return finding_report(sighting_of(store, name))


def detail(workspace: Workspace, store: Store, name: str) -> schemas.FindingDetail:
    sighting = sighting_of(store, name)
    finding, case, hidden, accepted = finding_report(sighting), None, None, None
    try:
        reproducer = _reproducer(Path(finding.path))
        case = finding_view(finding, reproducer, workspace.settings.tolerances)
        why_not = obstacle(Found(sighting.finding, reproducer))
    except Refusal as refusal:
        hidden = why_not = refusal.detail
    with contextlib.suppress(UsageError):  # Accepting says what is wrong with the file.
        if entry := workspace.baseline().matching(sighting.finding):
            accepted = schemas.Accepted(reason=entry.reason, expires=entry.expires)
    return schemas.FindingDetail(
        **dict(finding),
        campaigns=queries.campaigns_that_saw(store, name, _CAMPAIGNS_SHOWN),
        accepted=accepted,
        not_acceptable=why_not,
        case=case,
        not_shown=hidden,
    )


def report(store: Store, name: str) -> str:
    finding = report_of(store, name)
    if finding.shrunk:  # The stored report lacks the ops that were added since.
        with contextlib.suppress(Refusal):
            return bug_report(finding, _reproducer(Path(finding.path)))
    try:
        return Path(finding.path, "report.md").read_text(encoding="utf-8", errors="replace")
    except OSError as error:
        raise Refusal(409, f"cannot read its report: {error.strerror}") from None


def replay(workspace: Workspace, store: Store, name: str) -> schemas.Replayed:
    folder = report_of(store, name).path
    if not _replays.acquire(blocking=False):
        raise Refusal(429, "two replays are running; try again when one has ended")
    try:
        arguments = ["replay", folder, "--json", *workspace.settings.place_flags]
        ended = commands.run(arguments, workspace.stopping.is_set, _REPLAY_SECONDS)
    finally:
        _replays.release()
    if ended.result is None:
        raise Refusal(409, f"it could not be replayed: {ended.error}")
    checked, status = ended.result["check"], report_of(store, name).status
    return schemas.Replayed(outcome=checked["outcome"], message=checked["message"], status=status)


def accept(workspace: Workspace, store: Store, name: str, request: schemas.Acceptance) -> None:
    sighting = sighting_of(store, name)
    if request.expires and request.expires < datetime.date.today():
        raise Refusal(422, "that day has passed", "expires")
    if sighting.status == Status.FIXED:
        raise Refusal(409, "it is fixed, so there is nothing to accept")
    found = Found(sighting.finding, _reproducer(Path(sighting.path)))
    if why_not := obstacle(found):
        raise Refusal(409, f"it cannot be accepted: {why_not}")
    path = workspace.settings.baseline_path
    with refusing(409):
        added = add_entries(path, [Entry(found, request.reason, request.expires)])
    store.set_status(name, Status.KNOWN)
    if not added:
        raise Refusal(409, f"it is in {path} already; change its entry there")


def dispute_row(store: Store, name: str) -> queries.DisputeRow:
    if (dispute := queries.dispute(store, name)) is None:
        raise Refusal(404, f"there is no dispute {name!r}")
    return dispute


def dispute_detail(store: Store, name: str) -> schemas.DisputeDetail:
    dispute, case, hidden = dispute_row(store, name), None, None
    try:
        case = case_view(_reproducer(store.dispute_path(name)), dispute.op)
    except Refusal as refusal:
        hidden = refusal.detail
    return schemas.DisputeDetail(**vars(dispute), case=case, not_shown=hidden)


def zipped(folder: Path) -> IO[bytes]:
    """An open temporary file, which holds the folder under its own name."""
    paths, file = _files(folder), tempfile.TemporaryFile()  # noqa: SIM115 (the caller closes it)
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as archive:
        for path in paths:
            archive.write(path, path.relative_to(folder.parent))
    file.seek(0)
    return file
