"""A campaign as Markdown, short enough for the summary page of a CI job."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from convfuzz.reporting import outline, words
from convfuzz.reporting.bug_report import escaped, fenced
from convfuzz.store.records import Summary
from convfuzz.triage.finding import Status

# GitHub drops a step's summary if it is larger than 1 MB.
_MOST_ROWS = 200
_MOST_SHOWN = 10
_LONGEST_CELL = 300
_LONGEST_EVIDENCE = 6000


def markdown(summary: Summary, reproducer_of: outline.Reproducers) -> str:
    return "\n\n".join(filter(None, _blocks(summary, reproducer_of))) + "\n"


def _blocks(summary: Summary, reproducer_of: outline.Reproducers) -> Iterator[str]:
    yield f"## convfuzz: {escaped(outline.subject(summary))}"
    yield f"**{escaped(words.conclusion(summary))}**"
    yield f"{escaped(outline.shares(summary.progress.outcomes))}."
    for status, sightings in outline.sections(summary).items():
        if not sightings:
            continue
        heading = f"{status.capitalize()} ({len(sightings)})"
        rows = [(s.finding.id, s.finding.kind, outline.title(s)) for s in sightings]
        table = _table(("Id", "Kind", "Finding"), rows)
        yield _folded(heading, table) if status == Status.KNOWN else f"### {heading}\n\n{table}"
        for sighting in sightings[:_MOST_SHOWN] if status == Status.NEW else ():
            text = outline.evidence(sighting, reproducer_of)[:_LONGEST_EVIDENCE]
            yield _folded(f"Reproducer of {sighting.finding.id}", fenced(text))
    if idle := outline.idle_reasons(summary):
        table = _table(("Op", "Why"), list(idle.items()))
        yield _folded(f"{words.counted(len(idle), 'op')} decided nothing", table)
    yield "### Campaign"
    yield "\n".join(f"- {escaped(line[:1000])}" for line in outline.remarks(summary)[:_MOST_ROWS])
    yield f"{escaped(summary.id)}, {summary.state} after {summary.progress.seconds:.0f} s:"
    yield fenced(words.command_line(summary.plan))
    yield _table(("Part", "Versions"), list(outline.versions(summary).items()))


def _folded(heading: str, body: str) -> str:
    return f"<details><summary>{escaped(heading)}</summary>\n\n{body}\n\n</details>"


def _table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    cells = ([escaped(cell[:_LONGEST_CELL]) for cell in row] for row in rows[:_MOST_ROWS])
    lines = [f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *cells)]
    if len(rows) > _MOST_ROWS:
        lines += ["", f"`convfuzz report` has the other {len(rows) - _MOST_ROWS:,}."]
    return "\n".join(lines) if rows else ""
