"""Runs a finding's cases again, to see whether its own symptom is still there."""

from __future__ import annotations

import math
import re
import time
from dataclasses import dataclass, replace

from convfuzz.triage.finding import Finding
from convfuzz.triage.locating import relocated
from convfuzz.triage.profiles import bare_profile
from convfuzz.triage.sighting import Sighting, Status
from convfuzz.verdicts.judge import Judge
from convfuzz.verdicts.kinds import KINDS
from convfuzz.verdicts.reproducers import stored_case
from convfuzz.verdicts.verdict import Kind, Outcome, Reproducer, Symptom, Verdict

_SURE = 7.0
"""An unreliable fault is fixed once it would have shown in all but one of e**_SURE replays."""
_MOST_SECONDS = 60.0

Rerun = tuple[Reproducer, Verdict]


@dataclass(frozen=True)
class Replayed:
    finding: Finding
    """With this sighting."""
    outcome: Outcome
    """A pass means that its own symptom is gone, wherever it was seen."""
    own: Rerun
    """Its own case."""
    showing: tuple[Rerun, ...] = ()
    """The cases that still show it."""
    others: tuple[Rerun, ...] = ()
    """Those that now fail in another way, and so belong to another fault."""

    @property
    def as_it_shows(self) -> Finding:
        """With a case that still shows it and today's results, to look at and not to store."""
        case, verdict = self.showing[0] if self.showing else self.own
        case = replace(case, actual=verdict.actual)
        return replace(self.finding, reproducer=case, detail=verdict.detail, trace=verdict.trace)

    @property
    def message(self) -> str:
        verdict = self.showing[0][1] if self.showing else self.own[1]
        return "its symptom is gone" if self.outcome == Outcome.PASS else verdict.detail


def replayed(judge: Judge, finding: Finding, any_words: bool = False) -> Replayed:
    """With `any_words`, one error is taken for another."""
    own, seen = (finding.reproducer, rerun(judge, finding, finding.reproducer)), finding.seen

    def shows(run: Rerun) -> bool:
        return run[1].kind == finding.kind if any_words else _shows(finding, *run)

    if own[1].outcome in (Outcome.UNSUPPORTED, Outcome.UNDECIDED):
        return Replayed(finding, own[1].outcome, own)
    variants = () if shows(own) else seen.variants
    reruns = [own, *((case, rerun(judge, finding, case)) for case in variants)]
    showing = tuple(filter(shows, reruns))
    others = tuple(run for run in reruns if run[1].symptom and not shows(run))
    if not showing:
        fixed = finding.sighted(status=Status.FIXED, partly_fixed=False)
        return Replayed(fixed, Outcome.PASS, own, others=others)
    if not shows(own):
        left = replace(seen, opsets=(), dtypes=(), variants=tuple(case for case, _ in showing))
        for case in left.variants:
            left = left.joined(Sighting.of(bare_profile(stored_case(case)), seen.opsets))
        finding = replace(finding, seen=left)
    place = relocated(judge, seen.place, stored_case(showing[0][0]))
    finding = finding.sighted(status=Status.NEW, place=place, partly_fixed=not shows(own))
    if not finding.detail:  # A baseline's entry holds only the case.
        case = replace(finding.reproducer, actual=own[1].actual)
        finding = replace(finding, detail=own[1].detail, trace=own[1].trace, reproducer=case)
    return Replayed(finding, Outcome.FAIL, own, showing, others)


def _shows(finding: Finding, case: Reproducer, verdict: Verdict) -> bool:
    if verdict.symptom is None or verdict.kind != finding.kind:
        return False
    # A drawn case knows which of its nodes are under test, and its signature hides only those.
    signature = finding.trigger.symptom.signature
    for node in stored_case(case).nodes if signature else ():
        signature = re.sub(rf"\b{re.escape(node.op)}\b", "<op>", signature)
    hidden = verdict.symptom == Symptom(finding.kind, signature)
    return hidden or finding.trigger.accounts_for(verdict.symptom)


def rerun(judge: Judge, finding: Finding, case: Reproducer) -> Verdict:
    def once() -> Verdict:
        verdict = KINDS[finding.trigger.test].replay(judge, case)
        return verdict.refusal_as_failure() if finding.kind == Kind.UNSUPPORTED else verdict

    if _shows(finding, case, verdict := once()):
        return verdict
    if finding.showed is None:
        if verdict.symptom is None:
            return verdict
        judge.refresh()  # What an earlier case did to the process is not this one's fault.
        return once()
    shown, runs = finding.showed
    deadline = time.monotonic() + _MOST_SECONDS
    for _ in range(math.ceil(_SURE * runs / shown)):
        if _shows(finding, case, verdict := once()):
            return verdict
        if time.monotonic() > deadline:
            return Verdict(Outcome.UNDECIDED, "there was no time to run it often enough")
    if shown == 1 and verdict.outcome == Outcome.PASS:
        return Verdict(Outcome.UNDECIDED, "it did not show, but it has only ever shown once")
    return verdict
