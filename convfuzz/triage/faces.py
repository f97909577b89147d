"""Which findings are faces of one wrong line, so that a report lists them as one.

Each stays a finding of its own in the store and in the baseline, so this widens no entry.
"""

from __future__ import annotations

from collections.abc import Iterable

from convfuzz.triage.finding import Finding
from convfuzz_strategies.traits.nodes import VERSION, is_general
from convfuzz_strategies.traits.predicates import Role


def folded(findings: Iterable[Finding]) -> list[list[Finding]]:
    """The first of each group stands for it."""
    groups: list[list[Finding]] = []
    for finding in findings:
        alike = (g for g in groups if any(_share_a_line(finding, other) for other in g))
        if group := next(alike, None):
            group.append(finding)
        else:
            groups.append([finding])
    return groups


def _share_a_line(first: Finding, second: Finding) -> bool:
    if first.status != second.status or not {*first.own_lines} & {*second.own_lines}:
        return False
    ours, theirs = {*first.telling_lines}, {*second.telling_lines}
    one_path = ours <= {*second.lines} or theirs <= {*first.lines}
    if first.op != second.op and first.own_lines[0] == second.own_lines[0]:
        if not (first.kind.silent or second.kind.silent):
            return True
        # Two faulty callers of one sound helper share its lines too, but not what they need.
        return first.own_lines == second.own_lines and _need_one_setting(first, second)
    if first.kind.silent or second.kind.silent:
        two_ways = first.op == second.op and first.kind != second.kind
        return two_ways and bool(ours & theirs) and one_path
    return one_path or len({*first.own_lines} & {*second.own_lines}) > 1


def _need_one_setting(first: Finding, second: Finding) -> bool:
    """Whether two ops go wrong in the same way for the same values of the same attributes."""
    ours, theirs = (
        {
            trait: values
            for trait, values in finding.trigger.when[0].items()
            if trait.predicate.role is Role.CAUSE and trait != VERSION and not is_general(trait)
        }
        for finding in (first, second)
    )
    return first.kind == second.kind and bool(ours) and ours == theirs
