"""Campaigns as JUnit XML. It holds a failure or an error exactly when the exit status is not 0."""

from __future__ import annotations

from collections.abc import Iterable
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from convfuzz.reporting import outline, words
from convfuzz.store.records import Summary
from convfuzz.triage.finding import Status

_TOTALS = {"tests": "testcase", "failures": "failure", "errors": "error", "skipped": "skipped"}


def junit(summaries: Iterable[Summary], reproducer_of: outline.Reproducers) -> str:
    root = Element("testsuites", name="convfuzz")
    for summary in summaries:
        _add_suite(root, summary, reproducer_of)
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


def _add_suite(root: Element, summary: Summary, reproducer_of: outline.Reproducers) -> None:
    plan, progress = summary.plan, summary.progress
    suite = _add(root, "testsuite", name=f"convfuzz: {outline.subject(summary)}")
    suite.attrib |= {"timestamp": summary.created[:19], "time": f"{progress.seconds:.3f}"}
    _add_properties(_add(suite, "properties"), summary)

    def case(group: str, name: str) -> Element:
        classname = f"{plan.target.name}.{plan.target.mode}.{group}"
        return _add(suite, "testcase", classname=classname, name=name, time="0")

    for status, sightings in outline.sections(summary).items():
        for sighting in sightings:
            finding, title = sighting.finding, outline.title(sighting)
            element = case(finding.op, f"{status}: {title} [{finding.id}]")
            if status == Status.NEW:
                text = outline.evidence(sighting, reproducer_of)
                _add(element, "failure", text, message=title, type=finding.kind)
            elif status == Status.KNOWN:
                _add(element, "skipped", message="known: the baseline accepts it")
    failing = {op for sighting in summary.new for op in sighting.finding.affects}
    idle = outline.idle_reasons(summary)
    for op in plan.names:
        counts = progress.of_op(op)
        if op in idle:
            _add(case(op, op), "skipped", message=idle[op])
        elif counts.decided and op not in failing:
            _add(case(op, op), "system-out", outline.shares(counts))
    lines = [words.conclusion(summary), outline.shares(progress.outcomes)]
    lines += outline.remarks(summary)
    if summary.exit_status > 1:
        _add(case("campaign", "campaign"), "error", "\n".join(lines), message=lines[0])
    _add(suite, "system-out", "\n".join(lines))


def _add_properties(parent: Element, summary: Summary) -> None:
    properties = {
        **{str(status): len(group) for status, group in outline.sections(summary).items()},
        **summary.progress.outcomes.as_json(),
        "campaign": summary.id,
        "command": words.command_line(summary.plan),
        **{f"versions.{part}": text for part, text in outline.versions(summary).items()},
    }
    for name, value in properties.items():
        _add(parent, "property", name=name, value=str(value))
