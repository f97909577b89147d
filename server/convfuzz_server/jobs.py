"""The queue. It is in the store, so it outlives the server, and servers on one folder share it."""

from __future__ import annotations

import enum
import fcntl
import logging
import time
from collections.abc import Callable
from dataclasses import dataclass

from convfuzz.errors import UsageError
from convfuzz.store import queries
from convfuzz.store.store import Store
from convfuzz_server.errors import Refusal
from convfuzz_server.workspace import Workspace

MOST_JOBS = 32
"""In each lane, with the one that is running."""

_GLANCE_SECONDS = 0.25
_RETRY_SECONDS = 5

_log = logging.getLogger(__name__)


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


def listed(store: Store, lane: Lane) -> list[Job]:
    query = "SELECT number, item FROM jobs WHERE lane = ? ORDER BY number"
    return [Job(*row) for row in store.rows(query, lane)]


def require_room(store: Store, lane: Lane) -> None:
    if len(listed(store, lane)) >= MOST_JOBS:
        raise Refusal(429, f"the queue is full, with {MOST_JOBS} {lane}; wait, or cancel one")


def add(store: Store, lane: Lane, item: str) -> None:
    """Within a transaction."""
    require_room(store, lane)
    store.rows("INSERT INTO jobs (lane, item) VALUES (?, ?)", lane, item)


def withdraw(store: Store, lane: Lane, item: str) -> None:
    """Within a transaction. If the job is running, whoever runs it stops it."""
    store.rows("DELETE FROM jobs WHERE lane = ? AND item = ?", lane, item)


def work(
    workspace: Workspace, lane: Lane, perform: Callable[[Workspace, Store, Job], None]
) -> None:
    """Perform a lane's jobs until the server stops."""

    def step(store: Store) -> None:
        if not listed(store, lane):
            return
        with (workspace.folder / f".{lane}.lock").open("w") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                return
            for job in listed(store, lane)[:1]:
                try:
                    perform(workspace, store, job)
                finally:
                    if not workspace.stopping.is_set():  # Else the next server looks at it.
                        with store.writing():
                            store.rows("DELETE FROM jobs WHERE number = ?", job.number)

    _repeat(workspace, step)


def watch(workspace: Workspace) -> None:
    """Keep the workspace's revision up with the store, whichever process writes to that."""
    seen: object = None

    def step(store: Store) -> None:
        nonlocal seen
        # A campaign that is killed writes nothing, but stops running.
        stamp = store.rows("PRAGMA data_version")[0][0], queries.running(store)
        if stamp != seen:
            seen, workspace.revision = stamp, str(time.time_ns())

    _repeat(workspace, step)


def _repeat(workspace: Workspace, step: Callable[[Store], None]) -> None:
    """A full disk, or a fault in one job, must not leave the queue dead behind a live page."""
    while not workspace.stopping.is_set():
        try:
            with workspace.store() as store:
                while not workspace.stopping.wait(_GLANCE_SECONDS):
                    step(store)
        except Exception as error:
            _log.error("error: %s", error, exc_info=not isinstance(error, UsageError | OSError))
            workspace.stopping.wait(_RETRY_SECONDS)
