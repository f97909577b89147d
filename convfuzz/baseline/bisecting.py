"""Finds the first commit that shows each regression."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace

from convfuzz.baseline.gate import Gate
from convfuzz.errors import BrokenError
from convfuzz.targets.snapshot import Commit, first_bad
from convfuzz.triage.finding import Finding
from convfuzz.triage.replaying import rerun
from convfuzz.verdicts.against import is_worse
from convfuzz.verdicts.kinds import KINDS

_MOST_SECONDS = 600


def bisected(gate: Gate, regressions: Sequence[Finding]) -> Iterator[Finding]:
    """Those that a commit shows. Each commit is loaded once, and tried on all of them."""
    deadline, shown = time.monotonic() + _MOST_SECONDS, dict[str, set[str] | None]()
    before = {
        finding.id: KINDS[finding.trigger.test].replay(older, finding.reproducer)
        for finding in regressions
        if (older := gate.older(finding.subject))
    }

    def shown_by(commit: Commit) -> set[str] | None:
        """None if it does not load."""
        with contextlib.suppress(BrokenError):
            judge = gate.loaded(commit.snapshot)
            with contextlib.closing(judge.sandbox):
                runs = ((f, rerun(judge, f, f.reproducer)) for f in regressions if f.id in before)
                return {f.id for f, v in runs if v.kind == f.kind and is_worse(v, before[f.id])}
        return None

    for finding in regressions:

        def shows(commit: Commit, name: str = finding.id) -> bool | None:
            if commit.hash not in shown:
                shown[commit.hash] = shown_by(commit)
            return None if (names := shown[commit.hash]) is None else name in names

        code, regression = gate.snapshot(finding.subject), finding.seen.regression
        if not code or not regression or time.monotonic() > deadline:
            continue
        if bad := first_bad(gate.judge.code.commits_since(code), shows):
            named = replace(regression, introduced_by=bad.hash, subject=bad.subject)
            yield finding.sighted(regression=named)
