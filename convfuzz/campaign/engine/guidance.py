"""Which lines of the target a campaign has reached, and the cases that reached them first."""

from __future__ import annotations

import collections
from collections.abc import Mapping
from typing import Any

from convfuzz.campaign.engine.units import Batch, Subject
from convfuzz.store import reach
from convfuzz.store.records import Plan, Reach
from convfuzz.store.store import Store

_KEPT = 32
_LONGEST_PAUSE = 64


class Guidance:
    def __init__(self, store: Store, campaign: str, plan: Plan) -> None:
        self._store, self._campaign, self._plan = store, campaign, plan
        self._corpus = collections.defaultdict(list, reach.corpus(store, plan.target))
        self._files = dict(store.summary(campaign).reach)
        self._reached = {(file, line) for file, r in self._files.items() for line in r.reached}
        self._grown: set[str] = set()
        self._pause = collections.Counter[Subject]()
        self._wait = collections.Counter[Subject]()

    def traces(self, subject: Subject) -> bool:
        """Whether to trace its next unit. Each unit that reaches nothing new doubles the pause."""
        self._wait[subject] -= 1
        return self._wait[subject] < 0

    def parents(self, subject: Subject) -> tuple[Mapping[str, Any], ...]:
        """Only a timed campaign draws near them, so that any other repeats under its seed."""
        guided = self._plan.seconds and self._plan.target.traces and not self._plan.graphs
        return tuple(self._corpus[subject.name]) if guided else ()

    def add(self, subject: Subject, batch: Batch) -> bool:
        """Whether the batch, which was traced, has reached a new line."""
        for file, (called, imported) in batch.statements.items():
            self._files.setdefault(file, Reach(tuple(called), tuple(imported)))
        before = len(self._reached)
        for answers, lines in batch.reached:
            if not lines <= self._reached and not self._plan.graphs:
                corpus = self._corpus[subject.name]
                corpus[:] = [*(other for other in corpus if other != answers), answers][-_KEPT:]
                self._grown.add(subject.name)
            self._reached |= lines
        news = len(self._reached) > before
        self._pause[subject] = 0 if news else min(2 * self._pause[subject] + 1, _LONGEST_PAUSE)
        self._wait[subject] = self._pause[subject]
        return news

    def save(self) -> None:
        by_file: dict[str, set[int]] = collections.defaultdict(set)
        for file, line in self._reached:
            by_file[file].add(line)
        files = {
            file: Reach(r.lines, r.imported, tuple(sorted(by_file[file] & {*r.lines})))
            for file, r in self._files.items()
            if r.lines
        }
        corpus = {name: self._corpus[name] for name in self._grown}
        with self._store.writing():
            reach.save(self._store, self._campaign, self._plan.target, files, corpus)
