"""The base class of autoscan tests."""

from __future__ import annotations

import itertools
import time
import unittest
from collections.abc import Callable
from typing import Any

import numpy as np
from hypothesis import strategies as st

from convfuzz.campaign.engine.observer import digest
from convfuzz.campaign.options.settings import read_settings
from convfuzz.reporting.words import replay_command
from convfuzz.scan import scanning
from convfuzz.scan.configs import cases_of
from convfuzz_strategies.drawing.examples import keep_drawing

_DEFAULT_TOLERANCE = 1e-5

Configs = tuple[dict[str, Any], dict[str, Any]]


class OPConvertAutoScanTest(unittest.TestCase):
    """Define `sample_convert_config`, and call `run_and_statis` from a test method.

    Under `convfuzz scan`, the command line chooses the target. Under pytest or unittest, `target`
    and `mode` do, or else the settings, and the test fails on a new finding.
    """

    target: str | None = None
    mode: str | None = None

    def sample_convert_config(self, draw: Callable[[st.SearchStrategy[Any]], Any]) -> Configs:
        """Draw a config, and the node's attributes."""
        raise NotImplementedError(f"{type(self).__name__} must define sample_convert_config")

    def add_ignore_test_case(self, configs: Configs) -> bool:
        """Whether to skip what was drawn."""
        return False

    def run_and_statis(
        self,
        max_examples: int = 100,
        opset_version: Any = None,
        reproduce: Any = None,
        min_success_num: int = 25,
        max_duration: float = -1,
    ) -> None:
        """Draw for at most `max_duration` seconds, and fail with too few decided cases.

        `opset_version` and `reproduce` are taken for the sake of existing tests, and not used.
        """
        if current := scanning.current.get():
            self._scan(current, max_examples, min_success_num, max_duration)
            return
        settings = read_settings().overridden(target=self.target, mode=self.mode)
        settings = settings.overridden(seed=settings.seed or 0)  # A test repeats by default.
        with scanning.opened(settings, [self.id()]) as current:
            try:
                self._scan(current, max_examples, min_success_num, max_duration)
            finally:
                summary = current.finish()
        findings = [f"{new.title}\n  {replay_command(new.path)}" for new in summary.new]
        if findings or current.problems:
            self.fail("\n".join([*findings, *current.problems]))

    def _scan(self, current: scanning.Scan, examples: int, least: int, seconds: float) -> None:
        before, started = current.decided, time.monotonic()
        seed, numbers = (
            digest(current.seed, type(self).__name__, self._testMethodName),
            itertools.count(),
        )

        def visit(data: st.DataObject) -> bool:
            np.random.seed(digest(seed, next(numbers)) % 2**32)
            configs = self.sample_convert_config(data.draw)
            if not self.add_ignore_test_case(configs):
                config, attributes = configs
                delta, rtol = (config.get(key, _DEFAULT_TOLERANCE) for key in ("delta", "rtol"))
                # All data is made first, since the functions that make it may draw or reject.
                for case in list(cases_of(config, attributes)):
                    current.judge(case, delta, rtol)
            return seconds <= 0 or time.monotonic() - started < seconds

        keep_drawing(seed, examples, visit)
        if (decided := current.decided - before) < max(least, 1):
            why = f" ({current.reason})" if current.reason else ""
            name = f"{type(self).__name__}.{self._testMethodName}"
            current.problems.append(
                f"{name} decided {decided} cases, but needs {max(least, 1)}{why}"
            )
