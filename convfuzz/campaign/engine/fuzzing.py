"""Runs one fuzzing unit: draws its cases, judges them, and counts the outcomes."""

from __future__ import annotations

import itertools
import os
import random
import time
import traceback
from collections.abc import Iterable, Iterator
from typing import Any

from convfuzz.baseline.gate import Gate
from convfuzz.campaign.engine.builders import graph_builder, lone_builder
from convfuzz.campaign.engine.joining import Joint, joints
from convfuzz.campaign.engine.observer import Observer, digest
from convfuzz.campaign.engine.units import Batch, Fuzz, Subject
from convfuzz.errors import BrokenError
from convfuzz.oracles.defect_table import RUNTIME
from convfuzz.targets.tracing import Line
from convfuzz.triage import reduction
from convfuzz.triage.profiles import profile_of
from convfuzz.verdicts.kinds import KINDS
from convfuzz.verdicts.reproducers import stored_case
from convfuzz.verdicts.verdict import Kind, Outcome, Verdict
from convfuzz_strategies.cases.seeded import Builder, drawn, rebuilt
from convfuzz_strategies.cases.subjects import opset_groups
from convfuzz_strategies.cases.variations import varied
from convfuzz_strategies.drawing.graph import Case
from convfuzz_strategies.traits.nodes import NAMES_COLLIDE, NAMING
from convfuzz_strategies.traits.usage import USAGE_TRAITS
from convfuzz_strategies.usage.sizes import LARGE
from convfuzz_strategies.usage.variation import is_usage

_BATCH = 48
_SAMPLED_EVERY = 8
"""Those cases run alone, for both oracles and for the other side of a comparison."""
_TRAITS_EVERY = 8
_TRAITS_SETTLE = 1000
_DRAWS_PER_CASE = 12
_INHERITING = 0.55
_GUIDED = 0.25
_PLAINEST = (None, False, 1, "raw", "tensor", "own")
_RARE = frozenset(trait.key for trait in (*USAGE_TRAITS, NAMING, NAMES_COLLIDE))


def own_fault(subject: Subject, error: Exception) -> str:
    """One rare case that trips a recipe or triage should not end a night's campaign."""
    frame = traceback.extract_tb(error.__traceback__)[-1]
    place = f"{os.path.basename(frame.filename)}:{frame.lineno}"
    return f"convfuzz itself failed on a case of {subject.name}: {type(error).__name__} at {place}"


class Fuzzing:
    def __init__(self, unit: Fuzz, gate: Gate, reached: set[Line]) -> None:
        self._gate, self._reached = gate, reached
        self._unit, self._judge, self._plan = unit, gate.judge, unit.context.plan
        self._observer = Observer(gate, unit.context, unit.subject)
        self._groups = opset_groups(unit.subject.name, self._plan.opsets)
        self._result = self._observer.batch
        self._started = time.monotonic()
        self._seed = digest(self._plan.seed, unit.subject, unit.index)
        self._random = random.Random(self._seed)
        self._draws = self._taken = 0
        self._slow = self._steered = False
        # Joining saves time, but a case shows more alone. So a number of cases are all run alone.
        self._joining = unit.index > 0 and self._plan.max_examples is None and not self._plan.graphs
        self._joins, self._suspects = 2 * self._joining, set[Case]()
        """How many more joints may fail, and the cases that a finding would fail."""

    def run(self) -> Batch:
        unit = self._unit
        try:
            if unit.around:
                self._vary(stored_case(unit.around))
            else:
                self._draw()
        except BrokenError:
            raise
        except Exception as error:
            self._result.fault = own_fault(unit.subject, error)
        if not self._result.outcomes.total and not self._steered:
            self._result.reasons[unit.subject.name] = KINDS[unit.subject.test].why_no_cases
        self._result.seconds = time.monotonic() - self._started
        return self._result

    def _draw(self) -> None:
        unit, plan = self._unit, self._plan
        builder: Builder | None
        if plan.graphs:
            builder = graph_builder(unit.context, unit.subject, self._judge.oracles, steer=True)
        else:
            builder = lone_builder(unit.context, unit.subject, plan.opsets, self._judge.oracles)
        assert builder is not None
        attempts = drawn(builder, self._seed, self._given, plain=unit.index == 0)
        while batch := self._batch(attempts):
            self._judge_all(batch)

    def _vary(self, original: Case) -> None:
        judge, count = self._judge, self._unit.count
        attempts = (varied(original, self._random) for _ in range(_DRAWS_PER_CASE * count))
        for case in itertools.islice(filter(None, attempts), count) if count else [original]:
            if self._stopped:
                return
            # Only onnxruntime can tell whether a variation is valid: the reference takes most.
            if not count or judge.poll(case, both=False).notes[RUNTIME] == "answered":
                verdict = judge.verdict(case, both=False)
                if not count or verdict.outcome != Outcome.UNDECIDED:
                    self._observer.add(case, verdict)

    def _given(self) -> dict[str, Any]:
        """Every schema version has a turn before any has another."""
        self._draws += 1
        # A version in which nothing can be drawn, or all is known, must not hold up the rest.
        stalled = max(self._draws - 8 * self._taken - 8, 0)
        turn = self._unit.first + self._taken + stalled
        group = self._groups[turn % len(self._groups)]
        # Only cases of one opset can be joined.
        step = self._seed if self._joining else turn // len(self._groups)
        return {**self._inherited(), "opset": group[step % len(group)]}

    def _inherited(self) -> dict[str, Any]:
        """Most answers of a case that reached new lines, or that the target got through.

        Silent faults hide behind a converter's errors, and few fresh draws get past them all.
        """
        chance, unit = self._random.random(), self._unit
        parents = unit.corpus if chance > 1 - _GUIDED else unit.survivors * (chance < _INHERITING)
        if not parents:
            return {}
        answers, kept = self._random.choice(parents), self._random.uniform(0.6, 0.9)
        # Most parents are small, plainly written and called once. Their heirs must not all be so.
        structure = (
            (label, value)
            for label, value in answers.items()
            if not label.endswith(("seed", ".data"))
            if not ((label == LARGE or is_usage(label)) and value in _PLAINEST)
        )
        return {label: value for label, value in structure if self._random.random() < kept}

    @property
    def _stopped(self) -> bool:
        return self._slow or time.monotonic() - self._started > self._unit.context.seconds

    def _batch(self, attempts: Iterator[Case | None]) -> list[Case]:
        unit, batch = self._unit, list[Case]()
        size = min(1 if self._plan.graphs else _BATCH, unit.count - self._taken)
        while len(batch) < size and self._draws <= _DRAWS_PER_CASE * unit.count:
            if self._stopped:
                return []
            if (case := next(attempts)) and not self._steers_around(case):
                batch.append(case)
                self._taken += 1
        return batch

    def _judge_all(self, batch: list[Case]) -> None:
        """Stage by stage: three processes that take turns on each case keep no cache warm."""
        unit, judge = self._unit, self._judge
        # Samples are whole rounds of the schema versions, or some versions would never be in one.
        first = unit.first + self._result.outcomes.total
        turns = {case: (first + n) // len(self._groups) for n, case in enumerate(batch)}
        if KINDS[unit.subject.test].asks_ahead:
            judge.oracles.ask_ahead(case for case in batch if not self._stopped)
        every = _SAMPLED_EVERY // 2 if unit.traced else _SAMPLED_EVERY
        made = self._joints(c for c in batch if turns[c] % every and c not in self._suspects)
        results = {case: arrays for joint in made for case, arrays in joint.results()}
        alone: dict[Case, Verdict] = {}
        for case in itertools.takewhile(lambda _: not self._stopped, batch):
            verdict = (
                judge.verdict(case, both=False, given=results[case]) if case in results else None
            )
            if verdict is None or verdict.symptom:
                verdict = alone[case] = self._alone(case, turns[case])
            self._count(case, verdict, turns[case])
        for joint in made:
            outcomes = {alone[case].outcome for case in joint.typed if case in alone}
            if outcomes == {Outcome.PASS} and not self._stopped and (found := joint.failure(judge)):
                self._observer.add(*found)

    def _joints(self, cases: Iterable[Case]) -> list[Joint]:
        made = list[Joint]()
        for joint in joints(self._judge, cases) if self._joins else ():
            made.append(joint)
            self._joins -= not any(joint.results())
            if not self._joins:
                break
        return made

    def _alone(self, case: Case, turn: int) -> Verdict:
        unit, result = self._unit, self._result
        # The reference is slow on a large case, so there it only confirms a failure.
        both = turn % _SAMPLED_EVERY == 0 and not case.answers.get(LARGE)
        with self._judge.tracing(unit.traced):
            verdict = KINDS[unit.subject.test].examine(self._judge, case, both=both)
        if unit.traced:
            self._note_lines(case)
        compared = both and verdict.outcome == Outcome.PASS and self._plan.against
        if compared and (older := self._gate.older(unit.subject.name)):
            before = KINDS[unit.subject.test].examine(older, case, both=False)
            result.improved += before.outcome in (Outcome.FAIL, Outcome.UNSUPPORTED)
        return verdict

    def _count(self, case: Case, verdict: Verdict, turn: int) -> None:
        unit, result = self._unit, self._result
        verdict = self._observer.add(case, verdict)
        # Traits cost as much as a draw, and late in a campaign few cases have a new one.
        if turn % (_TRAITS_EVERY * (1 + unit.first // _TRAITS_SETTLE)) == 1:
            traits = profile_of(case).traits.items()
            result.traits.update((t.key, v) for t, v in traits if isinstance(v, str))
        if verdict.symptom and not verdict.symptom.kind.silent:
            result.raised += 1
        elif verdict.actual is not None and not verdict.disputed and not self._plan.graphs:
            result.survivors = [*result.survivors[-3:], case.answers]
        self._slow = verdict.symptom is not None and verdict.symptom.kind == Kind.TIMEOUT
        if verdict.outcome == Outcome.UNSUPPORTED and self._plan.graphs:
            self._try_alone(case)

    def _note_lines(self, case: Case) -> None:
        if lines := self._judge.lines_run()[0] - self._reached:
            if not self._reached:
                self._result.statements = self._judge.about("statements") or {}
            self._reached |= lines
            plain = (
                item
                for item in case.answers.items()
                if isinstance(item[1], str | int | float | None)
            )
            self._result.reached.append((dict(plain), lines))

    def _steers_around(self, case: Case) -> bool:
        """Most cases that a known fault would fail are skipped; the rest may show another."""
        if self._plan.graphs or not self._observer.found.findings:
            return False
        matching = list(self._observer.found.matching(profile_of(case)))
        self._steered |= bool(matching)
        self._suspects.update([case] * bool(matching))
        if any(finding.kind == Kind.TIMEOUT for finding in matching):
            return True
        # A fault of every op is met once in each, so that it can list those it affects.
        met = [finding for finding in matching if self._unit.subject.name in finding.seen.affects]
        # Unusual names and uses are rare enough already, and have more than one way to go wrong.
        common = any(_RARE.isdisjoint(finding.trigger.when[0]) for finding in met)
        return common and case.answers["seed"] % 8 > 0

    def _try_alone(self, case: Case) -> None:
        """Learn which ops made a graph unsupported, so that later graphs can do without them."""
        for slot in reduction.slots(case):
            subject = Subject(case.answers[f"{slot}op"], self._unit.subject.test)
            if self._result.support.get(subject.name):
                continue
            builder = lone_builder(
                self._unit.context, subject, self._plan.opsets, self._judge.oracles
            )
            if builder and (lone := rebuilt(builder, reduction.lone_answers(case, slot))):
                outcome = KINDS[subject.test].examine(self._judge, lone, both=False).outcome
                if outcome != Outcome.UNDECIDED:
                    self._result.support[subject.name] = outcome != Outcome.UNSUPPORTED
