"""Small pieces of text that every kind of report shares."""

from __future__ import annotations

import itertools
import shlex
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import onnx

from convfuzz.store.records import Plan, State, Summary
from convfuzz.targets.target import Mode, Target
from convfuzz.triage.finding import Finding
from convfuzz.verdicts.verdict import Reproducer, Test
from convfuzz_strategies.concrete import fed_inputs
from convfuzz_strategies.schemas import OPSETS, PADDLE_DTYPES

_LONGEST_LINE = 400
_MOST_LINES = 80


def spans(numbers: Iterable[int]) -> str:
    """7, 8, 9 and 13 as "7-9,13"."""
    runs = itertools.groupby(enumerate(sorted(set(numbers))), lambda item: item[1] - item[0])
    groups = [[number for _, number in run] for _, run in runs]
    return ",".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in groups)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def printable(text: str) -> str:
    """Without control characters, with which a name or a message could drive a terminal."""
    return "".join(c if c.isprintable() or c in "\n\t" else ascii(c)[1:-1] for c in text)


def model_text(content: bytes) -> str:
    """In ONNX's text format, with large weights and long graphs cut short."""
    model = onnx.ModelProto.FromString(content)
    for tensor in model.graph.initializer:
        if len(tensor.raw_data) > 4096:
            tensor.raw_data = tensor.raw_data[:64]
            tensor.dims[:] = [64 // onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type).itemsize]
            tensor.name += " (first values)"
    lines = onnx.printer.to_text(model).splitlines()
    body = lines.index(">") + 1 if ">" in lines else 0
    lines[:body] = ["<" + " ".join(line.strip() for line in lines[1 : body - 1]) + ">"][:body]
    shown = [line if len(line) <= _LONGEST_LINE else line[:_LONGEST_LINE] + "..." for line in lines]
    return "\n".join(shown[:_MOST_LINES] + ["..."] * (len(shown) > _MOST_LINES))


def array_text(array: np.ndarray) -> str:
    values = array.astype(np.float32) if array.dtype.name == "bfloat16" else array
    text = np.array2string(values, 10_000, separator=", ", threshold=24, floatmode="unique")
    return f"{array.dtype}{list(array.shape)} {' '.join(text.split())[:_LONGEST_LINE]}"


def tensor_lines(reproducer: Reproducer) -> list[tuple[str, str]]:
    """A label and a text for each input, then for each expected and actual result in turn."""
    model = onnx.ModelProto.FromString(reproducer.model)
    inputs = zip(fed_inputs(model), reproducer.inputs, strict=True)
    lines = [(f"input {info.name}", array_text(array)) for info, array in inputs]
    pairs = list(itertools.zip_longest(reproducer.expected, reproducer.actual or ()))
    for index, pair in enumerate(pairs):
        suffix = f" {index}" if len(pairs) > 1 else ""
        sides = zip(("expected", "actual"), pair, strict=True)
        lines += [(side + suffix, array_text(array)) for side, array in sides if array is not None]
    return lines


def affected(finding: Finding) -> str:
    parts = [f"opsets {spans(finding.opsets)}"]
    parts += [", ".join(finding.dtypes)] * bool(finding.dtypes)
    parts += [f"ops {', '.join(finding.affects)}"] * (len(finding.affects) > 1)
    return "; ".join(parts)


def replay_command(path: str) -> str:
    folder = Path(path)
    shown = folder.relative_to(Path.cwd()) if folder.is_relative_to(Path.cwd()) else folder
    return f"convfuzz replay {shlex.quote(str(shown))}"


def command_line(plan: Plan) -> str:
    """The command that runs the same campaign."""
    target = plan.target
    flags = {
        "--target": target.name != "builtin" and target.name,
        "--mode": target.mode != Mode.EAGER and target.mode,
        "--test": plan.tests != (Test.VALUES,) and ",".join(plan.tests),
        "--opset": not plan.model and plan.opsets != OPSETS and spans(plan.opsets),
        "--dtypes": plan.dtypes != PADDLE_DTYPES and ",".join(plan.dtypes),
        "--max-examples": plan.max_examples,
        "--time": plan.seconds and f"{plan.seconds:g}s",
        "--case-timeout": not plan.model and target.timeout != Target.timeout and target.timeout,
        "--shard": plan.shard[1] > 1 and "{}/{}".format(*plan.shard),
        "--seed": str(plan.seed),
    }
    subject = ["run", *(["--all"] if plan.everything else plan.names), *["--graphs"] * plan.graphs]
    given = (str(word) for flag, value in flags.items() if value for word in (flag, value))
    if plan.model:
        subject = ["scan", *plan.scanned] if plan.scanned else ["check", plan.model]
    return shlex.join(["convfuzz", *subject, *given])


def conclusion(summary: Summary) -> str:
    """One line that never lets a run which tested nothing look like a pass."""
    known, outcomes = len(summary.findings) - len(summary.new), summary.progress.outcomes
    others = [f"{known} known"] * bool(known) + [f"{len(summary.fixed)} fixed"] * bool(
        summary.fixed
    )
    aside = f" ({', '.join(others)})" if others else ""
    stopped = summary.state not in (State.DONE, State.FAILED)
    opening = f"{summary.state.capitalize()}: " if stopped else ""
    if summary.new:
        return f"{opening}{counted(len(summary.new), 'new finding')}{aside}."
    if summary.state == State.FAILED:
        return "Not tested in full." if summary.plan.scanned else "The campaign could not finish."
    if not outcomes.decided:
        return f"{opening}Nothing was tested: no case was decided."
    if summary.idle_ops and not summary.plan.everything:
        return f"{opening}Not tested: {', '.join(summary.idle_ops)} decided no case."
    return f"{opening}No new findings in {counted(outcomes.decided, 'decided case')}{aside}."


def idle_reasons(summary: Summary) -> dict[str, str]:
    """Why each op that decided nothing did not."""
    progress, reasons = summary.progress, {}
    for op in summary.idle_ops:
        counts = progress.of_op(op)
        state = "unsupported" if counts.unsupported >= counts.undecided else "undecided"
        reason = progress.reasons.get(op, "")
        reasons[op] = f"{state}: {reason}" if counts.total else reason or "no time was left for it"
    return reasons
