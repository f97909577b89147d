"""A campaign's verdict as an assertion, for tests written with `convfuzz_strategies`."""

from __future__ import annotations

import atexit
import contextlib
import functools
import os
import pkgutil
import sys
import threading
import traceback
import unittest
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from types import TracebackType
from typing import Any, NoReturn, cast

import hypothesis
import onnx

from convfuzz.baseline.file import Baseline, read_baseline
from convfuzz.baseline.gate import Accepted, Gate, subject_of
from convfuzz.campaign.engine.replay import replay
from convfuzz.campaign.options.settings import read_settings
from convfuzz.reporting.builder import finding_report
from convfuzz.reporting.evidence import evidence
from convfuzz.sandbox.process import CallError, Sandbox
from convfuzz.store import database, folders
from convfuzz.store.records import Plan
from convfuzz.targets.service import Service
from convfuzz.targets.target import Target
from convfuzz.triage.describing import unshrunk
from convfuzz.triage.sighting import Status
from convfuzz.verdicts.judge import Judge
from convfuzz.verdicts.kinds import KINDS
from convfuzz.verdicts.verdict import Outcome, Test, Verdict
from convfuzz_strategies.cases.concrete import case_of
from convfuzz_strategies.cases.printing import array_text
from convfuzz_strategies.drawing.graph import Case
from convfuzz_strategies.public import ModelCase

__all__ = ["assert_converts", "assert_fixed", "stored_findings"]

Prepare = Callable[[onnx.ModelProto], Callable[..., Any]]

_LOCK = threading.Lock()
_REPLAYING: dict[tuple[int, str], Judge] = {}


def assert_converts(
    prepare: Prepare | str,
    case: ModelCase,
    *,
    python: str | os.PathLike[str] | None = None,
    mode: str | None = None,
    baseline: str | os.PathLike[str] | None = None,
) -> None:
    """Raise AssertionError if the converter is wrong on the case, or fails on it.

    A callable runs in this process. A name, as `--target` takes it, runs in a sandbox, under the
    interpreter `python` if one is given. A case that is unsupported or undecided is no pass:
    Hypothesis draws another, and any other test is skipped. A failure that `baseline` makes known
    raises nothing; a callable then runs in a sandbox too, under the name that imports it.
    """
    __tracebackhide__ = True
    if not isinstance(prepare, str) and (python or mode):
        raise TypeError("python and mode need a target's name, such as 'module:prepare'")
    judged = case.drawn or case_of(case.model, case.inputs)
    with _LOCK:
        if baseline and not isinstance(prepare, str):
            prepare = _name_of(prepare, _baseline(os.path.abspath(baseline)))
        if isinstance(prepare, str):
            judge = _judge(os.getpid(), prepare, os.fspath(python) if python else None, mode)
        else:
            judge = _judge(os.getpid(), None)
            judge.sandbox = cast(Sandbox, _InProcess(prepare))
        verdict = KINDS[Test.VALUES].examine(judge, judged)
        if baseline:
            verdict = _behind(_gate(judge, os.path.abspath(baseline)), judged, verdict)
    if verdict.outcome == Outcome.FAIL:
        raise AssertionError(_report(case, verdict))
    if verdict.outcome != Outcome.PASS:
        _give_up(verdict)


def stored_findings(out: str | os.PathLike[str] = "reports") -> list[str]:
    """The folders of the findings in a store, or in a folder into which some were copied."""
    root = Path(out)
    records = (*root.glob(f"findings/*/{folders.RECORD}"), *root.glob(f"*/{folders.RECORD}"))
    if not root.is_dir():
        raise FileNotFoundError(f"there is no folder {root}")
    if not records and not (root / database.FILE).is_file():
        raise FileNotFoundError(f"{root} is neither a store nor holds the folder of any finding")
    return sorted(str(record.parent) for record in records)


def assert_fixed(
    finding: str | os.PathLike[str],
    target: str | None = None,
    *,
    python: str | os.PathLike[str] | None = None,
) -> None:
    """Raise AssertionError if the finding in this folder still fails, by default on its own target.

    All calls for one target share a sandbox. A finding that cannot be tested skips the test.
    """
    __tracebackhide__ = True
    stored = folders.read(Path(finding))
    settings = read_settings().overridden(target=target, target_python=python and os.fspath(python))
    chosen = settings.target_of(stored)
    with _LOCK:
        if (key := (os.getpid(), repr(chosen))) not in _REPLAYING:
            _REPLAYING[key] = Judge(chosen).__enter__()
            atexit.register(_REPLAYING[key].close)
        result = replay(_REPLAYING[key], stored)
    replayed = result.replayed
    if replayed.outcome == Outcome.FAIL or result.is_news:
        shown = replace(result.owner or replayed.as_it_shows, path=stored.path)
        raise AssertionError(
            f"{shown.title}\n\n{evidence(finding_report(shown), shown.reproducer)}"
        )
    if replayed.outcome != Outcome.PASS:
        raise unittest.SkipTest(f"{replayed.outcome}: {replayed.message}")


@functools.cache
def _baseline(path: str) -> Baseline:
    return read_baseline(Path(path), required=True)


def _name_of(prepare: Prepare, baseline: Baseline) -> str:
    """A baseline holds for a target's name."""
    for name in dict.fromkeys(record.target for record in baseline.records):
        with contextlib.suppress(AttributeError, ValueError):
            if name.partition(":")[0] in sys.modules and pkgutil.resolve_name(name) is prepare:
                return name
    raise TypeError("the baseline does not know this function; give the name that --target took")


@functools.cache
def _gate(judge: Judge, baseline: str) -> Gate:
    plan = Plan((), judge.target, (), (), seed=0)
    gate = Gate(judge, Accepted.in_campaign(_baseline(baseline), plan))
    atexit.register(gate.close)
    return gate


def _behind(gate: Gate, case: Case, verdict: Verdict) -> Verdict:
    """The verdict as a campaign would count it, and a pass for a failure that is known."""
    verdict = gate.if_worse(subject_of(case), Test.VALUES, case, verdict) or verdict
    if verdict.outcome != Outcome.FAIL:
        return verdict
    finding = gate.weighed(unshrunk(gate.judge.target, Test.VALUES, case, verdict), verdict)
    if regression := finding.seen.regression:
        before = f"The accepted converter {regression.before}"
        return replace(verdict, detail=f"{verdict.detail}\n{before}")
    return Verdict(Outcome.PASS) if finding.status == Status.KNOWN else verdict


@functools.cache
def _judge(
    process: int, name: str | None, python: str | None = None, mode: str | None = None
) -> Judge:
    """One for each target, until this process ends. Without a name, it is for callables."""
    settings = read_settings()
    if name is None:
        tolerances = {str(dtype): error for dtype, error in settings.tolerances.items()}
        judge = Judge(Target(tolerances=tolerances), sandbox=cast(Sandbox, _InProcess()))
    else:
        target = settings.overridden(target=name, target_python=python, mode=mode).chosen_target()
        # pytest may have put the plugin's folder on the path of this process alone.
        judge = Judge(target if python else replace(target, last_folders=tuple(sys.path)))
    atexit.register(judge.close)
    return judge.__enter__()


class _InProcess:
    """Stands where a target's sandbox would, so that closures, mocks and debuggers work."""

    def __init__(self, prepare: Prepare | None = None) -> None:
        self._prepare = prepare

    def call(self, method: str, *arguments: Any, timeout: float) -> Any:
        assert self._prepare is not None
        try:
            return getattr(Service(self._prepare), method)(*arguments)
        except NotImplementedError as error:
            return CallError("unsupported", str(error))
        except Exception as error:
            trace = "".join(traceback.format_exception(type(error), error, _past_our_frames(error)))
            return CallError("raised", str(error), type(error).__name__, trace=trace)

    def wait_until_ready(self) -> None:
        """There is no process to wait for, to refresh or to close."""

    refresh = close = wait_until_ready


def _past_our_frames(error: Exception) -> TracebackType | None:
    """The traceback from where it enters the converter."""
    entry = error.__traceback__
    while entry and entry.tb_frame.f_globals["__name__"] in (__name__, Service.__module__):
        entry = entry.tb_next
    return entry


def _report(case: ModelCase, verdict: Verdict) -> str:
    case.reported.add(text := str(case))
    lines = [verdict.detail, "", text]
    for side, arrays in (("expected", verdict.expected), ("actual", verdict.actual)):
        lines += [f"{side} {array_text(array)}" for array in arrays or ()]
    return "\n".join([*lines, verdict.trace]).rstrip()


def _give_up(verdict: Verdict) -> NoReturn:
    if hypothesis.currently_in_test_context():
        hypothesis.event(f"convfuzz: {verdict.outcome}")
        hypothesis.reject()
    raise unittest.SkipTest(f"{verdict.outcome}: {verdict.detail}")
