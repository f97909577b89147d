"""Which stored findings are faces of one fault. It is settled on writing, so lists stay quick."""

from __future__ import annotations

import json
import sqlite3
from dataclasses import replace

from convfuzz.store import codec
from convfuzz.triage.faces import folded
from convfuzz.triage.finding import Finding, Status

_SHARING_A_LINE = """SELECT id, fault, record FROM findings INDEXED BY findings_by_line
    WHERE target = ? AND mode = ? AND own_lines IS NOT NULL AND id != ? AND EXISTS (
        SELECT 1 FROM json_each(?) WHERE instr(own_lines, json_quote(value)))
    ORDER BY first_seen, id"""


def file_under_its_fault(connection: sqlite3.Connection, finding: Finding) -> None:
    """Within a transaction. `fault` stays null for a finding that has no other face."""
    lines = json.dumps(finding.own_lines, ensure_ascii=False) if finding.own_lines else None
    update = (
        "UPDATE findings SET own_lines = ?1, fault = NULL WHERE id = ?2 AND own_lines IS NOT ?1"
    )
    connection.execute(update, (lines, finding.id))
    alone = "SELECT 1 FROM findings WHERE id = ? AND fault IS NULL"
    if lines is None or not connection.execute(alone, (finding.id,)).fetchall():
        return
    asked = finding.target, finding.mode, finding.id, lines
    # Statuses change without a write of the record, so a list compares those itself.
    ours = replace(finding, status=Status.NEW)
    for name, fault, record in connection.execute(_SHARING_A_LINE, asked).fetchall():
        if len(folded([codec.decoded(Finding, record), ours])) == 1:
            join = "UPDATE findings SET fault = ? WHERE id IN (?, ?)"
            connection.execute(join, (fault or name, name, finding.id))
            return
