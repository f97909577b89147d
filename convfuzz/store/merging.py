"""Copies the campaigns of other stores into one, and joins the shards of each campaign."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from convfuzz.errors import UsageError
from convfuzz.store import codec, folders, reach, shards
from convfuzz.store.records import Plan, State, Summary
from convfuzz.store.store import Store
from convfuzz.triage.finding import Finding

_NAME = re.compile(r"\w[\w.+-]*")
_SET_STATUS_UNLESS_SEEN_LATER = """UPDATE findings SET status = ? WHERE id = ? AND NOT EXISTS (
    SELECT 1 FROM sightings JOIN campaigns ON campaigns.id = campaign
    WHERE finding = findings.id AND created > ?)"""


@dataclass
class Merged:
    campaigns: list[str] = field(default_factory=list)
    """Those of the sources, with the latest joined campaign of each job in place of shards."""
    copied: int = 0
    """How many campaigns were new to the store, or had got further."""
    warnings: list[str] = field(default_factory=list)


def merge(store: Store, sources: Sequence[Store]) -> Merged:
    """One transaction, so an error or a kill leaves the database as it was."""
    offered = [
        source.summary(name)
        for source in sources
        for name in source.campaigns()
        if not shards.is_joined(name)
    ]
    offered.sort(key=lambda summary: (summary.created, summary.id, summary.progress.seconds))
    merged = Merged()
    with store.writing():
        fresh = [summary for summary in offered if _is_news(store, summary)]
        for summary in fresh:
            for finding in (*summary.findings, *summary.fixed):
                _copy_finding(store, summary, finding, merged.warnings)
            _put_campaign(store, summary)
        for source in sources:
            _copy_disputes(store, source, merged.warnings)
            reach.copy(store, source)
        merged.copied = len({summary.id for summary in fresh})
        wholes = _join_shards(store, {shards.whole(summary.plan) for summary in offered}, fresh)
        for target in {(s.plan.target.name, s.plan.target.mode) for s in fresh}:
            store.regroup(*target)
    latest = {_job(summary): wholes.get(summary.id, summary.id) for summary in offered}
    merged.campaigns = list(latest.values())
    return merged


def _job(summary: Summary) -> str:
    """Equal for the nights of one job, since a store that is kept holds the earlier ones too."""
    plan = summary.plan
    names = () if plan.everything else plan.names
    nightly = shards.whole(replace(plan, names=names, seed=0, seconds=None))
    return nightly if plan.shard[1] > 1 else summary.id


def _is_news(store: Store, theirs: Summary) -> bool:
    if not store.rows("SELECT 1 FROM campaigns WHERE id = ?", theirs.id):
        return True
    ours = store.summary(theirs.id)
    return ours.state != State.RUNNING and theirs.progress.seconds > ours.progress.seconds


def _copy_finding(store: Store, summary: Summary, theirs: Finding, warnings: list[str]) -> None:
    """The latest campaign gives the status and the folder; all of them say where it was seen."""
    name, query = _checked(theirs.id), "SELECT max(created) FROM sightings JOIN campaigns"
    (latest,) = store.rows(f"{query} ON id = campaign WHERE finding = ?", name)[0]
    chosen = other = _whole(theirs)
    if stored := store.finding(name):
        other = _whole(stored)
    if summary.created >= (latest or ""):
        _copy_folder(Path(theirs.path), store.path_of(name), warnings)
    else:
        chosen, other = other, chosen
    finding = chosen.also(other.seen)
    folders.amend(store.path_of(name), finding)
    first, last = min(chosen.first_seen, other.first_seen), max(chosen.last_seen, other.last_seen)
    store.put_finding(replace(finding, first_seen=first, last_seen=last))


def _whole(finding: Finding) -> Finding:
    with contextlib.suppress(UsageError):
        return folders.with_cases(finding)
    return finding


def _checked(name: str) -> str:
    if not _NAME.fullmatch(name):
        raise UsageError(f"cannot merge a damaged store: {name!r} is not an id")
    return name


def _copy_folder(source: Path, folder: Path, warnings: list[str]) -> None:
    if source == folder:
        return
    try:
        folders.copy(source, folder)
    except (UsageError, OSError) as error:
        warnings.append(f"{folder.name} is merged without its folder: {error}")


def _put_campaign(store: Store, summary: Summary) -> None:
    state = State.INTERRUPTED if summary.state == State.RUNNING else summary.state
    store.rows("DELETE FROM sightings WHERE campaign = ?", _checked(summary.id))
    store.rows(
        """INSERT OR REPLACE INTO campaigns (id, created, state, converter, plan, progress,
            versions, notes) VALUES (?, ?, ?, ?, ?, ?, ?, ?)""",
        *(
            summary.id,
            summary.created,
            state,
            summary.converter and codec.encoded(summary.converter),
        ),
        *map(codec.encoded, (summary.plan, summary.progress, summary.versions, summary.notes)),
    )
    for finding in (*summary.findings, *summary.fixed):
        store.put_sighting(summary.id, finding)
    store.update_coverage(summary.id, summary.progress)


def _copy_disputes(store: Store, source: Store, warnings: list[str]) -> None:
    """Of the disputes with one id, the smallest is kept."""
    sizes = {row["id"]: row["size"] for row in store.rows("SELECT id, size FROM disputes")}
    for row in source.rows("SELECT id, op, opset, detail, size, last_seen FROM disputes"):
        name = _checked(row["id"])
        if name not in sizes or row["size"] < sizes[name]:
            _copy_folder(source.dispute_path(name), store.dispute_path(name), warnings)
            store.rows("INSERT OR REPLACE INTO disputes VALUES (?, ?, ?, ?, ?, ?)", *row)


def _join_shards(store: Store, wanted: set[str], fresh: Sequence[Summary]) -> dict[str, str]:
    """Returns the id of the joined campaign for that of each shard."""
    groups: dict[str, list[str]] = {}
    for row in store.rows("SELECT id, plan FROM campaigns ORDER BY created, id"):
        plan = codec.decoded(Plan, row["plan"])
        if plan.shard[1] > 1 and shards.whole(plan) in wanted:
            groups.setdefault(shards.whole(plan), []).append(row["id"])
    wholes: dict[str, str] = {}
    for names in groups.values():
        joined = shards.joined([store.summary(name) for name in names])
        wholes |= dict.fromkeys(names, joined.id)
        if not any(summary.id in names for summary in fresh):
            continue
        for stale in {shards.joined_id(name) for name in names} - {joined.id}:
            store.rows("DELETE FROM sightings WHERE campaign = ?", stale)
            store.rows("DELETE FROM campaigns WHERE id = ?", stale)
        reach.save(store, joined.id, joined.plan.target, joined.reach, {})
        _put_campaign(store, joined)
        for finding in (*joined.findings, *joined.fixed):
            store.rows(_SET_STATUS_UNLESS_SEEN_LATER, finding.status, finding.id, joined.created)
    return wholes
