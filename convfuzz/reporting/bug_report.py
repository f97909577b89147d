"""A finding as a Markdown bug report, ready to paste into a converter's issue tracker."""

from __future__ import annotations

import re

from convfuzz.reporting import words
from convfuzz.triage.finding import Found


def escaped(text: str) -> str:
    """Text that Markdown shows as it is, on one line, also within a table."""
    text = re.sub(r"([\\`*_\[\]|#~$!@]|:(?! ))", r"\\\1", " ".join(words.printable(text).split()))
    return text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def fenced(text: str) -> str:
    fence = "`" * max(3, *(len(run) + 1 for run in re.findall("`+", text)), 0)
    return f"{fence}\n{words.printable(text).rstrip()}\n{fence}"


def bug_report(found: Found) -> str:
    finding, reproducer = found.finding, found.reproducer
    agreed = [oracle for oracle, note in finding.oracles.items() if note == "answered"]
    basis = " and ".join("onnx.reference" if name == "reference" else name for name in agreed)
    sections = [
        f"# {escaped(finding.title)}",
        f"Target: {escaped(finding.target)}, {finding.mode} mode. "
        f"Seen with {escaped(words.affected(finding))}.",
        "## What happens",
        fenced(finding.detail),
        "## Model",
        fenced(words.model_text(reproducer.model)),
        "## Inputs and results",
        fenced("\n".join(f"{label}: {text}" for label, text in words.tensor_lines(reproducer))),
        f"The expected results come from {basis}{' alone' * (len(agreed) == 1)}." * bool(agreed),
        *(["## Trace", fenced(finding.trace[-3000:])] if finding.trace else []),
        "## To reproduce",
        "Run `python repro.py` in the attached folder. It needs only the converter.",
        "## Versions",
        "\n".join(
            f"- {part}: "
            + escaped(", ".join(f"{k} {v}" for k, v in names.items() if k != "folder"))
            for part, names in finding.versions.items()
        ),
    ]
    return "\n\n".join(filter(None, sections)) + "\n"
