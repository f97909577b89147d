"""Reads for lists and maps: a page at a time, and without decoding what is not shown."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any, Generic, Literal, TypeVar

from convfuzz.store import codec
from convfuzz.store.records import Plan, State
from convfuzz.store.store import Store
from convfuzz.targets.target import Mode
from convfuzz.triage.finding import Finding
from convfuzz.triage.grouping import by_oddness
from convfuzz.triage.sighting import Standing, Status
from convfuzz.verdicts.verdict import Counts, Kind

T = TypeVar("T")
U = TypeVar("U")

Order = Literal["severity", "newest"]

_FEW = 300
_ALL = 1 << 62
_WORSE = "rowid IN (SELECT rowid FROM findings WHERE json_type(record, '$.regression') = 'object')"
_ORDERS = {
    "severity": ("findings_by_rank", "rank, op, id"),
    "newest": ("findings_by_age", "first_seen DESC, id DESC"),
}


@dataclass(frozen=True)
class Page(Generic[T]):
    """Part of a list. `next_offset` is that of the next part, if there is one."""

    items: list[T]
    next_offset: int | None

    def map(self, change: Callable[[T], U]) -> Page[U]:
        return Page(list(map(change, self.items)), self.next_offset)


@dataclass(frozen=True)
class CampaignRow:
    id: str
    created: str
    state: State
    plan: Plan
    seconds: float
    outcomes: Counts
    findings: dict[Standing, int]


@dataclass(frozen=True)
class DisputeRow:
    id: str
    op: str
    opset: int
    detail: str
    last_seen: str


@dataclass(frozen=True)
class Filter:
    text: str = ""
    """Words that must all be in the title, id, target, affected ops or start of the message."""
    status: Standing | None = None
    """Here "new" takes in what got worse."""
    kind: Kind | None = None
    target: str | None = None
    mode: Mode | None = None
    op: str | None = None
    opset: int | None = None


def paged(store: Store, query: str, values: Iterable[Any], limit: int, offset: int) -> Page[Any]:
    """One row to spare shows whether there is a further page."""
    rows = store.rows(f"{query} LIMIT ? OFFSET ?", *values, limit + 1, offset)
    return Page(rows[:limit], offset + limit if len(rows) > limit else None)


def _containing(text: str) -> str:
    return "%" + re.sub(r"([\\%_])", r"\\\1", text) + "%"


# Campaigns

_CAMPAIGN = (
    "SELECT id, created, state, plan, json_extract(progress, '$.seconds', '$.outcomes') AS counted "
    "FROM campaigns"
)


def _campaign_row(store: Store, row: Any) -> CampaignRow:
    seconds, outcomes = json.loads(row["counted"])
    query = """SELECT iif(sightings.status = 'new' AND json_type(seen, '$.regression') = 'object',
            'worse', sightings.status), count(DISTINCT coalesce(fault, id))
        FROM sightings JOIN findings ON id = finding WHERE campaign = ? GROUP BY 1"""
    return CampaignRow(
        id=row["id"],
        created=row["created"],
        state=store.state(row["id"]) if row["state"] == State.RUNNING else State(row["state"]),
        plan=codec.decoded(Plan, row["plan"]),
        seconds=seconds,
        outcomes=Counts(**outcomes),
        findings=dict.fromkeys(Standing, 0)
        | {Standing(s): n for s, n in store.rows(query, row[0])},
    )


def campaigns(store: Store, limit: int, offset: int = 0) -> Page[CampaignRow]:
    """The newest first."""
    page = paged(store, f"{_CAMPAIGN} ORDER BY created DESC, id DESC", (), limit, offset)
    return page.map(lambda row: _campaign_row(store, row))


def campaigns_that_saw(store: Store, finding: str, limit: int) -> list[str]:
    query = """SELECT campaign FROM sightings WHERE finding = ? AND campaign != ''
        ORDER BY campaign DESC LIMIT ?"""
    return [row["campaign"] for row in store.rows(query, finding, limit)]


def has_campaign(store: Store, campaign: str) -> bool:
    return bool(store.rows("SELECT 1 FROM campaigns WHERE id = ?", campaign))


def running(store: Store) -> list[str]:
    rows = store.rows("SELECT id FROM campaigns WHERE state = ?", State.RUNNING)
    return [row["id"] for row in rows if store.state(row["id"]) == State.RUNNING]


# Findings


def _few_with(store: Store, words: list[str]) -> list[int] | None:
    """The rows that have all these words. None if so many do that reading in order is quicker."""
    phrases = " ".join('"' + word.replace('"', '""') + '"' for word in words if len(word) >= 3)
    count = "SELECT count(*) FROM (SELECT 1 FROM search WHERE search MATCH ? LIMIT ?)"
    if not phrases or store.rows(count, phrases, _FEW + 1)[0][0] > _FEW:
        return None
    query = "SELECT findings.rowid FROM search CROSS JOIN findings USING (id) WHERE search MATCH ?"
    return [row[0] for row in store.rows(query, phrases)]


def _selection(store: Store, wanted: Filter, index: str) -> tuple[str, list[Any]]:
    """A filter as SQL, from FROM on, for the groups in which any finding matches."""
    status, rank = wanted.status and wanted.status.status, wanted.kind and wanted.kind.rank
    exact = {"status": status, "rank": rank, "target": wanted.target, "mode": wanted.mode}
    tests = [(f"{column} = ?", value) for column, value in exact.items() if value is not None]
    words = wanted.text.replace("\0", " ").split()
    tests += [(r"words LIKE ? ESCAPE '\'", _containing(word)) for word in words]
    if wanted.op:
        words.append(json.dumps(wanted.op, ensure_ascii=False))
        tests.append(("instr(affects, ?)", json.dumps(wanted.op, ensure_ascii=False)))
    if wanted.opset is not None:
        tests.append(("instr(',' || trim(opsets, '[]') || ',', ?)", f",{wanted.opset},"))
    where, values = " AND ".join(test for test, _ in tests) or "TRUE", [v for _, v in tests]
    where += f" AND {_WORSE}" * (wanted.status == Standing.WORSE)
    if (few := _few_with(store, words)) is not None:
        rows = f"findings NOT INDEXED WHERE rowid IN (SELECT value FROM json_each(?)) AND {where}"
        firsts = f"SELECT rowid FROM findings WHERE id IN (SELECT coalesce(fault, id) FROM {rows})"
        return f"findings NOT INDEXED WHERE rowid IN ({firsts})", [json.dumps(few), *values]
    # By rowid, which every index has, so that no row is read only to be left out.
    members = "findings INDEXED BY findings_by_fault WHERE fault IS NOT NULL"
    firsts = f"SELECT rowid FROM findings WHERE id IN (SELECT fault FROM {members} AND {where})"
    matches = f"(({where}) OR rowid IN ({firsts})) AND rowid NOT IN (SELECT rowid FROM {members})"
    return f"findings INDEXED BY {index} WHERE {matches}", values * 2


def group_of(store: Store, finding: str) -> list[Finding]:
    """The one that the group goes by comes first."""
    query = """WITH first AS (SELECT coalesce(fault, id) FROM findings WHERE id = ?)
        SELECT * FROM findings WHERE id IN first OR fault IN first"""
    return by_oddness(map(store.finding_of, store.rows(query, finding)))


def faults(
    store: Store, wanted: Filter, limit: int = _ALL, offset: int = 0, order: Order = "severity"
) -> Page[list[Finding]]:
    """Each item is a group."""
    index, columns = _ORDERS[order]
    rows, values = _selection(store, wanted, index)
    page = paged(store, f"SELECT id FROM {rows} ORDER BY {columns}", values, limit, offset)
    return page.map(lambda row: group_of(store, row[0]))


def fault_counts(store: Store, wanted: Filter, most: int) -> dict[Standing, int]:
    """By status, how many items `faults` would give. Each count stops at `most`."""

    def count(status: Standing) -> int:
        rows, values = _selection(store, replace(wanted, status=status), "findings_by_cell")
        query = f"SELECT count(*) FROM (SELECT 1 FROM {rows} AND status = ? LIMIT ?)"
        return int(store.rows(query, *values, status.status, most)[0][0])

    return {status: count(status) for status in ([wanted.status] if wanted.status else Standing)}


def present_statuses(store: Store, campaign: str) -> dict[str, Status]:
    """What has become of a campaign's findings since."""
    query = "SELECT id, findings.status FROM sightings JOIN findings ON id = finding"
    return {row[0]: Status(row[1]) for row in store.rows(f"{query} WHERE campaign = ?", campaign)}


def targets(store: Store) -> list[tuple[str, Mode]]:
    """Each target and mode that has findings or coverage."""
    rows = store.rows("SELECT target, mode FROM findings UNION SELECT target, mode FROM coverage")
    return [(target, Mode(mode)) for target, mode in rows]


# The heat map


def coverage(store: Store, target: str, mode: Mode) -> dict[tuple[str, int], tuple[str, Counts]]:
    """By op and opset, the latest campaign that tried it, and its counts."""
    rows = store.rows(
        """SELECT op, opset, campaign, passed, failed, unsupported, undecided FROM coverage
        WHERE target = ? AND mode = ?""",
        *(target, mode),
    )
    return {(op, opset): (campaign, Counts(*counts)) for op, opset, campaign, *counts in rows}


def latest_covered(store: Store) -> tuple[str, Mode] | None:
    rows = store.rows("SELECT target, mode, max(campaign) AS campaign FROM coverage")
    return (rows[0]["target"], Mode(rows[0]["mode"])) if rows[0]["campaign"] else None


def cells_with(
    store: Store, target: str, mode: Mode, statuses: Iterable[Status]
) -> set[tuple[str, int]]:
    """The ops and opsets of the findings that have one of these statuses."""
    query = """SELECT DISTINCT affects, opsets FROM findings INDEXED BY findings_by_cell
        WHERE status = ? AND target = ? AND mode = ?"""
    rows = (row for status in statuses for row in store.rows(query, status, target, mode))
    pairs = ((json.loads(row["affects"]), json.loads(row["opsets"])) for row in rows)
    return {(op, opset) for ops, opsets in pairs for op in ops for opset in opsets}


# Oracle disputes

_DISPUTE = "SELECT id, op, opset, detail, last_seen FROM disputes"


def disputes(store: Store, text: str, limit: int, offset: int = 0) -> Page[DisputeRow]:
    words = [_containing(word) for word in text.split()]
    where = " AND ".join([r"op || ' ' || detail LIKE ? ESCAPE '\'"] * len(words)) or "TRUE"
    query = f"{_DISPUTE} WHERE {where} ORDER BY op, opset, id"
    return paged(store, query, words, limit, offset).map(lambda row: DisputeRow(*row))


def dispute(store: Store, name: str) -> DisputeRow | None:
    rows = store.rows(f"{_DISPUTE} WHERE id = ?", name)
    return DisputeRow(*rows[0]) if rows else None
