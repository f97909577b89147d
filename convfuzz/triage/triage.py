"""Turns one failing case into a finding, or into more knowledge of one that exists."""

from __future__ import annotations

import contextlib
import itertools
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace

from convfuzz.triage import dedup, describing, reduction
from convfuzz.triage.conditions import Conditions
from convfuzz.triage.contrast import Neighbours, neighbours, separating
from convfuzz.triage.finding import ANY_OP, Finding, Trigger, finding_id
from convfuzz.triage.knowledge import Knowledge, Lookup, explanation
from convfuzz.triage.locating import Place, located
from convfuzz.triage.probing import probes
from convfuzz.triage.profiles import Sample, is_graph, profile_of, profiles_of, sample_of
from convfuzz.triage.shrinking import Shrinker, fingerprint
from convfuzz.verdicts.differences import difference, same_results
from convfuzz.verdicts.judge import Judge
from convfuzz.verdicts.kinds import KINDS
from convfuzz.verdicts.verdict import Kind, Outcome, Symptom, Test, Verdict
from convfuzz_strategies.cases.seeded import Builder, rebuilt
from convfuzz_strategies.drawing.graph import Case
from convfuzz_strategies.traits.nodes import ANY, NAMES_COLLIDE, NAMING, is_general
from convfuzz_strategies.traits.predicates import YES, Predicate

# A fault that two other ops of one of these groups share does not depend on the op.
_CONTROLS = (("Identity", "Transpose", "Abs"), ("Add", "Mul", "Sub"))
_FORMS = ((ANY, Predicate.IS), (ANY, Predicate.EMPTY))
_CONFIRMATIONS = 4
_MOST_PROBES = {Kind.TIMEOUT: 6, Kind.CRASH: 32}
"""Each of these costs a process."""
_FEW_NODES = 2
"""Past this, a case costs ten times as much to draw and to judge."""
_UNANIMOUS = 40
"""If so many probes fail and none passes, more would find nothing to narrow."""


@dataclass
class Triaged:
    finding: Finding
    duplicate: bool = False
    """Whether the finding existed already."""
    when: tuple[Conditions, ...] = ()
    """Further cases that its trigger should cover."""
    failing: list[Sample] = field(default_factory=list)
    passing: list[Sample] = field(default_factory=list)
    """Cases around the failure, by which its excuses are narrowed."""


class OutOfTime(Exception):
    pass


class Unrepeatable(Exception):
    """The failure, or its shrunk form, does not show on every run."""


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
    """The cases of an op or an idiom in this campaign."""
    found: Knowledge
    excusing: Lookup
    """The accepted finding that makes a failure known."""
    deadline: float
    probes: int


class Triage:
    def __init__(self, bench: Bench, symptom: Symptom) -> None:
        self._bench, self._symptom = bench, symptom
        self._verdicts: dict[bytes, Verdict] = {}

    def run(self, builder: Builder, case: Case) -> Triaged:
        """Raises `Unrepeatable`, or `OutOfTime` past the deadline."""
        self._bench.judge.refresh()
        if not self._fails(case):
            raise Unrepeatable
        try:
            if is_graph(case.nodes) and not case.pattern:
                builder, case = self._reduced(builder, case)
            self._merge_if_found(case)
            case = self._shrunk(builder, case, avoiding=self._symptom.kind != Kind.ERROR)
            if is_graph(case.nodes) and not case.pattern:
                return self._of_graph(builder, case)
            return self._of_any_op(builder, case) or self._named(builder, case)
        except _Merged as merged:
            return Triaged(merged.finding, duplicate=True)

    def tried(self, builder: Builder, scope: str, finding: Finding) -> Triaged:
        """Fresh cases of a finding that has no excuses yet, as one stored by an older release."""
        replays = [
            KINDS[self._bench.test].replay(self._bench.judge, finding.reproducer) for _ in range(2)
        ]
        steady = all(same_results(verdict.actual, finding.reproducer.actual) for verdict in replays)
        result = Triaged(replace(finding, steady=steady), duplicate=True)
        for when in finding.trigger.when:
            self._probe(
                result, builder, scope, when, self._bench.probes // len(finding.trigger.when)
            )
        return result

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
        verdict = self._verdict(case)
        return verdict.symptom == self._symptom and not verdict.inherited

    def _lookup(self, lookup: Lookup, case: Case, symptom: Symptom | None = None) -> Finding | None:
        profiles = profiles_of(self._bench.judge.oracles, case)
        found = explanation(lookup, profiles, symptom or self._symptom)
        return found[0] if found else None

    def _explained(self, case: Case) -> Finding | None:
        found = self._bench.found
        return self._lookup(found.explaining, case) if found.findings else None

    def _fails_unexcused(self, case: Case) -> bool:
        """A step into an accepted fault would lose the very thing that makes this failure new."""
        return self._fails(case) and not self._lookup(self._bench.excusing, case)

    def _merge_if_found(self, case: Case) -> None:
        if finding := self._explained(case):
            raise _Merged(finding)

    def _shrunk(self, builder: Builder, case: Case, avoiding: bool) -> Case:
        """With `avoiding`, never step into another finding, which would hide a deeper fault.

        Without, the case is taken for that fault as soon as a step leads into it.
        """

        def fails(candidate: Case) -> bool:
            if avoiding:
                return not self._explained(candidate) and self._fails_unexcused(candidate)
            if failed := self._fails_unexcused(candidate):
                self._merge_if_found(candidate)
            return failed

        return Shrinker(builder, case, fails).shrink()

    def _reduced(self, builder: Builder, case: Case) -> tuple[Builder, Case]:
        """The fewest nodes that fail, and as an op's own case if one node is enough.

        A graph is known if a part of it, with the values that it has there, is an accepted fault.
        """
        if lone := self._lone_node(case, untouched=True):
            return lone
        shrinker = Shrinker(builder, case, self._fails)
        reduction.drop_nodes(shrinker)
        reduction.neutralise(shrinker)
        if accepted := self._lookup(self._bench.excusing, shrinker.best):
            raise _Merged(accepted)
        shrinker = Shrinker(builder, shrinker.best, self._fails_unexcused)
        shrinker.shrink()
        reduction.drop_nodes(shrinker)
        reduction.neutralise(shrinker)
        return self._lone_node(shrinker.shrink()) or (builder, shrinker.best)

    def _lone_node(self, case: Case, untouched: bool = False) -> tuple[Builder, Case] | None:
        """The first node or block that fails by itself, perhaps with another symptom."""
        accepted = None
        for slot in reduction.slots(case):
            builder = self._bench.builder_for(case.answers[f"{slot}op"])
            lone = builder and rebuilt(builder, reduction.lone_answers(case, slot))
            verdict = self._verdict(lone) if lone else None
            if (
                builder
                and lone
                and verdict
                and (symptom := verdict.symptom)
                and not verdict.inherited
            ):
                if not (excuse := self._lookup(self._bench.excusing, lone, symptom)):
                    self._symptom = symptom
                    return builder, lone
                accepted = excuse
        if accepted and untouched:
            raise _Merged(accepted)
        return None

    def _telling(self, case: Case) -> bool | None:
        """Whether a neighbour fails in the same way; None if it cannot say."""
        verdict = self._verdict(case)
        if self._fails(case):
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
            forms = (trait for trait in failing[0] if trait[:2] in _FORMS)
            return {trait: (YES,) for trait in forms if all(trait in traits for traits in failing)}
        return separating(failing, passing)

    def _named(self, builder: Builder, case: Case) -> Triaged:
        near = neighbours(builder, case, self._telling)
        conditions = self._conditions(near)
        # A fault that needs nothing but a name is not the op's, though each op may word it anew.
        general = conditions.keys() in ({NAMING}, {NAMES_COLLIDE})
        scope = ANY_OP if general else profile_of(case).scope
        trigger = Trigger(scope, self._bench.test, self._symptom, (conditions,))
        place = self._place(near)
        duplicate = self._duplicate(builder, near, trigger, place)
        result = duplicate or Triaged(self._confirmed(case, trigger, place))
        return self._with_samples(result, builder, near, conditions)

    def _duplicate(
        self, builder: Builder, near: Neighbours, trigger: Trigger, place: Place
    ) -> Triaged | None:
        case, found = near.failing[0], self._bench.found.findings
        evidence = dedup.Evidence(
            trigger,
            case.nodes[-1],
            [profile_of(other).traits for other in near.failing],
            [profile_of(other).traits for other in near.failing if not self._explained(other)],
            [profile_of(other).traits for other in near.passing],
            [profile_of(other).traits for other in near.passing if self._imitates(case, other)],
            self._verdict(case).difference,
            [profile_of(other).traits for other in near.failing[1:] if self._echoes(case, other)],
            place,
        )
        for finding in found:
            if (wider := dedup.widening(evidence, finding)) is not None:
                return Triaged(finding, True, (wider,))
        if akin := [finding for finding in found if dedup.may_shrink_into(evidence, finding)]:
            try:
                self._shrunk(builder, case, avoiding=False)
            except _Merged as merged:
                if merged.finding in akin:
                    return Triaged(merged.finding, True, trigger.when)
        return None

    def _imitates(self, case: Case, other: Case) -> bool:
        actual, expected = self._verdict(case).actual, self._verdict(other).expected
        return actual is not None and bool(expected) and not difference(actual, expected or [])

    def _echoes(self, case: Case, other: Case) -> bool:
        ours, theirs = self._verdict(case).actual, self._verdict(other).actual
        return ours is not None and theirs is not None and not difference(ours, theirs)

    def _of_graph(self, builder: Builder, case: Case) -> Triaged:
        bench = self._bench
        trigger = describing.of_graph(
            bench.judge.target, bench.test, case, self._verdict(case)
        ).trigger
        result = Triaged(self._confirmed(case, trigger, self._place(Neighbours([case]))))
        return self._with_samples(result, builder, Neighbours([case]), trigger.when[0])

    def _of_any_op(self, builder: Builder, case: Case) -> Triaged | None:
        """The finding, if the fault does not depend on the op. Its id comes from a control op."""
        if case.pattern or not KINDS[self._bench.test].valid_models:
            return None
        for group in _CONTROLS:
            builders = {op: other for op in group if (other := self._bench.builder_for(op))}
            controls = {op: rebuilt(other, case.answers) for op, other in builders.items()}
            failing = {op: c for op, c in controls.items() if c and self._fails_unexcused(c)}
            if len(failing.keys() - {case.nodes[0].op}) < 2:
                continue
            op, control = next(iter(failing.items()))
            control = self._shrunk(builders[op], control, avoiding=False)
            near = neighbours(builders[op], control, self._telling)
            conditions = self._conditions(near, general=True)
            trigger = Trigger(ANY_OP, self._bench.test, self._symptom, (conditions,))
            explains = conditions or not self._conditions(near) or not self._symptom.kind.silent
            if explains and trigger.holds(profile_of(case).traits):
                name = finding_id(self._bench.judge.target, trigger, profile_of(control).traits)
                result = Triaged(
                    replace(self._confirmed(case, trigger, self._place(near)), id=name)
                )
                self._keep(result, [*near.failing, *near.passing], drawn=False)
                result.failing = [replace(sample, subject="") for sample in result.failing]
                return self._with_samples(result, builder, Neighbours([case]), conditions)
        return None

    def _place(self, near: Neighbours) -> Place:
        failing, passing = (
            [(c, self._verdict(c)) for c in cases] for cases in (near.failing, near.passing)
        )
        return located(self._bench.judge, failing, passing, self._bench.builder_for)

    def _confirmed(self, case: Case, trigger: Trigger, place: Place) -> Finding:
        """Replay the case in a fresh process, with the full time limit."""
        judge, verdicts = self._bench.judge, [self._verdict(case)]
        judge.refresh()
        for _ in range(_CONFIRMATIONS if self._symptom.kind.silent else 1):
            verdicts.append(self._bench.examine(case, None))
            if verdicts[-1].symptom != self._symptom:
                raise Unrepeatable
        steady = all(same_results(verdict.actual, verdicts[1].actual) for verdict in verdicts)
        ends = self._symptom.kind not in (Kind.CRASH, Kind.TIMEOUT)
        return replace(
            describing.found(judge.target, case, verdicts[1], trigger),
            steady=steady,
            locations=place.locations,
            lines=place.run,
            telling_lines=place.telling,
            own_lines=place.own,
            generated=(ends and judge.about("generated", verdicts[1].model)) or {},
        )

    def _with_samples(
        self, result: Triaged, builder: Builder, near: Neighbours, when: Conditions
    ) -> Triaged:
        case = near.failing[0]
        self._keep(result, [*near.failing, *near.passing], drawn=False)
        # An error is excused only with its own message, so it needs less narrowing.
        count = (
            self._bench.probes
            // (3 if result.duplicate or len(case.nodes) > _FEW_NODES else 1)
            // (1 + bool(self._symptom.signature))
        )
        self._probe(result, builder, profile_of(case).scope, when, count, case)
        return result

    def _probe(
        self,
        result: Triaged,
        builder: Builder,
        scope: str,
        when: Conditions,
        count: int,
        example: Case | None = None,
    ) -> None:
        count = min(count, _MOST_PROBES.get(self._symptom.kind, count))
        failed, passed = len(result.failing), len(result.passing)

        def in_doubt(_: Case) -> bool:
            return len(result.passing) > passed or len(result.failing) < failed + _UNANIMOUS

        cases = itertools.takewhile(in_doubt, probes(builder, scope, when, count, example))
        with contextlib.suppress(OutOfTime):
            self._keep(result, cases, drawn=True)

    def _keep(self, result: Triaged, cases: Iterable[Case], drawn: bool) -> None:
        hangs = 0
        for case in cases:
            verdict = self._verdict(case)
            hangs += verdict.symptom != self._symptom and verdict.symptom == Symptom(Kind.TIMEOUT)
            if hangs > 1:
                return
            if verdict.outcome == Outcome.PASS:
                result.passing.append(sample_of(case, verdict, drawn))
            elif self._fails(case):
                other = self._lookup(self._bench.excusing, case) or self._explained(case)
                if other is None or other.id == result.finding.id:
                    result.failing.append(sample_of(case, verdict, drawn))
