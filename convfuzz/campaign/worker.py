"""Runs any work unit, on sandboxes that it keeps from one unit to the next."""

from __future__ import annotations

import time

from convfuzz.campaign.builders import graph_builder, lone_builder, opset_groups
from convfuzz.campaign.fuzzing import Fuzzing, own_fault
from convfuzz.campaign.units import Fuzz, Replay, Replayed, Result, Shrink, Shrunk, Subject, Unit
from convfuzz.errors import BrokenError
from convfuzz.targets.target import Target
from convfuzz.triage.knowledge import Knowledge
from convfuzz.triage.triage import Bench, OutOfTime, Triage, Unrepeatable
from convfuzz.verdicts.judge import Judge
from convfuzz.verdicts.kinds import KINDS
from convfuzz_strategies.cases import Builder, rebuilt


class Worker:
    def __init__(self, target: Target) -> None:
        self.judge = Judge(target)

    def perform(self, unit: Unit) -> Result:
        if isinstance(unit, Fuzz):
            return Fuzzing(unit, self.judge).run()
        if isinstance(unit, Replay):
            return Replayed(
                KINDS[unit.found.finding.trigger.test].replay(self.judge, unit.found.reproducer)
            )
        return self._shrink(unit)

    def _shrink(self, unit: Shrink) -> Shrunk:
        context, failed, started = unit.context, unit.failed, time.monotonic()
        plan, test = context.plan, failed.subject.test

        def builder_for(name: str) -> Builder | None:
            # One opset stands for each schema version, and the failure's own is added.
            firsts = {group[0] for group in opset_groups(name, plan.opsets)}
            opsets = sorted(firsts | {failed.answers["opset"]})
            return lone_builder(context, Subject(name, test), opsets)

        if plan.graphs:
            builder = graph_builder(context, failed.subject, self.judge.oracles, steer=False)
        else:
            builder = builder_for(failed.subject.name)  # type: ignore[assignment]
        bench = Bench(
            self.judge,
            test,
            lambda case, limit: KINDS[test].examine(self.judge, case, both=False, timeout=limit),
            builder_for,
            Knowledge(context.known, test),
            plan.opsets,
            started + context.seconds,
        )
        try:
            case = rebuilt(builder, failed.answers)
            gone = Unrepeatable("the case could not be built again")
            result = Triage(bench, failed.symptom).run(builder, case) if case else gone
        except OutOfTime:
            return Shrunk(None, time.monotonic() - started)
        except BrokenError:
            raise
        except Exception as error:
            return Shrunk(None, time.monotonic() - started, own_fault(failed.subject, error))
        return Shrunk(result, time.monotonic() - started)
