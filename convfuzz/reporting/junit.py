"""Campaigns as JUnit XML. It holds a failure or an error exactly when the exit status is not 0."""

from __future__ import annotations

from collections.abc import Iterable
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from convfuzz.reporting import words
from convfuzz.reporting.evidence import evidence
from convfuzz.reporting.model import CampaignReport
from convfuzz.triage.sighting import Status

_TOTALS = {"tests": "testcase", "failures": "failure", "errors": "error", "skipped": "skipped"}


def junit(reports: Iterable[CampaignReport]) -> str:
    root = Element("testsuites", name="convfuzz")
    for report in reports:
        _add_suite(root, report)
    for element in (root, *root):
        for attribute, tag in _TOTALS.items():
            element.set(attribute, str(sum(1 for _ in element.iter(tag))))
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{ElementTree.tostring(root, "unicode")}\n'


def _add(parent: Element, tag: str, text: str = "", /, **attributes: str) -> Element:
    """XML has no way to hold most control characters."""
    safe = {name: words.printable(value) for name, value in attributes.items()}
    element = ElementTree.SubElement(parent, tag, safe)
    element.text = words.printable(text) or None
    return element


def _add_suite(root: Element, report: CampaignReport) -> None:
    suite = _add(root, "testsuite", name=f"convfuzz: {report.subject}")
    suite.attrib |= {"timestamp": report.created[:19], "time": f"{report.seconds:.3f}"}
    properties = {
        **{str(status): len(group) for status, group in report.sections.items()},
        "new": len(report.new),
        **report.outcomes.as_json(),
        "campaign": report.campaign,
        "command": report.command,
        **{f"versions.{part}": text for part, text in words.versions(report.versions).items()},
    }
    parent = _add(suite, "properties")
    for name, value in properties.items():
        _add(parent, "property", name=name, value=str(value))

    def case(group: str, name: str) -> Element:
        classname = f"{report.target}.{report.mode}.{group}"
        return _add(suite, "testcase", classname=classname, name=name, time="0")

    for status, findings in report.sections.items():
        for finding in findings:
            element = case(finding.op, f"{status}: {finding.heading} [{finding.id}]")
            if finding.status == Status.NEW:
                text = evidence(finding)
                _add(element, "failure", text, message=finding.heading, type=finding.kind)
            elif finding.status == Status.KNOWN:
                why = finding.on_the_older if report.plan.against else "The baseline accepts it."
                _add(element, "skipped", message=f"known: {why}")
    failing = {op for finding in report.new for op in finding.affects}
    for op in report.plan.names:
        if op in report.not_tested:
            _add(case(op, op), "skipped", message=report.not_tested[op])
        elif report.ops[op].decided and op not in failing:
            _add(case(op, op), "system-out", words.shares(report.ops[op]))
    message = f"{report.conclusion} {report.cause}".strip()
    lines = [message, words.shares(report.outcomes), report.improvement, *report.small_print]
    text = "\n".join(filter(None, lines + report.commonest_refusals))
    if report.exit_status > 1:
        _add(case("campaign", "campaign"), "error", text, message=message)
    _add(suite, "system-out", text)
