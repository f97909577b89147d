"""What a campaign's cases show about where its faults lie, and which passing ones to remember."""

from __future__ import annotations

import collections
from collections.abc import Iterable
from dataclasses import replace

from convfuzz.campaign.engine.units import Subject
from convfuzz.store.records import Passed
from convfuzz.triage.excuses import learnt
from convfuzz.triage.finding import ANY_OP, Excuse, Finding
from convfuzz.triage.profiles import Sample, size_of
from convfuzz.triage.samples import Samples
from convfuzz.verdicts.verdict import Test

_MOST_SAMPLES = 6000
"""Of one scope. Past that, only the first failures of each finding are kept."""
_NEAR = 4
_TELLING_SIZE = 60


class Evidence:
    def __init__(self) -> None:
        self._samples: dict[Test, dict[str, Samples]] = {
            test: collections.defaultdict(Samples) for test in Test
        }
        self._witnessed: dict[str, set[object]] = collections.defaultdict(set)
        self._near: dict[str, list[Sample]] = {}
        self._witnesses: list[Passed] = []

    def failing(self, finding: Finding, sample: Sample) -> None:
        samples = self._samples[finding.trigger.test][sample.profile.scope]
        if samples.count < _MOST_SAMPLES or samples.failing.get(finding.id, 0).bit_count() < 100:
            samples.add(sample.profile.traits, finding.id, sample.drawn)

    def passing(self, test: Test, passing: Iterable[Sample], near: str = "") -> None:
        """`near` is the id of the finding around which they were tried."""
        for sample in passing:
            profile, samples = sample.profile, self._samples[test][sample.profile.scope]
            if samples.count < _MOST_SAMPLES or near:
                samples.add(profile.traits, None, sample.drawn, sample.vacuous)
            if test != Test.VALUES or not sample.reproducer or not sample.subject:
                continue
            if near:
                self._near.setdefault(near, []).append(sample)
            elif not profile.marks <= self._witnessed[sample.subject]:
                self._witnessed[sample.subject] |= profile.marks
                self._witnesses.append(Passed(sample.subject, sample.reproducer))

    def witnessed(self, subject: Subject) -> frozenset[object]:
        return frozenset(self._witnessed[subject.name])

    def excuses(
        self, finding: Finding, earlier: tuple[Excuse, ...], widening: bool
    ) -> tuple[Excuse, ...]:
        """`earlier` are those that other campaigns have left it."""
        general = finding.trigger.scope == ANY_OP
        samples = {
            scope: samples
            for scope, samples in self._samples[finding.trigger.test].items()
            if general or finding.id in samples.failing or scope == finding.trigger.scope
        }
        return learnt(replace(finding, excuses=earlier), samples, widening)

    def passes(self, findings: Iterable[Finding]) -> list[Passed]:
        """Take those to remember. Near a fault, first those that its excuses cover."""
        chosen, self._witnesses = self._witnesses, []
        for finding in findings:

            def worth(
                sample: Sample, excuses: tuple[Excuse, ...] = finding.excuses
            ) -> tuple[bool, int]:
                assert sample.reproducer is not None
                hidden = any(excuse.holds(sample.profile) for excuse in excuses)
                return not hidden, abs(size_of(sample.reproducer) - _TELLING_SIZE)

            near = sorted(self._near.pop(finding.id, ()), key=worth)
            count = min(
                sum(not worth(sample)[0] for sample in near) + 1,
                _NEAR * 2 if finding.kind.silent else 1,
            )
            chosen += [
                Passed(s.subject, s.reproducer, finding.id) for s in near[:count] if s.reproducer
            ]
        return chosen
