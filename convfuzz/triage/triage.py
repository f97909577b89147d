"""Turns one failing case into a finding, or into more knowledge of one that exists."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import onnx

from convfuzz.targets.target import Target
from convfuzz.triage import dedup, reduction, titles
from convfuzz.triage.attribution import explanation
from convfuzz.triage.conditions import Conditions
from convfuzz.triage.contrast import Neighbours, neighbours, separating
from convfuzz.triage.finding import ANY_OP, Finding, Found, Trigger, finding_id
from convfuzz.triage.knowledge import Knowledge
from convfuzz.triage.profiles import is_graph, profile_of
from convfuzz.triage.shrinking import Shrinker, fingerprint
from convfuzz.verdicts.differences import difference
from convfuzz.verdicts.judge import Judge
from convfuzz.verdicts.reproducers import reproducer_of
from convfuzz.verdicts.verdict import Kind, Outcome, Symptom, Test, Verdict
from convfuzz_strategies.cases import Builder, rebuilt
from convfuzz_strategies.graph import Case
from convfuzz_strategies.grower import NEUTRAL
from convfuzz_strategies.predicates import YES, Predicate
from convfuzz_strategies.schemas import DTYPES, versions
from convfuzz_strategies.traits import ANY, DTYPE, NAMES_COLLIDE, NAMING, graph_traits, is_general

# A fault that two other ops of one of these groups share does not depend on the op.
_CONTROLS = (("Identity", "Transpose", "Abs"), ("Add", "Mul", "Sub"))


@dataclass(frozen=True)
class Duplicate:
    """The failure is one more face of a known finding."""

    id: str
    op: str
    when: Conditions | None = None
    """Further cases that the finding's trigger should cover."""


@dataclass(frozen=True)
class Unrepeatable:
    reason: str


class OutOfTime(Exception):
    pass


class _Merged(Exception):
    def __init__(self, finding: Finding) -> None:
        self.finding = finding


@dataclass(frozen=True)
class Bench:
    """What triage works with."""

    judge: Judge
    test: Test
    examine: Callable[[Case, float | None], Verdict]
    """The verdict on a case, under a time limit if one is given."""
    builder_for: Callable[[str], Builder | None]
    """The one-node cases of an op in this campaign."""
    known: Knowledge
    opsets: Sequence[int]
    deadline: float = float("inf")


def found(
    target: Target, case: Case, verdict: Verdict, trigger: Trigger, shrunk: bool = True
) -> Found:
    """The finding that has this case as its reproducer."""
    profile, graph = profile_of(case), onnx.ModelProto.FromString(verdict.model).graph
    # A node of another domain has no view.
    blamed = max(reversed(case.nodes), key=lambda node: node.op != NEUTRAL, default=None)
    op = case.pattern or (
        blamed.op if blamed else graph.node[-1].op_type if graph.node else NEUTRAL
    )
    version = blamed.version if blamed and trigger.scope == blamed.op else None
    finding = Finding(
        id=finding_id(target, trigger, profile.traits if shrunk else None),
        title=titles.title(
            trigger, version, verdict.detail, profile.traits, "" if shrunk else "not shrunk"
        ),
        target=target.name,
        mode=target.mode,
        op=op,
        ops=tuple(sorted({node.op_type for node in graph.node})),
        nodes=len(graph.node),
        trigger=trigger,
        detail=verdict.detail,
        traits=profile.traits,
        difference=verdict.difference,
        affects=(op,),
        opsets=(case.opset,),
        dtypes=tuple(array.dtype.name for array in (blamed.arrays[:1] if blamed else ())),
        shrunk=shrunk,
        trace=verdict.trace,
        oracles=verdict.oracles,
        lone=verdict.lone,
    )
    return Found(finding, reproducer_of(case, verdict))


def unshrunk(target: Target, test: Test, case: Case, verdict: Verdict) -> Found:
    """What is reported of a failure if there is no time to shrink it."""
    assert verdict.symptom is not None
    trigger = Trigger(profile_of(case).scope, test, verdict.symptom, ({},))
    return found(target, case, verdict, trigger, shrunk=False)


def graph_trigger(case: Case, test: Test, symptom: Symptom) -> Trigger:
    links = sorted(graph_traits(case.nodes), key=lambda link: link.key)
    return Trigger(profile_of(case).scope, test, symptom, (dict.fromkeys(links, (YES,)),))


class Triage:
    def __init__(self, bench: Bench, symptom: Symptom) -> None:
        self._bench, self._symptom = bench, symptom
        self._verdicts: dict[bytes, Verdict] = {}

    def run(self, builder: Builder, case: Case) -> Found | Duplicate | Unrepeatable:
        """Raises `OutOfTime` past the deadline."""
        self._bench.judge.sandbox.refresh()
        if not self._fails(case):
            return Unrepeatable(self._verdict(case).detail)
        if is_graph(case.nodes) and not case.pattern:
            builder, case = self._reduced(builder, case)
        op = case.pattern or case.nodes[-1].op
        try:
            self._merge_if_known(case)
            case = self._shrunk(builder, case, avoiding=self._symptom.kind != Kind.ERROR)
            if is_graph(case.nodes) and not case.pattern:
                return self._confirmed(case, self._graph_trigger(case), Neighbours([case]))
            return self._named(builder, case)
        except _Merged as merged:
            return Duplicate(merged.finding.id, op)

    def _verdict(self, case: Case) -> Verdict:
        key = fingerprint(case)
        if key not in self._verdicts:
            if time.monotonic() > self._bench.deadline:
                raise OutOfTime
            # Around a hang most cases hang, so waiting the whole limit for each would take hours.
            patience = self._bench.judge.patience * (1 if self._symptom.kind == Kind.TIMEOUT else 6)
            limit = min(patience, self._bench.judge.target.timeout)
            self._verdicts[key] = self._bench.examine(case, limit)
        return self._verdicts[key]

    def _fails(self, case: Case) -> bool:
        return self._verdict(case).symptom == self._symptom

    def _explained(self, case: Case) -> Finding | None:
        known, oracles = self._bench.known, self._bench.judge.oracles
        return (
            explanation(known.explaining, oracles, case, self._symptom) if known.findings else None
        )

    def _merge_if_known(self, case: Case) -> None:
        if finding := self._explained(case):
            raise _Merged(finding)

    def _shrunk(self, builder: Builder, case: Case, avoiding: bool) -> Case:
        """With `avoiding`, never step into a known fault, which would hide a deeper one.

        Without, the case is taken for that fault as soon as a step leads into it.
        """

        def fails(candidate: Case) -> bool:
            if avoiding:
                return not self._explained(candidate) and self._fails(candidate)
            if failed := self._fails(candidate):
                self._merge_if_known(candidate)
            return failed

        return Shrinker(builder, case, fails).shrink()

    def _reduced(self, builder: Builder, case: Case) -> tuple[Builder, Case]:
        """The fewest nodes that fail, and as an op's own case if one node is enough."""
        shrinker = Shrinker(builder, case, self._fails)
        if lone := self._lone_node(case):
            return lone
        for _ in range(2):
            reduction.drop_nodes(shrinker)
            reduction.neutralise(shrinker)
            shrinker.shrink()
        return self._lone_node(shrinker.best) or (builder, shrinker.best)

    def _lone_node(self, case: Case) -> tuple[Builder, Case] | None:
        """The first node that fails by itself. Its symptom may differ from the graph's."""
        for slot, node in zip(reduction.slots(case), case.nodes, strict=True):
            builder = self._bench.builder_for(node.op)
            lone = builder and rebuilt(builder, reduction.lone_answers(case, slot))
            if builder and lone and (symptom := self._verdict(lone).symptom):
                self._symptom = symptom
                return builder, lone
        return None

    def _graph_trigger(self, case: Case) -> Trigger:
        return graph_trigger(case, self._bench.test, self._symptom)

    def _telling(self, case: Case) -> bool | None:
        """Whether a neighbour fails in the same way; None if it cannot say."""
        verdict = self._verdict(case)
        if verdict.symptom == self._symptom:
            return True
        nothing = verdict.expected and not any(array.size for array in verdict.expected)
        if nothing and self._symptom.kind in (Kind.VALUE, Kind.GRADIENT):
            return None
        return False if verdict.outcome == Outcome.PASS else None

    def _conditions(self, near: Neighbours, general: bool = False) -> Conditions:
        failing, passing = (
            [
                {k: v for k, v in profile_of(case).traits.items() if not general or is_general(k)}
                for case in cases
            ]
            for cases in (near.failing, near.passing)
        )
        # With other names the case may raise, so that no passing neighbour shows that they matter.
        if all(NAMES_COLLIDE in traits for traits in failing):
            return {NAMES_COLLIDE: (YES,)}
        if self._symptom.kind.silent and not passing:
            # Likewise for an operand's form. With no traits, it would cover every wrong result.
            forms = (
                name
                for name in failing[0]
                if name[:2] in ((ANY, Predicate.IS), (ANY, Predicate.EMPTY))
            )
            return {name: (YES,) for name in forms if all(name in traits for traits in failing)}
        return separating(failing, passing)

    def _named(self, builder: Builder, case: Case) -> Found | Duplicate | Unrepeatable:
        profile, test = profile_of(case), self._bench.test
        if general := self._of_any_op(case):
            return general
        near = neighbours(builder, case, self._telling)
        conditions = self._conditions(near)
        # A fault that needs nothing but a name is not the op's, though each op may word it anew.
        scope = ANY_OP if conditions.keys() in ({NAMING}, {NAMES_COLLIDE}) else profile.scope
        trigger = Trigger(scope, test, self._symptom, (conditions,))
        evidence = dedup.Evidence(
            trigger,
            case.nodes[-1],
            [profile_of(other).traits for other in near.failing],
            [profile_of(other).traits for other in near.failing if not self._explained(other)],
            [profile_of(other).traits for other in near.passing],
            [profile_of(other).traits for other in near.passing if self._imitates(case, other)],
            self._verdict(case).difference,
            [profile_of(other).traits for other in near.failing[1:] if self._echoes(case, other)],
        )
        for finding in self._bench.known.findings:
            if (wider := dedup.widening(evidence, finding)) is not None:
                return Duplicate(finding.id, profile.scope, wider)
        akin = [f for f in self._bench.known.findings if dedup.may_shrink_into(evidence, f)]
        if akin:
            try:
                self._shrunk(builder, case, avoiding=False)
            except _Merged as merged:
                if merged.finding in akin:
                    return Duplicate(merged.finding.id, profile.scope, conditions)
        return self._confirmed(case, trigger, near)

    def _imitates(self, case: Case, other: Case) -> bool:
        actual, expected = self._verdict(case).actual, self._verdict(other).expected
        return actual is not None and expected is not None and not difference(actual, expected)

    def _echoes(self, case: Case, other: Case) -> bool:
        ours, theirs = self._verdict(case).actual, self._verdict(other).actual
        return ours is not None and theirs is not None and not difference(ours, theirs)

    def _of_any_op(self, case: Case) -> Found | Unrepeatable | None:
        """The finding, if the fault does not depend on the op. Its id comes from a control op."""
        if case.pattern or self._bench.test == Test.INVALID:
            return None
        for group in _CONTROLS:
            builders = {op: builder for op in group if (builder := self._bench.builder_for(op))}
            controls = {op: rebuilt(builder, case.answers) for op, builder in builders.items()}
            failing = {op: c for op, c in controls.items() if c and self._fails(c)}
            if len(failing.keys() - {case.nodes[0].op}) < 2:
                continue
            op, control = next(iter(failing.items()))
            control = self._shrunk(builders[op], control, avoiding=False)
            near = neighbours(builders[op], control, self._telling)
            conditions = self._conditions(near, general=True)
            trigger = Trigger(ANY_OP, self._bench.test, self._symptom, (conditions,))
            explains = conditions or not self._conditions(near) or not self._symptom.kind.silent
            if explains and trigger.holds(profile_of(case).traits):
                result = self._confirmed(case, trigger, near)
                if isinstance(result, Unrepeatable):
                    return result
                name = finding_id(self._bench.judge.target, trigger, profile_of(control).traits)
                return replace(result, finding=replace(result.finding, id=name))
        return None

    def _confirmed(self, case: Case, trigger: Trigger, near: Neighbours) -> Found | Unrepeatable:
        """Replay the case in a fresh process, with the full time limit."""
        judge = self._bench.judge
        judge.sandbox.refresh()
        verdict = self._bench.examine(case, None)
        if verdict.symptom != self._symptom:
            return Unrepeatable(verdict.detail)
        result = found(judge.target, case, verdict, trigger)
        groups = versions(near.failing[0].nodes[-1].op, self._bench.opsets).values()
        seen = {other.opset for other in near.failing}
        if len(case.nodes) == 1:
            seen.update(opset for group in groups if seen & set(group) for opset in group)
        dtypes = {profile_of(other).traits.get(DTYPE) for other in near.failing}
        finding = replace(
            result.finding,
            opsets=tuple(sorted(seen)),
            dtypes=tuple(name for name in DTYPES if name in dtypes) or result.finding.dtypes,
        )
        return replace(result, finding=finding)


def size_of(case: Case) -> int:
    """For choosing the failure that will shrink fastest."""
    arrays: list[np.ndarray] = [array for node in case.nodes for array in node.arrays]
    return 1000 * len(case.nodes) + sum(array.size + 10 * array.ndim for array in arrays)
