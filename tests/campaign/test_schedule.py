"""How a campaign's time is shared among its ops."""

import collections

from convfuzz.campaign.schedule import Schedule
from convfuzz.campaign.units import Batch
from convfuzz.store.records import Plan
from convfuzz.targets.target import Target
from convfuzz.verdicts.verdict import Counts, Outcome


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
