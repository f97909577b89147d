"""Copies the campaigns of other stores into one, and joins the shards of each campaign."""

from __future__ import annotations

import contextlib
import functools
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from convfuzz.errors import UsageError
from convfuzz.store import codec, folders, reach, shards
from convfuzz.store.records import Plan, State, Summary
from convfuzz.store.store import Store
from convfuzz.triage.finding import Finding, Status
from convfuzz.triage.knowledge import Knowledge
from convfuzz.triage.profiles import Profile

_NAME = re.compile(r"\w[\w.+-]*")
_SHARE_PASSES = (
    "INSERT OR IGNORE INTO passes SELECT ?, op, near, record FROM passes WHERE campaign = ?"
)
_SET_STATUS_UNLESS_SEEN_LATER = """UPDATE findings SET status = ? WHERE id = ? AND NOT EXISTS (
    SELECT 1 FROM sightings JOIN campaigns ON campaigns.id = campaign
    WHERE finding = findings.id AND created > ?)"""


@dataclass
class Merged:
    campaigns: list[str] = field(default_factory=list)
    """Those of the sources, with a joined campaign in place of its shards."""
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
        same = _copy_campaigns(store, fresh, merged.warnings)
        for source in sources:
            _copy_disputes(store, source, merged.warnings)
            _copy_passes(store, source, same)
            reach.copy(store, source)
        merged.copied = len({summary.id for summary in fresh})
        wholes = _join_shards(store, {shards.whole(summary.plan) for summary in offered})
    names = (wholes.get(summary.id, summary.id) for summary in offered)
    merged.campaigns = list(dict.fromkeys(names))
    return merged


def _is_news(store: Store, theirs: Summary) -> bool:
    if not store.rows("SELECT 1 FROM campaigns WHERE id = ?", theirs.id):
        return True
    ours = store.summary(theirs.id)
    return ours.state != State.RUNNING and theirs.progress.seconds > ours.progress.seconds


def _copy_campaigns(
    store: Store, fresh: Sequence[Summary], warnings: list[str]
) -> dict[str, Finding]:
    same = _equals(store, [f for summary in fresh for f in (*summary.findings, *summary.fixed)])
    for summary in fresh:
        seen: dict[str, Finding] = {}
        for finding in (*summary.findings, *summary.fixed):
            _copy_finding(store, summary, finding, same[finding.id], warnings)
            seen.setdefault(same[finding.id].id, finding)
        _put_campaign(store, summary, seen)
    return same


def _equals(store: Store, findings: Sequence[Finding]) -> dict[str, Finding]:
    """For each id, the finding that stands for it.

    Shards cannot tell each other what they know, so one may name a case that the trigger of
    another's finding explains, or have had no time to shrink it. Only new findings are joined.
    """

    def breadth(finding: Finding) -> tuple[bool, int, int, str]:
        return not finding.shrunk, len(finding.trigger.when[0]), finding.nodes, finding.id

    stored = {f.id: f for f in map(store.finding_of, store.rows("SELECT * FROM findings"))}
    same: dict[str, Finding] = {}
    kept: dict[tuple[object, ...], list[Finding]] = {}
    for finding in sorted([*stored.values(), *findings], key=breadth):
        alike = kept.setdefault((finding.trigger.symptom, finding.status), [])
        if finding.id not in same:
            settled = finding.id in stored or finding.status != Status.NEW
            explaining = (other for other in alike if not settled and _explains(other, finding))
            same[finding.id] = next(explaining, finding)
        if same[finding.id].id == finding.id:
            alike.append(finding)
    return same


def _explains(ours: Finding, theirs: Finding) -> bool:
    """By the rules of a single campaign, for two findings with one symptom."""
    trigger = theirs.trigger
    known = Knowledge([ours], trigger.test)
    if (
        (ours.target, ours.mode) != (theirs.target, theirs.mode)
        or theirs.lost
        or theirs.changed_from
    ):
        return False
    return bool(known.explaining(Profile(trigger.scope, dict(theirs.traits)), trigger.symptom))


def _copy_finding(
    store: Store, summary: Summary, theirs: Finding, equal: Finding, warnings: list[str]
) -> None:
    """The latest campaign gives the status and the folder; all of them widen the record."""
    name = _checked(equal.id)
    both = [_whole(finding) for finding in (theirs, store.finding(name)) if finding]
    (latest,) = store.rows(
        "SELECT max(created) FROM sightings JOIN campaigns ON id = campaign WHERE finding = ?", name
    )[0]
    own, later = theirs.id == name, summary.created >= (latest or "")
    chosen = both[-1]
    if len(both) == 1 or (own and later):
        chosen = both[0] if own else _whole(equal)
        _copy_folder(Path(chosen.path), store.path_of(name), warnings)
    finding = functools.reduce(Finding.joined, both, chosen)
    folders.amend(store.path_of(name), finding)
    first, last = min(f.first_seen for f in both), max(f.last_seen for f in both)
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


def _put_campaign(store: Store, summary: Summary, findings: dict[str, Finding]) -> None:
    state = State.INTERRUPTED if summary.state == State.RUNNING else summary.state
    store.rows("DELETE FROM sightings WHERE campaign = ?", _checked(summary.id))
    store.rows(
        """INSERT OR REPLACE INTO campaigns (id, created, state, plan, progress, versions, notes)
        VALUES (?, ?, ?, ?, ?, ?, ?)""",
        *(summary.id, summary.created, state),
        *map(codec.encoded, (summary.plan, summary.progress, summary.versions, summary.notes)),
    )
    for name, finding in findings.items():
        insert = "INSERT INTO sightings VALUES (?, ?, ?, ?)"
        store.rows(insert, summary.id, name, finding.status, finding.returned)
    store.update_coverage(summary.id, summary.progress)


def _copy_passes(store: Store, source: Store, same: dict[str, Finding]) -> None:
    for campaign, op, near, record in source.rows("SELECT campaign, op, near, record FROM passes"):
        if not shards.is_joined(campaign):
            near = same[near].id if near in same else near
            store.rows(
                "INSERT OR IGNORE INTO passes VALUES (?, ?, ?, ?)", campaign, op, near, record
            )


def _copy_disputes(store: Store, source: Store, warnings: list[str]) -> None:
    """Of the disputes with one id, the smallest is kept."""
    sizes = {row["id"]: row["size"] for row in store.rows("SELECT id, size FROM disputes")}
    for row in source.rows("SELECT id, op, opset, detail, size, last_seen FROM disputes"):
        name = _checked(row["id"])
        if name not in sizes or row["size"] < sizes[name]:
            _copy_folder(source.dispute_path(name), store.dispute_path(name), warnings)
            store.rows("INSERT OR REPLACE INTO disputes VALUES (?, ?, ?, ?, ?, ?)", *row)


def _join_shards(store: Store, wanted: set[str]) -> dict[str, str]:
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
        for stale in {shards.joined_id(name) for name in names} - {joined.id}:
            store.rows("DELETE FROM sightings WHERE campaign = ?", stale)
            store.rows("DELETE FROM passes WHERE campaign = ?", stale)
            store.rows("DELETE FROM campaigns WHERE id = ?", stale)
        seen = {finding.id: finding for finding in (*joined.findings, *joined.fixed)}
        for name in names:
            store.rows(_SHARE_PASSES, joined.id, name)
        present = store.rows("SELECT 1 FROM campaigns WHERE id = ?", joined.id)
        if not present or replace(store.summary(joined.id), reach={}) != joined:
            reach.join(store, names, joined.id)
            _put_campaign(store, joined, seen)
            for name, finding in seen.items():
                store.rows(_SET_STATUS_UNLESS_SEEN_LATER, finding.status, name, joined.created)
    return wholes
