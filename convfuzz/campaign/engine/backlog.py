"""Failing cases that wait to be shrunk, and which of them is worth the time next."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from convfuzz.campaign.engine.units import Failure, Subject
from convfuzz.triage.finding import GRAPHS, Finding
from convfuzz.triage.knowledge import Knowledge
from convfuzz.triage.sighting import Place, Standing
from convfuzz.verdicts.reproducers import size_of
from convfuzz.verdicts.verdict import Kind, Symptom, Test
from convfuzz_strategies.blocks.registry import blocks
from convfuzz_strategies.traits.usage import Usage
from convfuzz_strategies.usage.sizes import LARGE

_MOST_WAITING = 60
"""With this many failures of one symptom, their subject is not fuzzed further for now."""
_WRITTEN = [u.value for u in (Usage.TYPED_FIELD, Usage.NO_TENSOR, Usage.FUNCTION)]

Key = tuple[str, Test, Symptom, Standing, str]
"""The subject, the test, the symptom, the standing and the aspect."""


@dataclass
class _Pile:
    """The failures of one subject that have one symptom and aspect, the smallest first."""

    silent: bool
    apart: bool
    """Whether they have an aspect in common, which may be chance."""
    failures: list[Failure] = field(default_factory=list)
    findings: int = 0
    fruitless: int = 0
    """How many in a row turned out to be `last` again."""
    last: str = ""
    credit: int = 0
    """How many more may be grouped under `last` without being shrunk."""

    @property
    def settled(self) -> bool:
        """An error's message says which fault it is. Wrong results look all alike."""
        return self.fruitless >= (3 if self.silent and not self.apart else 1)


class Backlog:
    """No failure leaves it but to a caller, who must account for it."""

    def __init__(self, graphs: bool) -> None:
        self._graphs = graphs
        self._piles: dict[Key, _Pile] = {}
        self._waiting: dict[Key, _Pile] = {}
        self._running: dict[Failure, Key] = {}
        self._kinds: set[tuple[str, Kind]] = set()

    def _pile(self, name: str, finding: Finding, aspect: str = "") -> tuple[Key, _Pile]:
        test, symptom = finding.trigger.test, finding.trigger.symptom
        key = GRAPHS if self._graphs else name, test, symptom, finding.standing, aspect
        return key, self._piles.setdefault(key, _Pile(symptom.kind.silent, bool(aspect)))

    def _aspect(self, failure: Failure) -> str:
        """What sets wrong results apart, so that a common fault's failures bury no rare one's."""
        traits = failure.profile.traits
        if not failure.symptom.kind.silent:
            return ""
        if self._graphs:
            return failure.subject.name if failure.subject.name in blocks() else ""
        if Usage.CALLED_AGAIN.value in traits:
            return "called again"
        if failure.answers.get(LARGE):
            return "large"
        return "written" if any(trait in traits for trait in _WRITTEN) else ""

    def add(self, failure: Failure) -> None:
        key, pile = self._pile(failure.subject.name, failure.finding, self._aspect(failure))
        pile.failures.append(failure)
        pile.failures.sort(key=lambda f: (not f.located, size_of(f.finding.reproducer)))
        self._waiting[key] = pile

    def explained_by(self, finding: Finding) -> list[Failure]:
        """Take out the failures that a new finding explains."""
        known, explained = Knowledge([finding], finding.trigger.test), []
        for name in [GRAPHS] if self._graphs else finding.seen.affects:
            self._pile(name, finding)[1].findings += 1
            self._kinds.add((name, finding.kind))
        for (_, test, symptom, standing, _), pile in self._waiting.items():
            if test == finding.trigger.test and finding.trigger.accounts_for(symptom):
                gone = [f for f in pile.failures if known.explaining(f.profile, symptom, standing)]
                pile.failures = [failure for failure in pile.failures if failure not in gone]
                explained += gone
        return explained

    def like_the_last(self) -> Iterator[str]:
        """Take out those not worth shrinking, and give for each the finding that it is like."""
        for pile in self._waiting.values():
            while pile.credit and pile.failures:
                pile.credit -= 1
                pile.failures.pop()
                yield pile.last

    def take(self, urgent_only: bool = False, unlocated_only: bool = False) -> Failure | None:
        """The most promising failure. Urgent ones are no errors, and have no finding yet."""
        self._waiting = {key: pile for key, pile in self._waiting.items() if pile.failures}
        # Two failures of one subject, shrunk side by side, would mostly be one fault.
        busy = {key if self._graphs else key[:2] for key in self._running.values()}
        choices = [
            (key, pile)
            for key, pile in self._waiting.items()
            if busy.isdisjoint([key, key[:2]])
            if not (urgent_only and (pile.findings or pile.fruitless or key[2].kind == Kind.ERROR))
            if not (unlocated_only and pile.failures[0].located)
        ]
        if not choices:
            return None
        key, pile = min(choices, key=lambda choice: self._priority(*choice))
        failure = pile.failures.pop(0)
        self._running[failure] = key
        return failure

    def _priority(self, key: Key, pile: _Pile) -> tuple[int, ...]:
        name, _, symptom, standing, _ = key
        seen = (name, symptom.kind) in self._kinds
        depth = pile.findings + 2 * pile.fruitless + (0 if symptom.kind.silent else 2)
        return list(Standing).index(standing), seen, depth + pile.apart, symptom.kind.rank

    def done(self, failure: Failure, finding: Finding, is_news: bool) -> None:
        """A finding of another standing says nothing of the failures that wait behind this one."""
        pile = self._piles[self._running.pop(failure)]
        again = "" if is_news or finding.standing != failure.finding.standing else finding.id
        pile.findings += pile.apart and not again
        pile.fruitless, pile.last = pile.fruitless + 1 if again else 0, again
        pile.credit = 2 ** (pile.fruitless + (not pile.silent)) if pile.settled else 0

    def put_back(self, failure: Failure, place: Place) -> None:
        del self._running[failure]
        self.add(replace(failure, finding=failure.finding.sighted(place=place), located=True))

    def paused(self) -> set[Subject]:
        """Subjects with many failures waiting, or with a hang: more cases would only hang again."""
        subjects = {f.subject for f in self._running if f.symptom.kind == Kind.TIMEOUT}
        for (_, _, symptom, _, _), pile in self._waiting.items():
            if len(pile.failures) >= _MOST_WAITING or symptom.kind == Kind.TIMEOUT:
                subjects.update(failure.subject for failure in pile.failures)
        return subjects

    def units(self) -> dict[str, tuple[int, ...]]:
        """By subject, the units that would draw the waiting failures again."""
        found: dict[str, set[int]] = {}
        for failure in (
            *(f for pile in self._waiting.values() for f in pile.failures),
            *self._running,
        ):
            found.setdefault(str(failure.subject), set()).add(failure.unit)
        return {subject: tuple(sorted(units)) for subject, units in found.items()}

    def leftovers(self) -> Iterator[tuple[str, list[Failure]]]:
        """Take out all, by symptom, with the new finding that they are like if there is one."""
        for failure in list(self._running):
            self.put_back(failure, failure.finding.seen.place)
        for pile in list(self._waiting.values()):
            failures, pile.failures = pile.failures, []
            if failures:
                yield pile.last if pile.settled else "", failures
