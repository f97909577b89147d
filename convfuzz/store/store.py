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
from convfuzz.store import codec, database, folders
from convfuzz.store.records import ENOUGH_REFUSALS, Dispute, Plan, Progress, Reach, State, Summary
from convfuzz.targets.snapshot import Snapshot
from convfuzz.triage.finding import Finding
from convfuzz.triage.grouping import grouped
from convfuzz.triage.sighting import Status
from convfuzz.verdicts.verdict import Test

Texts = Callable[[Finding], Mapping[str, str]]
"""Further files for the folder of a finding."""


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

    def save_start(
        self, campaign: str, versions: Mapping[str, Mapping[str, str]], converter: Snapshot
    ) -> None:
        with self.writing():
            update = "UPDATE campaigns SET (versions, converter) = (?, ?) WHERE id = ?"
            self.rows(update, json.dumps(versions), codec.encoded(converter), campaign)

    def save_progress(
        self, campaign: str, state: State, progress: Progress, notes: Sequence[str] = ()
    ) -> None:
        with self.writing():
            update = "UPDATE campaigns SET (state, progress, notes) = (?, ?, ?) WHERE id = ?"
            self.rows(update, state, codec.encoded(progress), json.dumps(notes), campaign)
            if state != State.RUNNING:
                self.update_coverage(campaign, progress)

    def update_coverage(self, campaign: str, progress: Progress) -> None:
        """Within a transaction. Ids begin with the time, so a later campaign's counts stay."""
        (row,) = self.rows("SELECT plan FROM campaigns WHERE id = ?", campaign)
        plan = codec.decoded(Plan, row["plan"])
        # The outcome of a graph, or of another kind of test, says little of an op's support.
        if plan.graphs or plan.model or Test.VALUES not in plan.tests:
            return
        self.connection.executemany(
            f"""INSERT INTO coverage VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO UPDATE
            SET (campaign, passed, failed, unsupported, undecided) = (excluded.campaign,
                excluded.passed, excluded.failed, excluded.unsupported, excluded.undecided)
            WHERE excluded.campaign >= campaign AND (excluded.passed OR excluded.failed
                OR excluded.unsupported >= {ENOUGH_REFUSALS} OR NOT (passed OR failed))""",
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
            """SELECT record, seen, first_seen, last_seen, sightings.status, sightings.returned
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
            converter=row["converter"] and codec.decoded(Snapshot, row["converter"]),
        )

    # Findings

    def path_of(self, finding: str) -> Path:
        return self.folder / "findings" / finding

    def finding_of(self, row: sqlite3.Row) -> Finding:
        """As it stands, or as a campaign saw it if the row has that campaign's sighting."""
        columns = dict(row)
        fields = json.loads(columns["record"])
        seen = json.loads(columns["seen"]) if "seen" in columns else fields
        returned = bool(columns["returned"]) and columns["status"] != Status.FIXED
        times = {name: columns[name] for name in ("first_seen", "last_seen")}
        fields = {**fields, **times, "path": str(self.path_of(fields["id"]))}
        return codec.finding_of(fields, {**seen, "status": columns["status"], "returned": returned})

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

    def set_status(self, findings: Iterable[Finding], status: Status) -> None:
        """For findings that were accepted or pruned, or whose acceptance has ended."""
        with self.writing():
            for finding in (findings := list(findings)):
                self.rows("UPDATE findings SET status = ? WHERE id = ?", status, finding.id)
            for target in {(finding.target, finding.mode) for finding in findings}:
                self.regroup(*target)

    def add_finding(
        self,
        campaign: str,
        finding: Finding,
        texts: Texts,
        replayed: bool = False,
    ) -> Finding:
        """Add a sighting. Only one from a replay, which tried them all, takes any place away.

        Its folder is written before the database is.
        """
        with self.writing():
            before, moment = self.finding(finding.id), now()
            was_fixed, is_fixed = (bool(f and f.status == Status.FIXED) for f in (before, finding))
            if before and not was_fixed and not replayed:
                with contextlib.suppress(UsageError):
                    variants = folders.with_cases(before).seen.variants + finding.seen.variants
                    finding = finding.also(before.seen).sighted(variants=variants)
            finding = replace(
                finding.sighted(returned=was_fixed and not is_fixed),
                path=str(self.path_of(finding.id)),
                first_seen=before.first_seen if before else moment,
                last_seen=before.last_seen if before and is_fixed else moment,
            )
            files = {**texts(finding), folders.RECORD: folders.record_text(finding)}
            folders.write(Path(finding.path), finding.reproducer, files, finding.seen.variants)
            self.put_sighting(campaign, finding)
            # A sighting is marked once, and the finding until it is fixed again.
            back = finding.seen.returned or bool(before and before.seen.returned and not is_fixed)
            self.put_finding(finding.sighted(returned=back))
        return finding

    def amend_findings(self, campaign: str, findings: Iterable[Finding], texts: Texts) -> None:
        """A campaign has seen more of them. Another process may have done so too."""
        with self.writing():
            for finding in findings:
                self.put_sighting(campaign, finding)
                if stored := self.finding(finding.id):
                    seen = {"status": stored.status, "returned": stored.seen.returned}
                    finding = finding.also(stored.seen).sighted(**seen)
                folders.amend(self.path_of(finding.id), finding, texts(finding))
                self.put_finding(finding)

    def put_sighting(self, campaign: str, finding: Finding) -> None:
        """Within a transaction, as the next two. That of a replay has an empty campaign."""
        seen, insert = finding.seen, "INSERT OR REPLACE INTO sightings VALUES (?, ?, ?, ?, ?)"
        fields = json.dumps(codec.sighting_fields(seen))
        self.rows(insert, campaign, finding.id, seen.status, seen.returned, fields)

    def put_finding(self, finding: Finding) -> None:
        self.rows(
            """INSERT OR REPLACE INTO findings (id, target, mode, op, kind, rank, title, status,
                first_seen, last_seen, record, returned)
            VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)""",
            *(finding.id, finding.target, finding.mode, finding.op),
            *(finding.kind, finding.kind.rank, finding.title, finding.status),
            *(finding.first_seen, finding.last_seen, codec.encoded(codec.finding_fields(finding))),
            finding.seen.returned,
        )

    def regroup(self, target: str, mode: str) -> None:
        """Note each finding's group, so that lists need not work that out."""
        rows = self.rows("SELECT * FROM findings WHERE target = ? AND mode = ?", target, mode)
        groups = grouped(map(self.finding_of, rows))
        self.connection.executemany(
            "UPDATE findings SET fault = nullif(?1, id) WHERE id = ?2",
            ((group[0].id, finding.id) for group in groups for finding in group),
        )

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
