"""Runs any work unit, on sandboxes that it keeps from one unit to the next."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable
from dataclasses import replace

from convfuzz.baseline.bisecting import bisected
from convfuzz.baseline.gate import Accepted, Gate
from convfuzz.campaign.engine.builders import graph_builder, lone_builder
from convfuzz.campaign.engine.fuzzing import Fuzzing, own_fault
from convfuzz.campaign.engine.observer import Observer
from convfuzz.campaign.engine.units import (
    Bisect,
    Examined,
    Fuzz,
    Loaded,
    Replay,
    Result,
    Shrink,
    Subject,
    Unit,
)
from convfuzz.errors import BrokenError
from convfuzz.oracles.defect_table import RUNTIME
from convfuzz.targets.tracing import Line
from convfuzz.triage.finding import Finding
from convfuzz.triage.locating import located
from convfuzz.triage.profiles import profiles_of
from convfuzz.triage.reliability import investigated
from convfuzz.triage.sighting import Place
from convfuzz.triage.triage import Bench, Explained, OutOfTime, Triage, Unrepeatable
from convfuzz.verdicts.judge import Judge
from convfuzz.verdicts.kinds import KINDS
from convfuzz.verdicts.reproducers import stored_case
from convfuzz.verdicts.verdict import Outcome, Symptom, Test, Verdict
from convfuzz_strategies.cases.seeded import Builder, rebuilt
from convfuzz_strategies.cases.subjects import opset_groups
from convfuzz_strategies.cases.variations import Variations, can_vary
from convfuzz_strategies.drawing.graph import Case

Easing = Callable[[Verdict], Verdict]
"""It may pass a case that the judge fails."""


class Worker:
    def __init__(self, judge: Judge, accepted: Accepted) -> None:
        self.judge, self.gate = judge, Gate(judge, accepted)
        self._reached: set[Line] = set()

    def start(self, subjects: Iterable[str]) -> Loaded:
        self.judge.wait_until_ready()
        self.gate.start(subjects)
        return Loaded(self.judge.versions() | self.gate.versions(), self.judge.code.snapshot)

    def close(self) -> None:
        self.gate.close()
        self.judge.close()

    def perform(self, unit: Unit) -> Result:
        if isinstance(unit, Fuzz):
            return Fuzzing(unit, self.gate, self._reached).run()
        if isinstance(unit, Replay):
            observer = Observer(self.gate, unit.context, unit.subject)
            for finding in unit.findings:
                observer.replay(finding, finding.id in unit.entries)
            return observer.batch
        if isinstance(unit, Bisect):
            return Examined(tuple(bisected(self.gate, unit.regressions)))
        return self.shrunk(unit)

    def shrunk(self, unit: Shrink, eased: Easing = lambda verdict: verdict) -> Examined:
        started = time.monotonic()
        try:
            result = self._examined(unit, self._bench(unit, eased))
        except BrokenError:
            raise
        except Exception as error:
            result = Examined(fault=own_fault(unit.failure.subject, error))
        return replace(result, seconds=time.monotonic() - started)

    def _examined(self, unit: Shrink, bench: Bench) -> Examined:
        failure, judge, unshrunk = unit.failure, self.judge, unit.failure.finding
        case: Case | None = stored_case(unshrunk.reproducer)
        builder: Builder | None = None
        if failure.answers:
            builder = bench.builder_for(failure.subject.name)
            if unit.context.plan.graphs:
                builder = graph_builder(unit.context, failure.subject, judge.oracles, steer=False)
            case = builder and rebuilt(builder, failure.answers)
        elif case and can_vary(case) and bench.test == Test.VALUES:
            case = (builder := Variations(case)).real()
        if not builder or not case:
            return Examined((unshrunk.sighted(place=self._place(unshrunk, bench)),))
        try:
            finding = Triage(bench, failure.symptom).run(builder, case)
        except Unrepeatable:
            return Examined((investigated(judge, unshrunk),))
        except Explained as explained:
            return Examined((explained.finding,), explained=True)
        except OutOfTime:
            return Examined(place=self._place(unshrunk, bench))
        finding = replace(finding, changed_from=unshrunk.changed_from)
        is_lost = unshrunk.seen.regression and not finding.seen.regression
        return Examined((unshrunk if is_lost else finding,))

    def _place(self, unshrunk: Finding, bench: Bench) -> Place:
        case, symptom = unshrunk.reproducer, unshrunk.trigger.symptom
        verdict = Verdict(Outcome.FAIL, symptom=symptom, model=case.model)
        return located(self.judge, [(stored_case(case), verdict)], [], bench.builder_for)

    def _bench(self, unit: Shrink, eased: Easing) -> Bench:
        context, failure, judge = unit.context, unit.failure, self.judge
        observer, test = Observer(self.gate, context, failure.subject), failure.subject.test
        worse, opsets = bool(failure.finding.seen.regression), failure.finding.seen.opsets

        answered = failure.finding.oracles.get(RUNTIME, "answered") == "answered"
        is_variation = answered and not failure.answers

        def builder_for(name: str) -> Builder | None:
            # One opset stands for each schema version, and the failure's own is added.
            firsts = {group[0] for group in opset_groups(name, context.plan.opsets)}
            return lone_builder(
                context, Subject(name, test), sorted({*firsts, *opsets}), judge.oracles
            )

        def examine(case: Case, limit: float | None) -> Verdict:
            verdict = eased(KINDS[test].examine(judge, case, both=False, timeout=limit))
            # The reference answers many invalid models, so it cannot vouch for a variation alone.
            if is_variation and verdict.oracles.get(RUNTIME, "answered") != "answered":
                return Verdict(Outcome.UNDECIDED)
            if worse and verdict.outcome != Outcome.PASS:
                return observer.if_worse(case, verdict) or Verdict(Outcome.UNDECIDED)
            return verdict

        def explaining(case: Case, symptom: Symptom) -> Finding | None:
            profiles = list(profiles_of(judge.oracles, case)) if observer.found.findings else []
            explained = observer.explanation(profiles, symptom, worse)
            return explained[0] if explained else None

        limits = context.plan.opsets, time.monotonic() + context.seconds
        return Bench(judge, test, examine, builder_for, explaining, self.gate.weighed, *limits)
