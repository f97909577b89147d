"""Works through the queue, which the servers on one folder share."""

from __future__ import annotations

import contextlib
import datetime
import fcntl
import logging
import time
from collections.abc import Callable

from convfuzz.errors import UsageError
from convfuzz.store import dashboard, queries
from convfuzz.store.dashboard import Job, Lane
from convfuzz.store.store import Store
from convfuzz.triage.sighting import Status
from convfuzz_server.errors import Refusal
from convfuzz_server.workspace import Workspace

MOST_JOBS = 32
"""In each lane, with the one that is running."""

_GLANCE_SECONDS = 0.25
_RETRY_SECONDS = 5

_log = logging.getLogger(__name__)


def require_room(store: Store, lane: Lane) -> None:
    if len(dashboard.jobs(store, lane)) >= MOST_JOBS:
        raise Refusal(429, f"the queue is full, with {MOST_JOBS} {lane}; wait, or cancel one")


def work(
    workspace: Workspace, lane: Lane, perform: Callable[[Workspace, Store, Job], None]
) -> None:
    """Perform a lane's jobs until the server stops."""

    def step(store: Store) -> None:
        if not dashboard.jobs(store, lane):
            return
        with (workspace.folder / f".{lane}.lock").open("w") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                return
            for job in dashboard.jobs(store, lane)[:1]:
                try:
                    perform(workspace, store, job)
                finally:
                    if not workspace.stopping.is_set():  # Else the next server looks at it.
                        with store.writing():
                            job.end(store)

    _repeat(workspace, step)


def watch(workspace: Workspace) -> None:
    """Keep the workspace's revision up with the store, whichever process writes to that."""
    seen: object = None
    terms: object = None

    def step(store: Store) -> None:
        nonlocal seen, terms
        if (present := (workspace.baseline_stamp(), datetime.date.today())) != terms:
            _reopen_expired(workspace, store)
            seen, terms = None, present
        if (stamp := dashboard.stamp(store)) != seen:
            seen, workspace.revision = stamp, str(time.time_ns())

    _repeat(workspace, step)


def _reopen_expired(workspace: Workspace, store: Store) -> None:
    """A finding whose acceptance has expired is new again, as the next run would say."""
    with contextlib.suppress(UsageError):  # Accepting says what is wrong with the file.
        expired = (name for name, entry in workspace.baseline().entries.items() if entry.expired)
        findings = (finding for name in expired for finding in queries.group_of(store, name))
        store.set_status([f for f in findings if f.status == Status.KNOWN], Status.NEW)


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
