"""Failing cases that wait to be shrunk, and which of them is worth the time next."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field

from convfuzz.campaign.units import Failure, Subject
from convfuzz.triage.finding import Finding
from convfuzz.triage.knowledge import Knowledge
from convfuzz.verdicts.verdict import Kind, Symptom, Test

_KEPT = 6
_GRAPHS = "graphs"

Key = tuple[str, Test, Symptom]


@dataclass
class _Pile:
    """The failures of one subject that have one symptom."""

    failures: list[Failure] = field(default_factory=list)
    findings: int = 0
    fruitless: int = 0
    """How many in a row led to nothing new. Each doubles the failures that must come first."""
    arrived: int = 0
    unrepeatable: str = ""

    @property
    def ready(self) -> bool:
        return bool(self.failures) and (not self.fruitless or self.arrived >= 2**self.fruitless)


class Backlog:
    def __init__(self, graphs: bool) -> None:
        self._graphs = graphs
        self._piles: dict[Key, _Pile] = {}
        self._waiting: dict[Key, _Pile] = {}
        self._running: dict[Failure, Key] = {}
        self._kinds: set[tuple[str, Kind]] = set()

    def _key(self, failed: Failure) -> Key:
        return _GRAPHS if self._graphs else failed.subject.name, failed.subject.test, failed.symptom

    def add(self, failed: Failure) -> None:
        pile = self._piles.setdefault(self._key(failed), _Pile())
        pile.failures = sorted([*pile.failures, failed], key=lambda f: f.size)[:_KEPT]
        pile.arrived += 1
        self._waiting[self._key(failed)] = pile

    def learn(self, finding: Finding) -> list[Failure]:
        """Drop the failures that a finding explains, and return them."""
        trigger, explained = finding.trigger, []
        known = Knowledge([finding], trigger.test)
        for name in [_GRAPHS] if self._graphs else finding.affects:
            self._piles.setdefault((name, trigger.test, trigger.symptom), _Pile()).findings += 1
            self._kinds.add((name, finding.kind))
        for (_, test, symptom), pile in self._waiting.items():
            if test == trigger.test and trigger.accounts_for(symptom):
                gone = [f for f in pile.failures if known.explaining(f.profile, symptom)]
                pile.failures = [failed for failed in pile.failures if failed not in gone]
                explained += gone
        return explained

    def take(self, urgent_only: bool) -> Failure | None:
        """The most promising failure. Urgent ones are no errors, and have no finding yet."""
        self._waiting = {key: pile for key, pile in self._waiting.items() if pile.failures}
        # Two failures of one subject, shrunk side by side, would mostly be one fault.
        busy = {key if self._graphs else key[:2] for key in self._running.values()}
        choices = [
            (key, pile)
            for key, pile in self._waiting.items()
            if pile.ready and busy.isdisjoint([key, key[:2]])
            if not (urgent_only and (pile.findings or pile.fruitless or key[2].kind == Kind.ERROR))
        ]
        if not choices:
            return None
        key, pile = min(choices, key=lambda choice: self._priority(*choice))
        failed = pile.failures.pop(0)
        self._running[failed] = key
        return failed

    def _priority(self, key: Key, pile: _Pile) -> tuple[int, ...]:
        name, _, symptom = key
        seen = (name, symptom.kind) in self._kinds
        depth = pile.findings + 2 * pile.fruitless + (0 if symptom.kind.silent else 2)
        return seen, depth, symptom.kind.rank

    def done(self, failed: Failure, *, novel: bool, explained: bool, reason: str = "") -> None:
        pile = self._piles[self._running.pop(failed)]
        pile.fruitless = 0 if novel else pile.fruitless + 1
        pile.findings += explained and not pile.findings
        pile.unrepeatable = reason or pile.unrepeatable
        pile.arrived = len(pile.failures) if pile.fruitless < 3 else 0

    def put_back(self, failed: Failure) -> None:
        del self._running[failed]
        self.add(failed)

    def hanging(self) -> set[Subject]:
        """Subjects with a hang that has no trigger yet: more cases would only hang again."""
        waiting = (f for pile in self._waiting.values() if pile.ready for f in pile.failures[:1])
        return {f.subject for f in (*waiting, *self._running) if f.symptom.kind == Kind.TIMEOUT}

    def units(self) -> dict[str, tuple[int, ...]]:
        """By subject, the units that would draw the waiting failures again."""
        found: dict[str, set[int]] = {}
        waiting = (f for pile in self._piles.values() if not pile.fruitless for f in pile.failures)
        for failed in (*waiting, *self._running):
            found.setdefault(str(failed.subject), set()).add(failed.unit)
        return {subject: tuple(sorted(units)) for subject, units in found.items()}

    def leftovers(self) -> tuple[list[Failure], int]:
        """For the end: one failure of each symptom that has no finding, and a count of the rest."""
        for failed in list(self._running):
            self.put_back(failed)
        unnamed: list[Failure] = []
        others = 0
        for pile in self._piles.values():
            repeating = [failed for failed in pile.failures if failed.unshrunk]
            if repeating and not pile.findings and not pile.unrepeatable:
                unnamed.append(repeating[0])
            elif not pile.fruitless:
                others += len(pile.failures)
        return unnamed, others

    def unrepeatable(self) -> Iterable[tuple[str, Symptom]]:
        """The symptoms that were seen, but never again when the case was replayed."""
        piles = self._piles.items()
        return ((key[0], key[2]) for key, pile in piles if pile.unrepeatable and not pile.findings)
