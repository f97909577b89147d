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

_PUT_REACH = "INSERT OR REPLACE INTO reach VALUES (?, ?, ?)"
_PUT_CORPUS = "INSERT OR REPLACE INTO corpus VALUES (?, ?, ?, ?)"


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
    """Within a transaction, as all that follows."""
    for file, record in reached.items():
        store.rows(_PUT_REACH, campaign, file, codec.encoded(record))
    for op, answers in cases.items():
        store.rows(_PUT_CORPUS, target.name, target.mode, op, json.dumps(answers))


def copy(store: Store, source: Store) -> None:
    for row in source.rows("SELECT campaign, file, record FROM reach"):
        store.rows("INSERT OR IGNORE INTO reach VALUES (?, ?, ?)", *row)
    for name, mode, op, text in source.rows("SELECT target, mode, op, answers FROM corpus"):
        query = "SELECT answers FROM corpus WHERE (target, mode, op) = (?, ?, ?)"
        ours = [a for (stored,) in store.rows(query, name, mode, op) for a in json.loads(stored)]
        if more := [answers for answers in json.loads(text) if answers not in ours]:
            store.rows(_PUT_CORPUS, name, mode, op, json.dumps(ours + more))
