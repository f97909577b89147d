"""Gives a session a case that no recipe drew, and shrinks it at once if it fails."""

from __future__ import annotations

import contextlib
import functools
import time
from collections.abc import Callable
from dataclasses import replace

from convfuzz.baseline.matching import Accepted
from convfuzz.campaign.engine.observer import Observer
from convfuzz.campaign.engine.session import Session
from convfuzz.campaign.engine.units import Context, Failure, Subject
from convfuzz.campaign.engine.worker import examined, or_unreliable
from convfuzz.check.variations import Variations, can_vary, overhangs
from convfuzz.oracles.defect_table import RUNTIME
from convfuzz.triage.knowledge import Knowledge
from convfuzz.triage.profiles import bare_profile
from convfuzz.triage.triage import Bench, OutOfTime, Triage, Triaged
from convfuzz.verdicts.judge import Judge
from convfuzz.verdicts.verdict import Outcome, Test, Verdict
from convfuzz_strategies.cases.seeded import Builder, one_node
from convfuzz_strategies.drawing.graph import Case
from convfuzz_strategies.drawing.schemas import OLDEST_OPSET

SECONDS = 120
_PROBES = 32

Easing = Callable[[Verdict], Verdict]
"""It may pass a case that the judge fails."""


def is_undefined(case: Case) -> bool:
    return any(map(overhangs, case.nodes))


def add_case(
    session: Session,
    judge: Judge,
    case: Case,
    verdict: Verdict,
    eased: Easing = lambda verdict: verdict,
    counted: bool = False,
) -> None:
    subject = Subject(bare_profile(case).scope, Test.VALUES)
    context = session.context(None if "+" in subject.name else subject)
    observer = Observer(judge, context, subject)
    observer.add(case, verdict)
    session.add(subject, observer.finished(), counted=counted)
    if failure := session.backlog.take():
        triage = functools.partial(_triaged, judge, context, case, failure, eased)
        session.shrunk(
            failure, examined(subject, functools.partial(or_unreliable, judge, failure, triage))
        )


def _triaged(
    judge: Judge, context: Context, case: Case, failure: Failure, eased: Easing
) -> Triaged:
    """The node as it is, if it cannot be shrunk."""

    def refused(oracles: dict[str, str]) -> bool:
        return oracles.get(RUNTIME, "").startswith("gave no answer")

    def examine(smaller: Case, timeout: float | None) -> Verdict:
        verdict = eased(judge.verdict(smaller, both=False, timeout=timeout))
        # The reference answers many invalid models, so it cannot vouch for a variation alone.
        if refused(verdict.oracles) and not refused(dict(failure.finding.oracles)):
            return replace(verdict, outcome=Outcome.UNDECIDED, symptom=None)
        return verdict

    def control(op: str) -> Builder | None:
        return one_node(op, [case.opset]) if case.opset >= OLDEST_OPSET else None

    if can_vary(case) and (real := (builder := Variations(case)).real()):
        found, accepted = (
            Knowledge(context.found, Test.VALUES),
            Accepted(context.accepted, Test.VALUES),
        )
        deadline = time.monotonic() + SECONDS
        bench = Bench(
            judge, Test.VALUES, examine, control, found, accepted.excusing, deadline, _PROBES
        )
        with contextlib.suppress(OutOfTime):
            return Triage(bench, failure.symptom).run(builder, real)
    return Triaged(failure.finding)
