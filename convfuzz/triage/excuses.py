"""Narrows a finding's trigger, on the cases that a campaign judged, until it may excuse failures.

An excuse has to cover the fault's next cases too, or an unchanged converter would fail its gate. So
it starts wide, and loses only those parts in which cases were seen to pass and none to fail.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from convfuzz.triage.conditions import Bounds, Condition, Conditions
from convfuzz.triage.finding import ANY_OP, Excuse, Finding
from convfuzz.triage.samples import Samples, union
from convfuzz.verdicts.verdict import Kind
from convfuzz_strategies.traits.nodes import VERSION
from convfuzz_strategies.traits.predicates import Predicate, Role, Trait, Value

AIM = 0.95
"""An excuse is narrowed until this share of what it covers fails, while the evidence is firm."""
LEAST = 0.75
"""Below this share, it is narrowed on weak evidence too."""

_FIRM = 7.0
"""Evidence is firm if chance would give it once in e**_FIRM times. Hundreds of parts are tried."""
_FIRM_FOR_TWO = 11.0
_WEAK = 3.5
_NEAR_AIM = 0.85
"""From this share of failures on, a hole needs one condition and `_SURE_PASSES` drawn cases."""
_SURE_PASSES = 12
_NEGLIGIBLE = 0.03
"""Below this share of an op's passing cases, weak evidence narrows nothing."""
_FEWEST_DRAWS = 20
"""For a failure that has no trigger to start from."""
_MOST_PARTS = 12
_FIRST_CONDITIONS = 10


@dataclass(frozen=True)
class _Part:
    conditions: Conditions
    cases: int


def learnt(
    finding: Finding, samples: Mapping[str, Samples], widening: bool = True
) -> tuple[Excuse, ...]:
    """Its earlier excuses, narrowed, and further ones for the failing cases that those leave out.

    `samples` are by scope. Without `widening`, none reaches outside the trigger.
    """
    if finding.showed:
        return (Excuse((finding.trigger.scope,), finding.trigger.when[0]),)
    scopes = {*samples, *(scope for excuse in finding.excuses for scope in excuse.scopes)}
    shared: dict[str, Excuse] = {}
    for scope in sorted(scopes):
        learner = _Learner(finding, scope, samples.get(scope) or Samples(), widening)
        for excuse in learner.excuses():
            key = repr((excuse.when, excuse.unless))
            shared[key] = replace(excuse, scopes=(*shared.get(key, excuse).scopes, scope))
    return tuple(shared.values())


class _Learner:
    def __init__(self, finding: Finding, scope: str, samples: Samples, widening: bool) -> None:
        self._finding, self._scope, self._samples = finding, scope, samples
        self._widening = widening
        self._failing = samples.failing.get(finding.id, 0)
        blind = finding.kind in (Kind.VALUE, Kind.GRADIENT)
        self._passing = samples.passing & ~(samples.vacuous * blind)
        # An entry lists its own versions and dtypes, so passes elsewhere are no concern of it.
        self._passing &= self._where_seen()

    def _where_seen(self) -> int:
        samples = self._samples
        if self._finding.trigger.scope == ANY_OP or not self._failing:
            return samples.everything
        return union(cases for cases in samples.column(VERSION).values() if cases & self._failing)

    def excuses(self) -> Iterator[Excuse]:
        finding, samples, left = self._finding, self._samples, self._failing
        earlier = [excuse for excuse in finding.excuses if self._scope in excuse.scopes]
        for excuse in earlier:
            excuse = self._narrowed(excuse.when, excuse.unless, insisting=not self._widening)
            left &= ~self._covered(excuse)
            yield excuse
        general = finding.trigger.scope == ANY_OP and "+" not in self._scope
        tried = samples.drawn.bit_count() >= _FEWEST_DRAWS
        if finding.shrunk and (general or finding.trigger.scope == self._scope):
            for conditions in finding.trigger.when:
                when = {trait: values for trait, values in conditions.items() if trait != VERSION}
                inside = samples.meeting(when)
                if inside & left:
                    excuse = self._narrowed(self._widened(when) if self._widening else when)
                    left &= ~self._covered(excuse)
                    yield excuse
                elif general and not earlier and not inside & self._passing:
                    yield Excuse(
                        (), when
                    )  # It is a fault of any op, and this one never escaped it.
        while left and tried and self._widening:
            excuse = self._narrowed(self._widened(self._grown(left)))
            left &= ~self._covered(excuse)
            yield excuse

    def _covered(self, excuse: Excuse) -> int:
        meeting = self._samples.meeting
        return meeting(excuse.when) & ~union(map(meeting, excuse.unless))

    def _grown(self, left: int) -> Conditions:
        """Conditions that the first of these cases meets, with many others and few that pass."""
        samples, seed, when = self._samples, left & -left, dict[Trait, Condition]()
        parts = [part for part in self._parts(samples.everything) if part.cases & seed]
        failing, passing = left, self._passing

        def gain(part: _Part) -> float:
            kept, wrong = (part.cases & failing).bit_count(), (part.cases & passing).bit_count()
            worth = kept * (math.log(kept / (kept + wrong)) - math.log(_share(failing, passing)))
            return worth * _plausibility(part)

        while _share(failing, passing) < AIM and len(when) < _MOST_PARTS:
            best = max(
                (p for p in parts if when.keys().isdisjoint(p.conditions)), key=gain, default=None
            )
            if best is None or gain(best) <= 0:
                break
            when |= best.conditions
            failing, passing = failing & best.cases, passing & best.cases
        return when

    def _widened(self, when: Conditions) -> Conditions:
        """Without the conditions, or with the further values, that keep out no passing case."""
        samples, wider = self._samples, dict(when)
        others = union(cases for name, cases in samples.failing.items() if name != self._finding.id)
        wrong = self._passing | (others if self._finding.kind.silent else 0)
        for trait, allowed in when.items():
            if trait.predicate in (Predicate.FEEDS, Predicate.SHARES_OPERAND):
                continue
            rest = samples.meeting({other: wider[other] for other in wider if other != trait})
            outside = rest & ~samples.having(trait, allowed)
            if outside & self._failing and _share(outside & self._failing, outside & wrong) >= AIM:
                del wider[trait]
            elif not isinstance(allowed, Bounds) and not trait.predicate.is_statement:
                column = samples.column(trait)
                clear = (str(value) for value, cases in column.items() if not cases & rest & wrong)
                wider[trait] = tuple(sorted({*allowed, *clear}))
        return wider

    def _narrowed(
        self, when: Conditions, unless: tuple[Conditions, ...] = (), insisting: bool = True
    ) -> Excuse:
        excuse = Excuse((), when, unless)
        while len(excuse.unless) < len(unless) + _MOST_PARTS:
            inside = self._covered(excuse)
            failing, passing = inside & self._failing, inside & self._passing
            share = _share(failing, passing)
            if share >= AIM:
                break
            part = self._firm_part(failing, passing)
            matters = passing.bit_count() > _NEGLIGIBLE * self._passing.bit_count()
            if part is None and insisting and share < LEAST and matters:
                part = self._passing_part(failing, passing)
                part = part if part and self._evidence(part, failing, passing) >= _WEAK else None
            # Near the aim, a few passes that may be luck are not worth a false alarm later.
            small = (
                part is not None and (part.cases & self._samples.drawn).bit_count() < _SURE_PASSES
            )
            if part is None or (share >= _NEAR_AIM and (small or len(part.conditions) > 1)):
                break
            excuse = replace(excuse, unless=(*excuse.unless, part.conditions))
        return excuse

    def _evidence(self, part: _Part, failing: int, passing: int) -> float:
        """How unlikely it is that all failing draws missed the part by chance, as a logarithm."""
        drawn = self._samples.drawn
        failures, total = (failing & drawn).bit_count(), ((failing | passing) & drawn).bit_count()
        outside = total - (part.cases & drawn).bit_count()
        return math.log(math.comb(total, failures)) - math.log(math.comb(outside, failures))

    def _firm_part(self, failing: int, passing: int) -> _Part | None:
        """A part that only passes, and is too large for the failing cases to miss it by chance."""

        def evidence(part: _Part) -> float:
            return self._evidence(part, failing, passing)

        if (single := self._passing_part(failing, passing)) and evidence(single) >= _FIRM:
            return single
        if evidence(_Part({}, passing)) < _FIRM_FOR_TWO:
            return None

        def promise(part: _Part) -> float:
            passes = (part.cases & passing).bit_count() / passing.bit_count()
            return passes - (part.cases & failing).bit_count() / failing.bit_count()

        firsts = sorted(self._parts(failing | passing), key=promise)[-_FIRST_CONDITIONS:]
        pairs = (
            _Part({**first.conditions, **second.conditions}, second.cases)
            for first in firsts
            if (second := self._passing_part(failing & first.cases, passing & first.cases))
            if first.conditions.keys() != second.conditions.keys()
        )
        best = max(pairs, key=evidence, default=None)
        return best if best and evidence(best) >= _FIRM_FOR_TWO else None

    def _passing_part(self, failing: int, passing: int) -> _Part | None:
        """The one condition that the most passing cases meet, and no failing one."""
        parts = []
        for trait in self._samples.traits:
            column = self._samples.column(trait)
            clear = {v: cases & passing for v, cases in column.items() if not cases & failing}
            clear = {value: cases for value, cases in clear.items() if cases}
            if clear and trait.predicate.role is not Role.MEASURE:
                parts.append(_Part({trait: tuple(sorted(map(str, clear)))}, union(clear.values())))
            elif clear:
                ours = _numbers({v: cases for v, cases in column.items() if cases & failing})
                below = [n for n in _numbers(clear) if n < min(ours, default=math.inf)]
                above = [n for n in _numbers(clear) if n > max(ours, default=math.inf)]
                ends = [(Bounds(most=max(below)), below)] if below else []
                ends += [(Bounds(least=min(above)), above)] if above else []
                parts += [
                    _Part({trait: b}, union(clear[n] for n in numbers)) for b, numbers in ends
                ]
        return max(
            parts, key=lambda part: part.cases.bit_count() * _plausibility(part), default=None
        )

    def _parts(self, among: int) -> Iterator[_Part]:
        """Each way in which one condition divides these cases."""
        for trait in self._samples.traits:
            column = {v: cases & among for v, cases in self._samples.column(trait).items()}
            column = {value: cases for value, cases in column.items() if cases}
            if len(column) < 2:
                continue
            if trait.predicate.role is not Role.MEASURE:
                yield from (_Part({trait: (str(v),)}, cases) for v, cases in column.items())
                continue
            numbers = _numbers(column)
            up_to, measured = 0, union(column[number] for number in numbers)
            for number, following in itertools.pairwise(numbers):
                up_to |= column[number]
                yield _Part({trait: Bounds(most=number)}, up_to)
                yield _Part({trait: Bounds(least=following)}, measured & ~up_to)


def _share(failing: int, passing: int) -> float:
    """Of these cases, how many fail."""
    return failing.bit_count() / (failing | passing).bit_count() if passing else 1.0


def _numbers(column: Mapping[Value, int]) -> list[float]:
    return sorted(value for value in column if not isinstance(value, str))


def _plausibility(part: _Part) -> float:
    """A bound can be fitted to any few cases, while a fault's own lies at 0, 1 or 2 as a rule."""
    ((_, allowed),) = part.conditions.items()
    if not isinstance(allowed, Bounds):
        return 1.0
    return 0.95 if abs(allowed.least or allowed.most or 0) <= 2 else 0.7
