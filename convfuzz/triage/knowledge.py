"""The findings of a campaign, for explaining later failures and for steering around them."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from convfuzz.triage.finding import ANY_OP, Finding
from convfuzz.triage.profiles import Profile, node_profile
from convfuzz.triage.sighting import Standing
from convfuzz.verdicts.verdict import Kind, Symptom, Test
from convfuzz_strategies.graphs.grower import NEUTRAL
from convfuzz_strategies.traits.nodes import DTYPE, graph_traits
from convfuzz_strategies.traits.predicates import Predicate
from convfuzz_strategies.traits.view import NodeView


class Knowledge:
    def __init__(self, findings: Iterable[Finding], test: Test) -> None:
        self.findings = [finding for finding in findings if finding.trigger.test == test]
        self._with_triggers = [finding for finding in self.findings if finding.has_trigger]

    def matching(self, profile: Profile) -> Iterator[Finding]:
        """The findings whose trigger holds for a case, whatever its symptom."""
        case = profile.scope, profile.graph, profile.by_key
        return (finding for finding in self._with_triggers if finding.trigger.covers(*case))

    def explaining(self, profile: Profile, symptom: Symptom, standing: Standing) -> Finding | None:
        found = itertools.chain(self.matching(profile), self._of_other_operands(profile))
        if standing == Standing.KNOWN:
            found = itertools.chain(found, self._listing(profile))
        alike = (f for f in found if f.standing == standing and f.trigger.accounts_for(symptom))
        return next(alike, None)

    def _listing(self, profile: Profile) -> Iterator[Finding]:
        """Known failures are not shrunk, so one finding lists those of an op and a message."""
        for finding in self.findings:
            inside = (
                finding.trigger.graph if profile.graph else profile.scope in finding.seen.affects
            )
            if inside and (not finding.shrunk or (finding.trigger.signature and not profile.graph)):
                yield finding

    def _of_other_operands(self, profile: Profile) -> Iterator[Finding]:
        """An error that a dtype causes in any op is the same whichever operand has that dtype."""
        traits = profile.traits
        for trait, dtype in traits.items():
            if trait.predicate is Predicate.DTYPE and Predicate.RANK.of(trait.subject) in traits:
                retyped = replace(profile, ops=(ANY_OP,), traits=traits | {DTYPE: dtype})
                yield from (f for f in self.matching(retyped) if f.kind == Kind.ERROR)

    def in_last_node(self, nodes: Sequence[NodeView]) -> bool:
        """Whether a growing graph's newest node brings in a known fault, its own or a link's."""
        if not self._with_triggers:
            return False
        if any(self.matching(node_profile(nodes[-1]))):
            return True
        links = Profile((), graph_traits(nodes, wildcard=NEUTRAL)).by_key
        triggers = (finding.trigger for finding in self._with_triggers)
        return any(t.graph and all(t.when) and t.holds(links) for t in triggers)
