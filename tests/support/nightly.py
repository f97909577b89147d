"""Campaigns on switchable.py and commands within this process, to spare each its start-up."""

import atexit
import contextlib
import functools
import io
import os
import sys
import tempfile
from pathlib import Path

import pytest

from cli import TESTS, Done
from convfuzz.baseline.file import read_baseline
from convfuzz.campaign.engine.coordinator import Coordinator
from convfuzz.campaign.engine.worker import Worker
from convfuzz.campaign.options.settings import Settings
from convfuzz.cli.main import main
from convfuzz.store.store import Store
from convfuzz.targets.target import Target
from convfuzz.verdicts.judge import Judge

TARGET = "switchable:target"


@functools.cache
def variables():
    descriptor, path = tempfile.mkstemp(prefix="convfuzz-switches-")
    os.close(descriptor)
    atexit.register(os.unlink, path)
    return {"SWITCHES": path, "PYTHONPATH": str(TESTS), "GITHUB_STEP_SUMMARY": ""}


def switch_on(faults):
    Path(variables()["SWITCHES"]).write_text(faults)


@contextlib.contextmanager
def _environment(**extra):
    with pytest.MonkeyPatch.context() as patch:
        for name, value in (variables() | extra).items():
            patch.setenv(name, str(value))
        yield patch


@functools.cache
def _judge():
    with _environment():
        judge = Judge(Target(TARGET))
    atexit.register(judge.close)
    return judge


class Inline:
    """An executor with one real worker, whose sandboxes all tests share."""

    def __init__(self):
        self.units, self._waiting = [], []

    def start(self, plan, accepted):
        self._worker = Worker(_judge(), accepted)
        return self._worker.start(plan.names)

    @property
    def idle(self):
        return 1 - len(self._waiting)

    def submit(self, unit):
        self.units.append(unit)
        self._waiting.append(unit)

    def finished(self, timeout):
        unit = self._waiting.pop()
        return [(unit, self._worker.perform(unit))]

    def close(self):
        self._worker.gate.close()


def resumed(out, campaign, executor=None, listener=lambda event: None, baseline=None):
    known = read_baseline(baseline or out / "known.toml")
    with _environment(), Store(out) as store:
        return Coordinator(store, campaign, known, executor or Inline(), listener).run()


def campaign(out, ops, faults, seed=1, examples=30, shard=None, flags=None, **how):
    switch_on(faults)
    settings = Settings(target=TARGET, ops=ops, seed=seed, max_examples=examples, opset="13-16")
    with Store(out) as store:
        name = store.create_campaign(settings.overridden(shard=shard, **flags or {}).plan())
    return resumed(out, name, **how)


def command(*arguments, cwd, **extra):
    stdout, stderr = io.StringIO(), io.StringIO()
    with (
        _environment(**extra) as patch,
        contextlib.chdir(cwd),
        contextlib.redirect_stdout(stdout),
        contextlib.redirect_stderr(stderr),
        pytest.raises(SystemExit) as ended,
    ):
        patch.setattr(sys, "argv", ["convfuzz", *map(str, arguments)])
        main()
    return Done(ended.value.code, stdout.getvalue(), stderr.getvalue())


def ids(findings):
    return sorted(finding.id for finding in findings)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}
