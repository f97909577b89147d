"""What is known of a target, op by op and opset by opset."""

from __future__ import annotations

import collections
import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from fastapi import APIRouter

from convfuzz.campaign.engine.builders import opset_groups
from convfuzz.campaign.options import arguments
from convfuzz.reporting.model import cell_state
from convfuzz.store import queries
from convfuzz.store.store import Store
from convfuzz.targets.target import Mode
from convfuzz.triage.sighting import Status
from convfuzz.verdicts.verdict import Counts
from convfuzz_server import schemas
from convfuzz_server.rendering import family_label
from convfuzz_server.routes.campaigns import families
from convfuzz_server.schemas import Cell
from convfuzz_server.workspace import Here, Stored
from convfuzz_strategies.drawing.schemas import OPSETS

Show = Literal["tried", "failing", "different", "all"]
Map = dict[str, dict[int, Cell]]

router = APIRouter(tags=["Coverage"])


@dataclass(frozen=True)
class Row:
    op: str
    sides: list[Mapping[int, Cell]]


@functools.cache
def _opsets(op: str) -> list[int]:
    return sorted(opset for group in opset_groups(op, OPSETS) for opset in group)


def heat_map(store: Store, target: str, mode: Mode) -> Map:
    counted, nothing = queries.coverage(store, target, mode), (None, Counts())
    rows = collections.defaultdict[str, Counts](Counts)
    for (op, _), (_, counts) in counted.items():
        rows[op] += counts
    failing = queries.cells_with(store, target, mode, (Status.NEW, Status.KNOWN))
    fixed = queries.cells_with(store, target, mode, (Status.FIXED,))
    # A trigger may hold in opsets that its finding does not list.
    sound = {op for op, _ in fixed} - {op for op, _ in failing}

    def cell(place: tuple[str, int]) -> Cell:
        (campaign, counts), is_open = counted.get(place, nothing), place in failing
        mended = bool(counts.failed) and not is_open and (place in fixed or place[0] in sound)
        state = "pass" if mended else cell_state(counts, rows[place[0]], [Status.NEW] * is_open)
        return Cell(state, counts, is_open, mended, campaign)

    ops = (op for family in families().values() for op in family)
    return {op: {opset: cell((op, opset)) for opset in _opsets(op)} for op in ops}


@router.get("/coverage")
def read_coverage(
    workspace: Here, store: Stored, target: schemas.Word | None = None, mode: Mode = Mode.EAGER
) -> schemas.Coverage:
    """The heat map of a target; by default, of the default one."""
    target = target or workspace.targets[0]
    return schemas.Coverage(target=target, mode=mode, ops=heat_map(store, target, mode))


def _shown(row: Row, show: Show) -> bool:
    columns = [{side[opset].state for side in row.sides} for opset in row.sides[0]]
    if show == "different":
        return any(len(states - {"untried"}) > 1 for states in columns)
    states = {state for column in columns for state in column}
    return {"all": True, "failing": "fail" in states, "tried": bool(states - {"untried"})}[show]


def overlap(maps: Sequence[Map]) -> bool:
    """Whether some cell was tried on every side."""
    places = ((op, opset) for op, cells in maps[0].items() for opset in cells)
    return any(all(side[op][n].state != "untried" for side in maps) for op, n in places)


def grouped_rows(maps: Sequence[Map], text: str, show: Show) -> dict[str, list[Row]]:
    """By family. `text` holds words, of which one must be in the op's or the family's name."""
    words, groups = arguments.words(text.lower()) or [""], {}
    for family, ops in families().items():
        labels = {op: f"{op} {family} {family_label(family)}".lower() for op in ops}
        named = (op for op in ops if any(word in labels[op] for word in words))
        rows = (Row(op, [side[op] for side in maps]) for op in named)
        if kept := [row for row in rows if _shown(row, show)]:
            groups[family] = kept
    return groups
