"""Copies the campaigns of other stores into one, and joins the shards of each campaign."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from convfuzz.errors import UsageError
from convfuzz.store import codec, folders, shards
from convfuzz.store.records import Plan, Sighting, State, Summary
from convfuzz.store.store import Store
from convfuzz.triage.finding import Finding, Status
from convfuzz.triage.knowledge import Knowledge
from convfuzz.triage.profiles import Profile

_NAME = re.compile(r"\w[\w.+-]*")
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
        _copy_campaigns(store, fresh, merged.warnings)
        for source in sources:
            _copy_disputes(store, source, merged.warnings)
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


def _copy_campaigns(store: Store, fresh: Sequence[Summary], warnings: list[str]) -> None:
    sightings = [s for summary in fresh for s in (*summary.findings, *summary.fixed)]
    same = _equals(store, sightings)
    for summary in fresh:
        seen: dict[str, Sighting] = {}
        for sighting in (*summary.findings, *summary.fixed):
            name = same[sighting.finding.id].finding.id
            _copy_finding(store, summary, sighting, same[sighting.finding.id], warnings)
            seen.setdefault(name, sighting)
        _put_campaign(store, summary, seen)


def _equals(store: Store, sightings: Sequence[Sighting]) -> dict[str, Sighting]:
    """For each id, the finding that stands for it.

    Shards cannot tell each other what they know, so one may name a case that the trigger of
    another's finding explains, or have had no time to shrink it.
    """

    def breadth(sighting: Sighting) -> tuple[bool, int, int, str]:
        finding = sighting.finding
        return not finding.shrunk, len(finding.trigger.when[0]), finding.nodes, finding.id

    stored = {s.finding.id: s for s in map(store.sighting_of, store.rows("SELECT * FROM findings"))}
    same: dict[str, Sighting] = {}
    kept: dict[tuple[object, ...], list[Sighting]] = {}
    for sighting in sorted([*stored.values(), *sightings], key=breadth):
        finding = sighting.finding
        alike = kept.setdefault((finding.trigger.symptom, sighting.status), [])
        if finding.id not in same:
            settled = finding.id in stored or sighting.status != Status.NEW
            explaining = (s for s in alike if not settled and _explains(s.finding, finding))
            same[finding.id] = next(explaining, sighting)
        if same[finding.id].finding.id == finding.id:
            alike.append(sighting)
    return same


def _explains(ours: Finding, theirs: Finding) -> bool:
    """By the rules of a single campaign, for two findings with one symptom."""
    trigger = theirs.trigger
    known = Knowledge([ours], trigger.test)
    if not known.findings or (ours.target, ours.mode) != (theirs.target, theirs.mode):
        return False
    explained = known.explaining(Profile(trigger.scope, dict(theirs.traits)), trigger.symptom)
    return bool(explained) or (not theirs.shrunk and theirs.op in ours.affects)


def _copy_finding(
    store: Store, summary: Summary, theirs: Sighting, equal: Sighting, warnings: list[str]
) -> None:
    """The latest campaign gives the status and the folder; all of them widen the record."""
    name = _checked(equal.finding.id)
    ours = store.sighting(name)
    (latest,) = store.rows(
        "SELECT max(created) FROM sightings JOIN campaigns ON id = campaign WHERE finding = ?", name
    )[0]
    own, later = theirs.finding.id == name, summary.created >= (latest or "")
    if ours is None or (own and later):
        chosen = theirs if own else equal
        _copy_folder(Path(chosen.path), store.path_of(name), warnings)
    else:
        chosen = ours
    both = [theirs, *([ours] if ours else [])]
    finding = _widened(chosen.finding, [sighting.finding for sighting in both])
    folders.rewrite_record(store.path_of(name), finding)
    first, last = min(s.first_seen for s in both), max(s.last_seen for s in both)
    store.put_finding(replace(chosen, finding=finding, first_seen=first, last_seen=last))


def _widened(finding: Finding, others: Sequence[Finding]) -> Finding:
    trigger, everyone = finding.trigger, (finding, *others)
    when = list(trigger.when)
    for other in others:
        if other.id == finding.id:
            when += [conditions for conditions in other.trigger.when if conditions not in when]
    return replace(
        finding,
        trigger=replace(trigger, when=tuple(when)),
        affects=tuple(sorted({op for f in everyone for op in f.affects})),
        opsets=tuple(sorted({opset for f in everyone for opset in f.opsets})),
        dtypes=tuple(dict.fromkeys(dtype for f in everyone for dtype in f.dtypes)),
    )


def _checked(name: str) -> str:
    if not _NAME.fullmatch(name):
        raise UsageError(f"cannot merge a damaged store: {name!r} is not an id")
    return name


def _copy_folder(source: Path, folder: Path, warnings: list[str]) -> None:
    if source == folder:
        return
    try:
        reproducer = folders.read_reproducer(source)
        files = (path for path in source.iterdir() if path.is_file() and not path.is_symlink())
        texts = {p.name: p.read_text("utf-8", "replace") for p in files if p.suffix != ".onnx"}
    except (UsageError, OSError) as error:
        warnings.append(f"{folder.name} is merged without its folder: {error}")
    else:
        folders.write(folder, reproducer, texts)


def _put_campaign(store: Store, summary: Summary, sightings: dict[str, Sighting]) -> None:
    state = State.INTERRUPTED if summary.state == State.RUNNING else summary.state
    store.rows("DELETE FROM sightings WHERE campaign = ?", _checked(summary.id))
    store.rows(
        """INSERT OR REPLACE INTO campaigns (id, created, state, plan, progress, versions, notes)
        VALUES (?, ?, ?, ?, ?, ?, ?)""",
        *(summary.id, summary.created, state),
        *map(codec.encoded, (summary.plan, summary.progress, summary.versions, summary.notes)),
    )
    for name, sighting in sightings.items():
        insert = "INSERT INTO sightings VALUES (?, ?, ?, ?)"
        store.rows(insert, summary.id, name, sighting.status, sighting.returned)
    store.update_coverage(summary.id, summary.progress)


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
            store.rows("DELETE FROM campaigns WHERE id = ?", stale)
        sightings = {s.finding.id: s for s in (*joined.findings, *joined.fixed)}
        present = store.rows("SELECT 1 FROM campaigns WHERE id = ?", joined.id)
        if not present or store.summary(joined.id) != joined:
            _put_campaign(store, joined, sightings)
            for name, sighting in sightings.items():
                store.rows(_SET_STATUS_UNLESS_SEEN_LATER, sighting.status, name, joined.created)
    return wholes
