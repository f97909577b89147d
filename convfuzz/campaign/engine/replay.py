"""Runs stored findings again outside a campaign."""

from __future__ import annotations

import contextlib
from dataclasses import dataclass, replace
from pathlib import Path

from convfuzz.errors import UsageError
from convfuzz.store import folders
from convfuzz.triage.describing import unshrunk
from convfuzz.triage.finding import Finding
from convfuzz.triage.grouping import explains
from convfuzz.triage.replaying import Replayed, replayed
from convfuzz.triage.sighting import Status
from convfuzz.verdicts.judge import Judge
from convfuzz.verdicts.reproducers import stored_case
from convfuzz.verdicts.verdict import Outcome


@dataclass(frozen=True)
class Result:
    replayed: Replayed
    owner: Finding | None = None
    """The fault that its own case shows now, if that is another."""
    is_news: bool = False
    """Whether no finding stood for that fault yet."""


def replay(judge: Judge, finding: Finding) -> Result:
    """Another fault that its case shows is looked for among the findings beside its folder."""
    judge.refresh()
    result = replayed(judge, finding)
    case, verdict = result.own
    if result.outcome != Outcome.PASS or verdict.symptom is None:
        return Result(result)
    other = unshrunk(judge.target, finding.trigger.test, stored_case(case), verdict)
    for record in sorted(Path(finding.path).parent.glob(f"*/{folders.RECORD}")):
        with contextlib.suppress(UsageError):
            beside = folders.read(record.parent)
            alike = beside.target == finding.target and beside.status != Status.FIXED
            # One that an earlier replay made of this very case is still news.
            if alike and beside.changed_from != finding.title and explains(beside, other):
                return Result(result, beside)
    return Result(result, replace(other, changed_from=finding.title), is_news=True)
