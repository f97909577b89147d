"""Runs stored cases again: a finding's, and those that a baseline remembers as passing."""

from __future__ import annotations

import math
import re
import time
from dataclasses import dataclass, replace

from convfuzz.triage.describing import unshrunk
from convfuzz.triage.finding import ANY_OP, Finding, Status, hashed
from convfuzz.triage.profiles import bare_profile, digest_of, profile_of
from convfuzz.triage.titles import title
from convfuzz.verdicts.differences import same_results
from convfuzz.verdicts.judge import Judge
from convfuzz.verdicts.kinds import KINDS
from convfuzz.verdicts.reproducers import stored_case
from convfuzz.verdicts.verdict import Kind, Outcome, Reproducer, Symptom, Test, Verdict

_SURE = 7.0
"""An unreliable fault is fixed once it would have shown in all but one of e**_SURE replays."""
_MOST_SECONDS = 60.0


@dataclass(frozen=True)
class Replayed:
    outcome: Outcome
    message: str
    finding: Finding
    """As it shows now. If its symptom is another, this is a finding of its own."""
    superseding: bool = False
    """Whether the replay has shown that what is stored of the finding no longer holds."""
    changed: bool = False
    """Whether it fails, but not as it did."""


def replayed(judge: Judge, finding: Finding) -> Replayed:
    """It passes only if it does so in every schema version and dtype in which it was seen."""
    verdict, superseding = _verdict(judge, finding, finding.reproducer), False
    if verdict.outcome == Outcome.PASS:
        verdicts = ((variant, _verdict(judge, finding, variant)) for variant in finding.variants)
        left = [(variant, v) for variant, v in verdicts if v.outcome != Outcome.PASS]
        if not left:
            return Replayed(Outcome.PASS, "the results match now", finding)
        left.sort(key=lambda item: item[1].outcome != Outcome.FAIL)
        verdict, superseding = left[0][1], True
        finding = _partly_fixed(finding, [variant for variant, _ in left])
    if verdict.symptom is None:
        return Replayed(verdict.outcome, verdict.detail, finding)
    reproducer = replace(finding.reproducer, actual=verdict.actual)
    if not finding.trigger.accounts_for(verdict.symptom):
        other = _as_it_is(judge, finding.trigger.test, reproducer, verdict)
        name, ops = hashed(finding.id, other.id), tuple(sorted({other.op, finding.op}))
        other = replace(other, id=name, changed_from=finding.title, affects=ops)
        message = f"it fails in another way now: {verdict.detail}"
        return Replayed(Outcome.FAIL, message, replace(other, title=title(other)), changed=True)
    fresh = replace(finding, detail=verdict.detail, trace=verdict.trace, reproducer=reproducer)
    fresh = replace(fresh, difference=verdict.difference)
    if _has_other_results(finding, verdict):
        message = f"it gives other wrong results now: {verdict.detail}"
        return Replayed(
            Outcome.FAIL, message, replace(fresh, changed_from=finding.title), True, True
        )
    return Replayed(Outcome.FAIL, verdict.detail, fresh, superseding)


def regression(judge: Judge, op: str, passed: Reproducer) -> Finding | None:
    """The finding, if a case that passed now fails or is refused."""
    for _ in range(2):
        verdict = _refusal_fails(KINDS[Test.VALUES].replay(judge, passed), passed)
        if verdict.symptom is None:
            return None
        judge.refresh()  # What an earlier case did to the process is not this one's fault.
    finding = _as_it_is(judge, Test.VALUES, passed, verdict)
    name = hashed(finding.target, finding.mode, op, finding.kind, finding.trigger.signature)
    finding = replace(finding, id=name, op=op, affects=(op,), lost=(digest_of(passed),))
    return replace(finding, title=title(finding))


def _verdict(judge: Judge, finding: Finding, reproducer: Reproducer) -> Verdict:
    def once() -> Verdict:
        verdict = KINDS[finding.trigger.test].replay(judge, reproducer)
        # A drawn case knows which of its nodes are under test, and its signature hides only those.
        signature = finding.trigger.symptom.signature
        for node in stored_case(reproducer).nodes if signature else ():
            signature = re.sub(rf"\b{re.escape(node.op)}\b", "<op>", signature)
        if verdict.symptom == Symptom(finding.kind, signature):
            verdict = replace(verdict, symptom=finding.trigger.symptom)
        return _refusal_fails(verdict, reproducer) if finding.kind == Kind.UNSUPPORTED else verdict

    def as_stored(verdict: Verdict) -> bool:
        same = verdict.symptom is not None and finding.trigger.accounts_for(verdict.symptom)
        return same and not (
            reproducer is finding.reproducer and _has_other_results(finding, verdict)
        )

    verdict = once()
    if as_stored(verdict):
        return verdict
    if finding.showed is None:
        if verdict.symptom is None:
            return verdict
        judge.refresh()
        return once()
    shown, runs = finding.showed
    deadline = time.monotonic() + _MOST_SECONDS
    for _ in range(math.ceil(_SURE * runs / shown)):
        if as_stored(verdict := once()):
            return verdict
        if time.monotonic() > deadline:
            return Verdict(Outcome.UNDECIDED, "there was no time to run it often enough")
    if shown == 1 and verdict.outcome == Outcome.PASS:
        return Verdict(Outcome.UNDECIDED, "it did not show, but it has only ever shown once")
    return verdict


def _has_other_results(finding: Finding, verdict: Verdict) -> bool:
    return finding.steady and not same_results(verdict.actual, finding.reproducer.actual)


def _refusal_fails(verdict: Verdict, reproducer: Reproducer) -> Verdict:
    if verdict.outcome != Outcome.UNSUPPORTED:
        return verdict
    detail = verdict.detail or "NotImplementedError"
    return Verdict(Outcome.FAIL, detail, Symptom(Kind.UNSUPPORTED), reproducer.model)


def _as_it_is(judge: Judge, test: Test, reproducer: Reproducer, verdict: Verdict) -> Finding:
    verdict = replace(verdict, model=reproducer.model)
    finding = unshrunk(judge.target, test, stored_case(reproducer), verdict)
    tolerance = verdict.tolerance or reproducer.tolerance
    return replace(
        finding, reproducer=replace(reproducer, actual=verdict.actual, tolerance=tolerance)
    )


def _partly_fixed(finding: Finding, left: list[Reproducer]) -> Finding:
    """With the first of the variants that do not pass as its reproducer."""
    cases = [stored_case(variant) for variant in left]
    places = [bare_profile(case) for case in cases]
    opsets = {opset for place in places for opset in place.opsets} & {*finding.opsets}
    own = places[0].scope == finding.trigger.scope or finding.trigger.scope == ANY_OP
    finding = replace(
        finding,
        reproducer=left[0],
        variants=tuple(left[1:]),
        traits=profile_of(cases[0]).traits if own else finding.traits,
        opsets=tuple(sorted(opsets)) or finding.opsets,
        steady=False,
    )
    return replace(finding, title=title(finding)) if finding.status != Status.KNOWN else finding
