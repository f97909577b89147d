"""What the dashboard keeps: its queue, which so outlives a server, and its uploads.

Whatever writes here is called within a transaction.
"""

from __future__ import annotations

import enum
import json
from collections.abc import Mapping
from dataclasses import dataclass, field

from convfuzz.store import codec, queries
from convfuzz.store.records import State
from convfuzz.store.store import Store


class Lane(enum.StrEnum):
    """Each runs one job at a time. A check need not wait for an hour's campaign."""

    CAMPAIGNS = "campaigns"
    CHECKS = "checks"


@dataclass(frozen=True)
class Job:
    number: int
    item: str

    def withdrawn(self, store: Store) -> bool:
        return not store.rows("SELECT 1 FROM jobs WHERE number = ?", self.number)

    def end(self, store: Store) -> None:
        store.rows("DELETE FROM jobs WHERE number = ?", self.number)


def jobs(store: Store, lane: Lane) -> list[Job]:
    query = "SELECT number, item FROM jobs WHERE lane = ? ORDER BY number"
    return [Job(*row) for row in store.rows(query, lane)]


def enqueue(store: Store, lane: Lane, item: str) -> None:
    store.rows("INSERT INTO jobs (lane, item) VALUES (?, ?)", lane, item)


def withdraw(store: Store, lane: Lane, item: str) -> None:
    """If the job is running, whoever runs it stops it."""
    store.rows("DELETE FROM jobs WHERE lane = ? AND item = ?", lane, item)


def set_state(store: Store, campaign: str, state: State, cause: str = "") -> None:
    update = "UPDATE campaigns SET state = ?, notes = coalesce(?, notes) WHERE id = ?"
    store.rows(update, state, json.dumps([cause]) if cause else None, campaign)


def stamp(store: Store) -> object:
    """Changes when another connection writes, or a campaign is killed, which writes nothing."""
    return store.rows("PRAGMA data_version")[0][0], queries.running(store)


@dataclass(frozen=True)
class DeclaredInput:
    name: str
    type: str
    """Such as float32[batch, 3]."""
    fixed: bool
    """Whether the model gives all its sizes."""


@dataclass(frozen=True)
class Upload:
    id: str
    created: str
    name: str
    target: str
    flags: tuple[str, ...]
    """Those of `convfuzz check`."""
    state: State = State.QUEUED
    campaign: str | None = None
    error: str | None = None
    converted: bool = False
    conversion_error: str | None = None
    source_written: bool = False
    source_error: str | None = None
    asked: Mapping[str, str] = field(default_factory=dict)
    """The form's fields, as they were typed."""
    inputs: tuple[str, ...] = ()
    """Those that have a file."""
    shapes: Mapping[str, str] = field(default_factory=dict)
    """By input, as they were typed."""
    declared: tuple[DeclaredInput, ...] | None = None
    """None until the model has been read."""
    earlier: bool = False
    """Whether the campaign is that of an earlier check, with other options."""


def upload(store: Store, name: str) -> Upload | None:
    rows = store.rows("SELECT record FROM uploads WHERE id = ?", name)
    return codec.decoded(Upload, rows[0][0]) if rows else None


def uploads(store: Store, limit: int, offset: int) -> queries.Page[Upload]:
    query = "SELECT record FROM uploads ORDER BY created DESC, id DESC"
    return queries.paged(store, query, (), limit, offset).map(lambda r: codec.decoded(Upload, r[0]))


def add_upload(store: Store, new: Upload) -> None:
    store.rows("INSERT INTO uploads VALUES (?, ?, ?)", new.id, new.created, codec.encoded(new))


def amend_upload(store: Store, changed: Upload) -> None:
    store.rows("UPDATE uploads SET record = ? WHERE id = ?", codec.encoded(changed), changed.id)


def remove_upload(store: Store, name: str) -> None:
    withdraw(store, Lane.CHECKS, name)
    store.rows("DELETE FROM uploads WHERE id = ?", name)
