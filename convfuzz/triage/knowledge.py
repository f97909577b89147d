"""The faults that a campaign already knows, for attributing failures and steering around them."""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from convfuzz.triage.finding import ANY_OP, Finding, Trigger
from convfuzz.verdicts.verdict import Kind, Symptom, Test
from convfuzz_strategies.graph import Case
from convfuzz_strategies.grower import MAX_NODES, NEUTRAL
from convfuzz_strategies.traits import DTYPE, NAMES_COLLIDE, Traits, graph_traits, node_traits
from convfuzz_strategies.view import NodeView


@dataclass(frozen=True)
class Profile:
    """A case as triggers see it."""

    scope: str
    traits: Traits


def is_graph(nodes: Sequence[NodeView]) -> bool:
    """Whether there are several nodes, or one with a parameter computed from a shape."""
    operands = (tensor for node in nodes for tensor in node.inputs if tensor)
    return len(nodes) != 1 or any(t.parameter and t.form == "computed" for t in operands)


_PROFILES: weakref.WeakKeyDictionary[Case, Profile] = weakref.WeakKeyDictionary()


def profile_of(case: Case) -> Profile:
    """It costs as much as drawing the case, and triage asks for it again and again."""
    if case not in _PROFILES:
        _PROFILES[case] = _profile(case)
    return _PROFILES[case]


def _profile(case: Case) -> Profile:
    if case.pattern:
        return Profile(case.pattern, dict(case.traits))
    if is_graph(case.nodes):
        ops = sorted(node.op for node in case.nodes)
        if len(ops) < 2:  # The rest computes a parameter, or is of another domain.
            ops = [*(ops or [node.op_type for node in case.model.graph.node][-1:]), "Shape"][
                : 1 + len(ops)
            ]
        names = ops if len(ops) <= MAX_NODES else [*dict.fromkeys(ops), "more"]
        return Profile("+".join(names), graph_traits(case.nodes))
    return Profile(case.nodes[0].op, {**case.traits, **node_traits(case.nodes[0])})


def signature_of(trigger: Trigger) -> str:
    """Empty if names collide: one tensor is then read for another, and any error may follow."""
    return "" if NAMES_COLLIDE in trigger.when[0] else trigger.symptom.signature


def accounts_for(trigger: Trigger, symptom: Symptom) -> bool:
    return symptom.kind == trigger.symptom.kind and signature_of(trigger) in ("", symptom.signature)


class Knowledge:
    def __init__(self, findings: Iterable[Finding], test: Test) -> None:
        self.findings = [f for f in findings if f.trigger.test == test and f.shrunk]

    def matching(self, profile: Profile) -> Iterator[Finding]:
        """The findings whose trigger holds for a case, whatever its symptom."""
        scopes = (profile.scope,) if "+" in profile.scope else (profile.scope, ANY_OP)
        for finding in self.findings:
            if finding.trigger.scope in scopes and finding.trigger.holds(profile.traits):
                yield finding

    def explaining(self, profile: Profile, symptom: Symptom) -> Finding | None:
        found = itertools.chain(self.matching(profile), self._of_other_operands(profile))
        return next((f for f in found if accounts_for(f.trigger, symptom)), None)

    def _of_other_operands(self, profile: Profile) -> Iterator[Finding]:
        """An error that a dtype causes in any op is the same whichever operand has that dtype."""
        for name, dtype in profile.traits.items():
            if name.startswith("dtype of ") and name.replace("dtype", "rank", 1) in profile.traits:
                retyped = Profile(ANY_OP, profile.traits | {DTYPE: dtype})
                yield from (f for f in self.matching(retyped) if f.kind == Kind.ERROR)

    def in_last_node(self, nodes: Sequence[NodeView]) -> bool:
        """Whether a growing graph's newest node brings in a known fault, its own or a link's."""
        if not self.findings:
            return False
        if any(self.matching(Profile(nodes[-1].op, node_traits(nodes[-1])))):
            return True
        links = graph_traits(nodes, wildcard=NEUTRAL)
        triggers = (finding.trigger for finding in self.findings)
        return any("+" in t.scope and all(t.when) and t.holds(links) for t in triggers)
