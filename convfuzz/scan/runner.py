"""Loads autoscan test files as they are, and runs their tests."""

from __future__ import annotations

import contextlib
import os
import sys
import traceback
import types
import unittest
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from convfuzz.campaign.options.settings import Settings
from convfuzz.errors import UsageError
from convfuzz.files import read_text
from convfuzz.scan import scanning
from convfuzz.scan.base import OPConvertAutoScanTest
from convfuzz.scan.configs import randtool
from convfuzz.store.records import Summary

_PROVIDED: dict[str, dict[str, Any]] = {
    "auto_scan_test": {"OPConvertAutoScanTest": OPConvertAutoScanTest},
    "onnxbase": {"randtool": randtool},
}


def scan(files: Sequence[Path], settings: Settings) -> Summary:
    with _silenced(), _provided_modules():
        suites = [_loaded(path, number) for number, path in enumerate(files)]
        with scanning.opened(settings, list(map(str, files))) as current:
            try:
                for path, suite in zip(files, suites, strict=True):
                    _run(path, suite, current)
            except KeyboardInterrupt:
                return current.finish(interrupted=True)
            return current.finish()


def _run(path: Path, suite: unittest.TestSuite, current: scanning.Scan) -> None:
    decided, problems, result = current.decided, len(current.problems), unittest.TestResult()
    suite.run(result)
    for test, trace in (*result.errors, *result.failures):
        cause = trace.strip().rpartition("\n")[2].removeprefix("convfuzz.errors.UsageError: ")
        current.problems.append(f"{test.id().partition('.')[2]} could not run: {cause}")
    if current.decided == decided and len(current.problems) == problems:
        current.problems.append("it has no test that calls run_and_statis")
    current.problems[problems:] = [f"{path}: {problem}" for problem in current.problems[problems:]]


def _loaded(path: Path, number: int) -> unittest.TestSuite:
    source = read_text(path)
    module = sys.modules[f"convfuzz_scan_{number}"] = types.ModuleType(f"convfuzz_scan_{number}")
    module.__file__ = str(path.absolute())
    sys.path.append(str(path.absolute().parent))
    try:
        exec(compile(source, module.__file__, "exec"), vars(module))
    except (Exception, SystemExit) as error:
        lines = [
            f.lineno
            for f in traceback.extract_tb(error.__traceback__)
            if f.filename == module.__file__
        ]
        place = f"{path}, line {lines[-1]}" if lines else path
        raise UsageError(f"cannot load {place}: {type(error).__name__}: {error}") from error
    return unittest.defaultTestLoader.loadTestsFromModule(module)


@contextlib.contextmanager
def _provided_modules() -> Iterator[None]:
    """Being in `sys.modules`, they come before any copy beside a test file."""
    for name, members in _PROVIDED.items():
        sys.modules[name] = types.ModuleType(name)
        vars(sys.modules[name]).update(members)
    try:
        yield
    finally:
        for name in _PROVIDED:
            del sys.modules[name]


@contextlib.contextmanager
def _silenced() -> Iterator[None]:
    """These tests print as they draw, and stdout is for the report."""
    sys.stdout.flush()
    kept = os.dup(1)
    try:
        with open(os.devnull, "w") as nowhere, contextlib.redirect_stdout(nowhere):
            os.dup2(nowhere.fileno(), 1)
            yield
    finally:
        os.dup2(kept, 1)
        os.close(kept)
