"""Campaigns and findings in an output folder, which several processes may share."""

from __future__ import annotations

import contextlib
import datetime
import fcntl
import json
import os
import secrets
import sqlite3
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

from convfuzz.errors import UsageError
from convfuzz.store import codec, database, faults, folders
from convfuzz.store.case_text import CaseText
from convfuzz.store.records import Dispute, Passed, Plan, Progress, Reach, State, Summary
from convfuzz.triage.finding import Finding, Status


def now() -> str:
    return datetime.datetime.now(datetime.UTC).isoformat(timespec="milliseconds")


class Store:
    def __init__(self, folder: Path, create: bool = True, only_reading: bool = False) -> None:
        """With `only_reading`, the folder may be read-only."""
        self.folder = folder.absolute()
        if not create and not (self.folder / database.FILE).is_file():
            raise UsageError(f"{folder} holds no results; run a campaign first, or give --out")
        with self._explaining():
            if only_reading and not database.is_writable(self.folder):
                self.connection = database.snapshot(self.folder)
                return
            self.folder.mkdir(parents=True, exist_ok=True)
            self.connection = database.opened(self.folder)
        if folders.leftovers(self.folder):
            with self.writing():
                folders.recover(self.folder)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.connection.close()

    @contextlib.contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except (FileExistsError, NotADirectoryError) as error:
            raise UsageError(f"cannot keep results in {self.folder}: it is not a folder") from error
        except (OSError, sqlite3.DatabaseError) as error:
            if getattr(error, "sqlite_errorname", "").startswith(
                ("SQLITE_CORRUPT", "SQLITE_NOTADB")
            ):
                raise UsageError(
                    f"{self.folder / database.FILE} is damaged ({error}); restore it, or move it "
                    "away to start a new one. The folders in findings/ replay without it"
                ) from error
            cause = getattr(error, "strerror", None) or error
            raise UsageError(f"cannot keep results in {self.folder}: {cause}") from error

    @contextlib.contextmanager
    def writing(self) -> Iterator[None]:
        """One transaction. It also keeps other processes from changing folders."""
        with self._explaining(), database.transaction(self.connection):
            yield

    def rows(self, query: str, *arguments: Any) -> list[sqlite3.Row]:
        with self._explaining():
            return self.connection.execute(query, arguments).fetchall()

    # Campaigns

    def create_campaign(self, plan: Plan) -> str:
        name = f"{datetime.datetime.now(datetime.UTC):%Y%m%d-%H%M%S}-{secrets.token_hex(3)}"
        with self.writing():
            self.rows(
                "INSERT INTO campaigns (id, created, state, plan, progress) VALUES (?, ?, ?, ?, ?)",
                *(name, now(), State.QUEUED, codec.encoded(plan), codec.encoded(Progress())),
            )
        return name

    def _lock_file(self, campaign: str) -> Path:
        return self.folder / ".running" / campaign

    @contextlib.contextmanager
    def claimed(self, campaign: str) -> Iterator[None]:
        """Run a campaign under a lock, which the system frees however this process ends."""
        path = self._lock_file(campaign)
        with self._explaining():
            path.parent.mkdir(exist_ok=True)
            lock = os.open(path, os.O_CREAT | os.O_RDWR, 0o666)
        try:
            with self.writing():
                try:
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                except BlockingIOError:
                    raise UsageError(f"campaign {campaign} is running already") from None
                update = "UPDATE campaigns SET state = ?, cancel = 0 WHERE id = ?"
                self.rows(update, State.RUNNING, campaign)
            yield
            path.unlink(missing_ok=True)
        finally:
            os.close(lock)

    def _is_running(self, campaign: str) -> bool:
        try:
            with self._lock_file(campaign).open("rb") as lock:
                fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
        except FileNotFoundError:
            pass
        return False

    def state(self, campaign: str) -> State:
        """A campaign whose process was killed is interrupted, whatever it last wrote."""
        query = "SELECT state FROM campaigns WHERE id = ?"
        if not (rows := self.rows(query, campaign)):
            raise UsageError(f"there is no campaign {campaign} in {self.folder}")
        if rows[0]["state"] != State.RUNNING or self._is_running(campaign):
            return State(rows[0]["state"])
        state = State(self.rows(query, campaign)[0]["state"])  # It may have ended just now.
        return State.INTERRUPTED if state == State.RUNNING else state

    def save_progress(
        self,
        campaign: str,
        state: State,
        progress: Progress,
        versions: Mapping[str, Mapping[str, str]],
        notes: Sequence[str] = (),
    ) -> None:
        with self.writing():
            self.rows(
                "UPDATE campaigns SET (state, progress, versions, notes) = (?,?,?,?) WHERE id = ?",
                *(
                    state,
                    codec.encoded(progress),
                    json.dumps(versions),
                    json.dumps(notes),
                    campaign,
                ),
            )
            if state != State.RUNNING:
                self.update_coverage(campaign, progress)

    def update_coverage(self, campaign: str, progress: Progress) -> None:
        """Within a transaction. Ids begin with the time, so a later campaign's counts stay."""
        (row,) = self.rows("SELECT plan FROM campaigns WHERE id = ?", campaign)
        plan = codec.decoded(Plan, row["plan"])
        if plan.graphs or plan.model:  # A graph's outcome says little of each of its ops.
            return
        self.connection.executemany(
            """INSERT INTO coverage VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO UPDATE
            SET (campaign, passed, failed, unsupported, undecided) = (excluded.campaign,
                excluded.passed, excluded.failed, excluded.unsupported, excluded.undecided)
            WHERE excluded.campaign >= campaign""",
            (
                (plan.target.name, plan.target.mode, op, opset, campaign, *n.as_json().values())
                for op, cells in progress.cells.items()
                for opset, n in cells.items()
            ),
        )

    def request_cancel(self, campaign: str) -> None:
        with self.writing():
            self.rows("UPDATE campaigns SET cancel = 1 WHERE id = ?", campaign)

    def cancel_requested(self, campaign: str) -> bool:
        return bool(self.rows("SELECT cancel FROM campaigns WHERE id = ?", campaign)[0]["cancel"])

    def campaigns(self, limit: int = -1, offset: int = 0) -> list[str]:
        """Ids, the newest first."""
        query = "SELECT id FROM campaigns ORDER BY created DESC, id DESC LIMIT ? OFFSET ?"
        return [row["id"] for row in self.rows(query, limit, offset)]

    def summary(self, campaign: str) -> Summary:
        state = self.state(campaign)
        (row,) = self.rows("SELECT * FROM campaigns WHERE id = ?", campaign)
        seen = self.rows(
            """SELECT record, first_seen, last_seen, sightings.status, sightings.returned
            FROM sightings JOIN findings ON id = finding WHERE campaign = ?
            ORDER BY rank, op, title, id""",
            campaign,
        )
        reach = self.rows(
            "SELECT file, record FROM reach WHERE campaign = ? ORDER BY file", campaign
        )
        findings = list(map(self.finding_of, seen))
        return Summary(
            id=campaign,
            plan=codec.decoded(Plan, row["plan"]),
            state=state,
            created=row["created"],
            progress=codec.decoded(Progress, row["progress"]),
            findings=tuple(f for f in findings if f.status != Status.FIXED),
            fixed=tuple(f for f in findings if f.status == Status.FIXED),
            versions=json.loads(row["versions"]),
            reach={file: codec.decoded(Reach, record) for file, record in reach},
            notes=tuple(json.loads(row["notes"])),
        )

    def add_passes(self, campaign: str, passes: Iterable[Passed]) -> None:
        texts = ((p, CaseText.of(p.case).model_dump_json(exclude_defaults=True)) for p in passes)
        rows = [(campaign, passed.op, passed.near, text) for passed, text in texts]
        with self.writing():
            self.connection.executemany("INSERT OR IGNORE INTO passes VALUES (?, ?, ?, ?)", rows)

    def passes(self, campaign: str) -> list[Passed]:
        rows = self.rows("SELECT op, record, near FROM passes WHERE campaign = ?", campaign)
        cases = ((op, CaseText.model_validate_json(text), near) for op, text, near in rows)
        return [Passed(op, case.reproducer(), near) for op, case, near in cases]

    # Findings

    def path_of(self, finding: str) -> Path:
        return self.folder / "findings" / finding

    def finding_of(self, row: sqlite3.Row) -> Finding:
        finding = codec.decoded(Finding, row["record"])
        times = {"first_seen": row["first_seen"], "last_seen": row["last_seen"]}
        path = str(self.path_of(finding.id))
        status = Status(row["status"])
        returned = bool(row["returned"]) and status != Status.FIXED
        return replace(finding, status=status, returned=returned, path=path, **times)

    def finding(self, name: str) -> Finding | None:
        """Without its cases, which `folders.with_cases` adds."""
        rows = self.rows("SELECT * FROM findings WHERE id = ?", name)
        return self.finding_of(rows[0]) if rows else None

    def findings(self, target: str, mode: str, wanted: Callable[[Finding], bool]) -> list[Finding]:
        """With their cases, and so without those whose folder has been removed or damaged."""
        rows, found = (
            self.rows("SELECT * FROM findings WHERE target = ? AND mode = ?", target, mode),
            [],
        )
        for finding in filter(wanted, map(self.finding_of, rows)):
            with contextlib.suppress(UsageError):
                found.append(folders.with_cases(finding))
        return found

    def set_status(self, finding: str, status: Status) -> None:
        with self.writing():
            self.rows("UPDATE findings SET status = ? WHERE id = ?", status, finding)

    def add_finding(
        self,
        campaign: str | None,
        finding: Finding,
        texts: Callable[[Finding], Mapping[str, str]],
        superseding: bool = False,
    ) -> Finding:
        """What is stored of it only grows, unless a replay has shown otherwise.

        `texts` gives further files for its folder, which is written before the database is.
        """
        with self.writing():
            before, moment, status = self.finding(finding.id), now(), finding.status
            was_fixed = before is not None and before.status == Status.FIXED
            if before and not was_fixed and not superseding:
                with contextlib.suppress(UsageError):
                    before = folders.with_cases(before)
                finding = finding.after(before)
            finding = replace(
                finding,
                path=str(self.path_of(finding.id)),
                first_seen=before.first_seen if before else moment,
                last_seen=before.last_seen if before and status == Status.FIXED else moment,
                returned=was_fixed and status != Status.FIXED,
            )
            files = {**texts(finding), folders.RECORD: folders.record_text(finding)}
            folders.write(Path(finding.path), finding.reproducer, files, finding.variants)
            # A sighting is marked once, and the finding until it is fixed again.
            still_back = bool(before and before.returned) and status != Status.FIXED
            self.put_finding(replace(finding, returned=finding.returned or still_back))
            if campaign:
                insert = "INSERT OR REPLACE INTO sightings VALUES (?, ?, ?, ?)"
                self.rows(insert, campaign, finding.id, status, finding.returned)
        return finding

    def replace_finding(self, old: str, new: str) -> None:
        """For one that stands for it. Its folder was announced, and stays."""
        with self.writing():
            self.rows("UPDATE OR IGNORE sightings SET finding = ? WHERE finding = ?", new, old)
            self.rows("DELETE FROM sightings WHERE finding = ?", old)
            self.rows("DELETE FROM findings WHERE id = ?", old)

    def put_finding(self, finding: Finding) -> None:
        """Within a transaction."""
        self.rows(
            """INSERT OR REPLACE INTO findings (id, target, mode, op, kind, rank, title, status,
                first_seen, last_seen, record, returned)
            VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)""",
            *(finding.id, finding.target, finding.mode, finding.op),
            *(finding.kind, finding.kind.rank, finding.title, finding.status),
            *(finding.first_seen, finding.last_seen, codec.encoded(finding), finding.returned),
        )
        faults.file_under_its_fault(self.connection, finding)

    def amend_findings(self, findings: Iterable[Finding]) -> None:
        """Another process may have added to them meanwhile."""
        with self.writing():
            for finding in findings:
                if stored := self.finding(finding.id):
                    finding = replace(finding.joined(stored), excuses=finding.excuses)
                folders.amend(self.path_of(finding.id), finding)
                update = "UPDATE findings SET record = ? WHERE id = ?"
                self.rows(update, codec.encoded(finding), finding.id)
                faults.file_under_its_fault(self.connection, finding)

    # Oracle disputes

    def dispute_path(self, dispute: str) -> Path:
        return self.folder / "disputes" / dispute

    def add_dispute(self, dispute: Dispute) -> None:
        """Of the disputes with one id, the smallest is kept."""
        reproducer = dispute.reproducer
        size = len(reproducer.model) + sum(array.nbytes for array in reproducer.inputs)
        with self.writing():
            rows = self.rows("SELECT size FROM disputes WHERE id = ?", dispute.id)
            if rows and rows[0]["size"] <= size:
                self.rows("UPDATE disputes SET last_seen = ? WHERE id = ?", now(), dispute.id)
                return
            texts = {"dispute.txt": dispute.detail + "\n"}
            folders.write(self.dispute_path(dispute.id), reproducer, texts)
            self.rows(
                "INSERT OR REPLACE INTO disputes VALUES (?, ?, ?, ?, ?, ?)",
                *(dispute.id, dispute.op, dispute.opset, dispute.detail, size, now()),
            )
