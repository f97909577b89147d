"""A finding's model, inputs and results as plain text."""

from __future__ import annotations

import itertools
import textwrap

import numpy as np
import onnx

from convfuzz.reporting import words
from convfuzz.reporting.builder import reproducer_of
from convfuzz.reporting.model import ListedFinding
from convfuzz.triage.sighting import Location
from convfuzz.verdicts.verdict import Reproducer
from convfuzz_strategies.cases.concrete import fed_inputs
from convfuzz_strategies.cases.printing import array_text, model_text

_DETAIL_LINES = 12
_MODELS = 2


def evidence(finding: ListedFinding, reproducer: Reproducer | None = None) -> str:
    """All that shows the fault, and how to see it again. By default, from the finding's folder."""
    reproducer = reproducer or reproducer_of(finding)
    parts = [models_text(reproducer), tensors_text(reproducer)] if reproducer else []
    lines = [*finding.detail.strip()[:2000].splitlines()[:_DETAIL_LINES], finding.seen_with]
    lines += history(finding)
    lines += [f"It was: {finding.changed_from}"] * bool(finding.changed_from)
    lines += [f"The same fault also gives {other.id}  {other.title}" for other in finding.also]
    lines += ["Only one oracle could answer this case."] * finding.lone_oracle
    parts += [place_text(finding), "\n".join([*lines, words.replay_command(finding.path)])]
    return "\n\n".join(filter(None, parts))


def history(finding: ListedFinding) -> list[str]:
    lines = finding.on_the_older, finding.since and f"First bad commit: {finding.since}"
    return list(filter(None, lines))


def dedented(at: Location) -> list[tuple[int, str]]:
    """The source lines of a place, each with its number."""
    source = textwrap.dedent("\n".join(at.source.values())).split("\n")
    return list(zip(at.source, source, strict=False))


def place_text(finding: ListedFinding) -> str:
    """The likeliest place with its source lines, and the next two."""
    lines: list[str] = []
    for at in finding.locations[:3]:
        lines.append(
            f"{'or' if lines else 'Look at'} {at.function or 'the module'}, {at.file}:{at.line}"
        )
        for number, text in dedented(at) if len(lines) == 1 else ():
            lines.append(f"{'>' if number == at.line else ' '} {number:4}  {text}".rstrip())
    return "\n".join(lines)


def models_text(reproducer: Reproducer) -> str:
    """With the models that must run before it."""
    earlier = [f"First run:\n{model_text(other.model)}" for other in reproducer.before[-_MODELS:]]
    return "\n\nThen:\n".join([*earlier, model_text(reproducer.model)])


def tensors_text(reproducer: Reproducer) -> str:
    """A line for each input, then for each expected and actual result in turn."""
    model = onnx.ModelProto.FromString(reproducer.model)
    calls = [*(call.inputs for call in reproducer.earlier_calls), reproducer.inputs]
    rows: list[tuple[str, np.ndarray]] = []
    for number, inputs in enumerate(calls, 1):
        call = f"call {number}, " * (len(calls) > 1)
        rows += zip((f"{call}input {info.name}" for info in fed_inputs(model)), inputs, strict=True)
    pairs = list(itertools.zip_longest(reproducer.expected, reproducer.actual or ()))
    for index, pair in enumerate(pairs):
        suffix = f" {index}" if len(pairs) > 1 else ""
        sides = zip(("expected", "actual"), pair, strict=True)
        rows += [(side + suffix, array) for side, array in sides if array is not None]
    width = max((len(label) for label, _ in rows), default=0)
    return "\n".join(f"{label:{width}}  {array_text(array)}" for label, array in rows)
