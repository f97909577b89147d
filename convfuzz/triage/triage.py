"""Turns one failing case into a finding: reduce, shrink, contrast, locate and confirm."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

from convfuzz.triage import describing, reduction
from convfuzz.triage.conditions import Needs, meets
from convfuzz.triage.contrast import Neighbours, further, neighbours, separating
from convfuzz.triage.finding import Finding, finding_id
from convfuzz.triage.locating import located
from convfuzz.triage.profiles import is_graph, profile_of
from convfuzz.triage.shrinking import Shrinker, answering, fingerprint
from convfuzz.triage.sighting import Sighting, Standing
from convfuzz.triage.titles import Cause
from convfuzz.verdicts.differences import difference
from convfuzz.verdicts.judge import Judge
from convfuzz.verdicts.kinds import KINDS
from convfuzz.verdicts.reproducers import reproducer_of
from convfuzz.verdicts.verdict import Kind, Outcome, Symptom, Test, Verdict
from convfuzz_strategies.cases.seeded import Builder, rebuilt
from convfuzz_strategies.drawing.graph import Case
from convfuzz_strategies.traits.nodes import (
    ANY,
    NAMES_COLLIDE,
    NAMING,
    is_general,
    is_setting,
    role_of,
)
from convfuzz_strategies.traits.predicates import YES, Predicate, Role

# A fault that two other ops of one of these groups share does not depend on the op.
_CONTROLS = (("Identity", "Transpose", "Abs"), ("Add", "Mul", "Sub"))
_FORMS = ((ANY, Predicate.IS), (ANY, Predicate.EMPTY))
_CONFIRMATIONS = 4


class OutOfTime(Exception):
    pass


class Unrepeatable(Exception):
    """The failure, or its shrunk form, does not show on every run."""


class Explained(Exception):
    """The failure has turned out to be a finding that exists."""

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
    explaining: Callable[[Case, Symptom], Finding | None]
    """The campaign's finding that accounts for a failing case."""
    weighed: Callable[[Finding, Verdict], Finding]
    """With its standing."""
    opsets: tuple[int, ...]
    deadline: float


def _holds(needs: Needs, case: Case) -> bool:
    return meets(profile_of(case).traits, needs)


class Triage:
    def __init__(self, bench: Bench, symptom: Symptom) -> None:
        self._bench, self._symptom = bench, symptom
        self._verdicts: dict[bytes, Verdict] = {}

    def run(self, builder: Builder, case: Case) -> Finding:
        """Raises `Explained`, `Unrepeatable`, or `OutOfTime` past the deadline."""
        self._bench.judge.refresh()
        if not self._fails(case):
            raise Unrepeatable
        if is_graph(case.nodes) and not case.pattern:
            builder, case = self._reduced(builder, case)
        self._stop_if_explained(case)
        case = self._shrunk(builder, case, avoiding=self._symptom.kind != Kind.ERROR)
        if is_graph(case.nodes) and not case.pattern:
            return self._finding(Neighbours([case]), describing.links_of(case))
        return self._of_any_op(case) or self._of_its_op(builder, case)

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

    def _stop_if_explained(self, case: Case) -> None:
        if finding := self._bench.explaining(case, self._symptom):
            raise Explained(finding)

    def _shrunk(self, builder: Builder, case: Case, avoiding: bool) -> Case:
        """With `avoiding`, never step into another finding, which would hide a deeper fault.

        Without, the case is taken for that fault as soon as a step leads into it.
        """

        def fails(candidate: Case) -> bool:
            if avoiding:
                return not self._bench.explaining(candidate, self._symptom) and self._fails(
                    candidate
                )
            if failed := self._fails(candidate):
                self._stop_if_explained(candidate)
            return failed

        return Shrinker(builder, case, fails).shrink()

    def _reduced(self, builder: Builder, case: Case) -> tuple[Builder, Case]:
        """The fewest nodes that fail, and as an op's own case if one node is enough."""
        if lone := self._lone_node(case):
            return lone
        shrinker = Shrinker(builder, case, self._fails)
        for _ in range(2):
            reduction.drop_nodes(shrinker)
            reduction.neutralise(shrinker)
            self._stop_if_explained(shrinker.best)
            shrinker.shrink()
        return self._lone_node(shrinker.best) or (builder, shrinker.best)

    def _lone_node(self, case: Case) -> tuple[Builder, Case] | None:
        """A node or block that fails by itself, perhaps with another symptom; a known one last."""
        chosen = None
        for slot in reduction.slots(case):
            builder = self._bench.builder_for(case.answers[f"{slot}op"])
            lone = builder and rebuilt(builder, reduction.lone_answers(case, slot))
            if builder and lone and (symptom := self._verdict(lone).symptom):
                chosen, finding = (builder, lone), self._bench.explaining(lone, symptom)
                self._symptom = symptom
                if finding is None or finding.standing != Standing.KNOWN:
                    break
        return chosen

    def _shows(self, case: Case) -> bool | None:
        """Whether a neighbour fails in the same way; None if it cannot say."""
        verdict = self._verdict(case)
        if self._fails(case):
            return True
        nothing = verdict.expected and not any(array.size for array in verdict.expected)
        if nothing and self._symptom.kind in (Kind.VALUE, Kind.GRADIENT):
            return None
        return False if verdict.outcome == Outcome.PASS else None

    def _conditions(self, near: Neighbours, general: bool = False) -> Needs:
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

    def _of_its_op(self, builder: Builder, case: Case) -> Finding:
        near = neighbours(builder, case, self._shows)
        conditions = self._conditions(near)
        # A fault that needs nothing but a name is not the op's, though each op may word it anew.
        any_op = conditions.keys() in ({NAMING}, {NAMES_COLLIDE})
        far = further(builder, case, partial(_holds, conditions), self._shows)
        ignored = tuple(self._ignored(builder, near, far, conditions))
        worded = conditions if ignored or any_op else self._sharper(near, far, conditions)
        finding = self._finding(near, conditions, any_op, Cause(worded, ignored))
        mistakes = tuple(sorted({*ignored, *self._dtypes_taken(case)}))
        return replace(finding, trigger=replace(finding.trigger, mistakes=mistakes))

    def _sharper(self, near: Neighbours, far: Neighbours, conditions: Needs) -> Needs:
        """For the title alone: a narrower trigger would leave more failures to be shrunk."""
        case, passing = near.failing[0], near.passing + far.passing
        # Neighbours that fail for a like reason, such as NaN beside inf, hide what this case has.
        own = self._conditions(Neighbours([case], passing))
        node = case.nodes[-1]
        own = {trait: own[trait] for trait in own if role_of(trait, node) is not Role.SLIGHT}
        facts = (t for t in own.keys() - conditions.keys() if own[t] == (YES,))
        if any(role_of(t, node) is Role.CAUSE and not is_setting(t, node) for t in facts):
            return own if len(own) <= len(conditions) + 1 else conditions
        needs = self._conditions(Neighbours(near.failing + far.failing, passing))
        exact = far.passing and not any(_holds(needs, other) for other in far.passing)
        return needs if exact and len(needs) <= len(conditions) + 1 else conditions

    def _ignored(
        self, builder: Builder, near: Neighbours, far: Neighbours, conditions: Needs
    ) -> Iterator[str]:
        """The settings that the fault needs, and that change no result of the target."""
        case, traits = near.failing[0], profile_of(near.failing[0]).traits

        def changes_only(subject: str, other: Case) -> bool:
            changed = traits.items() ^ profile_of(other).traits.items()
            return {trait.subject for trait, _ in changed if not is_general(trait)} == {subject}

        def differ(first: Case, second: Case | None) -> bool:
            ours, theirs = (self._verdict(c).actual if c else None for c in (first, second))
            return bool(ours and theirs and difference(ours, theirs))

        settings = [t for t in conditions if is_setting(t, case.nodes[-1])]
        given = (t.subject for t in settings if traits.get(Predicate.OMITTED.of(t.subject)) != YES)
        for subject in dict.fromkeys(given) if self._symptom.kind.silent else ():
            others = [other for other in near.changes if changes_only(subject, other)]
            cure = next((near.changes[other] for other in others if other in near.passing), None)
            if cure and not any(differ(case, other) for other in others):
                # A small case has few values, and they may be equal by chance.
                cured = ((c, rebuilt(builder, answering(c.answers, *cure))) for c in far.failing)
                yield from [] if any(differ(*pair) for pair in cured) else [subject]

    def _dtypes_taken(self, case: Case) -> Iterator[str]:
        """The operands whose dtype a result wrongly has."""
        found, traits = self._verdict(case).difference, profile_of(case).traits
        if found and found.kind == Kind.DTYPE and found.dtypes:
            operands = (trait for trait in traits if trait.predicate is Predicate.DTYPE)
            yield from (trait.key for trait in operands if traits[trait] == found.dtypes[0])

    def _of_any_op(self, case: Case) -> Finding | None:
        """The finding, if the fault does not depend on the op. Its id comes from a control op."""
        if case.pattern or not KINDS[self._bench.test].valid_models:
            return None
        for group in _CONTROLS:
            builders = {op: other for op in group if (other := self._bench.builder_for(op))}
            controls = {op: rebuilt(other, case.answers) for op, other in builders.items()}
            failing = {op: c for op, c in controls.items() if c and self._fails(c)}
            if len(failing.keys() - {case.nodes[0].op}) < 2:
                continue
            op, control = next(iter(failing.items()))
            control = self._shrunk(builders[op], control, avoiding=False)
            near = neighbours(builders[op], control, self._shows)
            conditions = self._conditions(near, general=True)
            explains = conditions or not self._conditions(near) or not self._symptom.kind.silent
            if explains and _holds(conditions, case):
                # With its own case first, a place is one that both ops run.
                both = Neighbours([case, *near.failing], near.passing)
                finding = self._finding(both, conditions, any_op=True)
                target, traits_of_control = self._bench.judge.target, profile_of(control).by_key
                return replace(finding, id=finding_id(target, finding.trigger, traits_of_control))
        return None

    def _finding(
        self, near: Neighbours, conditions: Needs, any_op: bool = False, cause: Cause | None = None
    ) -> Finding:
        """Of the first case, once that has failed in a fresh process with the full time limit."""
        bench, judge, case = self._bench, self._bench.judge, near.failing[0]
        failing, passing = (
            [(c, self._verdict(c)) for c in cases] for cases in (near.failing, near.passing)
        )
        place = located(judge, failing, passing, bench.builder_for)
        judge.refresh()
        for _ in range(_CONFIRMATIONS if self._symptom.kind.silent else 1):
            if (verdict := bench.examine(case, None)).symptom != self._symptom:
                raise Unrepeatable
        others = tuple(profile_of(other).traits for other in near.passing)
        cause = replace(cause or Cause(conditions), passing=others)
        finding = describing.shrunk(
            judge.target, bench.test, case, verdict, conditions, cause, any_op
        )
        for other, shown in failing:
            if profile_of(other).ops == profile_of(case).ops:
                variant = reproducer_of(other, shown)
                finding = finding.also(Sighting.of(profile_of(other), bench.opsets, variant))
        ends = self._symptom.kind not in (Kind.CRASH, Kind.TIMEOUT)
        generated = (ends and judge.about("generated", verdict.model)) or {}
        return bench.weighed(replace(finding.sighted(place=place), generated=generated), verdict)
