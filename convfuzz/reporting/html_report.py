"""A campaign as one HTML file, which needs no server, script or other file."""

from __future__ import annotations

import functools
from dataclasses import dataclass

import jinja2

from convfuzz.reporting import outline, words
from convfuzz.store.records import Summary
from convfuzz.triage.finding import Status
from convfuzz.verdicts.verdict import Counts

_MARKS = {"new": "!", "fail": "x", "pass": "✓", "unsupported": "-", "undecided": "?", "untried": ""}
_LEGEND = {"new": "new finding", "fail": "other failures", "untried": "no cases"}


@dataclass(frozen=True)
class _Row:
    op: str
    cells: list[tuple[int, str, Counts]]
    """Each opset, with its state and its counts."""
    counts: Counts
    finding: str | None
    """The id of the op's first finding."""


def html_report(summary: Summary, reproducer_of: outline.Reproducers) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    page = environment.get_template("report.html").render(
        summary=summary,
        outline=outline,
        words=words,
        evidence=functools.partial(outline.evidence, reproducer_of=reproducer_of),
        rows=_heat_map(summary),
        marks=_MARKS,
        legend=_LEGEND,
    )
    return words.printable(page)


def _heat_map(summary: Summary) -> list[_Row]:
    progress, rows = summary.progress, []
    for op in sorted({*summary.plan.names, *progress.cells}):
        sightings = [s for s in summary.findings if op in s.finding.affects]
        sightings.sort(key=lambda sighting: sighting.status != Status.NEW)
        # The reverse order lets a new finding win over a known one in the same opset.
        statuses = {opset: s.status for s in reversed(sightings) for opset in s.finding.opsets}
        counted, cells = progress.cells.get(op, {}), []
        for opset in summary.plan.opsets:
            counts = counted.get(opset, Counts())
            cells.append((opset, _state(counts, statuses.get(opset)), counts))
        first = sightings[0].finding.id if sightings else None
        rows.append(_Row(op, cells, progress.of_op(op), first))
    return rows


def _state(counts: Counts, finding: Status | None) -> str:
    """A finding's opsets fail even where the few cases that were drawn missed it."""
    if counts.total and not counts.decided:
        return "unsupported" if counts.unsupported >= counts.undecided else "undecided"
    if finding == Status.NEW:
        return "new"
    if finding or counts.failed:
        return "fail"
    return "pass" if counts.passed else "untried"
