"""A campaign as Markdown, short enough for the summary page of a CI job."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from convfuzz.reporting import words
from convfuzz.reporting.bug_report import bullets, escaped, fenced
from convfuzz.reporting.evidence import evidence
from convfuzz.reporting.model import CampaignReport
from convfuzz.triage.sighting import Standing, Status

# GitHub drops a step's summary if it is larger than 1 MB.
_MOST_ROWS = 200
_MOST_SHOWN = 10
_LONGEST_CELL = 300
_LONGEST_EVIDENCE = 6000


def markdown(report: CampaignReport) -> str:
    return "\n\n".join(filter(None, _blocks(report))) + "\n"


def _blocks(report: CampaignReport) -> Iterator[str]:
    yield f"## convfuzz: {escaped(report.subject)}"
    yield f"**{escaped(report.conclusion)}**"
    yield escaped(report.cause)
    yield f"{escaped(words.shares(report.outcomes))}."
    for standing, findings in report.sections.items():
        better = report.improvement * (standing == Standing.FIXED)
        if not findings and not better:
            continue
        heading = report.headings[standing] + f" ({len(findings)})" * bool(findings)
        table = _table(("Id", "Kind", "Finding"), [(f.id, f.kind, f.heading) for f in findings])
        if standing == Standing.KNOWN:
            yield _folded(heading, table)
        else:
            yield from (f"### {heading}", table, escaped(better))
        for finding in findings[:_MOST_SHOWN] if standing.status == Status.NEW else ():
            text = evidence(finding)[:_LONGEST_EVIDENCE]
            yield _folded(f"Reproducer of {finding.id}", fenced(text))
    if idle := list(report.not_tested.items()):
        heading = f"{words.counted(len(idle), 'op')} decided nothing"
        yield _folded(heading, _table(("Op", "Why"), idle))
    if refusals := [(f"{count:,}", why) for why, count in report.refusals.items()]:
        yield _folded("Why cases were unsupported", _table(("Cases", "Why"), refusals))
    yield "### Campaign"
    yield bullets(report.small_print[:_MOST_ROWS])
    yield f"{escaped(report.campaign)}, {report.state} after {report.seconds:.0f} s:"
    yield fenced(report.command)
    yield _table(("Part", "Versions"), list(words.versions(report.versions).items()))


def _folded(heading: str, body: str) -> str:
    return f"<details><summary>{escaped(heading)}</summary>\n\n{body}\n\n</details>"


def _table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    cells = ([escaped(cell[:_LONGEST_CELL]) for cell in row] for row in rows[:_MOST_ROWS])
    lines = [f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *cells)]
    if len(rows) > _MOST_ROWS:
        lines += ["", f"`convfuzz report` has the other {len(rows) - _MOST_ROWS:,}."]
    return "\n".join(lines) if rows else ""
