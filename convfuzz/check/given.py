"""A campaign of cases that no recipe drew, in this process. Each failure is shrunk at once."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Iterator
from dataclasses import replace

from convfuzz.baseline.bisecting import bisected
from convfuzz.baseline.file import Baseline
from convfuzz.baseline.gate import Accepted
from convfuzz.campaign.engine.observer import Observer
from convfuzz.campaign.engine.session import Session
from convfuzz.campaign.engine.units import Shrink, Subject
from convfuzz.campaign.engine.worker import Easing, Worker
from convfuzz.store.records import Checked, Plan, State, Summary
from convfuzz.store.store import Store
from convfuzz.triage import describing
from convfuzz.triage.profiles import bare_profile
from convfuzz.triage.sighting import Status
from convfuzz.verdicts.judge import Judge
from convfuzz.verdicts.verdict import Test, Verdict
from convfuzz_strategies.drawing.graph import Case

SECONDS = 120
"""For shrinking one case."""
_MOST_NAMED_NODES = 30


class Given:
    def __init__(self, session: Session, worker: Worker) -> None:
        self.session, self._worker, self._started = session, worker, time.monotonic()

    @property
    def has_new(self) -> bool:
        return any(f.status == Status.NEW for f in self.session.ledger.findings.values())

    def _observer(self, case: Case) -> tuple[Subject, Observer]:
        subject = Subject(bare_profile(case).scope, Test.VALUES)
        return subject, Observer(self._worker.gate, self.session.context(), subject)

    def if_worse(self, case: Case, verdict: Verdict) -> Verdict | None:
        return self._observer(case)[1].if_worse(case, verdict)

    def add(
        self, case: Case, verdict: Verdict, eased: Easing = lambda v: v, counted: bool = False
    ) -> None:
        session, (subject, observer) = self.session, self._observer(case)
        observer.add(case, verdict)
        session.add(subject, observer.batch, counted=counted)
        if failure := session.backlog.take():
            unit = Shrink(replace(session.context(), seconds=SECONDS), failure)
            result = self._worker.shrunk(unit, eased)
            session.shrunk(failure, replace(result, findings=result.findings or (failure.finding,)))

    def report(self, case: Case, verdict: Verdict) -> None:
        """Nodes that fail together, as they are."""
        failure = self._worker.judge.target, Test.VALUES, case, verdict
        finding = describing.unshrunk(*failure)
        if 2 <= len(case.nodes) <= _MOST_NAMED_NODES:
            finding = describing.shrunk(*failure, describing.links_of(case))
        self.session.ledger.add(self._worker.gate.weighed(finding, verdict))

    def finish(self, state: State, checked: Checked | None = None) -> Summary:
        session, seconds = self.session, time.monotonic() - self._started
        if (bisect := session.finish()) and state != State.INTERRUPTED:
            for finding in bisected(self._worker.gate, bisect.regressions):
                session.ledger.amend(finding)
        session.save(state, seconds, checked=checked)
        return session.store.summary(session.campaign)


@contextlib.contextmanager
def opened(store: Store, plan: Plan, baseline: Baseline, judge: Judge) -> Iterator[Given]:
    worker = Worker(judge, Accepted.in_campaign(baseline, plan))
    with contextlib.closing(worker.gate):
        loaded = worker.start(())
        session = Session(store, store.create_campaign(plan), baseline)
        with store.claimed(session.campaign):
            session.start(loaded)
            yield Given(session, worker)
