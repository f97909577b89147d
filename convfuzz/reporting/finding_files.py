"""The text files in a finding's folder: the model, a bug report, and a script that replays it."""

from __future__ import annotations

import dataclasses
import math
import pprint
import re
import sys
from pathlib import Path

import onnx

from convfuzz.reporting.bug_report import bug_report
from convfuzz.reporting.builder import finding_report
from convfuzz.targets.target import Target
from convfuzz.triage.finding import Finding
from convfuzz.verdicts import tolerance
from convfuzz.verdicts.kinds import KINDS
from convfuzz.verdicts.reproducers import stored_case
from convfuzz.verdicts.verdict import Kind
from convfuzz_strategies.cases.printing import model_text

_SCRIPT = Path(__file__).with_name("repro_script.py")
_X2PADDLE = Path(__file__).parents[1] / "targets" / "x2paddle_adapter.py"
_EMPTY_SETTINGS = "SETTINGS: dict[str, Any] = {}"
_FILE_NAME = re.compile(r"\w[\w.-]{0,99}")
_IMPORT_SECONDS = 20
_WHOLE_TEXT_BYTES = 20_000


def finding_files(finding: Finding, target: Target) -> dict[str, str]:
    content = finding.reproducer.model
    small = len(content) < _WHOLE_TEXT_BYTES
    text = onnx.printer.to_text(onnx.load_from_string(content)) if small else model_text(content)
    copied = [Path(tolerance.__file__), *[_X2PADDLE] * (target.implementation == "x2paddle")]
    return {
        **{
            f"generated/{name}": text
            for name, text in finding.generated.items()
            if _FILE_NAME.fullmatch(name)
        },
        "model.txt": text + "\n",
        **report_file(finding),
        "repro.py": _script(finding, target),
        **{path.name: path.read_text(encoding="utf-8") for path in copied},
    }


def report_file(finding: Finding) -> dict[str, str]:
    """The one file that changes as more is seen of a finding."""
    return {"report.md": bug_report(finding_report(finding), finding.reproducer)}


def _script(finding: Finding, target: Target) -> str:
    folder, case = (
        finding.seen.versions.get("target", {}).get("folder"),
        stored_case(finding.reproducer),
    )
    held_to = finding.reproducer.tolerance or KINDS[finding.trigger.test].tolerance(
        case, target.tolerances
    )
    shown, runs = finding.showed or (1, 1)
    settings = {
        "target": target.implementation,
        "mode": str(target.mode),
        "test": str(finding.trigger.test),
        "environment": "" if finding.seen.python else sys.prefix,
        "folders": [folder] if folder else [],
        "timeout": target.timeout + _IMPORT_SECONDS,
        "runs": 1 if shown == runs else math.ceil(7 * runs / shown),
        "tolerance": dataclasses.asdict(held_to),
        "unjudged": finding.detail * (held_to.rule == "free" and finding.kind == Kind.VALUE),
        **KINDS[finding.trigger.test].script_settings(case, target),
    }
    filled = _EMPTY_SETTINGS.removesuffix("{}") + pprint.pformat(
        settings, compact=True, sort_dicts=False
    )
    return _SCRIPT.read_text(encoding="utf-8").replace(_EMPTY_SETTINGS, filled)
