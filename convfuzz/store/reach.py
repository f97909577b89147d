"""The lines of its target that each campaign reached, and the corpus of cases that reached them."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from typing import Any

from convfuzz.store import codec
from convfuzz.store.records import Reach
from convfuzz.store.store import Store
from convfuzz.targets.target import Target

Answers = Mapping[str, Any]


def corpus(store: Store, target: Target) -> dict[str, list[Answers]]:
    """By op. An answer that a later recipe does not ask for is ignored when it draws."""
    query = "SELECT op, answers FROM corpus WHERE target = ? AND mode = ?"
    return {op: json.loads(answers) for op, answers in store.rows(query, target.name, target.mode)}


def save(
    store: Store,
    campaign: str,
    target: Target,
    reached: Mapping[str, Reach],
    cases: Mapping[str, Sequence[Answers]],
) -> None:
    with store.writing():
        for file, record in reached.items():
            store.rows(
                "INSERT OR REPLACE INTO reach VALUES (?, ?, ?)",
                campaign,
                file,
                codec.encoded(record),
            )
        for op, answers in cases.items():
            insert = "INSERT OR REPLACE INTO corpus VALUES (?, ?, ?, ?)"
            store.rows(insert, target.name, target.mode, op, json.dumps(answers))


def copy(store: Store, source: Store) -> None:
    """Within a transaction."""
    for row in source.rows("SELECT campaign, file, record FROM reach"):
        store.rows("INSERT OR IGNORE INTO reach VALUES (?, ?, ?)", *row)
    for target, mode, op, text in source.rows("SELECT target, mode, op, answers FROM corpus"):
        key = "target = ? AND mode = ? AND op = ?"
        ours = [
            a
            for (t,) in store.rows(f"SELECT answers FROM corpus WHERE {key}", target, mode, op)
            for a in json.loads(t)
        ]
        if more := [answers for answers in json.loads(text) if answers not in ours]:
            insert = "INSERT OR REPLACE INTO corpus VALUES (?, ?, ?, ?)"
            store.rows(insert, target, mode, op, json.dumps(ours + more))


def join(store: Store, shards: Sequence[str], campaign: str) -> None:
    """Within a transaction. A line is reached if any shard reached it."""
    joined: dict[str, Reach] = {}
    for file, record in (item for shard in shards for item in store.summary(shard).reach.items()):
        reached = {*record.reached, *joined.get(file, record).reached}
        joined[file] = Reach(record.lines, record.imported, tuple(sorted(reached)))
    for file, record in joined.items():
        store.rows(
            "INSERT OR REPLACE INTO reach VALUES (?, ?, ?)", campaign, file, codec.encoded(record)
        )
