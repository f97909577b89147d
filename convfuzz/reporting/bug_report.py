"""A finding as a Markdown bug report, ready to paste into a converter's issue tracker."""

from __future__ import annotations

import re
from collections.abc import Iterable

from convfuzz.reporting import words
from convfuzz.reporting.evidence import history, models_text, place_text, tensors_text
from convfuzz.reporting.model import FindingReport
from convfuzz.verdicts.verdict import Reproducer


def escaped(text: str) -> str:
    """Text that Markdown shows as it is, on one line, also within a table."""
    text = re.sub(r"([\\`*_\[\]|#~$!@]|:(?! ))", r"\\\1", " ".join(words.printable(text).split()))
    return text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def fenced(text: str) -> str:
    fence = "`" * max(3, *(len(run) + 1 for run in re.findall("`+", text)), 0)
    return f"{fence}\n{words.printable(text).rstrip()}\n{fence}"


def bullets(lines: Iterable[str]) -> str:
    return "\n".join(f"- {escaped(line[:1000])}" for line in lines)


def bug_report(finding: FindingReport, reproducer: Reproducer) -> str:
    agreed = [oracle for oracle, note in finding.oracles.items() if note == "answered"]
    basis = " and ".join("onnx.reference" if name == "reference" else name for name in agreed)
    sections = [
        f"# {escaped(finding.title)}",
        escaped(f"Target: {finding.target}, {finding.mode} mode. {finding.seen_with}"),
        "## What happens",
        finding.detail and fenced(finding.detail),
        *map(escaped, history(finding)),
        "## Model",
        fenced(models_text(reproducer)),
        "## Inputs and results",
        fenced(tensors_text(reproducer)),
        f"The expected results come from {basis}{' alone' * (len(agreed) == 1)}." * bool(agreed),
        *(["## Where to look", fenced(place_text(finding))] if finding.locations else []),
        *(["## Trace", fenced(finding.trace[-3000:])] if finding.trace else []),
        "## To reproduce",
        "Run `python repro.py` in the attached folder. It needs only the converter.",
        "## Versions",
        bullets(f"{part}: {text}" for part, text in words.versions(finding.versions).items()),
    ]
    return "\n\n".join(filter(None, sections)) + "\n"
