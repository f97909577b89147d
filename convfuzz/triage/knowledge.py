"""The faults that a campaign has found, for grouping later failures and steering around them.

Grouping is for reading. Only the baseline makes a failure known.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace

from convfuzz.triage.finding import ANY_OP, Finding
from convfuzz.triage.profiles import Profile, node_profile
from convfuzz.verdicts.verdict import Kind, Symptom, Test
from convfuzz_strategies.graphs.grower import NEUTRAL
from convfuzz_strategies.traits.nodes import DTYPE, graph_traits
from convfuzz_strategies.traits.predicates import Predicate
from convfuzz_strategies.traits.view import NodeView

Lookup = Callable[[Profile, Symptom], Finding | None]


def explanation(
    lookup: Lookup, profiles: Iterable[Profile], symptom: Symptom
) -> tuple[Finding, Profile] | None:
    """The finding that accounts for a failing case, or for a node within it, and for which."""
    return next(((found, p) for p in profiles if (found := lookup(p, symptom))), None)


class Knowledge:
    def __init__(self, findings: Iterable[Finding], test: Test) -> None:
        self.findings = [f for f in findings if f.trigger.test == test and f.groups]

    def matching(self, profile: Profile) -> Iterator[Finding]:
        """The findings whose trigger holds for a case, whatever its symptom."""
        scopes = (profile.scope,) if "+" in profile.scope else (profile.scope, ANY_OP)
        for finding in self.findings:
            if finding.trigger.scope in scopes and finding.trigger.holds(profile.traits):
                yield finding

    def explaining(self, profile: Profile, symptom: Symptom) -> Finding | None:
        found = itertools.chain(self.matching(profile), self._of_other_operands(profile))
        return next((f for f in found if f.trigger.accounts_for(symptom)), None)

    def _of_other_operands(self, profile: Profile) -> Iterator[Finding]:
        """An error that a dtype causes in any op is the same whichever operand has that dtype."""
        traits = profile.traits
        for trait, dtype in traits.items():
            if trait.predicate is Predicate.DTYPE and Predicate.RANK.of(trait.subject) in traits:
                retyped = replace(profile, scope=ANY_OP, traits=traits | {DTYPE: dtype})
                yield from (f for f in self.matching(retyped) if f.kind == Kind.ERROR)

    def in_last_node(self, nodes: Sequence[NodeView]) -> bool:
        """Whether a growing graph's newest node brings in a known fault, its own or a link's."""
        if not self.findings:
            return False
        if any(self.matching(node_profile(nodes[-1]))):
            return True
        links = graph_traits(nodes, wildcard=NEUTRAL)
        triggers = (finding.trigger for finding in self.findings)
        return any("+" in t.scope and all(t.when) and t.holds(links) for t in triggers)
