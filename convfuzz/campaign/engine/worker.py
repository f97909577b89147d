"""Runs any work unit, on sandboxes that it keeps from one unit to the next."""

from __future__ import annotations

import time
from collections.abc import Callable

from convfuzz.baseline.matching import Accepted
from convfuzz.campaign.engine.builders import graph_builder, lone_builder
from convfuzz.campaign.engine.fuzzing import Fuzzing, own_fault
from convfuzz.campaign.engine.units import (
    Context,
    Examined,
    Failure,
    Fuzz,
    Probe,
    Replay,
    Replays,
    Result,
    Shrink,
    Subject,
    Unit,
)
from convfuzz.errors import BrokenError
from convfuzz.targets.target import Target
from convfuzz.targets.tracing import Line
from convfuzz.triage.knowledge import Knowledge
from convfuzz.triage.reliability import investigated
from convfuzz.triage.replaying import regression, replayed
from convfuzz.triage.triage import Bench, OutOfTime, Triage, Triaged, Unrepeatable
from convfuzz.verdicts.judge import Judge
from convfuzz.verdicts.kinds import KINDS
from convfuzz_strategies.cases.seeded import Builder, rebuilt
from convfuzz_strategies.cases.subjects import opset_groups


class Worker:
    def __init__(self, target: Target) -> None:
        self.judge = Judge(target)
        self._reached: set[Line] = set()

    def perform(self, unit: Unit) -> Result:
        if not isinstance(unit, Replay):
            self.judge.compare_against(unit.context.plan.against)
        if isinstance(unit, Fuzz):
            return Fuzzing(unit, self.judge, self._reached).run()
        if isinstance(unit, Replay):
            lost = (regression(self.judge, unit.op, case) for case in unit.passed)
            return Replays([replayed(self.judge, f) for f in unit.findings], [*filter(None, lost)])
        if isinstance(unit, Probe):
            return examined(unit.subject, lambda: self._probed(unit))
        return examined(unit.failure.subject, lambda: self._shrunk(unit))

    def _bench(self, context: Context, subject: Subject, opset: int) -> Bench:
        test = subject.test

        def builder_for(name: str) -> Builder | None:
            # One opset stands for each schema version, and the failure's own is added.
            firsts = {group[0] for group in opset_groups(name, context.plan.opsets)}
            return lone_builder(
                context, Subject(name, test), sorted(firsts | {opset}), self.judge.oracles
            )

        return Bench(
            self.judge,
            test,
            lambda case, limit: KINDS[test].examine(self.judge, case, both=False, timeout=limit),
            builder_for,
            Knowledge(context.found, test),
            Accepted(context.accepted, test).excusing,
            time.monotonic() + context.seconds,
            context.probes,
        )

    def _shrunk(self, unit: Shrink) -> Triaged:
        context, failure = unit.context, unit.failure
        bench = self._bench(context, failure.subject, failure.answers["opset"])
        builder = bench.builder_for(failure.subject.name)
        if context.plan.graphs:
            builder = graph_builder(context, failure.subject, self.judge.oracles, steer=False)
        case = builder and rebuilt(builder, failure.answers)
        if not builder or not case:
            return Triaged(failure.finding)
        return or_unreliable(
            self.judge, failure, lambda: Triage(bench, failure.symptom).run(builder, case)
        )

    def _probed(self, unit: Probe) -> Triaged:
        bench = self._bench(unit.context, unit.subject, unit.context.plan.opsets[-1])
        if (builder := bench.builder_for(unit.subject.name)) is None:
            raise OutOfTime
        return Triage(bench, unit.finding.trigger.symptom).tried(
            builder, unit.subject.name, unit.finding
        )


def or_unreliable(judge: Judge, failure: Failure, triage: Callable[[], Triaged]) -> Triaged:
    try:
        return triage()
    except Unrepeatable:
        return Triaged(investigated(judge, failure.finding))


def examined(subject: Subject, triage: Callable[[], Triaged]) -> Examined:
    started = time.monotonic()
    try:
        return Examined(triage(), time.monotonic() - started)
    except OutOfTime:
        return Examined(None, time.monotonic() - started)
    except BrokenError:
        raise
    except Exception as error:
        return Examined(None, time.monotonic() - started, own_fault(subject, error))
