"""What a campaign replays before it draws: entries, stored findings, and cases that passed."""

from __future__ import annotations

import itertools
from collections.abc import Collection

from convfuzz.baseline.file import Baseline, Tested
from convfuzz.campaign.engine.units import Replay
from convfuzz.store.records import Plan
from convfuzz.store.store import Store
from convfuzz.triage.finding import Finding
from convfuzz.triage.profiles import bare_profile
from convfuzz.verdicts.reproducers import stored_case
from convfuzz.verdicts.verdict import Reproducer, Test

_FINDINGS_PER_UNIT = 8


def replay_units(
    store: Store, plan: Plan, baseline: Baseline, done: Collection[str]
) -> list[Replay]:
    """The last is to be run first. `done` are the ids that a resumed campaign has met already."""

    def is_wanted(finding: Finding) -> bool:
        trigger = finding.trigger
        if trigger.test not in plan.tests or finding.id in done:
            return False
        if "+" in trigger.scope and not plan.graphs and finding.op in finding.ops:
            return False
        inside = not set(finding.opsets).isdisjoint(plan.opsets)
        inside &= not finding.dtypes or not set(finding.dtypes).isdisjoint(plan.dtypes)
        return inside and not set(finding.affects).isdisjoint(plan.names)

    def is_planned(case: Reproducer) -> bool:
        place = bare_profile(stored_case(case))
        return place.dtype in (None, *plan.dtypes) and not set(place.opsets).isdisjoint(plan.opsets)

    target = plan.target
    entries = {e.finding.id: e.finding for e in baseline.of(target) if is_wanted(e.finding)}
    stored = store.findings(
        target.name, target.mode, lambda f: f.id not in entries and is_wanted(f)
    )
    # Against an older converter, a stored fault is no news: fresh cases tell whether it got worse.
    findings = iter([*entries.values(), *([] if plan.against else stored)])
    units = []
    while some := tuple(itertools.islice(findings, _FINDINGS_PER_UNIT)):
        units.append(Replay(some))
    for op in plan.names if Test.VALUES in plan.tests else ():
        cases = baseline.passed.get(Tested(target.name, target.mode, op), ())
        if planned := tuple(filter(is_planned, cases)):
            units.append(Replay(op=op, passed=planned))
    return units[::-1]
