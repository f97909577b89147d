"""How a campaign's time is shared among its ops."""

import collections

from convfuzz.campaign.engine.schedule import Schedule
from convfuzz.campaign.engine.units import Batch
from convfuzz.store.records import Plan
from convfuzz.targets.target import Target
from convfuzz.verdicts.verdict import Counts, Outcome
from convfuzz_strategies.blocks.registry import blocks
from convfuzz_strategies.cases.subjects import subject_names


def test_an_op_without_faults_gets_a_share_beside_one_with_many():
    schedule = Schedule(Plan(("Relu", "Resize"), Target(), (13,), ("float32",), seed=1), {})
    units = collections.Counter()

    for _ in range(200):
        subject, index = schedule.take()
        result = Batch(outcomes=Counts.of(Outcome.PASS), seconds=0.1)
        if subject.name == "Resize":
            result.traits.update((str(n), "yes") for n in range(100))
            result.explained.extend((str(n), None) for n in range(30))
        elif index == 0:
            result.seconds = 1  # The first unit also waits for the target to warm up.
        schedule.done(subject, index, result)
        units[subject.name] += 1

    assert units["Resize"] > 2 * units["Relu"] > 50


def test_blocks_get_half_of_the_time_of_a_graph_campaign():
    names = tuple(subject_names(graphs=True))
    schedule = Schedule(Plan(names, Target(), (17,), ("float32",), seed=1, graphs=True), {})
    units = collections.Counter()

    for _ in range(4000):
        subject, index = schedule.take()
        schedule.done(subject, index, Batch(outcomes=Counts.of(Outcome.PASS), seconds=0.1))
        units[subject.name in blocks()] += 1

    assert 0.45 < units[True] / units.total() < 0.55
