"""Plain cases run side by side, and that neither hides a fault nor makes one up."""

import pytest

from convfuzz.baseline.gate import Accepted
from convfuzz.campaign.engine.units import Context, Fuzz, Subject
from convfuzz.campaign.engine.worker import Worker
from convfuzz.campaign.options.settings import Settings
from convfuzz.targets.target import Target
from convfuzz.verdicts.judge import Judge
from convfuzz.verdicts.verdict import Test
from nightly import switch_on, variables


def fuzzed(target, op, **flags):
    """What one late unit saw, and how many models the target was given."""
    plan = Settings(target=target, ops=op, seed=1, opset="13", **flags).plan()
    with Judge(Target(target)) as judge:
        batch = Worker(judge, Accepted()).perform(
            Fuzz(Context(plan), Subject(op, Test.VALUES), 5, 100, 48)
        )
        assert not batch.fault
        return batch, len(judge.history)


@pytest.fixture(autouse=True)
def switches(monkeypatch):
    for name, value in variables().items():
        monkeypatch.setenv(name, value)


def test_a_timed_campaign_judges_every_case_in_far_fewer_models():
    batch, models = fuzzed("builtin", "If", time="1m")

    assert batch.outcomes.passed == 48
    assert models < 30


def test_joined_cases_fail_exactly_where_they_fail_alone():
    target = "targets:negative_results_vanish"
    batch, _ = fuzzed(target, "Neg", time="1m")
    alone, _ = fuzzed(target, "Neg", max_examples=500)

    assert batch.outcomes == alone.outcomes
    assert 0 < batch.outcomes.failed < 48
    assert [f.finding.reproducer.model for f in batch.failures] == [
        f.finding.reproducer.model for f in alone.failures
    ]


def test_a_fault_that_needs_several_cases_is_reported_with_the_fewest():
    switch_on("crowded")
    batch, _ = fuzzed("switchable:target", "Neg", time="1m")

    failure = batch.failures[0]
    assert failure.finding.nodes == 3
