"""The text files in a finding's folder: the model, a bug report, and a script that replays it."""

from __future__ import annotations

import pprint
from pathlib import Path

import onnx

from convfuzz.reporting.bug_report import bug_report
from convfuzz.reporting.model import FindingReport
from convfuzz.targets.target import Target
from convfuzz.verdicts.gradients import tolerance_for
from convfuzz.verdicts.invalid import refusal_pattern
from convfuzz.verdicts.reproducers import stored_case
from convfuzz.verdicts.tolerance import TOLERANCES
from convfuzz.verdicts.tolerances import rule_for
from convfuzz.verdicts.verdict import Kind, Reproducer, Test
from convfuzz_strategies.derivatives import fixed_outputs, float_leaves, variables
from convfuzz_strategies.printing import model_text

_SCRIPT = Path(__file__).with_name("repro_script.py")
_X2PADDLE = Path(__file__).parents[1] / "targets" / "x2paddle_adapter.py"
_EMPTY_SETTINGS = "SETTINGS: dict[str, Any] = {}"
_IMPORT_SECONDS = 20
_WHOLE_TEXT_BYTES = 100_000


def finding_files(finding: FindingReport, reproducer: Reproducer, target: Target) -> dict[str, str]:
    content = reproducer.model
    small = len(content) < _WHOLE_TEXT_BYTES
    text = onnx.printer.to_text(onnx.load_from_string(content)) if small else model_text(content)
    files = {"model.txt": text + "\n", "report.md": bug_report(finding, reproducer)}
    if target.implementation == "x2paddle":
        files[_X2PADDLE.name] = _X2PADDLE.read_text(encoding="utf-8")
    return files | {"repro.py": _script(finding, reproducer, target)}


def _script(finding: FindingReport, reproducer: Reproducer, target: Target) -> str:
    folder = finding.versions.get("target", {}).get("folder")
    settings = {
        "target": target.implementation,
        "mode": str(target.mode),
        "test": str(finding.test),
        "folders": [folder] if folder else [],
        "timeout": target.timeout + _IMPORT_SECONDS,
        "tolerances": TOLERANCES | dict(target.tolerances),
    } | _judging(finding, reproducer, target)
    filled = _EMPTY_SETTINGS.removesuffix("{}") + pprint.pformat(settings, sort_dicts=False)
    return _SCRIPT.read_text(encoding="utf-8").replace(_EMPTY_SETTINGS, filled)


def _judging(finding: FindingReport, reproducer: Reproducer, target: Target) -> dict[str, object]:
    """What the script needs to know for the finding's kind of test."""
    case = stored_case(reproducer)
    if finding.test == Test.INVALID:
        return {"refusal": refusal_pattern(target)}
    if finding.test == Test.GRADIENTS:
        fixed, outputs = fixed_outputs(case.model, case.opset), case.model.graph.output
        return {
            "leaves": list(float_leaves(case.model, case.feeds)),
            "variables": variables(case),
            "fixed outputs": [i for i, output in enumerate(outputs) if output.name in fixed],
            "gradient tolerance": tolerance_for(case, target.tolerances),
        }
    return {
        "scaled": rule_for(case) == "scale",
        "fixed values": rule_for(case) != "free",
        "unjudged": finding.detail
        if rule_for(case) == "free" and finding.kind == Kind.VALUE
        else "",
    }
