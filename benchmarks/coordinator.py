"""What one work unit costs the coordinator, and so how many workers it can feed.

    python benchmarks/coordinator.py [--units 5000]

Real units of the builtin converter are run and timed first. A real campaign over all ops then gets
their results played back at once: pickled within this process, and through a Dask cluster on
loopback. Everything is CPU time, so that a busy machine changes little.
"""

import argparse
import operator
import pickle
import statistics
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import psutil

from convfuzz.baseline.file import Baseline
from convfuzz.baseline.gate import Accepted
from convfuzz.campaign.engine.coordinator import Coordinator
from convfuzz.campaign.engine.schedule import Schedule
from convfuzz.campaign.engine.units import Context, Fuzz, Loaded, Subject
from convfuzz.campaign.engine.worker import Worker
from convfuzz.campaign.executors.cluster import DaskExecutor
from convfuzz.campaign.options.settings import Settings
from convfuzz.store.store import Store
from convfuzz.targets.snapshot import Snapshot
from convfuzz.verdicts.judge import Judge
from convfuzz.verdicts.verdict import Counts, Test

sys.path.insert(0, str(Path(__file__).parents[1] / "tests" / "support"))
from cluster import Cluster

LOADED = Loaded({"target": {}}, Snapshot("", {}))
WORKERS = 1000
SAMPLED_OPS = 8
LATE_UNIT = 2000
"""A thousand workers take every op this far within the first hour."""


def cpu_seconds(process):
    family = [process, *process.children(recursive=True)]
    return sum(sum(member.cpu_times()[:4]) for member in family)


def recorded(plan):
    """Results of real units, and a worker's CPU seconds for one case."""
    worker, results, costs = Worker(Judge(plan.target), Accepted()), [], []
    with worker.judge:
        for name in plan.names[:: len(plan.names) // SAMPLED_OPS]:
            unit = Fuzz(Context(plan), Subject(name, Test.VALUES), 1, 0, 4)
            worker.perform(unit)  # To warm up.
            before = cpu_seconds(psutil.Process())
            result = worker.perform(replace(unit, count=96))
            if result.outcomes.total:
                costs.append((cpu_seconds(psutil.Process()) - before) / result.outcomes.total)
                results.append(replace(result, failures=[], disputes={}))
    # Ops get equal time, so the fast ones make most of the units.
    return results, statistics.harmonic_mean(costs)


class Answers:
    """A pickled result for any unit. The time spent on making them is the workers', not ours."""

    def __init__(self, results):
        self._results, self._random, self.seconds = results, np.random.default_rng(0), 0.0

    def to(self, unit):
        started, name = time.thread_time(), unit.subject.name
        result = self._results[sum(name.encode()) % len(self._results)]
        answer = pickle.dumps(
            replace(
                result,
                outcomes=Counts(unit.count),
                cells={(name, opset): Counts(1) for opset in unit.context.plan.opsets},
                models=self._random.integers(1 << 63, size=unit.count).tolist(),
            )
        )
        self.seconds += time.thread_time() - started
        return answer


class Playback:
    def __init__(self, answers):
        self._answers, self._waiting = answers, []

    def start(self, plan, accepted):
        return LOADED

    @property
    def idle(self):
        return WORKERS - len(self._waiting)

    def submit(self, unit):
        pickle.dumps(unit)
        self._waiting.append((unit, self._answers.to(unit)))

    def finished(self, timeout):
        done, self._waiting = self._waiting[:20], self._waiting[20:]
        return [(unit, pickle.loads(answer)) for unit, answer in done]

    def close(self):
        pass


class DaskPlayback(DaskExecutor):
    """The real executor, with tasks that hand back an answer in place of running the unit."""

    def __init__(self, address, answers):
        super().__init__(address)
        submit = self._client.submit

        def echo(_, message, **options):
            started, unit = time.thread_time(), pickle.loads(message)[1]
            answers.seconds += time.thread_time() - started
            answer = answers.to(unit) if unit else pickle.dumps(LOADED)
            return submit(operator.getitem, (message, answer), 1, **options)

        self._client.submit = echo

    @property
    def idle(self):
        return WORKERS - len(self._running)


def cost(plan, executor, answers, first, units):
    """The coordinator's CPU seconds for a unit, from unit `first` of each op on."""
    each = max(units // len(plan.names), 1)
    plan = replace(plan, max_examples=Schedule(plan, {}).span(first + each)[0])
    with tempfile.TemporaryDirectory() as folder, Store(Path(folder)) as store:
        campaign = store.create_campaign(plan)
        start = store.summary(campaign)
        position = {str(Subject(name, Test.VALUES)): (first,) for name in plan.names}
        store.save_progress(campaign, start.state, replace(start.progress, units=position))
        coordinator = Coordinator(store, campaign, Baseline(), executor, lambda event: None)
        started, answers.seconds = time.process_time(), 0.0
        summary = coordinator.run()
        spent = time.process_time() - started - answers.seconds
    assert summary.state == "done", summary.notes
    return spent / (each * len(plan.names)), each * len(plan.names)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--units", type=int, default=5000)
    units = parser.parse_args().units
    plan = Settings(ops="all", seed=1, time="1h").plan()
    results, case_seconds = recorded(plan)
    answers = Answers(results)
    print(f"{len(plan.names)} ops; a case takes a worker {1000 * case_seconds:.2f} ms")
    print("unit  cases  worker s  coordinator ms  with Dask ms  scheduler ms  workers fed")
    with tempfile.TemporaryDirectory() as folder, Cluster(folder) as cluster:
        cluster.add_worker()
        scheduler = psutil.Process(cluster.scheduler.pid)
        for first in (4, LATE_UNIT):
            cases = Schedule(plan, {}).span(first)[1]
            alone, _ = cost(plan, Playback(answers), answers, first, units)
            executor, before = DaskPlayback(cluster.address, answers), cpu_seconds(scheduler)
            with_dask, count = cost(plan, executor, answers, first, units)
            scheduling = (cpu_seconds(scheduler) - before) / count
            work = cases * case_seconds
            print(
                f"{first:4}  {cases:5}  {work:8.2f}  {1000 * alone:14.2f}  {1000 * with_dask:12.2f}"
                f"  {1000 * scheduling:12.2f}  {work / max(with_dask, scheduling):11.0f}"
            )


if __name__ == "__main__":
    main()
