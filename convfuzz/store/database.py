"""Opens the SQLite database, and brings its schema up to date."""

from __future__ import annotations

import contextlib
import os
import shutil
import sqlite3
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from convfuzz.errors import UsageError

FILE = "convfuzz.sqlite"

_INDEX_WORDS = """
    DELETE FROM search WHERE search MATCH printf('"%w"', new.id) AND id = new.id;
    INSERT INTO search VALUES (new.id, new.words);"""

# Entry N takes the schema from version N to N + 1. A released entry never changes.
MIGRATIONS = (
    (
        """CREATE TABLE campaigns (
            id TEXT PRIMARY KEY, created TEXT NOT NULL, state TEXT NOT NULL,
            cancel INTEGER NOT NULL DEFAULT 0, plan TEXT NOT NULL,
            versions TEXT NOT NULL DEFAULT '{}', notes TEXT NOT NULL DEFAULT '[]',
            progress TEXT NOT NULL)""",
        "CREATE INDEX campaigns_by_age ON campaigns (created, id)",
        "CREATE INDEX campaigns_by_state ON campaigns (state)",
        """CREATE TABLE findings (
            id TEXT PRIMARY KEY, target TEXT NOT NULL, mode TEXT NOT NULL, op TEXT NOT NULL,
            kind TEXT NOT NULL, rank INTEGER NOT NULL, title TEXT NOT NULL, status TEXT NOT NULL,
            first_seen TEXT NOT NULL, last_seen TEXT NOT NULL, record TEXT NOT NULL,
            affects TEXT AS (json_extract(record, '$.affects')) STORED,
            opsets TEXT AS (json_extract(record, '$.opsets')) STORED,
            words TEXT AS (title || ' ' || id || ' ' || target || ' ' || affects || ' '
                || substr(json_extract(record, '$.detail'), 1, 200)) STORED)""",
        "CREATE INDEX findings_by_target ON findings (target, mode, op)",
        "CREATE INDEX findings_by_rank ON findings (rank, op, id, status, target, mode)",
        "CREATE INDEX findings_by_age ON findings (first_seen, id, rank, status, target, mode)",
        "CREATE INDEX findings_by_status ON findings (status)",
        "CREATE INDEX findings_by_cell ON findings (status, target, mode, affects, opsets)",
        # Finds any three letters or more of `words`, among which is the id.
        "CREATE VIRTUAL TABLE search USING fts5 (id UNINDEXED, words, tokenize = trigram)",
        f"CREATE TRIGGER added AFTER INSERT ON findings BEGIN {_INDEX_WORDS} END",
        f"CREATE TRIGGER amended AFTER UPDATE OF record ON findings BEGIN {_INDEX_WORDS} END",
        """CREATE TABLE sightings (
            campaign TEXT NOT NULL REFERENCES campaigns, finding TEXT NOT NULL REFERENCES findings,
            status TEXT NOT NULL, returned INTEGER NOT NULL, PRIMARY KEY (campaign, finding))""",
        "CREATE INDEX sightings_by_finding ON sightings (finding)",
        # For each target, op and opset, the counts of the latest campaign that tried it.
        """CREATE TABLE coverage (
            target TEXT NOT NULL, mode TEXT NOT NULL, op TEXT NOT NULL, opset INTEGER NOT NULL,
            campaign TEXT NOT NULL, passed INTEGER NOT NULL, failed INTEGER NOT NULL,
            unsupported INTEGER NOT NULL, undecided INTEGER NOT NULL,
            PRIMARY KEY (target, mode, op, opset))""",
        """CREATE TABLE disputes (
            id TEXT PRIMARY KEY, op TEXT NOT NULL, opset INTEGER NOT NULL, detail TEXT NOT NULL,
            size INTEGER NOT NULL, last_seen TEXT NOT NULL)""",
        "CREATE INDEX disputes_by_op ON disputes (op, opset, id)",
        # What the dashboard has been asked to run. A job stays here until it has ended.
        """CREATE TABLE jobs (
            number INTEGER PRIMARY KEY AUTOINCREMENT, lane TEXT NOT NULL, item TEXT NOT NULL)""",
        "CREATE TABLE uploads (id TEXT PRIMARY KEY, created TEXT NOT NULL, record TEXT NOT NULL)",
        "CREATE INDEX uploads_by_age ON uploads (created, id)",
    ),
    (
        # Passing cases, for a baseline to remember. `near` is the id of a finding, or empty.
        """CREATE TABLE passes (
            campaign TEXT NOT NULL REFERENCES campaigns, op TEXT NOT NULL, near TEXT NOT NULL,
            record TEXT NOT NULL, PRIMARY KEY (campaign, op, near, record)) WITHOUT ROWID""",
        """CREATE TABLE reach (
            campaign TEXT NOT NULL, file TEXT NOT NULL, record TEXT NOT NULL,
            PRIMARY KEY (campaign, file))""",
        """CREATE TABLE corpus (
            target TEXT NOT NULL, mode TEXT NOT NULL, op TEXT NOT NULL, answers TEXT NOT NULL,
            PRIMARY KEY (target, mode, op))""",
    ),
    (
        "ALTER TABLE findings ADD COLUMN returned INTEGER NOT NULL DEFAULT 0",
        "ALTER TABLE findings ADD COLUMN own_lines TEXT",
        # The findings of one fault share the id of one of them.
        "ALTER TABLE findings ADD COLUMN fault TEXT",
        """CREATE INDEX findings_by_line ON findings (target, mode, own_lines)
            WHERE own_lines IS NOT NULL""",
        "CREATE INDEX findings_by_fault ON findings (fault) WHERE fault IS NOT NULL",
    ),
    (
        "DROP TABLE passes",
        "DROP INDEX findings_by_line",
        "ALTER TABLE findings DROP COLUMN own_lines",
        # From here on, it is the id of the finding that the group goes by, and null for that one.
        """UPDATE findings SET fault = NULL WHERE fault = id OR status IS NOT (
            SELECT status FROM findings AS first WHERE first.id = findings.fault)""",
        "ALTER TABLE campaigns ADD COLUMN converter TEXT",
        "CREATE INDEX worse ON findings (id) WHERE json_type(record, '$.regression') = 'object'",
        "ALTER TABLE sightings ADD COLUMN seen TEXT",
        """UPDATE sightings SET seen = (
            SELECT json_remove(record, '$.traits', '$.excuses', '$.generated', '$.trace')
            FROM findings WHERE id = finding)""",
    ),
)

_BUSY_SECONDS = 60


def opened(folder: Path) -> sqlite3.Connection:
    # A request of the dashboard passes from one thread to the next.
    connection = sqlite3.connect(
        folder / FILE, timeout=_BUSY_SECONDS, isolation_level=None, check_same_thread=False
    )
    connection.row_factory = sqlite3.Row
    _use_write_ahead_log(connection)
    connection.execute("PRAGMA synchronous = NORMAL")
    _migrate(connection, folder)
    return connection


def _migrate(connection: sqlite3.Connection, folder: Path) -> None:
    if _version(connection) != len(MIGRATIONS):
        with transaction(connection):
            if (version := _version(connection)) > len(MIGRATIONS):
                raise UsageError(f"{folder / FILE} is from a newer convfuzz; upgrade to open it")
            for statement in (s for migration in MIGRATIONS[version:] for s in migration):
                connection.execute(statement)
            connection.execute(f"PRAGMA user_version = {len(MIGRATIONS)}")


def is_writable(folder: Path) -> bool:
    return all(os.access(path, os.W_OK) for path in (folder, folder / FILE))


def snapshot(folder: Path) -> sqlite3.Connection:
    """A copy in memory. Even to read a database, SQLite must write files beside it."""
    copy = sqlite3.connect(":memory:", isolation_level=None)
    copy.row_factory = sqlite3.Row
    with tempfile.TemporaryDirectory(prefix="convfuzz-") as scratch:
        for name in (FILE, f"{FILE}-wal"):
            with contextlib.suppress(FileNotFoundError):
                shutil.copyfile(folder / name, Path(scratch, name))
        with contextlib.closing(sqlite3.connect(Path(scratch, FILE))) as source:
            source.backup(copy)
    _migrate(copy, folder)
    return copy


def _use_write_ahead_log(connection: sqlite3.Connection) -> None:
    """SQLite does not wait for this switch when two processes make it at once."""
    deadline = time.monotonic() + _BUSY_SECONDS
    while True:
        try:
            connection.execute("PRAGMA journal_mode = WAL")
            return
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.05)


def _version(connection: sqlite3.Connection) -> int:
    return int(connection.execute("PRAGMA user_version").fetchone()[0])


@contextlib.contextmanager
def transaction(connection: sqlite3.Connection) -> Iterator[None]:
    connection.execute("BEGIN IMMEDIATE")
    try:
        yield
        connection.execute("COMMIT")
    except BaseException:
        if connection.in_transaction:
            connection.execute("ROLLBACK")
        raise
