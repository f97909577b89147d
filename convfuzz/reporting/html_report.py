"""A campaign as one HTML file, which needs no server, script or other file."""

from __future__ import annotations

from collections.abc import Iterator

import jinja2

from convfuzz.reporting import words
from convfuzz.reporting.evidence import evidence
from convfuzz.reporting.model import CampaignReport, by_op, cell_state
from convfuzz.triage.sighting import Status
from convfuzz.verdicts.verdict import Counts


def templates(package: str) -> jinja2.Environment:
    """Those in a package's folder templates/, in which users' text stays text."""
    return jinja2.Environment(
        loader=jinja2.PackageLoader(package),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )


def html_report(report: CampaignReport) -> str:
    def cells(op: str) -> Iterator[tuple[int, str, Counts]]:
        findings = [finding for finding in report.findings if op in finding.affects]
        for opset in report.plan.opsets:
            counts = report.opsets.get(op, {}).get(opset, Counts())
            statuses = {finding.status for finding in findings if opset in finding.opsets}
            state = cell_state(counts, report.ops[op], statuses)
            yield opset, "new" if Status.NEW in statuses else state, counts

    # In this order, an op is linked to its first new finding.
    links = {op: f.id for f in reversed(report.new + report.findings) for op in f.affects}
    page = templates("convfuzz.reporting").get_template("report.html")
    text = page.render(
        report=report, words=words, evidence=evidence, cells=cells, links=links, by_op=by_op
    )
    return words.printable(text)
