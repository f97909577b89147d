"""Campaigns and findings in an output folder, which several processes may share."""

from __future__ import annotations

import contextlib
import datetime
import fcntl
import json
import os
import secrets
import sqlite3
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

from convfuzz.errors import UsageError
from convfuzz.store import codec, database, folders
from convfuzz.store.records import Dispute, Plan, Progress, Sighting, State, Summary
from convfuzz.triage.finding import Finding, Found, Status


def now() -> str:
    return datetime.datetime.now(datetime.UTC).isoformat(timespec="milliseconds")


class Store:
    def __init__(self, folder: Path, create: bool = True) -> None:
        self.folder = folder.absolute()
        if not create and not (self.folder / database.FILE).is_file():
            raise UsageError(f"{folder} holds no results; run a campaign first, or give --out")
        with self._explaining():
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
            """SELECT record, first_seen, last_seen, sightings.status, returned
            FROM sightings JOIN findings ON id = finding WHERE campaign = ?
            ORDER BY rank, op, title, id""",
            campaign,
        )
        sightings = [replace(self.sighting_of(r), returned=bool(r["returned"])) for r in seen]
        return Summary(
            id=campaign,
            plan=codec.decoded(Plan, row["plan"]),
            state=state,
            created=row["created"],
            progress=codec.decoded(Progress, row["progress"]),
            findings=tuple(s for s in sightings if s.status != Status.FIXED),
            fixed=tuple(s for s in sightings if s.status == Status.FIXED),
            versions=json.loads(row["versions"]),
            notes=tuple(json.loads(row["notes"])),
        )

    # Findings

    def path_of(self, finding: str) -> Path:
        return self.folder / "findings" / finding

    def sighting_of(self, row: sqlite3.Row) -> Sighting:
        finding = codec.decoded(Finding, row["record"])
        path = str(self.path_of(finding.id))
        return Sighting(finding, Status(row["status"]), path, row["first_seen"], row["last_seen"])

    def sighting(self, finding: str) -> Sighting | None:
        rows = self.rows("SELECT * FROM findings WHERE id = ?", finding)
        return self.sighting_of(rows[0]) if rows else None

    def status(self, finding: str) -> Status | None:
        sighting = self.sighting(finding)
        return None if sighting is None else sighting.status

    def set_status(self, finding: str, status: Status) -> None:
        with self.writing():
            self.rows("UPDATE findings SET status = ? WHERE id = ?", status, finding)

    def add_finding(
        self, campaign: str, found: Found, status: Status, texts: Mapping[str, str]
    ) -> Sighting:
        """`texts` are further files for its folder, which is written before the database is."""
        with self.writing():
            before, moment = self.sighting(found.finding.id), now()
            finding = _joined(found.finding, before)
            record = {folders.RECORD: folders.record_text(finding)}
            folders.write(self.path_of(finding.id), found.reproducer, {**texts, **record})
            first_seen = before.first_seen if before else moment
            last_seen = before.last_seen if before and status == Status.FIXED else moment
            returned = bool(before and before.status == Status.FIXED and status != Status.FIXED)
            path = str(self.path_of(finding.id))
            sighting = Sighting(finding, status, path, first_seen, last_seen, returned)
            self.put_finding(sighting)
            insert = "INSERT OR REPLACE INTO sightings VALUES (?, ?, ?, ?)"
            self.rows(insert, campaign, finding.id, status, returned)
        return sighting

    def drop_sighting(self, campaign: str, finding: str) -> None:
        """Its last sighting takes a finding off the lists. Its folder was announced, and stays."""
        with self.writing():
            self.rows("DELETE FROM sightings WHERE campaign = ? AND finding = ?", campaign, finding)
            if not self.rows("SELECT 1 FROM sightings WHERE finding = ?", finding):
                self.rows("DELETE FROM findings WHERE id = ?", finding)

    def put_finding(self, sighting: Sighting) -> None:
        """Within a transaction."""
        finding = sighting.finding
        self.rows(
            "INSERT OR REPLACE INTO findings VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
            *(
                finding.id,
                finding.target,
                finding.mode,
                finding.op,
                finding.kind,
                finding.kind.rank,
            ),
            *(finding.title, sighting.status, sighting.first_seen, sighting.last_seen),
            codec.encoded(finding),
        )

    def amend_finding(self, finding: Finding) -> None:
        with self.writing():
            finding = _joined(finding, self.sighting(finding.id))
            folders.rewrite_record(self.path_of(finding.id), finding)
            self.rows(
                "UPDATE findings SET record = ? WHERE id = ?", codec.encoded(finding), finding.id
            )

    def reproducible(
        self, target: str, mode: str, wanted: Callable[[Finding], bool]
    ) -> list[Found]:
        """A target's stored findings, without those whose folder has been removed or damaged."""
        found = []
        for row in self.rows("SELECT * FROM findings WHERE target = ? AND mode = ?", target, mode):
            finding = self.sighting_of(row).finding
            with contextlib.suppress(UsageError):
                if wanted(finding):
                    found.append(Found(finding, folders.read_reproducer(self.path_of(finding.id))))
        return found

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


def _joined(finding: Finding, before: Sighting | None) -> Finding:
    """The finding with the ops in which earlier campaigns saw it."""
    earlier = before.finding.affects if before else ()
    return replace(finding, affects=tuple(sorted({*finding.affects, *earlier})))
